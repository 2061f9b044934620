"""The query results that jobs store for the console. This module is the only writer of `rowmill.dashboards`."""

from collections.abc import Mapping, Sequence
from typing import Any

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


def owner_of(tx: Transaction, name: str) -> str | None:
    """The name of the job that refreshes the dashboard."""
    job: str | None = tx.value(sql("owner"), name=name)
    return job


def store(tx: Transaction, name: str, pipeline_id: int, panels: Sequence[Mapping[str, Any]]) -> None:
    """Replace the dashboard's panels, unless the dashboard belongs to another job."""
    tx.run(sql("store"), name=name, pipeline_id=pipeline_id, panels=as_json(panels))


def note_failure(tx: Transaction, name: str, pipeline_id: int, failure: str) -> None:
    """Record why a refresh has failed, until the next one succeeds."""
    tx.run(sql("note_failure"), name=name, pipeline_id=pipeline_id, failure=failure)
