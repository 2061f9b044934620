"""Building calls from requests. A pack is one call that holds the requests of several rows."""

from msgspec import structs

from registry.transforms.per_row.triage import Request
from workers.calls.work import Call, Chunk


def calls(chunk: Chunk, requests: list[Request]) -> list[Call]:
    """Return the calls for these requests, packed as far as the pipeline's format allows."""
    format_ = chunk.prepared.format
    if format_.rows_per_call == 1:
        return [single(chunk, request) for request in requests]
    divided = packs(requests, format_.rows_per_call, format_.pack_bytes, isolates=not format_.halves_packs)
    return [_packed(chunk, pack) for pack in divided]


def packs(requests: list[Request], rows_per_call: int, max_bytes: int, *, isolates: bool = True) -> list[list[Request]]:
    """Divide the requests into packs, in order.

    Live rows and backfill rows never share a pack. With `isolates`, a row that has failed before goes alone, so that it
    cannot make a whole pack fail.
    """
    divided: list[list[Request]] = []
    size = parts = 0
    previous_group = None
    for request in requests:
        claim = request.claims[0]
        group = None if isolates and (claim.attempts or claim.crashes or claim.has_dead_letter) else claim.live
        size, parts = size + len(request.body), parts + request.parts
        if group is None or group != previous_group or parts > rows_per_call or size > max_bytes:
            divided.append([])
            size, parts = len(request.body), request.parts
        divided[-1].append(request)
        previous_group = group
    return divided


def single(chunk: Chunk, request: Request, repair_body: bytes | None = None) -> Call:
    prepared, body = chunk.prepared, repair_body or request.body
    worst = prepared.format.worst(prepared.format.size_of(body), 1)
    return Call(chunk, [request], body, worst, request.claims[0].live, repair_body is not None)


def by_batch(calls: list[Call]) -> list[Call]:
    """Give these calls the worst cost that they have in a batch."""
    for call in calls:
        format_ = call.chunk.prepared.format
        call.worst = format_.worst_by_batch(format_.size_of(call.body), len(call.requests))
    return calls


def split_off(chunk: Chunk, request: Request) -> Call:
    """Return a call for one request of a pack that gave no answer for it."""
    return structs.replace(single(chunk, request), is_split=True)


def smaller(pack: Call) -> list[Call]:
    """Return the calls that replace a pack which has failed, so that only the faulty row is blamed in the end."""
    chunk, requests = pack.chunk, pack.requests
    if not chunk.prepared.format.halves_packs:
        return [split_off(chunk, request) for request in requests]
    middle = len(requests) // 2
    return [structs.replace(_packed(chunk, half), is_split=True) for half in (requests[:middle], requests[middle:])]


def probe(chunk: Chunk, body: bytes | None = None) -> Call:
    """Return a call that tests the provider. Unless `body` is given, it is the pipeline's request with no row in it."""
    prepared = chunk.prepared
    body = body or prepared.request_builder.probe()
    return Call(chunk, [], body, prepared.format.worst(prepared.format.size_of(body), 1), is_live=True)


def _packed(chunk: Chunk, requests: list[Request]) -> Call:
    if len(requests) == 1:
        return single(chunk, requests[0])
    format_ = chunk.prepared.format
    body = format_.pack(requests)
    return Call(chunk, requests, body, format_.worst(format_.size_of(body), len(requests)), requests[0].claims[0].live)
