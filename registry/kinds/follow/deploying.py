"""Deploying a pipeline that follows rows: the checks against the live database, and the target's DDL."""

import psycopg

from registry.db import publications
from registry.db.catalog import Catalog
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.names import TableName
from registry.db.statements import escape_percent
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Location, Problem, counted
from registry.kinds import deployed_loops
from registry.kinds.follow import earlier_rows, plans, served_models, written_columns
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
    deployed = served_models.with_served_model(tx, pipeline, pipeline.generation)
    try:
        plan = compile_plan(tx, Declaration.parse(deployed), None).plan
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
    if pinned is None:
        # A version that runs already has shown that its provider accepts it, whatever the documented limits are.
        problems += transform_of(compiled.plan).provider_problems(settings, declaration)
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
    statement = (
        f"SELECT count(*) FROM {plan.first_rows} t WHERE t._generation IS NOT NULL AND NOT EXISTS ({source_row})"
    )
    return int(tx.value(escape_percent(statement)))


def _refuse_removing_rows(tx: Transaction, earlier: Plan, compiled: Compiled) -> None:
    if earlier.recipe.costs_money and (rows := rows_removed(tx, earlier, compiled)):
        field = _changed_selection_fields(compiled.plan, earlier)[0]
        at = {"sample_fraction": ("advanced", "sample_fraction"), "joins": ("transform",)}.get(field, (field,))
        removed = counted(rows, "paid row")
        fault = f"this edit removes {removed} from {compiled.tables.target_name}; add --allow-delete to go on"
        raise Invalid([Problem(at, fault)])


def _refuse_showing_lookups(tx: Transaction, earlier: Plan | None, plan: Plan) -> None:
    """Refuse a new lookup that would show its table to roles that were granted a result before it held that data."""
    for written in map(TableName.parse, plan.written_tables if plan.lookups else ()):
        if not ((facts := Catalog(tx).facts(written)) and facts.is_created):
            continue
        known = earlier.inputs if earlier and written.sql in earlier.written_tables else [plan.source]
        for join in plan.lookups:
            if join.table not in known and (role := owners.reader_without_access(tx, written.sql, join.table)):
                table = TableName.parse(join.table)
                fault = (
                    f"the role {role} can read {written} but not {table}, whose data that table would show;"
                    f" grant it SELECT on {table}, or take {written} away from it"
                )
                raise Invalid([Problem(("lookups", join.alias), fault)])


def refuse_unsafe_edit(tx: Transaction, earlier: Plan | None, plan: Plan) -> None:
    """Raise Invalid if the new plan would narrow stored values, or show data to roles that may not read it."""
    if earlier and (narrowed := newly_narrowed(plan, earlier)):
        raise Invalid(narrowed)
    _refuse_showing_lookups(tx, earlier, plan)


def require_free(tx: Transaction, target: TableName, name: str) -> None:
    """Raise Invalid if a pipeline other than `name` writes this table."""
    if (owner := outputs.owner_of(tx, target)) not in (None, name):
        raise Invalid([Problem(("target",), f"{target} is already the target of the pipeline {owner}")])


def require_all_free(tx: Transaction, plan: Plan, name: str) -> None:
    """Raise Invalid if a pipeline other than `name` writes the plan's target or one of its child tables."""
    require_free(tx, TableName.parse(plan.target), name)
    for table in (TableName.parse(child.table) for child in plan.child_tables):
        if (owner := outputs.owner_of(tx, table)) not in (None, name):
            raise Invalid([Problem(("transform", "outputs"), f"the pipeline {owner} already writes {table}")])


def _alter(tx: Transaction, settings: Settings, table: str, ddl: str, at: Location) -> None:
    try:
        publications.alter_target(tx, settings, table, ddl)
    except (psycopg.ProgrammingError, psycopg.InternalError, psycopg.NotSupportedError) as error:
        raise Invalid([Problem(at, server_message(error))]) from None


def _alter_tables(tx: Transaction, settings: Settings, pipeline: Pipeline, compiled: Compiled) -> None:
    """Create or alter the target and its child tables, and set their owners and policies."""
    plan = compiled.plan
    if compiled.ddl:
        _alter(tx, settings, plan.target, compiled.ddl, ("target",))
    for each in compiled.children:
        if each.ddl:
            _alter(tx, settings, each.child.table, each.ddl, ("transform", "outputs"))
            # The target still has the lists, so a table or a column that was lost is filled again without a call.
            pipeline_updates.request_reconcile(tx, pipeline.id)
    new_children = [each.child.table for each in compiled.children if each.is_new]
    created_tables.protect_target(
        tx, pipeline.id, plan, is_new=compiled.tables.target is None, new_children=new_children
    )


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
    require_all_free(tx, plan, pipeline.name)
    if pipeline.enabled:
        transform_of(plan).require_price(settings)
    refuse_unsafe_edit(tx, earlier, plan)
    if earlier and not allow_delete:
        _refuse_removing_rows(tx, earlier, compiled)
        _refuse_losing_history(tx, pipeline.id, earlier, plan)
        earlier_rows.refuse_losing_corrections(tx, pipeline.id, plan, earlier)
    if earlier:
        earlier_rows.remove_unprotected(tx, pipeline.id, compiled, earlier, allow_delete=allow_delete)

    _alter_tables(tx, settings, pipeline, compiled)
    compiled.advice.extend(_arrange_target(tx, settings, pipeline, plan))
    backups.update_grants(tx)
    if earlier and plan.recipe.costs_money and (earlier.recipe, earlier.fallbacks) != (plan.recipe, plan.fallbacks):
        backfills.pause_requested(tx, pipeline.id, "the declaration changed while it ran")
    if earlier and earlier.target != plan.target:
        pipeline = pipeline_updates.forget_adoption(tx, pipeline)
    pipeline = plans.replace(tx, pipeline, plan, generation)
    if earlier:
        earlier_rows.rewrite_misleading(tx, pipeline, compiled, earlier)
    deployed_loops.refuse_feeding_loop(tx, pipeline.name)
    if generation != pipeline.generation:
        # Workers stamp rows with the generation, so they must reload even when the plan is the same.
        pipeline = pipeline_updates.deploy_generation(tx, pipeline, generation)
        batches.poll_now(tx, pipeline.id)
        pipeline_updates.lift_budget_blocks(tx, pipeline.id)
        if pipeline.pause_cause in ("statement", "reasoning"):
            breaker.close(tx, pipeline)
    return pipeline, compiled


def _arrange_target(tx: Transaction, settings: Settings, pipeline: Pipeline, plan: Plan) -> list[str]:
    try:
        return transform_of(plan).arrange_target(tx, settings, pipeline)
    except (psycopg.ProgrammingError, psycopg.InternalError, psycopg.NotSupportedError) as error:
        raise Invalid([Problem(("target",), server_message(error))]) from None


def claim_target(tx: Transaction, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
    """Refuse rows and columns with data that Rowmill did not write, unless the operator adopts them. Raises Invalid."""
    written_columns.claim(tx, pipeline, adopt=adopt)
    if adopt and not pipeline.adopted:
        return pipeline_updates.adopt_target(tx, pipeline)
    for table in [] if pipeline.adopted else pipeline.deployed.written_tables:
        if _has_foreign_rows(tx, table):
            fault = (
                f"{TableName.parse(table)} holds rows that Rowmill did not write; "
                f"`rowmill enable {pipeline.name} --adopt` lets it overwrite their outputs"
            )
            raise Invalid([Problem(("target",), fault)])
    return pipeline


def claim_new_copies(tx: Transaction, before: Pipeline, pipeline: Pipeline, *, adopt: bool) -> Pipeline:
    """Like `claim_target`, for the child tables and written-back columns that an edit adds to a started pipeline."""
    written_columns.claim(tx, pipeline, adopt=adopt)
    earlier = before.plan.written_tables if before.plan else []
    for table in (child.table for child in pipeline.deployed.child_tables if child.table not in earlier):
        if _has_foreign_rows(tx, table):
            if not adopt:
                fault = f"{TableName.parse(table)} holds rows that Rowmill did not write; --adopt lets it replace them"
                raise Invalid([Problem(("transform", "outputs"), fault)])
            pipeline = pipeline_updates.adopt_target(tx, pipeline)
    return pipeline


def _has_foreign_rows(tx: Transaction, table: str) -> bool:
    return bool(tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {table} WHERE _generation IS NULL)")))


def stale_note(before: Pipeline, after: Pipeline) -> list[str]:
    """Return a note if the edit leaves paid rows stale."""
    if before.plan and after.deployed.recipe.voids_results_of(before.plan.recipe):
        return []
    if before.plan and after.deployed.recipe.costs_money and before.plan.recipe != after.deployed.recipe:
        return [f"rows already written keep their values until `rowmill backfill start {after.name} --stale`"]
    if before.plan and after.deployed.recipe.costs_money and after.deployed.voids_student_of(before.plan):
        return [f"the student's rows keep their values until `rowmill backfill start {after.name} --stale`"]
    return []
