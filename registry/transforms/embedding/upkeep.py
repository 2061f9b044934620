"""What follows once a target has all its vectors: building its index, and switching to a new model."""

from collections.abc import Callable

import psycopg

from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import RowmillError, counted
from registry.plans import grains
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.embedding import columns, index, layout
from registry.transforms.embedding.layout import NEXT, VectorColumn
from registry.transforms.transform import NextUpkeep

sql = Statements(__file__)

_LOADING_SECONDS = 0.5
# An index that somebody has dropped, or that waits for the first vector, is built after this long.
_IDLE_SECONDS, _EMPTY_SECONDS = 3600, 10
# The switch takes dead letters out of searches, so it waits while more than this share of the rows are.
_TOLERATED_DEAD_LETTERS = 0.01


def keep_up(db: Database, pipeline: Pipeline, must_stop: Callable[[], bool]) -> NextUpkeep:
    """Raises RowmillError if somebody must act before it can go on."""
    plan = pipeline.deployed
    with db.transaction() as tx:
        found = layout.read(tx, plan.target, plan.embedding.embedder)
        is_loading = tx.value(sql("is_loading"), id=pipeline.id)
    if found is None:
        return NextUpkeep(_IDLE_SECONDS)
    if is_loading:
        return NextUpkeep(_LOADING_SECONDS, is_awaited=found.next is not None)
    column = found.newest
    if found.next and not _is_complete(db, pipeline):
        return NextUpkeep(_LOADING_SECONDS, is_awaited=True)
    if plan.embedding.is_indexed and index.can_be_built(column) and not _has_index(db, plan.target, column, must_stop):
        return NextUpkeep(_EMPTY_SECONDS, is_awaited=found.next is not None)
    if found.next:
        db.retry_on_lock(lambda tx: _switch(tx, pipeline, column))
    return NextUpkeep(_IDLE_SECONDS if column.dimensions else _EMPTY_SECONDS)


def _has_index(db: Database, target: str, column: VectorColumn, must_stop: Callable[[], bool]) -> bool:
    try:
        return index.ensure(db, target, column, must_stop)
    except index.TimeLimitReached:
        raise RowmillError(
            f"building the index of {TableName.parse(target)} was cancelled;"
            " lift the statement_timeout of Rowmill's role, or create an HNSW index yourself"
        ) from None


def _is_complete(db: Database, pipeline: Pipeline) -> bool:
    plan = pipeline.deployed
    with db.transaction(bulk=True) as tx:
        statement = sql("without_new_vectors", target=plan.target, grain=grains.grain_of_row(plan, "target"))
        ((rows, dead, queued, left_out),) = tx.tuples(statement, id=pipeline.id)
    waits = f"searches stay with the earlier model, because {plan.embedding.embedder} has not embedded"
    if queued:
        return False
    if left_out:
        raise RowmillError(f"{waits} {counted(left_out)}; run `rowmill backfill start {pipeline.name}`")
    if dead > rows * _TOLERATED_DEAD_LETTERS:
        raise RowmillError(f"{waits} {counted(dead)}; requeue or discard their dead letters")
    return True


def _switch(tx: Transaction, pipeline: Pipeline, column: VectorColumn) -> None:
    target = pipeline.deployed.target
    # A deploy locks the pipeline before it changes the columns.
    pipelines.by_id(tx, pipeline.id, lock=True)
    found = layout.read(tx, target, column.model)
    if found is None or found.next != column:
        return
    try:
        columns.switch(tx, target, column)
    except psycopg.errors.DependentObjectsStillExist as error:
        raise RowmillError(
            f"{NEXT} is complete, and cannot take the place of embedding: {server_message(error)};"
            " drop what uses the column, and create it again after the switch"
        ) from None
