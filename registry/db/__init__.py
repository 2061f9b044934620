"""Access to PostgreSQL: transactions, named statements, errors and retries, the catalog, and the schema's version."""
