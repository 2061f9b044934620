"""Refresh a dashboard: a named set of queries, whose answers are kept for the console."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from registry.db.database import Transaction
from registry.declarations.texts import Name
from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.runs import dashboards
from registry.settings.model import Settings
from registry.validation import Document

MAX_PANEL_ROWS = 1000

_NUMBERS = ("smallint", "integer", "bigint", "numeric", "real", "double precision")


class Panel(Document):
    title: str
    sql: Query
    # A chart shows the first column along its axis, and the second column as its value.
    chart: Literal["table", "number", "bar", "line"] = "table"


class Dashboard(InputStep):
    dashboard: Name
    panels: list[Panel] = Field(min_length=1, max_length=50)

    figures: ClassVar = ("panels",)

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        if (owner := dashboards.owner_of(tx, self.dashboard)) not in (None, job):
            raise RowmillError(f"the dashboard {self.dashboard} is refreshed by the job {owner}")

    def run(self, context: StepContext) -> None:
        panels = [self._run_panel(context, panel) for panel in self.panels]
        with context.db.transaction() as tx:
            self.check(tx, context.settings, context.run.pipeline)
            dashboards.store(tx, self.dashboard, context.run.pipeline_id, panels)
            context.done(tx, panels=len(panels))

    def _run_panel(self, context: StepContext, panel: Panel) -> dict[str, Any]:
        with context.querying(panel.sql, self.data, MAX_PANEL_ROWS + 1) as (space, staged):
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
