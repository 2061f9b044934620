"""Pipelines that read other pipelines' targets."""

import pytest

from registry.errors import RowmillError
from registry.operations import applying, control, removal
from registry.operations.preview import preview
from tests.fleet.sql_transforms.sales import COUNT
from tests.harness import until


def reader(fleet, first, **members):
    return fleet.pipe(columns=None, source=first.source, **members)


def test_a_costly_model_runs_only_on_what_a_cheap_one_flagged(fleet):
    cheap = fleet.pipe(20)
    cheap.behave({"contains": "row 1", "fault": "hold"})
    flagged = f"({cheap.target}.echo NOT LIKE 'row 1%') IS NOT TRUE"
    costly = reader(fleet, cheap, filter=flagged, transform={"prompt": "{{body}} / {{" + cheap.target + ".echo}}"})
    applying.apply(fleet.db, "test", [costly.draft, cheap.draft], enable=True)
    until(lambda: cheap.stats["held"] == 11 and len(cheap.written) == 9)
    assert costly.calls == 0, "the filter is true of a missing value, and yet no call is made on one"
    assert "Waiting on an enrichment" in [note.title for note in preview(fleet.db, costly.name).notes]

    cheap.behave(latency_ms=200)
    costly.wait().assert_exact("body LIKE 'row 1%'", echo="body || ' / ' || body")
    cheap.sql(
        "UPDATE {source} SET body = 'row 1, edited' WHERE id = 1; UPDATE {source} SET body = 'other' WHERE id = 10"
    )
    costly.wait().assert_exact("body LIKE 'row 1%'", echo="body || ' / ' || body")
    assert costly.calls == 12, "the edited row is paid for once, not once more with the old upstream value"
    assert [notice.title for notice in costly.status.notices] == ["Waiting for its input"]


def test_jsonata_and_bare_names_read_enrichments_too(fleet):
    first = fleet.pipe(2).run()
    inputs = {"loud": {"jsonata": f"$uppercase({first.target}.echo)"}}
    second = reader(fleet, first, filter="echo <> 'row 1'", transform={"prompt": "{{loud}}", "inputs": inputs}).run()
    assert second.written == {2: "ROW 2"}

    removal.delete(fleet.db, "test", first.name)
    first.sql("ALTER TABLE {source} ADD unrelated int; UPDATE {target} SET echo = 'by hand' WHERE id = 2")
    assert second.wait().written == {2: "BY HAND"}


def test_rows_can_read_their_groups_result(fleet):
    trigger = {"kind": "group", "group_by": "note", "ready_when": {"signal": "true"}}
    outputs = [{"column": "size", "expression": "count(*)"}]
    sizes = fleet.pipe(
        trigger=trigger, transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs}
    ).run()
    rows = reader(fleet, sizes, transform={"prompt": "{{body}} of {{size}}"}).run()
    sizes.sql("INSERT INTO {source} VALUES (1, 'a', 'x'), (2, 'b', 'y')")
    assert rows.wait().written == {1: "a of 1", 2: "b of 1"}
    sizes.sql("INSERT INTO {source} VALUES (3, 'c', 'x')")
    assert rows.wait().written == {1: "a of 2", 2: "b of 1", 3: "c of 2"}


@pytest.mark.parametrize("on_source_delete", ["mirror", "keep"])
def test_a_rollup_by_an_enrichment_has_a_null_group_and_counts_each_row_once(fleet, sales, on_source_delete):
    moods = fleet.pipe(filter="note IS NULL")
    moods.insert(30, "'mood ' || mod(id, 3)")
    moods.sql("UPDATE {source} SET note = 'not enriched' WHERE id > 25")
    moods.sql("CREATE TABLE {target} (id bigint PRIMARY KEY REFERENCES {source} ON DELETE CASCADE)")
    keys = [{"column": "created_at", "period": "day"}, f"{moods.target}.echo"]
    rollup = sales(
        columns=None, source=moods.source, group_by=keys, measures=[COUNT], on_source_delete=on_source_delete
    )
    applying.apply(fleet.db, "test", [rollup.draft, moods.draft], enable=True)

    def counts():
        return dict(rollup.wait().sql("SELECT echo, sum(n) FROM {target} GROUP BY 1"))

    assert counts() == {"mood 0": 8, "mood 1": 9, "mood 2": 8, None: 5}
    moods.sql(
        "UPDATE {source} SET body = 'mood 9', created_at = '2020-01-01' WHERE id IN (1, 26);"
        " UPDATE {source} SET note = NULL WHERE id = 26"
    )
    before = counts()
    assert before == {"mood 0": 8, "mood 1": 8, "mood 2": 8, "mood 9": 2, None: 4}
    moods.sql("DELETE FROM {source} WHERE id IN (1, 2, 26, 30)")
    assert counts() == (before if on_source_delete == "keep" else {"mood 0": 8, "mood 1": 8, "mood 2": 7, None: 3})


def test_a_rollup_can_feed_a_model_and_another_rollup(fleet, sales):
    shops = sales(40, group_by=["shop"])
    told = fleet.pipe(columns=None, source=shops.target, transform={"prompt": "{{shop}}: {{n}}"})
    sizes = sales(columns=None, source=shops.target, group_by=[{"column": "n", "as": "size"}], measures=[COUNT])
    applying.apply(fleet.db, "test", [sizes.draft, told.draft, shops.draft], enable=True)
    told.wait()
    shops.insert(1)
    assert sorted(echo for (echo,) in told.wait().sql("SELECT echo FROM {target}")) == [
        ": 10",
        "shop 1: 11",
        "shop 2: 10",
        "shop 3: 10",
    ]
    assert sorted(sizes.wait().sql("SELECT size, n FROM {target}")) == [(10, 3), (11, 1)]
    assert told.calls == 5


def test_a_loop_through_enrichments_is_refused(fleet):
    first = fleet.pipe(1).run()
    second = reader(fleet, first, filter=f"{first.target}.echo <> ''").run()
    with pytest.raises(RowmillError, match="in a loop"):
        first.edit(filter=f"{second.target}.echo <> ''").apply()


def test_status_says_when_its_input_was_rebuilt_since_it_wrote(fleet):
    first = fleet.pipe(3).run()
    second = reader(fleet, first, transform={"prompt": "{{echo}}"}).run()
    control.disable(fleet.db, "test", second.name)
    first.edit(transform={"prompt": "new {{body}}"}).apply()
    first.backfill(stale=True)
    first.wait()
    assert "Rebuild needed" in fleet.cli("status", second.name).stdout
    control.enable(fleet.db, "test", second.name)
    second.wait().assert_exact(echo="'new ' || body")
    assert [notice.title for notice in second.status.notices] == ["Waiting for its input"]

    control.disable(fleet.db, "test", first.name)
    second.wait()
    first.insert(1)
    with pytest.raises(RowmillError, match=f"{first.name} is disabled"):
        second.wait()


def test_a_bare_name_stays_with_its_enrichment_and_any_key_will_do(fleet):
    first = fleet.pipe(columns="_id text PRIMARY KEY, body text").run()
    second = reader(fleet, first, transform={"prompt": "again {{echo}}"}).run()
    first.sql("ALTER TABLE {source} ADD echo text; INSERT INTO {source} VALUES ('x', 'enriched', 'own')")
    assert second.wait().sql("SELECT echo FROM {target}") == [("again enriched",)]
