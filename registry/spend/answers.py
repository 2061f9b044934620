"""Paid answers, stored under the hash of their request so that no answer is bought twice."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.spend import origins, provenance
from registry.spend.provenance import Provenance

sql = Statements(__file__)

_ORIGIN = f"{origins.row_hash('g')} || {origins.inputs_hash('i')}"


class StoredAnswer(Struct, frozen=True):
    # The JSON of its fields.
    text: str
    answered_at: datetime
    # None if an earlier release stored it.
    provenance: Provenance | None


class NewAnswer(Struct, gc=False):
    # The JSON of its fields.
    text: str
    provenance: Provenance | None
    # The row that it was bought for, and the hash of that row's inputs in hex, as far as they are known.
    grain: str | None
    input_hash: str | None


class _Record(
    Struct, gc=False, rename={"request_hash": "h", "answer": "a", "provenance": "p", "grain": "g", "input_hash": "i"}
):
    request_hash: str
    answer: str
    provenance: bytes | None
    grain: str | None
    input_hash: str | None


def stored(tx: Transaction, hashes: list[str]) -> dict[str, str]:
    """Return the stored answers of these requests, as JSON by hash."""
    return dict(tx.tuples(sql("stored"), hashes=as_json(hashes)))


def with_provenance(tx: Transaction, hashes: list[str]) -> dict[str, StoredAnswer]:
    """Return the stored answers of these requests by hash, each with when and how it was obtained."""
    return {
        hash_: StoredAnswer(text, answered_at, provenance.decode(packed) if packed else None)
        for hash_, text, answered_at, packed in tx.tuples(sql("with_provenance"), hashes=as_json(hashes))
    }


def delete(tx: Transaction, hashes: list[str]) -> int:
    """Delete the stored answers of these requests, and return how many there were."""
    return tx.run(sql("delete"), hashes=hashes)


def stored_since_marked(tx: Transaction, pipeline_id: int, grains_by_hash: Mapping[str, str]) -> dict[str, str]:
    """Return the answers that were stored after their claimed grain was marked.

    This is for marks that force a new answer. An answer that is newer than the mark is the one that it asked for.
    """
    if not grains_by_hash:
        return {}
    return dict(tx.tuples(sql("stored_since_marked"), id=pipeline_id, grains=as_json(grains_by_hash)))


def store(tx: Transaction, pipeline: str, answers: Mapping[str, NewAnswer]) -> None:
    """Store answers by the hashes of their requests. An earlier answer to the same request is replaced."""
    if answers:
        rows = [
            _Record(hash_, new.text, _packed(new.provenance), new.grain, new.input_hash)
            for hash_, new in answers.items()
        ]
        tx.run(sql("store", origin=_ORIGIN), pipeline=pipeline, rows=as_json(rows))


def _packed(unpacked: Provenance | None) -> bytes | None:
    return None if unpacked is None else provenance.encode(unpacked)


def note_without_row(tx: Transaction, pipeline: str) -> None:
    """Give an empty origin to those of a pipeline's answers that still have none."""
    tx.run(sql("note_without_row"), name=pipeline)


def renew(tx: Transaction, hashes: bytes, *, before: datetime) -> int:
    """Record that answers from before this time are still in use, and return their number.

    `hashes` holds 16 bytes for each request's hash.
    """
    return tx.run(sql("renew"), hashes=hashes, before=before)


def spare_or_delete(
    tx: Transaction, hashes: bytes, *, before: datetime, refilling: list[str], has_read_all: bool, grace: timedelta
) -> int:
    """Delete expired answers, given as for `renew`, and return how many were deleted or spared.

    An answer is spared once, for `grace`, if its pipeline is in `refilling` or if some target could not be read.
    """
    statement = sql("spare_or_delete")
    return tx.run(statement, hashes=hashes, before=before, refilling=refilling, has_read_all=has_read_all, grace=grace)
