"""SQL that writes and reads images. An image is the copy of a row's columns that the change log holds.

Images are JSON, so that no change of a column's type can make the application's writes fail.
"""

from collections.abc import Iterable, Mapping

from registry.db.columns import Column
from registry.db.statements import comma_separated, literal, quoted
from registry.plans.grains import KEY_TYPES, logged
from registry.plans.plan import Join, Plan, same_key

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
    """The columns that capture logs for a change of an enrichment's table."""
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


def logged_row(columns: Iterable[Column], source: str) -> list[str]:
    """A select list that reads these columns back from an image."""
    return [f"{logged(column, source)} AS {quoted(column.name)}" for column in columns]


def logged_key(join: Join, source: str) -> list[str]:
    """A select list that reads an enrichment's key back from an image, under the enrichment's column names."""
    columns = [Column(part.target, 0, part.target_type, part.base, part.collations.get("target")) for part in join.key]
    return logged_row(columns, source)


def changes_of_the_source(plan: Plan) -> str:
    """A query over the CTE `taken` that presents every logged change as a change of source rows.

    A change of an enrichment becomes a change of the rows that it enriches. Somebody's change of the target becomes a
    change of the matching source row, unless the target's rows are groups.
    """
    own = "0" if plan.group else f"0, {VIA_TARGET}"
    queries = [f"SELECT id, before, after, logged_at FROM taken WHERE via IN ({own}) OR num_nulls(before, after) = 2"]
    current = image(watched_in_source(plan))
    for via, join in enumerate(plan.joins, 1):
        keys = (
            f"SELECT {comma_separated(logged_key(join, 'image'))}, min(id) AS _change_id, min(logged_at) AS _change_at"
            f" FROM taken, LATERAL (VALUES (before), (after)) AS side (image) WHERE via = {via}"
            f" GROUP BY {comma_separated(str(n + 1) for n in range(len(join.key)))}"
        )
        queries.append(
            f"SELECT k._change_id, {current}, {current}, k._change_at FROM ({keys}) k JOIN {plan.source} s"
            f" ON {same_key(join.key, 's', 'k')}"
        )
    return " UNION ALL ".join(queries)
