"""Replacing the passages of rows in the target. A passage that keeps its text and its position is left in place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from registry.db import binary
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.plans import grains
from registry.queue.outcomes import Write
from registry.spend import vectors
from registry.state.pipelines import Pipeline
from registry.transforms.embedding.calls import Embedded
from registry.transforms.embedding.layout import Layout, VectorColumn
from registry.transforms.embedding.requests import Passage
from registry.transforms.embedding.store import VectorFinder

sql = Statements(__file__, uses=[vectors.sql])

_OWN_COLUMNS = ("_written_at", "_generation", "position", "passage", "_passage_hash", "_input_hash", "_request_hash")
# The most vectors that are brought from the database into memory at once.
_FETCHED_AT_ONCE = 1000


class Existing(NamedTuple):
    """A passage that the target holds."""

    position: int
    hash: str | None
    has_vector: bool
    is_foreign: bool


class _NewPassage(NamedTuple):
    write: Write
    # The row's key and the time, as the first fields of a row in a COPY.
    start: bytes
    position: int
    passage: Passage
    # None if it has to be fetched.
    bought: bytes | None


class Unwritten(NamedTuple):
    """The grains that `PassageWriter.write` left as they were."""

    # Somebody else has put a row with this key into the target.
    foreign: set[str]
    # The source's row has been deleted, or a vector that was stored is gone. They must be read again.
    outdated: set[str]


class PassageWriter:
    """Works within one transaction, which has locked the target."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, layout: Layout) -> None:
        self._tx, self._pipeline, self._plan, self._layout = tx, pipeline, pipeline.deployed, layout
        self._target = {"target": self._plan.target, "in_target": grains.has_grain(self._plan, "target", "c.grain")}
        # The written grains that had a passage which stayed in place.
        self.kept_in_place: set[str] = set()

    def remove(self, removed: Sequence[str]) -> None:
        """Delete the passages of these grains, apart from rows that Rowmill did not write."""
        existing = self._existing(removed)
        self._delete({grain: [old.position for old in olds if not old.is_foreign] for grain, olds in existing.items()})

    def write(self, writes: Sequence[Write]) -> Unwritten:
        """Make each grain's passages those of its write."""
        written = [write.claim.grain for write in writes]
        starts, existing = self._starts(written), self._existing(written)
        unwritten = Unwritten(set(), set(written) - starts.keys())
        if not self._pipeline.adopted:
            unwritten.foreign.update(grain for grain, olds in existing.items() if any(old.is_foreign for old in olds))
        staying = {
            write.claim.grain: _staying(write, olds) for write in writes if (olds := existing.get(write.claim.grain))
        }
        new = list(_new_passages(writes, starts, staying))
        needed = {passage.passage.hash for passage in new if passage.bought is None}
        if lost := needed - self._finder(self._layout.newest).found(needed):
            unwritten.outdated.update(each.write.claim.grain for each in new if each.passage.hash in lost)
        if skipped := unwritten.foreign | unwritten.outdated:
            new = [passage for passage in new if passage.write.claim.grain not in skipped]
            staying = {grain: positions for grain, positions in staying.items() if grain not in skipped}

        self._delete(
            {
                grain: [old.position for old in existing[grain] if old.position not in staying[grain]]
                for grain in staying
            }
        )
        self._update_first_passages([write for write in writes if 1 in staying.get(write.claim.grain, ())])
        self._insert(new, fetches=bool(needed or self._layout.next))
        if (needed or staying) and (model := self._layout.newest.model):
            vectors.forget(self._tx, self._pipeline.name, model.digest, as_json([each.passage.hash for each in new]))
        self.kept_in_place.update(grain for grain, positions in staying.items() if positions)
        return unwritten

    def _starts(self, written: list[str]) -> dict[str, bytes]:
        """Read the keys from the source, so that a row that was deleted during its call leaves no orphan."""
        plan, types = self._plan, self._layout.types
        keys = [f"s.{quoted(part.source)}::{types[part.target]}" for part in plan.key]
        in_source = grains.has_grain(plan, "source", "c.grain")
        statement = sql("starts", source=plan.source, in_source=in_source, keys=comma_separated(keys))
        rows = binary.select(self._tx, statement, grains=as_json(written), generation=self._pipeline.generation)
        return {(grain or b"").decode(): b"".join(map(binary.field, fields)) for grain, *fields in rows}

    def _existing(self, wanted: Sequence[str]) -> dict[str, list[Existing]]:
        existing = defaultdict(list)
        statement = sql("existing", column=self._layout.newest.name, **self._target)
        for grain, *fields in self._tx.tuples(statement, grains=as_json(wanted)):
            existing[grain].append(Existing(*fields))
        return existing

    def _delete(self, positions: dict[str, list[int]]) -> None:
        """Delete passages, and keep their vectors. Those that only move to another position are fetched from there."""
        rows = [{"grain": grain, "position": position} for grain in positions for position in positions[grain]]
        if rows:
            columns = self._layout.columns
            models = [
                f"({literal(column.model.digest) if column.model else 'NULL'}::uuid, deleted.{column.name}::real[])"
                for column in columns
            ]
            names = comma_separated(f"t.{column.name}" for column in columns)
            statement = sql("delete", columns=names, models=comma_separated(models), **self._target)
            self._tx.run(statement, rows=as_json(rows), pipeline=self._pipeline.name)

    def _update_first_passages(self, writes: list[Write]) -> None:
        if writes:
            rows = [{"grain": w.claim.grain, "inputs": w.claim.input_hash, "passages": w.result_hash} for w in writes]
            statement = sql("update_first_passages", **self._target)
            self._tx.run(statement, rows=as_json(rows), generation=self._pipeline.generation)

    def _finder(self, column: VectorColumn) -> VectorFinder:
        assert column.model
        return VectorFinder(self._tx, self._pipeline, column.model, column)

    def _insert(self, new: list[_NewPassage], *, fetches: bool) -> None:
        keys = [quoted(part.target) for part in self._plan.key]
        columns = [*keys, *_OWN_COLUMNS, *(column.name for column in self._layout.columns)]
        step = _FETCHED_AT_ONCE if fetches else max(1, len(new))
        for at in range(0, len(new), step):
            part = new[at : at + step]
            rows = self._rows(part, self._fetch_newest(part), self._fetch_serving(part))
            binary.copy(self._tx, self._plan.target, columns, rows)

    def _fetch_newest(self, new: list[_NewPassage]) -> dict[str, bytes | None]:
        hashes = list({each.passage.hash for each in new if each.bought is None})
        fetched = self._finder(self._layout.newest).fetch(hashes) if hashes else []
        if None in fetched:
            raise RowmillError("a stored vector was deleted while its row was being written")
        return dict(zip(hashes, fetched, strict=True))

    def _fetch_serving(self, new: list[_NewPassage]) -> list[bytes]:
        """During a change of model, return the field of the old model's vector for each passage. It may be NULL."""
        if self._layout.next is None:
            return [b""] * len(new)
        if self._layout.serving.model is None:
            return [binary.NULL] * len(new)
        return list(map(binary.field, self._finder(self._layout.serving).fetch([each.passage.hash for each in new])))

    def _rows(self, new: list[_NewPassage], fetched: dict[str, bytes | None], serving: list[bytes]) -> Iterator[bytes]:
        field, from_hex, no_hashes = binary.field, bytes.fromhex, binary.NULL * 2
        encode = binary.as_pgvector if self._layout.newest.pgvector_schema else binary.as_real_array
        for (write, start, position, passage, bought), old_vector in zip(new, serving, strict=True):
            hashes = no_hashes
            if position == 1:
                hashes = field(from_hex(write.claim.input_hash or "")) + field(from_hex(write.result_hash))
            fields = [
                start,
                binary.integer_field(position),
                field(passage.text.encode()),
                field(from_hex(passage.hash)),
                hashes,
                old_vector,
                field(fetched[passage.hash] if bought is None else encode(bought)),
            ]
            yield b"".join(fields)


def _staying(write: Write, existing: list[Existing]) -> set[int]:
    """Return the positions whose passages are already right."""
    if write.claim.force == "answers":
        return set()
    embedded: Embedded = write.values[0]
    wanted = {position: passage.hash for position, passage in enumerate(embedded.request.passages, 1)}
    return {old.position for old in existing if old.has_vector and old.hash and old.hash == wanted.get(old.position)}


def _new_passages(
    writes: Sequence[Write], starts: dict[str, bytes], staying: dict[str, set[int]]
) -> Iterator[_NewPassage]:
    for write in writes:
        embedded: Embedded = write.values[0]
        if start := starts.get(write.claim.grain):
            in_place = staying.get(write.claim.grain, ())
            for position, passage in enumerate(embedded.request.passages, 1):
                if position not in in_place:
                    yield _NewPassage(write, start, position, passage, embedded.vectors.get(passage.hash))
