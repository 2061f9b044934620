"""Estimating the requests that a backfill would pay for, by running the workers' triage on a sample of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, pstdev

from registry.db.database import Transaction
from registry.queue.outcomes import Claim, Force, Wait
from registry.spend import answers
from registry.state.leases import Lease
from registry.transforms.chat import triage
from registry.transforms.chat.requests import PACK_BYTES, Requests
from registry.transforms.chat.triage import Request, Triage
from registry.transforms.estimates.ranges import Range, around, exactly
from registry.transforms.estimates.sampling import SIGMAS, RowCounts

_READ_BYTES = 16_000_000


@dataclass(frozen=True)
class Demand:
    """The number and size of the requests that would be paid for."""

    requests: Range
    # Both are per request. The rows of a pack share its bytes and its call.
    bytes: Range
    calls: float
    is_exact: bool


def dry_run(
    tx: Transaction, dry_triage: Triage, grains: Sequence[str], force: Force
) -> tuple[list[Request], list[str]]:
    """The requests of these grains, and the grains that were judged: those that fit in memory."""
    claims = [Claim(Lease(0, 0), grain, False, None, force, 0, 0) for grain in grains]
    with tx.by_index():
        decided = dry_triage.decide(dry_triage.read(tx, claims, _READ_BYTES), None) if claims else []
    left_out = {each.claim.grain for each in decided if isinstance(each, Wait)}
    return [each for each in decided if isinstance(each, Request)], [grain for grain in grains if grain not in left_out]


def of(
    tx: Transaction, dry_triage: Triage, requests: Requests, rows_per_call: int, counts: RowCounts, force: Force
) -> Demand:
    """Extrapolate from the picked rows to all that were counted."""
    asks, judged = dry_run(tx, dry_triage, list(counts.picks), force)
    distinct = triage.merged(asks)
    stored = {} if force == "answers" else answers.stored(tx, list(distinct))
    paid = [ask for ask in distinct.values() if ask.hash not in stored]
    payers = {ask.claims[0].grain for ask in paid}

    rare = [grain in payers for grain in judged if counts.picks[grain]]
    count = exactly(counts.seen) * _share([grain in payers for grain in judged], counts.seen)
    count += counts.unseen * _share(rare, counts.rare + counts.unseen.high)
    is_exact = count.low == count.high
    sizes = [len(ask.body) for ask in paid or asks] or [requests.fixed_bytes]
    size = fmean(sizes)
    pack_size = max(1, min(rows_per_call, PACK_BYTES // round(size), len(paid)))
    error = 0 if is_exact and len(judged) == counts.seen else SIGMAS * pstdev(sizes) / size / sqrt(len(sizes))
    each = around(size, error)
    if pack_size > 1:
        pack = requests.pack({str(n): ask.texts or () for n, ask in enumerate(paid[:pack_size])})
        saved = (sum(sizes[:pack_size]) - len(pack)) / pack_size
        # The last pack of each chunk is not full.
        each = Range(max(1, each.low - saved), each.expected - saved, each.high - saved + abs(saved) / 4)
    return Demand(count, each, 1 / pack_size, is_exact)


def _share(outcomes: Sequence[bool], population: float) -> Range:
    """Return Wilson's interval for the share of true outcomes, in a sample drawn without replacement."""
    if not (n := len(outcomes)):
        return Range(0, 0, 1)
    share, z = fmean(outcomes), SIGMAS * sqrt(max(0, 1 - n / population))
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return Range(max(0, centre - half), share, min(1, centre + half))
