"""`eval` scores versions against true values, and `try` and `preview` take the rows that they are told to."""

import json
import random

import pytest
from sklearn import metrics as reference

from registry.errors import RowmillError
from registry.operations import correcting, evaluating, preview, trying, versions
from registry.operations.evaluating import EvaluationOptions
from registry.operations.row_choices import RowChoice
from rowmill import Client

COLUMNS = "id bigint PRIMARY KEY, body text, label text, stars numeric"
LABELS = ["billing", "bug", "other"]
TRANSFORM = {"prompt": "{{body}}", "outputs": [{"column": "echo", "values": LABELS}]}
TRUTH = {"echo": "label"}


def labelled(make, rows, accuracy=0.8):
    """A source whose text tells the simulated model what to answer. That is the true label for this share of rows."""
    pipe, draw = make(columns=COLUMNS, transform=TRANSFORM), random.Random(1)
    truths = draw.choices(LABELS, [70, 28, 2], k=rows)
    said = [truth if draw.random() < accuracy else LABELS[LABELS.index(truth) - 1] for truth in truths]
    pipe.sql(
        "INSERT INTO {source} (id, body, label) SELECT id, 'say ' || said || ' ' || id, label"
        " FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS given (said, label, id)",
        said,
        truths,
    )
    pipe.behave(answers=[{"contains": f"say {label}", "fields": {"echo": label}} for label in LABELS])
    return pipe, truths, said


def evaluate(pipe, truth=TRUTH, **options):
    return evaluating.evaluate(pipe.db, "test", pipe.name, EvaluationOptions(truth, **options))


def test_scores_equal_scikit_learn_s_and_are_paid_once_and_kept(priced):
    pipe, truths, said = labelled(priced, 200)
    pipe.sql("UPDATE {source} SET label = ' ' || upper(label) WHERE id < 20")
    pipe.sql("INSERT INTO {source} (id, body, label) VALUES (998, 'a', NULL), (999, 'b', ' ')")
    pipe.apply(enable=False)
    assert (evaluate(pipe, dry_run=True).variants[0].price.calls, pipe.calls) == (200, 0)

    evaluation = evaluate(pipe)
    (variant,), (output,) = evaluation.variants, evaluation.variants[0].outputs
    assert (evaluation.rows, variant.name, variant.generation) == (200, "deployed", 1)
    assert variant.accuracy == reference.accuracy_score(truths, said)
    assert [label.recall for label in output.labels] == pytest.approx(
        reference.recall_score(truths, said, average=None)
    )
    commonest = output.confusions[0]
    assert all(
        (truths[key - 1], said[key - 1]) == (commonest.truth, commonest.answer) for key in commonest.example_keys
    )
    assert (variant.usd, variant.usd_per_1000_rows) == pytest.approx((pipe.bill(), pipe.bill() * 5), rel=1e-3)

    (again,) = evaluate(pipe).variants
    assert (again.usd, again.price.calls, again.accuracy, pipe.calls) == (0, 0, variant.accuracy, 200)
    assert (again.usd_per_1000_rows, pipe.written) == (variant.usd_per_1000_rows, {})
    kept = evaluating.past(pipe.db, pipe.name)
    assert [(each.generation, each.accuracy) for each in kept] == [(1, variant.accuracy)] * 2
    assert kept[0].outputs[0].confusions[0].example_keys == []


@pytest.mark.system
def test_the_sample_has_each_label_s_share_and_its_interval_covers_the_truth(fleet):
    pipe, truths, said = labelled(fleet.pipe, 3000)
    pipe.run()
    accuracy, covered, accuracies = reference.accuracy_score(truths, said), 0, set()
    for seed in range(40):
        (variant,) = evaluate(pipe, rows=150, seed=seed).variants
        covered += variant.interval.low <= accuracy <= variant.interval.high
        accuracies.add(variant.accuracy)
        assert all(abs(each.support - truths.count(each.label) / 20) <= 1 for each in variant.outputs[0].labels)
    assert covered >= 35 and len(accuracies) > 5
    assert pipe.calls == 3000


@pytest.mark.system
def test_a_draft_and_a_file_are_compared_and_gated_from_the_command_line(fleet):
    pipe, _, _ = labelled(fleet.pipe, 200, accuracy=0.95)
    pipe.run()
    good = json.dumps(pipe.declaration).replace("{{body}}", "Label: {{body}}")
    (fleet.folder / "good.json").write_text(good)
    pipe.edit(transform={"prompt": "say billing, not {{id}}"})
    (fleet.folder / "bad.json").write_text(json.dumps(pipe.declaration))
    versions.save(pipe.db, "test", [pipe.draft])
    gate = ["--truth", "echo=label", "--min-accuracy", "0.9"]

    assert "draft: its accuracy of" in fleet.cli("eval", pipe.name, *gate, code=1).stderr
    result = fleet.json("eval", pipe.name, *gate, "--against", "good.json")
    assert [variant["name"] for variant in result["variants"]] == ["deployed", "draft", "good.json"]
    assert [each["is_significant"] for each in result["comparisons"]] == [True, False, True]

    assert "below the minimum of 90.0%" in fleet.cli("apply", "bad.json", *gate, code=1).stderr
    assert pipe.status.generation == 1
    assert "its accuracy is" in fleet.cli("apply", "good.json", *gate).stdout
    assert fleet.json("evals", pipe.name)[0]["generation"] == pipe.status.generation == 3
    assert "applied" in fleet.cli("evals", pipe.name).stdout
    assert "none of these pipelines" in fleet.cli("apply", "good.json", "--truth", "x=label", *gate[2:], code=1).stderr
    (fleet.folder / "new.json").write_text(good.replace(pipe.target, "other").replace(f'"{pipe.name}"', '"new"'))
    fleet.cli("apply", "new.json", *gate)


@pytest.mark.system
def test_the_truth_may_be_a_lookup_or_the_corrections_and_a_reviewer_may_evaluate(fleet):
    pipe, _, _ = labelled(fleet.pipe, 30, accuracy=1)
    pipe.sql(f"CREATE TABLE {pipe.name}_gold AS SELECT id, label AS gold FROM {{source}} WHERE id <= 10")
    pipe.sql(f"ALTER TABLE {pipe.name}_gold ADD PRIMARY KEY (id)")
    pipe.edit(lookups={"checked": {"table": f"{pipe.name}_gold", "on": {"id": "id"}}})
    pipe.run()
    with pytest.raises(RowmillError, match="has no corrections"):
        evaluate(pipe, None)
    correcting.correct(pipe.db, "test", pipe.name, 1, {"echo": "other" if pipe.written[1] != "other" else "bug"})
    correcting.correct(pipe.db, "test", pipe.name, 2, {"echo": pipe.written[2]})

    with Client(fleet.address, fleet.token("reviewer")) as reviewer:
        by_lookup = reviewer.evaluate(pipe.name, truth={"echo": "checked.gold"})
        by_corrections = reviewer.evaluate(pipe.name)
        with pytest.raises(Exception, match="admin"):
            reviewer.evaluate_against(pipe.name, {"other": pipe.declaration})
        assert "say " not in str(reviewer.evaluate(pipe.name, truth={"echo": "body"}))
    assert (by_lookup.rows, by_lookup.variants[0].accuracy) == (10, 1)
    assert (by_corrections.rows, by_corrections.variants[0].accuracy) == (2, 0.5) and by_corrections.notes


@pytest.mark.system
def test_numbers_get_their_error_a_failed_row_is_wrong_and_budgets_hold(fleet):
    outputs = [{"column": "echo", "type": "integer"}]
    pipe = fleet.pipe(columns=COLUMNS, transform={"outputs": outputs}, budget={"calls": 6})
    pipe.sql("INSERT INTO {source} (id, body, stars) VALUES (1, 'a', 4.0), (2, 'b', 2), (3, 'c', 5), (4, 'bad', 4)")
    pipe.behave({"contains": "bad", "fault": "refusal"}, answers=[{"fields": {"echo": 4}}])
    pipe.apply(enable=False)
    (variant,) = evaluate(pipe, {"echo": "stars"}).variants
    assert (variant.accuracy, variant.failed, variant.outputs[0].errors.mean_absolute) == (0.25, 1, 1)

    pipe.sql("UPDATE {source} SET body = 'new ' || id")
    with pytest.raises(RowmillError, match="budget"):
        evaluate(pipe, {"echo": "stars"})
    assert pipe.calls <= 6
    for truth, cause in [({"eco": "stars"}, "did you mean 'echo'"), ({"echo": "star"}, "did you mean 'stars'")]:
        with pytest.raises(RowmillError, match=cause):
            evaluate(pipe, truth)


def test_try_and_preview_take_chosen_filtered_or_random_rows(priced):
    pipe = priced(100)
    pipe.apply(enable=False)

    def tried(**choice):
        report = trying.try_rows(pipe.db, "test", pipe.name, 5, choice=RowChoice(**choice))
        shown = preview.preview(pipe.db, pipe.name, RowChoice(**choice))
        assert {row["id"] for row in shown.rows} == {row.key for row in report.rows}
        return report

    by_key = tried(keys=["7", "3"])
    assert [row.key for row in by_key.rows] == [7, 3] and by_key.usd == pytest.approx(pipe.bill(), rel=1e-3)
    assert [row.key for row in tried(where="body LIKE '%2' AND id < 30").rows] == [22, 12, 2]
    draws = [[row.key for row in tried(random=True, seed=seed).rows] for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2] and min(draws[0]) < 90
    for choice, cause in [
        ({"keys": ["101"]}, "no row with the key '101'"),
        ({"where": "bdy = 'x'"}, "where: .*'body'"),
    ]:
        with pytest.raises(RowmillError, match=cause):
            tried(**choice)


@pytest.mark.system
def test_a_group_is_chosen_by_any_member_and_evaluated_whole(fleet):
    trigger = {"kind": "group", "group_by": "stars", "ready_when": {"idle": "1s"}}
    transform = TRANSFORM | {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}
    pipe = fleet.pipe(columns=COLUMNS, trigger=trigger, transform=transform)
    pipe.sql(
        "INSERT INTO {source} SELECT n, 'text ' || n, CASE WHEN n < 4 THEN 'bug' END, n / 3"
        " FROM generate_series(0, 8) n"
    )
    pipe.behave(answers=[{"fields": {"echo": "bug"}}])
    pipe.apply(enable=False)
    shown = preview.preview(pipe.db, pipe.name, RowChoice(where="id = 4"))
    assert sorted(row["text"] for row in shown.rows) == ["text 3", "text 4", "text 5"]
    evaluation = evaluate(pipe)
    assert (evaluation.rows, evaluation.variants[0].accuracy) == (2, 1)


@pytest.mark.system
def test_rows_are_chosen_through_the_api_too(fleet, client):
    pipe = fleet.pipe(10)
    pipe.apply(enable=False)
    assert [row["id"] for row in client.preview(pipe.name, keys=["2", "4"]).rows] == [4, 2]
    assert [row.key for row in client.try_rows(pipe.name, where="id = 3").rows] == [3]
    assert len(client.preview(pipe.name).rows) == 5
