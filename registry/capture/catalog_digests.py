"""Digests of the catalog, which show whether a migration has touched what a pipeline reads or writes."""

from collections.abc import Sequence

from msgspec import Struct

from registry.capture import functions
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[functions.sql])


class Digests(Struct, frozen=True):
    contract: str | None
    storage: str | None
    # The highest OID among the pipeline's tables and their partitions.
    newest_table_id: int | None


def out_of_date(tx: Transaction) -> list[int]:
    """The ids of the pipelines whose tables or dependencies have changed since they were last checked."""
    return tx.column(_digests_query("NOT is_restored"))


def is_current(tx: Transaction, pipeline: Pipeline) -> bool:
    """Whether this plan is still the deployed one, matches the catalog, and needs no new reconciling backfill."""
    revision = tx.value("SELECT revision FROM rowmill.pipelines WHERE id = %(id)s AND active", id=pipeline.id)
    return revision == pipeline.revision and not changed(tx, pipeline.id)


def changed(tx: Transaction, pipeline_id: int, *, left_out: Sequence[int] = ()) -> Digests | None:
    """The pipeline's current digests, or None if they equal the stored ones. `left_out` are the OIDs of partitions."""
    return tx.first(Digests, _digests_query(f"id = {pipeline_id}", left_out))


def added_empty_partitions(tx: Transaction, pipeline: Pipeline, current: Digests) -> list[int]:
    """The OIDs of new partitions that never held a row, if nothing else has changed the storage digest."""
    unused: list[int] = tx.column(sql("unused_partitions"), id=pipeline.id) if pipeline.storage_digest else []
    if not unused:
        return []
    without_them = changed(tx, pipeline.id, left_out=unused)
    is_all = without_them is None or without_them.storage == pipeline.storage_digest
    # The catalog may have changed between these statements, and the caller will store `current`.
    return unused if is_all and changed(tx, pipeline.id) == current else []


def _digests_query(which: str, left_out: Sequence[int] = ()) -> str:
    pieces = {name: sql.script(name) for name in ("dependency_version", "application_objects")}
    return sql("digests", which=which, left_out=f"ARRAY[{comma_separated(map(str, left_out))}]::oid[]", **pieces)
