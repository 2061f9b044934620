"""Deploying a pipeline that follows rows: the checks against the live database, and the target's DDL."""

import psycopg

from registry.db import publications
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.names import TableName
from registry.db.statements import escape_percent
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.kinds import deployed_loops
from registry.kinds.follow import plans
from registry.kinds.follow.compiler import Compiled, compile_plan
from registry.ownership import backups, created_tables, owners
from registry.planning.targets import newly_narrowed
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue import backfills, breaker
from registry.queue.batches import batches
from registry.settings.model import Settings
from registry.state import pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.tables import outputs
from registry.transforms.registered import declared_transform, transform_of


def _with_plan_restored(tx: Transaction, pipeline: Pipeline, *, allow_delete: bool) -> Pipeline:
    """Recompile the deployed declaration, so that the new version is checked against it like any other edit."""
    try:
        plan = compile_plan(tx, Declaration.parse(pipelines.version(tx, pipeline, pipeline.generation)), None).plan
    except Invalid:
        if allow_delete or not pipeline.started_at:
            return pipeline
        fault = (
            "its stored plan cannot be read, and its deployed declaration no longer compiles, so the rows that this"
            " removes from the target cannot be counted; apply it with --allow-delete"
        )
        raise Invalid([Problem((), fault)]) from None
    return pipeline_updates.restore_plan(tx, pipeline, plan)


def compile_checked(tx: Transaction, settings: Settings, declaration: Declaration, pinned: Plan | None) -> Compiled:
    """Compile a declaration. Raises Invalid with its problems against both the settings and the catalog."""
    problems = declared_transform(declaration).settings_problems(settings, declaration)
    try:
        compiled = compile_plan(tx, declaration, pinned)
    except Invalid as invalid:
        raise Invalid(problems + invalid.problems) from None
    if problems:
        raise Invalid(problems)
    return compiled


def _refuse_losing_history(tx: Transaction, pipeline_id: int, earlier: Plan, plan: Plan) -> None:
    """Refuse an edit that loses the totals of deleted rows: a changed rollup is rebuilt from its source."""
    loss = transform_of(earlier).history_loss(tx, pipeline_id, plan)
    if loss == "function":
        fault = "a function has been replaced, so the totals of deleted rows are lost; add --allow-delete to go on"
        raise Invalid([Problem(("on_source_delete",), fault)])
    if loss is None or plan.target != earlier.target:
        return
    exists = tx.value("SELECT to_regclass(%(target)s)", target=plan.target)
    if exists and tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.target})")):
        fault = "this edit rebuilds the target without any deleted rows that it has kept; add --allow-delete to go on"
        raise Invalid([Problem(("on_source_delete",), fault)])


def _changed_selection_fields(plan: Plan, earlier: Plan) -> list[str]:
    return [
        name
        for name in ("source", "filter", "sample_fraction", "joins")
        if getattr(plan, name) != getattr(earlier, name)
    ]


def rows_removed(tx: Transaction, earlier: Plan, compiled: Compiled) -> int:
    """Count the rows of an enrichment's target that the new plan no longer selects."""
    plan = compiled.plan
    is_same_table = plan.target == earlier.target and "_generation" not in compiled.missing
    if not plan.recipe.is_keyed_by_source or not is_same_table or not _changed_selection_fields(plan, earlier):
        return 0
    source_row = f"SELECT FROM {plan.rows} s WHERE {grains.same_row(plan)} AND {grains.eligible(plan)}"
    statement = f"SELECT count(*) FROM {plan.target} t WHERE t._generation IS NOT NULL AND NOT EXISTS ({source_row})"
    return int(tx.value(escape_percent(statement)))


def _refuse_removing_rows(tx: Transaction, earlier: Plan, compiled: Compiled) -> None:
    if earlier.recipe.costs_money and (rows := rows_removed(tx, earlier, compiled)):
        field = _changed_selection_fields(compiled.plan, earlier)[0]
        at = {"sample_fraction": ("advanced", "sample_fraction"), "joins": ("transform",)}.get(field, (field,))
        fault = f"this edit removes {rows:,} paid rows from {compiled.tables.target_name}; add --allow-delete to go on"
        raise Invalid([Problem(at, fault)])


def _refuse_showing_lookups(tx: Transaction, earlier: Plan | None, compiled: Compiled) -> None:
    """Refuse a new lookup that would show its table to roles that were granted the target before it held that data."""
    plan, target = compiled.plan, compiled.tables.target
    if target is None or not target.facts.is_created:
        return
    known = earlier.inputs if earlier and earlier.target == plan.target else [plan.source]
    for join in plan.lookups:
        if join.table not in known and (role := owners.reader_without_access(tx, plan.target, join.table)):
            table = TableName.parse(join.table)
            fault = (
                f"the role {role} can read {target.name} but not {table}, whose data the target would show;"
                f" grant it SELECT on {table}, or take {target.name} away from it"
            )
            raise Invalid([Problem(("lookups", join.alias), fault)])


def _refill_lost_columns(tx: Transaction, pipeline: Pipeline, compiled: Compiled) -> None:
    """Have a recreated output column filled again. It is empty, though the rows' hashes say it is current."""
    earlier = pipeline.plan
    if earlier and compiled.missing.keys() & {output.column for output in earlier.recipe.outputs}:
        if not compiled.plan.recipe.is_computed_in_sql:
            tx.script(
                f"UPDATE {compiled.plan.target} SET _input_hash = NULL, _request_hash = NULL WHERE _generation > 0"
            )
        pipeline_updates.request_reconcile(tx, pipeline.id)


def require_free(tx: Transaction, target: TableName, name: str) -> None:
    """Raise Invalid if a pipeline other than `name` writes this table."""
    if (owner := outputs.owner_of(tx, target)) not in (None, name):
        raise Invalid([Problem(("target",), f"{target} is already the target of the pipeline {owner}")])


def deploy_version(
    tx: Transaction, settings: Settings, pipeline: Pipeline, generation: int, *, allow_delete: bool = False
) -> tuple[Pipeline, Compiled]:
    """Deploy a saved version of a pipeline that follows rows. Raises Invalid.

    The registry and the pipeline must be locked. If the version is deployed already and fits its tables, nothing
    changes.
    """
    if pipeline.is_unreadable:
        pipeline = _with_plan_restored(tx, pipeline, allow_delete=allow_delete)
    declaration = Declaration.parse(pipelines.version(tx, pipeline, generation))
    compiled = compile_checked(tx, settings, declaration, pipeline.plan if generation == pipeline.generation else None)
    plan, earlier = compiled.plan, pipeline.plan
    require_free(tx, compiled.tables.target_name, pipeline.name)
    if pipeline.enabled:
        transform_of(plan).require_price(settings)
    if earlier and (narrowed := newly_narrowed(plan, earlier)):
        raise Invalid(narrowed)
    _refuse_showing_lookups(tx, earlier, compiled)
    if earlier and not allow_delete:
        _refuse_removing_rows(tx, earlier, compiled)
        _refuse_losing_history(tx, pipeline.id, earlier, plan)

    if compiled.ddl:
        try:
            publications.alter_target(tx, settings, plan.target, compiled.ddl)
        except (psycopg.ProgrammingError, psycopg.InternalError, psycopg.NotSupportedError) as error:
            raise Invalid([Problem(("target",), server_message(error))]) from None
        _refill_lost_columns(tx, pipeline, compiled)
    created_tables.protect_target(tx, pipeline.id, plan, is_new=compiled.tables.target is None)
    backups.update_grants(tx)
    if earlier and plan.recipe.costs_money and (earlier.recipe, earlier.fallbacks) != (plan.recipe, plan.fallbacks):
        backfills.pause_requested(tx, pipeline.id, "the declaration changed while it ran")
    if earlier and earlier.target != plan.target:
        pipeline = pipeline_updates.forget_adoption(tx, pipeline)
    pipeline = plans.replace(tx, pipeline, plan, generation)
    deployed_loops.refuse_feeding_loop(tx, pipeline.name)
    if generation != pipeline.generation:
        # Workers stamp rows with the generation, so they must reload even when the plan is the same.
        pipeline = pipeline_updates.deploy_generation(tx, pipeline, generation)
        batches.poll_now(tx, pipeline.id)
        pipeline_updates.lift_budget_blocks(tx, pipeline.id)
        if pipeline.pause_cause == "statement":
            breaker.close(tx, pipeline)
    return pipeline, compiled


def claim_target(tx: Transaction, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
    """Refuse a target with rows that Rowmill did not write, unless the operator adopts them. Raises Invalid."""
    if adopt and not pipeline.adopted:
        return pipeline_updates.adopt_target(tx, pipeline)
    statement = escape_percent(f"SELECT EXISTS (SELECT FROM {pipeline.target} WHERE _generation IS NULL)")
    if not pipeline.adopted and tx.value(statement):
        fault = (
            f"{TableName.parse(pipeline.deployed.target)} holds rows that Rowmill did not write; "
            f"`rowmill enable {pipeline.name} --adopt` lets it overwrite their outputs"
        )
        raise Invalid([Problem(("target",), fault)])
    return pipeline


def stale_note(before: Pipeline, after: Pipeline) -> list[str]:
    """Return a note if the edit leaves paid rows stale."""
    if before.plan and after.deployed.recipe.costs_money and before.plan.recipe != after.deployed.recipe:
        return [f"rows already written keep their values until `rowmill backfill start {after.name} --stale`"]
    return []
