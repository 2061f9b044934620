"""From the application's commit to its result, with `trigger: {kind: change}` and an instant model.

A row's time runs from just before its INSERT is sent until a poll from another session has returned its result.
"""

import math
import random
import time

from bench import tickets
from bench.stage import require, stop_fleet

REPEATS = 3
COMMITS_A_SECOND = 50
SECONDS, QUICK_SECONDS = 20, 4
HISTORY_ROWS, QUICK_HISTORY_ROWS = 1_000_000, 200_000
MAX_CONCURRENCY = 256
POLL_SECONDS = 0.005

_QUIET, _LOADING = "quiet", "during a first load"


def run(stage, report, repeats, options):
    seconds, history = (QUICK_SECONDS, QUICK_HISTORY_ROWS) if options.quick else (SECONDS, HISTORY_ROWS)
    for _ in range(repeats):
        report.add(_QUIET, _quiet(stage, seconds))
        report.add(_LOADING, _during_first_load(stage, seconds, history))
    report.expect(_QUIET, "p99 ms", at_most=150)
    report.expect(_LOADING, "p99 ms", at_most=1000)


def _quiet(stage, seconds):
    with stage.site(max_concurrency=MAX_CONCURRENCY) as site:
        pipe = tickets.pipe(site, 1)
        site.start()
        pipe.run()
        stage.settle()
        delays = commit_and_watch(pipe, 1, seconds)
        tickets.verify(pipe, 1 + len(delays))
    return percentiles(delays)


def _during_first_load(stage, seconds, history):
    with stage.site(max_concurrency=MAX_CONCURRENCY) as site:
        pipe = tickets.pipe(site, history)
        site.start()
        stage.settle()
        pipe.apply()
        began = time.monotonic()
        delays = commit_and_watch(pipe, history, seconds)
        elapsed = time.monotonic() - began
        loaded, lately = pipe.sql(
            "SELECT count(*), count(*) FILTER (WHERE _written_at > now() - interval '2 s')"
            " FROM {target} WHERE id <= %s",
            history,
        )[0]
        require(loaded < history, "the first load ended before the live rows did")
        require(lately, f"the first load stood still at {loaded:,} rows")
        stop_fleet(site)
        tickets.verify_so_far(pipe)
    return percentiles(delays) | {"first load, rows/s": loaded / elapsed}


def commit_and_watch(pipe, last_id, seconds):
    """Commits come at random times, since even ones could fall into step with the fleet's ticks."""
    due = sorted((random.uniform(0, seconds) for _ in range(COMMITS_A_SECOND * seconds)), reverse=True)
    insert = f"INSERT INTO {pipe.source} SELECT id, {tickets.body()} FROM (SELECT %s::bigint) new (id)"
    poll = f"SELECT id FROM {pipe.target} WHERE id = ANY(%s::bigint[])"
    sent_at, delays = {}, []
    with pipe.site.connect(autocommit=True) as application, pipe.site.connect(autocommit=True) as observer:
        # A plan that was made for an empty target would read all of a full one at each poll.
        observer.execute("SET enable_seqscan = off")
        began = time.perf_counter()
        while due or sent_at:
            while due and began + due[-1] <= time.perf_counter():
                due.pop()
                last_id += 1
                sent_at[last_id] = time.perf_counter()
                application.execute(insert, [last_id])
            found = observer.execute(poll, [list(sent_at)]).fetchall() if sent_at else []
            now = time.perf_counter()
            delays += [now - sent_at.pop(key) for (key,) in found]
            require(now < began + seconds + tickets.STALL_SECONDS, f"{len(sent_at):,} live rows were never written")
            time.sleep(POLL_SECONDS)
    return delays


def percentiles(delays):
    ordered = sorted(delays)
    shares = {"p50 ms": 0.5, "p99 ms": 0.99, "max ms": 1}
    return {name: 1000 * ordered[math.ceil(share * len(ordered)) - 1] for name, share in shares.items()}
