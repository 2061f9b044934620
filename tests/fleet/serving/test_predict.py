"""A pipeline that keeps a trained model's predictions current, and follows the model's approved versions."""

from concurrent.futures import ThreadPoolExecutor, wait
from math import exp

import msgspec
import pytest

from registry.errors import RowmillError
from registry.learning import artifacts, specs
from registry.operations import applying, correcting, diffing, explaining, preview, trying, versions
from registry.operations.verify import verify
from registry.transforms.predict.handler import PredictHandler
from registry.transforms.predict.messages import Options, Predicted
from tests.harness import models, until


def predicting(fleet, files=None, columns="age float8", rows="VALUES (1, 10), (2, 30), (3, 50)", **transform):
    pipe = fleet.pipe(columns=f"id bigint PRIMARY KEY, {columns}")
    pipe.sql(f"INSERT INTO {{source}} {rows}")
    models.store(pipe.db, pipe.name, files or models.threshold_files(20))
    pipe.declaration["transform"] = {"type": "predict", "model": pipe.name, "outputs": [{"column": "old"}]} | transform
    return pipe


def old(pipe):
    return [id_ for (id_,) in pipe.sql("SELECT id FROM {target} WHERE old ORDER BY id")]


def served(pipe):
    return int(pipe.status.served_model.partition("@")[2])


def revoke(pipe, model):
    with pipe.db.transaction() as tx:
        artifacts.revoke(tx, model)


@pytest.mark.system
def test_a_new_version_makes_rows_stale_and_a_rollback_goes_back(fleet):
    pipe = predicting(fleet).run()
    assert old(pipe) == [2, 3]
    models.store(pipe.db, pipe.name, models.threshold_files(0), approved=False)
    assert served(pipe.wait()) == 1

    models.store(pipe.db, pipe.name, models.threshold_files(40))
    until(lambda: served(pipe) == 3)
    pipe.sql("INSERT INTO {source} VALUES (4, 30)")
    assert (old(pipe.wait()), pipe.apply().change, pipe.estimate(stale=True).rows) == ([2, 3], "unchanged", 3)
    stale, fresh = (explaining.explain(pipe.db, pipe.name, key) for key in (2, 4))
    assert (stale.model, stale.stale_reason, stale.request) == (f"{pipe.name}@1", "outdated", {"age": 30})
    assert (fresh.model, fresh.is_stale, fresh.generation) == (f"{pipe.name}@3", False, 2)
    correcting.correct(pipe.db, "ann", pipe.name, 1, {"old": True})
    pipe.backfill(stale=True)
    assert old(pipe.wait()) == [1, 3]

    assert diffing.diff_saved(pipe.db, pipe.name, previous=True).pipelines[0].stale.rows == 4
    assert "pinned to" in applying.rollback(pipe.db, "test", pipe.name).notes[0]
    models.store(pipe.db, pipe.name, models.threshold_files(60))
    pipe.wait().backfill(stale=True)
    assert (old(pipe.wait()), served(pipe)) == ([1, 2, 3, 4], 1)
    assert [each.served_model[-2:] for each in versions.history(pipe.db, pipe.name)] == ["@1", "@3", "@1"]
    with pipe.db.transaction() as tx, pytest.raises(RowmillError, match=f"the pipeline {pipe.name} uses it"):
        artifacts.delete(tx, artifacts.named(tx, f"{pipe.name}@1"))
    assert served(pipe.run()) == 4


@pytest.mark.system
def test_a_new_version_deploys_no_draft_and_retention_keeps_the_version_before(fleet):
    pipe = predicting(fleet).run()
    versions.save(pipe.db, "ann", [pipe.edit(filter="id > 2").draft])
    models.store(pipe.db, pipe.name, models.threshold_files(40))
    status = pipe.wait().status
    assert (status.generation, status.working_generation, old(pipe)) == (3, 4, [2, 3])
    assert versions.show(pipe.db, pipe.name)["filter"] == "id > 2"
    assert "filter" not in versions.show(pipe.db, pipe.name, deployed=True)
    with pipe.db.transaction(bulk=True) as tx:
        artifacts.expire(tx, kept=1)
        assert artifacts.find(tx, f"{pipe.name}@1")


@pytest.mark.system
def test_a_version_that_does_not_fit_holds_the_pipeline_until_one_does(fleet):
    pipe = predicting(fleet).run()
    unfit = models.store(pipe.db, pipe.name, models.threshold_files(40, "years"))
    with pytest.raises(RowmillError, match=r"held: .*@2 reads 'years', which is no column"):
        pipe.wait()
    revoke(pipe, unfit)
    assert served(pipe.wait()) == 1

    pipe.sql("ALTER TABLE {source} RENAME age TO years; INSERT INTO {source} VALUES (4, 70)")
    until(lambda: pipe.status.status == "held")
    fitting = models.store(pipe.db, pipe.name, models.threshold_files(40, "years"))
    assert 4 in old(pipe.wait())
    revoke(pipe, fitting)
    with pipe.db.transaction() as tx:
        artifacts.revoke(tx, artifacts.named(tx, f"{pipe.name}@1"))
    with pytest.raises(RowmillError, match=r"held: .*no version of \w+ is approved"):
        pipe.wait()


def test_outputs_take_labels_and_probabilities_and_an_unusable_row_fails_alone(fleet):
    grade = specs.Output("grade", "integer", "classification", ["1", "2", "3"], True)
    cost = specs.Output("cost", "numeric", "regression", [], False)
    files = models.linear_files(
        [models.number("size"), specs.Category("price", True, ["1.50", "2.00"], False)],
        (grade, [[0, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 0, 0]),
        (cost, [[0.75], [0], [0]], [0]),
    )
    outputs = [
        {"column": "grade"},
        {"column": "sure", "label": "grade", "confidence": True},
        {"column": "first", "label": "grade", "probability_of": 1},
        {"column": "rounded", "label": "cost", "type": "integer"},
    ]
    rows = "VALUES (1, 1, 1.5), (2, 3, 2), (3, 4, 9), (4, NULL, 2), (5, 'Infinity', 2), (6, 1e400, 2)"
    columns, inputs = "length numeric, price numeric(5,2)", {"size": {"column": "length"}}
    pipe = predicting(fleet, files, columns, rows, outputs=outputs, inputs=inputs)
    pipe.run()
    high, low = pytest.approx(exp(1) / (exp(1) + 2)), pytest.approx(1 / (exp(1) + 2))
    assert pipe.sql("SELECT grade, sure, first, rounded FROM {target} ORDER BY id") == [
        (2, high, low, 1),
        (3, high, low, 2),
        (1, pytest.approx(1 / 3), pytest.approx(1 / 3), 3),
    ]
    assert sorted(letter.error.partition(": ")[2][:15] for letter in pipe.letters) == [
        "size is NULL",
        "size is no fini",
        "size is no fini",
    ]


@pytest.mark.system
def test_preview_try_and_verify_know_the_transform(fleet):
    pipe = predicting(fleet).run()
    assert sorted(row["age"] for row in preview.preview(pipe.db, pipe.name).rows) == [10, 30, 50]
    assert verify(pipe.db, "ann", pipe.name).differences == 0
    candidate = models.store(pipe.db, pipe.name, models.threshold_files(40), approved=False)
    versions.save(pipe.db, "ann", [pipe.edit(transform={"model": candidate.reference}).draft])
    tried = trying.try_rows(pipe.db, "ann", pipe.name)
    assert {row.key: row.tried for row in tried.rows} == {1: {"old": False}, 2: {"old": False}, 3: {"old": True}}
    assert old(pipe) == [2, 3]


def test_what_does_not_fit_the_model_is_refused(fleet):
    pipe = predicting(fleet)
    models.store(pipe.db, f"{pipe.name}_new", models.threshold_files(1), approved=False)
    declared = dict(pipe.declaration["transform"])
    for transform, message in [
        ({"model": "openai/gpt"}, "should be a name of letters"),
        ({"model": "nothing_like_it"}, "no model is named"),
        ({"model": f"{pipe.name}_new"}, "rowmill models approve"),
        ({"model": f"{pipe.name}@9"}, "has no version 9"),
        ({"model": None}, "transform.model: is required"),
        ({"prompt": "x"}, "has no meaning for type: predict"),
        ({"inputs": {"aeg": {"column": "age"}}}, "has no such feature"),
        ({"outputs": [{"column": "a"}, {"column": "b"}]}, "would hold the same as a"),
        ({"outputs": [{"column": "a", "label": "young"}]}, "predicts is_old"),
        ({"outputs": [{"column": "a", "probability_of": "maybe"}]}, "its classes are false, true"),
        ({"outputs": [{"column": "a", "type": "integer"}]}, "the class 'false' should be a number"),
        ({"outputs": [{"column": "a", "type": "integer", "confidence": True}]}, "the model gives numbers"),
    ]:
        pipe.declaration["transform"] = declared | transform
        with pytest.raises(RowmillError, match=message):
            pipe.apply()


@pytest.mark.system
def test_loading_a_model_outlasts_an_outage_of_postgres(own_servers, new_site):
    site = new_site(servers=own_servers)
    model = models.store(site.db, "ages", models.threshold_files(20))
    options = Options(database_url=site.url, model="ages@1", digest=model.digest, predictions=[])
    own_servers.postgres.crash()
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(PredictHandler, msgspec.json.encode(options))
        assert wait([loading], timeout=1).not_done
        own_servers.postgres.start()
        assert msgspec.json.decode(loading.result()(b'{"age": 30}'), type=Predicted).faults == {}
