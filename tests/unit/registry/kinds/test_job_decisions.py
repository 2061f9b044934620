"""Which of a job's steps run, are skipped or handle a failure."""

import pytest

from registry.kinds.job import decisions
from registry.kinds.job.decisions import Decision, JobState
from registry.kinds.job.steps import STEP_TYPES
from registry.runs.steps import Dataset, StepRecord

FIELDS = {
    "wait": {"duration": "1s"},
    "email": {"to": ["a@example.com"]},
    "webhook": {"endpoint": "pager"},
    "save": {"path": "rows.csv"},
    "merge": {},
}
RUN = Decision("run")
ENDED = Decision("skip", "the run ended first")
REVOKED = "its author's token was revoked"


def step(type_="wait", **fields):
    return STEP_TYPES[type_].parse({"name": "next", "type": type_} | FIELDS[type_] | fields)


def record(name, state="succeeded", *, rows=None, message=None, note=None, **figures):
    data = None if rows is None else Dataset("rowmill.data_1", rows, "digest")
    return StepRecord(name, "any", [], state, message, figures, [], None, None, data, note)


def job_state(*records, aborted=None):
    return JobState({each.name: each for each in records}, aborted)


def decide(step, *earlier, state="queued", aborted=None, revocation=None):
    return decisions.decide(step, job_state(*earlier, record(step.name, state), aborted=aborted), revocation)


def skip(reason):
    return Decision("skip", reason)


@pytest.mark.parametrize(
    ("when", "earlier", "expected"),
    [
        (None, "succeeded", RUN),
        (None, "with_warnings", RUN),
        (None, "skipped", RUN),
        (None, "failed", skip("load failed")),
        ("failed", "succeeded", skip("nothing has failed")),
        ("failed", "failed", RUN),
        ("always", "succeeded", RUN),
        ("always", "failed", RUN),
    ],
)
def test_when_depends_on_whether_any_step_has_failed(when, earlier, expected):
    assert decide(step(when=when), record("load", earlier)) == expected


def test_a_webhook_runs_only_after_a_failure_by_default():
    assert decide(step("webhook"), record("load")) == skip("nothing has failed")
    assert decide(step("webhook"), record("load", "failed")) == RUN


@pytest.mark.parametrize(
    ("wanted", "earlier", "expected"),
    [
        ("succeeded", record("load", "with_warnings"), RUN),
        ("succeeded", record("load", "failed"), skip("load failed")),
        ("succeeded", record("load", "skipped"), skip("load was skipped")),
        ("failed", record("load", "failed"), RUN),
        ("failed", record("load", "with_warnings"), skip("load succeeded")),
        ("always", record("load", "skipped"), RUN),
        ("yes", record("load", answer="yes"), RUN),
        ("yes", record("load", answer="no"), skip("load answered no")),
        ("no", record("load", "failed"), skip("load failed")),
    ],
)
def test_depends_on_needs_the_named_outcome(wanted, earlier, expected):
    assert decide(step(depends_on={"load": wanted}), earlier) == expected


def test_depends_on_ignores_the_failures_of_other_steps_unless_when_is_given():
    earlier = record("load"), record("other", "failed")
    assert decide(step(depends_on="load"), *earlier) == RUN
    assert decide(step(depends_on="load", when="succeeded"), *earlier) == skip("other failed")


@pytest.mark.parametrize(
    ("type_", "rows", "expected"),
    [
        ("save", None, skip("load gave no rows")),
        ("save", 0, RUN),
        ("email", 0, skip("load gave no rows")),
        ("email", 1, RUN),
    ],
)
def test_a_missing_input_skips_any_step_and_an_empty_input_skips_a_report(type_, rows, expected):
    assert decide(step(type_, input="load"), record("load", rows=rows)) == expected


def test_only_the_path_that_a_branch_took_runs_and_a_merge_needs_any_one_input():
    branch = record("fork", rows=3, answer="yes")
    assert decide(step("save", input="fork.yes"), branch) == RUN
    assert decide(step("save", input="fork.no"), branch) == skip("branch not taken")
    assert decide(step("merge", inputs=["fork.no", "fork.yes"]), branch) == RUN
    assert decide(step("merge", inputs=["load", "fork.no"]), branch, record("load")) == skip("load gave no rows")


def test_a_step_is_skipped_when_its_source_repeats_rows_that_it_has_appended():
    source = record("load", rows=3, note={"unchanged_for": ["next"]})
    assert decide(step("save", input="load"), source) == skip("it has had these rows")


@pytest.mark.parametrize(
    ("later", "after_success", "after_failure"),
    [
        (step(when="always"), ENDED, ENDED),
        (step(when="failed"), ENDED, RUN),
        (step("email"), ENDED, ENDED),
        (step("email", when="always"), ENDED, RUN),
    ],
)
def test_after_a_stop_only_a_failure_is_handled(later, after_success, after_failure):
    assert decide(later, record("halt", stops=True)) == after_success
    assert decide(later, record("halt", "failed", stops=True)) == after_failure


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (step(when="always"), ENDED),
        (step(when="failed"), RUN),
        (step("email"), skip("the run failed")),
        (step("email", depends_on="load"), RUN),
        (step("webhook"), RUN),
    ],
)
def test_after_an_abort_only_handlers_and_reports_are_considered(later, expected):
    assert decide(later, record("load"), aborted="it passed its limit") == expected


def test_a_resumed_step_is_not_checked_again():
    assert decide(step(), record("load", "failed"), state="running", aborted="it passed its limit") == RUN


def test_a_revoked_author_aborts_the_run_which_may_then_only_report():
    assert decide(step(), revocation=REVOKED) == Decision("abort", REVOKED)
    revoked = {"aborted": REVOKED, "revocation": REVOKED}
    assert decide(step("webhook"), **revoked) == RUN
    assert decide(step(when="failed"), **revoked) == skip(REVOKED)
    assert decide(step(when="failed"), state="running", **revoked) == Decision("fail", REVOKED)


def test_failure_reports_and_all_steps_of_an_aborted_run_get_their_own_limits():
    assert decisions.has_own_limits(step("webhook"), job_state())
    assert not decisions.has_own_limits(step(when="failed"), job_state())
    assert decisions.has_own_limits(step(when="failed"), job_state(aborted="it passed its limit"))


def test_an_aborted_run_is_resumed_only_for_a_queued_handler():
    assert decisions.must_handle_abort([step("webhook")], job_state())
    assert not decisions.must_handle_abort([step("webhook")], job_state(record("next", "failed")))
    assert not decisions.must_handle_abort([step()], job_state(record("next", "queued")))


def test_a_second_abort_resumes_the_run_only_if_it_ends_a_step():
    handlers, queued = [step("webhook")], record("next", "queued")
    assert decisions.must_handle_abort(handlers, job_state(record("mail", "running"), queued, aborted="crashed"))
    assert not decisions.must_handle_abort(handlers, job_state(record("mail", "failed"), queued, aborted="crashed"))


def test_a_run_ends_with_its_worst_result():
    warned, failed = record("check", "with_warnings", message="odd"), record("load", "failed", message="broken")
    stopped = record("halt", message="nothing to do", stops=True)
    assert decisions.outcome(job_state(record("load")))[:2] == ("succeeded", None)
    assert decisions.outcome(job_state(stopped))[:2] == ("succeeded", "nothing to do")
    assert decisions.outcome(job_state(warned, stopped))[:2] == ("with_warnings", "check: odd")
    assert decisions.outcome(job_state(warned, failed))[:2] == ("failed", "load: broken")
    assert decisions.outcome(job_state(failed, aborted="crashed"))[:2] == ("failed", "crashed")
