"""The Celery beat scheduler. All of its state is in PostgreSQL, so any number of beats may run."""

import logging
from typing import Any

from celery.beat import Scheduler

from beat.deliveries import Deliveries
from beat.dispatch import OfferDispatcher
from beat.maintenance import Maintenance
from registry.broker.celery_config import QUEUE_KEYS, TAKE_OFFER
from registry.broker.watchdog import Watchdog
from registry.db.pool import pooled_database
from registry.settings.loading import load_settings
from registry.state.leases import Offer

log = logging.getLogger(__name__)

# Beat holds no work that a hard exit would lose.
_SHUTDOWN_SECONDS = 5
# The one that ticks, the two of `Maintenance`, and the one of `Deliveries`.
_THREADS = 4


class RegistryScheduler(Scheduler):
    _dispatcher: OfferDispatcher | None = None

    def setup_schedule(self) -> None:
        self._db = pooled_database(load_settings(), threads=_THREADS, must_write=True)
        self._maintenance, self._deliveries = Maintenance(self._db), Deliveries(self._db)
        self._dispatcher = OfferDispatcher(self._db, self._publish, self._maintenance.catalog.take_out_of_date)
        self._dispatcher.monitor_redis(self.app.conf.broker_transport_options["global_keyprefix"])
        self._watchdog = Watchdog(self._db.settings)
        self._watchdog.watch("tick", waits_for_servers=True)
        self._watchdog.start()
        self._maintenance.start()
        self._deliveries.start()
        log.info("beat started")

    def tick(self, *_: Any, **__: Any) -> float:
        assert self._dispatcher
        self._watchdog.note_progress("tick")
        return self._dispatcher.tick()

    def close(self) -> None:
        if self._dispatcher:
            self._watchdog.limit_shutdown(_SHUTDOWN_SECONDS)
        # Celery calls this from its signal handler too, in the middle of a tick's transaction.
        if self._dispatcher and not self._dispatcher.is_ticking:
            self._maintenance.stop()
            self._deliveries.stop()
            self._dispatcher.leave()
            self._dispatcher = None
            self._db.close()
            log.info("beat stopped")

    def _publish(self, offer: Offer) -> None:
        self.app.send_task(TAKE_OFFER, args=tuple(offer), queue=QUEUE_KEYS[offer.queue])
