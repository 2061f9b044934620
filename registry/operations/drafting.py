"""Help with writing a SQL pipeline or a job: its graph, its problems, and a SQL pipeline's first rows."""

from typing import Any

from registry.db.database import Database
from registry.db.retries import restarts_after_giving_way
from registry.errors import Invalid, invalid_declaration
from registry.kinds import registered
from registry.kinds.outlines import Outline, Sample
from registry.operations.running import RunValues
from registry.state import pipelines


def outline(db: Database, written: dict[str, Any]) -> Outline:
    """Return the graph and the problems of a SQL pipeline or a job, which need not be saved. No row is read."""
    try:
        kind = registered.kind_of(written)
        return kind.outline(db, kind.parse(written))
    except Invalid as invalid:
        return Outline(list(map(str, invalid.problems)), [], [])


@restarts_after_giving_way
def sample(
    db: Database,
    name: str,
    *,
    only: str | None = None,
    values: RunValues | None = None,
    written: dict[str, Any] | None = None,
) -> list[Sample]:
    """Return the first 50 rows of each table or stage of a SQL pipeline. Nothing is written.

    `only` names one table, stage or file. The working version is used, unless `written` gives a declaration.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        written = written or pipelines.version(tx, pipeline, pipeline.working_generation)
    try:
        kind = registered.kind_of(written)
        return kind.sample(db, name, kind.parse(written), only, values or {})
    except Invalid as invalid:
        raise invalid_declaration(name, invalid, "fix the declaration before previewing") from None
