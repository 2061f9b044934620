"""One tick of beat: find the work that is due, and offer it to the workers. It runs no SQL that a user wrote."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import psycopg
from kombu.exceptions import OperationalError as BrokerError
from msgspec import Struct
from redis import RedisError

from beat.outages import OutageGrace
from registry.broker import celery_config, redis_checks
from registry.capture import changes
from registry.db.database import Database, Transaction
from registry.db.errors import DATABASE_ERRORS, is_outage, loggable
from registry.db.schema import SCHEMA_VERSION
from registry.db.statements import Statements
from registry.deployment import schedules
from registry.logs import Trouble
from registry.queue import backfill_pages, backfills, pending, scans
from registry.state import copies, failures, leases, scan_leases
from registry.state.leases import Offer
from registry.state.processes import HEARTBEATS_PER_LEASE, ThisProcess

sql = Statements(__file__, uses=[changes.sql, pending.sql])
log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
# After an offer, so that a worker that fills it at once and has room for more need not wait a whole tick.
_QUICK_TICK_SECONDS = 0.015
# With nothing to do for a while, looking is all that the fleet costs.
_IDLE_TICK_SECONDS, _IDLE_AFTER_SECONDS = 0.1, 3
# How long a step that failed, or that would find nothing new so soon, is left alone.
_REST_SECONDS = 1.0
# Between two looks at whether backfills need a page. A worker that has marked one goes on while more are needed.
_WALK_SECONDS = 0.125


class Agenda(Struct, frozen=True):
    schema_version: str
    is_new_copy: bool
    server_started_at: datetime
    firings: bool
    scans: list[int]
    walks: list[int]
    offers: bool
    refreshes: list[int]
    errands: bool
    expired: bool
    manual_scans: bool

    @property
    def has_offers(self) -> bool:
        return bool(self.offers or self.refreshes or self.errands)


class Dispatcher:
    def __init__(
        self, db: Database, publish: Callable[[Offer], None], take_out_of_date: Callable[[], list[int]]
    ) -> None:
        self._db = db
        self._settings = db.settings
        self._publish = publish
        self._take_out_of_date = take_out_of_date
        self._member = ThisProcess("beat", db.settings)
        self._trouble = Trouble(log)
        self._grace = OutageGrace(db)
        self._resting: dict[str, float] = {}
        self._walking: list[int] = []
        self.is_ticking = False

    def monitor_redis(self, key_prefix: str) -> None:
        celery_config.monitor(self._settings, key_prefix, self._trouble).start()

    def tick(self) -> float:
        """Returns the seconds until the next one."""
        began = time.monotonic()
        self._resting = {step: until for step, until in self._resting.items() if until > began}
        self.is_ticking = True
        try:
            pause = self._work(self._db.query_one(Agenda, sql.script("agenda")))
            self._trouble.clear("postgresql")
        except DATABASE_ERRORS as error:
            self._trouble.note("postgresql", loggable(error))
            if is_outage(error):
                self._grace.note_outage()
            return _REST_SECONDS / 4
        except Exception as error:
            failures.write_to_log(None, "tick", error)
            return _REST_SECONDS
        finally:
            self.is_ticking = False
        return max(0, began + pause - time.monotonic())

    def leave(self) -> None:
        with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
            self._member.leave(tx)

    def _work(self, agenda: Agenda) -> float:
        if self._is_due("heartbeat", every=self._settings.lease_seconds / HEARTBEATS_PER_LEASE):
            with self._db.transaction() as tx:
                self._member.report(tx, self._trouble.current)
        if agenda.schema_version != SCHEMA_VERSION:
            self._trouble.note("schema", f"this beat is older than the schema ({agenda.schema_version}); upgrade it")
            return _REST_SECONDS
        if agenda.is_new_copy:
            with self._db.transaction() as tx:
                copies.separate_if_possible(tx)
            return _REST_SECONDS / 4
        self._grace.note_contact(agenda.server_started_at)
        # The lease of a long scan looks expired until its transaction ends, so this is not tried at every tick.
        if agenda.expired and self._is_due("expired", every=_IDLE_TICK_SECONDS):
            self._attempt("recovery", self._recover)
        if agenda.firings:
            self._attempt("firing", schedules.fire_due)
        offers = self._offer(agenda, agenda.scans + self._wanting_a_page(agenda.walks), self._take_out_of_date())
        if agenda.manual_scans:
            self._attempt("ending manual scans", scans.end_manual_scans)

        if agenda.scans or agenda.walks or agenda.has_offers:
            self._resting["idling"] = time.monotonic() + _IDLE_AFTER_SECONDS
        if any(offer.kind == "chunk" for offer in offers) and not agenda.scans:
            return _QUICK_TICK_SECONDS
        return TICK_SECONDS if "idling" in self._resting else _IDLE_TICK_SECONDS

    def _is_due(self, step: str, *, every: float) -> bool:
        if step in self._resting:
            return False
        self._resting[step] = time.monotonic() + every
        return True

    def _attempt(self, step: str, work: Callable[[Transaction], None]) -> None:
        """Run a step in a transaction of its own. If it fails it rests, and the other steps go on."""
        if step in self._resting:
            return
        try:
            with self._db.transaction() as tx:
                work(tx)
        except psycopg.errors.LockNotAvailable:
            self._resting[step] = time.monotonic() + _REST_SECONDS / 4
        except Exception as error:
            if is_outage(error):
                raise
            self._resting[step] = time.monotonic() + _REST_SECONDS
            failures.write_to_log(None, step, error)

    def _recover(self, tx: Transaction) -> None:
        if grains := leases.recover(tx, self._settings.lease_seconds, offers_only=self._grace.is_running):
            log.warning("took work back from a silent worker", extra={"rows": grains})

    def _wanting_a_page(self, pipeline_ids: list[int]) -> list[int]:
        """Those of the pipelines whose backfills have run low on marked rows."""
        if not pipeline_ids or ("walk" in self._resting and pipeline_ids == self._walking):
            return []
        self._walking = pipeline_ids
        self._resting["walk"] = time.monotonic() + _WALK_SECONDS
        wanting: list[int] = []

        def look(tx: Transaction) -> None:
            backfills.finish_served(tx)
            wanting.extend(pipeline_id for _, pipeline_id in backfill_pages.needing_a_page(tx, pipeline_ids))

        self._attempt("finding backfills", look)
        return wanting

    def _offer(self, agenda: Agenda, to_scan: list[int], out_of_date: list[int]) -> list[Offer]:
        """Returns the offers that were sent."""
        if self._grace.holds_offers or "offer" in self._resting or not (agenda.has_offers or to_scan or out_of_date):
            return []
        with self._db.transaction() as tx:
            offers = scan_leases.offer(tx, "scan", to_scan) if to_scan else []
            offers += leases.offer(tx, self._settings.environment) if agenda.offers else []
            offers += leases.offer_refreshes(tx, agenda.refreshes) if agenda.refreshes else []
            offers += leases.offer_tasks(tx, self._settings.environment) if agenda.errands else []
            offers += scan_leases.offer(tx, "catalog", out_of_date) if out_of_date else []
        for position, offer in enumerate(offers):
            try:
                self._publish(offer)
            except (BrokerError, RedisError, OSError) as error:
                # The monitor clears it.
                self._trouble.note("redis", redis_checks.describe(error.__cause__ or error))
                self._resting["offer"] = time.monotonic() + _REST_SECONDS / 4
                with self._db.transaction() as tx:
                    leases.decline(tx, [unsent.id for unsent in offers[position:]])
                return []
        return offers
