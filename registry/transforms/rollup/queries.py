"""The queries of a rollup.

Keys are selected as k0, k1, … and measures as v0, v1, … A group's running totals are in `state`, and `is_shown` says
whether it should have a row in the target.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from registry.capture import changes
from registry.db.statements import Statements, comma_separated, escape_percent, literal, quoted
from registry.plans import images
from registry.plans.formulas import GroupKey
from registry.plans.grains import fitted
from registry.plans.joins import enum_or_null
from registry.plans.plan import Plan
from registry.plans.recipes import Rollup
from registry.transforms.rollup.hidden_groups import HiddenGroups
from registry.transforms.rollup.versions import Versions, identity_hash
from registry.transforms.verification import differs_beyond_rounding

sql = Statements(__file__, uses=[changes.sql])


class _Match(NamedTuple):
    key: GroupKey
    column: str
    value: str
    equal: str


class RollupQueries:
    """Builds the text of a rollup's queries. It runs none of them."""

    def __init__(
        self, pipeline_id: int, plan: Plan, rollup: Rollup, changed_joins: Collection[int] | None = None
    ) -> None:
        """`changed_joins` holds the `via` of each joined table that has changes in the log, if that is known."""
        self._plan, self._rollup = plan, rollup
        self._versions = Versions(pipeline_id, plan, changed_joins)
        self.keys = [f"k{n}" for n in range(len(rollup.keys))]
        self.values = [f"v{n}" for n in range(len(rollup.measures))]
        self.slot_numbers = range(1, len(rollup.slots) + 1)
        self.hidden = HiddenGroups(pipeline_id, rollup.keys) if rollup.having_from_state else None
        self._pieces = {
            "id": str(pipeline_id),
            "source": plan.source,
            "target": plan.target,
            "filter": plan.filter or "true",
            "selected_keys": comma_separated(f"{key.sql} AS k{n}" for n, key in enumerate(rollup.keys)),
            "group_by": comma_separated([*(key.grouped_by for key in rollup.keys), *rollup.dependent_columns]),
        }

    @property
    def keeps_rows(self) -> bool:
        """Whether deleted rows are kept whole. A maximum or a distinct count cannot be kept as a total."""
        return self._rollup.keeps_history and self._rollup.from_state is None

    def whole(self) -> str:
        """Every group, computed from the whole source and the history."""
        return self._grouped(self._plan.rows, "true")

    def shown(self) -> str:
        """The groups that the target should hold."""
        return f"SELECT * FROM ({self.whole()}) g WHERE is_shown"

    def recomputed(self) -> str:
        """The groups of the CTE `touched`, computed again. It may give other groups too."""
        return self._grouped(self._sliced(), f"key IN (SELECT {self.kept_key(self.keys)} FROM touched)")

    def compared(self) -> str:
        """Every group as it should be, with the `tid` of its row in the target."""
        return self._sql("compared", whole=self.whole(), all_held=self.all_held(), same_group=self.same_group("c", "t"))

    def groups_of(self, rows: str) -> str:
        """The groups of some rows, each with its measures and its running totals in `state`."""
        return self._groups_of(rows, self._pieces["group_by"])

    def values_from_state(self) -> str:
        """A select list that derives a group's measures and `is_shown` from its `state`."""
        rollup = self._rollup
        exists = "true" if rollup.is_grand_total else "state[1] > 0"
        # A measure or the condition may fail on the totals of a group that has no rows left.
        is_shown = f"CASE WHEN {exists} THEN {rollup.having_from_state or 'true'} IS TRUE ELSE false END"
        return comma_separated([*_values(rollup.from_state or (), is_shown), f"{is_shown} AS is_shown"])

    @staticmethod
    def kept_key(keys: Sequence[str]) -> str:
        """The key under which a group's deleted rows are kept. It is a hash, since keys may be too long."""
        return f"to_jsonb(jsonb_hash_extended(jsonb_build_array({comma_separated(keys)}), 0))"

    def key_image(self, of: str) -> str:
        """The keys under the alias `of`, as a JSON object from each column's name to its text."""
        pairs = (f"{literal(key.column)}, {of}.k{n}::text" for n, key in enumerate(self._rollup.keys))
        return f"jsonb_build_object({comma_separated(pairs)})"

    def grain(self, of: str) -> str:
        """The grain that identifies the group under the alias `of` as a dead letter."""
        return fitted(f'{self.key_image(of)}::text COLLATE "C"')

    def checksum(self, of: str) -> str:
        """A checksum of the totals and measures of the group under the alias `of`."""
        return f"hashtextextended(ROW({comma_separated(f'{of}.{name}' for name in ['state', *self.values])})::text, 0)"

    def touched(self) -> str:
        """The keys of the groups that the logged changes may affect."""
        keys, wanted = self._pieces["selected_keys"], self._pieces["filter"]
        rows = self._versions.joined()
        if self._rollup.keeps_history and self._plan.joins:
            # A deleted row is kept with the last values of its enrichments, which it may not have counted by yet.
            rows = f"({rows}) UNION ALL {self._versions.deleted()}"
        return f"SELECT DISTINCT {keys} FROM ({rows}) s WHERE {wanted}"

    def changed_in_target(self) -> str:
        """The groups whose rows somebody else has changed or deleted."""
        return self._sql("changed_in_target", keys=self._keys_in("side.image"))

    def deltas(self, rows: str | None = None) -> str:
        """For each touched group, the array `change` that must be added to its totals.

        `rows` is a query with a column `_sign`. By default it gives the logged rows.
        """
        slots, versions = self._rollup.slots, self._versions
        if rows is None:
            rows = versions.of_source("NOT is_delete") if self._rollup.keeps_history else versions.joined()
        return self._sql(
            "deltas",
            keys=comma_separated(self.keys),
            rows=rows,
            totals=comma_separated(f"{slot} AS t{n}" for n, slot in enumerate(slots)),
            change=comma_separated(
                f"coalesce(sum({self._sign_of(f't{n}')} * t{n}::numeric), 0)" for n in range(len(slots))
            ),
        )

    def held(self, of: str) -> str:
        """The target's row and the running totals for the keys under the alias `of`."""
        pairs = [(key, f"t.{quoted(key.column)}", f"{of}.k{n}") for n, key in enumerate(self._rollup.keys)]
        query = f"SELECT t.ctid AS tid, t.tableoid AS table_id, t._state AS held FROM {self._plan.target} t"
        held = _null_safe(query, [_Match(key, column, value, f"{column} = {value}") for key, column, value in pairs])
        return self.hidden.added_to(held, of) if self.hidden else held

    def all_held(self) -> str:
        """Every row of the target."""
        names = zip(self._rollup.outputs, self.keys + self.values, strict=True)
        return self._sql(
            "all_held", columns=comma_separated(f"t.{quoted(output.column)} AS {name}" for output, name in names)
        )

    def same_group(self, left: str, right: str) -> str:
        """The condition that two aliases have the same keys.

        Each key is wrapped in an array, since arrays that hold NULL are equal and a join can still hash them.
        """

        def wrapped(alias: str, n: int, key: GroupKey) -> str:
            is_text = key.base in ("text", "varchar")
            collation = ' COLLATE "C"' if is_text or key.base == "bpchar" else ""
            return f"ARRAY[{alias}.k{n}::{'text' if is_text else key.type}{collation}]"

        keys = enumerate(self._rollup.keys)
        return " AND ".join(f"{wrapped(left, n, key)} = {wrapped(right, n, key)}" for n, key in keys)

    def deleted_images(self, deleted: str | None = None, row_key: str = "NULL::uuid") -> str:
        """Each deleted row's image, with its enrichments and its `_identity`, and `row_key`.

        By default the rows are the logged ones.
        """
        image = images.image(images.watched(self._plan.reads) | {"_identity": False})
        rows = deleted or self._versions.of_source("is_delete", [f"{identity_hash(self._plan, '_image')} AS _identity"])
        return f"SELECT {image}, {row_key} FROM ({self._versions.deleted(rows)}) s"

    def differences(self) -> str:
        """The kind and the key of each group in which the target differs from a rebuild, as a statement to run."""
        rollup = self._rollup
        either = [f"coalesce(c.k{n}::{_uncut_type(key)}, t.k{n}) AS k{n}" for n, key in enumerate(rollup.keys)]
        measures = [differs_beyond_rounding(measure, f"t.v{n}", f"c.v{n}") for n, measure in enumerate(rollup.measures)]
        return escape_percent(
            self._sql(
                "differences",
                shown=self.shown(),
                all_held=self.all_held(),
                same_group=self.same_group("c", "t"),
                keys=comma_separated(either),
                key=comma_separated(f"{literal(key.column)}, d.k{n}" for n, key in enumerate(rollup.keys)),
                differs=" OR ".join(["t.held IS DISTINCT FROM c.state", *measures]),
                is_frozen="cardinality(t.held) > 1" if self.keeps_rows else "false",
                grain=self.grain("d"),
                touched=self.touched(),
                is_touched=self.same_group("d", "g"),
            )
        )

    def _sql(self, name: str, **pieces: str) -> str:
        return sql.script(name, **self._pieces | pieces)

    def _sign_of(self, total: str) -> str:
        """The sign by which a total of versions counts.

        NaN and infinity cannot be taken out of a sum. The log shows whether the source has lost such a value, but not
        whether a join moves one to another group. So that divides by zero, and the refresh then rebuilds the target.
        """
        return f"_sign / (_sign > 0 OR {total} - {total} = 0 IS NOT FALSE)::integer" if self._plan.joins else "_sign"

    def _groups_of(self, rows: str, group_by: str) -> str:
        rollup = self._rollup
        values = _values([measure.sql for measure in rollup.measures], rollup.having)
        return self._sql(
            "grouped",
            columns=comma_separated([self._pieces["selected_keys"], *values]),
            state=comma_separated(f"coalesce({slot}, 0)" for slot in rollup.slots),
            is_shown=f"{rollup.having or 'true'} IS TRUE",
            rows=rows,
            group_by=group_by,
        )

    def _grouped(self, rows: str, which_kept: str) -> str:
        # Grouping by a constant would give no group for no rows, where a grand total has one.
        group_by = "()" if self._rollup.is_grand_total else self._pieces["group_by"]
        if self._rollup.keeps_history:
            reads = self._plan.reads
            columns = comma_separated(f"s.{quoted(column.name)}" for column in reads)
            kept = comma_separated(images.logged_row(reads, "image"))
            rows = self._sql("with_kept_rows", columns=columns, rows=rows, kept=kept, wanted=which_kept)
        if self._rollup.keeps_history and not self.keeps_rows:
            return self._sql(
                "with_kept_totals",
                keys=comma_separated(self.keys),
                values=self.values_from_state(),
                sums=comma_separated(f"sum(state[{n}])" for n in self.slot_numbers),
                groups=self._groups_of(rows, group_by),
                kept_keys=self._keys_in("image"),
            )
        return self._groups_of(rows, group_by)

    def _keys_in(self, image: str) -> str:
        return comma_separated(
            f"({image} ->> {literal(key.column)})::{_uncut_type(key)} AS k{n}"
            for n, key in enumerate(self._rollup.keys)
        )

    def _sliced(self) -> str:
        """The source's rows that match a touched group on the keys that an index serves."""
        plan = self._plan
        if not plan.slicing:
            return plan.rows
        matches = [_in_slice(self._rollup.keys[n], f"slice.k{n}") for n in plan.slicing]
        rows = _null_safe(f"SELECT s.* FROM {plan.rows} s", matches)
        return self._sql("sliced", keys=comma_separated(self.keys[n] for n in plan.slicing), rows=rows)


def _values(measures: Sequence[str], condition: str | None) -> list[str]:
    """Select the measures of the groups that meet a condition. HAVING may be what keeps a measure from failing."""
    return [
        f"CASE WHEN {condition} THEN {measure} END AS v{n}" if condition else f"{measure} AS v{n}"
        for n, measure in enumerate(measures)
    ]


def _uncut_type(key: GroupKey) -> str:
    """The key's type without its length, since a cast to a type with a length would truncate the key."""
    return {"varchar": "text", "bpchar": "bpchar"}.get(key.base, key.type)


def _in_slice(key: GroupKey, value: str) -> _Match:
    column = f"s.{quoted(key.source_column or '')}"
    if key.is_enum_label:
        return _Match(key, column, value, f"{column} = {enum_or_null(value, key.natural_type)}")
    if not key.period:
        return _Match(key, column, value, f"{column} = {value}")
    # A daylight-saving change moves a period's ends, so the range has a margin. It only narrows the search.
    start, margin = value, "0"
    if (zone := key.period.timezone) != "UTC":
        start = value if key.base == "timestamptz" else f"({value}::timestamp AT TIME ZONE {literal(zone)})"
        margin = "4 days" if key.period.unit == "month" else "3 hours"
    within = f"{start} - interval '{margin}' AND {start} + interval '1 {key.period.unit}' + interval '{margin}'"
    return _Match(key, column, value, f"{column} BETWEEN {within} AND {key.sql} = {value}")


def _null_safe(query: str, matches: list[_Match]) -> str:
    """Add the matches to a query. Keys that hold NULL get their own branch: no index serves IS NOT DISTINCT FROM."""
    plain = f"{query} WHERE {' AND '.join(match.equal for match in matches)}"
    if not (nullable := [match.value for match in matches if match.key.is_nullable]):
        return plain
    either = (f"({m.equal} OR {m.column} IS NULL AND {m.value} IS NULL)" for m in matches)
    return f"{plain} UNION ALL {query} WHERE num_nulls({comma_separated(nullable)}) > 0 AND {' AND '.join(either)}"
