"""Alembic's entry point. `registry.db.schema.upgrade` supplies the connection and owns the transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="rowmill")
context.run_migrations()
