"""Scans and backfill pages. They evaluate users' filters, which may be slow, so workers run them and beat does not."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psycopg

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS, is_lock_timeout, is_outage
from registry.deployment import drift
from registry.errors import Busy
from registry.queue import backfill_pages, scan_offers, scans
from registry.runs import updates
from registry.state import failures, leases, pipelines
from registry.state.leases import Lease, Offer
from registry.state.pipelines import Pipeline
from workers.context import WorkerContext

# How long a pipeline is not scanned after a failure, while its queue is full, and while another session locks it.
_RETRY_SECONDS, _BACKPRESSURE_SECONDS, _LOCKED_SECONDS = 1.0, 0.25, 0.05
# Counting the backlog costs more than a small page does, so it is not done for every page.
_COUNT_EVERY_SECONDS = 1.0
# A page that runs into the statement timeout is retried with its size divided by this factor.
_SHRINK_FACTOR, _MAX_DIVISOR = 10, 1_000_000
# Pages grow again after a full page that took less than this.
_QUICK_PAGE_SECONDS = 1.0


class _Pacing:
    """What a worker remembers of one pipeline from one scan to the next."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self.count_backlog_at = 0.0
        self.page_divisor = 1

    def adjust_page_size(self, *, timed_out: bool, was_full: bool, seconds: float) -> None:
        if timed_out:
            self.page_divisor = min(_MAX_DIVISOR, self.page_divisor * _SHRINK_FACTOR)
        elif was_full and seconds < _QUICK_PAGE_SECONDS:
            self.page_divisor = max(1, self.page_divisor // 2)


class Scanner:
    """Serves the offers of the kinds `scan` and `catalog`."""

    def __init__(self, context: WorkerContext, receive: Callable[[Offer], None]) -> None:
        """`receive` is given the offers that follow from a scan, so that they need not wait for beat's next tick."""
        self._context = context
        self._db = context.db
        self._receive = receive
        self._pacing: dict[int, _Pacing] = {}

    def scan(self, offer: Offer) -> None:
        """Scan the pipeline once. The lease lasts for one transaction, so a worker's death frees it at once."""
        assert offer.pipeline_id
        with self._db.transaction() as tx:
            if not leases.take_scan(tx, offer) or not self._context.takes_work:
                return
            pipeline = pipelines.try_lock(tx, offer.pipeline_id)
            if pipeline is None:
                scan_offers.postpone(tx, offer.pipeline_id, _LOCKED_SECONDS)
                return
            scan = _Scan(tx, pipeline, self._pacing_of(pipeline), self._db.settings.backpressure_rows)
            scan.run()
            following = scan.offer_what_follows(self._db.settings.environment)
        scan.adjust_page_size()
        for next_offer in following:
            self._receive(next_offer)
        for step, error in scan.errors:
            failures.record(self._db, pipeline.id, step, error)

    def follow_catalog(self, _: Lease, offer: Offer) -> None:
        """Bring the pipeline's plan and triggers in line with the catalog.

        Workers do this, and beat does not, because it plans the user's expressions and may alter the target.
        """
        assert offer.pipeline_id
        # One attempt is enough, since beat offers this again for as long as the plan is out of date.
        try:
            with suppress(Busy):
                drift.follow(self._db, offer.pipeline_id, seconds=0)
        except Exception as error:
            failures.record(self._db, offer.pipeline_id, "following the catalog", error)

    def _pacing_of(self, pipeline: Pipeline) -> _Pacing:
        known = self._pacing.get(pipeline.id)
        if known is None or known.revision != pipeline.revision:
            known = self._pacing[pipeline.id] = _Pacing(pipeline.revision)
        return known


class _Scan:
    """One scan of a locked pipeline: a page of each backfill that needs one, then a page of the change log."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, pacing: _Pacing, backpressure_rows: int) -> None:
        self._tx = tx
        self._pipeline = pipeline
        self._pacing = pacing
        self._backpressure_rows = backpressure_rows
        self._began = time.monotonic()
        self._has_more = False
        self._needs_reconcile = False
        self._rest_seconds = 0.0
        self.errors: list[tuple[str, Exception]] = []

    def run(self) -> None:
        if self._pipeline.workflow:
            self._start_runs()
            return
        # The log comes last, so that the changes that arrive during a slow page are committed with it.
        self._mark_backfill_pages()
        if self._is_backpressured():
            self._rest_seconds = max(self._rest_seconds, _BACKPRESSURE_SECONDS)
        elif self._pipeline.active:
            self._scan_log()

    def offer_what_follows(self, environment: str) -> list[Offer]:
        tx, pipeline = self._tx, self._pipeline
        offers: list[Offer] = []
        if plan := pipeline.plan:
            offers += scan_offers.offer_first_chunk(tx, pipeline.id, environment, is_local=plan.recipe.is_local)
        if self._needs_reconcile or self.errors:
            offers += scan_offers.offer(tx, "catalog", [pipeline.id])
        # Beat can fire a schedule only between two scans, so a firing that is due ends a series of scans.
        is_firing_due = pipeline.enabled and pipeline.next_firing_at and pipeline.next_firing_at <= datetime.now(UTC)
        if self._has_more and not self._rest_seconds and not is_firing_due:
            offers += scan_offers.offer(tx, "scan", [pipeline.id])
        elif self._rest_seconds:
            scan_offers.postpone(tx, pipeline.id, self._rest_seconds)
        return offers

    def adjust_page_size(self) -> None:
        """Adapt the page size. Call this after the commit, so that giving way to DDL does not count as a timeout."""
        self._pacing.adjust_page_size(
            timed_out=any(isinstance(error, psycopg.errors.QueryCanceled) for _, error in self.errors),
            was_full=self._has_more,
            seconds=time.monotonic() - self._began,
        )

    def _start_runs(self) -> None:
        with self._step("update"):
            if self._pipeline.active and not updates.start_runs(self._tx, self._pipeline):
                self._rest_seconds = _RETRY_SECONDS

    def _mark_backfill_pages(self) -> None:
        for backfill_id, _ in backfill_pages.needing_a_page(self._tx, [self._pipeline.id]):
            with self._step("backfill"):
                backfill_pages.advance(self._tx, self._pipeline, backfill_id, self._page_rows())
                self._has_more = True

    def _is_backpressured(self) -> bool:
        if time.monotonic() < self._pacing.count_backlog_at and not self._pipeline.backpressured:
            return False
        self._pacing.count_backlog_at = time.monotonic() + _COUNT_EVERY_SECONDS
        return scans.apply_backpressure(self._tx, self._pipeline, self._backpressure_rows)

    def _scan_log(self) -> None:
        scanned = scans.Scanned(is_full=False, needs_reconcile=False)
        try:
            with self._step("scan", reraise=ROW_ERRORS):
                scanned = scans.scan(self._tx, self._pipeline, min(self._backpressure_rows, self._page_rows()))
        except ROW_ERRORS:
            # The log holds a key that cannot be read, because its column has changed type since.
            scans.replace_log_with_reconcile(self._tx, self._pipeline.id)
            scanned = scans.Scanned(is_full=False, needs_reconcile=True)
        self._needs_reconcile = scanned.needs_reconcile
        if scanned.is_full:
            self._has_more = True
            self._pacing.count_backlog_at = 0

    def _page_rows(self) -> int:
        return max(1, self._pipeline.deployed.limits.rows_per_scan // self._pacing.page_divisor)

    @contextmanager
    def _step(self, name: str, reraise: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """Run a step in a savepoint. If it fails, its error is noted and the other steps still commit."""
        try:
            with self._tx.savepoint():
                yield
        except Exception as error:
            if isinstance(error, reraise) or is_outage(error):
                raise
            self._rest_seconds = _RETRY_SECONDS
            if not is_lock_timeout(error):
                self.errors.append((name, error))
