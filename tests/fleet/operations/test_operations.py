"""Saving, deploying, enabling and removing. No worker runs here."""

import pytest
from msgspec import structs

from registry.declarations.follow import Declaration
from registry.errors import NotFound, RowmillError
from registry.kinds.drafts import Draft, read_drafts
from registry.operations import applying, audit_trail, control, removal, versions
from registry.state import pipelines

TRIGGERS = "SELECT tgname FROM pg_trigger WHERE tgrelid = '{source}'::regclass"


@pytest.fixture
def db(shared_site):
    return shared_site.db


@pytest.fixture
def pipe(shared_site):
    return shared_site.pipe(rows=4)


def stored(pipe):
    with pipe.db.transaction() as tx:
        return pipelines.named(tx, pipe.name)


def actions(pipe):
    return [entry.action for entry in reversed(audit_trail.trail(pipe.db, pipe.name, 100))]


def everything(site):
    tables = [
        site.sql(f"SELECT t::text FROM rowmill.{name} t ORDER BY 1") for name in ("pipelines", "versions", "audit")
    ]
    columns = "SELECT attrelid, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid"
    return [
        *tables,
        site.sql(f"{columns} WHERE relnamespace = 'public'::regnamespace ORDER BY 1, 2"),
        site.sql("SELECT oid FROM pg_trigger ORDER BY 1"),
    ]


def refused(site, message, operation):
    before = everything(site)
    with pytest.raises(RowmillError, match=message):
        operation()
    assert everything(site) == before


def as_if_written(pipe):
    pipe.sql("INSERT INTO {target} (id, echo, _generation) SELECT id, body, 1 FROM {source}")


def test_applying_makes_the_target_and_applying_again_changes_nothing(shared_site, pipe):
    assert structs.astuple(pipe.apply())[1:4] == (1, "created", True)
    assert pipe.written == {}
    before = everything(shared_site)
    assert structs.astuple(pipe.apply())[1:] == (1, "unchanged", True, [])
    assert not control.enable(pipe.db, "ann", pipe.name).changed
    assert everything(shared_site) == before
    assert actions(pipe) == ["save", "deploy", "enable"]


def test_a_save_runs_only_once_it_is_deployed(db, pipe):
    pipe.apply()
    (saved,) = versions.save(db, "ann", [pipe.edit(transform={"prompt": "New: {{body}}"}).draft])
    assert (saved.generation, stored(pipe).generation) == (2, 1)
    assert versions.show(db, pipe.name, deployed=True)["transform"]["prompt"] == "{{body}}"
    assert versions.show(db, pipe.name)["transform"]["prompt"] == "New: {{body}}"
    assert "--stale" in applying.deploy(db, "bob", pipe.name).notes[0]
    assert stored(pipe).plan.question.form["messages"][0]["content"] == "New: {{body}}"
    entries = [(entry.actor, entry.action, entry.details) for entry in audit_trail.trail(db, pipe.name, 2)]
    assert entries == [("bob", "deploy", {"generation": 2}), ("ann", "save", {"generation": 2})]


@pytest.mark.parametrize(
    ("edit", "is_stale"),
    [
        ({"transform": {"model": "sim/other"}}, True),
        ({"transform": {"params": {"temperature": 0}}}, True),
        ({"transform": {"outputs": [{"column": "echo", "description": "The text"}]}}, True),
        ({"budget": {"calls": 5}, "trigger": {"cron": "0 0 * * * *"}, "advanced": {"rows_per_call": 5}}, False),
        ({"filter": "id > 0", "description": "Echoes"}, False),
    ],
)
def test_only_an_edit_of_the_question_makes_rows_stale(pipe, edit, is_stale):
    pipe.apply()
    applied = pipe.edit(**edit).apply()
    assert (applied.change, bool(applied.notes)) == ("changed", is_stale)


def test_a_save_from_an_outdated_version_is_refused(shared_site, db, pipe):
    pipe.apply()
    ann, bob = (Draft(pipe.edit(description=name).draft.declaration, based_on=1) for name in ("ann", "bob"))
    versions.save(db, "ann", [ann])
    refused(shared_site, "based on generation 1, but generation 2", lambda: versions.save(db, "bob", [bob]))
    assert versions.save(db, "ann", [ann])[0].change == "unchanged"


def test_an_incomplete_draft_is_saved_but_never_runs(shared_site, db):
    versions.save(db, "ann", [Draft(Declaration.parse({"name": "bare", "kind": "enrich", "target": "bares"}))])
    for operation in applying.deploy, control.enable, control.scan:
        refused(shared_site, "bare: transform.model: is required", lambda run=operation: run(db, "ann", "bare"))
    refused(shared_site, "has never been deployed", lambda: versions.show(db, "bare", deployed=True))
    with pytest.raises(NotFound, match="did you mean 'bare'"):
        versions.show(db, "baer")


@pytest.mark.system
def test_what_show_prints_is_read_back_as_unchanged(shared_site, db, pipe, write):
    outputs = [{"column": "echo", "description": "2024", "values": ["yes", "007", "1.10", "null", 5, "a, b", "😀"]}]
    prompt = "  ${HOME} $${X} # a: b\n\n\t{{body}} \\ '\"" + " long  words" * 30 + "\n"
    params = {"temperature": 0.5, "min_p": 1e-05, "stop": ["1e3", "true"]}
    pipe.edit(transform={"outputs": outputs, "prompt": prompt, "params": params}, budget="unlimited").apply()
    for name, options in ("shown.yaml", []), ("shown.json", ["--json"]):
        drafts = read_drafts([write(name, shared_site.cli("show", pipe.name, *options).stdout)])
        assert (drafts[0].based_on, applying.apply(db, "ann", drafts)[0].change) == (1, "unchanged")


def test_a_target_has_one_pipeline(shared_site, db, pipe):
    pipe.apply()
    rival = shared_site.pipe(target=f"public.{pipe.target}")
    for operation in rival.apply, lambda: versions.save(db, "ann", [rival.draft]):
        refused(shared_site, f"already the target of the pipeline {pipe.name}", operation)


def test_a_folder_is_applied_all_or_none_with_every_problem(shared_site, db, pipe):
    drafts = [pipe.draft, shared_site.pipe(filter="nope").draft, shared_site.pipe(source="gone").draft]
    message = "no column 'nope'.*\n.*no table gone"
    refused(shared_site, message, lambda: applying.apply(db, "ann", drafts, enable=True))


def test_a_pipeline_is_applied_after_the_one_that_makes_its_source(shared_site, db, pipe):
    reader = shared_site.pipe(source=pipe.target, transform={"prompt": "{{echo}}"})
    assert [applied.name for applied in applying.apply(db, "ann", [reader.draft, pipe.draft])] == [
        pipe.name,
        reader.name,
    ]


def test_a_loop_is_refused(shared_site, db, pipe):
    back = shared_site.pipe(source=pipe.target, target=pipe.source, transform={"prompt": "{{echo}}"})
    refused(shared_site, "in a loop", lambda: applying.apply(db, "ann", [pipe.draft, back.draft]))
    pipe.apply()
    refused(shared_site, f"in a loop: {back.name}, {pipe.name}", back.apply)


def test_applying_leaves_alone_what_an_operator_disabled(db, pipe):
    pipe.apply()
    assert [control.disable(db, "ann", pipe.name).changed for _ in range(2)] == [True, False]
    applied = pipe.edit(description="Edited").apply()
    assert not applied.enabled
    assert "left disabled, as ann set it" in applied.notes[0]
    assert control.enable(db, "bob", pipe.name).changed
    assert actions(pipe)[3:] == ["disable", "save", "deploy", "enable"]


def test_an_edit_that_removes_paid_rows_needs_leave(shared_site, pipe):
    pipe.apply()
    as_if_written(pipe)
    assert pipe.edit(filter="body LIKE 'row%'").apply().change == "changed"
    refused(shared_site, "filter: this edit removes 3 paid rows", pipe.edit(filter="id % 4 = 0").apply)
    assert pipe.apply(allow_delete=True).generation == 3


def test_rows_of_others_are_overwritten_only_with_leave(shared_site, pipe):
    pipe.sql("CREATE TABLE {target} (id bigint PRIMARY KEY, echo text); INSERT INTO {target} VALUES (1, 'mine')")
    refused(shared_site, "holds rows that Rowmill did not write", pipe.apply)
    assert pipe.apply(adopt=True).enabled


def test_a_budget_in_dollars_needs_a_price_to_run(shared_site, db, pipe):
    message = "budget: a budget in dollars needs the price of sim/"
    refused(shared_site, message, pipe.edit(budget={"usd": 5}).apply)
    pipe.apply(enable=False)
    refused(shared_site, message, lambda: control.enable(db, "ann", pipe.name))
    pipe.edit(budget={"calls": 5}).apply()
    refused(shared_site, message, pipe.edit(budget={"monthly_usd": 5}).apply)


def test_enabling_checks_the_catalog_again(shared_site, db, pipe):
    pipe.apply(enable=False)
    pipe.sql("ALTER TABLE {source} DROP body")
    refused(shared_site, "neither an input nor a column", lambda: control.enable(db, "ann", pipe.name))


def test_deleting_leaves_the_target_and_the_audit_trail(db, pipe):
    pipe.apply()
    as_if_written(pipe)
    assert pipe.sql(TRIGGERS)
    removal.delete(db, "ann", pipe.name)
    assert (pipe.sql(TRIGGERS), len(pipe.written), actions(pipe)[-1]) == ([], 4, "delete")
    with pytest.raises(NotFound):
        versions.show(db, pipe.name)
    assert pipe.apply().change == "created"


def test_uninstalling_leaves_only_the_targets(site):
    pipe = site.pipe(rows=2)
    pipe.apply()
    as_if_written(pipe)
    site.sql("CREATE VIEW report AS SELECT name FROM rowmill.pipelines")
    refused(site, "the view report reads the schema rowmill", lambda: removal.uninstall(site.db, "ann"))
    site.sql("DROP VIEW report")
    assert removal.uninstall(site.db, "ann") == [pipe.name]
    pipe.insert(1)
    assert (pipe.sql(TRIGGERS), len(pipe.written), site.value("SELECT to_regnamespace('rowmill')")) == ([], 2, None)
    with pytest.raises(RowmillError, match="has no rowmill schema"):
        removal.uninstall(site.db, "ann")
