"""Jobs that train, evaluate, gate and predict, on a real fleet."""

import json

import numpy as np
import pytest

from registry.errors import RowmillError
from registry.learning import artifacts, extra
from tests.harness import states, step
from tests.harness.training import CUSTOMERS, GATE, READ, SCORE, SPLIT, TRAIN, keep, load, log_of, png

SERVED = [
    {"name": "served", "type": "use_model", "model": "@churn", "optional": True},
    {"name": "before", "type": "evaluate", "input": "parts", "model": "served"},
]
SHIP = {"name": "ship", "type": "query", "sql": "SELECT 1 AS shipped", "depends_on": "good"}


def files_of(job, reference):
    with job.db.transaction() as tx:
        return artifacts.files(tx, artifacts.named(tx, job.fill(reference)))


def approved(job):
    statement = "SELECT version FROM rowmill.artifacts WHERE name = '@churn' AND approved_at IS NOT NULL ORDER BY 1"
    return [version for (version,) in job.sql(statement)]


def test_a_model_is_trained_evaluated_and_approved(fleet, client):
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE, GATE, SHIP]).apply()
    run = job.run()
    assert (step(run, "score").figures["accuracy"], states(run)["ship"]) == (1, "succeeded")
    model = client.show_model(job.fill("@churn"))
    assert (model.version, model.approved_by, model.metrics["accuracy"]) == (1, f"job:{job.name}", 1)
    assert model.record["inputs"] == {"age": "number", "plan": "category", "notes": "text"}
    assert model.record["data"]["rows"] == step(run, "parts").figures["train_rows"]
    assert "scikit-learn" in model.record["libraries"]


@pytest.mark.system
def test_a_worse_model_is_gated_and_the_approved_one_stays(fleet):
    told = {"name": "told", "type": "query", "sql": "SELECT 1 AS told", "depends_on": {"good": "no"}}
    rest = [SCORE, *SERVED, GATE | {"baseline": "before"}, SHIP, told]
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, *rest]).apply()
    assert "no model to compare with yet" in log_of(job.run(), "good")
    job.edit(steps=[READ, SPLIT, TRAIN | {"features": ["age"]}, *rest]).apply()
    parent = job.beside("parent", steps=[{"name": "good", "type": "job", "job": "@main"}, SHIP]).apply()
    follower = job.beside("follower", trigger={"kind": "after", "job": "@main"}, steps=[READ]).apply()
    output = fleet.cli("run", parent.name, "--wait").stdout
    assert " is gated in " in output
    run = job.ended(job.runs[0].id, "gated")
    assert "@2 is rejected: accuracy >= baseline fails" in run.message
    assert [states(run)[name] for name in ("good", "ship", "told")] == ["succeeded", "skipped", "succeeded"]
    assert step(run, "ship").message == "withheld by good"
    assert states(parent.ended(parent.runs[0].id, "gated"))["ship"] == "skipped"
    assert (approved(job), follower.runs) == ([1], [])


@pytest.mark.system
def test_a_model_with_two_gates_is_approved_only_by_both(fleet):
    strict = GATE | {"name": "strict", "conditions": ["no_such_metric > 0"]}
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE, GATE, strict, GATE | {"name": "last"}]).apply()
    assert "has no metric no_such_metric" in job.run("gated").message
    assert approved(job) == []


def check(value):
    return {"name": "big", "type": "check", "of": "rows.rows", "comparison": "more_than", "value": value}


BROKEN = {"name": "broken", "type": "query", "sql": "SELECT 1 / 0 AS nothing"}
LAST = GATE | {"name": "last"}


@pytest.mark.system
def test_a_gate_on_a_path_that_is_not_taken_does_not_hold_the_approval_back(fleet):
    steps = [READ, SPLIT, TRAIN, SCORE, GATE, check("1000"), LAST | {"depends_on": {"big": "yes"}}]
    job = fleet.flow(CUSTOMERS, steps=steps).apply()
    assert step(job.run(), "last").message == f"big answered no; {job.fill('@churn')}@1 is approved without this gate"
    assert approved(job) == [1]


@pytest.mark.system
@pytest.mark.parametrize(
    ("steps", "state", "said"),
    [
        ([GATE, BROKEN, LAST], "failed", "@1 is not approved"),
        ([BROKEN, GATE, LAST | {"when": "always"}], "failed", "passes, but needs good too"),
        (
            [GATE, check("1"), {"name": "end", "type": "stop", "depends_on": {"big": "yes"}}, LAST],
            "with_warnings",
            "@1 is not approved",
        ),
    ],
)
def test_a_gate_that_is_skipped_for_another_reason_leaves_the_model_unapproved(fleet, steps, state, said):
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE, *steps]).apply()
    run = job.run(state)
    assert (step(run, "last").message.endswith(said), approved(job)) == (True, [])
    assert state == "failed" or run.message.endswith(said)


@pytest.mark.system
@pytest.mark.parametrize("name", ["digits", "diabetes"])
def test_the_metrics_are_those_of_a_plain_script(fleet, name):
    from sklearn import datasets, ensemble, linear_model, metrics, pipeline, preprocessing

    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "digits":
        fields = {"algorithm": "random_forest", "trees": 30, "seed": 5}
        estimator = ensemble.RandomForestClassifier(30, random_state=5)
        condition, scores = "accuracy >= 0.9", {"accuracy": metrics.accuracy_score}
    else:
        fields, estimator = {"algorithm": "linear_regression"}, linear_model.LinearRegression()
        condition, scores = "r2 >= 0.3", {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error}
    train = TRAIN | {"label": "label"} | fields
    job = fleet.flow("SELECT", steps=[READ, SPLIT, keep("parts"), train, SCORE, GATE | {"conditions": [condition]}])
    load(job, "@customers", features, labels.astype(int), "int")
    figures = step(job.apply().run(), "score").figures
    is_test = np.array([is_test for (is_test,) in job.sql("SELECT split = 'test' FROM @kept ORDER BY id")])
    plain = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator).fit(features[~is_test], labels[~is_test])
    expected = {name: score(labels[is_test], plain.predict(features[is_test])) for name, score in scores.items()}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.system
def test_held_out_rows_influence_neither_preprocessing_nor_the_model(fleet):
    prepare = {"name": "prepare", "type": "fit_preprocessing", "input": "parts", "save_as": "@prepared"}
    prepare |= {"features": ["age", "plan", "notes"], "preprocess": {"age": {"impute": "mean"}}}
    steps = [READ, SPLIT | {"validation": 0.1}, prepare, keep("prepare"), TRAIN]
    job = fleet.flow(CUSTOMERS, steps=[*steps, TRAIN | {"name": "again", "input": "prepare", "save_as": "@other"}])
    job.apply().run()
    assert job.value("SELECT avg(encoded_age) FROM @kept WHERE split = 'train'") == pytest.approx(0, abs=1e-9)
    job.sql(
        "UPDATE @customers SET age = nullif(id % 2, 0) * 10000, plan = 'leak', notes = 'a leaked text', churned = true"
        " WHERE id IN (SELECT id FROM @kept WHERE split <> 'train')"
    )
    job.run()
    for name in "@prepared", "@churn", "@other":
        assert files_of(job, f"{name}@1") == files_of(job, name)
    assert files_of(job, "@prepared").items() <= files_of(job, "@other").items()
    assert job.sql("SELECT DISTINCT encoded_plan, encoded_notes FROM @kept WHERE split = 'test'") == [([0, 0, 0], {})]
    early = [READ, prepare | {"input": "rows"}, SPLIT, TRAIN | {"preprocessing": "prepare"}]
    assert "has seen the held-out rows" in job.edit(steps=early).apply().run("failed").message


@pytest.mark.system
def test_predict_keeps_every_row_in_its_place_and_marks_the_unusable(fleet):
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN]).apply()
    job.run()
    rows = """SELECT * FROM (VALUES (9, '30', 'pro', 'wants to cancel soon'), (3, 'old', 'pro', ''),
              (7, NULL, 'pro', ''), (1, '30', 'gold', 'is happy with it')) v (id, age, plan, notes)"""
    use = {"name": "model", "type": "use_model", "model": "@churn@1"}
    predict = {"name": "it", "type": "predict", "input": "new", "model": "model"}
    steps = [{"name": "new", "type": "query", "sql": rows}, use, predict, keep("it")]
    user = job.beside("user", steps=steps).apply()
    assert "plan has a category that training did not see, in 1 row" in log_of(user.run(), "it")
    assert job.sql("SELECT id, predicted_churned, prediction_error, unseen_categories FROM @kept ORDER BY row_id") == [
        (9, True, None, None),
        (3, None, "age is no finite number, or is too large", None),
        (7, None, "age is NULL", None),
        (1, False, None, "plan"),
    ]
    user.edit(steps=[*steps[:2], predict | {"on_unusable": "fail"}]).apply()
    assert user.run("failed").message == "it: row 2 is unusable: age is no finite number, or is too large"
    refusal = fleet.cli("models", "delete", job.fill("@churn@1"), "--yes", code=1).stderr
    assert f"cannot be deleted: the declaration of {user.name} names it" in refusal


@pytest.mark.system
def test_a_model_reads_images_times_enums_and_arrays_and_has_two_labels(fleet):
    schema = """
    CREATE TYPE @tone AS ENUM ('dark', 'light');
    CREATE TABLE @customers (id int, photo bytea, at timestamptz, v real[], empty int, tone @tone, price numeric)
    """
    train = TRAIN | {"label": ["tone", "price"], "algorithm": "nearest_neighbours", "neighbours": 1}
    predict = {"name": "it", "type": "predict", "input": "parts", "model": "fit"}
    job = fleet.flow(schema, steps=[READ, SPLIT, train, SCORE, predict, keep("it")])
    for n in range(40):
        row = n, png(np.full((8, 8), 250 * (n % 2))), n, [n % 2, 1], ["dark", "light"][n % 2], 5 + n % 2
        job.sql("INSERT INTO @customers VALUES (%s, %s, to_timestamp(%s), %s, NULL, %s, %s)", *row)
    run = job.apply().run("with_warnings")
    assert run.message == "fit: empty is NULL in every training row, so it is left out"
    assert (step(run, "score").figures["tone.accuracy"], step(run, "score").figures["price.rmse"]) == (1, 0)
    assert job.value("SELECT bool_and(predicted_tone = tone::text AND predicted_price = price) FROM @kept")


@pytest.mark.system
def test_fine_tune_continues_a_model_or_says_why_it_cannot(fleet):
    tune = {"name": "tune", "type": "fine_tune", "input": "parts", "model": "fit", "epochs": 2}
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, tune]).apply()
    job.run()
    record = fleet.json("models", "show", job.fill("@churn@2"))["record"]
    assert (record["continues"], record["metrics"]["accuracy"]) == (job.fill("@churn@1"), 1)
    job.edit(steps=[READ, SPLIT, TRAIN | {"algorithm": "decision_tree"}, tune]).apply()
    assert "trained by decision_tree, which cannot continue on new rows" in job.run("failed").message
    job.sql("UPDATE @customers SET churned = false")
    assert job.run("failed").message.startswith("fit: the label churned has one class in the training rows")


@pytest.mark.system
def test_the_commands_manage_versions_through_the_api(fleet, tmp_path):
    job = fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE]).apply()
    job.run()
    name, remote = job.fill("@churn"), {"env": {"ROWMILL_URL": fleet.address, "ROWMILL_TOKEN": fleet.token()}}
    assert f"such as {name}@1" in fleet.cli("models", "approve", name, code=2, **remote).stderr
    assert f"the newest approved version is {name}@1" in fleet.cli("models", "approve", f"{name}@1", **remote).stdout
    assert "accuracy 1" in fleet.cli("models", "list", name, **remote).stdout
    assert f"{job.name}.score@1" in fleet.cli("models", "show", name, **remote).stdout
    fleet.cli("models", "export", name, tmp_path / "out", **remote)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == files_of(job, "@churn")
    assert json.loads((tmp_path / "out/model.json").read_text())["outputs"][0]["classes"] == ["false", "true"]
    assert "newest approved" in fleet.cli("models", "delete", f"{name}@1", "--yes", code=1, **remote).stderr
    fleet.cli("models", "approve", f"{name}@1", "--revoke", **remote)
    fleet.cli("models", "delete", f"{name}@1", "--yes", **remote)
    assert job.value("SELECT count(*) FROM rowmill.artifacts WHERE pipeline = %s", job.name) == 0


def test_without_the_extra_a_job_gets_one_message(fleet, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    with pytest.raises(RowmillError) as refusal:
        fleet.flow(CUSTOMERS, steps=[READ, SPLIT, TRAIN, SCORE, GATE]).apply()
    assert str(refusal.value).count("pip install 'rowmill[ml]'") == 1
