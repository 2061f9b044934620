"""A limit is a limit, and no answer is bought twice. Both are judged by the provider's own count."""

from bisect import bisect
from collections import defaultdict
from decimal import Decimal

from tests.chaos import pipelines
from tests.chaos.forms import LEASE_SECONDS
from tests.chaos.provider import ORDINARY_SECONDS, PROBE, SLOW_SECONDS
from tests.chaos.schedule import LOSING_ANSWERS, TRACKS, of_kind
from tests.chaos.verdicts import Verdict
from tests.harness import until

_WORDS_OF_A_REASON = {"calls": " calls used", "tokens": " tokens used", "usd": "$"}
# A worker stops a pipeline's calls within a second when their answers are not being stored. The answers that it has by
# then may wait this long: through a read-only spell, and for their turn on a busy machine.
_UNSTORED_SECONDS = 2 * (LEASE_SECONDS + 1)


def budgets(pipes, form, days, faults):
    """A run that passes midnight in UTC has two days' budgets."""
    figures, problems = [], []
    for name, binding in pipelines.BUDGETED.items():
        reason = _await_spent_budget(pipes[name])
        stats = pipes[name].stats
        used = {
            "calls": stats["requests"],
            "tokens": stats["input_tokens"] + stats["output_tokens"],
            "usd": pipelines.dollars(stats["input_tokens"], stats["output_tokens"]),
        }
        limits = {unit: Decimal(str(limit)) * days for unit, limit in pipelines.budget(form, binding).items()}
        figures.append(f"{used[binding]:,} of {limits[binding]:,} {binding}")
        unbooked = Decimal(sum(fault.exposed[name] for fault in _promotions_that_lose_spend(faults)))
        # Every call costs about the same, and one more is allowed for the differences.
        share_booked = 1 - (unbooked + 1) / stats["requests"] if unbooked else 1
        problems += [
            f"{name} used {used[unit]} {unit} of {limits[unit]}"
            for unit in used
            if used[unit] * share_booked > limits[unit]
        ]
        if _WORDS_OF_A_REASON[binding] not in (reason or ""):
            problems.append(f"{name} did not exhaust its {binding}: {reason or 'it has budget left'}")
    return Verdict("every budget is spent and none is passed", ", ".join(figures), problems)


def _await_spent_budget(pipe):
    """The block is lifted for a moment when a worker starts, or when a paid answer waits to be written."""
    try:
        return until(lambda: pipelines.spent_budget(pipe))
    except TimeoutError:
        return None


def _promotions_that_lose_spend(faults):
    """Workers book the spend of lost commits again from memory, which one that is ended or frozen just then cannot."""
    absences = of_kind(faults, *TRACKS["worker"])
    return [
        promotion
        for promotion in of_kind(faults, "postgres promotion")
        if any(
            absence.began <= promotion.ended + LEASE_SECONDS / 2
            and promotion.began <= max(absence.ended, absence.replaced)
            for absence in absences
        )
    ]


def concurrency(samples, faults, limit):
    """The rate limiter forgets the calls of a silent worker in time, so each such worker may add one limit."""
    spans = []
    for fault in of_kind(faults, "worker kill", "worker freeze"):
        # Its last renewal may be a heartbeat old. From then on its slots are free, while its slow calls go on.
        spans.append((fault.began + LEASE_SECONDS / 2, _last_answer(faults, fault.began)))
        if fault.kind == "worker freeze":
            # What it had a permit for, and had not sent yet, leaves when it thaws.
            spans.append((fault.ended - 0.1, _last_answer(faults, fault.ended + 0.5)))

    def allowed(sample):
        return limit * (1 + sum(start < end and start <= sample.until and sample.since <= end for start, end in spans))

    over = [sample for sample in samples if sample.in_flight > limit]
    peak = max(sample.in_flight for sample in samples)
    problems = [f"{s.in_flight} calls in flight at {s.until:.2f}" for s in over if s.in_flight > allowed(s)]
    # The rate limiter keeps slots free for pipelines that lately wanted them, so the last few may stay unused.
    if peak < 0.9 * limit:
        problems.append("the limit was never approached, so it was not tested")
    figures = f"peak {peak} of {limit}; {len(over)} of {len(samples):,} samples above it"
    return Verdict("concurrency passes its limit only for a silent worker", figures, problems)


def _last_answer(faults, moment):
    """By when every call that arrived up to this moment has ended."""
    slow = [
        min(moment, fault.ended) + SLOW_SECONDS for fault in of_kind(faults, "slow answers") if fault.began < moment
    ]
    return max([moment + ORDINARY_SECONDS, *slow])


def repeats(site, pipes, faults, provider):
    """The simulator's counts do not tell workers apart, so a fault's bound takes in the calls of all of them."""
    forced = int(site.value("SELECT coalesce(sum(marked), 0) FROM rowmill.backfills WHERE force = 'answers'"))
    figures, problems = [], []
    for name, pipe in pipes.items():
        count = pipe.stats["repeats"]
        bound = forced if name == "forced" else 0
        for fault in of_kind(faults, *LOSING_ANSWERS):
            unstored = provider.busiest_second(name, fault.began - _UNSTORED_SECONDS, fault.began - 1)
            bound += fault.exposed[name] + unstored
        figures.append(f"{name} {count:,} of {bound:,}")
        if count > bound:
            problems.append(f"{name} bought {count:,} answers again, and the faults allow {bound:,}")
    return Verdict("repeated calls are within the bound", ", ".join(figures), problems)


def batches(pipe):
    stats, left = pipe.stats, pipe.value("SELECT count(*) FROM rowmill.reservations WHERE batch_id IS NOT NULL")
    problems = [f"{left} batches still hold budget"] if left else []
    if stats["batches"] < 3:
        problems.append("too few were sent")
    return Verdict(
        "every batch was collected", f"{stats['batch_answered']:,} answers in {stats['batches']} batches", problems
    )


def repeats_by_row(pipe, faults):
    """Sharper than a bound: of two purchases of one answer, one must be a call that a hard fault caught."""
    garblings = of_kind(faults, "garbled answers")
    hard = of_kind(faults, *LOSING_ANSWERS)
    calls = [call for call in pipe.recorded if call["subject"] != PROBE]
    starts = defaultdict(list)
    for call in sorted(calls, key=lambda call: call["at"]):
        starts[_api_key(call)].append(call["at"])

    def stored_by(call):
        """By when its answer was stored. The worker would otherwise have stopped calling within a second."""
        answered, of_worker = _last_answer(faults, call["at"]), starts[_api_key(call)]
        position = bisect(of_worker, answered + 1)
        return min([answered + _UNSTORED_SECONDS, *of_worker[position : position + 1]])

    def is_caught(call):
        return any(
            fault.api_key in (None, _api_key(call)) and fault.began <= stored_by(call) and call["at"] <= fault.ended + 1
            for fault in hard
        )

    bought, count, problems = {}, 0, []
    for call in calls:
        is_sound = not any(fault.began <= call["at"] <= fault.ended for fault in garblings)
        if call["status"] != 200 or not is_sound:
            continue
        for text in [item["request"] for item in call["items"]] if call["items"] else [call["subject"]]:
            kept = bought.get(text)
            count += kept is not None
            if kept is None or is_caught(kept):
                bought[text] = call
            elif not is_caught(call):
                problems.append(f"{text!r} was bought at {kept['at']:.2f} and again at {call['at']:.2f}")
    figures = f"{count:,} repeats among {len(bought):,} answers of {pipe.name}"
    return Verdict("each row that was bought twice was caught by a hard fault", figures, problems)


def _api_key(call):
    return call["headers"]["authorization"].split()[-1]
