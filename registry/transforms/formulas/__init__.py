"""The transform `type: sql`, in which PostgreSQL computes each output from an expression over a row or a group."""
