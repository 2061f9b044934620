"""Decides whether a step must give old rows again, because the steps that take those rows have changed.

That happens after an edit, after a change of the values that the steps use, and when a table that they wrote has gone.
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import as_json
from registry.kinds.job.context import StepContext
from registry.kinds.job.outline import JobOutline, StepOutline
from registry.languages import templates
from registry.runs import memories, steps
from registry.runs.steps import Dataset
from registry.state import pipelines


def table_identity(tx: Transaction, table: TableName) -> dict[str, int | None]:
    """Identify a table that a step writes. A restored dump has other OIDs, which `epoch` reveals."""
    facts = Catalog(tx).facts(table)
    return {"oid": facts.oid if facts else None, "epoch": memories.epoch(tx)}


class Replay:
    """Compares the job with its version at the time when the source step stored `memory`."""

    def __init__(self, context: StepContext, source: str, memory: Mapping[str, Any]) -> None:
        self._context, self._source, self._memory = context, source, memory
        self._job = self._job_before = context.job
        self._dependents = _dependents(context.job, source)
        self.warning: str | None = None
        with context.db.transaction() as tx:
            generation = memory.get("generation") or context.run.generation
            if generation != context.run.generation:
                pipeline = pipelines.named(tx, context.run.pipeline)
                self._job_before = context.job.parse(pipelines.version(tx, pipeline, generation))
            gone = {step.name: self._gone_table(tx, step) for step in self._dependents if step.writes()}
            self._parent_needs = self._needs_of_parent(tx)
        self._gone = {name: oid for name, oid in gone.items() if oid is not None}

    def _needs_of_parent(self, tx: Transaction) -> Mapping[str, Any]:
        """The result of `needs_from_child` in the job that started this run, if that job takes the source's rows."""
        run = self._context.run
        records = steps.of_run(tx, run.parent_id).values() if run.parent_id else ()
        note = next((step.note for step in records if step.note and step.note.get("run") == run.id), {})
        needs: Mapping[str, Any] = note.get("needs", {})
        return needs if needs.get("result") in {self._source, *(step.name for step in self._dependents)} else {}

    def needs_from_child(self, result: str) -> dict[str, Any]:
        """Say which rows a child job must give again. A `job` step stores this in its note."""
        may_repeat = not any(step.accumulates for step in _consumers(self._job, self._source))
        return {
            "result": result,
            "earlier": self.needs_earlier_rows(),
            "whole": may_repeat and self.needs_whole_source(),
        }

    def _gone_table(self, tx: Transaction, step: StepOutline) -> int | None:
        """The OID of the step's table if that table has gone, 0 if it was never created, and otherwise None."""
        now, before = (
            table_identity(tx, step.writes()[0]),
            memories.of_step(tx, self._context.run.pipeline_id, step.name),
        )
        written: int | None = before.get("oid") if before.get("epoch") == now["epoch"] else None
        if now["oid"] is None:
            return written or 0
        return None if written == now["oid"] else written

    def _changed(self, values_before: Mapping[str, str]) -> set[str]:
        """The dependent steps that would now do something else with the same rows."""
        now, before = _digests(self._job, self._context.run.values), _digests(self._job_before, values_before)
        edited = {step.name for step in self._dependents if now[step.name] != before.get(step.name)}
        # A table that was missing last time too belongs to a step that did not run, such as one behind a branch.
        return edited | {name for name, oid in self._gone.items() if self._memory.get("gone", {}).get(name) != oid}

    def needs_whole_source(self) -> bool:
        """Whether a source that gives all rows or none must give them although they have not changed."""
        changed = self._changed(self._memory.get("values", self._context.run.values))
        return bool(changed or self._parent_needs.get("whole") or self._parent_needs.get("earlier"))

    def skip_unchanged_appends(self, tx: Transaction | None = None) -> None:
        """Before unchanged rows are given again, have the appends skipped that would only store them twice."""
        changed = self._changed(self._memory.get("values", self._context.run.values))
        from_source, skipped = {self._source}, []
        for step in self._dependents:
            if (inputs := step.input_steps()) and inputs <= from_source:
                from_source.add(step.name)
                if step.destination() and step.accumulates and step.name not in changed:
                    skipped.append(step.name)
        self._context.log("nothing has changed, but the steps that take its rows have, so it gives them again")
        self._context.note["unchanged_for"] = skipped
        self._context.checkpoint(tx)

    def needs_earlier_rows(self) -> bool:
        """Whether a source that gives only new rows must start over, to fill a changed or lost table.

        It does not start over if another step would then store rows twice, and sets `warning` instead.
        """
        if not self._memory:
            return False
        # Run values may differ in every run, and are meant for that run's rows.
        changed, consumers = self._changed(self._context.run.values), _consumers(self._job, self._source)
        served = {step.destination() for step in _consumers(self._job_before, self._source) if step.accumulates}
        repeating = [step.name for step in consumers if step.accumulates and step.destination() in served]
        lacking = [step.name for step in consumers if step.destination() and step.name in changed - set(repeating)]
        if self._parent_needs.get("earlier"):
            lacking.append("a step of the job that started this run")
        if lacking and repeating:
            self.warning = (
                f"{lacking[0]} has changed or lost its table, and gets only the new rows, because {repeating[0]} would"
                " add the earlier ones again; a run with --full-refresh gives all rows to both"
            )
        elif lacking:
            self._context.log(f"{lacking[0]} has changed or lost its table, so it gives all rows again")
        return bool(lacking) and not repeating

    def done(
        self,
        tx: Transaction | None,
        data: Dataset | None,
        memory: Mapping[str, Any],
        unchanged: str = "nothing has changed",
        **figures: Any,
    ) -> None:
        """End the step, and remember the job's version. `unchanged` is the step's message if it gives no rows."""
        self._context.done(
            tx,
            state="with_warnings" if self.warning else "succeeded",
            message=self.warning or (None if data else unchanged),
            data=data,
            memory={**memory, **self.to_remember()},
            **figures,
        )

    def to_remember(self) -> dict[str, Any]:
        run = self._context.run
        return {"generation": run.generation, "values": run.values, "gone": self._gone}


def _dependents(job: JobOutline, source: str) -> list[StepOutline]:
    reached = {source}
    for step in job.steps:
        if reached.intersection(step.needs()):
            reached.add(step.name)
    return [step for step in job.steps if step.name in reached - {source}]


def _consumers(job: JobOutline, source: str) -> list[StepOutline]:
    """The steps that the source's rows reach. A step that writes a table passes on that table instead of the rows."""
    passing, consumers = {source}, []
    for step in job.steps:
        if passing & step.input_steps():
            consumers.append(step)
            if not step.writes():
                passing.add(step.name)
    return consumers


def _digests(job: JobOutline, run_values: Mapping[str, str]) -> dict[str, str]:
    """For each step, a digest of its declaration, the values that it uses, and the steps that decide what it does."""
    values = templates.under("vars", job.vars) | templates.under("run", run_values)
    digests: dict[str, str] = {}
    stops: list[str] = []
    for step in job.steps:
        declared = step.model_dump(mode="json", exclude={"compare_every"})
        used = [values.get(name) for name in templates.names_in(str(declared))]
        earlier = [digests[name] for name in (*step.needs(), *stops)]
        digests[step.name] = sha256(as_json([declared, used, earlier]).encode()).hexdigest()
        if step.ends_run:
            stops.append(step.name)
    return digests
