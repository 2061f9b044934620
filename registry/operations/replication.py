"""What `doctor` says about logical replication's publications."""

from collections.abc import Iterator
from typing import Literal

from registry.db import publications, schema
from registry.db.database import Transaction
from registry.db.publications import Publication, PublishedTable
from registry.db.statements import comma_separated
from registry.settings.model import Settings

Level = Literal["ok", "warning", "error"]

_WRITTEN_TABLES = """
SELECT target FROM rowmill.pipelines WHERE target IS NOT NULL
UNION SELECT unnest(child_tables) FROM rowmill.pipelines
UNION SELECT o.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline
"""


def examine_publications(tx: Transaction, settings: Settings) -> Iterator[tuple[str, Level, str]]:
    """Yield the subject, level and message of each finding on publications. Works before `migrate` too."""
    if not (all_publications := publications.every(tx)):
        return
    written = tx.column(_WRITTEN_TABLES) if schema.stored_version(tx) else []
    published = publications.having(tx, [*written, "rowmill.pipelines"])
    includes_rowmill = False
    for publication in all_publications:
        subject = f"publication {publication.name}"
        tables = [entry for entry in published if entry.publication == publication.name]
        for table in (entry.table for entry in tables if entry.lacks_replica_identity):
            fix = f"give it a primary key, or run ALTER TABLE {table} REPLICA IDENTITY FULL"
            yield subject, "error", f"{table} has no replica identity, so Rowmill cannot change its rows; {fix}"
        if finding := _coverage(publication, tables, settings):
            includes_rowmill = True
            yield subject, *finding
    if includes_rowmill and (slots := publications.idle_slots(tx)):
        advice = "if its subscriber has stopped at a table or a column that it lacks, its log names that; add it there"
        yield "replication", "warning", f"nobody reads from the slot {comma_separated(slots)}; {advice}"


def _coverage(publication: Publication, tables: list[PublishedTable], settings: Settings) -> tuple[Level, str] | None:
    """Describe which of Rowmill's tables the publication includes, or would include. None if there are none."""
    if publication.has_all_tables:
        coverage = "all tables, and so Rowmill's too"
    elif schemas := [
        entry for entry in publication.schemas if entry in {"rowmill", "public", *(t.schema for t in tables)}
    ]:
        coverage = f"every table in {comma_separated(schemas)}"
    elif tables:
        return (
            "ok",
            f"it has {comma_separated(entry.table for entry in tables)}; add a new column to each subscriber first",
        )
    else:
        return None
    if publication.name in settings.accept_new_tables:
        return "ok", f"it has {coverage}, and accept_new_tables says that its consumer accepts new ones"
    return "warning", (
        f"it has {coverage}. A subscriber stops at a table that it lacks, so Rowmill refuses to add one;"
        " publish tables by name, or list it in accept_new_tables if its consumer accepts new tables"
    )
