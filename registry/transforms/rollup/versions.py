"""The versions of a rollup's rows that the log adds and takes away, with the columns of the tables that they join.

A version has the sign 1 if it starts to count, and -1 if it stops. The signed versions add up to the difference between
the joined rows as they are and as they were at the last refresh. That difference is taken one table at a time:

1. Each logged version of a source row is joined to all other tables as they were.
2. For each joined table in turn, each row that now refers to a changed row of it is taken away with that row's earlier
   values, and added with its current values. It is joined to the tables before that one as they are, and to those after
   it as they were.

So a row whose own values and joined values have both changed passes through states that never existed. Each of those
is added once and taken away once.
"""

from collections.abc import Collection, Sequence

from registry.db.statements import Statements, comma_separated, quoted
from registry.plans import images
from registry.plans.grains import logged
from registry.plans.joins import Join, same_key
from registry.plans.plan import Plan

sql = Statements(__file__)


class Versions:
    """Builds the queries for one rollup's versions. Each has the column `_sign`, and the columns that the plan reads.

    `changed_joins` holds the `via` of each joined table that has changes in the log, if that is known.
    """

    def __init__(self, pipeline_id: int, plan: Plan, changed_joins: Collection[int] | None = None) -> None:
        self._id, self._plan = str(pipeline_id), plan
        self._joins = dict(enumerate(plan.joins, 1))
        self._changed = [via for via in self._joins if changed_joins is None or via in changed_joins]

    def of_source(self, also: str = "true", beside: Sequence[str] = ()) -> str:
        """The logged versions of the source's rows, with only their own columns and `beside`, SQL over `_image`."""
        columns = comma_separated(["_sign", *beside, *images.logged_row(self._plan.own_reads, "_image")])
        name = "netted" if self._plan.recipe.keeps_history else "logged"
        return sql.script(name, id=self._id, columns=columns, via="0", also=also)

    def joined(self) -> str:
        """All versions, with the columns of the joined tables."""
        rows, labels = self.of_source(), [column.name for column in self._plan.own_reads]
        for via, join in self._joins.items():
            if via in self._changed:
                rows = f"{self._with_earlier_values(rows, via)} UNION ALL {self._referring(via, labels)}"
            else:
                values = comma_separated(f"e.{quoted(name)} AS {quoted(label)}" for label, name in join.columns.items())
                rows = sql.script("with_current_values", rows=rows, values=values, **_pieces(join))
            labels += join.columns
        replaced = [f"{_replaced(via)} AS MATERIALIZED ({self._replaced_rows(via)})" for via in self._changed]
        return f"WITH {comma_separated(replaced)} {rows}" if replaced else rows

    def deleted(self, rows: str | None = None) -> str:
        """Deleted rows, with the last values of their enrichments. By default the rows are the logged ones."""
        values, joins = ["s.*"], []
        for via, join in self._joins.items():
            for label, name in join.columns.items():
                last = f"CASE WHEN c{via}._is_there THEN c{via}.{quoted(name)} ELSE e{via}.{quoted(label)} END"
                values.append(f"{last} AS {quoted(label)}")
            joins.append(
                sql.script(
                    "last_enrichment",
                    via=str(via),
                    logged=self._logged(via),
                    keys=comma_separated(quoted(part.target) for part in join.key),
                    joined=same_key(join.key, "s", f"e{via}"),
                    **_pieces(join),
                )
            )
        deleted = rows or self.of_source("is_delete")
        return sql.script("with_last_values", columns=comma_separated(values), deleted=deleted, joins=" ".join(joins))

    def _logged(self, via: int) -> str:
        """The logged versions of a joined table's rows: the key under its own names, and the values under labels."""
        join = self._joins[via]
        values = [
            f"{logged(column, '_image', name)} AS {quoted(column.name)}"
            for column in self._plan.reads
            if (name := join.columns.get(column.name))
        ]
        columns = comma_separated(["_sign", "id AS _change_id", *images.logged_key(join, "_image"), *values])
        return sql.script("logged", id=self._id, columns=columns, via=str(via), also="true")

    def _replaced_rows(self, via: int) -> str:
        join = self._joins[via]
        keys, labels = [quoted(part.target) for part in join.key], list(map(quoted, join.columns))
        return sql.script(
            "replaced_rows",
            logged=self._logged(via),
            keys=comma_separated(["_is_replaced", *keys]),
            columns=comma_separated([*keys, *labels]),
            earlier_values=comma_separated(f"CASE WHEN _net < 0 THEN {label} END AS {label}" for label in labels),
        )

    def _with_earlier_values(self, rows: str, via: int) -> str:
        join = self._joins[via]
        values = comma_separated(
            f"CASE WHEN k._is_replaced THEN k.{quoted(label)} ELSE e.{quoted(name)} END AS {quoted(label)}"
            for label, name in join.columns.items()
        )
        pieces = {"replaced": _replaced(via), "is_replaced": same_key(join.key, "s", "k") or "true"}
        return sql.script("with_earlier_values", rows=rows, values=values, **pieces, **_pieces(join))

    def _referring(self, via: int, earlier_labels: list[str]) -> str:
        """Both versions of each row that refers to a changed row of a joined table."""
        columns = [f"s.{quoted(label)}" for label in earlier_labels] + [
            f"CASE WHEN side._sign < 0 THEN k.{label} ELSE s.{label} END"
            for label in map(quoted, self._joins[via].columns)
        ]
        referring = images.referring_rows(self._plan, via, f"TABLE {_replaced(via)}")
        return sql.script("referring_versions", columns=comma_separated(columns), referring=referring)


def identity_hash(plan: Plan, image: str) -> str:
    """SQL for a hash of the key in a logged row, by which erasure finds the row in a history. NULL without a key."""
    if not plan.row_identity:
        return "NULL::bigint"
    key = comma_separated(logged(column, image) for column in plan.row_identity)
    return f"CASE WHEN num_nulls({key}) = 0 THEN jsonb_hash_extended(jsonb_build_array({key}), 0) END"


def _replaced(via: int) -> str:
    """The name of the WITH query that holds the earlier values of a joined table's changed rows."""
    return f"replaced_{via}"


def _pieces(join: Join) -> dict[str, str]:
    """The pieces of a statement that finds the current row `e` of a joined table for the row `s`."""
    return {
        "table": join.table,
        "names": comma_separated(f"e.{quoted(name)}" for name in join.columns.values()),
        "same_key": same_key(join.key, "s", "e") or "true",
    }
