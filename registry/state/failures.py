"""Recording a failure in one pipeline's work, so that the process can go on with the other pipelines."""

import logging

import psycopg

from registry.db.database import Database
from registry.db.errors import (
    DATABASE_ERRORS,
    is_lock_timeout,
    is_outage,
    loggable,
)
from registry.errors import RowmillError
from registry.state import progress

log = logging.getLogger(__name__)


def is_expected(error: BaseException) -> bool:
    """Whether the error comes from the database or is meant for users, as opposed to a bug in Rowmill."""
    return isinstance(error, psycopg.Error | RowmillError)


def describe(error: BaseException) -> str:
    """Describe the failure without quoting a row."""
    if is_expected(error):
        return loggable(error)
    return f"a fault in Rowmill ({type(error).__name__}); the log has the details"


def write_to_log(pipeline_id: int | None, step: str, error: BaseException) -> None:
    fields = {"pipeline_id": pipeline_id, "error": loggable(error)}
    if is_expected(error):
        log.warning(f"{step} failed", extra=fields)
    else:
        log.error(f"{step} failed", extra=fields, exc_info=error)


def record(db: Database, pipeline_id: int | None, step: str, error: BaseException) -> None:
    """Log the failure, and store it as the pipeline's last error if PostgreSQL can be reached.

    A lock timeout is ignored, because giving way to another session is routine and the work is offered again.
    """
    if is_lock_timeout(error):
        return
    write_to_log(pipeline_id, step, error)
    if pipeline_id is None or is_outage(error):
        return
    try:
        with db.transaction() as tx:
            progress.note_error(tx, pipeline_id, f"{step}: {describe(error)}")
    except DATABASE_ERRORS as refusal:
        log.debug("cannot store the last error", extra={"pipeline_id": pipeline_id, "error": loggable(refusal)})
