"""An estimate forecasts what distillation would save, and the status and the metrics show what it has saved."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from registry.errors import RowmillError
from registry.operations import control, estimating, versions
from rowmill.metrics import exposition
from tests.harness.pipes import ACTOR
from tests.harness.topics import TOLERANCE, topic_pipe

pytestmark = pytest.mark.system


def distillation_metrics(pipe):
    return {
        (sample.name, *(value for label, value in sample.labels.items() if label != "pipeline")): sample.value
        for family in text_string_to_metric_families(exposition(pipe.db))
        for sample in family.samples
        if sample.labels.get("pipeline") == pipe.name and sample.name.startswith(("rowmill_student", "rowmill_distil"))
    }


def test_without_answers_there_is_no_forecast_and_the_limit_counts_on_no_saving(fleet):
    pipe = topic_pipe(fleet, 1000, model="priced_topics0")
    pipe.apply(enable=False)
    found = pipe.estimate()
    assert (found.calls, found.distillation.savings, found.distillation.stored_answers) == (1000, [], 0)
    printed = fleet.cli("estimate", pipe.name).stdout
    assert "no forecast, since too few answers are stored: it needs 300, and found 0" in printed
    assert "without distillation, and so are the high end" in printed
    with pytest.raises(RowmillError, match="above --max-usd"):
        control.enable(pipe.db, ACTOR, pipe.name, max_usd=0.99 * found.usd.high)
    assert pipe.calls == 0


def test_a_forecast_from_tried_rows_is_near_the_saving_that_is_then_reported(fleet):
    pipe = topic_pipe(fleet, 3000, model="priced_topics1")
    pipe.apply(enable=False)
    fleet.cli("try", pipe.name, "--rows", "400", "--random", "--yes")
    found = pipe.estimate()
    savings = {saving.tolerance: saving for saving in found.distillation.savings}
    assert (list(savings), found.distillation.stored_answers, pipe.calls) == ([0.01, 0.02, 0.05, 0.1], 400, 400)
    assert savings[0.1].calls < savings[0.01].calls <= found.calls
    assert savings[TOLERANCE].usd + savings[TOLERANCE].usd_saved == pytest.approx(found.usd.expected)
    assert found.usd == estimating.estimate(pipe.db, pipe.name, forecast=False).usd

    pipe.run().await_phase("serving")
    assert pipe.calls - 400 == pytest.approx(savings[TOLERANCE].calls, abs=750)
    by_student, shown = len(pipe.by_student), fleet.json("status", pipe.name)["distillation"]
    assert (shown["student_share"], shown["calls_saved"]) == (by_student / 3000, by_student)
    assert shown["usd_saved"] == pytest.approx(pipe.status.spend_today.usd / pipe.calls * by_student, rel=0.1)
    printed = fleet.cli("status", pipe.name).stdout
    assert f"answered {by_student:,} of 3,000 rows" in printed
    assert "with 95% confidence" in printed
    metrics = distillation_metrics(pipe)
    assert metrics["rowmill_distilled_rows_total", "student"] == metrics["rowmill_student_saved_calls",] == by_student
    assert metrics["rowmill_student_agreement_ratio",] >= metrics["rowmill_student_agreement_bound_ratio",] > 0.9
    assert estimating.estimate(pipe.db, pipe.name, forecast=False).calls == 0, "a backfill keeps the student's rows"


def test_a_draft_that_adds_distill_is_forecast_from_the_targets_answers_even_after_an_edit_of_the_prompt(fleet):
    pipe = topic_pipe(fleet, 1500, transform={"distill": None}).run()
    assert (pipe.estimate().distillation, pipe.status.distillation, distillation_metrics(pipe)) == (None, None, {})

    versions.save(pipe.db, ACTOR, [pipe.edit(transform={"distill": {"tolerance": 0.08, "encoder": "none"}}).draft])
    printed = fleet.cli("estimate", pipe.name).stdout
    assert "for a new load of all rows, by tolerance, from 1,500 stored answers" in printed
    assert [line.split()[1] for line in printed.splitlines() if line.endswith("(declared)")] == ["0.08"]

    versions.save(pipe.db, ACTOR, [pipe.edit(transform={"prompt": "Name the topic: {{body}}"}).draft])
    found = pipe.estimate(stale=True)
    assert (found.calls, found.distillation.is_of_all_rows, found.distillation.stored_answers) == (1500, False, 1500)
    assert found.distillation.savings[-1].calls < pipe.calls == 1500
