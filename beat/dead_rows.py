"""Keeping the queue's dead rows out of the way: by vacuums, and by floors while a vacuum cannot remove them."""

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database
from registry.db.statements import Statements
from registry.queue import floors

sql = Statements(__file__)

_QUEUE_TABLES = [
    *("changes", "pending", "claims", "requests_in_flight", "leases", "reservations", "groups", "batched", "floors")
]
_TABLES_WITH_FLOORS = {"changes", "pending"}
_DEAD_ROWS_WORTH_A_VACUUM = 20_000


class DeadRows:
    def __init__(self, db: Database) -> None:
        self._db = db
        # The oldest snapshot at the time of the last vacuum, if that vacuum left the dead rows.
        self._kept_by: str | None = None
        self._floor_setter: floors.FloorSetter | None = None

    def vacuum(self) -> None:
        """Vacuum the queue's tables. Autovacuum comes once a minute, and until then every claim skips dead rows."""
        bloated, has_floors = self._inspect()
        if bloated:
            with self._db.transaction() as tx:
                oldest_snapshot = tx.value(sql("oldest_snapshot"))
            if oldest_snapshot != self._kept_by:
                for table in bloated:
                    with self._db.connection() as connection:
                        connection.execute(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, PARALLEL 0) rowmill.{table}")
                bloated, has_floors = self._inspect()
                self._kept_by = oldest_snapshot if bloated else None
        if _TABLES_WITH_FLOORS.intersection(bloated):
            self._floor_setter = self._floor_setter or floors.FloorSetter()
            return
        self._floor_setter = None
        if has_floors:
            with self._db.transaction() as tx:
                floors.clear(tx)

    def update_floors(self) -> None:
        if self._floor_setter:
            with self._db.transaction(bulk=True, lock_ms=OWN_LOCK_TIMEOUT_MS) as tx, tx.by_index():
                self._floor_setter.update(tx)

    def _inspect(self) -> tuple[list[str], bool]:
        """Return the names of the tables that have many dead rows, and whether any floor is set."""
        with self._db.transaction() as tx:
            ((bloated, has_floors),) = tx.tuples(sql("inspect"), tables=_QUEUE_TABLES, least=_DEAD_ROWS_WORTH_A_VACUUM)
        return bloated, has_floors
