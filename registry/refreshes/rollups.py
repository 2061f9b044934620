"""Bringing a rollup up to date.

Each refresh consumes all of the log that its snapshot sees. The target then equals the source at that snapshot,
whichever way it was reached, so a group that was recomputed can never be given a delta that it already holds.
"""

import logging

from msgspec import Struct

from registry.database import ROW_ERRORS, Transaction
from registry.pipelines import Pipeline
from registry.planning.plan import Rollup, key_index
from registry.refreshes.formulas import differs
from registry.refreshes.rollup_queries import RollupQueries
from registry.sql import Statements, listed, quoted, verbatim

sql = Statements(__file__)
log = logging.getLogger(__name__)

# Reading a logged change costs about as much as reading ten rows of the source.
_ROWS_A_CHANGE_IS_WORTH = 10
_FEW_CHANGES = 20_000
_IS_NOT_FINITE = "EXISTS (SELECT FROM unnest(t.held) AS total WHERE total - total <> 0)"


class _Log(Struct, frozen=True):
    changes: int
    truncated: bool
    may_have_lost_a_nan: bool


class RollupWriter:
    """The transaction must be REPEATABLE READ, with the source locked against TRUNCATE before its snapshot."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, rollup: Rollup) -> None:
        self._tx = tx
        self._pipeline = pipeline
        self._plan = pipeline.deployed
        self._rollup = rollup
        self._queries = RollupQueries(pipeline.id, self._plan, rollup)

    def refresh(self, *, whole: bool) -> int:
        """Returns the rows written."""
        tx, keeps = self._tx, self._rollup.keeps_history
        sums = any(slot.startswith("sum") for slot in self._rollup.slots)
        logged = tx.one(_Log, sql("survey"), id=self._pipeline.id, sums=sums)
        whole = whole or logged.truncated or (not keeps and self._is_cheaper_whole(logged.changes))
        written = 0
        if whole:
            tx.run(sql("drop_outdated", target=self._plan.target), recipe=self._rollup.digest)
        # A rebuild sees only the rows that are left, so what is kept must be taken from the log first.
        if logged.changes and (not whole or (keeps and self._has_rows())):
            try:
                with tx.savepoint():
                    written += self._follow(logged)
            except ROW_ERRORS:
                if keeps:
                    raise
                # The log may hold a value that was mended long ago.
                whole = True
        if whole:
            written += self._rebuild()
            log.info("rollup rebuilt", extra={"pipeline": self._pipeline.name, "changes": logged.changes})
        tx.run(sql("consume"), id=self._pipeline.id)
        return written

    def _is_cheaper_whole(self, changes: int) -> bool:
        everything = verbatim(f"SELECT FROM {self._plan.source}")
        return changes > _FEW_CHANGES and changes * _ROWS_A_CHANGE_IS_WORTH > self._tx.estimate(everything)

    def _has_rows(self) -> bool:
        return bool(self._tx.value(sql("has_rows", target=self._plan.target)))

    def _follow(self, logged: _Log) -> int:
        queries, from_state = self._queries, self._rollup.from_state
        if queries.archives:
            self._tx.run(sql("archive", purged=queries.purged()), id=self._pipeline.id)
        if from_state is None:
            return self._recompute("true", spares_history=False)
        state = listed(f"coalesce(held[{n + 1}], 0) + change[{n + 1}]" for n in range(len(self._rollup.slots)))
        values = listed(f"{template} AS v{n}" for n, template in enumerate(from_state)) or "NULL"
        written = self._publish(
            sql.script("by_deltas", deltas=queries.deltas(), held=queries.held("d"), state=state, values=values)
        )
        if logged.may_have_lost_a_nan:
            # Taking a NaN out of a sum leaves a NaN.
            written += self._recompute(_IS_NOT_FINITE, spares_history=self._rollup.keeps_history)
        return written

    def _recompute(self, wanted: str, *, spares_history: bool) -> int:
        queries = self._queries
        touched = sql.script("touched", touched=queries.touched(), held=queries.held("g"), wanted=wanted)
        if wanted != "true" and not self._tx.value(verbatim(f"SELECT EXISTS ({touched})")):
            return 0
        fresh = sql.script(
            "by_recomputing",
            touched=touched,
            values=listed(f"c.{name}" for name in queries.values) or "NULL",
            recomputed=queries.recomputed(),
            same_group=queries.same_group("g", "c"),
        )
        with self._tx.reading_whole_tables(not self._plan.slicing):
            return self._publish(fresh, spares_history=spares_history)

    def _rebuild(self) -> int:
        queries, tx, target = self._queries, self._tx, self._plan.target
        with tx.reading_whole_tables():
            if self._has_rows():
                fresh = sql.script(
                    "by_comparing",
                    whole=queries.whole(),
                    all_held=queries.all_held(),
                    same_group=queries.same_group("c", "t"),
                )
                written = self._publish(fresh, spares_history=self._rollup.keeps_history)
            else:
                written = tx.run(sql("load", whole=queries.whole(), **self._pieces()))
        keys = [key.column for key in self._rollup.keys]
        if tx.value(sql("lacks_its_index"), target=target, keys=keys):
            name = quoted(key_index(target))
            tx.script(f"CREATE UNIQUE INDEX {name} ON {target} ({listed(map(quoted, keys))}) NULLS NOT DISTINCT")
        return written

    def _publish(self, fresh: str, *, spares_history: bool = False) -> int:
        changed = [differs(each, f"t.{quoted(each.column)}", f"f.v{n}") for n, each in enumerate(self._rollup.measures)]
        statement = sql("publish", fresh=fresh, differs=" OR ".join(changed) or "false", **self._pieces())
        return self._tx.run(statement, adopted=self._pipeline.adopted, spares_history=spares_history)

    def _pieces(self) -> dict[str, str]:
        queries, rollup = self._queries, self._rollup
        stamps = [str(self._pipeline.generation), "now()", "f.state", str(rollup.digest)]
        return {
            "target": self._plan.target,
            "keys": listed(quoted(key.column) for key in rollup.keys),
            "key_values": listed(f"f.{name}" for name in queries.keys),
            "measures": listed([*(quoted(measure.column) for measure in rollup.measures), *rollup.system_columns]),
            "values": listed([*(f"f.{name}" for name in queries.values), *stamps]),
        }
