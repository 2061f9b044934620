"""The triggers that log what other people do to a target, so that Rowmill writes those rows again.

They log a delete, a truncate and a change of a row's key. On a rollup they also log a change of a row's values, since
each refresh builds on those. A change of an enrichment's outputs is somebody's correction, and is logged only if
the output has a copy that must follow it. Any change of a child table is logged, since that table is such a copy.
"""

from registry.capture import changes, formats, functions
from registry.capture.table_triggers import TableTriggers, Trigger
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, quoted
from registry.plans import images
from registry.plans.plan import Plan
from registry.plans.target_names import POSITION

sql = Statements(__file__, uses=[changes.sql])

_WRITER = "rowmill.writing"


def as_own_write(pipeline_id: int) -> str:
    """Return the statement that stops a transaction's writes to this pipeline's target from being logged."""
    return f"SET LOCAL {_WRITER} = '{pipeline_id}'"


def is_foreign_write(pipeline_id: int) -> str:
    """Return a trigger's condition that the write is not the pipeline's own."""
    return f"pg_catalog.current_setting('{_WRITER}', true) IS DISTINCT FROM '{pipeline_id}'"


class TargetTriggers(TableTriggers):
    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan, child_number: int | None = None) -> None:
        """For a child table, pass its plan from `Plan.of_child_tables`, and its place among those."""
        super().__init__(tx, pipeline_id, plan.target)
        is_child = child_number is not None
        # A row trigger whose condition is false queues nothing, so Rowmill's own writes stay as fast as they were.
        # Neither trigger fires on a replica, where Rowmill's own writes arrive without that setting.
        is_foreign = is_foreign_write(pipeline_id)
        # A row whose new key moves it to another partition shows as a delete and an insert.
        events = "INSERT OR UPDATE OR DELETE" if self._needs_row_triggers or is_child else "UPDATE OR DELETE"
        self._triggers = (
            Trigger("target_row", events, f"FOR EACH ROW WHEN ({is_foreign})", "O", "target"),
            Trigger("target_truncate", "TRUNCATE", "FOR EACH STATEMENT", "O", "target"),
        )
        # From each key column of the target to the name that it is logged under.
        if not plan.recipe.is_keyed_by_source:
            keys = {column: column for column in plan.target_key}
            guarded = [*(output.column for output in plan.recipe.outputs), "_state", "_generation"]
        else:
            keys = {part.target: part.source for part in plan.key}
            guarded = (
                [*keys, POSITION, *plan.recipe.value_types] if is_child else [*plan.target_key, *plan.copied_outputs]
            )

        name = f"rowmill_capture_{pipeline_id}_" + (f"child{child_number}" if is_child else "target")
        pieces = {
            "image": images.image(dict.fromkeys(keys.values(), not plan.recipe.is_keyed_by_source)),
            "nulls": comma_separated(f"NULL AS {quoted(column)}" for column in guarded),
            "keys": comma_separated(f"{quoted(column)} AS {quoted(logged)}" for column, logged in keys.items()),
            "guarded": comma_separated(map(quoted, guarded)),
            "table_id": str(self.table_id),
        }
        before, after = (sql.script("row", record=record, **pieces) for record in ("OLD", "NEW"))
        block = sql.script("body", log=functions.view_of(name), id=str(pipeline_id), before=before, after=after)
        settings = formats.needed(tx, plan.target, dict.fromkeys(guarded, True), spelling_matters=False)
        self.functions = {
            "target": functions.TriggerFunction(tx, pipeline_id, name, plan.target, block, settings=settings)
        }
