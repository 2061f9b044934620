"""Erasing the errors and logs that may quote a deleted row, and reporting what SQL pipelines and jobs still hold.

The row's text is gone, so nothing can be searched for it. Every such message of a pipeline that it reached is erased.
"""

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.erasure.queue_rows import ERASED_TEXT
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.runs import runs
from registry.state import pipeline_updates, progress
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

# In the order of the columns of the statement `kept_by_runs`.
_KEPT_BY_RUNS = [
    "the rows and the log of a run that has not finished; run `erase` again after it",
    "what its steps remember of the last run, until the next run succeeds",
    "its dashboard, until the next run",
    "logged changes, until they have started a run; run `erase` again after it",
    "whatever its stored models and reports have learned from the row, until those versions are deleted",
]


def erase_errors(tx: Transaction, reached: Reached, report: Erased) -> None:
    _erase_errors(tx, reached.pipeline, report)


def _erase_errors(tx: Transaction, pipeline: Pipeline, report: Erased) -> None:
    count = progress.replace_error(tx, pipeline.id, ERASED_TEXT)
    count += pipeline_updates.replace_row_failure(tx, pipeline.id, ERASED_TEXT)
    report.count(pipeline.name, "last errors", count)


def erase_of_runs(tx: Transaction, pipeline: Pipeline, report: Erased) -> None:
    """For a SQL pipeline or a job. Only a run can tell which rows of its tables came from the row."""
    assert pipeline.workflow
    name = pipeline.name
    report.count(name, "logs of runs", runs.blank_finished(tx, pipeline.id, ERASED_TEXT))
    _erase_errors(tx, pipeline, report)
    if tables := pipeline.workflow.writes:
        report.remains(
            name,
            f"{', '.join(tables)}, until a run replaces the rows (`rowmill run {name} --full-refresh`);"
            " a table that is appended to or merged into, or has KEEP ROWS, keeps them until you delete them",
        )
    (are_kept,) = tx.tuples(sql("kept_by_runs"), id=pipeline.id, name=name)
    for what, is_kept in zip(_KEPT_BY_RUNS, are_kept, strict=True):
        if is_kept:
            report.remains(name, what)
    if pipeline.kind == "job":
        report.notes.append(f"Files, emails and webhooks that {name} has sent are out of Rowmill's reach.")
