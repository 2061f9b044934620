"""Refresh a dashboard: a named set of queries, whose answers are kept for the console."""

from typing import Any, ClassVar, Literal

import psycopg
from pydantic import Field

from registry.db.database import Transaction
from registry.db.errors import is_transient, message_for_user
from registry.declarations.texts import Name
from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.languages.sql.lexing import TextError
from registry.runs import dashboards
from registry.runs.run_limiter import OverLimit, Stopped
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
        panels = [self._result_or_failure(context, panel) for panel in self.panels]
        with context.db.transaction() as tx:
            self.check(tx, context.settings, context.run.pipeline)
            dashboards.store(tx, self.dashboard, context.run.pipeline_id, panels)
            context.done(tx, panels=len(panels))

    def _result_or_failure(self, context: StepContext, panel: Panel) -> dict[str, Any]:
        """A failure names its panel, and is noted on the dashboard, which keeps its earlier figures."""
        try:
            return self._run_panel(context, panel)
        except (RowmillError, psycopg.Error, TextError) as error:
            is_over_limit = isinstance(error, OverLimit)
            if is_transient(error) or (isinstance(error, Stopped) and not is_over_limit):
                raise
            failure = f"the panel {panel.title!r}: {message_for_user(error)}"
        with context.db.transaction() as tx:
            dashboards.note_failure(tx, self.dashboard, context.run.pipeline_id, failure)
        raise OverLimit(failure) if is_over_limit else RowmillError(failure)

    def _run_panel(self, context: StepContext, panel: Panel) -> dict[str, Any]:
        with context.querying(panel.sql, self.data, MAX_PANEL_ROWS + 1) as (space, staged):
            rows, columns = space.texts(staged, MAX_PANEL_ROWS, 500), list(staged.columns)
        numbers = [name for name, type_ in staged.columns.items() if type_.startswith(_NUMBERS) and "[" not in type_]
        if panel.chart in ("bar", "line") and not (len(columns) > 1 and columns[1] in numbers):
            raise RowmillError("it is a chart, so its second column should be a number")
        return {
            "title": panel.title,
            "chart": panel.chart,
            "columns": columns,
            "number_columns": numbers,
            "rows": rows,
            "is_cut": staged.rows > len(rows),
        }
