"""Refresh a dashboard: a named set of queries, whose answers are kept for the console."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.declarations.texts import Name
from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.settings.model import Settings
from registry.validation import Document

MAX_PANEL_ROWS = 1000

_OWNER = (
    "SELECT p.name FROM rowmill.dashboards d JOIN rowmill.pipelines p ON p.id = pipeline_id WHERE d.name = %(name)s"
)
_STORE = """
INSERT INTO rowmill.dashboards AS d VALUES (%(name)s, %(id)s, %(panels)s)
ON CONFLICT (name) DO UPDATE SET panels = excluded.panels, refreshed_at = now()
WHERE d.pipeline_id = excluded.pipeline_id
"""
_NUMBERS = ("smallint", "integer", "bigint", "numeric", "real", "double precision")


class Panel(Document):
    title: str
    sql: Query
    # A chart has the first column along it, and the second as its value.
    chart: Literal["table", "number", "bar", "line"] = "table"


class Dashboard(InputStep):
    dashboard: Name
    panels: list[Panel] = Field(min_length=1, max_length=50)

    figures: ClassVar = ("panels",)

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        if (owner := tx.value(_OWNER, name=self.dashboard)) not in (None, job):
            raise RowmillError(f"the dashboard {self.dashboard} is refreshed by the job {owner}")

    def run(self, context: StepContext) -> None:
        panels = [self._answered(context, panel) for panel in self.panels]
        with context.db.transaction() as tx:
            self.check(tx, context.settings, context.run.pipeline)
            tx.run(_STORE, name=self.dashboard, id=context.run.pipeline_id, panels=as_json(panels))
            context.done(tx, panels=len(panels))

    def _answered(self, context: StepContext, panel: Panel) -> dict[str, Any]:
        with context.querying(panel.sql, self.data, MAX_PANEL_ROWS + 1) as (
            space,
            staged,
        ):
            rows, types = space.texts(staged, MAX_PANEL_ROWS, 500), list(staged.columns.values())
        if panel.chart in ("bar", "line") and not "".join(types[1:2]).startswith(_NUMBERS):
            raise RowmillError(f"the panel {panel.title!r} is a chart, so its second column should be a number")
        return {
            "title": panel.title,
            "chart": panel.chart,
            "columns": list(staged.columns),
            "rows": rows,
            "is_cut": staged.rows > len(rows),
        }
