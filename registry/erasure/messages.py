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
    ((has_unfinished, has_memory, has_dashboard),) = tx.tuples(sql("kept_by_runs"), id=pipeline.id)
    if has_unfinished:
        report.remains(name, "the rows and the log of a run that has not finished; run `erase` again after it")
    if has_memory:
        report.remains(name, "what its steps remember of the last run, until the next run succeeds")
    if has_dashboard:
        report.remains(name, "its dashboard, until the next run")
    if pipeline.kind == "job":
        report.notes.append(f"Files, emails and webhooks that {name} has sent are out of Rowmill's reach.")
