"""The HNSW index of a vector column, which is built without blocking the target's readers or writers."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

from msgspec import Struct
from psycopg.errors import QueryCanceled

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.statements import Statements
from registry.transforms.embedding.layout import VectorColumn

sql = Statements(__file__)

# The most dimensions that pgvector indexes in 32-bit floats, and in 16-bit floats.
_MAX_DIMENSIONS, _MAX_HALF_DIMENSIONS = 2000, 4000
_PREFIX = "rowmill_hnsw_"
_WATCH_SECONDS = 0.05


class _Index(Struct):
    name: str
    is_valid: bool


def compared_type(column: VectorColumn) -> str:
    """The type in which a pgvector column is indexed. A search must compare in it too, or the index is not used."""
    if _MAX_DIMENSIONS < (column.dimensions or 0) <= _MAX_HALF_DIMENSIONS and column.has_half_precision:
        return f"{column.pgvector_schema}.halfvec({column.dimensions})"
    return column.type


def compared_value(column: VectorColumn) -> str:
    type_ = compared_type(column)
    return column.name if column.is_sized and type_ == column.type else f"({column.name}::{type_})"


def can_be_built(column: VectorColumn) -> bool:
    most = _MAX_HALF_DIMENSIONS if column.has_half_precision else _MAX_DIMENSIONS
    return bool(column.pgvector_schema and column.dimensions and column.dimensions <= most)


def _indexes(tx: Transaction, target: str, column: VectorColumn) -> list[_Index]:
    return tx.all(_Index, sql("indexes"), target=target, column=column.name)


def ensure(db: Database, target: str, column: VectorColumn, must_stop: Callable[[], bool]) -> bool:
    """Build the index unless the column has one, which may be somebody else's. Return whether it has one now."""
    with db.transaction() as tx:
        indexes = _indexes(tx, target, column)
        # The server goes on with a build whose worker has died.
        is_being_built = tx.value(sql("is_being_built"), target=target)
    if any(index.is_valid for index in indexes):
        return True
    if is_being_built:
        return False
    type_name = "vector" if compared_type(column) == column.type else "halfvec"
    name = f"{_PREFIX}{uuid4().hex[:16]}"
    statements = [f"DROP INDEX CONCURRENTLY IF EXISTS {index.name}" for index in indexes if _PREFIX in index.name]
    statements.append(
        f"CREATE INDEX CONCURRENTLY {name} ON {target}"
        f" USING hnsw ({compared_value(column)} {column.pgvector_schema}.{type_name}_cosine_ops)"
    )
    with suppress(QueryCanceled):
        _run_giving_way(db, target, statements, must_stop)
        return True
    return False


def _run_giving_way(db: Database, target: str, statements: list[str], must_stop: Callable[[], bool]) -> None:
    """Run the statements outside a transaction. Cancel them if a migration waits, or reads would queue behind that."""
    with db.connection() as connection, ThreadPoolExecutor(1, "index") as thread:
        build = thread.submit(lambda: [connection.execute(statement) for statement in statements])
        was_cancelled = False
        try:
            while not build.done():
                time.sleep(_WATCH_SECONDS)
                with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                    is_in_the_way = tx.value(sql("is_in_the_way"), target=target)
                if is_in_the_way or must_stop():
                    was_cancelled = True
                    connection.cancel_safe()
        finally:
            if not build.done():
                connection.cancel_safe()
        if isinstance(build.exception(), QueryCanceled) and not was_cancelled:
            raise TimeLimitReached
        build.result()


class TimeLimitReached(Exception):
    """The server cancelled the build, most likely by the role's `statement_timeout`."""
