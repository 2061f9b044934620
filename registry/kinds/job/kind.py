"""The kind job: ordered steps that load, check and notify."""

from typing import Any

from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.names import TableName
from registry.errors import Problem, RowmillError
from registry.kinds import watches
from registry.kinds.job import lineage, running
from registry.kinds.job.declaration import Job
from registry.kinds.job.step import Step
from registry.kinds.kind import DeployOptions
from registry.kinds.outlines import OutlineNode, Sketch
from registry.kinds.run_host import RunHost
from registry.kinds.run_kind import CheckedWorkflow, Problems, RunKind
from registry.learning.extra import require_training_libraries
from registry.plans.workflow import Watch, Workflow
from registry.runs import datasets
from registry.runs.leased_run import LeasedRun, RunOutcome, Snooze
from registry.tables import outputs


class JobKind(RunKind[Job]):
    """A pipeline whose runs take one step at a time, and store each step's result before the next begins."""

    declaration_type = Job
    # A step may read a table that an earlier step creates.
    deploys_against_inputs = False

    def required_pipelines(self, declaration: Job) -> list[str]:
        of_steps = filter(None, (step.required_pipeline() for step in declaration.steps))
        return list(dict.fromkeys(of_steps)) + super().required_pipelines(declaration)

    def sketch(self, db: Database, declaration: Job) -> Sketch:
        nodes = [
            OutlineNode(step.name, step.type, step.needs(), step.reads(), next(map(str, step.writes()), None))
            for step in declaration.steps
        ]
        required = [name for name, default in declaration.parameters.items() if default is None]
        return Sketch(parts=nodes, values=required)

    def check(
        self, db: Database, tx: Transaction, declaration: Job, options: DeployOptions, problems: Problems
    ) -> CheckedWorkflow:
        problems += declaration.missing_fields()
        if any(step.queue == "training" for step in declaration.steps):
            with problems.at("steps"):
                require_training_libraries()
        writes = []
        for position, step in enumerate(declaration.steps):
            with problems.at("steps", position):
                step.check(tx, db.settings, declaration.name)
                for table in step.writes():
                    writes.append(outputs.qualified(tx, table))
                    outputs.claim(tx, declaration.name, writes[-1], adopt=options.adopt)
        named = [TableName.parse(name) for step in declaration.steps for name in step.reads()]
        reads = [facts.table if (facts := Catalog(tx).facts(name)) else name for name in named]
        workflow = Workflow(
            schedule=declaration.trigger.schedule,
            after=declaration.trigger.follows,
            starts=_started_pipelines(declaration),
            overlap=declaration.overlap,
            watches=_watches(tx, declaration, writes, problems),
            parameters=declaration.parameters,
            reads=list(dict.fromkeys(map(str, reads))),
            writes=list(dict.fromkeys(map(str, writes))),
            alters=_alterations(tx, declaration),
        )
        return CheckedWorkflow(workflow)

    def sources_of(self, tx: Transaction, declaration: Job, table: TableName) -> list[TableName]:
        writers = [step for step in declaration.steps if _may_write(step, table)]
        return lineage.of_steps(tx, declaration, writers or declaration.steps)

    def dry_run_parameters(self, written: Any) -> dict[str, str | None]:
        raise RowmillError("a job has no dry run, since its steps act on what earlier ones wrote")

    def run(self, leased_run: LeasedRun, declaration: Job, host: RunHost) -> RunOutcome | Snooze:
        return running.run_job(leased_run, declaration, host)

    def snooze_seconds(self, leased_run: LeasedRun, wanted: float) -> float:
        # A step that handles a failure may have more time than its run. Each step has limited its own wait already.
        return wanted

    def defer_end(self, tx: Transaction, leased_run: LeasedRun, declaration: Job, outcome: RunOutcome) -> bool:
        return running.defer_failure(tx, leased_run.run, declaration, outcome)

    def clean_up(self, db: Database) -> None:
        datasets.sweep(db)


def _watches(tx: Transaction, job: Job, writes: list[TableName], problems: Problems) -> list[Watch]:
    """Return the tables that a change trigger lists. By default they are those that the job reads and does not own."""
    if job.trigger.kind != "change":
        return []
    wanted = watches.named_by(job.trigger)
    if not wanted:
        read = dict.fromkeys(table for step in job.steps for table in step.tables_read())
        wanted = [(("trigger",), table) for table in read if outputs.qualified(tx, table) not in writes]
    if not wanted:
        problems.append(Problem(("trigger",), "needs tables, since no step reads a table that others write"))
    by_table = {}
    for at, table in wanted:
        with problems.at(*at):
            try:
                watch = watches.any_change_of(tx, table)
            except RowmillError as error:
                advice = "" if job.trigger.tables else "; list the tables to watch under trigger.tables"
                raise RowmillError(f"{error}{advice}") from None
            by_table[watch.table] = watch
    return list(by_table.values())


def _alterations(tx: Transaction, job: Job) -> dict[str, list[str] | None]:
    altered: dict[str, list[str] | None] = {}
    for name, columns in (alteration for step in job.steps for alteration in step.alterations()):
        table = (
            facts.table if (facts := Catalog(tx).facts(name)) else TableName(name.schema or "public", name.name)
        ).sql
        earlier = altered.get(table, [])
        altered[table] = None if columns is None or earlier is None else sorted({*earlier, *columns})
    return altered


def _started_pipelines(job: Job) -> list[str]:
    return list(dict.fromkeys(filter(None, (step.starts() for step in job.steps))))


def _may_write(step: Step, table: TableName) -> bool:
    # A step that gives no rows is a statement, which may change any table that it names.
    changed = [] if step.gives_rows else step.tables_read()
    return table.name in (written.name for written in step.writes() + changed)
