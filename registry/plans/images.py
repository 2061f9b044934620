"""SQL that writes and reads images. An image is the copy of a row's columns that the change log holds.

Images are JSON, so that no change of a column's type can make the application's writes fail.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from registry.db.columns import Column
from registry.db.statements import as_json, comma_separated, literal, quoted
from registry.plans.grains import KEY_TYPES, logged
from registry.plans.joins import Join, ancestors, joined_rows, same_key
from registry.plans.plan import Plan

# Values of other types are logged as text: JSON could not hold them, or would not give them back.
_LOGGED_AS_JSON = KEY_TYPES | {"float4", "float8"}
# A function takes at most 100 arguments.
_PAIRS_PER_CALL = 50

# The `via` of a change that somebody made to the target. It equals the SQL piece `via_target`.
VIA_TARGET = -2

# For each logged column, whether it is logged as text.
Watched = Mapping[str, bool]


def watched(columns: Iterable[Column], keys: Iterable[str] = ()) -> dict[str, bool]:
    return dict.fromkeys(keys, False) | {column.name: column.base not in _LOGGED_AS_JSON for column in columns}


def watched_in_source(plan: Plan) -> Watched:
    """The columns that capture logs for a change of the source."""
    return watched([*plan.logged_reads, *plan.row_identity], plan.watched_columns)


def watched_in(plan: Plan, join: Join) -> Watched:
    """The columns that capture logs for a change of a joined table."""
    if _logs_a_digest(plan, join):
        return {part.target: False for part in join.key} | dict.fromkeys(join.columns.values(), True)
    values = [] if plan.recipe.is_keyed_by_source else [column for column in plan.reads if column.name in join.columns]
    return {part.target: False for part in join.key} | {
        join.columns[label]: as_text for label, as_text in watched(values).items()
    }


def image(columns: Watched, prefix: str = "s.") -> str:
    """SQL that builds the image of a row."""
    pairs = [
        f"{literal(name)}, {prefix}{quoted(name)}{'::pg_catalog.text' if as_text else ''}"
        for name, as_text in columns.items()
    ]
    parts = [pairs[at : at + _PAIRS_PER_CALL] for at in range(0, len(pairs) or 1, _PAIRS_PER_CALL)]
    return " OPERATOR(pg_catalog.||) ".join(f"pg_catalog.jsonb_build_object({comma_separated(part)})" for part in parts)


def _logs_a_digest(plan: Plan, join: Join) -> bool:
    """Whether the log holds a digest in place of a looked-up row's values. Only a rollup needs the values."""
    return join.is_lookup and plan.recipe.is_keyed_by_source


def _key_field(join: Join) -> str:
    """The field that holds a looked-up row's key, beside the digest.

    Its name stands for the table and the key's types. A change that an earlier plan logged for another table then has
    no key, and cannot fail a cast.
    """
    layout = as_json([join.table, [(part.target, part.target_type) for part in join.key]])
    return literal(sha256(layout.encode()).hexdigest()[:8])


def image_in(plan: Plan, join: Join) -> str:
    """SQL that builds the image of a joined table's row, from unqualified columns."""
    if not _logs_a_digest(plan, join):
        return image(watched_in(plan, join), prefix="")
    key = image({part.target: False for part in join.key}, prefix="")
    values = f'ROW({comma_separated(map(quoted, join.columns.values()))})::pg_catalog.text COLLATE pg_catalog."C"'
    digest = f"pg_catalog.hashtextextended({values}, 0)"
    return f"pg_catalog.jsonb_build_object({_key_field(join)}, {key}, 'digest', {digest})"


def logged_row(columns: Iterable[Column], source: str) -> list[str]:
    """A select list that reads these columns back from an image."""
    return [f"{logged(column, source)} AS {quoted(column.name)}" for column in columns]


def logged_key(join: Join, source: str) -> list[str]:
    """A select list that reads a joined table's key back from an image, under that table's column names."""
    columns = [Column(part.target, 0, part.target_type, part.base, part.collations.get("target")) for part in join.key]
    return logged_row(columns, source)


def changed_keys(plan: Plan, via: int, changes: str, *, beside: str = "") -> str:
    """A query for the keys of the joined rows in `changes`, with the first `_change_id` and `_change_at` of each.

    An update that leaves a looked-up row's key and read columns as they were is left out. `beside` is one more
    aggregate to select.
    """
    join = plan.joins[via - 1]
    key, condition = "image", f"via = {via}"
    if _logs_a_digest(plan, join):
        key = f"(image -> {_key_field(join)})"
    if join.is_lookup:
        condition += f" AND before IS DISTINCT FROM after AND {key} IS NOT NULL"
    grouped = [*logged_key(join, key), "via AS _via"]
    selected = [*grouped, "min(id) AS _change_id", "min(logged_at) AS _change_at", *filter(None, [beside])]
    return (
        f"SELECT {comma_separated(selected)}"
        f" FROM {changes}, LATERAL (VALUES (before), (after)) AS side (image) WHERE {condition}"
        f" GROUP BY {comma_separated(str(n + 1) for n in range(len(grouped)))}"
    )


def referring_rows(plan: Plan, via: int, keys: str) -> str:
    """A FROM clause that joins a query of a joined table's keys (`k`) to the rows that now refer to them (`s`)."""
    join = plan.joins[via - 1]
    matches = same_key(join.key, "s", "k") or "true"
    if not any(step.name in plan.unindexed_lookups for step in [*ancestors(plan.joins, join), join]):
        return f"({keys}) k JOIN {plan.rows} s ON {matches}"
    # The planner expects few keys, and would read the source once for each. A full join cannot be a nested loop.
    rows = joined_rows(f"(SELECT *, true AS _is_there FROM {plan.source} WHERE EXISTS ({keys}))", plan.joins)
    return (
        f"(SELECT *, true AS _is_changed FROM ({keys}) k) k FULL JOIN {rows} s ON {matches}"
        " JOIN (SELECT) matched ON coalesce(k._is_changed AND s._is_there, false)"
    )


def changes_of_the_source(plan: Plan, *, with_lookups: bool = True) -> str:
    """A query over the CTE `taken` that presents every logged change as a change of source rows.

    A change of a joined table becomes a change of the rows that refer to it. Somebody's change of the target becomes a
    change of the matching source row, unless the target's rows are groups.
    """
    own = "0" if plan.group else f"0, {VIA_TARGET}"
    queries = [f"SELECT id, before, after, logged_at FROM taken WHERE via IN ({own}) OR num_nulls(before, after) = 2"]
    current = image(watched_in_source(plan))
    for via in range(1, len(plan.joins if with_lookups else plan.enrichments) + 1):
        rows = referring_rows(plan, via, changed_keys(plan, via, "taken"))
        queries.append(f"SELECT k._change_id, {current}, {current}, k._change_at FROM {rows}")
    return " UNION ALL ".join(queries)
