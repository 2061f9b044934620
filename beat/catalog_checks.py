"""Comparing every pipeline with the catalog, and doing so less often among many pipelines while nothing changes.

A comparison costs PostgreSQL about 0.1 ms for each pipeline. PostgreSQL's statistics show far more cheaply that the
catalog was written to. They come late and may be turned off, so they only bring a comparison forward.
"""

from registry.capture import catalog_digests
from registry.db.database import Database
from registry.db.statements import Statements
from registry.deployment.unreadable import UnreadableCheck

sql = Statements(__file__)

# While there is no sign of a change, one check in a row is skipped for each this many pipelines, up to the maximum.
_PIPELINES_PER_SKIP, _MAX_SKIPS = 100, 4


class CatalogChecks:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._unreadable = UnreadableCheck()
        self._out_of_date: list[int] = []
        # As they were before the last comparison, if that found nothing.
        self._signs: str | None = None
        self._skipped = 0

    def take_out_of_date(self) -> list[int]:
        """Return the pipelines whose plans no longer fit the catalog, as found since the last call."""
        pipeline_ids, self._out_of_date = self._out_of_date, []
        return pipeline_ids

    def check_catalog(self) -> None:
        with self._db.transaction(bulk=True) as tx:
            ((count, signs),) = tx.tuples(sql("signs"))
            if signs == self._signs and self._skipped < min(_MAX_SKIPS, count // _PIPELINES_PER_SKIP):
                self._skipped += 1
                return
            self._signs, self._skipped = None, 0
            self._out_of_date = found = catalog_digests.out_of_date(tx)
        self._signs = None if found else signs

    def hold_unreadable(self) -> None:
        """Hold the pipelines that cannot be decoded, unless the last check of the catalog was skipped."""
        if not self._skipped:
            with self._db.transaction(bulk=True) as tx:
                self._unreadable.run(tx)
