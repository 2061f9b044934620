"""The history of a rollup with `on_source_delete: keep`.

The history is stored apart from the target, so the target can always be rebuilt from the source and the history.
Deleted rows are copied to `kept`. If running totals give every measure, those rows are then added to `kept_totals` and
removed.

TRUNCATE, a dropped partition and disabled triggers remove rows without logging them. `counted_rows` therefore holds a
copy of the rows that the source should have according to the log, and each rebuild compares that copy with the source.

The first release kept no copy of some deleted rows. A group that counts such rows cannot be recomputed, so it is
"frozen": it keeps its values, and becomes a dead letter if its other rows change.
"""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, as_json, comma_separated, escape_percent, literal, quoted
from registry.errors import counted
from registry.plans import images
from registry.plans.grains import KEY_TYPES
from registry.plans.plan import Plan
from registry.plans.recipes import Rollup
from registry.state.pipelines import Pipeline
from registry.transforms.rollup import enum_labels
from registry.transforms.rollup.queries import RollupQueries
from registry.transforms.rollup.versions import identity_hash
from registry.transforms.transform import RefreshFailed

sql = Statements(__file__)
log = logging.getLogger(__name__)

# The condition on rows of `kept` that have not been assigned to a group yet.
_UNASSIGNED = "key = 'null'"


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete a pipeline's whole history."""
    for table in "kept", "kept_totals", "counted_rows", "histories":
        tx.run(sql("purge", table=table), id=pipeline_id)


def has_totals(tx: Transaction, pipeline_id: int) -> bool:
    """Whether some deleted rows survive only as running totals."""
    return bool(tx.value(sql("has_totals"), id=pipeline_id))


def erase_row(tx: Transaction, pipeline_id: int, plan: Plan, key: Mapping[str, str | None]) -> int:
    """Delete the copies of a deleted row, and return their number. The target must then be rebuilt."""
    return tx.run(sql("erase_row", identity=identity_hash(plan, "key")), id=pipeline_id, key=as_json(key))


def count_kept(tx: Transaction, pipeline_id: int, *, only_unnamed: bool) -> int:
    """Count the copies of deleted rows, or only those whose key is not known."""
    return int(tx.value(sql("count_kept"), id=pipeline_id, only_unnamed=only_unnamed))


class _HistoryRow(Struct, frozen=True):
    recipe: int
    catalog_versions: dict[str, str]
    enum_labels: dict[str, str]
    has_frozen_groups: bool
    tables: list[int]


class History:
    """One rollup's history. The transaction must be REPEATABLE READ, and must consume the log after `take_log`."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, rollup: Rollup) -> None:
        self._tx, self._pipeline, self._plan, self._rollup = tx, pipeline, pipeline.deployed, rollup
        self._queries = RollupQueries(pipeline.id, self._plan, rollup)
        self._stored = tx.first(_HistoryRow, sql("stored"), id=pipeline.id)
        self.has_frozen_groups = bool(self._stored and self._stored.has_frozen_groups)

    @property
    def has_started(self) -> bool:
        """Whether `start` has run for this recipe. Until then, only the target's totals record the history."""
        return self._stored is not None and self._stored.recipe == self._rollup.digest

    def needs_log_to_start(self) -> bool:
        """Whether `start` needs the whole log, to tell the target's history from its pending changes."""
        return not self.has_started and self._queries.keeps_rows and self.has_rows_in_target()

    def has_rows_in_target(self) -> bool:
        return bool(self._tx.value(self._sql("has_own_rows", recipe=str(self._rollup.digest))))

    def take_log(self) -> bool:
        """Apply the log to `counted_rows`, and keep deleted rows. Returns whether the target must be rebuilt."""
        tx, plan = self._tx, self._plan
        if self._stored and not self.has_started:
            # A refresh of the earlier declaration committed after the edit had emptied these tables.
            purge(tx, self._pipeline.id)
            self._stored, self.has_frozen_groups = None, False
        if not self.has_started and not self.has_rows_in_target():
            return True
        is_relabelled = self._follow_enums()
        columns = {column.name: column for column in [*plan.own_reads, *plan.row_identity]}
        logged = comma_separated(images.logged_row(columns.values(), "_image")) or "NULL"
        tx.run(self._sql("count_logged", image=self._image(), columns=logged))
        tx.run(self._sql("forget_uncounted"))
        tx.run(self._sql("keep", deleted=self._queries.deleted_images()))
        return is_relabelled or not self.has_started

    def find_unlogged_deletes(self, *, accepts_updates: bool) -> None:
        """Keep the rows that left the source without being logged.

        Raises RefreshFailed if they cannot be told from updated rows, unless `accepts_updates` is set.
        """
        if not self._stored:
            return
        tx, earlier, versions = self._tx, self._stored.catalog_versions, self._catalog_versions()
        may_be_updates = any(earlier.get(name, version) != version for name, version in versions.items())
        attached, detached = self._tables()
        identity = f"{identity_hash(self._plan, '_image')} AS _identity"
        columns = comma_separated(
            ["-1 AS _sign", "_row_key", identity, *images.logged_row(self._plan.own_reads, "_image")]
        )
        statement = self._sql(
            "compare",
            present=self._present(),
            row_key=self._row_key(),
            keep=self._script(
                "keep", deleted=self._queries.deleted_images(f"SELECT {columns} FROM vanished", "s._row_key")
            ),
        )
        with tx.reading_whole_tables():
            ((gone, come),) = tx.tuples(statement, may_be_updates=may_be_updates, has_detached=bool(detached))
        if may_be_updates and gone and come and gone != come and not accepts_updates:
            raise RefreshFailed(
                f"{counted(gone)} left {self._plan.source} and {come:,} came while capture could not see them, and no"
                " unchanged primary key tells deleted rows from updated ones;"
                f" `rowmill backfill start {self._pipeline.name} --all` goes on without keeping the rows that left"
            )
        tx.run(self._sql("forget_uncounted"))
        if not detached:
            with tx.reading_whole_tables():
                tx.run(self._sql("settle_detached"))
        self._store(versions, attached + detached)

    def note_partitions(self, table_ids: list[int]) -> None:
        """Add new, empty partitions to what `find_unlogged_deletes` compares with. Any transaction may do this."""
        if self._stored:
            of_source = [table_id for table_id in self._tables()[0] if table_id in table_ids]
            versions = self._catalog_versions()
            self._tx.run(sql("add_tables"), id=self._pipeline.id, tables=of_source, catalog_versions=as_json(versions))

    def assign_groups(self, *, everything: bool) -> None:
        """Assign newly deleted rows to their groups. With `everything`, reassign all older rows too."""
        tx = self._tx
        try:
            with tx.savepoint():
                self._assign(_UNASSIGNED)
        except ROW_ERRORS:
            self._drop_uncountable_rows()
        if everything:
            with tx.reading_whole_tables():
                self._set_group_keys("true")

    def start(self) -> None:
        """Move the history that only the target holds into `kept_totals`, and fill `counted_rows` from the source."""
        tx = self._tx
        with tx.reading_whole_tables():
            if self._queries.keeps_rows:
                frozen = self._sql("freeze", compared=self._queries.compared(), checksum=self._queries.checksum("f"))
                self.has_frozen_groups = tx.run(frozen) > 0
            elif self.has_rows_in_target():
                self._add_totals(self._totals_in_target())
            tx.run(sql("purge", table="counted_rows"), id=self._pipeline.id)
            tx.run(self._sql("count_present", present=self._present()))
        self._store(self._catalog_versions(), self._tables()[0])

    def _follow_enums(self) -> bool:
        """Rename enum labels in the stored images. Returns whether a label was renamed."""
        if not self._stored:
            return False
        tx, earlier = self._tx, self._stored.enum_labels
        if enum_labels.current(tx, self._plan) == earlier:
            return False
        is_renamed = enum_labels.follow_renames(tx, self._pipeline.id, self._plan, self._rollup, earlier)
        self._store(self._stored.catalog_versions, self._stored.tables)
        return is_renamed

    def _assign(self, which: str) -> None:
        if not self._queries.keeps_rows:
            # The rows of a detached partition are not folded into totals, since the partition may be attached again.
            permanent = f"{which} AND row_key IS NULL"
            self._add_totals(self._queries.groups_of(self._kept_rows(permanent)))
            self._tx.run(self._sql("forget_rows", which=permanent))
        # A row on which a measure fails must be found now. Once it counts in a group, nobody could correct it.
        self._tx.run(escape_percent(f"SELECT count(g) FROM ({self._queries.groups_of(self._kept_rows(which))}) g"))
        self._set_group_keys(which)

    def _set_group_keys(self, which: str) -> None:
        key = self._queries.kept_key([key.sql for key in self._rollup.keys])
        self._tx.run(
            self._sql("set_group_keys", rows=self._kept_rows(which), key=key, filter=self._plan.filter or "true")
        )

    def _drop_uncountable_rows(self) -> None:
        """Drop the deleted rows on which an expression fails, and assign the others.

        Such a row was never counted, and deleting it from the source is one way for a user to repair the rollup.
        """
        tx = self._tx
        # A row that no longer fits its columns' types was counted, so that error must not be swallowed.
        tx.run(escape_percent(f"SELECT count(s::text) FROM {self._kept_rows(_UNASSIGNED)} s"))

        def among(ids: Sequence[int]) -> str:
            return f"{_UNASSIGNED} AND id = ANY('{{{comma_separated(map(str, ids))}}}')"

        _, refused = tx.isolate_failures(tx.column(self._sql("unassigned")), lambda ids: self._assign(among(ids)))
        tx.run(self._sql("forget_rows", which=_UNASSIGNED))
        log.warning("deleted rows cannot be counted", extra={"pipeline": self._pipeline.name, "rows": len(refused)})

    def _add_totals(self, groups: str) -> None:
        sums = comma_separated(f"k.state[{n}] + excluded.state[{n}]" for n in self._queries.slot_numbers)
        self._tx.run(self._sql("add_totals", key=self._queries.key_image("g"), groups=groups, sums=sums))

    def _totals_in_target(self) -> str:
        queries, reads = self._queries, self._plan.own_reads
        rows = self._script(
            "logged_less_source",
            logged=comma_separated(images.logged_row(reads, "image")) or "NULL",
            columns=comma_separated(f"s.{quoted(column.name)}" for column in reads) or "NULL",
        )
        return self._script(
            "totals_in_target",
            keys=comma_separated(f"t.{name}" for name in queries.keys),
            sums=comma_separated(f"t.held[{n}] + coalesce(d.change[{n}], 0)" for n in queries.slot_numbers),
            all_held=queries.all_held(),
            deltas=queries.deltas(rows),
            same_group=queries.same_group("d", "t"),
        )

    def _kept_rows(self, which: str) -> str:
        columns = comma_separated(images.logged_row(self._plan.reads, "image")) or "NULL"
        return self._script("kept_rows", columns=columns, which=which)

    def _image(self) -> str:
        return images.image(images.watched_in_source(self._plan))

    def _present(self) -> str:
        """A query for each distinct image of the source's rows, with its digest and its number of copies.

        With a cursor these are the rows that its polls have seen. The log describes those, and they may be behind the
        source.
        """
        plan = self._plan
        if plan.cursor:
            return self._script(
                "present", images=f"SELECT image FROM rowmill.seen WHERE pipeline_id = {self._pipeline.id}"
            )
        # Each image holds the row's unique key. If different keys have different texts, no two images are equal.
        are_distinct = bool(plan.row_identity) and all(column.base in KEY_TYPES for column in plan.row_identity)
        rows = f"SELECT {self._image()} AS image FROM {plan.source} s"
        return self._script("present_once" if are_distinct else "present", images=rows)

    def _row_key(self) -> str:
        """SQL that identifies a row of `differences`: its key, or all its values if the source has no key."""
        names = [literal(column.name) for column in self._plan.row_identity]
        if not names:
            return "digest"
        key = f"ARRAY[{comma_separated(f'image ->> {name}' for name in names)}]"
        return f"CASE WHEN image ?& ARRAY[{comma_separated(names)}] THEN md5({key}::text)::uuid ELSE digest END"

    def _catalog_versions(self) -> dict[str, str]:
        """The versions of the columns and triggers that must change before a key can change unlogged."""
        plan = self._plan
        names = [column.name for column in plan.row_identity or plan.own_reads]
        values = {"source": plan.source, "columns": names, "with_triggers": not plan.row_identity}
        return dict(self._tx.tuples(sql("catalog_versions"), id=self._pipeline.id, **values), key=as_json(names))

    def _tables(self) -> tuple[list[int], list[int]]:
        """The OIDs of a partitioned source's tables, and of its detached partitions that still exist."""
        earlier = self._stored.tables if self._stored else []
        ((attached, detached),) = self._tx.tuples(sql("tables"), source=self._plan.source, earlier=earlier)
        return attached, detached

    def _store(self, catalog_versions: dict[str, str], tables: list[int]) -> None:
        self._tx.run(
            sql("store"),
            id=self._pipeline.id,
            recipe=self._rollup.digest,
            catalog_versions=as_json(catalog_versions),
            enum_labels=as_json(enum_labels.current(self._tx, self._plan)),
            has_frozen_groups=self.has_frozen_groups,
            tables=tables,
        )

    def _sql(self, name: str, **pieces: str) -> str:
        return sql(name, **self._pieces() | pieces)

    def _script(self, name: str, **pieces: str) -> str:
        return sql.script(name, **self._pieces() | pieces)

    def _pieces(self) -> dict[str, str]:
        return {"id": str(self._pipeline.id), "source": self._plan.source, "target": self._plan.target}
