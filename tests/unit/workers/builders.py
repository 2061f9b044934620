"""Chunks, requests and calls for the tests of the workers' decisions. They need no database."""

from itertools import count
from types import SimpleNamespace

from registry.db.columns import Shape
from registry.plans.recipes import ChatRecipe, Output
from registry.providers.faults import Fault
from registry.queue.outcomes import Claim
from registry.settings.model import Settings
from registry.state.leases import Lease
from registry.transforms.chat.calls import ChatCalls
from registry.transforms.chat.requests import Requests
from registry.transforms.per_row.triage import Request
from workers.calls import packing
from workers.calls.work import Chunk

FORM = {"messages": [{"role": "user", "content": "Label {{text}}"}]}
RECIPE = ChatRecipe("p", "m", FORM, [], [Output("label", "text", Shape("text"), "")], None)
SETTINGS = Settings.parse({"providers": {"p": {"base_url": "http://models.test"}}})
BUILDER = Requests(RECIPE, SETTINGS.provider("p"))
LEASE = Lease(1, 1)

_numbers = count()


def chunk(rows_per_call=1, **fields):
    """Return a chunk whose pipeline has only the parts that decisions read."""
    plan = SimpleNamespace(
        question=RECIPE, per_row=RECIPE, budget=None, limits=SimpleNamespace(rows_per_call=rows_per_call)
    )
    prepared = SimpleNamespace(format=ChatCalls(SETTINGS, plan), request_builder=BUILDER)
    return Chunk(LEASE, prepared, **fields)


CHUNK = chunk()


def claim(live=True, attempts=0, crashes=0, **fields):
    grain = str(next(_numbers))
    return Claim(
        lease=LEASE,
        grain=grain,
        live=live,
        backfill_id=None,
        force="none",
        attempts=attempts,
        crashes=crashes,
        **fields,
    )


def request(text=None, **claim_fields):
    texts = [text or f"row {next(_numbers)}"]
    body = BUILDER.single(texts)
    return Request(BUILDER.hash(body), body, texts, [claim(**claim_fields)])


def call(**claim_fields):
    return packing.single(CHUNK, request(**claim_fields))


def repair():
    return packing.single(CHUNK, request(live=False), b"a repair")


def pack(rows):
    (packed,) = packing.calls(chunk(rows_per_call=rows), [request() for _ in range(rows)])
    return packed


def fault(kind, retry_after=None):
    return Fault(kind, f"a {kind} fault", "words that quote the row", retry_after)
