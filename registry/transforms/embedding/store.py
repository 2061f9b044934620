"""Finding the vectors that have been paid for, in the target and in the table `vectors`."""

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from registry.db import binary
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.embeddings import EmbeddingModel
from registry.queue.outcomes import Claim
from registry.spend import in_flight, vectors
from registry.spend.vectors import BoughtVector
from registry.state.pipelines import Pipeline
from registry.transforms.embedding import layout
from registry.transforms.embedding.calls import Embedded, as_fields, embedded_in
from registry.transforms.embedding.layout import VectorColumn
from registry.transforms.embedding.requests import PassageRequest, PassageRequests
from registry.transforms.per_row.answers import Fields
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.stores import AnswerStore
from registry.transforms.per_row.triage import Request

sql = Statements(__file__, uses=[vectors.sql])


class VectorFinder:
    """Looks up one model's vectors by the hashes of their passages. `column` holds that model's, if any does."""

    def __init__(self, tx: Transaction, pipeline: Pipeline, model: EmbeddingModel, column: VectorColumn | None) -> None:
        self._tx, self._pipeline_id = tx, pipeline.id
        self._column = column
        dimensions = column.dimensions if column else model.known_dimensions
        self._values = {"pipeline": pipeline.name, "model": model.digest, "dimensions": dimensions}
        target = {"target": pipeline.deployed.target, "column": column.name} if column else {}
        self._written = sql.script("written_vector" if column else "no_vector", **target)

    @classmethod
    def for_plan(cls, tx: Transaction, pipeline: Pipeline) -> "VectorFinder":
        """Return the finder for the plan's own model. The plan may be a draft, whose target need not exist."""
        model = pipeline.deployed.embedding.embedder
        found = layout.read_locked(tx, pipeline.deployed.target, model)
        return cls(tx, pipeline, model, found.column_of(model) if found else None)

    def found(self, hashes: Collection[str]) -> set[str]:
        return set(self._run("found", hashes)) if hashes else set()

    def bought_since_marked(self, grain: str, hashes: Collection[str]) -> set[str]:
        """For a mark that forces new vectors: the hashes of those that its earlier calls have bought."""
        return set(self._run("bought_since_marked", hashes, id=self._pipeline_id, grain=grain))

    def kept_dimensions(self, hashes: Collection[str]) -> list[int]:
        return cast(list[int], self._run("kept_dimensions", hashes))

    def _run(self, name: str, hashes: Collection[str], **values: object) -> list[str]:
        return self._tx.column(sql(name, written=self._written), hashes=as_json(list(hashes)), **self._values, **values)

    def fetch(self, hashes: Sequence[str], *, as_text: bool = False) -> list[bytes | None]:
        """Return each passage's vector, in the binary form of the column's type or as that type's text."""
        assert self._column
        statement = sql("fetch", written=self._written, type=self._column.type, cast="::text" if as_text else "")
        return [vector for (vector,) in binary.select(self._tx, statement, hashes=as_json(hashes), **self._values)]


class VectorStore(AnswerStore):
    """Narrows each request to one call's worth of the passages that nobody has paid for or is asking for."""

    keeps_only_unwritten = True

    def __init__(self, pipeline: Pipeline, format_: CallFormat) -> None:
        super().__init__(pipeline, format_)
        self._requests = cast(PassageRequests, format_.requests)

    def announce(self, tx: Transaction, lease_id: int, requests: Mapping[str, Request]) -> set[str]:
        """Announce each passage, and not each row, because rows that differ may share passages."""
        ours = cast(Collection[PassageRequest], requests.values())
        # The passages of a long row are looked up twice, so that only those of its next call need to be announced.
        if long := [request for request in ours if len(request.wanted) > 1]:
            self._drop_found(tx, long)
            for request in long:
                first = self._requests.first_call(request.wanted)
                request.wanted, request.is_partial = first, len(first) < len(request.wanted)
        keys = {hash_: self._requests.with_model(hash_) for request in ours for hash_ in request.wanted}
        taken = in_flight.announce(tx, lease_id, list(keys.values()))
        for request in ours:
            if awaited := [hash_ for hash_ in request.wanted if keys[hash_] in taken]:
                request.awaited = awaited
                request.wanted = {hash_: text for hash_, text in request.wanted.items() if keys[hash_] not in taken}
            if long:
                taken.update([keys[hash_] for hash_ in request.wanted])
        return set()

    def find(self, tx: Transaction, requests: Mapping[str, Request]) -> dict[str, Fields]:
        """A request that has nothing to ask for is answered. Its row is then written, or waits for other calls."""
        ours = cast(Collection[PassageRequest], requests.values())
        self._drop_found(tx, ours)
        answered = {}
        for request in ours:
            if request.wanted:
                self._requests.ask_for(request, request.wanted)
            else:
                answered[request.hash] = as_fields(Embedded(request, {}))
        return answered

    def _drop_found(self, tx: Transaction, requests: Collection[PassageRequest]) -> None:
        finder = VectorFinder.for_plan(tx, self._pipeline)
        found = finder.found({hash_ for request in requests for hash_ in (*request.wanted, *request.awaited)})
        if not found:
            return
        for request in requests:
            usable, claim = found, request.claims[0]
            if claim.force == "answers":
                usable = finder.bought_since_marked(claim.grain, [*request.wanted, *request.awaited])
            request.wanted = {hash_: text for hash_, text in request.wanted.items() if hash_ not in usable}
            request.awaited = [hash_ for hash_ in request.awaited if hash_ not in usable]

    def keep_unwritten(self, tx: Transaction, bought: Sequence[tuple[Claim, Fields]]) -> None:
        new = [
            BoughtVector(hash_, claim.grain, vector)
            for claim, fields in bought
            for hash_, vector in embedded_in(fields).vectors.items()
        ]
        vectors.keep(tx, self._pipeline.name, self._pipeline.deployed.embedding.embedder.digest, new)
