"""The interface of a kind that works in runs, and the deployment that all such kinds share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.declarations.triggers import RunTrigger
from registry.declarations.workflows import RunLimits
from registry.errors import Busy, Invalid, Problem, RowmillError, Unreachable
from registry.kinds import deployed_loops, watches
from registry.kinds.kind import AnyDeclaration, Deployed, DeployOptions, Impact, Kind, Severity
from registry.kinds.run_host import RunHost
from registry.ownership import backups
from registry.plans import firings
from registry.plans.workflow import Workflow
from registry.runs import runs
from registry.runs.leased_run import LeasedRun, RunOutcome, Snooze
from registry.runs.run_limiter import raised_limits
from registry.settings.model import Settings
from registry.state import pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.tables import outputs


class RunDeclaration(AnyDeclaration, Protocol):
    """What the declarations of all kinds that work in runs have in common."""

    @property
    def trigger(self) -> RunTrigger: ...

    @property
    def limits(self) -> RunLimits: ...


class Problems(list[Problem]):
    """The problems of one declaration, collected so that they can be reported together."""

    @contextmanager
    def at(self, *at: str | int) -> Iterator[None]:
        """Record an error of the block as a problem of this field. A temporary error is raised instead."""
        try:
            yield
        except Invalid as invalid:
            self.extend(replace(problem, at=(*at, *problem.at)) for problem in invalid.problems)
        except (Busy, Unreachable):
            raise
        except RowmillError as error:
            self.append(Problem(at, str(error)))


@dataclass(frozen=True)
class CheckedWorkflow:
    workflow: Workflow
    notes: list[str] = field(default_factory=list)


R = TypeVar("R", bound=RunDeclaration)


class RunKind(Kind[R]):
    """A kind that has no grains, and does its work in runs that a trigger or a user starts."""

    def required_pipelines(self, declaration: R) -> list[str]:
        return [declaration.trigger.follows] if declaration.trigger.follows else []

    def deploy_problems(self, db: Database, declaration: R) -> list[Problem]:
        try:
            with db.transaction(bulk=True) as tx, tx.connection.transaction(force_rollback=True):
                workflow = self._checked(db, tx, declaration, DeployOptions()).workflow
                deployed_loops.refuse_endless_runs(tx, {declaration.name: workflow})
                deployed_loops.refuse_feeding_loop(tx, declaration.name, [watch.table for watch in workflow.watches])
        except Invalid as invalid:
            return invalid.problems
        return []

    def impact(
        self, db: Database, stored: Pipeline, declaration: R, *, is_changed: bool, changing_feeders: Sequence[str]
    ) -> Impact:
        if problems := declaration.missing_fields():
            raise Invalid(problems)
        return Impact()

    # Deploying

    def deploy(
        self, db: Database, tx: Transaction, pipeline: Pipeline, generation: int, options: DeployOptions
    ) -> Deployed:
        declaration = self.parse(pipelines.version(tx, pipeline, generation))
        checked = self._checked(db, tx, declaration, options)
        if (generation, checked.workflow) != (pipeline.generation, pipeline.workflow):
            pipeline = _install(tx, pipeline, checked.workflow, generation)
            deployed_loops.refuse_endless_runs(tx)
            deployed_loops.refuse_feeding_loop(tx, pipeline.name)
            backups.update_grants(tx)
        return Deployed(pipeline, notes=checked.notes)

    def _checked(self, db: Database, tx: Transaction, declaration: R, options: DeployOptions) -> CheckedWorkflow:
        problems = Problems(raised_limits(db.settings, declaration.limits))
        checked, trigger = self.check(db, tx, declaration, options, problems), declaration.trigger
        workflow = structs.replace(checked.workflow, settle_seconds=trigger.settle_seconds)
        if trigger.follows:
            with problems.at("trigger", "job" if trigger.job else "pipeline"):
                workflow = _following(tx, workflow, pipelines.named(tx, trigger.follows))
        if problems:
            raise Invalid(problems)
        return replace(checked, workflow=workflow)

    @abstractmethod
    def check(
        self, db: Database, tx: Transaction, declaration: R, options: DeployOptions, problems: Problems
    ) -> CheckedWorkflow:
        """Check a declaration against the live database, claim the tables that it writes, and return its workflow.

        Problems are added to `problems`, or raised as Invalid if the check cannot go on.
        """

    @abstractmethod
    def sources_of(self, tx: Transaction, declaration: R, table: TableName) -> list[TableName]:
        """Return the tables whose rows can reach `table`. If the declaration does not name it, all that it reads."""

    # Running

    @abstractmethod
    def dry_run_parameters(self, written: Any) -> dict[str, str | None]:
        """Return the values that a dry run of a saved version takes. Raises RowmillError if the kind has no dry run."""

    def tables_to_run(self, db: Database, written: Any, names: Sequence[str]) -> list[str]:
        """Check the names of the tables from which a run of a saved version starts, and return them as it has them."""
        raise RowmillError("only a SQL pipeline can run some of its tables; leave them out to run all of it")

    def committed_outcome(self, leased_run: LeasedRun) -> RunOutcome | None:
        """Return the outcome if an earlier attempt has committed the run's work, which then cannot be cancelled."""
        return None

    @abstractmethod
    def run(self, leased_run: LeasedRun, declaration: R, host: RunHost) -> RunOutcome | Snooze:
        """Make one attempt at a run. After a snooze or a crash, this is called again for the same run."""

    def snooze_seconds(self, leased_run: LeasedRun, wanted: float) -> float:
        """Return how long a snoozed run waits. By default, no longer than its time limit allows."""
        return min(wanted, leased_run.limiter.seconds_left)

    def defer_end(self, tx: Transaction, leased_run: LeasedRun, declaration: R, outcome: RunOutcome) -> bool:
        """Return whether the run needs another attempt before it ends with this outcome."""
        return False

    def clean_up(self, db: Database) -> None:
        """Remove what a run has left behind, after its end has been committed."""

    # Reporting

    def examine(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> Iterator[tuple[Severity, str]]:
        if (last := runs.latest(tx, [pipeline.id]).get(pipeline.id)) and last.state == "failed":
            yield "warning", f"its last run failed; see `rowmill runs show {last.id}`"


def _following(tx: Transaction, workflow: Workflow, followed: Pipeline) -> Workflow:
    if followed.works_in_runs:
        return workflow
    if workflow.watches:
        raise RowmillError(
            f"cannot wait for {followed.name} while a source has trigger_on_update; use one or the other"
        )
    return watches.awaiting(tx, workflow, followed)


def _install(tx: Transaction, pipeline: Pipeline, workflow: Workflow, generation: int) -> Pipeline:
    """Store the workflow, and release the tables that it no longer writes."""
    earlier = pipeline.workflow
    if earlier is None or earlier.schedule != workflow.schedule:
        pipeline_updates.schedule_firing(tx, pipeline.id, firings.next_firing(workflow.schedule, tx.now()))
    if earlier is None or earlier.watches != workflow.watches:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    pipeline = pipeline_updates.install_workflow(tx, pipeline, workflow, generation)
    outputs.release(tx, pipeline.name, [TableName.parse(table).sql for table in workflow.writes])
    return pipeline
