"""How much of a provider's concurrency, rpm and tpm the fleet uses, as the simulator sees it."""

import math
import time

from bench import tickets
from bench.question import MAX_TOKENS
from bench.stage import require, stop_fleet
from tests.harness import until

# Each figure is already a mean over thousands of calls.
REPEATS = 1
LATENCY = {"latency_ms": 500, "sigma": 0.8}
SLOTS = 1000
LIMITS = {"rpm": 12_000, "tpm": 1_200_000}
RATE_WORKERS = 4
WARM_SECONDS = 3
SECONDS, QUICK_SECONDS = 20, 4

_IN_USE, _OVER = "% in use", "most over, s"


def run(stage, report, repeats, options):
    seconds = QUICK_SECONDS if options.quick else SECONDS
    slots = {f"{SLOTS:,} slots, one worker": 1, f"{SLOTS:,} slots, two workers": 2}
    rates = {f"{limit:,} {unit}, {RATE_WORKERS} workers": unit for unit, limit in LIMITS.items()}
    for _ in range(repeats):
        for label, workers in slots.items():
            report.add(label, _slots_in_use(stage, workers, seconds / 2))
        for label, unit in rates.items():
            report.add(label, _rate_in_use(stage, unit, seconds))
    for label in slots:
        report.expect(label, _IN_USE, at_least=97)
    for label in rates:
        report.expect(label, _IN_USE, at_least=97)
        report.expect(label, _OVER, at_most=1)


def _slots_in_use(stage, workers, seconds):
    rows = int(2 * (WARM_SECONDS + seconds) * SLOTS * 1000 / LATENCY["latency_ms"])
    with stage.site(max_concurrency=SLOTS) as site:
        (pipe,) = _started(stage, site, workers, [tickets.pipe(site, rows)])
        before = pipe.stats
        time.sleep(seconds)
        after = pipe.stats
        require(after["requests"] < rows, "the rows ran out")
        stop_fleet(site)
        tickets.verify_so_far(pipe)
        peak = pipe.stats["peak_in_flight"]
        require(peak <= SLOTS, f"{peak:,} calls were in flight at once")
    busy, calls, elapsed = (after[name] - before[name] for name in ("busy_seconds", "answered", "now"))
    return {_IN_USE: 100 * busy / elapsed / SLOTS, "calls/s": calls / elapsed, "most in flight": peak}


def _rate_in_use(stage, unit, seconds):
    allowed = LIMITS[unit] / 60
    # Enough for one pipeline to take it all.
    rows = int(2 * (WARM_SECONDS + seconds) * LIMITS["rpm"] / 60)
    with stage.site(max_concurrency=SLOTS, **{unit: LIMITS[unit]}) as site:
        pipes = _started(stage, site, RATE_WORKERS, [tickets.pipe(site, rows) for _ in range(2)], record=True)
        began = time.time()
        time.sleep(seconds)
        stop_fleet(site)
        for pipe in pipes:
            tickets.verify_so_far(pipe)
        arrivals = [_arrivals(pipe, unit) for pipe in pipes]
    first, second = (sum(cost for at, cost in its if began <= at < began + seconds) for its in arrivals)
    require(first + second, "no call was made")
    return {
        _IN_USE: 100 * (first + second) / seconds / allowed,
        _OVER: _most_over(sorted(arrivals[0] + arrivals[1]), allowed),
        "% first pipeline": 100 * first / (first + second),
        "% second pipeline": 100 * second / (first + second),
    }


def _started(stage, site, workers, pipes, **behaviour):
    site.start(workers)
    stage.settle()
    for pipe in pipes:
        tickets.behave(pipe, **LATENCY, **behaviour)
        pipe.apply()
    until(lambda: any(pipe.calls for pipe in pipes), what=lambda: "no call was made")
    time.sleep(WARM_SECONDS)
    return pipes


def _arrivals(pipe, unit):
    """When each call came, and what it counts for. Rows have one size, so the mean of their tokens serves for each."""
    stats = pipe.stats
    # OpenAI counts the larger of a call's input and its output cap.
    cost = 1 if unit == "rpm" else max(stats["input_tokens"] / stats["answered"], MAX_TOKENS)
    return [(call["at"], cost) for call in pipe.recorded]


def _most_over(arrivals, allowed):
    """In seconds' worth, over windows of every length, from the first call on."""
    ahead, last_at, most = 0, -math.inf, 0
    for at, cost in arrivals:
        ahead, last_at = max(0, ahead - (at - last_at)) + cost / allowed, at
        most = max(most, ahead)
    return most
