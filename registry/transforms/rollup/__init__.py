"""The transform of `kind: aggregate`, which keeps the result of a GROUP BY current inside PostgreSQL."""
