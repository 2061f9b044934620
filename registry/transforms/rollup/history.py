"""The history of a rollup with `on_source_delete: keep`.

The history is held apart from the target, so the target can always be rebuilt from the source and the history.
Deleted rows go to `kept`. Where running totals give every measure, they are then added to `kept_totals` and forgotten.

TRUNCATE, a dropped partition and disabled triggers remove rows without logging them. `counted_rows` therefore follows
the log with a copy of the rows that the source should have, and each rebuild compares that copy with the source.
"""

import logging
from collections.abc import Sequence

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, as_json, comma_separated, escape_percent, literal, quoted
from registry.deployment import plans
from registry.plans import images
from registry.plans.plan import Rollup
from registry.state.pipelines import Pipeline
from registry.transforms.formulas.writer import RefreshFailed
from registry.transforms.rollup import enum_labels
from registry.transforms.rollup.queries import RollupQueries

sql = Statements(__file__)
log = logging.getLogger(__name__)

_UNFILED = "key = 'null'"


class _Stored(Struct, frozen=True):
    recipe: int
    catalog_versions: dict[str, str]
    enum_labels: dict[str, str]
    has_frozen_groups: bool
    tables: list[int]


class History:
    """The transaction must be REPEATABLE READ, and must consume the log if it calls `take_log`."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, rollup: Rollup) -> None:
        self._tx, self._pipeline, self._plan, self._rollup = tx, pipeline, pipeline.deployed, rollup
        self._queries = RollupQueries(pipeline.id, self._plan, rollup)
        self._stored = tx.first(_Stored, sql("stored"), id=pipeline.id)
        self.has_frozen_groups = bool(self._stored and self._stored.has_frozen_groups)

    @property
    def has_started(self) -> bool:
        """Until then, all that is known of a running total's history is in the target."""
        return self._stored is not None and self._stored.recipe == self._rollup.digest

    def needs_log_to_start(self) -> bool:
        """Whether the target holds history that can be told from its pending changes only with the whole log."""
        return not self.has_started and self._queries.archives and self.has_rows_in_target()

    def has_rows_in_target(self) -> bool:
        return bool(self._tx.value(self._sql("has_own_rows", recipe=str(self._rollup.digest))))

    def take_log(self) -> bool:
        """Note the logged changes, and keep the deleted rows. Returns whether the target must be rebuilt."""
        tx, plan = self._tx, self._plan
        if self._stored and not self.has_started:
            # A refresh of the earlier declaration committed after the edit had emptied these tables.
            plans.purge(tx, self._pipeline.id, plans.HISTORY_TABLES)
            self._stored, self.has_frozen_groups = None, False
        if not self.has_started and not self.has_rows_in_target():
            return True
        is_relabelled = self._follow_enums()
        columns = {column.name: column for column in [*plan.own_reads, *plan.row_identity]}
        logged = comma_separated(images.logged_row(columns.values(), "_image")) or "NULL"
        tx.run(self._sql("count_logged", image=self._image(), columns=logged))
        tx.run(self._sql("forget_uncounted"))
        tx.run(self._sql("keep", deleted=self._queries.purged()))
        return is_relabelled or not self.has_started

    def find_unlogged_deletes(self, *, accepts_updates: bool) -> None:
        """Keep the rows that left the source unseen. Raises Failed if they cannot be told from updated rows."""
        if not self._stored:
            return
        tx, earlier, versions = self._tx, self._stored.catalog_versions, self._catalog_versions()
        may_be_updates = any(earlier.get(name, version) != version for name, version in versions.items())
        attached, detached = self._tables()
        columns = comma_separated(["-1 AS _sign", "_row_key", *images.logged_row(self._plan.own_reads, "_image")])
        statement = self._sql(
            "compare",
            present=self._present(),
            row_key=self._row_key(),
            keep=self._script("keep", deleted=self._queries.purged(f"SELECT {columns} FROM vanished", "s._row_key")),
        )
        with tx.reading_whole_tables():
            ((gone, come),) = tx.tuples(statement, may_be_updates=may_be_updates, has_detached=bool(detached))
        if may_be_updates and gone and come and gone != come and not accepts_updates:
            raise RefreshFailed(
                f"{gone:,} rows left {self._plan.source} and {come:,} came while capture could not see them, and no"
                " unchanged primary key tells deleted rows from updated ones;"
                f" `rowmill backfill start {self._pipeline.name} --all` goes on without keeping the rows that left"
            )
        tx.run(self._sql("forget_uncounted"))
        if not detached:
            with tx.reading_whole_tables():
                tx.run(self._sql("settle_detached"))
        self._store(versions, attached + detached)

    def file(self, *, everything: bool) -> None:
        """Add the newly deleted rows to their groups. With `everything`, find each older row's group again too."""
        tx = self._tx
        try:
            with tx.savepoint():
                self._file(_UNFILED)
        except ROW_ERRORS:
            self._drop_uncountable_rows()
        if everything:
            with tx.reading_whole_tables():
                self._file_rows("true")

    def start(self) -> None:
        """Take over what the target alone has kept so far, and copy the source's rows."""
        tx = self._tx
        with tx.reading_whole_tables():
            if self._queries.archives:
                frozen = self._sql("freeze", compared=self._queries.compared(), checksum=self._queries.checksum("f"))
                self.has_frozen_groups = tx.run(frozen) > 0
            elif self.has_rows_in_target():
                self._add_totals(self._totals_in_target())
            plans.purge(tx, self._pipeline.id, ["counted_rows"])
            tx.run(self._sql("count_present", present=self._present()))
        self._store(self._catalog_versions(), self._tables()[0])

    def _follow_enums(self) -> bool:
        """Returns whether a label was renamed."""
        if not self._stored:
            return False
        tx, earlier = self._tx, self._stored.enum_labels
        if enum_labels.current(tx, self._plan) == earlier:
            return False
        is_renamed = enum_labels.follow_renames(tx, self._pipeline.id, self._plan, self._rollup, earlier)
        self._store(self._stored.catalog_versions, self._stored.tables)
        return is_renamed

    def _file(self, which: str) -> None:
        if not self._queries.archives:
            # A detached partition's rows stay rows, since they may come back.
            for_good = f"{which} AND row_key IS NULL"
            self._add_totals(self._queries.groups_of(self._kept_rows(for_good)))
            self._tx.run(self._sql("forget_rows", which=for_good))
        # A row that breaks a measure must be found now. Once it is filed, nobody could mend it.
        self._tx.run(escape_percent(f"SELECT count(g) FROM ({self._queries.groups_of(self._kept_rows(which))}) g"))
        self._file_rows(which)

    def _file_rows(self, which: str) -> None:
        key = self._queries.archive_key([key.sql for key in self._rollup.keys])
        self._tx.run(self._sql("file_rows", rows=self._kept_rows(which), key=key, filter=self._plan.filter or "true"))

    def _drop_uncountable_rows(self) -> None:
        """A row on which an expression fails was never counted, and deleting it is one way to mend the rollup."""
        tx = self._tx
        # A row that no longer fits its columns' types did count, so that error stands.
        tx.run(escape_percent(f"SELECT count(s::text) FROM {self._kept_rows(_UNFILED)} s"))

        def among(ids: Sequence[int]) -> str:
            return f"{_UNFILED} AND id = ANY('{{{comma_separated(map(str, ids))}}}')"

        _, refused = tx.isolate_failures(tx.column(self._sql("unfiled")), lambda ids: self._file(among(ids)))
        tx.run(self._sql("forget_rows", which=_UNFILED))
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
        """A cursor's log describes the rows that its polls have seen, and those may be behind the source."""
        if self._plan.cursor:
            found = f"SELECT image FROM rowmill.seen WHERE pipeline_id = {self._pipeline.id}"
        else:
            found = f"SELECT {self._image()} AS image FROM {self._plan.source} s"
        return self._script("present", images=found)

    def _row_key(self) -> str:
        """What tells one row of `differences` from another. Without a key, that is all of its values."""
        names = [literal(column.name) for column in self._plan.row_identity]
        if not names:
            return "digest"
        key = f"ARRAY[{comma_separated(f'image ->> {name}' for name in names)}]"
        return f"CASE WHEN image ?& ARRAY[{comma_separated(names)}] THEN md5({key}::text)::uuid ELSE digest END"

    def _catalog_versions(self) -> dict[str, str]:
        """The versions of whatever must change before a row's key can change unseen."""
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
