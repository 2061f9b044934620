"""An exception in one pipeline's work ends no process, and costs no other pipeline anything."""

import pytest

from registry.errors import RowmillError
from registry.operations import control, trying
from tests.fleet.sql_transforms.test_cursors import SQL
from tests.harness import Site, until
from tests.harness.faults import FAULTY_ROWMILL, fault

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def faulty(servers, tmp_path_factory):
    with Site(servers, tmp_path_factory.mktemp("faulty")) as site:
        worker = site.spawn(*FAULTY_ROWMILL, "worker", "--processes", "1")
        site.await_heartbeats(worker, site.spawn(*FAULTY_ROWMILL, "beat"))
        yield site


@pytest.fixture
def bystander(faulty):
    """A pipeline whose paid calls are in flight for the whole test."""
    pipe = faulty.pipe(3)
    pipe.behave({"contains": "row", "fault": "hold"})
    pipe.apply()
    until(lambda: pipe.stats["held"] == 3)
    yield pipe
    assert [process.poll() for process in faulty.processes] == [None, None], faulty.log.read_text()[-3000:]
    pipe.release()
    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.status.schedule.last_error) == (3, None)
    assert "secret row text" not in faulty.log.read_text()


@pytest.mark.parametrize(
    ("place", "kind", "name"),
    [
        ("reading", "panic", "Panic"),
        ("writing", "error", "KeyError"),
        ("scanning", "error", "KeyError"),
        ("claiming", "stop", "RuntimeError"),
        ("dispatching", "error", "KeyError"),
        ("admitting", "exit", "SystemExit"),
        ("paging", "panic", "Panic"),
        ("calling", "panic", "Panic"),
    ],
)
def test_the_pipeline_reports_the_failure_and_catches_up_afterwards(faulty, bystander, place, kind, name):
    pipe = faulty.pipe(2)
    with fault(faulty, place, kind, pipe.name):
        pipe.apply()
        pipe.insert(1)
        assert f"a fault in Rowmill ({name})" in until(lambda: pipe.status.schedule.last_error)

    pipe.wait().assert_exact()
    assert (pipe.calls, pipe.letters) == (3, [])
    until(lambda: not faulty.value("SELECT count(*) FROM rowmill.reservations WHERE pipeline = %s", pipe.name))
    if place != "calling":
        assert pipe.status.spend_today.calls == 3, "what was reserved for calls that never began is released"


def test_a_failure_that_lasts_is_retried_with_pauses(faulty, bystander):
    pipe = faulty.pipe(2)
    with fault(faulty, "reading", "error", pipe.name):
        pipe.apply()
        first = until(lambda: pipe.status.schedule.last_error_at)
        later = until(lambda: (found := pipe.status.schedule).consecutive_failures >= 3 and found)
    assert (later.last_error_at - first).total_seconds() >= faulty.settings.probe_seconds
    pipe.wait().assert_exact()


@pytest.mark.parametrize("place", ["deciding", "parsing"])
def test_an_exception_over_one_row_makes_that_row_a_dead_letter(faulty, bystander, place):
    pipe = faulty.pipe(1)
    with fault(faulty, place, "error", pipe.name if place == "deciding" else "any"):
        pipe.run()
    assert ["a fault in Rowmill (KeyError)" in letter.error for letter in pipe.letters] == [True]
    assert pipe.calls == (1 if place == "parsing" else 0)


def test_an_exception_over_an_answer_in_a_batch_makes_that_row_a_dead_letter(faulty, bystander):
    pipe = faulty.pipe(1)
    pipe.apply(enable=False)
    with fault(faulty, "parsing", "error"):
        control.enable(pipe.db, "test", pipe.name, batch=True)
        pipe.wait()
    assert ["a fault in Rowmill (KeyError)" in letter.error for letter in pipe.letters] == [True]
    assert (pipe.calls, pipe.stats["batched"]) == (0, 1)


def test_an_exception_in_a_refresh_pauses_its_pipeline_until_it_passes(faulty, bystander):
    pipe = faulty.pipe(2, transform=SQL)
    with fault(faulty, "refreshing", "error", pipe.name), pytest.raises(RowmillError, match=r"paused: a fault in"):
        pipe.run()
    pipe.wait().assert_exact()


def test_an_exception_in_a_trial_ends_the_trial_with_the_reason(faulty, bystander):
    pipe = faulty.pipe(2)
    pipe.apply(enable=False)
    with fault(faulty, "reading", "error", pipe.name), pytest.raises(RowmillError, match="stopped: a fault in Rowmill"):
        trying.try_rows(faulty.db, "test", pipe.name)
