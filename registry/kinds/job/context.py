"""What a step can use while it runs: placeholders, earlier steps' rows, its memory, and ways to record its result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec

from registry.capture import triggers
from registry.db.database import Transaction
from registry.db.errors import DATABASE_ERRORS
from registry.db.names import TableName
from registry.db.statements import as_json
from registry.declarations.artifacts import ArtifactKind
from registry.errors import SafeError
from registry.kinds.job.decisions import JobState
from registry.kinds.job.outline import JobOutline
from registry.kinds.run_host import PipelineControl
from registry.languages import templates
from registry.languages.sql import selects
from registry.languages.sql.selects import Select
from registry.learning import artifacts
from registry.learning.artifacts import Artifact, Files
from registry.runs import datasets, memories, runs, steps
from registry.runs.leased_run import LeasedRun, Snooze
from registry.runs.states import COMPLETE, RunState
from registry.runs.steps import Dataset, StepRecord
from registry.state import audit, pipelines
from registry.tables import workspace
from registry.tables.workspace import Staged, Workspace
from registry.transforms.per_row.inputs import as_text


class StepContext:
    """One step of one run. It is made anew for each attempt."""

    def __init__(
        self,
        leased_run: LeasedRun,
        job: JobOutline,
        name: str,
        states: Mapping[str, StepRecord],
        control: PipelineControl,
    ) -> None:
        self.control = control
        self.leased_run, self.states, self.job, self._name = leased_run, states, job, name
        self.db, self.settings = leased_run.db, leased_run.db.settings
        self.run, self.limiter = leased_run.run, leased_run.limiter
        self.job_state = JobState(states, self.run.message)
        self.is_resumed = states[name].state == "running"
        # A joined step must give rows even if nothing is new, or changes to the other inputs would be missed.
        self.is_joined = job.is_joined(name)
        # What the step stored with `checkpoint` before it waited or crashed.
        self.note = dict(states[name].note or {})
        self._log: list[str] = []
        self._memory_key = ""
        self._rows_before, self._bytes_before = self.limiter.rows, self.limiter.bytes

    @cached_property
    def values(self) -> templates.Values:
        """The values of all placeholders."""
        run, started_at = self.run, self.run.started_at or self.run.queued_at
        built_in = {
            "id": str(run.id),
            "status": "failed" if self.job_state.has_failed else "gated" if self.job_state.rejection else "succeeded",
            "duration": f"{(datetime.now(UTC) - started_at).total_seconds():.1f} s",
            "url": f"{self.leased_run.console_url}/runs/{run.id}",
        }
        values = (
            {"job.name": run.pipeline}
            | templates.under("vars", self.job.vars)
            | templates.under("run", run.values | built_in)
        )
        for step in self.job.steps:
            values |= {
                f"step.{step.name}.{name}": as_text(self.figure(f"{step.name}.{name}")) for name in step.figure_names()
            }
        return values | templates.functions(started_at)

    @property
    def receipt(self) -> str:
        """An idempotency key, which is the same for every attempt of this step in this run."""
        return sha256(f"{self.run.id} {self.run.queued_at.timestamp()} {self._name}".encode()).hexdigest()[:32]

    def figure(self, reference: str) -> Any:
        """The value of `step.figure`."""
        name, _, figure = reference.partition(".")
        state = self.states[name]
        known = {"status": state.state, "rows_read": 0, "rows_written": 0, "rows": state.data.rows if state.data else 0}
        return (known | state.figures).get(figure)

    def fill(self, text: str, escape: Callable[[str], str] = str) -> str:
        return templates.fill(text, self.values, escape)

    def select(self, text: str, *, may_write: bool = False) -> Select:
        return selects.parsed(templates.fill_sql(text, self.values), (), None, may_write=may_write)

    def rows(self, reference: str) -> Dataset:
        data = self.job_state.rows(reference)
        assert data, "a step whose input is missing is skipped"
        return data

    def staged(self, space: Workspace, reference: str) -> Staged:
        return space.described((data := self.rows(reference)).table, data.rows)

    def tables(self, inputs: Mapping[str, str]) -> dict[TableName, str]:
        """Map the names under which SQL reads earlier steps' rows to the tables that hold those rows."""
        return {TableName(None, name): self.rows(rows).table for name, rows in inputs.items()}

    @contextmanager
    def querying(
        self, text: str, inputs: Mapping[str, str] | None = None, max_rows: int | None = None
    ) -> Iterator[tuple[Workspace, Staged]]:
        """Stage the result of a user's SELECT. `inputs` gives the names under which it reads earlier steps' rows."""
        select, input_tables = self.select(text), self.tables(inputs or {})
        reads = [table for table in select.tables if table not in input_tables]
        with workspace.opened(self.db, self.limiter, reads) as space:
            views = {name: space.expose(table) for name, table in input_tables.items()}
            yield space, space.select(select, views, max_rows)

    def working(self) -> AbstractContextManager[Workspace]:
        """Open a workspace in which no user's SQL runs."""
        return workspace.opened(self.db, self.limiter)

    def ignore_own_writes(self, space: Workspace) -> None:
        """Keep what this transaction writes from starting the job again. Other pipelines still capture it."""
        space.keep_set(triggers.logged_flag(self.run.pipeline_id), "on")

    def dataset(self, space: Workspace, query: str) -> Dataset:
        """Store a query's rows, for later steps or the next run."""
        return datasets.create(space.tx, self.run.id, query)

    def artifact(self, step: str) -> Artifact:
        """The artifact that an earlier step gave. It cannot be deleted while the run lasts."""
        reference = self.job_state.artifact(step)
        assert reference, "a step whose input is missing is skipped"
        with self.db.transaction() as tx:
            return artifacts.named(tx, reference)

    def files(self, artifact: Artifact) -> dict[str, bytes]:
        with self.db.transaction() as tx:
            return artifacts.files(tx, artifact)

    def add_artifact(
        self,
        tx: Transaction,
        kind: ArtifactKind,
        files: Files,
        record: object,
        *,
        name: str | None = None,
        model: Artifact | None = None,
    ) -> Artifact:
        """Store a new version, by default under the name `job.step`. Pass it to `done` in the same transaction."""
        run, max_bytes = self.run, self.settings.max_artifact_bytes
        name = name or f"{run.pipeline}.{self._name}"
        return artifacts.add(
            tx, kind, name, files, record, max_bytes=max_bytes, model=model, pipeline=run.pipeline, run_id=run.id
        )

    def load_memory(self, *basis: object) -> dict[str, Any]:
        """What this step stored when the job last succeeded.

        The memory is empty in a full refresh, and if any value in `basis` has changed since it was stored.
        """
        self._memory_key = sha256(as_json(basis).encode()).hexdigest()
        with self.db.transaction() as tx:
            memory = memories.of_step(tx, self.run.pipeline_id, self._name)
        if memory.get("basis") != self._memory_key or self.run.full_refresh:
            return {}
        return memory | {"data": msgspec.convert(memory.get("data"), Dataset | None)}

    def log(self, line: str) -> None:
        self._log.append(line)

    def checkpoint(self, tx: Transaction | None = None) -> None:
        """Store the note and the log, and leave the step running."""
        self._record(tx, "running", None, note=self.note)

    def show_progress(self, message: str) -> None:
        """Store the log, and show a message on the running step. The work goes on if the database is away."""
        with suppress(*DATABASE_ERRORS):
            self._record(None, "running", message)

    def done(
        self,
        tx: Transaction | None = None,
        *,
        state: RunState = "succeeded",
        message: str | None = None,
        safe_message: str | None = None,
        data: Dataset | None = None,
        artifact: Artifact | None = None,
        memory: Mapping[str, Any] | None = None,
        **figures: Any,
    ) -> None:
        """End the step. If it wrote anything, pass that transaction, so that a crash cannot repeat the write.

        Notifications of a failure hold only `safe_message`, which must quote no row.
        """
        used = {
            "rows_read": self.limiter.rows - self._rows_before,
            "bytes": self.limiter.bytes - self._bytes_before,
        }
        figures = (
            {name: value for name, value in used.items() if value} | ({"rows": data.rows} if data else {}) | figures
        )
        if artifact:
            figures["artifact"] = artifact.reference
        self._record(
            tx,
            state,
            message,
            safe_message,
            figures=figures,
            data=data,
            memory=None if memory is None else {**memory, "basis": self._memory_key},
        )

    def _record(
        self,
        tx: Transaction | None,
        state: RunState,
        message: str | None,
        safe_message: str | None = None,
        **fields: Any,
    ) -> None:
        with nullcontext(tx) if tx else self.db.transaction() as own:
            self.leased_run.fence(own)
            steps.record(own, self.run.id, self._name, state, message, log=self._log, **fields)
            if state == "failed":
                runs.note_safe_error(own, self.run.id, safe_message)
        self._log = []

    def child(
        self, name: str, values: Mapping[str, str], *, full_refresh: bool = False, tables: Sequence[str] = ()
    ) -> runs.RunRecord:
        """Start a run of another pipeline unless this step already has, and return the run.

        Raises RowmillError if that run has ended without success.
        """
        with self.leased_run.transaction() as tx:
            if "run" not in self.note:
                pipeline = pipelines.locked(tx, name)
                pipeline.require_enabled()
                pipeline.require_readable()
                assert pipeline.workflow
                given = runs.checked_values(
                    name, pipeline.workflow.parameters, {k: self.fill(v) for k, v in values.items()}
                )
                self.note["run"] = runs.queue(
                    tx,
                    pipeline,
                    "job",
                    audit.job_actor(self.run.pipeline),
                    given,
                    full_refresh=full_refresh,
                    tables=tables,
                    parent=self.run,
                )
                self.log(f"started run {self.note['run']} of {name}")
                self.checkpoint(tx)
            if (run := runs.by_id(tx, self.note["run"])) is None:
                raise SafeError(f"{name} has been deleted")
        if run.finished_at and run.state not in COMPLETE:
            raise SafeError(f"run {run.id} of {name} ended as {run.state}", str(run.message))
        return run

    def poll_later(self) -> Snooze:
        """A wait that is short at first, and grows to two seconds."""
        return Snooze(min(2, 0.05 + (self.states[self._name].seconds or 0) / 10))
