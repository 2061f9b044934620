"""A dry run of the working version on real rows. It writes nothing and calls no model."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from registry.capture import repeated_keys
from registry.db.database import Database, Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.names import TableName
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import RowmillError
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.operations import drafting
from registry.operations.drafting import Sample
from registry.plans import firings, grains
from registry.plans.plan import ChatRecipe, Formulas, Grouping, Plan, Rollup
from registry.providers import caching
from registry.providers.dialects import dialect_of
from registry.queue.backfill_pages import newest_first
from registry.queue.groups.members import MemberReader
from registry.settings.model import Settings
from registry.state import pipelines
from registry.transforms.chat.inputs import InputReader, as_text, input_columns
from registry.transforms.chat.members import MemberRenderer
from registry.transforms.chat.readers import member_inputs
from registry.transforms.chat.requests import Requests
from registry.transforms.formulas import writer

SAMPLE_ROWS = 5
SAMPLE_GROUPS = 20
MAX_VALUE_BYTES = 2048
FIRINGS = 5


class PreviewColumn(Struct, frozen=True):
    name: str
    role: Literal["grain_key", "input", "output", "key", "measure"]
    type: str
    description: str | None = None


class Note(Struct, frozen=True):
    severity: Literal["info", "warning"]
    title: str
    message: str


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
def preview(db: Database, name: str) -> Preview:
    """Show what the working version would send or compute for real rows. It writes nothing and calls no model."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
    if pipeline.kind == "sql":
        return Preview(name, pipeline.working_generation, [], [], [], [], tables=drafting.sample(db, name))
    with dry_run.reading(db) as tx:
        compiled = dry_run.compile_version(tx, db.settings, pipeline, pipeline.working_generation, "previewing")
        plan = compiled.plan
        upcoming = firings.upcoming(plan.schedule, tx.now(), FIRINGS)
        result = Preview(name, pipeline.working_generation, _columns(plan), [], _notes(compiled), upcoming)
        try:
            repeated_keys.require_none(tx, plan, among=_newest(plan) if plan.cursor else None)
            if plan.calls_a_model:
                _add_request(tx, db.settings, plan, result)
            else:
                _add_computed_rows(tx, plan, result)
        except ROW_ERRORS as error:
            raise RowmillError(f"{name}: reading the newest rows fails: {server_message(error)}") from None
        for n, join in enumerate(plan.joins):
            if tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.rows} s WHERE NOT s._has_{n})")):
                message = f"Some rows have no value in {TableName.parse(join.table)} yet."
                result.notes.append(Note("info", "Waiting on an enrichment", message))
        if not result.rows and not tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {plan.source})")):
            result.notes.insert(0, Note("warning", "No data yet", f"{compiled.tables.source.name} has no rows."))
        elif not result.rows:
            result.notes.insert(0, Note("warning", "No matching rows", "No row passes the filter and the sample."))
    return result


def _add_request(tx: Transaction, settings: Settings, plan: Plan, result: Preview) -> None:
    provider = settings.provider(plan.question.provider)
    requests = Requests(plan.question, provider)
    body = _sample(tx, settings, plan, requests, result)
    result.request = msgspec.json.decode(body) if body else None
    result.url, result.max_output_tokens = dialect_of(provider).url(plan.question.model), requests.cap


def _add_computed_rows(tx: Transaction, plan: Plan, result: Preview) -> None:
    recipe = plan.recipe
    if isinstance(recipe, Rollup):
        columns, keys = (
            comma_separated(f"{each.sql} AS {quoted(each.column)}" for each in recipe.outputs),
            comma_separated(key.sql for key in recipe.keys),
        )
        result.statement = f"SELECT {columns}\nFROM {plan.rows} s\nWHERE {plan.filter or 'true'}\nGROUP BY {keys}"
        order = comma_separated(f"{quoted(key.column)} DESC NULLS LAST" for key in recipe.keys)
        tail = f"ORDER BY {order} LIMIT {SAMPLE_GROUPS}"
    elif isinstance(recipe, Formulas):
        key = comma_separated(grains.key_columns(plan, "source"))
        newest = writer.query(plan, recipe, f"({key}) IN (SELECT {key} FROM ({_newest(plan)}) s)")
        names = [*(part.source for part in plan.key), *(each.column for each in recipe.outputs)]
        result.statement = f"SELECT *\nFROM ({newest}) AS fresh ({comma_separated(map(quoted, names))})"
        tail = f"ORDER BY {comma_separated(f'{quoted(part.source)} DESC' for part in plan.key)}"
    sampled = tx.tuples(
        escape_percent(f"SELECT row_to_json(_row.*), count(*) OVER () FROM ({result.statement}) _row {tail}")
    )
    result.rows = [{name: capped(value) for name, value in row.items()} for row, _ in sampled]
    result.groups = (sampled[0][1] if sampled else 0) if plan.is_rollup else None


def _columns(plan: Plan) -> list[PreviewColumn]:
    recipe, types = plan.recipe, {column.name: column.type for column in plan.reads}
    if isinstance(recipe, Rollup):
        return [
            PreviewColumn(each.column, "key" if each in recipe.keys else "measure", each.type)
            for each in recipe.outputs
        ]
    key = [PreviewColumn(part.source, "grain_key", part.type) for part in plan.key]
    if isinstance(recipe, Formulas):
        return key + [PreviewColumn(each.column, "output", each.type) for each in recipe.outputs]
    inputs = [
        PreviewColumn(bound.name, "input", types[bound.column] if bound.column else "jsonata")
        for bound in recipe.inputs
    ]
    return key + inputs + [PreviewColumn(each.column, "output", each.type, each.description) for each in recipe.outputs]


def _notes(compiled: Compiled) -> list[Note]:
    notes = [Note("warning", "Set-up", advice) for advice in compiled.advice]
    if compiled.tables.target is None:
        notes.append(Note("info", "The target will be created", f"{compiled.tables.target_name} does not exist yet."))
    if not isinstance(recipe := compiled.plan.recipe, ChatRecipe):
        return notes + [
            Note(
                "warning",
                "Values may be narrowed",
                f"{each.column} is {each.natural_type}, and its column {each.type}.",
            )
            for each in recipe.outputs
            if each.type not in (each.natural_type, "text", "numeric")
        ]
    if (late := caching.fixed_characters(recipe.form).uncacheable) >= caching.MIN_CACHED_CHARACTERS:
        message = f"{late:,} fixed characters follow a placeholder; before it, a provider's cache could serve them."
        notes.append(Note("info", "The prompt cannot be cached", message))
    for output in recipe.outputs:
        if not output.description:
            notes.append(
                Note("info", "Output without a description", f"The model is told only the name {output.column}.")
            )
        if output.shape.kind == "number" and output.type not in ("numeric", "double precision"):
            notes.append(Note("warning", "Values may be narrowed", f"{output.column} is rounded to fit {output.type}."))
        elif output.shape.max_length:
            message = f"{output.column} holds {output.shape.max_length} characters; a longer answer is asked for again."
            notes.append(Note("warning", "Values may be narrowed", message))
    return notes


def _newest(plan: Plan) -> str:
    return (
        f"SELECT * FROM {plan.rows} s WHERE {grains.eligible(plan)} ORDER BY {newest_first(plan)} LIMIT {SAMPLE_ROWS}"
    )


def _sample(tx: Transaction, settings: Settings, plan: Plan, requests: Requests, result: Preview) -> bytes | None:
    selected = [grains.grain_of_row(plan, "source"), *([] if plan.group else input_columns(plan))]
    rows = tx.tuples(escape_percent(f"SELECT {comma_separated(selected)} FROM ({_newest(plan)}) s"))
    if rows and plan.group:
        return _sample_group(tx, settings, plan, plan.group, rows[0][0], requests, result)

    reader, texts = InputReader(plan), []
    for grain, *inputs in rows:
        try:
            values = reader.values(inputs)
        except ValueError as error:
            result.notes.append(Note("warning", "A row would fail", f"The row {grain}: {error}"))
            values = [None] * len(plan.question.inputs)
        else:
            texts.append([as_text(value) for value in values])
        named = {bound.name: value for bound, value in zip(plan.question.inputs, values, strict=True)}
        result.rows.append(_shown(plan, grain, named))
    if len(pack := texts[: plan.limits.rows_per_call]) > 1:
        return requests.pack(
            {requests.pack_id(requests.hash(requests.single(each)), n): each for n, each in enumerate(pack)}
        )
    return requests.single(texts[0]) if texts else None


def _sample_group(
    tx: Transaction, settings: Settings, plan: Plan, group: Grouping, grain: str, requests: Requests, result: Preview
) -> bytes | None:
    most = settings.max_row_bytes
    reader = MemberReader(plan, group, settings.max_group_members, member_inputs(plan))
    (found,) = reader.read(tx, [grain], total_bytes=most, row_bytes=most)
    if found is None:
        return None
    try:
        if found.members is None:
            raise ValueError(f"its inputs hold {found.size:,} bytes, and max_row_bytes is {most:,}")
        renderer = MemberRenderer(plan)
        shown = renderer.shown(found.count, found.members)
    except ValueError as error:
        result.notes.append(Note("warning", "A group would fail", f"The group {grain}: {error}"))
        result.rows.append(_shown(plan, grain, {}))
        return None
    result.rows += [_shown(plan, grain, member) for member in shown.members[-SAMPLE_ROWS:]]
    if shown.omitted:
        result.notes.append(Note("warning", "The group was cut by the fetch limit", shown.notice))
    elif shown.truncated:
        result.notes.append(Note("warning", "The group was cut by the size budget", shown.notice))
    return requests.single(renderer.read((grain, found.count, found.members))[0])


def _shown(plan: Plan, grain: str, inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: capped(value) for name, value in inputs.items()} | grains.key_columns_of(plan, grain)


def capped(value: Any) -> Any:
    """Shorten a value whose text is longer than MAX_VALUE_BYTES."""
    encoded = as_text(value).encode()
    return value if len(encoded) <= MAX_VALUE_BYTES else encoded[: MAX_VALUE_BYTES - 3].decode(errors="ignore") + "…"
