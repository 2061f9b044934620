"""The operations that a job's `pipeline` step uses on a pipeline that follows rows."""

from dataclasses import dataclass

from registry.db.database import Database
from registry.operations import backfills, control, waiting
from registry.operations.arguments import RowSelection
from registry.operations.waiting import Waited
from registry.state import audit


@dataclass(frozen=True)
class JobControl:
    """Implements `PipelineControl`. The audit trail names the job as the actor."""

    db: Database
    job: str

    @property
    def _actor(self) -> str:
        return audit.job_actor(self.job)

    def scan(self, name: str) -> None:
        control.scan(self.db, self._actor, name)

    def is_backfilling(self, name: str) -> bool:
        return any(not backfill.finished_at for backfill in backfills.recent(self.db, name))

    def backfill(self, name: str) -> None:
        backfills.start(self.db, self._actor, name, RowSelection(all=True))

    def wait(self, name: str, position: str | None) -> Waited:
        return waiting.step(self.db, name, position=position, seconds=0, after_scan=True)
