"""SQL that turns keys into grains and back.

A grain is text: the key's own text for one column, and a JSON array of texts for several. Two keys that
PostgreSQL calls equal must give the same grain, or one row could be in two chunks at once.

The queue's indexes cannot hold every key that a source can. A text that is too long for them is shortened to its
first characters and a digest, and is found again by searching the table for the key with that digest.
"""

import json
from collections.abc import Sequence
from typing import Literal

from registry.db.columns import Column
from registry.db.statements import comma_separated, literal, quoted
from registry.plans import spelling
from registry.plans.joins import KeyPart, enum_or_null, same_key
from registry.plans.plan import Plan

KEY_TYPES = frozenset(
    """int2 int4 int8 numeric text varchar bpchar name citext uuid bool date time timestamp timestamptz bytea enum
    inet cidr macaddr ltree""".split()  # noqa: SIM905
)
Side = Literal["source", "target"]

# A B-tree entry holds 2,704 bytes. Its headers and the pipeline's id take 16 of them.
MAX_GRAIN_BYTES = 2688
# The suffix of a shortened grain.
TOO_LONG = " [too long]"
_UNBOUNDED_TYPES = frozenset({"text", "varchar", "bpchar", "citext", "bytea", "ltree", "numeric"})


def grain_of_values(plan: Plan, values: Sequence[str]) -> str:
    """SQL for the grain of a key, given SQL for each of the key's values."""
    text = _key_text(plan, values)
    return fitted(text) if _may_be_long(plan) else text


def fitted(text: str) -> str:
    """SQL that shortens a text if the queue's indexes could not hold it."""
    return f"(CASE WHEN {_is_long(text)} THEN {_shortened(text)} ELSE {text} END)"


def _key_text(plan: Plan, values: Sequence[str]) -> str:
    texts = [spelling.canonical_text(part.base, value) for part, value in zip(plan.key, values, strict=True)]
    return f'({texts[0] if len(texts) == 1 else f"jsonb_build_array({comma_separated(texts)})::text"}) COLLATE "C"'


def _may_be_long(plan: Plan) -> bool:
    return any(part.base in _UNBOUNDED_TYPES for part in plan.key)


def _is_long(text: str) -> str:
    """A key that ends like a shortened grain is shortened too, so that it cannot be mistaken for another key."""
    return f"octet_length({text}) > {MAX_GRAIN_BYTES} OR {_ends_shortened(text)}"


def _ends_shortened(text: str) -> str:
    return f"right({text}, {len(TOO_LONG)}) = {literal(TOO_LONG)}"


def _shortened(text: str) -> str:
    return f"left({text}, 60) || ' ' || md5({text}) || {literal(TOO_LONG)}"


def _expanded(plan: Plan, side: Side, grain: str) -> str:
    """The whole text of a grain's key, or NULL if it is shortened and the table has no such key.

    PostgreSQL runs the search at most once for each statement, and only when it meets a shortened grain.
    """
    if not _may_be_long(plan):
        return grain
    text = _key_text(plan, key_columns(plan, side))
    table = f"{getattr(plan, side)} {side[0]}"
    long_keys = f"(SELECT jsonb_object_agg({_shortened(text)}, {text}) FROM {table} WHERE {_is_long(text)})"
    return f"(CASE WHEN {_ends_shortened(grain)} THEN {long_keys} ->> {grain} ELSE {grain} END)"


def key_columns_of(plan: Plan, grain: str) -> dict[str, object]:
    """Map each of the source's key columns to its value in a grain."""
    if grain.endswith(TOO_LONG):
        return {comma_separated(part.source for part in plan.key): grain}
    texts = [grain] if len(plan.key) == 1 else json.loads(grain)
    return {
        part.source: int(text) if part.base[:3] == "int" else text for part, text in zip(plan.key, texts, strict=True)
    }


def key_of(plan: Plan, grain: str) -> object:
    """The key of a grain as it is shown to users: one value, or a mapping for a key of several columns."""
    if plan.recipe.is_keyed_by_source:
        columns = key_columns_of(plan, grain)
    elif grain.endswith(TOO_LONG):
        return grain
    else:
        columns = json.loads(grain)
    return columns if len(columns) > 1 else next(iter(columns.values()))


def key_columns(plan: Plan, side: Side) -> list[str]:
    """The key's columns under the alias `s` for the source and `t` for the target."""
    return [f"{side[0]}.{quoted(getattr(part, side))}" for part in plan.key]


def grain_of_row(plan: Plan, side: Side) -> str:
    """SQL for the grain of the source row `s` or of the target row `t`."""
    return grain_of_values(plan, key_columns(plan, side))


def grain_of_image(plan: Plan, image: str) -> str:
    """SQL for the grain of a logged row, which is NULL if the row's key was not logged."""
    texts = [f"({image} ->> {literal(part.source)})" for part in plan.key]
    # A label is not cast, because it may have been removed from its enum since it was logged.
    values = [
        text if part.base == "enum" else f"({text}::{part.type})" for text, part in zip(texts, plan.key, strict=True)
    ]
    return f"CASE WHEN num_nulls({comma_separated(texts)}) = 0 THEN {grain_of_values(plan, values)} END"


def logged(column: Column, image: str, name: str | None = None) -> str:
    """SQL for a column's value in a logged row."""
    collation = f" COLLATE {column.collation}" if column.collation else ""
    return f"({image} ->> {literal(name or column.name)})::{column.type}{collation}"


def key_texts(plan: Plan, grain: str) -> list[str]:
    """The text of each part of the key, for a grain that is not shortened."""
    return [grain] if len(plan.key) == 1 else [f"({grain}::jsonb ->> {n})" for n in range(len(plan.key))]


def has_grain(plan: Plan, side: Side, grain: str) -> str:
    """The condition that a row has this grain, in a form that the table's key index can serve."""

    def value(text: str, part: KeyPart) -> str:
        type_ = part.type if side == "source" else part.target_type
        if part.base == "enum" and type_ != "text":
            return enum_or_null(text, type_)
        # Under the grain's own collation the comparison could not use the index.
        return f"{text}::{type_}{part.collate(side)}"

    texts = key_texts(plan, _expanded(plan, side, grain))
    return " AND ".join(
        f"{column} = {value(text, part)}"
        for column, text, part in zip(key_columns(plan, side), texts, plan.key, strict=True)
    )


def same_row(plan: Plan) -> str:
    """The condition that the target row `t` belongs to the source row `s`."""
    return same_key(plan.key, "s", "t")


def eligible(plan: Plan) -> str:
    """The condition that the source row `s` belongs in the target. A larger sample contains any smaller one."""
    conditions = [f"{plan.filter} IS TRUE"] if plan.filter else []
    if plan.recipe.costs_money:
        # A row whose enrichments are missing would be paid for now, and again when their values arrive.
        conditions += [f"s._has_{n}" for n in range(len(plan.enrichments))]
    if plan.cursor and not plan.group:
        conditions += [f"{column} IS NOT NULL" for column in key_columns(plan, "source")]
    if plan.group:
        conditions.append(f"{key_columns(plan, 'source')[0]} IS NOT NULL")
    if plan.sample_fraction < 1:
        draw = f"('x' || left(md5({_key_text(plan, key_columns(plan, 'source'))}), 8))::bit(32)::bigint"
        conditions.append(f"{draw} < {round(plan.sample_fraction * 2**32)}")
    return f"({' AND '.join(conditions) or 'true'})"


def _row_md5(plan: Plan) -> str:
    return f"md5(ROW({comma_separated(spelling.as_text(plan, column.name) for column in plan.history_reads)})::text)"


def row_digest(plan: Plan) -> str:
    """SQL for a digest of the columns that the plan reads from the row `s` and from its `history_joins`."""
    return f"{_row_md5(plan)}::uuid"


def member_hash(plan: Plan) -> str:
    """SQL for a row's digest as a number, so that a group's digest can be a sum and needs no order."""
    return f"('x' || left({_row_md5(plan)}, 16))::bit(64)::bigint"


def digest(plan: Plan) -> str:
    """SQL for a grain's digest. If the grain is a group, this is an aggregate over the group's rows."""
    return f"md5(sum({member_hash(plan)})::text)::uuid" if plan.group else row_digest(plan)
