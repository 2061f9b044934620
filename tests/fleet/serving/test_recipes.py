"""The jobs that templates and examples give, from the first run to a package and a served model."""

import csv
import json
from hashlib import sha256
from pathlib import Path
from zipfile import ZipFile

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import read_drafts
from registry.operations import applying, dashboards, job_templates, status, waiting
from tests.harness import Flow, models, states, step
from tests.harness.outside import RECIPIENT

EXAMPLES = Path(__file__).parents[3] / "examples"
USE = {"name": "saved", "type": "use_model", "model": "@model"}
SHIP = {"name": "ship", "type": "package", "model": "saved"}


def from_template(fleet, template, tables="", **values):
    job = fleet.flow(tables, steps=[])
    job.declaration = job_templates.draft_of(template, job.name, values).as_written()
    return job.apply()


def saving(name, path, **source):
    return {"name": name, "type": "save", "path": f"@out/{path}", **source}


@pytest.mark.system
def test_a_worse_model_is_gated_and_the_served_one_stays(fleet, outside, tmp_path):
    fleet.sql((EXAMPLES / "retrain/schema.sql").read_text())
    job = Flow(fleet, "churn", "training")
    job.declaration = read_drafts([EXAMPLES / "retrain"])[0].as_written()
    job.declaration["steps"] += [
        saving("json", "{{ run.id }}.json", evaluation="score"),
        saving("csv", "{{ run.id }}.csv", evaluation="score"),
    ]
    first = job.apply().run()
    accuracy = step(first, "score").figures["accuracy"]
    assert json.loads((outside.folder / f"churn_out/{first.id}.json").read_text())["metrics"]["accuracy"] == accuracy
    metrics = dict(line.split(",") for line in (outside.folder / f"churn_out/{first.id}.csv").read_text().splitlines())
    assert float(metrics["accuracy"]) == accuracy

    applying.apply(fleet.db, "test", read_drafts([EXAMPLES / "predictions"]), enable=True)
    waiting.wait(fleet.db, "churn_risk", 60)
    fleet.cli("models", "export", "churn_package", str(tmp_path))
    rows = [row for (row,) in fleet.sql("SELECT to_json(s) FROM subscribers s ORDER BY id")]
    outside_rowmill = [
        (result["predictions"]["churned"] == "true", pytest.approx(result["probabilities"]["churned"]["true"]))
        for result in models.predicted_by_package(tmp_path, rows)
    ]
    assert (served := fleet.sql("SELECT will_churn, risk FROM churn_risk ORDER BY id")) == outside_rowmill

    job.declaration["steps"][2] |= {"features": ["last_message"]}
    job.declaration["steps"][6]["conditions"] = ["accuracy >= 0.5"]
    worse = job.apply().run("gated")
    assert (states(worse)["ship"], "baseline" in step(worse, "good").message) == ("skipped", True)
    waiting.wait(fleet.db, "churn_risk", 60)
    now = status.status(fleet.db, "churn_risk")
    assert (now.served_model, now.generation) == ("churn@1", 1)
    assert fleet.sql("SELECT will_churn, risk FROM churn_risk ORDER BY id") == served


def test_a_package_has_a_hash_for_each_file_and_is_saved_in_every_form(fleet, outside):
    saves = [
        saving("folder", "package", package="ship"),
        saving("zip", "package.zip", package="ship"),
        saving("page", "page.html", package="ship"),
        saving("graph", "graph.onnx", model="saved"),
    ]
    job = fleet.flow(steps=[USE, SHIP, *saves]).apply()
    model = models.store(fleet.db, job.fill("@model"), files := models.threshold_files(20))
    run, out = job.run(), outside.folder / job.fill("@out")
    saved = {path.name: path.read_bytes() for path in (out / "package").iterdir()}
    with ZipFile(out / "package.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == saved
    assert step(run, "folder").figures["size"] == step(run, "ship").figures["size"]
    manifest = json.loads(saved.pop("manifest.json"))
    assert manifest["files"] == {name: {"sha256": sha256(d).hexdigest(), "size": len(d)} for name, d in saved.items()}
    assert (manifest["model"], manifest["example"]["predictions"]) == (model.reference, {"is_old": "false"})
    assert ((out / "page.html").read_bytes(), (out / "graph.onnx").read_bytes()) == (
        saved["demo.html"],
        files["model.onnx"],
    )
    young, unusable, old = models.predicted_by_package(out / "package", [{"age": 3}, {"age": "x"}, {"age": 30}])
    assert (young["predictions"], old["predictions"]) == ({"is_old": "false"}, {"is_old": "true"})
    assert unusable["error"].startswith("age is unusable")


@pytest.mark.system
def test_only_an_approved_model_that_runs_is_packaged_and_no_other_package_is_replaced(fleet, outside):
    job = fleet.flow(steps=[USE, SHIP | {"include": "model"}, saving("folder", "package", package="ship")]).apply()
    name, folder = job.fill("@model"), outside.folder / job.fill("@out/package")
    models.store(fleet.db, name, models.threshold_files(20))
    job.run()
    job.run()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert "demo.html" not in before
    models.store(fleet.db, name, models.threshold_files(40))
    assert "exists already" in job.run("failed").message
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before

    models.store(fleet.db, name, models.threshold_files(float("nan")))
    assert "the smoke check failed" in job.run("failed").message
    unapproved = models.store(fleet.db, name, models.threshold_files(60), approved=False)
    job.edit(steps=[USE | {"model": unapproved.reference}, SHIP]).apply()
    assert "is not approved" in job.run("failed").message

    (folder / "model.onnx").write_bytes(models.threshold_files(1)["model.onnx"])
    with pytest.raises(AssertionError, match="does not match its hash"):
        models.predicted_by_package(folder, [{"age": 3}])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (SHIP | {"approved_by": "saved"}, "takes an approval, but saved is of type use_model"),
        (saving("it", "a.zip", package="saved"), "takes a package, but saved is of type use_model"),
        (saving("it", "a.zip"), "needs exactly one of"),
        (saving("it", "a", model="saved", format="csv"), "takes a format only for"),
    ],
)
def test_wrong_wiring_is_refused(fleet, wrong, message):
    with pytest.raises(RowmillError, match=message):
        fleet.flow(steps=[USE, wrong]).apply()


@pytest.mark.system
def test_each_template_gives_a_job_that_runs(fleet, outside):
    job = from_template(fleet, "email_a_report", sql="SELECT 42 AS answer", to=RECIPIENT)
    job.run()
    (mail,) = outside.mails_about(job)
    assert list(csv.reader(next(mail.iter_attachments()).get_content().splitlines())) == [["answer"], ["42"]]

    job = from_template(fleet, "check_a_table", "CREATE TABLE @ids AS SELECT 1 AS id", table="@ids", key="id")
    job.run()
    job.sql("INSERT INTO @ids VALUES (1)")
    assert "id repeats" in job.run("failed").message

    outside.publish("/template.csv", "sku,price\na,1\nb,2\n")
    job = from_template(fleet, "table_from_a_file", url=f"{outside.url}/template.csv", target="@prices", key="sku")
    job.run()
    assert job.rows("@prices") == [("a", 1), ("b", 2)]

    outside.sql("CREATE TABLE template_rows (id int PRIMARY KEY); INSERT INTO template_rows VALUES (1), (2)")
    job = from_template(fleet, "incremental_load", connection="shop", table="template_rows", key="id", cursor="id")
    job.run()
    assert dashboards.show(fleet.db, job.name).panels[0].rows == [["2"]]

    tables = "CREATE TABLE @points AS SELECT id, id * 1.5 AS x, id * 3.5 AS y FROM generate_series(1, 200) id"
    job = from_template(fleet, "retrain_with_a_gate", tables, table="@points", label="y", conditions="r2 >= 0.9")
    assert states(job.run())["ship"] == "succeeded"


def test_the_command_prints_a_declaration_or_says_what_is_missing(fleet, write):
    values = ["--set", "url=https://example.org/a.csv", "--set", "target=a", "--set", "key=k, l", "--set", "cron=daily"]
    (draft,) = read_drafts([write("a.yaml", fleet.cli("template", "table_from_a_file", *values).stdout)])
    assert (draft.declaration.name, draft.declaration.steps[1].key) == ("table_from_a_file", ["k", "l"])
    for template, values, message in [
        ("retrain", {}, "the templates are"),
        ("table_from_a_file", {"ulr": "x"}, "did you mean 'url'|it takes url"),
        ("table_from_a_file", {"url": "x", "key": " "}, r"needs:\n  target: .*\n  key: "),
    ]:
        with pytest.raises(RowmillError, match=message):
            job_templates.draft_of(template, "a", values)
