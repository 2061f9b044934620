"""The queries of a rollup. Keys are selected as k0, k1, … and measures as v0, v1, …"""

from collections.abc import Sequence
from typing import NamedTuple

from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.plans import images
from registry.plans.grains import fitted, logged
from registry.plans.plan import GroupKey, Join, Plan, Rollup, enum_or_null, same_key

sql = Statements(__file__)


class _Match(NamedTuple):
    key: GroupKey
    column: str
    value: str
    equal: str


class RollupQueries:
    def __init__(self, pipeline_id: int, plan: Plan, rollup: Rollup) -> None:
        self._plan, self._rollup = plan, rollup
        self.keys = [f"k{n}" for n in range(len(rollup.keys))]
        self.values = [f"v{n}" for n in range(len(rollup.measures))]
        self.slot_numbers = range(1, len(rollup.slots) + 1)
        self._pieces = {
            "id": str(pipeline_id),
            "source": plan.source,
            "target": plan.target,
            "filter": plan.filter or "true",
            "selected_keys": comma_separated(f"{key.sql} AS k{n}" for n, key in enumerate(rollup.keys)),
            "group_by": comma_separated(key.grouped_by for key in rollup.keys),
        }

    @property
    def archives(self) -> bool:
        """Totals remember a deleted row by themselves. A maximum or a distinct count needs the row."""
        return self._rollup.keeps_history and self._rollup.from_state is None

    def whole(self) -> str:
        return self._grouped(self._plan.rows, "true")

    def recomputed(self) -> str:
        """At least the groups of `touched`."""
        return self._grouped(self._sliced(), f"key IN (SELECT {self.archive_key(self.keys)} FROM touched)")

    def compared(self) -> str:
        """Every group as it should be, with the place of its row in the target."""
        return self._sql("compared", whole=self.whole(), all_held=self.all_held(), same_group=self.same_group("c", "t"))

    def groups_of(self, rows: str) -> str:
        values = [f"{measure.sql} AS v{n}" for n, measure in enumerate(self._rollup.measures)]
        state = comma_separated(f"coalesce({slot}, 0)" for slot in self._rollup.slots)
        return self._sql(
            "grouped", columns=comma_separated([self._pieces["selected_keys"], *values]), state=state, rows=rows
        )

    def values_from_state(self) -> str:
        templates = enumerate(self._rollup.from_state or ())
        return comma_separated(f"{template} AS v{n}" for n, template in templates) or "NULL"

    @staticmethod
    def archive_key(keys: Sequence[str]) -> str:
        """What a group's deleted rows are found by. It is a hash, because an index cannot hold every key."""
        return f"to_jsonb(jsonb_hash_extended(jsonb_build_array({comma_separated(keys)}), 0))"

    def key_image(self, of: str) -> str:
        """The keys under the alias `of`, as JSON that has each one's text by its column's name."""
        pairs = (f"{literal(key.column)}, {of}.k{n}::text" for n, key in enumerate(self._rollup.keys))
        return f"jsonb_build_object({comma_separated(pairs)})"

    def grain(self, of: str) -> str:
        """What the group under the alias `of` goes by as a dead letter."""
        return fitted(f'{self.key_image(of)}::text COLLATE "C"')

    def checksum(self, of: str) -> str:
        """Of the group under the alias `of`."""
        return f"hashtextextended(ROW({comma_separated(f'{of}.{name}' for name in ['state', *self.values])})::text, 0)"

    def touched(self) -> str:
        keys, wanted = self._pieces["selected_keys"], self._pieces["filter"]
        return f"SELECT DISTINCT {keys} FROM ({self._versions()}) s WHERE {wanted}"

    def changed_in_target(self) -> str:
        """The groups whose rows somebody else has changed or deleted."""
        return self._sql("changed_in_target", keys=self._keys_in("side.image"))

    def deltas(self, rows: str | None = None) -> str:
        """For each touched group, the array `change`. `rows` have a `_sign`, and are by default the logged ones."""
        slots = self._rollup.slots
        return self._sql(
            "deltas",
            keys=comma_separated(self.keys),
            rows=rows or self._own_versions("NOT is_purge" if self._rollup.keeps_history else "true"),
            totals=comma_separated(f"{slot} AS t{n}" for n, slot in enumerate(slots)),
            change=comma_separated(f"coalesce(sum(_sign * t{n}::numeric), 0)" for n in range(len(slots))),
        )

    def held(self, of: str) -> str:
        """The target's row for the keys under the alias `of`."""
        pairs = [(key, f"t.{quoted(key.column)}", f"{of}.k{n}") for n, key in enumerate(self._rollup.keys)]
        query = f"SELECT t.ctid AS tid, t.tableoid AS table_id, t._state AS held FROM {self._plan.target} t"
        return _null_safe(query, [_Match(key, column, value, f"{column} = {value}") for key, column, value in pairs])

    def all_held(self) -> str:
        names = zip(self._rollup.outputs, self.keys + self.values, strict=True)
        return self._sql(
            "all_held", columns=comma_separated(f"t.{quoted(each.column)} AS {name}" for each, name in names)
        )

    def same_group(self, left: str, right: str) -> str:
        """Arrays, unlike their elements, are equal also where both hold NULL, and a join can still hash them."""

        def wrapped(alias: str, n: int, key: GroupKey) -> str:
            is_text, collation = (
                key.base in ("text", "varchar"),
                ' COLLATE "C"' * (key.base in ("text", "varchar", "bpchar")),
            )
            return f"ARRAY[{alias}.k{n}::{'text' if is_text else key.type}{collation}]"

        keys = enumerate(self._rollup.keys)
        return " AND ".join(f"{wrapped(left, n, key)} = {wrapped(right, n, key)}" for n, key in keys)

    def purged(self, deleted: str | None = None, row_key: str = "NULL::uuid") -> str:
        """Each deleted row's image, with its enrichments, and `row_key`. By default the rows are the logged ones."""
        joins = list(enumerate(self._plan.joins, 1))
        enriched = [
            f"CASE WHEN c{via}._is_there THEN c{via}.{quoted(name)} ELSE e{via}.{quoted(name)} END AS {quoted(label)}"
            for via, join in joins
            for label, name in join.columns.items()
        ]
        return self._sql(
            "purged",
            row_key=row_key,
            image=images.image(images.watched(self._plan.reads)),
            columns=comma_separated(["s.*", *enriched]),
            deleted=deleted or self._own_versions("is_purge"),
            joins=" ".join(self._of_join("last_enrichment", via, join) for via, join in joins),
        )

    def _sql(self, name: str, **pieces: str) -> str:
        return sql.script(name, **self._pieces | pieces)

    def _grouped(self, rows: str, wanted_of_archive: str) -> str:
        if self._rollup.keeps_history:
            reads = self._plan.reads
            columns, kept = (
                comma_separated(f"s.{quoted(each.name)}" for each in reads),
                comma_separated(images.logged_row(reads, "image")),
            )
            rows = self._sql("with_archive", columns=columns, rows=rows, kept=kept, wanted=wanted_of_archive)
        if self._rollup.keeps_history and not self.archives:
            return self._sql(
                "with_kept_totals",
                keys=comma_separated(self.keys),
                values=self.values_from_state(),
                sums=comma_separated(f"sum(state[{n}])" for n in self.slot_numbers),
                groups=self.groups_of(rows),
                kept_keys=self._keys_in("image"),
            )
        return self.groups_of(rows)

    def _keys_in(self, image: str) -> str:
        return comma_separated(
            f"({image} ->> {literal(key.column)})::{uncut_type(key)} AS k{n}" for n, key in enumerate(self._rollup.keys)
        )

    def _sliced(self) -> str:
        """The rows that share with a touched group those keys which an index serves."""
        plan = self._plan
        if not plan.slicing:
            return plan.rows
        matches = [_in_slice(self._rollup.keys[n], f"slice.k{n}") for n in plan.slicing]
        found = _null_safe(f"SELECT s.* FROM {plan.rows} s", matches)
        return self._sql("sliced", keys=comma_separated(self.keys[n] for n in plan.slicing), found=found)

    def _own_versions(self, also: str = "true") -> str:
        columns = comma_separated(["_sign", *images.logged_row(self._plan.own_reads, "_image")])
        return self._sql("netted" if self._rollup.keeps_history else "logged", columns=columns, via="0", also=also)

    def _versions(self) -> str:
        plan, joins = self._plan, list(enumerate(self._plan.joins, 1))
        if not joins:
            return self._own_versions()
        own = comma_separated(f"s.{quoted(column.name)}" for column in plan.own_reads)
        rows = [self._of_join("enriched_rows", via, join, own=own) for via, join in joins]
        labels = [f"e{via}.{quoted(name)} AS {quoted(label)}" for via, j in joins for label, name in j.columns.items()]
        return self._sql(
            "versions",
            own=" UNION ALL ".join([f"SELECT {own} FROM ({self._own_versions()}) s", *rows]),
            columns=comma_separated(["s.*", *labels]),
            joins=" ".join(self._of_join("enrichment_states", via, join) for via, join in joins),
        )

    def _of_join(self, name: str, via: int, join: Join, **pieces: str) -> str:
        keys = [quoted(part.target) for part in join.key]
        values = [
            f"{logged(column, '_image', own)} AS {quoted(own)}"
            for column in self._plan.reads
            if (own := join.columns.get(column.name))
        ]
        columns = comma_separated(["_sign", "id AS _change_id", *images.logged_key(join, "_image"), *values])
        return self._sql(
            name,
            via=str(via),
            table=join.table,
            logged=self._sql("logged", columns=columns, via=str(via), also="true"),
            keys=comma_separated(keys),
            names=comma_separated(f"e.{each}" for each in [*keys, *map(quoted, join.columns.values())]),
            nulls=comma_separated(["NULL"] * len(join.columns)),
            joined_by=comma_separated(quoted(part.source) for part in join.key),
            same_key=same_key(join.key, "s", "e"),
            joined=same_key(join.key, "s", f"e{via}"),
            **pieces,
        )


def uncut_type(key: GroupKey) -> str:
    """The key's type without a length, since a cast to one with a length would cut the key."""
    return {"varchar": "text", "bpchar": "bpchar"}.get(key.base, key.type)


def _in_slice(key: GroupKey, value: str) -> _Match:
    column = f"s.{quoted(key.source_column or '')}"
    if key.is_enum_label:
        return _Match(key, column, value, f"{column} = {enum_or_null(value, key.natural_type)}")
    if not key.period:
        return _Match(key, column, value, f"{column} = {value}")
    # Where clocks change, a period's ends are not where arithmetic puts them. The range only narrows the search.
    start, margin = value, "0"
    if (zone := key.period.timezone) != "UTC":
        start = value if key.base == "timestamptz" else f"({value}::timestamp AT TIME ZONE {literal(zone)})"
        margin = "4 days" if key.period.unit == "month" else "3 hours"
    within = f"{start} - interval '{margin}' AND {start} + interval '1 {key.period.unit}' + interval '{margin}'"
    return _Match(key, column, value, f"{column} BETWEEN {within} AND {key.sql} = {value}")


def _null_safe(query: str, matches: list[_Match]) -> str:
    """No index serves IS NOT DISTINCT FROM, so keys that hold a NULL get a branch of their own."""
    plain = f"{query} WHERE {' AND '.join(match.equal for match in matches)}"
    if not (nullable := [match.value for match in matches if match.key.is_nullable]):
        return plain
    either = (f"({m.equal} OR {m.column} IS NULL AND {m.value} IS NULL)" for m in matches)
    return f"{plain} UNION ALL {query} WHERE num_nulls({comma_separated(nullable)}) > 0 AND {' AND '.join(either)}"
