"""Bringing a rollup up to date: by adding deltas, by recomputing the touched groups, or by a rebuild.

Each refresh consumes all of the log that its snapshot sees. Whichever method is used, the target then equals the source
at that snapshot. So a group that was recomputed can never be given a delta that it already includes.
"""

import logging
from contextlib import suppress

from msgspec import Struct

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, comma_separated, escape_percent, quoted
from registry.plans import images
from registry.plans.recipes import Rollup
from registry.plans.target_names import key_index
from registry.state.pipelines import Pipeline
from registry.transforms.rollup import hidden_groups
from registry.transforms.rollup.failed_groups import GROUP_ERRORS, FailedGroups
from registry.transforms.rollup.history import History
from registry.transforms.rollup.queries import RollupQueries
from registry.transforms.verification import differs

sql = Statements(__file__, uses=[changes.sql])
log = logging.getLogger(__name__)

# Reading a logged change costs about as much as reading ten rows of the source.
_SOURCE_ROWS_PER_CHANGE = 10
_FEW_CHANGES = 20_000
_IS_NOT_FINITE = "EXISTS (SELECT FROM unnest(t.held) AS total WHERE total - total <> 0)"


class _LogSummary(Struct, frozen=True):
    changes: int
    truncated: bool
    may_have_lost_a_nan: bool
    target_was_changed: bool
    changed_joins: list[int]
    has_dead_letters: bool


class RollupWriter:
    """Refreshes one rollup.

    The transaction must be REPEATABLE READ, and must lock the source and the target against TRUNCATE before it takes
    its snapshot.
    """

    def __init__(self, tx: Transaction, pipeline: Pipeline, rollup: Rollup) -> None:
        self._tx = tx
        self._pipeline = pipeline
        self._plan = pipeline.deployed
        self._rollup = rollup
        sums = any(slot.startswith("sum") for slot in rollup.slots)
        self._logged = tx.one(_LogSummary, sql("summarize_log"), id=pipeline.id, sums=sums)
        self._queries = RollupQueries(pipeline.id, self._plan, rollup, self._logged.changed_joins)
        self._history = History(tx, pipeline, rollup) if rollup.keeps_history else None
        # Set during a write in which new groups that may fail are inserted apart from the others, in a second pass.
        self._failed: FailedGroups | None = None

    def refresh(self, *, whole: bool, is_requested: bool = False) -> int:
        """Consume the log, and return the rows written.

        `whole` forces a rebuild, and `is_requested` says that an operator asked for it.
        """
        tx, history, logged = self._tx, self._history, self._logged
        whole = whole or logged.truncated or (not history and self._is_rebuild_cheaper())
        if history:
            whole = history.take_log() or whole
        if whole:
            tx.run(sql("drop_outdated", target=self._plan.target), recipe=self._rollup.digest)
        written = self._update_history(history, whole=whole, is_requested=is_requested) if history else 0
        if logged.changes and not whole:
            try:
                written += self._write(whole=False)
            except ROW_ERRORS:
                # The failing value may be only in the log, and long since corrected in the source.
                whole = True
        if whole:
            written += self._write(whole=True)
            log.info("rollup rebuilt", extra={"pipeline": self._pipeline.name, "changes": logged.changes})
        changes.purge(tx, self._pipeline.id)
        return written

    def _update_history(self, history: History, *, whole: bool, is_requested: bool) -> int:
        """Returns the rows written."""
        if whole:
            history.find_unlogged_deletes(accepts_updates=is_requested)
        history.assign_groups(everything=whole)
        written = 0
        if not history.has_started:
            # The log is applied first. Otherwise a row that it moves out of a group would look like an unlogged delete.
            if self._logged.changes and history.needs_log_to_start():
                written = self._write(whole=False)
            history.start()
        return written

    def _is_rebuild_cheaper(self) -> bool:
        logged = self._logged
        if logged.changes <= _FEW_CHANGES and not logged.changed_joins:
            return False
        source_rows = self._estimated_rows(self._plan.source)
        most = max(_FEW_CHANGES, source_rows // _SOURCE_ROWS_PER_CHANGE)
        return logged.changes > most or any(self._moves_more(via, most, source_rows) for via in logged.changed_joins)

    def _moves_more(self, via: int, most: int, source_rows: int) -> bool:
        """Whether more than `most` rows refer to the changed rows of a joined table. Each costs as much as a change.

        They are counted only if there would be so many when all rows of that table are referred to equally often.
        """
        tx, plan = self._tx, self._plan
        if source_rows <= most or via > len(plan.joins) or not (join := plan.joins[via - 1]).is_lookup:
            return False
        replaced = tx.value(sql("count_replaced"), id=self._pipeline.id, via=via)
        if replaced * source_rows <= most * self._estimated_rows(join.table):
            return False
        logged = f"(SELECT * FROM rowmill.changes WHERE pipeline_id = {self._pipeline.id}) logged"
        keys = images.changed_keys(plan, via, logged)
        return bool(tx.value(sql("has_more_rows", rows=images.referring_rows(plan, via, keys)), rows=most))

    def _estimated_rows(self, table: str) -> int:
        return self._tx.estimate(escape_percent(f"SELECT FROM {table}"))

    @property
    def _has_frozen_groups(self) -> bool:
        return bool(self._history and self._history.has_frozen_groups)

    def _write(self, *, whole: bool) -> int:
        """Rebuild the target or apply the log. A new group whose key the target refuses fails alone."""
        self._failed = None
        if not self._logged.has_dead_letters and not self._has_frozen_groups:
            with suppress(*GROUP_ERRORS), self._tx.savepoint():
                return self._rebuild() if whole else self._apply_log()
        self._failed = FailedGroups(self._tx, self._pipeline, self._rollup, self._queries)
        with self._tx.savepoint():
            written = self._rebuild() if whole else self._apply_log()
            self._failed.record(None if whole else self._touched())
        return written

    def _touched(self) -> str:
        touched = self._queries.touched()
        return f"{touched} UNION {self._queries.changed_in_target()}" if self._logged.target_was_changed else touched

    def _apply_log(self) -> int:
        queries, logged = self._queries, self._logged
        if self._rollup.from_state is None:
            return self._recompute(self._touched())
        state = comma_separated(f"coalesce(held[{n}], 0) + change[{n}]" for n in queries.slot_numbers)
        values = queries.values_from_state()
        written = self._publish(
            sql.script("by_deltas", deltas=queries.deltas(), held=queries.held("d"), state=state, values=values)
        )
        if logged.target_was_changed:
            # Any delta that these groups were just given started from totals that were wrong or missing.
            written += self._recompute(queries.changed_in_target())
        if logged.may_have_lost_a_nan:
            # Taking a NaN out of a sum leaves a NaN.
            written += self._recompute(queries.touched(), _IS_NOT_FINITE)
        if self._failed:
            written += self._recompute(queries.touched(), f"t.tid IS NULL AND {self._failed.may_fail('g')}")
        return written

    def _recompute(self, groups: str, wanted: str = "true") -> int:
        queries = self._queries
        touched = sql.script("touched", touched=groups, held=queries.held("g"), wanted=wanted)
        if wanted != "true" and not self._tx.value(escape_percent(f"SELECT EXISTS ({touched})")):
            return 0
        fresh = sql.script(
            "by_recomputing",
            touched=touched,
            values=comma_separated(f"c.{name}" for name in queries.values) or "NULL",
            recomputed=queries.recomputed(),
            same_group=queries.same_group("g", "c"),
        )
        with self._tx.reading_whole_tables(not self._plan.slicing):
            return self._publish(fresh) + self._try_groups_set_aside(fresh)

    def _rebuild(self) -> int:
        queries, tx, target = self._queries, self._tx, self._plan.target
        hidden_groups.purge(tx, self._pipeline.id)
        with tx.reading_whole_tables():
            if self._failed or queries.hidden or tx.value(sql("has_rows", target=target)):
                written = self._publish(queries.compared())
            else:
                written = self._insert(queries.shown())
            keys = [key.column for key in self._rollup.keys]
            if tx.value(sql("lacks_its_index"), target=target, keys=keys):
                name = quoted(key_index(target))
                tx.script(
                    f"CREATE UNIQUE INDEX {name} ON {target} ({comma_separated(map(quoted, keys))}) NULLS NOT DISTINCT"
                )
            return written + self._try_groups_set_aside(queries.compared())

    def _try_groups_set_aside(self, fresh: str) -> int:
        if not self._failed:
            return 0
        if self._has_frozen_groups:
            self._failed.note_changed_frozen_groups(fresh)
        return self._failed.insert_new_groups(fresh, self._insert)

    def _insert(self, fresh: str) -> int:
        return self._tx.run(sql("insert", fresh=fresh, **self._pieces()))

    def _publish(self, fresh: str) -> int:
        """Merge a query's groups into the target. Returns the rows written."""
        changed = [
            differs(measure, f"t.{quoted(measure.column)}", f"f.v{n}")
            for n, measure in enumerate(self._rollup.measures)
        ]
        hidden = self._queries.hidden
        statement = sql(
            "publish",
            with_clause=hidden.storing(fresh) if hidden else "",
            fresh="TABLE fresh" if hidden else fresh,
            differs=" OR ".join(changed) or "false",
            is_set_aside=self._failed.may_fail("f") if self._failed else "false",
            **self._pieces(),
        )
        return self._tx.run(statement, adopted=self._pipeline.adopted, has_frozen_groups=self._has_frozen_groups)

    def _pieces(self) -> dict[str, str]:
        queries, rollup = self._queries, self._rollup
        stamps = [str(self._pipeline.generation), "now()", "f.state", str(rollup.digest)]
        return {
            "target": self._plan.target,
            "keys": comma_separated(quoted(key.column) for key in rollup.keys),
            "key_values": comma_separated(f"f.{name}" for name in queries.keys),
            "measures": comma_separated(
                [*(quoted(measure.column) for measure in rollup.measures), *rollup.system_columns]
            ),
            "values": comma_separated([*(f"f.{name}" for name in queries.values), *stamps]),
        }
