"""Following changes of the catalog. After any migration, a pipeline is either recompiled or held with the reason."""

import logging

import psycopg
from msgspec.structs import astuple

from registry.capture import catalog_digests, cursors, functions
from registry.capture.triggers import PipelineTriggers
from registry.db import publications
from registry.db.catalog import Catalog
from registry.db.database import Database, Transaction
from registry.db.errors import loggable
from registry.db.names import TableName
from registry.declarations.follow import Declaration
from registry.deployment import unreadable
from registry.errors import Invalid, Problem
from registry.kinds.follow import plans, served_models
from registry.kinds.follow.compiler import Compiled, compile_plan
from registry.ownership import created_tables
from registry.planning import dependencies
from registry.planning.targets import newly_narrowed
from registry.plans.plan import Plan
from registry.plans.workflow import Workflow
from registry.queue import backfills
from registry.runs import updates
from registry.settings.model import Settings
from registry.state import copies, pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.registered import transform_of

log = logging.getLogger(__name__)


def follow(db: Database, pipeline_id: int, *, seconds: float = 10) -> None:
    """Bring the plan and the triggers in line with the catalog. Raises Busy if the source stays locked."""
    # Triggers are installed in a transaction of their own, which keeps their lock short. The backfill starts after it.
    while plan := db.retry_on_lock(lambda tx: _catch_up(tx, db.settings, pipeline_id), seconds=seconds):
        db.retry_on_lock(lambda tx: _install(tx, pipeline_id, plan), seconds=seconds)


def install_first_triggers(tx: Transaction, pipeline_id: int) -> None:
    """Install the triggers of a plan that has just been compiled and started. That saves `follow` a compilation."""
    pipeline = pipelines.by_id(tx, pipeline_id, lock=True)
    if pipeline and pipeline.plan and pipeline.started_at and not (pipeline.storage_digest or pipeline.hold_reason):
        PipelineTriggers(tx, pipeline_id, pipeline.plan).install()


def _install(tx: Transaction, pipeline_id: int, plan: Plan | Workflow) -> None:
    if pipelines.by_id(tx, pipeline_id, lock=True):
        PipelineTriggers(tx, pipeline_id, plan).install()


def _catch_up(
    tx: Transaction, settings: Settings, pipeline_id: int, *, is_second_pass: bool = False
) -> Plan | Workflow | None:
    """Recompile the pipeline or hold it. Returns the plan if its triggers must be installed before going on."""
    pipeline = pipelines.by_id(tx, pipeline_id, lock=True)
    # Digests are read before the plan is compiled, so the next check sees a migration in between.
    digests = catalog_digests.changed(tx, pipeline_id)
    if pipeline is None or not digests or pipeline.is_restored or copies.is_new(tx):
        return None

    try:
        if unreadable_reason := unreadable.reason(tx, pipeline):
            raise Invalid([Problem((), unreadable_reason)])
        plan = (
            _require_watched_tables(tx, pipeline.workflow) if pipeline.workflow else _recompile(tx, settings, pipeline)
        )
    except Invalid as invalid:
        reason = "; ".join(map(str, invalid.problems))
        if reason != pipeline.hold_reason:
            log.warning("pipeline held", extra={"pipeline": pipeline.name, "reason": reason})
        pipeline_updates.note_catalog(tx, pipeline_id, *astuple(digests), hold_reason=reason)
        return None
    if isinstance(plan, Plan):
        created_tables.protect_target(tx, pipeline_id, plan)
    if isinstance(plan, Plan) and dependencies.record(tx, pipeline_id, plan.dependencies):
        # The digests were computed without the new dependencies, so they must be computed again.
        pipeline_updates.request_recompile(tx, pipeline_id)
        return _catch_up(tx, settings, pipeline_id, is_second_pass=is_second_pass)
    if not PipelineTriggers(tx, pipeline_id, plan).is_intact():
        pipeline_updates.request_reconcile(tx, pipeline_id)
        return plan
    functions.follow_owners(tx, pipeline_id)

    if isinstance(plan, Plan):
        pipeline = _replace_plan(tx, pipeline, plan)
        if _may_have_missed_writes(tx, pipeline, digests):
            backfills.reconcile(tx, pipeline)
            cursors.request(tx, [pipeline_id], compare=True)
    elif plan.watches and _may_have_missed_writes(tx, pipeline, digests):
        updates.note_unseen_changes(tx, pipeline)
    pipeline_updates.note_catalog(tx, pipeline_id, *astuple(digests), hold_reason=None)

    if not is_second_pass and (after := catalog_digests.changed(tx, pipeline_id)) and after.storage != digests.storage:
        # Rewriting the target, or watching other columns, changes the storage digest. Store the new digest now.
        # Otherwise the next check would start another reconciliation, perhaps after a wait has returned.
        return _catch_up(tx, settings, pipeline_id, is_second_pass=True)
    return None


def _may_have_missed_writes(tx: Transaction, pipeline: Pipeline, digests: catalog_digests.Digests) -> bool:
    """Whether rows may have been written that capture could not log. New, empty partitions are only noted."""
    if pipeline.hold_reason:
        return True
    if pipeline.storage_digest == digests.storage:
        return False
    partitions = catalog_digests.added_empty_partitions(tx, pipeline, digests)
    if partitions and pipeline.plan:
        transform_of(pipeline.plan).note_partitions(tx, pipeline, partitions)
    return not partitions


def _replace_plan(tx: Transaction, pipeline: Pipeline, plan: Plan) -> Pipeline:
    if plan.recipe.served_model == pipeline.deployed.recipe.served_model:
        return plans.replace(tx, pipeline, plan, pipeline.generation)
    pipeline, generation = served_models.add_generation(tx, pipeline)
    return served_models.mark_deployed(tx, plans.replace(tx, pipeline, plan, generation), generation)


def _require_watched_tables(tx: Transaction, workflow: Workflow) -> Workflow:
    for watch in workflow.watches:
        if (table := Catalog(tx).table(name := TableName.parse(watch.table))) is None:
            raise Invalid([Problem((), f"{name}, whose updates start its runs, is gone")])
        if lost := sorted(set(watch.mapping.values()) - table.attributes.keys()):
            raise Invalid(Problem((), table.lacks(column)) for column in lost)
    return workflow


def _recompile(tx: Transaction, settings: Settings, pipeline: Pipeline) -> Plan:
    """Compile the deployed declaration again, and widen the target if needed. Raises Invalid."""
    earlier = pipeline.deployed
    declaration = Declaration.parse(pipelines.version(tx, pipeline, pipeline.generation))
    successor = transform_of(earlier).successor(tx, declaration)
    # Compiling would not notice these: a renamed key looks like a new key, and JSONata reads a lost column as empty.
    own = {*earlier.watched_columns, *(column.name for column in earlier.own_reads)}
    reads = [(earlier.source, own), *((join.table, set(join.columns.values())) for join in earlier.lookups)]
    if successor:
        # The new version of the model may have been trained without a column that is gone.
        reads = [(earlier.source, own & {*earlier.context, *(part.source for part in earlier.key)})]
    for name, used in reads:
        if (read := Catalog(tx).table(TableName.parse(name))) and (lost := sorted(used - read.attributes.keys())):
            raise Invalid(Problem((), read.lacks(column)) for column in lost)
    compiled = compile_plan(tx, successor or declaration, pinned=earlier)
    if gone := _what_is_gone(compiled):
        raise Invalid([Problem(("target",), f"{gone} is gone; `rowmill enable {pipeline.name}` makes it again")])
    if narrowed := newly_narrowed(compiled.plan, earlier):
        raise Invalid(narrowed)
    history_loss = transform_of(earlier).history_loss(tx, pipeline.id, compiled.plan)
    if history_loss == "recipe":
        fault = (
            "a column has changed its type so that the kept totals no longer fit;"
            " change it back, or apply with --allow-delete"
        )
        raise Invalid([Problem(("on_source_delete",), fault)])
    if history_loss == "function":
        fault = (
            "a function that it calls has been replaced, and the kept totals were counted by the old one;"
            " change it back, or apply with --allow-delete"
        )
        raise Invalid([Problem(("on_source_delete",), fault)])
    ddl_by_table = {compiled.plan.target: compiled.ddl} | {each.child.table: each.ddl for each in compiled.children}
    for table, ddl in ddl_by_table.items():
        # A column must be widened, or a key of a rollup can now be NULL.
        try:
            if ddl:
                publications.alter_target(tx, settings, table, ddl)
        except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.DataError) as error:
            raise Invalid([Problem(("target",), f"cannot follow a change of type: {loggable(error)}")]) from None
    return compiled.plan


def _what_is_gone(compiled: Compiled) -> str | None:
    """Name the first table or column that the plan writes, and that does not exist."""
    tables = [(compiled.plan.target, compiled.tables.target is None, list(compiled.missing))]
    tables += [(each.child.table, each.is_new, each.missing) for each in compiled.children]
    for table, is_gone, missing in tables:
        if missing:
            name = TableName.parse(table)
            return str(name) if is_gone else f"the column {missing[0]!r} of {name}"
    return None
