"""Making one saved version the one that runs: the checks against the live database, and the target's DDL."""

import os
from collections.abc import Mapping

import psycopg

from registry.db import publications
from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.db.statements import as_json, escape_percent
from registry.declarations.follow import Declaration
from registry.deployment import plans, workflows
from registry.errors import Invalid, Problem, RowmillError
from registry.kinds.follow.compiler import Compiled, compile_plan
from registry.kinds.parsing import parse_declaration
from registry.operations.versions import require_free
from registry.ownership import backups, created_tables
from registry.planning.targets import newly_narrowed
from registry.plans import grains
from registry.plans.plan import Plan
from registry.providers.pricing import Pricing
from registry.queue import breaker, chains
from registry.queue.batches import lifecycle
from registry.runs import runs
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import audit, pipelines
from registry.state.pipelines import Pipeline

_NOTE_DEPLOYED = (
    "UPDATE rowmill.versions SET deployed_at = now() WHERE pipeline_id = %(id)s AND generation = %(generation)s"
)


def deploy_version(
    tx: Transaction, settings: Settings, actor: str, pipeline: Pipeline, generation: int, *, allow_delete: bool = False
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
        require_price(settings, plan)
    if earlier and (narrowed := newly_narrowed(plan, earlier)):
        raise Invalid(narrowed)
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
    if earlier and plan.calls_a_model and earlier.recipe != plan.recipe:
        pause_backfills(tx, pipeline, "the declaration changed while it ran")
    if earlier and earlier.target != plan.target:
        pipeline = pipelines.update(tx, pipeline.id, adopted=False)
    pipeline = plans.replace(tx, pipeline, plan, generation)
    _refuse_loop(tx, pipeline)
    if generation != pipeline.generation:
        # Workers stamp rows with the generation, so they must reload even when the plan is the same.
        pipeline = pipelines.update(
            tx, pipeline.id, generation=generation, revision=pipeline.revision + 1, contract_digest=None
        )
        lifecycle.hasten(tx, pipeline.id)
        budgets.unblock(tx, pipeline.id)
        if pipeline.pause_cause == "statement":
            breaker.close(tx, pipeline)
        _note_deployed(tx, actor, pipeline)
    return pipeline, compiled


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
    return pipelines.update(
        tx, pipeline.id, plan=as_json(plan), revision=pipeline.revision + 1, contract_digest=None, storage_digest=None
    )


def _note_deployed(tx: Transaction, actor: str, pipeline: Pipeline) -> None:
    tx.run(_NOTE_DEPLOYED, id=pipeline.id, generation=pipeline.generation)
    audit.record(tx, actor, pipeline.name, "deploy", generation=pipeline.generation)


def deploy_workflow(
    db: Database,
    tx: Transaction,
    actor: str,
    pipeline: Pipeline,
    generation: int,
    *,
    adopt: bool = False,
    make_tables: bool = False,
) -> tuple[Pipeline, list[str]]:
    """The same for a SQL pipeline or a job. Returns notes too."""
    declaration = parse_declaration(pipelines.version(tx, pipeline, generation))
    assert not isinstance(declaration, Declaration)
    checked = workflows.check(db, tx, declaration, adopt=adopt, make_tables=make_tables)
    deployed = pipeline
    if (generation, checked.workflow) != (pipeline.generation, pipeline.workflow):
        deployed = workflows.install(tx, pipeline, checked.workflow, generation)
        _refuse_loop(tx, deployed)
        backups.update_grants(tx)
    if generation != pipeline.generation:
        _note_deployed(tx, actor, deployed)
    return deployed, checked.notes


def queue_first_run(
    tx: Transaction, actor: str, pipeline: Pipeline, values: Mapping[str, str] | None = None
) -> list[str]:
    """Once for each change to what a SQL pipeline makes, when it is both deployed and enabled. Returns notes."""
    if pipeline.kind != "sql" or not (pipeline.workflow and pipeline.enabled) or runs.has_run(tx, pipeline):
        return []
    given = {name: value for name, value in (values or {}).items() if name in pipeline.workflow.parameters}
    if missing := [name for name in pipeline.workflow.parameters if name not in given]:
        return [
            f"it has had no first run, for want of run.{missing[0]}; `rowmill run {pipeline.name} --set"
            f" {missing[0]}=VALUE` starts one"
        ]
    run_id = runs.queue(tx, pipeline, "deploy", actor, given)
    return [f"run {run_id} is queued"] if run_id else []


def compile_checked(tx: Transaction, settings: Settings, declaration: Declaration, pinned: Plan | None) -> Compiled:
    """Compile a declaration. Raises Invalid with its problems against both the settings and the catalog."""
    problems = []
    if declaration.transform.model:
        try:
            settings.provider(declaration.transform.model.partition("/")[0])
        except RowmillError as error:
            problems.append(Problem(("transform", "model"), str(error)))
    members = declaration.trigger.members if declaration.transform.type == "llm" else None
    if members and members.limit > settings.max_group_members:
        fault = f"is above the setting max_group_members, which is {settings.max_group_members}"
        problems.append(Problem(("trigger", "members", "limit"), fault))
    try:
        compiled = compile_plan(tx, declaration, pinned)
    except Invalid as invalid:
        raise Invalid(problems + invalid.problems) from None
    if problems:
        raise Invalid(problems)
    return compiled


def require_price(settings: Settings, plan: Plan) -> None:
    """Raise Invalid if a budget in dollars applies and the model has no known price."""
    try:
        if plan.calls_a_model:
            Pricing.of(settings, plan)
    except RowmillError as error:
        raise Invalid([Problem(("budget",), str(error))]) from None


def missing_key(settings: Settings, plan: Plan) -> list[str]:
    """Return a note if the provider's API key is not set. It is no error, since workers may have the key."""
    variable = settings.provider(plan.question.provider).api_key_env if plan.calls_a_model else None
    return [f"{variable} is not set here; workers need it"] if variable and not os.environ.get(variable) else []


def pause_backfills(tx: Transaction, pipeline: Pipeline, reason: str) -> None:
    """Pause the backfills that an operator requested.

    First loads and reconciliations continue, because rows would be missed without them.
    """
    tx.run(
        "UPDATE rowmill.backfills SET state = 'paused', reason = %(reason)s"
        " WHERE pipeline_id = %(id)s AND kind = 'requested' AND state = 'running'",
        id=pipeline.id,
        reason=reason,
    )


def _refuse_loop(tx: Transaction, pipeline: Pipeline) -> None:
    graph = chains.writers(tx)
    others = [name for name in chains.upstream(graph, pipeline.name) if name != pipeline.name]
    if loop := [name for name in others if pipeline.name in chains.upstream(graph, name)]:
        fault = f"these pipelines would feed each other in a loop: {', '.join([pipeline.name, *reversed(loop)])}"
        raise Invalid([Problem(("source",), fault)])


def _refuse_losing_history(tx: Transaction, pipeline_id: int, earlier: Plan, plan: Plan) -> None:
    """Refuse an edit that loses the totals of deleted rows: a changed rollup is rebuilt from its source."""
    is_unedited = plans.history_of(earlier) == plans.history_of(plan)
    if is_unedited and plans.outdates_kept_totals(tx, pipeline_id, plan, earlier):
        fault = "a function has been replaced, so the totals of deleted rows are lost; add --allow-delete to go on"
        raise Invalid([Problem(("on_source_delete",), fault)])
    if plans.history_of(earlier) in (None, plans.history_of(plan)) or plan.target != earlier.target:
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
    if plan.is_rollup or not is_same_table or not _changed_selection_fields(plan, earlier):
        return 0
    source_row = f"SELECT FROM {plan.rows} s WHERE {grains.same_row(plan)} AND {grains.eligible(plan)}"
    statement = f"SELECT count(*) FROM {plan.target} t WHERE t._generation IS NOT NULL AND NOT EXISTS ({source_row})"
    return int(tx.value(escape_percent(statement)))


def _refuse_removing_rows(tx: Transaction, earlier: Plan, compiled: Compiled) -> None:
    if earlier.calls_a_model and (rows := rows_removed(tx, earlier, compiled)):
        field = _changed_selection_fields(compiled.plan, earlier)[0]
        at = {"sample_fraction": ("advanced", "sample_fraction"), "joins": ("transform",)}.get(field, (field,))
        fault = f"this edit removes {rows:,} paid rows from {compiled.tables.target_name}; add --allow-delete to go on"
        raise Invalid([Problem(at, fault)])


def _refill_lost_columns(tx: Transaction, pipeline: Pipeline, compiled: Compiled) -> None:
    """Have a recreated output column filled again. It is empty, though the rows' hashes say it is current."""
    earlier = pipeline.plan
    if earlier and compiled.missing.keys() & {output.column for output in earlier.recipe.outputs}:
        if compiled.plan.calls_a_model:
            tx.script(
                f"UPDATE {compiled.plan.target} SET _input_hash = NULL, _request_hash = NULL WHERE _generation > 0"
            )
        pipelines.update(tx, pipeline.id, storage_digest=None)
