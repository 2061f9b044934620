"""The HTTP API. Its endpoints are generated from the table of operations, and contain no rules of their own."""
