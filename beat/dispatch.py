"""One tick of beat: find the work that is due, and offer it to the workers."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import psycopg
from kombu.exceptions import OperationalError as BrokerError
from msgspec import Struct
from redis import RedisError

from beat import offers
from beat.outages import OutageGrace
from registry.broker import celery_config, redis_checks
from registry.capture import changes
from registry.db.database import Database, Transaction
from registry.db.errors import DATABASE_ERRORS, is_conflict, is_outage, loggable
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements
from registry.deployment import schedules
from registry.logs import Trouble
from registry.queue import backfill_pages, backfills, floors, pending, releases, scan_offers, scans, write_backs
from registry.state import copies, failures, leases, pipelines
from registry.state.leases import Offer
from registry.state.processes import HEARTBEATS_PER_LEASE, ThisProcess

sql = Statements(__file__, uses=[changes.sql, pending.sql, pipelines.sql, write_backs.sql, offers.sql])
log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
# After a chunk is offered, so that a worker that fills it and has room for more need not wait a whole tick.
_QUICK_TICK_SECONDS = 0.015
# The agenda query is all that an idle fleet costs, so it runs less often after a while without work.
_IDLE_TICK_SECONDS, _IDLE_AFTER_SECONDS = 0.1, 3
# A tick costs more with each backfill, while each of them needs an offer less often.
_TICK_SECONDS_PER_BACKFILL, _SLOWEST_TICK_SECONDS = 0.002, 0.25
# The pause before a step that failed is tried again.
_RETRY_SECONDS = 1.0
# Between two checks of whether backfills need a page. A worker that has marked a page goes on while more are needed.
_BACKFILL_CHECK_SECONDS, _SLOWEST_BACKFILL_CHECK_SECONDS = 0.125, 1.0
# The check counts a page of marks for each backfill, so the pause after it grows with the time that it took.
_PAUSE_PER_CHECKING_SECOND = 10


class Agenda(Struct, frozen=True):
    """What is due, as one query found it. The lists hold the ids of pipelines."""

    schema_version: str
    is_new_copy: bool
    server_started_at: datetime
    firings: bool
    scans: list[int]
    backfills: list[int]
    chunks: bool
    refreshes: list[int]
    tasks: bool
    expired: bool
    manual_scans: bool
    has_floors: bool

    @property
    def has_offers(self) -> bool:
        return bool(self.chunks or self.refreshes or self.tasks)


class OfferDispatcher:
    """Runs beat's ticks. `publish` sends an offer, and `take_out_of_date` gives the pipelines to recompile."""

    def __init__(
        self, db: Database, publish: Callable[[Offer], None], take_out_of_date: Callable[[], list[int]]
    ) -> None:
        self._db = db
        self._settings = db.settings
        self._publish = publish
        self._take_out_of_date = take_out_of_date
        self._process = ThisProcess("beat", db.settings)
        self._trouble = Trouble(log)
        self._reported_trouble: str | None = None
        self._grace = OutageGrace(db)
        # For each step that is being skipped, the time at which it may run again.
        self._paused_until: dict[str, float] = {}
        self._backfilling: list[int] = []
        # The pieces of SQL that skip dead rows, while there are floors.
        self._pieces: dict[str, str] = {}
        self.is_ticking = False

    def monitor_redis(self, key_prefix: str) -> None:
        celery_config.monitor(self._settings, key_prefix, self._trouble).start()

    def tick(self) -> float:
        """Run one tick, and return the seconds until the next."""
        began = time.monotonic()
        self._paused_until = {step: until for step, until in self._paused_until.items() if until > began}
        self.is_ticking = True
        try:
            agenda = self._db.query_one(Agenda, sql.script("agenda", **self._pieces))
            self._pieces = floors.skipping_pieces() if agenda.has_floors else {}
            pause = self._work(agenda)
            self._trouble.clear("tick")
            if self._reported_trouble != self._trouble.current():
                self._report()
        except DATABASE_ERRORS as error:
            self._trouble.note_failure("tick", loggable(error))
            if is_outage(error):
                self._grace.note_outage()
            return TICK_SECONDS if is_conflict(error) else _RETRY_SECONDS / 4
        except Exception as error:
            self._trouble.note_failure("tick", failures.describe(error))
            failures.write_to_log(None, "tick", error)
            return _RETRY_SECONDS
        finally:
            self.is_ticking = False
        return max(0, began + pause - time.monotonic())

    def leave(self) -> None:
        with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
            self._process.leave(tx)

    def _work(self, agenda: Agenda) -> float:
        if self._is_due("heartbeat", every=self._settings.lease_seconds / HEARTBEATS_PER_LEASE):
            self._report()
        if agenda.schema_version != SCHEMA_VERSION:
            self._trouble.note("schema", f"this beat is older than the schema ({agenda.schema_version}); upgrade it")
            return _RETRY_SECONDS
        if agenda.is_new_copy:
            with self._db.transaction() as tx:
                copies.separate_if_possible(tx)
            return _RETRY_SECONDS / 4
        self._grace.note_contact(agenda.server_started_at)
        # The lease of a long scan looks expired until its transaction ends, so this is not tried at every tick.
        if agenda.expired and self._is_due("expired", every=_IDLE_TICK_SECONDS):
            self._attempt("recovery", self._recover)
        if agenda.firings:
            self._attempt("firing", schedules.fire_due)
        sent = self._offer(agenda, agenda.scans + self._needing_a_page(agenda.backfills), self._take_out_of_date())
        if agenda.manual_scans:
            self._attempt("ending manual scans", scans.end_manual_scans)

        if agenda.scans or agenda.backfills or agenda.has_offers:
            self._paused_until["slowing down"] = time.monotonic() + _IDLE_AFTER_SECONDS
        pause = TICK_SECONDS if "slowing down" in self._paused_until else _IDLE_TICK_SECONDS
        if any(offer.kind == "chunk" for offer in sent) and not agenda.scans:
            pause = _QUICK_TICK_SECONDS
        return max(pause, min(_SLOWEST_TICK_SECONDS, _TICK_SECONDS_PER_BACKFILL * len(agenda.backfills)))

    def _report(self) -> None:
        trouble = self._trouble.current()
        with self._db.transaction() as tx:
            self._process.report(tx, trouble)
        self._reported_trouble = trouble

    def _is_due(self, step: str, *, every: float) -> bool:
        if step in self._paused_until:
            return False
        self._paused_until[step] = time.monotonic() + every
        return True

    def _attempt(self, step: str, work: Callable[[Transaction], None]) -> None:
        """Run a step in its own transaction. A step that fails is skipped for a while, and the others go on."""
        if step in self._paused_until:
            return
        try:
            with self._db.transaction() as tx:
                work(tx)
        except psycopg.errors.LockNotAvailable:
            self._paused_until[step] = time.monotonic() + _RETRY_SECONDS / 4
        except Exception as error:
            if is_outage(error):
                raise
            self._paused_until[step] = time.monotonic() + _RETRY_SECONDS
            failures.write_to_log(None, step, error)

    def _recover(self, tx: Transaction) -> None:
        if grains := releases.recover(tx, self._settings.lease_seconds, offers_only=self._grace.is_running):
            log.warning("took work back from a silent worker", extra={"rows": grains})

    def _needing_a_page(self, pipeline_ids: list[int]) -> list[int]:
        """Return the pipelines whose backfills have run low on marked rows."""
        if not pipeline_ids or ("backfills" in self._paused_until and pipeline_ids == self._backfilling):
            return []
        self._backfilling = pipeline_ids
        began = time.monotonic()
        needing: list[int] = []

        def check(tx: Transaction) -> None:
            backfills.finish_settled(tx)
            needing.extend(pipeline_id for _, pipeline_id in backfill_pages.needing_a_page(tx, pipeline_ids))

        self._attempt("finding backfills", check)
        pause = max(_BACKFILL_CHECK_SECONDS, _PAUSE_PER_CHECKING_SECOND * (time.monotonic() - began))
        self._paused_until["backfills"] = began + min(pause, _SLOWEST_BACKFILL_CHECK_SECONDS)
        return needing

    def _offer(self, agenda: Agenda, to_scan: list[int], out_of_date: list[int]) -> list[Offer]:
        """Store offers and publish them. Returns the offers, or none if Redis refused any."""
        if self._grace.holds_offers or "offer" in self._paused_until:
            return []
        if not (agenda.has_offers or to_scan or out_of_date):
            self._trouble.clear("offers")
            return []
        with self._db.transaction() as tx:
            made = scan_offers.offer(tx, "scan", to_scan) if to_scan else []
            if agenda.chunks:
                made += offers.chunks(tx, self._settings.environment, **self._pieces)
            if agenda.refreshes:
                made += offers.refreshes(tx, agenda.refreshes)
            if agenda.tasks:
                made += offers.tasks(tx, self._settings.environment)
            if out_of_date:
                made += scan_offers.offer(tx, "catalog", out_of_date)
        for position, offer in enumerate(made):
            try:
                self._publish(offer)
            except (BrokerError, RedisError, OSError) as error:
                self._trouble.note_failure("offers", redis_checks.describe(error.__cause__ or error))
                self._paused_until["offer"] = time.monotonic() + _RETRY_SECONDS / 4
                with self._db.transaction() as tx:
                    leases.decline(tx, [unsent.id for unsent in made[position:]])
                return []
        self._trouble.clear("offers")
        return made
