"""Reading and locking pipelines. `pipeline_updates` changes them."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.errors import Invalid, NotFound, PipelineDeleted, RowmillError, suggest
from registry.languages.cron import Schedule
from registry.plans.distill import STUDENT
from registry.plans.plan import Plan
from registry.plans.workflow import KINDS, Workflow
from registry.settings.providers import Budget
from registry.state import copies

sql = Statements(__file__)

PauseCause = Literal["outage", "setup", "reasoning", "dead_letters", "statement"]

_COLUMNS = "*, (SELECT rowmill.is_new_copy()) AS is_in_new_copy"


class Pipeline(Struct, frozen=True):
    """A row of `rowmill.pipelines`. The first migration describes the columns."""

    id: int
    name: str
    kind: str
    created_at: datetime
    updated_at: datetime
    working_generation: int
    generation: int | None
    plan: Plan | None
    workflow: Workflow | None
    revision: int
    source: str | None
    target: str | None
    question_since: datetime | None
    question_generation: int | None
    enabled: bool
    disabled_by: str | None
    scanning: bool
    active: bool
    environment: str | None
    started_at: datetime | None
    adopted: bool
    skips_history: bool
    contract_digest: str | None
    storage_digest: str | None
    hold_reason: str | None
    next_firing_at: datetime | None
    fired_at: datetime | None
    scan_through: int
    backpressured: bool
    pause_cause: PauseCause | None
    pause_reason: str | None
    paused_at: datetime | None
    probe_at: datetime | None
    over_budget_until: datetime | None
    backfill_over_budget_until: datetime | None
    budget_reason: str | None
    # It came with a restored copy, and no operator has resumed it.
    is_restored: bool
    # While the breaker is open: the position, from 1, of the fallback model that answers. Otherwise 0.
    fallback: int
    fallback_failure: str | None
    # The database is a copy that is not separated from its original yet. Only `every` and `find` set this.
    is_in_new_copy: bool = False
    # Its stored plan or workflow cannot be decoded. It then has neither, and `hold_reason` says why.
    is_unreadable: bool = False
    # Set by `asking_fallback`.
    asked_fallback: int = 0

    def asking_fallback(self, position: int) -> "Pipeline":
        """The pipeline with a fallback model in its plan, so that calls get that model's limits, budget and prices."""
        return structs.replace(self, plan=self.deployed.with_fallback(position), asked_fallback=position)

    @property
    def answering_fallback(self) -> str | None:
        """The fallback model that answers now, if one does."""
        return self.plan.fallbacks[self.fallback - 1] if self.plan and self.fallback else None

    @property
    def copy_hold(self) -> str | None:
        """Why the pipeline is held, if it is part of a restored copy."""
        if not (self.is_restored or self.is_in_new_copy):
            return None
        return (
            "this database is a restored copy, so it does no work until"
            f" `rowmill resume {self.name}` or `rowmill resume --all`"
        )

    def require_resumed(self) -> None:
        if self.copy_hold:
            raise RowmillError(f"{self.name} is held: {self.copy_hold}")

    @property
    def works_in_runs(self) -> bool:
        return self.kind in KINDS

    @property
    def schedule(self) -> Schedule | None:
        deployed = self.plan or self.workflow
        return deployed.schedule if deployed else None

    def require_a_target(self) -> None:
        if self.works_in_runs:
            raise RowmillError(
                f"{self.name} is of kind {self.kind}, which works in runs; see `rowmill run {self.name}`"
            )

    def require_readable(self) -> None:
        if self.is_unreadable:
            raise RowmillError(f"{self.name} is held: {self.hold_reason}")

    @property
    def deployed(self) -> Plan:
        """The deployed plan. Raises RowmillError with the reason if there is none."""
        self.require_a_target()
        self.require_readable()
        if self.plan is None:
            raise RowmillError(f"{self.name} is only a draft; run `rowmill deploy {self.name}` first")
        return self.plan

    @property
    def is_stale(self) -> str:
        """A SQL condition: whether the target's row `t` was written by an earlier recipe, or by a fallback.

        A student's row is stale too if `distill` has been removed, or its tolerance lowered.
        """
        plan = self.deployed
        conditions = [f"t._generation < {self.question_generation}", f"t._written_at < '{self.question_since}'"]
        if plan.distill and plan.records_answerer:
            looser = sql.script("looser_generations", id=str(self.id), tolerance=str(plan.distill.tolerance))
            is_void = f"t._answered_by <> '{STUDENT}' OR t._generation = ANY({looser})"
            conditions.append(f"t._answered_by IS NOT NULL AND ({is_void})")
        elif plan.records_answerer:
            conditions.append("t._answered_by IS NOT NULL")
        return f"({' OR '.join(conditions)})"

    def require_enabled(self) -> None:
        if not self.enabled:
            raise RowmillError(f"{self.name} is disabled; run `rowmill enable {self.name}` first")

    def out_of_budget_until(self, now: datetime) -> datetime | None:
        """Return the time until which the budget, or the backfills' share of it, holds work back."""
        ends = (self.over_budget_until, self.backfill_over_budget_until)
        return next((until for until in ends if until and until > now), None)


def unreadable_reason(what: str, detail: str) -> str:
    return f"its stored {what} cannot be read ({detail}); `rowmill apply` its declaration again, or delete it"


def select(tx: Transaction, statement: str, /, **values: object) -> list[Pipeline]:
    """Run a statement that returns whole rows of rowmill.pipelines. A row that cannot be decoded is marked as held."""
    return [_decoded(row) for row in tx.all(dict[str, Any], statement, **values)]


def _decoded(row: dict[str, Any]) -> Pipeline:
    try:
        pipeline = msgspec.convert(row, Pipeline)
        if pipeline.generation and not (pipeline.plan or pipeline.workflow):
            raise msgspec.ValidationError("it is empty")
        if pipeline.plan and pipeline.plan.declared_budget is not None:
            Budget.parse(pipeline.plan.declared_budget)
    except (msgspec.ValidationError, Invalid) as error:
        reason = unreadable_reason("workflow" if row["kind"] in KINDS else "plan", str(error))
        held = {"plan": None, "workflow": None, "active": False, "hold_reason": reason, "is_unreadable": True}
        return msgspec.convert(row | held, Pipeline)
    return pipeline


def _first(tx: Transaction, statement: str, /, **values: object) -> Pipeline | None:
    return next(iter(select(tx, statement, **values)), None)


def lock_registry(tx: Transaction) -> None:
    """Take the lock that serializes changes of declarations, whose checks span several pipelines."""
    # Separating a copy holds every pipeline in it, so that must come before a new one is added.
    copies.require_separate(tx)
    with tx.long_lock_timeout():
        tx.run("SELECT pg_advisory_xact_lock(hashtext('rowmill.registry'))")


def every(tx: Transaction, after: str | None = None, limit: int | None = None) -> list[Pipeline]:
    statement = f"SELECT {_COLUMNS} FROM rowmill.pipelines WHERE name > %(after)s ORDER BY name LIMIT %(limit)s"
    return select(tx, statement, after=after or "", limit=limit)


def find(tx: Transaction, name: str, *, lock: bool = False) -> Pipeline | None:
    """Return the pipeline, if it exists. With `lock`, no scan or backfill page runs until the transaction ends."""
    statement = f"SELECT {_COLUMNS} FROM rowmill.pipelines WHERE name = %(name)s"
    return _first(tx, f"{statement} FOR NO KEY UPDATE" if lock else statement, name=name)


def named(tx: Transaction, name: str, *, lock: bool = False) -> Pipeline:
    """Return the pipeline, or raise NotFound with the nearest name."""
    if pipeline := find(tx, name, lock=lock):
        return pipeline
    hint = suggest(name, tx.column("SELECT name FROM rowmill.pipelines")) or "; `rowmill list` shows the pipelines"
    raise NotFound(f"no pipeline is named {name!r}{hint}")


def unsaved(tx: Transaction, name: str) -> Pipeline:
    """Return a blank pipeline, which stands in for one that has not been saved yet."""
    now = tx.now()
    blank: dict[str, Any] = {field.name: False if field.type is bool else None for field in structs.fields(Pipeline)}
    zeros = dict.fromkeys(("id", "working_generation", "revision", "scan_through", "fallback"), 0)
    blank.update(zeros, name=name, kind="", created_at=now, updated_at=now)
    return Pipeline(**blank)


def locked(tx: Transaction, name: str) -> Pipeline:
    """Return the pipeline locked, and wait for a scan that has it. Raises NotFound."""
    with tx.long_lock_timeout():
        return named(tx, name, lock=True)


def keep(tx: Transaction, pipeline_id: int) -> None:
    """Keep the pipeline from being deleted until the transaction ends. Raises PipelineDeleted if it is too late."""
    if not tx.run("SELECT FROM rowmill.pipelines WHERE id = %(id)s FOR KEY SHARE", id=pipeline_id):
        raise PipelineDeleted


def by_id(tx: Transaction, pipeline_id: int, *, lock: bool = False) -> Pipeline | None:
    statement = "SELECT * FROM rowmill.pipelines WHERE id = %(id)s"
    return _first(tx, f"{statement} FOR NO KEY UPDATE" if lock else statement, id=pipeline_id)


def try_lock(tx: Transaction, pipeline_id: int) -> Pipeline | None:
    """Return the pipeline locked, or None if another transaction has it locked."""
    statement = "SELECT * FROM rowmill.pipelines WHERE id = %(id)s FOR NO KEY UPDATE SKIP LOCKED"
    return _first(tx, statement, id=pipeline_id)


def version(tx: Transaction, pipeline: Pipeline, generation: int | None) -> dict[str, Any]:
    """Return a generation's declaration as it was saved. Raises PipelineDeleted."""
    statement = "SELECT declaration FROM rowmill.versions WHERE pipeline_id = %(id)s AND generation = %(generation)s"
    declaration: dict[str, Any] = tx.value(statement, id=pipeline.id, generation=generation)
    if declaration is None and by_id(tx, pipeline.id) is None:
        raise PipelineDeleted(pipeline.name)
    return declaration
