"""One tick of beat: move whatever is due one step along the road."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import psycopg
from kombu.exceptions import OperationalError as BrokerError
from msgspec import Struct
from redis import RedisError

from beat.outages import OutageGrace
from registry import breaker, pipelines, schedules
from registry.database import ROW_ERRORS, Database, is_disconnect, outline
from registry.errors import Unreachable
from registry.fleet import HEARTBEATS_PER_LEASE, Member
from registry.ledger import leases, scans, walks
from registry.logs import Trouble
from registry.schema import SCHEMA_VERSION
from registry.sql import Statements
from registry.workflows import updates

sql = Statements(__file__)
log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
# After an offer, so that a worker that fills it at once and has room for more need not wait a whole tick.
_QUICK_TICK_SECONDS = 0.015
# With nothing to do for a while, looking is all that the fleet costs.
_IDLE_TICK_SECONDS, _IDLE_AFTER_SECONDS = 0.1, 3
# How long a step that failed, or that would find nothing new so soon, is left alone.
_REST_SECONDS = 1.0


class Agenda(Struct, frozen=True):
    schema_version: str
    server_started_at: datetime
    firings: bool
    scans: list[int]
    walks: list[int]
    offers: bool
    refreshes: list[int]
    updates: list[int]
    errands: bool
    expired: bool
    manual_scans: bool


class Dispatcher:
    def __init__(
        self, db: Database, publish: Callable[[leases.Offer], None], look_at_catalog: Callable[[], None]
    ) -> None:
        self._db = db
        self._settings = db.settings
        self._publish = publish
        self._look_at_catalog = look_at_catalog
        self._member = Member("beat", db.settings)
        self._trouble = Trouble(log)
        self._grace = OutageGrace(db)
        self._resting: dict[tuple[str, int], float] = {}
        self._walking: list[int] = []
        self._last_walk = 0
        self.is_ticking = False

    def tick(self) -> float:
        """Returns the seconds until the next one."""
        began = time.monotonic()
        self._resting = {step: until for step, until in self._resting.items() if until > began}
        self.is_ticking = True
        try:
            pause = self._work(self._db.glance(Agenda, sql.script("agenda")))
            self._trouble.clear("postgresql")
        except (psycopg.Error, Unreachable) as error:
            self._trouble.note("postgresql", outline(error))
            if isinstance(error, Unreachable) or is_disconnect(error):
                self._grace.note_outage()
            return _REST_SECONDS / 4
        finally:
            self.is_ticking = False
        return max(0, began + pause - time.monotonic())

    def leave(self) -> None:
        with suppress(psycopg.Error, Unreachable), self._db.transaction() as tx:
            self._member.leave(tx)

    def _work(self, agenda: Agenda) -> float:
        if self._is_due("heartbeat", every=self._settings.lease_seconds / HEARTBEATS_PER_LEASE):
            with self._db.transaction() as tx:
                self._member.report(tx, self._trouble.current)
        if agenda.schema_version != SCHEMA_VERSION:
            self._trouble.note("schema", f"this beat is older than the schema ({agenda.schema_version}); upgrade it")
            return _REST_SECONDS
        self._grace.note_contact(agenda.server_started_at)
        if agenda.expired:
            self._recover()
        if agenda.firings:
            with self._db.transaction() as tx:
                schedules.fire_due(tx)
        full_pages = [self._scan(pipeline_id) for pipeline_id in agenda.scans]
        for pipeline_id in agenda.updates:
            self._start_runs(pipeline_id)
        offered = self._offer(agenda)
        walked = bool(agenda.walks) and self._walk(agenda.walks)
        if agenda.manual_scans:
            with self._db.transaction() as tx:
                scans.end_manual_scans(tx)

        if agenda.scans or agenda.walks or agenda.offers or agenda.refreshes or agenda.errands:
            self._resting["idling", 0] = time.monotonic() + _IDLE_AFTER_SECONDS
        if walked or any(full_pages):
            return 0
        if offered and not agenda.scans:
            return _QUICK_TICK_SECONDS
        return TICK_SECONDS if ("idling", 0) in self._resting else _IDLE_TICK_SECONDS

    def _is_due(self, step: str, key: int = 0, *, every: float) -> bool:
        if (step, key) in self._resting:
            return False
        self._resting[step, key] = time.monotonic() + every
        return True

    @contextmanager
    def _apart(self, step: str, pipeline_id: int) -> Iterator[None]:
        """A failure here is one pipeline's. It rests, and the others go on."""
        try:
            yield
        except psycopg.Error as error:
            if is_disconnect(error):
                raise
            self._resting[step, pipeline_id] = time.monotonic() + _REST_SECONDS
            if not isinstance(error, psycopg.errors.LockNotAvailable):
                log.warning(f"{step} failed", extra={"pipeline_id": pipeline_id, "error": outline(error)})
                with self._db.transaction() as tx:
                    breaker.note_error(tx, pipeline_id, f"{step}: {outline(error)}")
                self._look_at_catalog()

    def _recover(self) -> None:
        with suppress(psycopg.errors.LockNotAvailable), self._db.transaction() as tx:
            if grains := leases.recover(tx, self._settings.lease_seconds, offers_only=self._grace.is_running):
                log.warning("took work back from a silent worker", extra={"rows": grains})

    def _scan(self, pipeline_id: int) -> bool:
        """Returns whether the page was full."""
        most = self._settings.backpressure_rows
        scanned = scans.Scanned(False, False)
        if ("scan", pipeline_id) in self._resting:
            return False
        with self._apart("scan", pipeline_id), self._db.transaction() as tx:
            pipeline = pipelines.try_lock(tx, pipeline_id)
            if pipeline is None:
                return False
            # Counting the backlog costs more than a small page does.
            is_due = self._is_due("count", pipeline_id, every=_REST_SECONDS) or pipeline.backpressured
            if is_due and scans.apply_backpressure(tx, pipeline, most):
                self._resting["scan", pipeline_id] = time.monotonic() + _REST_SECONDS / 4
            elif pipeline.active:
                try:
                    with tx.savepoint():
                        scanned = scans.scan(tx, pipeline, most)
                except ROW_ERRORS:
                    # A key that was logged before its column changed type.
                    scans.replace_log_with_walk(tx, pipeline_id)
                    scanned = scans.Scanned(False, True)
        if scanned.needs_walk:
            self._look_at_catalog()
        if scanned.is_full:
            self._resting.pop(("count", pipeline_id), None)
        return scanned.is_full

    def _start_runs(self, pipeline_id: int) -> None:
        if ("update", pipeline_id) not in self._resting:
            with self._apart("update", pipeline_id), self._db.transaction() as tx:
                if (pipeline := pipelines.try_lock(tx, pipeline_id)) and not updates.start_runs(tx, pipeline):
                    self._resting["update", pipeline_id] = time.monotonic() + _REST_SECONDS

    def _walk(self, pipeline_ids: list[int]) -> bool:
        """One page of one run, in turns, so that live work never waits for more than that."""
        if ("walk", 0) in self._resting and pipeline_ids == self._walking:
            return False
        self._walking = pipeline_ids
        with self._db.transaction() as tx:
            walks.finish_served(tx)
            hungry = [run for run in walks.wanting_a_page(tx, pipeline_ids) if ("walk", run[1]) not in self._resting]
        if not hungry:
            self._resting["walk", 0] = time.monotonic() + 2.5 * TICK_SECONDS
            return False
        self._last_walk, pipeline_id = next((run for run in hungry if run[0] > self._last_walk), hungry[0])
        with self._apart("walk", pipeline_id), self._db.transaction() as tx:
            if pipeline := pipelines.try_lock(tx, pipeline_id):
                walks.advance(tx, pipeline, self._last_walk)
                return True
        return False

    def _offer(self, agenda: Agenda) -> bool:
        """Returns whether a chunk was offered."""
        if self._grace.holds_offers:
            return False
        may_have_chunks = agenda.offers or agenda.scans
        if ("offer", 0) in self._resting or not (may_have_chunks or agenda.refreshes or agenda.errands):
            return False
        with self._db.transaction() as tx:
            offers = leases.offer(tx, self._settings.environment) if may_have_chunks else []
            offers += leases.offer_refreshes(tx, agenda.refreshes) if agenda.refreshes else []
            offers += leases.offer_errands(tx, self._settings.environment) if agenda.errands else []
        for position, offer in enumerate(offers):
            try:
                self._publish(offer)
            except (BrokerError, RedisError, OSError):
                self._trouble.note("redis", "cannot reach Redis")
                self._resting["offer", 0] = time.monotonic() + _REST_SECONDS / 4
                with self._db.transaction() as tx:
                    leases.decline(tx, [unsent.id for unsent in offers[position:]])
                return False
            self._trouble.clear("redis")
        return any(offer.kind == "chunk" for offer in offers)
