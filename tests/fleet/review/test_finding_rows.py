"""Searching, filtering, sorting, paging and counting a target's rows."""

import json
import random
from collections import Counter

import pytest

from registry.errors import BadUsage, NotFound
from registry.operations import browsing, correcting, explaining, groups, row_counts, row_filters, row_pages
from registry.operations.row_filters import RowFilter

pytestmark = pytest.mark.system

COLUMNS = "id bigint PRIMARY KEY, body text, mood text, score int, secret text DEFAULT 'hidden'"
MOODS = ["good", "bad", "50%_off", None]
GROUP_COLUMNS = "id bigint PRIMARY KEY, chat text, kind text DEFAULT 'message', body text"


def copied(fleet, rows):
    """A SQL enrichment that copies two columns, and the rows of its source."""
    draw = random.Random(3)
    source = [(n, f"Text {draw.choice('abc')}", draw.choice(MOODS), draw.choice([1, 2, 10, None])) for n in range(rows)]
    outputs = [
        {"column": "label", "expression": "mood"},
        {"column": "points", "expression": "score + 0 * length(body)"},
    ]
    pipe = fleet.pipe(columns=COLUMNS, transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs})
    pipe.sql(
        "INSERT INTO {source} SELECT * FROM unnest(%s::int[], %s::text[], %s::text[], %s::int[])",
        *map(list, zip(*source, strict=True)),
    )
    return pipe.run(), source


def find(pipe, search=None, filters=None, mark=None, **options):
    return row_pages.find(pipe.db, pipe.name, RowFilter(search, filters, mark), **options)


def ids(page):
    return [int(row.key["id"]) for row in page.rows]


def pretend_it_is_large(monkeypatch):
    monkeypatch.setattr(row_filters, "CHEAP_COST", -1)
    monkeypatch.setattr(row_pages, "QUICK_SECONDS", 0)
    monkeypatch.setattr(row_pages, "FIRST_WINDOW", 9)


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_paging_either_way_meets_each_wanted_row_once_and_in_order(fleet, monkeypatch, is_large):
    pipe, source = copied(fleet, 45)
    if is_large:
        pretend_it_is_large(monkeypatch)
    choices = [
        ({}, lambda row: True),
        ({"search": "TEXT B"}, lambda row: row[1] == "Text b"),
        ({"search": "%_"}, lambda row: row[2] == "50%_off"),
        ({"search": "hidden"}, lambda row: False),
        ({"filters": ["label!=good", "points >= 2"]}, lambda row: row[2] != "good" and (row[3] or 0) >= 2),
        ({"filters": ["label is null"]}, lambda row: row[2] is None),
    ]
    orders = [(None, 0, False), ("id", 0, True), ("points", 3, False), ("label", 2, True)]
    for wanted, matches in choices:
        for sort, at, ascending in orders:
            rows = sorted(filter(matches, source), reverse=not ascending)
            known = sorted((row for row in rows if row[at] is not None), key=lambda row: row[at], reverse=not ascending)
            expected = [row[0] for row in known + [row for row in rows if row[at] is None]]
            options = wanted | {"sort": sort, "ascending": ascending, "limit": 7}

            page = find(pipe, **options)
            forward = ids(page)
            while page.next:
                page = find(pipe, **options, after=page.next)
                forward += ids(page)
            backward = ids(page)
            while page.previous:
                page = find(pipe, **options, before=page.previous)
                backward = ids(page) + backward
            assert forward == backward == expected, options


def test_a_large_target_says_what_it_left_out_unless_asked_to_be_thorough(fleet, monkeypatch):
    pipe, source = copied(fleet, 6000)
    pipe.sql("ANALYZE {target}")
    pretend_it_is_large(monkeypatch)
    monkeypatch.setattr(row_pages, "SORTED_ROWS", 5)
    monkeypatch.setattr(row_counts, "SAMPLED_ROWS", 3000)

    quick, thorough = (find(pipe, filters=["id<1"], thorough=choice) for choice in (False, True))
    assert (ids(quick), quick.cut_short_after, quick.next) == ([], 9, '["5991"]')
    assert (ids(thorough), thorough.cut_short_after, thorough.next) == ([0], None, None)

    quick, thorough = (find(pipe, sort="points", thorough=choice) for choice in (False, True))
    assert (sorted(ids(quick)), quick.sorted_among) == (list(range(5995, 6000)), 5)
    assert ({row.target["points"] for row in thorough.rows}, thorough.sorted_among) == ({"10"}, None)

    estimate, exact = (row_counts.count(pipe.db, pipe.name, thorough=choice) for choice in (False, True))
    assert 0 < estimate.sample_rows < 6000 and 3000 < estimate.rows < 9000
    assert (exact.rows, exact.sample_rows) == (6000, None)
    assert {each.label: each.rows for each in exact.labels["label"]} == Counter(row[2] for row in source)
    assert exact.numbers["points"].sum == sum(row[3] or 0 for row in source)


def test_a_bad_filter_order_or_position_is_named(fleet):
    pipe, _ = copied(fleet, 2)
    for options, message in [
        ({"filters": ["lable=good"]}, "did you mean 'label'"),
        ({"filters": ["secret=hidden"]}, "no column 'secret'"),
        ({"filters": ["label"]}, "should be a column, one of"),
        ({"filters": ["points>many"]}, "'points>many': invalid input syntax"),
        ({"search": "a\0"}, "no NUL"),
        ({"sort": "body"}, "no column 'body'"),
        ({"sort": "points", "before": '["1"]'}, "before should be the position"),
        ({"after": "[null]"}, "after should be the position"),
    ]:
        with pytest.raises(BadUsage, match=message):
            find(pipe, **options)
    assert ids(find(pipe, filters=["label=' OR true --"])) == []


def test_rows_are_marked_and_found_by_their_marks(fleet):
    pipe = fleet.pipe(6, transform={"fallback": ["sim/another"]}).run()
    pipe.behave({"contains": "bad", "fault": "garbled"})
    for key in 1, 2:
        correcting.correct(pipe.db, "ann", pipe.name, key, {"echo": "mine"})
    pipe.sql("UPDATE {source} SET body = CASE id WHEN 2 THEN 'new' ELSE 'bad' END WHERE id IN (2, 3)")
    pipe.wait().sql("UPDATE {target} SET _answered_by = CASE id WHEN 4 THEN 'sim/another' WHEN 5 THEN 'student' END")

    marks = ["corrected", "needs_review", "failed", "fallback", "student"]
    assert [ids(find(pipe, mark=mark)) for mark in marks] == [[2, 1], [2], [3], [4], [5]]
    rows = {int(row.row_key): row for row in find(pipe).rows}
    assert ids(find(pipe, mark="stale")) == [key for key, row in rows.items() if row.is_stale]
    assert (rows[2].needs_review, rows[3].stale_reason, rows[5].answered_by) == (True, "failed", "student")
    assert row_counts.count(pipe.db, pipe.name, RowFilter("row 1", None, "corrected")).rows == 1


def test_a_list_of_labels_is_filtered_and_counted_by_its_items(fleet):
    pipe = fleet.pipe(3, transform={"outputs": [{"column": "tags", "type": "text[]", "values": ["a", "b"]}]}).run()
    pipe.sql("UPDATE {target} SET tags = (ARRAY['a', 'b'])[1:id - 1]")
    assert (ids(find(pipe, filters=["tags=a"])), ids(find(pipe, filters=["tags!=b"]))) == ([3, 2], [2, 1])
    counted = row_counts.count(pipe.db, pipe.name).labels["tags"]
    assert [(each.label, each.rows) for each in counted] == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("is_indexed", [False, True], ids=["no index", "index"])
def test_a_group_shows_its_members_and_whether_it_failed(fleet, is_indexed):
    pipe = fleet.pipe(
        columns=GROUP_COLUMNS,
        filter="kind = 'message'",
        trigger={"kind": "group", "group_by": "chat", "ready_when": {"signal": "kind = 'end'"}},
        transform={"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}},
    )
    if is_indexed:
        pipe.sql("CREATE INDEX ON {source} (chat)")
    pipe.behave({"contains": "broken", "fault": "garbled"})
    pipe.sql("INSERT INTO {source} (id, chat, body) SELECT n, 'ann', 'line ' || n FROM generate_series(1, 4) n")
    pipe.sql("INSERT INTO {source} (id, chat, body) VALUES (5, 'ann', repeat('x', 3000)), (6, 'bob', 'broken')")
    pipe.sql("INSERT INTO {source} (id, chat, kind) VALUES (7, 'ann', 'end'), (8, 'bob', 'end')")
    pipe.run()

    (row,) = browsing.rows(pipe.db, pipe.name)
    cut = "x" * 2048 + "…"
    assert (row.members, row.member_count) == ([{"body": "line 3"}, {"body": "line 4"}, {"body": cut}], 5)
    assert (row.source["body"], "body" in row.shortened) == (cut, True)
    whole = browsing.members(pipe.db, pipe.name, "ann")
    assert (whole.total, whole.members[0], whole.members[-1]) == (5, {"body": "line 1"}, {"body": "x" * 3000})
    with pytest.raises(NotFound):
        browsing.members(pipe.db, pipe.name, "nobody")
    correcting.correct(pipe.db, "ann", pipe.name, "ann", {"echo": "mine"})
    assert [len(find(pipe, text).rows) for text in ("line 1", "broken")] == [1, 0]

    assert {group.key: group.state for group in groups.page(pipe.db, pipe.name)} == {
        "ann": "up_to_date",
        "bob": "failed",
    }
    (failed,) = groups.page(pipe.db, pipe.name, prefix="b")
    assert failed.error == pipe.letters[0].error


def test_the_commands_and_the_client_offer_the_same(fleet, client):
    pipe, source = copied(fleet, 20)
    good = [row[0] for row in source if row[2] == "good"]
    first = fleet.cli("rows", "list", pipe.name, "--filter", "label=good", "--ascending", "--limit", 2, "--json")
    position = json.loads(first.stdout)["next"]
    assert f"--after '{position}'" in first.stderr
    assert ids(client.find_rows(pipe.name, filters=["label=good"], ascending=True, after=position)) == good[2:]
    assert client.count_rows(pipe.name, search="GOOD").rows == len(good)
    assert "50%_off" in fleet.cli("rows", "list", pipe.name, "--sort", "points").stdout
    assert fleet.cli("rows", "count", pipe.name).stdout.startswith("20 rows\n")


def test_odd_names_types_and_a_key_of_two_columns(fleet, monkeypatch):
    outputs = [
        {"column": "doc", "expression": """('"' || "50% a=b" || n || '"')::jsonb"""},
        {"column": "ratio", "expression": "CASE WHEN n = 1 THEN 'NaN'::float8 ELSE n END"},
    ]
    pipe = fleet.pipe(
        columns='shop text COLLATE "C", n int, "50% a=b" text, PRIMARY KEY (shop, n)',
        transform={"type": "sql", "model": None, "prompt": None, "outputs": outputs},
    )
    pipe.sql(
        "INSERT INTO {source} SELECT shop, n, 'Ü' FROM unnest(%s::text[]) shop, generate_series(1, 8) n", ["a'%", "b"]
    )
    pipe.run()
    pretend_it_is_large(monkeypatch)
    options = {"search": "a'%", "filters": ["doc~3"], "thorough": True}
    (row,) = find(pipe, **options).rows
    assert explaining.explain(pipe.db, pipe.name, row.row_key).key == {"shop": "a'%", "n": 3}
    first = find(pipe, sort="doc", limit=3)
    assert [row.key["n"] for row in first.rows + find(pipe, sort="doc", after=first.next, limit=1).rows] == list("8877")
    assert row_counts.count(pipe.db, pipe.name, RowFilter("a'%"), thorough=True).numbers["ratio"].sum == 35
