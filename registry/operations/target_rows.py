"""Reading rows of a target for display, with their source values and their marks."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.plans import grains
from registry.plans.distill import STUDENT
from registry.plans.plan import Plan
from registry.queue import corrections, stale_rows
from registry.queue.stale_rows import StaleReason
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

MAX_CHARACTERS = 2048
CUT_MARK = "…"
LISTED_MEMBERS = 3

Texts = dict[str, str | None]


class TargetRow(Struct, frozen=True):
    """A target row beside the source values that it was computed from."""

    position: str
    # Values are text. For a group, `source` holds its newest member.
    key: Texts
    source: Texts
    target: Texts
    generation: int | None
    written_at: datetime | None
    is_stale: bool
    stale_reason: StaleReason | None
    # The outputs that a person has set.
    corrected: list[str]
    # The inputs have changed since one of those was set.
    needs_review: bool
    # None if the declared model or the SQL gave the result.
    answered_by: Literal["fallback", "student"] | None
    # The KEY that `explain`, `correct` and `redo` take. None for a rollup's key that is NULL.
    row_key: str | None
    # The columns whose text is cut here, and ends in an ellipsis.
    shortened: list[str]
    # For a group: its last few members, the oldest first, and how many it has.
    members: list[Texts]
    member_count: int | None


class SelectedRow(NamedTuple):
    """A row as the statement of `select` gives it."""

    position: list[str | None]
    whole_key: list[str | None]
    values: list[str | None]
    source: list[str | None]
    generation: int | None
    written_at: datetime | None
    is_outdated: bool
    answered_by: Literal["fallback", "student"] | None
    grain: str


class Members(NamedTuple):
    total: int
    # The oldest first. A text that is too long has one character more than was asked for.
    newest: list[Texts]


def is_outdated(pipeline: Pipeline) -> str:
    """SQL for whether an earlier recipe wrote the target's row `t`."""
    return f"{pipeline.is_stale} IS TRUE" if pipeline.deployed.recipe.costs_money else "false"


def answered_by(plan: Plan) -> str:
    """SQL for who answered the target's row `t` in place of the declared model."""
    if not plan.records_answerer:
        return "NULL::text"
    is_student = f"t._answered_by = {literal(STUDENT)}"
    return f"(CASE WHEN {is_student} THEN 'student' WHEN t._answered_by IS NOT NULL THEN 'fallback' END)"


def source_columns(plan: Plan) -> list[Column]:
    return plan.reads if plan.recipe.is_keyed_by_source else []


def input_names(plan: Plan) -> list[str]:
    """Return the source columns that fill the inputs, without those that only the filter reads."""
    names = [column.name for column in source_columns(plan)]
    if not plan.recipe.costs_money:
        return names
    inputs = dict.fromkeys(each.column for each in plan.per_row.inputs)
    return [name for name in inputs if name and name in names] or names


def select(
    tx: Transaction, pipeline: Pipeline, candidates: str, condition: str, terms: Sequence[str], order: str, limit: int
) -> list[SelectedRow]:
    """Return the first rows `t` of `candidates` that meet a condition, sorted by `terms` in the direction `order`."""
    plan = pipeline.deployed
    is_keyed = plan.recipe.is_keyed_by_source
    has_one_source_row = is_keyed and not plan.group
    key = grains.key_columns(plan, "target") if is_keyed else [f"t.{quoted(name)}" for name in plan.target_key]
    statement = sql(
        "rows",
        position=_array([f"{term}::text" for term in terms]),
        whole_key=_array([f"{column}::text" for column in key]),
        values=_array([_text(f"t.{quoted(name)}", MAX_CHARACTERS) for name in _target_names(plan)]),
        source=_source_texts(plan, MAX_CHARACTERS) if has_one_source_row else _array([]),
        is_outdated=is_outdated(pipeline),
        answered_by=answered_by(plan),
        grain=grains.grain_of_row(plan, "target") if is_keyed else "''",
        candidates=candidates,
        condition=condition,
        order=comma_separated(f"{term} {order}" for term in terms),
        origin=f"SELECT * FROM {plan.rows} s WHERE {grains.same_row(plan)} LIMIT 1" if has_one_source_row else "SELECT",
    )
    return [SelectedRow._make(row) for row in tx.tuples(statement, limit=limit)]


def described(tx: Transaction, pipeline: Pipeline, selected: Sequence[SelectedRow]) -> list[TargetRow]:
    """Add to selected rows their members, and what the queue and the corrections say of them."""
    plan, shown = pipeline.deployed, [row.grain for row in selected]
    members = newest_members(tx, plan, shown, LISTED_MEMBERS, MAX_CHARACTERS) if plan.group else {}
    with tx.by_index():
        unfinished = stale_rows.among(tx, pipeline.id, plan, shown) if plan.recipe.is_keyed_by_source else {}
        corrected = corrections.of_grains(tx, pipeline.id, shown) if plan.recipe.is_correctable else {}
    target_names, source_names = _target_names(plan), [column.name for column in source_columns(plan)]

    def describe(row: SelectedRow) -> TargetRow:
        values = dict(zip(target_names, row.values, strict=True))
        group = members.get(row.grain, Members(0, []))
        source: Texts = dict.fromkeys(source_names)
        source.update(group.newest[-1] if group.newest else zip(source_names, row.source, strict=False))
        too_long = [name for texts in (values, source, *group.newest) for name in _too_long(texts, MAX_CHARACTERS)]
        values, own_corrections = cut(values, MAX_CHARACTERS), corrected.get(row.grain, {})
        return TargetRow(
            position=as_json(row.position),
            key={name: values[name] for name in plan.target_key},
            source=cut(source, MAX_CHARACTERS),
            target={name: text for name, text in values.items() if name not in plan.target_key},
            generation=row.generation,
            written_at=row.written_at,
            is_stale=row.is_outdated or row.grain in unfinished,
            stale_reason=unfinished.get(row.grain, "outdated" if row.is_outdated else None),
            corrected=list(own_corrections),
            needs_review=any(each.inputs_changed_at for each in own_corrections.values()),
            answered_by=row.answered_by,
            row_key=row.whole_key[0] if len(row.whole_key) == 1 else as_json(row.whole_key),
            shortened=list(dict.fromkeys(too_long)),
            members=[as_member(plan, member, MAX_CHARACTERS) for member in group.newest],
            member_count=group.total if plan.group else None,
        )

    return [describe(row) for row in selected]


def newest_members(
    tx: Transaction, plan: Plan, wanted: Sequence[str], limit: int, characters: int
) -> dict[str, Members]:
    """Read the members of groups. A group is left out if it has none, or if the filter fails on one of them."""
    time = [f"s.{quoted(plan.time_column.name)} DESC NULLS LAST"] if plan.time_column else []
    names = [column.name for column in plan.reads]
    statement = sql(
        "members",
        texts=_source_texts(plan, characters),
        reads="".join(f", s.{quoted(name)}" for name in names),
        newest_first=comma_separated([*time, *(f"{key} DESC" for key in grains.key_columns(plan.by_row, "source"))]),
        source=plan.rows,
        in_group=grains.has_grain(plan, "source", "c.grain"),
        eligible=grains.eligible(plan),
    )
    parts, _ = tx.isolate_failures(wanted, lambda part: tx.tuples(statement, grains=list(part), limit=limit))
    return {
        grain: Members(total, [dict(zip(names, texts, strict=True)) for texts in newest])
        for part in parts
        for grain, total, newest in part
    }


def as_member(plan: Plan, values: Texts, characters: int) -> Texts:
    return cut({name: values[name] for name in input_names(plan)}, characters)


def cut(values: Texts, characters: int) -> Texts:
    return values | {name: f"{values[name]:.{characters}}{CUT_MARK}" for name in _too_long(values, characters)}


def _too_long(values: Texts, characters: int) -> list[str]:
    return [name for name, text in values.items() if text and len(text) > characters]


def _target_names(plan: Plan) -> list[str]:
    return list(dict.fromkeys([*plan.target_key, *(output.column for output in plan.recipe.outputs)]))


def _source_texts(plan: Plan, characters: int) -> str:
    def text(column: Column) -> str:
        value = f"s.{quoted(column.name)}"
        return f"octet_length({value}) || ' bytes'" if column.base == "bytea" else _text(value, characters)

    return _array([text(column) for column in plan.reads])


def _text(value: str, characters: int) -> str:
    """The one extra character shows that the text goes on."""
    return f"left({value}::text, {characters + 1})"


def _array(texts: Sequence[str]) -> str:
    """The columns' own collations could conflict."""
    items = comma_separated(f'({text}) COLLATE "C"' for text in texts)
    return f"ARRAY[{items}]::text[]"
