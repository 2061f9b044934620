"""Estimating the requests that a backfill would pay for, by running the workers' triage on a sample of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, pstdev

from registry.db.database import Transaction
from registry.providers.input_tokens import InputTokens, RequestSize
from registry.queue.outcomes import Force
from registry.transforms.chat.requests import PACK_BYTES, Requests
from registry.transforms.estimates.ranges import Range, around
from registry.transforms.estimates.sampling import SIGMAS, RowCounts
from registry.transforms.per_row.estimator import needed_requests
from registry.transforms.per_row.triage import Triage

_BYTES_PER_TOKEN = 4
# The tokens of a thumbnail, as a share of those of a usual image.
_SMALLEST_FILE = 0.02


@dataclass(frozen=True)
class RequestDemand:
    """The number and size of the requests that would be paid for."""

    requests: Range
    # Both are per request. The rows of a pack share its bytes and its call.
    bytes: Range
    calls: float
    is_exact: bool
    # The size of each sampled call, as a multiple of their mean.
    relative_sizes: Sequence[float]
    # The tokens of a request's images and documents, whose bytes are not among `bytes`.
    file_tokens: Range


def of(
    tx: Transaction,
    triage: Triage,
    requests: Requests,
    bounds: InputTokens,
    rows_per_call: int,
    counts: RowCounts,
    force: Force,
) -> RequestDemand:
    """Extrapolate from the picked rows to all that were counted."""
    count, paid, needed, sampled = needed_requests(tx, triage, counts, force)
    is_exact = count.low == count.high

    def size_of(body: bytes) -> RequestSize:
        return bounds.size_of(body) if requests.has_attachments else RequestSize(len(body), 0, 0)

    measured = [size_of(request.body) for request in paid or needed] or [RequestSize(requests.fixed_bytes, 0, 0)]
    sizes = [each.text_bytes for each in measured]
    size = fmean(sizes)
    pack_size = max(1, min(rows_per_call, PACK_BYTES // round(size), len(paid)))
    error = 0 if is_exact and sampled == counts.seen else SIGMAS * pstdev(sizes) / size / sqrt(len(sizes))
    request_bytes = around(size, error)
    if pack_size > 1:
        pack = requests.pack({str(n): request.texts or () for n, request in enumerate(paid[:pack_size])})
        saved = (sum(sizes[:pack_size]) - size_of(pack).text_bytes) / pack_size
        # The last pack of each chunk is not full.
        request_bytes = Range(
            max(1, request_bytes.low - saved),
            request_bytes.expected - saved,
            request_bytes.high - saved + abs(saved) / 4,
        )
    weights = [each.text_bytes + _BYTES_PER_TOKEN * each.usual_tokens for each in measured] if pack_size == 1 else [1]
    mean_weight = fmean(weights)
    usual, most = fmean(each.usual_tokens for each in measured), fmean(each.most_tokens for each in measured)
    file_tokens = Range(usual * _SMALLEST_FILE, usual, most) * (1 / pack_size)
    relative_sizes = [weight / mean_weight for weight in weights]
    return RequestDemand(count, request_bytes, 1 / pack_size, is_exact, relative_sizes, file_tokens)
