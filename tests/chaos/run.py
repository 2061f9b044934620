"""One run, from an empty database to its verdicts."""

import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from registry.errors import RowmillError
from registry.operations import dead_letters
from tests.chaos import call_checks, conduct_checks, local_pipelines, pipelines, row_checks, sql_checks, sql_pipelines
from tests.chaos.backfills import Operator
from tests.chaos.copy_checks import Copies
from tests.chaos.distilled import Distilled
from tests.chaos.faults import KEY_VARIABLE, Havoc
from tests.chaos.forms import LEASE_SECONDS
from tests.chaos.gauges import Gauges
from tests.chaos.passages import Passages
from tests.chaos.provider import Provider
from tests.chaos.schedule import TRACKS
from tests.chaos.verdicts import Verdict
from tests.chaos.workflows import Workflows
from tests.chaos.writers import OPEN_SECONDS, Writer
from tests.harness import Pipe, Servers, Site, until
from tests.harness.replicas import PostgresPair, SentinelGroup

# Durability stays at its default. On a busy machine, slow statements make every worker open its extra connections.
_POSTGRES = {"max_connections": "300"}


@contextmanager
def installation(folder, form):
    provider = {
        "api_key_env": KEY_VARIABLE,
        "max_concurrency": form.concurrency,
        # A batch whose sender was killed is looked for this long.
        "timeout_seconds": 30,
        "prices": dict.fromkeys(pipelines.BUDGETED, pipelines.PRICE),
    }
    with (
        Servers.running(folder, postgres_settings=_POSTGRES) as servers,
        PostgresPair(servers.postgres, _POSTGRES) as pair,
        SentinelGroup(folder / "sentinel") as group,
        Site(
            replace(servers, postgres=pair, redis=group),
            folder,
            providers={"sim": provider},
            lease_seconds=LEASE_SECONDS,
            catalog_seconds=3,
            python_packages=[local_pipelines.PACKAGE],
        ) as site,
    ):
        yield site


class Run:
    def __init__(self, site, form, seed, faults):
        self._site, self._form, self._faults = site, form, faults
        self._first_day = datetime.now(UTC).date()
        self._pipes = pipelines.create(site, form)
        self._sql_pipes = sql_pipelines.create(site)
        self._local_pipes = local_pipelines.create(site)
        self._passages = Passages(site)
        self._copies = Copies(site)
        self._workflows = Workflows(site, trains=form.rounds > 1)
        self._distilled = Distilled(site, form, seed)
        # The pipelines whose calls the provider's faults strike.
        self._calling = self._pipes | {self._distilled.name: self._distilled}
        self._provider = Provider(site.sim, self._calling, form)
        self._writers = [Writer(site, form, seed, number) for number in range(len(OPEN_SECONDS))]
        self._operator = Operator(self._pipes, seed)
        self._havoc = Havoc(site, self._provider, has_elders=form.has_elders)
        self._gauges = Gauges(site, self._havoc.elders)

    def verdicts(self):
        site, pipes, faults = self._site, self._pipes, self._faults
        # Upstream first, so that a chain is not found at rest before its input is.
        everything = self._calling | self._sql_pipes | self._local_pipes | {self._passages.name: self._passages}
        with _meanwhile(self._provider.watch):
            sql_checks.plant_decoys(self._sql_pipes)
            self._storm()
            yield conduct_checks.coverage(faults)
            yield conduct_checks.application(self._writers)
            yield from [self._gauges.verdict()] if self._form.has_elders else []
            yield from self._workflows.verdicts(self._form.patience_seconds)

            yield self._settles("the breakers close unaided", self._may_go_on)
            yield self._settles("the budgets run out", _has_no_budget_left)
            days = 1 + (datetime.now(UTC).date() - self._first_day).days
            yield call_checks.budgets(pipes, self._form, days, faults)

            for name in pipelines.BUDGETED:
                pipes[name].edit(budget="unlimited", advanced=None).apply()
            yield self._settles("with the budgets lifted, the fleet comes to rest", Pipe.is_at_rest, everything)
            yield from row_checks.at_rest(pipes, faults)
            yield from self._sql_verdicts()
            yield sql_checks.exact("functions and predictions equal their full queries", self._local_pipes)

            requeued = sum(
                dead_letters.requeue(site.db, "chaos", name, dead_letters.DeadLetterFilter()).requeued
                for name in self._calling
            )
            yield self._settles("after a requeue it comes to rest again", Pipe.is_at_rest, everything)
            yield row_checks.after_requeue(pipes, requeued)
            yield sql_checks.exact("the chain follows the requeue", {"chained": self._sql_pipes["chained"]})
            yield from self._copies.verdicts()
            yield self._passages.verdict()
            yield self._distilled.verdict()

        yield row_checks.on_the_way(site, pipes)
        yield conduct_checks.backfills(site, self._operator)
        yield call_checks.concurrency(self._provider.samples, faults, self._form.concurrency)
        yield call_checks.repeats(site, self._calling, faults, self._provider)
        yield call_checks.batches(pipes[pipelines.BATCHED])
        yield call_checks.repeats_by_row(pipes["packed"], faults)
        self._havoc.stop_fleet()
        yield conduct_checks.processes(site, self._havoc)
        yield from conduct_checks.logs(site)

    def _sql_verdicts(self):
        pipes = self._sql_pipes
        polled = {sql_pipelines.POLLED: pipes[sql_pipelines.POLLED]}
        yield self._settles("polls alone find every insert and update", lambda pipe: not pipe.missing(), polled)
        yield sql_checks.comparisons(pipes)
        yield sql_checks.never_rebuilt(pipes)
        yield self._compares()
        yield sql_checks.exact("every SQL target equals its full query", pipes)
        # `verify` refuses during a reconciliation, and one of the cursors starts them by itself.
        yield sql_checks.verified({name: pipe for name, pipe in pipes.items() if name != sql_pipelines.COMPARED})
        yield sql_checks.never_blamed(pipes)

    def _compares(self):
        """Only a comparison finds a cursor's deletes, and `wait` forces one."""
        began, problems = time.monotonic(), []
        for name in sql_pipelines.BY_CURSOR:
            try:
                self._sql_pipes[name].wait(self._form.patience_seconds)
            except RowmillError as error:
                problems.append(str(error))
        return Verdict("a comparison of each cursor ends", f"{time.monotonic() - began:.0f} s", problems)

    def _storm(self):
        began, most_seconds = time.time(), self._form.most_seconds
        tracks = [
            partial(self._havoc.follow, [fault for fault in self._faults if fault.track == track], began, most_seconds)
            for track in TRACKS
        ]
        users = self._operator.run, self._workflows.read, self._gauges.watch, self._copies.watch, self._distilled.write
        users += tuple(writer.run for writer in self._writers)
        with _meanwhile(*users):
            with _meanwhile(self._provider.count_calls), _meanwhile(*tracks) as futures:
                wait(futures, return_when=FIRST_EXCEPTION)
            # Outages can leave the operator too little time. A verdict reports whatever is still missing.
            with suppress(TimeoutError):
                until(self._operator.has_tried_everything, self._form.patience_seconds)
        self._site.db.close()

    def _may_go_on(self, pipe):
        """A probe is a call too, so a breaker stays open while the budget is spent."""
        return pipelines.spent_budget(pipe) or (not pipe.status.breaker and self._operator.lets_go(pipe))

    def _settles(self, claim, is_settled, pipes=None):
        began = time.monotonic()
        while unsettled := [pipe for pipe in (pipes or self._pipes).values() if not is_settled(pipe)]:
            if time.monotonic() - began > self._form.patience_seconds:
                break
            time.sleep(0.5)
        statuses = [pipe.status for pipe in unsettled]
        problems = [f"{s.name} is {s.status} ({s.reason}): {s.queue}, {s.groups}, {s.backfill}" for s in statuses]
        return Verdict(claim, f"{time.monotonic() - began:.0f} s", problems)


def _has_no_budget_left(pipe):
    if pipe.name not in pipelines.BUDGETED:
        return True
    queue = pipe.status.queue
    return (not (queue.in_flight or queue.awaiting_write) and pipelines.spent_budget(pipe)) or pipe.is_at_rest()


@contextmanager
def _meanwhile(*tasks):
    """Each task runs on a thread, and is given an event that is set when the block ends."""
    stopping = threading.Event()
    with ThreadPoolExecutor(len(tasks)) as threads:
        futures = [threads.submit(task, stopping) for task in tasks]
        try:
            yield futures
        finally:
            stopping.set()
    for future in futures:
        future.result()
