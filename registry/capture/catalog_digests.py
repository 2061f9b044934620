"""Digests of the catalog, which show whether a migration has touched what a pipeline reads or writes."""

from registry.capture import functions
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[functions.sql])


def out_of_date(tx: Transaction) -> list[int]:
    """The ids of the pipelines whose tables or dependencies have changed since they were last checked."""
    return tx.column(_digests_query("NOT is_restored"))


def is_current(tx: Transaction, pipeline: Pipeline) -> bool:
    """Whether this plan is still the deployed one, matches the catalog, and needs no new reconciling backfill."""
    revision = tx.value("SELECT revision FROM rowmill.pipelines WHERE id = %(id)s AND active", id=pipeline.id)
    return revision == pipeline.revision and not changed(tx, pipeline.id)


def changed(tx: Transaction, pipeline_id: int) -> list[tuple[int, str, str]]:
    """The pipeline's id with its current digests, or an empty list if they equal the stored digests."""
    return tx.tuples(_digests_query(f"id = {pipeline_id}"))


def _digests_query(which: str) -> str:
    pieces = {name: sql.script(name) for name in ("dependency_version", "application_objects")}
    return sql("digests", which=which, **pieces)
