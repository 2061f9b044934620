"""`rowmill init` writes a project that works, and drafts a declaration that fits a table."""

import json
import shlex

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import read_drafts
from registry.operations import applying, first_drafts, trying, versions
from rowmill import starter
from tests.harness.pipes import ACTOR

pytestmark = pytest.mark.system

MODEL = "sim/labeller"


@pytest.fixture
def drafted(fleet, tmp_path):
    """Make tables, draft a declaration for one, and read it back from the file that `init` writes."""

    def draft(statements, table, **options):
        flow = fleet.flow(statements)
        found = first_drafts.for_table(fleet.db, flow.fill(table), model=MODEL, **options)
        starter.write_project(tmp_path, found.declaration, with_sample=False)
        (read,) = read_drafts([tmp_path])
        return read

    return draft


def tried(fleet, draft):
    versions.save(fleet.db, ACTOR, [draft])
    return trying.try_rows(fleet.db, ACTOR, draft.declaration.name).rows


def test_the_sample_project_works_by_the_commands_that_it_prints(new_site):
    site = new_site()
    site.start()
    written = site.json("init", "--model", MODEL)
    for line in written["next"]:
        for command in line.split("&&"):
            if (words := shlex.split(command, comments=True)[1:]) != ["up"]:
                last = site.cli(*words)
    assert last.stdout.endswith("tickets_labels: up to date\n")
    assert site.value("SELECT count(sentiment) FROM tickets_labels") == 5


def test_a_draft_names_the_model_that_the_fleet_calls(site, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    site.sql("CREATE TABLE notes (id int PRIMARY KEY, body text)")

    def proposed():
        return first_drafts.for_table(site.db, "notes").declaration["transform"]["model"]

    assert proposed() == "openai/gpt-6-luna"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    assert proposed() == "anthropic/claude-haiku-4-5"
    for number, model in enumerate(["sim/rare", "sim/common", "sim/common"]):
        transform = first_drafts.labelling(model, ["body"], [])
        declaration = {"name": f"n{number}", "kind": "enrich", "source": "notes", "target": f"n{number}"}
        (site.folder / f"n{number}.json").write_text(json.dumps(declaration | {"transform": transform}))
    applying.apply(site.db, ACTOR, read_drafts([site.folder]), enable=True)
    assert proposed() == "sim/common"


def test_nothing_is_overwritten(fleet, tmp_path):
    for name in "tickets_labels.yaml", "tickets.csv":
        (tmp_path / name).write_text("mine")
    (tmp_path / "rowmill.toml").symlink_to(tmp_path / "elsewhere")
    assert len(fleet.json("init", tmp_path)["kept"]) == 3
    assert fleet.json("init", tmp_path)["written"] == []
    assert {(tmp_path / name).read_text() for name in ("tickets_labels.yaml", "tickets.csv")} == {"mine"}
    assert not (tmp_path / "elsewhere").exists()
    assert "name another folder" in fleet.cli("init", tmp_path / "tickets.csv", code=1).stderr
    assert "provider/model" in fleet.cli("init", tmp_path / "new", "--model", "luna", code=1).stderr
    assert not (tmp_path / "new").exists()


def test_the_model_reads_the_prose_and_no_code_or_secret(fleet, drafted):
    draft = drafted(
        """CREATE TABLE @posts (id int PRIMARY KEY, code text, password text, title text, body text, label text);
        INSERT INTO @posts VALUES (1, 'X-1', 'correct horse battery staple', 'It is great', 'Thanks a lot for it', 'a'),
                                  (2, 'X-2', NULL, NULL, NULL, NULL)""",
        "@posts",
        labels=["yes", "no", "1.10"],
    )
    (row,) = tried(fleet, draft)
    assert row.inputs == {"title": "It is great", "body": "Thanks a lot for it"}
    assert row.tried["label_2"] in ("yes", "no", "1.10")


def test_a_draft_does_not_take_the_name_of_a_pipeline_on_the_same_table(fleet, drafted):
    first = drafted("CREATE TABLE @posts (id int PRIMARY KEY, body text)", "@posts")
    applying.apply(fleet.db, ACTOR, [first])
    second = first_drafts.for_table(fleet.db, first.declaration.source, model=MODEL).declaration
    assert second["name"] == second["target"] == f"{first.declaration.name}_2"


def test_odd_names_stay_names(fleet, drafted):
    draft = drafted(
        """CREATE TABLE "@Odd: 100%" (a int, b text, "What ${x} {{said}}" text, PRIMARY KEY (a, b));
        INSERT INTO "@Odd: 100%" VALUES (1, 'b', 'This is great')""",
        "@Odd: 100%",
    )
    assert [list(row.inputs.values()) for row in tried(fleet, draft)] == [["This is great"]]


def test_a_made_up_name_takes_the_place_of_no_column(fleet, drafted):
    draft = drafted(
        """CREATE TABLE @notes (id int PRIMARY KEY, "a b" text, text_1 text);
        INSERT INTO @notes VALUES (1, 'This is great', 'That is awful')""",
        "@notes",
    )
    (row,) = tried(fleet, draft)
    assert set(row.inputs.values()) == {"This is great", "That is awful"}


def test_columns_that_differ_only_at_the_end_of_a_long_name_each_get_a_sum(drafted):
    stem = "a" * 62
    draft = drafted(f"CREATE TABLE @sums (id int PRIMARY KEY, {stem}x int, {stem}y int)", "@sums")
    assert len({measure.name for measure in draft.declaration.measures}) == 3


def test_a_view_is_polled(fleet, drafted):
    draft = drafted(
        """CREATE VIEW @notes AS
        SELECT 1 AS id, 'This is great' AS body, 'epoch'::timestamptz AS created_at, now() AS updated_at""",
        "@notes",
    )
    assert draft.declaration.capture.cursor == "updated_at"
    assert [row.tried["sentiment"] for row in tried(fleet, draft)] == ["positive"]


def test_a_table_without_text_gets_a_rollup_under_a_free_name(fleet, drafted):
    draft = drafted(
        """CREATE TABLE @sales (id int PRIMARY KEY, shop_id int, day date, amount numeric);
        CREATE TABLE @sales_totals ()""",
        "@sales",
    )
    (applied,) = applying.apply(fleet.db, ACTOR, [draft])
    assert applied.name.endswith("sales_totals_2")
    assert [measure.name for measure in draft.declaration.measures] == ["row_count", "total_amount"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("@note", {}, "there is no table .*did you mean"),
        ("a.b.c", {}, "should be table or schema.table"),
        ("rowmill.tokens", {}, "Rowmill's own"),
        ("@notes", {}, "has no primary key; add one"),
        ("@sums", {"labels": ["a", "b"]}, "no column of text to label"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_with_the_fix(drafted, table, options, message):
    with pytest.raises(RowmillError, match=message):
        drafted("CREATE TABLE @notes (body text); CREATE TABLE @sums (id int PRIMARY KEY)", table, **options)
