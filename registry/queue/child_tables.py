"""Keeping a child table equal to the lists that its pipeline's target holds."""

from collections.abc import Sequence

from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, quoted
from registry.ownership import owners
from registry.plans import grains
from registry.plans.plan import ChildTable, Plan
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class ChildRows:
    """The statements that write and check one child table."""

    def __init__(self, pipeline: Pipeline, child: ChildTable, as_target: Plan) -> None:
        self._pipeline, self._child = pipeline, child
        self.table = child.table
        plan, columns = pipeline.deployed, list(map(quoted, child.columns))
        # The column may hold anything that an earlier declaration or a person has put there.
        column = f"t.{quoted(child.list_column)}"
        is_list = f"jsonb_typeof({column}) = 'array' AND t._generation IS NOT NULL"
        list_ = f"CASE WHEN {is_list} THEN {column} END"
        key = [f"{value} AS k{n}" for n, value in enumerate(grains.key_columns(plan, "target"))]
        self._pieces = {
            "target": plan.target,
            "child": child.table,
            "in_target": grains.has_grain(plan, "target", "c.grain"),
            "in_child": grains.has_grain(as_target, "target", "c.grain"),
            "child_grain": grains.grain_of_row(as_target, "target"),
            "list": list_,
            "list_columns": comma_separated([*key, f"{list_} AS items"]),
            "key": comma_separated(quoted(part.target) for part in child.key),
            "key_values": comma_separated(f"c.k{n}::{part.target_type}" for n, part in enumerate(child.key)),
            "columns": comma_separated(columns),
            "definitions": comma_separated(f"{quoted(name)} {type_}" for name, type_ in child.columns.items()),
            "assignments": comma_separated(f"{c} = excluded.{c}" for c in [*columns, "_generation", "_written_at"]),
            "stored": comma_separated(f"t.{name}" for name in columns),
            "proposed": comma_separated(f"excluded.{name}" for name in columns),
            "as_stored": comma_separated(f"v.{name}" for name in columns),
            "child_columns": comma_separated(f"child.{name}" for name in columns),
            "same_parent": self._same_key(parent="parent", child="t", indexed="parent"),
            "same_child": self._same_key(parent="t", child="child", indexed="child"),
        }
        self._follow = sql("follow", **self._pieces)

    def _same_key(self, *, parent: str, child: str, indexed: str) -> str:
        """The condition that joins the two tables, in a form that the index of the alias `indexed` can serve."""
        conditions = []
        for in_parent, in_child in zip(self._pipeline.deployed.key, self._child.key, strict=True):
            sides = [(parent, in_parent), (child, in_child)]
            (sought, part), (known, known_part) = sides if indexed == parent else reversed(sides)
            value = f"{known}.{quoted(known_part.target)}::{part.target_type}{part.collate('target')}"
            conditions.append(f"{sought}.{quoted(part.target)} = {value}")
        return " AND ".join(conditions)

    def follow(self, tx: Transaction, keys: Sequence[str]) -> None:
        """Replace the child rows of these grains with their lists' items."""
        pipeline = self._pipeline
        tx.run(self._follow, grains=as_json(keys), generation=pipeline.generation, adopted=pipeline.adopted)

    def remove_orphans(self, tx: Transaction, rows: int) -> int:
        """Delete up to this many rows whose parent is gone, and return their number."""
        owners.lock_for_writing(tx, self.table, [as_own_write(self._pipeline.id)])
        with tx.reading_whole_tables():
            return tx.run(sql("remove_orphans", **self._pieces), rows=rows)

    def orphan_grains(self, tx: Transaction) -> list[str]:
        return tx.column(sql("orphan_grains", **self._pieces))

    @property
    def differs(self) -> str:
        """SQL for whether the child rows of the target's row `t` differ from its list."""
        return sql.script("differs", **self._pieces)


def of(pipeline: Pipeline) -> list[ChildRows]:
    plan = pipeline.deployed
    return [ChildRows(pipeline, *pair) for pair in zip(plan.child_tables, plan.of_child_tables, strict=True)]
