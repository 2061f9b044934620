"""Enabling, disabling, scanning and resuming a pipeline."""

from collections.abc import Callable

from msgspec import Struct

from registry.capture import cursors
from registry.db.database import Database, Transaction
from registry.deployment import drift
from registry.errors import BadUsage, Busy, Invalid, Problem, counted, invalid_declaration
from registry.kinds import registered
from registry.kinds.kind import Deployed, DeployOptions
from registry.operations import backfills, estimating, health
from registry.operations.arguments import Generation, Usd
from registry.operations.deployment import deploy_version
from registry.operations.running import RunValues
from registry.operations.runtime_status import fleet_trouble
from registry.plans import firings
from registry.queue import breaker, scans
from registry.queue.backfills import pause_requested, skip_history
from registry.queue.batches import batches, staging
from registry.settings.model import Settings
from registry.state import audit, copies, pipeline_updates, pipelines, processes
from registry.state.pipelines import Pipeline
from registry.state.shown import Shown
from registry.transforms.estimates.prices import refuse_above


class Switched(Struct, frozen=True):
    """The outcome of enabling, disabling, scanning or resuming a pipeline."""

    name: str
    enabled: bool
    changed: bool
    notes: list[str]


def enable(
    db: Database,
    actor: str,
    name: str,
    *,
    from_now: bool = False,
    adopt: bool = False,
    batch: bool = False,
    max_usd: Usd | None = None,
    values: RunValues | None = None,
    generation: Generation | None = None,
) -> Switched:
    """Start a pipeline: load its rows, and follow every change. `batch` and `max_usd` are for the first load.

    It runs the deployed version, or the draft if none was ever deployed. Give the `generation` that was reviewed. If
    another would run, nothing is enabled. `values` are for the first run of a SQL pipeline.
    """

    def work(tx: Transaction, deployed: Deployed) -> Switched:
        pipeline = deployed.pipeline
        if batch or from_now:
            pipeline.require_a_target()
        if batch:
            staging.require_offered(db.settings, pipeline.deployed)
        if (batch or max_usd is not None) and pipeline.plan and pipeline.plan.recipe.costs_money:
            backfills.set_first_load_terms(tx, pipeline, batch, max_usd)
        if pipeline.enabled and not (from_now or adopt or batch):
            return Switched(name, True, deployed.altered_target, [])
        pipeline, notes = switch_on(tx, db.settings, actor, pipeline, from_now=from_now, adopt=adopt)
        notes += registered.load(pipeline.kind).queue_first_run(tx, actor, pipeline, values or {})
        if pipeline.generation != pipeline.working_generation:
            notes.append(f"generation {pipeline.generation} runs; {pipeline.working_generation} is only a draft")
        return Switched(name, True, True, deployed.notes + deployed.advice + notes)

    if from_now and batch:
        raise BadUsage("--from-now skips the rows that --batch would send; give one of them")
    with db.transaction() as tx:
        needs_estimate = not from_now and registered.load(pipelines.named(tx, name).kind).has_estimate
    if max_usd is not None and needs_estimate:
        price = estimating.estimate(db, name, first_load=True, deployed=True, forecast=False)
        refuse_above(max_usd, {name: [price]}, by_batch=batch)
    return _with_deployed(db, actor, name, work, adopt=adopt, generation=generation)


def scan(db: Database, actor: str, name: str) -> Switched:
    """Process the changes captured so far, whatever the schedule says and even if the pipeline is disabled."""

    def work(tx: Transaction, deployed: Deployed) -> Switched:
        pipeline = deployed.pipeline
        pipeline.require_a_target()
        if not pipeline.enabled:
            pipeline = _start(tx, db.settings, pipeline, adopt=False)
        scans.request(tx, pipeline)
        audit.record(tx, actor, name, "scan")
        return Switched(name, pipeline.enabled, True, [])

    return _with_deployed(db, actor, name, work)


def _with_deployed(
    db: Database,
    actor: str,
    name: str,
    work: Callable[[Transaction, Deployed], Switched],
    *,
    adopt: bool = False,
    generation: int | None = None,
) -> Switched:
    """Check the deployed version against the live database, then do `work`.

    If the pipeline has never been deployed, its draft is deployed first.
    """

    def checked(tx: Transaction) -> tuple[Switched, bool]:
        pipelines.lock_registry(tx)
        pipeline = pipelines.locked(tx, name)
        Shown(deployed=generation).require_current(pipeline)
        to_run = pipeline.generation or pipeline.working_generation
        try:
            deployed = deploy_version(db, tx, actor, pipeline, to_run, DeployOptions(adopt=adopt))
            return work(tx, deployed), pipeline.started_at is None
        except Invalid as invalid:
            raise invalid_declaration(name, invalid) from None

    switched, is_first_start = db.retry_on_lock(checked, bulk=True)
    switched.notes.extend(start_capture(db, name, is_first_start=is_first_start))
    with db.transaction() as tx:
        switched.notes.extend(filter(None, [fleet_trouble(processes.processes(tx))]))
    return switched


def switch_on(
    tx: Transaction,
    settings: Settings,
    actor: str,
    pipeline: Pipeline,
    *,
    from_now: bool = False,
    adopt: bool = False,
) -> tuple[Pipeline, list[str]]:
    """Enable a pipeline that is locked and deployed. Returns the pipeline and notes. Raises Invalid."""
    pipeline = _start(tx, settings, pipeline, adopt=adopt)
    notes = registered.load(pipeline.kind).start_notes(settings, pipeline)
    cursors.request(tx, [pipeline.id])
    if from_now and not pipeline.deployed.recipe.is_keyed_by_source:
        raise Invalid([Problem((), "a rollup is of all its rows, so it cannot start from now; give it a filter")])
    if from_now:
        notes.append(f"it skips {counted(skip_history(tx, pipeline), 'existing row')}, which only a backfill will load")
    audit.record(tx, actor, pipeline.name, "enable", from_now=from_now, adopt=adopt)
    next_firing = firings.next_firing(pipeline.schedule, tx.now())
    return pipeline_updates.enable(tx, pipeline, next_firing), notes


def _start(tx: Transaction, settings: Settings, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
    pipeline = registered.load(pipeline.kind).prepare_start(tx, settings, pipeline, adopt=adopt)
    return pipeline_updates.start(tx, pipeline, settings.environment)


def start_capture(db: Database, name: str, *, is_first_start: bool = False) -> list[str]:
    """Install the capture triggers, and return notes for the user.

    Call this after the deployment has committed, so that the source is locked only while the triggers are installed.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
    if pipeline.copy_hold:
        return [f"it is held: {pipeline.copy_hold}"]
    try:
        if is_first_start:
            db.retry_on_lock(lambda tx: drift.install_first_triggers(tx, pipeline.id))
        drift.follow(db, pipeline.id)
    except Busy:
        return ["an open transaction keeps the source locked; the fleet installs capture as soon as it ends"]
    return []


def disable(db: Database, actor: str, name: str) -> Switched:
    """Stop a pipeline. Queued work is kept, and changes are still captured."""

    def work(tx: Transaction) -> Switched:
        pipeline = pipelines.locked(tx, name)
        pipeline_updates.disable(tx, pipeline, actor)
        pause_requested(tx, pipeline.id, "the pipeline was disabled")
        if pipeline.disabled_by is None:
            audit.record(tx, actor, name, "disable")
        return Switched(name, False, pipeline.enabled, [])

    return db.retry_on_lock(work)


def resume(db: Database, actor: str, name: str) -> Switched:
    """Lift the breaker's pause, or let a pipeline in a restored copy of the database run."""

    def work(tx: Transaction) -> Switched:
        copies.require_separate(tx)
        return _resume(tx, db.settings, actor, name)

    return db.retry_on_lock(work)


def resume_all(db: Database, actor: str) -> list[Switched]:
    """Resume every pipeline: lift each breaker's pause, and let the pipelines in a restored copy run."""

    def work(tx: Transaction) -> list[Switched]:
        pipelines.lock_registry(tx)
        names = tx.column("SELECT name FROM rowmill.pipelines ORDER BY name")
        resumed = [_resume(tx, db.settings, actor, name) for name in names]
        # This includes the batches of deleted pipelines.
        batches.release_restored(tx, None)
        return resumed

    return db.retry_on_lock(work)


def _resume(tx: Transaction, settings: Settings, actor: str, name: str) -> Switched:
    pipeline = pipelines.locked(tx, name)
    lifted: dict[str, object] = {}
    if pipeline.is_restored:
        pipeline_updates.release_restored(tx, pipeline.id)
        batches.release_restored(tx, pipeline.id)
        lifted["restored_copy"] = True
    if pipeline.environment not in (None, settings.environment):
        pipeline_updates.move_to_environment(tx, pipeline.id, settings.environment)
        lifted["environment"] = settings.environment
    if breaker.close(tx, pipeline):
        lifted["breaker"] = pipeline.pause_cause
    pipeline_updates.lift_budget_blocks(tx, pipeline.id)
    if lifted:
        audit.record(tx, actor, name, "resume", **lifted)
    return Switched(name, pipeline.enabled, bool(lifted), _obstacles(tx, settings, pipeline, was_lifted=bool(lifted)))


def _obstacles(tx: Transaction, settings: Settings, before: Pipeline, *, was_lifted: bool) -> list[str]:
    """Say what keeps a pipeline from working although it has been resumed."""
    if before.hold_reason:
        return [f"it is still held: {before.hold_reason}"]
    if before.out_of_budget_until(tx.now()):
        return [f"it stops again unless its budget has been raised: {before.budget_reason}"]
    if was_lifted:
        after = health.assess(tx, settings, [pipelines.named(tx, before.name)])[before.id]
        if after.status in ("held", "not_running"):
            return [f"it still does no work: {after.reason}"]
    return []
