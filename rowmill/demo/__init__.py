"""`rowmill demo`: a support desk, and pipelines over it."""
