"""Searching the passages of an embedding pipeline by meaning."""

import time
from typing import Annotated, Any

from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.retries import restarts_after_giving_way
from registry.declarations.follow import Declaration
from registry.errors import BadUsage, Invalid, RowmillError
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import compile_plan
from registry.operations import runtime_status, trial_waits
from registry.plans import grains
from registry.plans.embeddings import EmbeddingModel
from registry.plans.plan import Plan
from registry.plans.recipes import EmbeddingRecipe
from registry.queue import trials
from registry.spend.vectors import passage_hash
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.embedding import layout
from registry.transforms.embedding.nearest import nearest
from registry.transforms.embedding.store import VectorFinder
from registry.values import Limits

MAX_QUERY_CHARACTERS = 30_000


class Match(Struct, frozen=True):
    """A passage that a search has found."""

    # The key of its source row: one value, or a mapping for a key of several columns.
    key: Any
    position: int
    passage: str
    # The cosine distance, from 0 for the same direction to 2 for the opposite.
    distance: float


def search(
    db: Database,
    name: str,
    text: Annotated[str, Limits(max_length=MAX_QUERY_CHARACTERS)],
    *,
    limit: Annotated[int, Limits(ge=1, le=1000)] = 10,
    where: str | None = None,
    timeout: Annotated[float, Limits(ge=0, le=600)] = 60,
) -> list[Match]:
    """Find the passages that are nearest in meaning to a text, nearest first.

    `where` is a SQL condition on the source's columns, written like a declaration's filter. The fleet embeds the text
    under the pipeline's budget, unless the same text has been embedded before.
    """
    if not text.strip() or "\0" in text:
        raise BadUsage("the text to search for is empty, or holds a NUL character")
    deadline = time.monotonic() + timeout
    asked: list[EmbeddingModel] = []
    # The second round searches, unless the pipeline has switched to another model meanwhile.
    while isinstance(found := _search_if_embedded(db, name, text, limit, where), EmbeddingModel):
        if found in asked:
            raise RowmillError(f"{found} gave the text a vector of another length than those of {name} have")
        asked.append(found)
        _have_embedded(db, name, found, text, deadline)
    return found


def _embedding_pipeline(tx: Transaction, name: str) -> Pipeline:
    pipeline = pipelines.named(tx, name)
    if pipeline.workflow or not isinstance(pipeline.deployed.recipe, EmbeddingRecipe):
        raise RowmillError(f"{name} keeps no embeddings; only a transform of type: embedding can be searched")
    return pipeline


@restarts_after_giving_way
def _search_if_embedded(
    db: Database, name: str, text: str, limit: int, where: str | None
) -> list[Match] | EmbeddingModel:
    """Search, or return the model that has yet to embed the text."""
    with dry_run.reading(db) as tx:
        pipeline = _embedding_pipeline(tx, name)
        plan = _filtered(tx, pipeline, where) if where and where.strip() else pipeline.deployed
        dry_run.forbid_writes(tx)
        found = layout.read_locked(tx, plan.target, plan.embedding.embedder)
        if found is None:
            raise RowmillError(f"the target of {name} is gone, or has lost its vectors; run `rowmill enable {name}`")
        column = found.serving
        if column.model is None:
            raise RowmillError(f"nothing tells which model made the target's vectors; run `rowmill wait {name}` first")
        if column.dimensions is None:
            return []
        with tx.by_index():
            (vector,) = VectorFinder(tx, pipeline, column.model, column).fetch([passage_hash(text)], as_text=True)
        if vector is None:
            return column.model
        with reporting_row_errors(f"the search of {name} fails"):
            neighbours = nearest(tx, plan, column, vector.decode(), limit, is_filtered=plan is not pipeline.deployed)
    return [Match(grains.key_of(plan, each.grain), each.position, each.passage, each.distance) for each in neighbours]


def _filtered(tx: Transaction, pipeline: Pipeline, where: str) -> Plan:
    """Compile the deployed declaration with the condition as its filter, which may read any of its lookups."""
    try:
        declaration = Declaration.parse(pipelines.version(tx, pipeline, pipeline.generation) | {"filter": where})
        return compile_plan(tx, declaration, pipeline.plan).plan
    except Invalid as invalid:
        lines = [f"where: {each.message}" if each.at == ("filter",) else str(each) for each in invalid.problems]
        raise RowmillError("\n".join(lines)) from None


def _have_embedded(db: Database, name: str, model: EmbeddingModel, text: str, deadline: float) -> None:
    """Have a worker embed the text as a trial of one row, which leaves its vector in the table `vectors`."""
    with db.transaction() as tx:
        pipeline = _embedding_pipeline(tx, name)
        pipeline.require_resumed()
        runtime_status.require_fleet(tx, "the fleet embeds the text of a search")
        plan, first = pipeline.deployed, pipeline.deployed.embedding.inputs[0]
        recipe = structs.replace(
            plan.embedding, embedder=model, text="{{" + first.name + "}}", split=None, inputs=[first]
        )
        trial_id = trials.start(
            tx, pipeline.id, db.settings.environment, structs.replace(plan, recipe=recipe), {"": [text]}
        )
    with trial_waits.awaited(db, [trial_id], deadline - time.monotonic()) as (progress,), db.transaction() as tx:
        error = progress.error or ("no answer came in time" if progress.rows_left else None)
        if error := error or trials.results(tx, trial_id)[0].error:
            raise RowmillError(f"the text of the search cannot be embedded: {error}")
