"""A dry run of the working version on real rows. It writes nothing and calls no model."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.capture import repeated_keys
from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.names import TableName
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import BadUsage
from registry.kinds import registered
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.kinds.outlines import Sample
from registry.operations import drafting, row_choices
from registry.operations.row_choices import NEWEST, RowChoice
from registry.plans import firings
from registry.plans.plan import Plan
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.previews import SAMPLE_ROWS, Note, PreviewColumn, newest_rows
from registry.transforms.registered import transform_of


class Preview(Struct):
    name: str
    generation: int
    columns: list[PreviewColumn]
    # The newest matching rows, or the newest members of the newest group. Long values are shortened.
    rows: list[dict[str, Any]]
    notes: list[Note]
    next_firings: list[datetime]
    # For a model: the exact body that the first row, or the group, would send.
    request: dict[str, Any] | None = None
    url: str | None = None
    max_output_tokens: int | None = None
    # For SQL: the query that gave the rows and, for a rollup, how many groups there are in all.
    statement: str | None = None
    groups: int | None = None
    # For a SQL pipeline, in place of `columns` and `rows`.
    tables: list[Sample] | None = None


@restarts_after_giving_way
def preview(db: Database, name: str, choice: RowChoice = NEWEST) -> Preview:
    """Show what the working version would send or compute for real rows. It writes nothing and calls no model."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
    if choice.is_given:
        pipeline.require_a_target()
    if registered.load(pipeline.kind).has_samples:
        return Preview(name, pipeline.working_generation, [], [], [], [], tables=drafting.sample(db, name))
    with dry_run.reading(db) as tx:
        compiled = dry_run.compile_saved(tx, db.settings, pipeline, pipeline.working_generation, "previewing")
        candidates = row_choices.narrowed(compiled, choice.where)
        dry_run.forbid_writes(tx)
        with reporting_row_errors(f"{name}: reading the newest rows fails"):
            plan = _of_chosen_rows(tx, pipeline, compiled.plan, candidates, choice)
            repeated_keys.require_none(tx, plan, among=newest_rows(plan) if plan.cursor else None)
            shown = transform_of(plan).preview(tx, db.settings)
        upcoming = firings.upcoming(plan.schedule, tx.now(), drafting.FIRINGS)
        result = Preview(name, pipeline.working_generation, next_firings=upcoming, **vars(shown))
        result.notes = _setup_notes(compiled) + shown.notes
        for n, join in enumerate(plan.enrichments):
            if tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.rows} s WHERE NOT s._has_{n})")):
                message = f"Some rows have no value in {TableName.parse(join.table)} yet."
                result.notes.append(Note("info", "Waiting on an enrichment", message))
        result.notes += _missing_lookup_notes(tx, plan)
        if not result.rows and not tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.source})")):
            result.notes.insert(0, Note("warning", "No data yet", f"{compiled.tables.source.name} has no rows."))
        elif not result.rows:
            limits = "the filter, the sample and the condition" if choice.where else "the filter and the sample"
            result.notes.insert(0, Note("warning", "No matching rows", f"No row passes {limits}."))
    return result


def _of_chosen_rows(tx: Transaction, pipeline: Pipeline, plan: Plan, candidates: Plan, choice: RowChoice) -> Plan:
    if not choice.is_given:
        return plan
    if plan.recipe.is_keyed_by_source:
        return row_choices.limited_to(plan, row_choices.chosen_grains(tx, pipeline, candidates, choice, SAMPLE_ROWS))
    if choice.keys or choice.random:
        raise BadUsage(f"{pipeline.name} is a rollup, whose rows only --where can choose")
    return candidates


def _missing_lookup_notes(tx: Transaction, plan: Plan) -> list[Note]:
    """A note for each lookup that gives nothing for one of the newest rows, as a wrong `on` would."""
    notes = []
    for join in plan.lookups:
        columns = comma_separated(f"s.{quoted(label)}" for label in join.columns)
        if tx.value(escape_percent(f"SELECT bool_or(num_nonnulls({columns}) = 0) FROM ({newest_rows(plan)}) s")):
            message = f"For some of the newest rows, every column that is read from {join.alias} is NULL."
            notes.append(Note("info", "A lookup finds nothing", message))
    return notes


def _setup_notes(compiled: Compiled) -> list[Note]:
    notes = [Note("warning", "Set-up", advice) for advice in compiled.advice]
    if compiled.tables.target is None:
        notes.append(Note("info", "The target will be created", f"{compiled.tables.target_name} does not exist yet."))
    for each in compiled.children:
        message = f"Each item of {each.child.list_column} becomes a row of {TableName.parse(each.child.table)}."
        notes.append(
            Note("info", "A child table will be created" if each.is_new else "A list is kept as rows", message)
        )
    if written_back := ", ".join(column.column for column in compiled.plan.write_back):
        notes.append(
            Note("info", "Outputs are written back", f"{compiled.tables.source.name} gets {written_back} too.")
        )
    return notes
