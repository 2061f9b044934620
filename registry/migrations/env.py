"""Alembic's entry point. `registry.db.schema.migrate` supplies the connection and owns the transaction."""

from alembic import context

from registry.db.database import Transaction
from registry.deployment.trigger_upgrade import upgrade_functions

connection = context.config.attributes["connection"]
context.configure(connection=connection, version_table_schema="rowmill")
context.run_migrations()
# This reads stored plans with today's code, so it cannot be part of any one migration.
upgrade_functions(Transaction(connection.connection.driver_connection))
