"""Deploying a pipeline that follows rows: the checks against the live database, and the target's DDL."""

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import escape_percent
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.kinds.follow.compiler import Compiled, compile_plan
from registry.plans import grains
from registry.plans.plan import Plan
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


def require_price(settings: Settings, plan: Plan) -> None:
    """Raise Invalid if a budget in dollars applies and the model has no known price."""
    transform_of(plan).require_price(settings)


def missing_key(settings: Settings, plan: Plan) -> list[str]:
    """Return a note if the provider's API key is not set. It is no error, since workers may have the key."""
    return transform_of(plan).settings_advice(settings)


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
