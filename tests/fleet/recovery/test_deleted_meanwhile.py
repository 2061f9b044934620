"""A pipeline may be deleted before any statement of a report. The report says so, or leaves the pipeline out."""

from contextlib import contextmanager
from itertools import count

import psycopg
import pytest

from registry.db.database import Database
from registry.deployment.unreadable import UnreadableCheck
from registry.errors import NotFound
from registry.operations import diffing, doctor, listing, removal, status, trends, versions
from registry.queue import chains
from rowmill.metrics import exposition
from tests.harness.pipes import COLUMNS

pytestmark = pytest.mark.system


@pytest.fixture
def outcomes(site, monkeypatch):
    """Runs a report again and again, and deletes the pipeline before its first statement, its second, and so on."""
    execute = psycopg.Cursor.execute

    @contextmanager
    def deleting(pipe, before):
        statements, deleted = count(), []

        def delete_and_execute(cursor, *arguments, **options):
            is_of_the_report = cursor.connection.info.parameter_status("application_name") == "report"
            if is_of_the_report and next(statements) == before:
                deleted.append(removal.delete(site.db, "test", pipe.name))
            return execute(cursor, *arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(psycopg.Cursor, "execute", delete_and_execute)
            yield deleted

    def each_outcome(pipe, report):
        for before in count():
            pipe.apply()
            with deleting(pipe, before) as deleted:
                try:
                    outcome = report(db)
                except NotFound as error:
                    outcome = error
            if not deleted:
                return
            yield outcome

    with Database(site.settings.replacing(database_url=f"{site.url}?application_name=report", lease_seconds=60)) as db:
        yield lambda pipe, report: list(each_outcome(pipe, report))


def sql_pipeline(site, source=None):
    select = f"SELECT echo FROM {source}" if source else "SELECT 1 AS one"
    return site.flow(sql=f"CREATE OR REFRESH TABLE @t AS {select}")


@pytest.mark.parametrize("report", [status.status, listing.summary, versions.show, diffing.diff_saved])
@pytest.mark.parametrize("make", [lambda site: site.pipe(3), sql_pipeline], ids=["enrichment", "sql"])
def test_a_report_of_the_pipeline_says_that_it_has_been_deleted(site, outcomes, make, report):
    pipe = make(site)
    errors = [str(each) for each in outcomes(pipe, lambda db: report(db, pipe.name)) if isinstance(each, NotFound)]
    assert f"{pipe.name} has just been deleted" in errors


def check_declarations(db):
    with db.transaction() as tx:
        UnreadableCheck().run(tx)


@pytest.mark.parametrize("report", [status.statuses, listing.summaries, trends.series, exposition, check_declarations])
def test_work_on_all_pipelines_goes_on(site, outcomes, report):
    assert {isinstance(each, NotFound) for each in outcomes(site.pipe(3), report)} == {False}


def test_doctor_finds_no_fault(site, outcomes):
    reports = outcomes(sql_pipeline(site), doctor.examine)
    assert {finding.level for findings in reports for finding in findings} == {"ok", "warning"}


def test_a_chain_leaves_out_a_reader_of_written_columns(site, outcomes):
    def find_writers(db):
        with db.transaction() as tx:
            return chains.writers(tx)

    writer = site.pipe(3, columns=f"{COLUMNS}, echo text", write_back=["echo"])
    writer.apply()
    assert set(map(len, outcomes(sql_pipeline(site, writer.source), find_writers))) == {0}
