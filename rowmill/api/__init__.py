"""The HTTP API. Its endpoints are made from the table of operations, and hold no rule of their own."""
