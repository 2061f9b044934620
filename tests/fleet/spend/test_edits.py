"""Changing a prompt: diff, try, a rollout in steps, and the way back."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.declarations.edits import Edit, edits
from registry.errors import RowmillError
from registry.operations import applying, backfills, versions
from registry.operations.diffing import diff
from registry.operations.purging import purge_answers
from registry.operations.trying import try_rows
from tests.harness import until

LOUD = {"prompt": "{{body}}!"}


def only(pipe):
    (found,) = diff(pipe.db, [pipe.draft]).pipelines
    return found


def test_diff_counts_what_an_edit_adds_removes_and_makes_stale(priced):
    pipe = priced(100, filter="id <= 60")
    new = only(pipe)
    assert (new.change, new.added.rows, new.added.calls) == ("created", 60, 60)
    assert pipe.value("SELECT to_regclass(%s)", pipe.target) is None
    assert only(pipe.run()).change == "unchanged"

    found = only(pipe.edit(filter="id > 20", transform=LOUD))
    assert [edit.member for edit in found.edits] == ["filter", "transform.prompt"]
    assert (found.added.rows, found.removed, found.stale.rows, found.stale.calls, pipe.calls) == (40, 20, 40, 40, 60)
    with pytest.raises(RowmillError, match="--allow-delete"):
        pipe.apply()
    with pytest.raises(RowmillError, match="above --max-usd"):
        pipe.apply(allow_delete=True, max_usd=found.added.usd.high)
    assert pipe.status.working_generation == 1
    pipe.apply(allow_delete=True, max_usd=1)
    assert pipe.wait().calls == 100


def test_an_edit_of_limits_is_free_and_a_new_output_is_null_until_backfilled(priced):
    pipe = priced(10).run()
    found = only(pipe.edit(advanced={"rate_rpm": 50_000}))
    assert (found.change, found.added.rows, found.stale.rows) == ("changed", 0, 0)
    pipe.apply(max_usd=0)
    found = only(pipe.edit(transform={"outputs": [{"column": "echo"}, {"column": "mood"}]}))
    assert (found.new_columns, found.stale.calls) == (["mood"], 10)
    assert pipe.run().value("SELECT count(mood) FROM {target}") == 0
    pipe.backfill(stale=True)
    assert pipe.wait().value("SELECT count(mood) FROM {target}") == 10


def test_what_reads_a_table_that_is_still_to_be_made_has_no_price_yet(priced):
    first = priced(10)
    second = priced(columns=None, source=first.target, transform={"prompt": "{{echo}}"})
    found = diff(first.db, [second.draft, first.draft])
    assert found.usd is None
    with pytest.raises(RowmillError, match=f"reads what {first.name} will write"):
        applying.apply(first.db, "test", [first.draft, second.draft], max_usd=100)


def test_try_compares_with_what_is_stored_writes_nothing_and_is_not_paid_again(priced):
    pipe = priced(20).run()
    before = pipe.sql("SELECT * FROM {target} ORDER BY id")
    versions.save(pipe.db, "test", [pipe.edit(transform=LOUD).draft])
    pipe.behave({"contains": "row 20", "answer": '{"echo": "row 20"}'}, {"contains": "row 19", "fault": "refusal"})
    trial = try_rows(pipe.db, "test", pipe.name, 5)
    assert [row.key for row in trial.rows] == [20, 19, 18, 17, 16]
    assert (trial.rows[2].stored, trial.rows[2].tried) == ({"echo": "row 18"}, {"echo": "row 18!"})
    assert (trial.compared, trial.changed_share, trial.failed, trial.paid) == (4, 0.75, 1, 4)
    assert (pipe.sql("SELECT * FROM {target} ORDER BY id"), pipe.letters) == (before, [])
    assert pipe.status.spend_today.calls == pipe.calls == 25

    pipe.behave()
    pipe.apply()
    pipe.backfill(stale=True)
    assert pipe.wait().calls == 25 + 16


def test_try_keeps_to_the_deployed_budget_and_names_a_bad_set_up(priced):
    pipe = priced(10, budget={"calls": 13, "backfill_share": 1}).run()
    versions.save(pipe.db, "test", [pipe.edit(transform=LOUD, budget="unlimited").draft])
    with pytest.raises(RowmillError, match=r"daily budget .* is spent"):
        try_rows(pipe.db, "test", pipe.name, 10)
    assert (pipe.calls, pipe.status.status) == (13, "running")

    draft = priced(10)
    versions.save(draft.db, "test", [draft.draft])
    draft.behave({"fault": "unknown_model"})
    with pytest.raises(RowmillError, match="404"):
        try_rows(draft.db, "test", draft.name, 3)
    draft.behave()
    assert try_rows(draft.db, "test", draft.name, 3).changed_share is None
    assert draft.value("SELECT to_regclass(%s)", draft.target) is None


def test_a_prompt_rolls_out_in_steps_and_back_for_nothing(priced):
    pipe = priced(30).run()
    pipe.edit(transform=LOUD).apply()
    for done in 10, 20:
        pipe.backfill(stale=True, limit=10, max_usd=1)
        pipe.wait().assert_exact(echo=f"body || CASE WHEN id > {30 - done} THEN '!' ELSE '' END")
    assert applying.rollback(pipe.db, "ann", pipe.name, max_usd=0).generation == 3
    pipe.backfill(stale=True, max_usd=0)
    pipe.wait().assert_exact()
    assert pipe.calls == 50
    assert pipe.backfill(stale=True) and pipe.wait()
    assert backfills.recent(pipe.db, pipe.name)[0].rows_done == 0

    newest = versions.history(pipe.db, pipe.name)[0]
    assert (newest.is_deployed, newest.saved_by) == (True, "ann")
    assert newest.edits == [Edit("transform.prompt", "{{body}}!", "{{body}}")]
    assert purge_answers(pipe.db, "test", pipe.name).purged == 50
    applying.rollback(pipe.db, "test", pipe.name, 2)
    pipe.backfill(stale=True)
    assert pipe.wait().calls == 80


@pytest.mark.system
def test_the_steps_of_the_manual_work_from_the_command_line(fleet, priced):
    pipe, other = priced(12), priced(1).run()
    folder = fleet.folder / pipe.name
    folder.mkdir()

    def write():
        (folder / "p.json").write_text(json.dumps(pipe.declaration))

    write()
    assert other.name in fleet.json("diff", folder)["absent"]
    assert "adds 12 rows: 12 calls, about $" in fleet.cli("apply", folder).stdout
    shown = fleet.cli("enable", pipe.name, "--batch", "--max-usd", 1).stdout
    assert shown.index("with --batch") < shown.index("enabled")
    until(lambda: len(pipe.written) == 12 and pipe.status.backfill is None)

    pipe.edit(transform=LOUD)
    write()
    fleet.cli("save", folder)
    assert "3 of 3 changed (100%)" in fleet.cli("try", pipe.name, "--rows", 3).stdout
    assert {"rows": 12, "calls": 9}.items() <= fleet.json("estimate", pipe.name, "--stale").items()
    assert "makes 12 rows stale" in fleet.cli("deploy", pipe.name, "--max-usd", 0, code=1).stdout
    fleet.cli("deploy", pipe.name)
    assert fleet.json("backfill", "start", pipe.name, "--stale", "--limit", 5, "--wait")["rows_done"] == 5
    assert fleet.json("rollback", pipe.name)["generation"] == 3
    assert '~ transform.prompt: "{{body}}!" -> "{{body}}"' in fleet.cli("history", pipe.name).stdout
    assert fleet.json("answers", "purge", pipe.name)["purged"] == 17


_VALUES = st.recursive(
    st.integers(0, 2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "a", "b"]), inner),
)


@settings(max_examples=300, derandomize=True, database=None)
@given(_VALUES, _VALUES)
def test_there_are_edits_exactly_when_two_values_differ(before, after):
    assert bool(list(edits(before, after))) == (before != after)
