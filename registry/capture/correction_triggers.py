"""The trigger that records a plain UPDATE of a target's outputs as a correction, inside the updater's transaction.

The table `unwatched_targets` says until when a target had no such trigger. Edits of the rows that were written before
then are found by comparing the rows with their stored answers, in `transforms/per_row/unrecorded_edits.py`.
"""

from collections.abc import Mapping

from registry.capture import formats, functions
from registry.capture.functions import InstalledFunction
from registry.capture.table_triggers import TableTriggers, Trigger
from registry.capture.target_triggers import is_foreign_write
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, quoted
from registry.plans import grains, images
from registry.plans.plan import Plan

sql = Statements(__file__)


def output_values(plan: Plan) -> str:
    """Return SQL for the outputs of the target's row `t`, as the JSON object whose values corrections hold."""
    return images.image({output.column: False for output in plan.recipe.outputs}, prefix="t.")


class CorrectionTriggers(TableTriggers):
    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan) -> None:
        super().__init__(tx, pipeline_id, plan.target)
        firing = f"FOR EACH ROW WHEN ({is_foreign_write(pipeline_id)})"
        self._triggers = (Trigger("correction", "UPDATE", firing, "O", "correction"),)

        columns = [*(part.target for part in plan.key), *(output.column for output in plan.recipe.outputs)]
        read = [*map(quoted, columns), "_generation"]
        # A dropped column reads as a NULL of type text, which a numeric key's grain could not take without the casts.
        key = [
            f"{column}::text::numeric" if part.base == "numeric" else column
            for part, column in zip(plan.key, grains.key_columns(plan, "target"), strict=True)
        ]
        pieces = {
            "grain": grains.grain_of_values(plan, key),
            "outputs": output_values(plan),
            "nulls": comma_separated(f"NULL AS {column}" for column in read),
            "columns": comma_separated(read),
            "table_id": str(self.table_id),
        }
        name = f"rowmill_capture_{pipeline_id}_correction"
        before, after = (sql.script("row", record=record, **pieces) for record in ("OLD", "NEW"))
        block = sql.script("body", view=functions.view_of(name), id=str(pipeline_id), before=before, after=after)
        # A grain's SQL names no schemas. Only other people's updates pay for these settings.
        settings = formats.needed(tx, plan.target, dict.fromkeys(columns, True), spelling_matters=True)
        settings["search_path"] = "pg_catalog, pg_temp"
        function = functions.TriggerFunction(
            tx, pipeline_id, name, plan.target, block, writes="rowmill.corrections", settings=settings
        )
        self.functions = {"correction": function}

    def trigger_statements(self, existing: Mapping[str, InstalledFunction]) -> list[str]:
        statements = super().trigger_statements(existing)
        if not statements:
            return []
        return [*statements, sql.script("start_watching", id=str(self._id), target=self._table)]
