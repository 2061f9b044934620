"""Upgrading the functions of Rowmill's triggers, which `migrate` does once the schema is current."""

import re
from contextlib import suppress

import psycopg

from registry.capture import functions
from registry.capture.triggers import PipelineTriggers
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.state import pipelines

sql = Statements(__file__)


def upgrade_functions(tx: Transaction) -> None:
    """Bring every capture function to this release's form.

    Functions are altered in place. The triggers stay as they are, so each write is logged exactly once, by the old
    function or by the new, and no source is locked or compared afterwards.
    """
    _drop_copied_functions(tx)
    for name, table_id, source in tx.tuples(sql("first_release")):
        _move_out_of_the_schema(tx, name, table_id, source)
    for pipeline in pipelines.every(tx):
        if plan := pipeline.plan or pipeline.workflow:
            # A pipeline whose table has gone is held, and its functions are replaced when the table is back.
            with suppress(psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName), tx.savepoint():
                PipelineTriggers(tx, pipeline.id, plan).replace_functions()


def _drop_copied_functions(tx: Transaction) -> None:
    """Drop the triggers that a schema dump brought from another installation, whose names may be needed."""
    if not tx.value("SELECT EXISTS (SELECT FROM rowmill.pipelines)"):
        functions.drop(tx, functions.installed(tx).values())


def _move_out_of_the_schema(tx: Transaction, old_name: str, table_id: int | None, source: str) -> None:
    if table_id is None:
        tx.script(f"DROP FUNCTION rowmill.{old_name}()")
        return
    name, pipeline_id = f"rowmill_{old_name}", int(old_name.split("_")[1])
    block = source.removeprefix("#variable_conflict use_column\n")
    block = re.sub(r"(?m)^( +INSERT INTO )rowmill\.changes", rf"\1{functions.view_of(name)}", block)
    tx.script(f"ALTER FUNCTION rowmill.{old_name}() RENAME TO {name}")
    tx.script(f"GRANT EXECUTE ON FUNCTION rowmill.{name}() TO PUBLIC")
    function = functions.TriggerFunction(tx, pipeline_id, name, str(table_id), block)
    tx.script(";".join(function.statements(functions.installed(tx, pipeline_id)[name])))
