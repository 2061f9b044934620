"""Run a pipeline of any kind but job, and wait for it."""

from pydantic import Field

from registry.db.database import Transaction
from registry.declarations.texts import Name, Table
from registry.declarations.workflows import Word
from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step
from registry.runs.leased_run import Snooze
from registry.runs.runs import checked_values
from registry.settings.model import Settings
from registry.state import counters, pipelines


class RunPipeline(Step):
    pipeline: Name
    full_refresh: bool = False
    values: dict[Word, str] = Field(default_factory=dict)
    tables: list[Table] = Field(default_factory=list, max_length=100)

    def starts(self) -> str:
        return self.pipeline

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        pipeline = pipelines.named(tx, self.pipeline)
        if pipeline.kind == "job":
            raise RowmillError(f"{self.pipeline} is a job; run it with type: job")
        if self.tables and not pipeline.works_in_runs:
            raise RowmillError(f"tables has a meaning only for a SQL pipeline, and {self.pipeline} has one target")
        checked_values(self.pipeline, pipeline.workflow.parameters if pipeline.workflow else {}, self.values)

    def run(self, context: StepContext) -> Snooze | None:
        with context.db.transaction() as tx:
            pipeline = pipelines.named(tx, self.pipeline)
            written = int(counters.read(tx, [pipeline.id])[pipeline.id].get("rows_written", 0))
        if not pipeline.works_in_runs:
            return self._catch_up(context, written)
        run = context.child(self.pipeline, self.values, full_refresh=self.full_refresh, tables=self.tables)
        if not run.finished_at:
            return context.poll_later()
        context.done(rows_written=run.rows_written)
        return None

    def _catch_up(self, context: StepContext, rows_written: int) -> Snooze | None:
        """Have a pipeline that follows rows process its changes. `rows_written` is its total so far."""
        control = context.control
        if "written" not in context.note:
            control.scan(self.pipeline)
            # An attempt that crashed may have started the backfill already.
            if self.full_refresh and not (context.is_resumed and control.is_backfilling(self.pipeline)):
                control.backfill(self.pipeline)
            context.note["written"] = rows_written
        if context.note.get("is_done"):
            context.done(rows_written=rows_written - context.note["written"])
            return None
        progress = control.wait(self.pipeline, context.note.get("position"))
        context.note |= {"position": progress.position, "is_done": progress.done}
        context.checkpoint()
        # The total must be read again after the wait has ended.
        return self.run(context) if progress.done else context.poll_later()
