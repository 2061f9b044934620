"""Run a pipeline of any kind, and wait for it."""

from pydantic import Field

from registry.db.database import Transaction
from registry.declarations.texts import Name
from registry.declarations.workflows import Word
from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step
from registry.operations import arguments
from registry.runs.leased_run import Snooze
from registry.runs.runs import checked_values
from registry.settings.model import Settings
from registry.state import counters, pipelines


class RunPipeline(Step):
    pipeline: Name
    full_refresh: bool = False
    values: dict[Word, str] = Field(default_factory=dict)

    def starts(self) -> str:
        return self.pipeline

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        found = pipelines.named(tx, self.pipeline)
        if found.kind == "job":
            raise RowmillError(f"{self.pipeline} is a job; run it with type: job")
        checked_values(self.pipeline, found.workflow.parameters if found.workflow else {}, self.values)

    def run(self, context: StepContext) -> Snooze | None:
        with context.db.transaction() as tx:
            found = pipelines.named(tx, self.pipeline)
            written = int(counters.read(tx, [found.id])[found.id].get("rows_written", 0))
        if not found.works_in_runs:
            return self._catch_up(context, written)
        run = context.child(self.pipeline, self.values, full_refresh=self.full_refresh)
        if not run.finished_at:
            return context.poll_later()
        context.done(rows_written=run.rows_written)
        return None

    def _catch_up(self, context: StepContext, written: int) -> Snooze | None:
        # Operations read declarations, which are made of steps.
        from registry.operations import backfills, control, waiting

        actor = f"job:{context.run.pipeline}"
        if "written" not in context.note:
            control.scan(context.db, actor, self.pipeline)
            is_started = context.is_resumed and any(
                not run.finished_at for run in backfills.recent(context.db, self.pipeline)
            )
            if self.full_refresh and not is_started:
                backfills.start(context.db, actor, self.pipeline, arguments.RowSelection(all=True))
            context.note["written"] = written
        if context.note.get("is_done"):
            context.done(rows_written=written - context.note["written"])
            return None
        waited = waiting.step(
            context.db, self.pipeline, position=context.note.get("position"), seconds=0, after_scan=True
        )
        context.note |= {"position": waited.position, "is_done": waited.done}
        context.checkpoint()
        return self.run(context) if waited.done else context.poll_later()
