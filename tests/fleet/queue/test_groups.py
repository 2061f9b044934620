"""A group is evaluated exactly when its conditions say, on the members that its selection says."""

import json

import pytest

from registry.errors import RowmillError
from registry.operations import backfills, control, groups
from tests.harness import until

COLUMNS = "id serial PRIMARY KEY, chat int, body text, rating int, created_at timestamptz DEFAULT clock_timestamp()"
ENDS = "body = 'end'"
NEVER = "1h"


def chats(site, *, members=None, prompt="{{members}}", index=True, options=None, **ready_when):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": ready_when, "members": members}
    transform = {"prompt": prompt, "inputs": {"text": {"column": "body"}}}
    pipe = site.pipe(columns=COLUMNS, trigger=trigger, transform=transform, **(options or {}))
    if index:
        pipe.sql("CREATE INDEX ON {source} (chat)")
    return pipe


def say(pipe, chat, *texts, ago="0"):
    statement = (
        "INSERT INTO {source} (chat, body, created_at) SELECT %s, unnest(%s::text[]), clock_timestamp() - %s::interval"
    )
    pipe.sql(statement, chat, list(texts), ago)


def seen(pipe):
    return {chat: [m["text"] for m in json.loads(echo)] for chat, echo in pipe.sql("SELECT chat, echo FROM {target}")}


def states(pipe):
    return {group.key: group.state for group in groups.page(pipe.db, pipe.name, limit=10_000)}


@pytest.mark.parametrize("index", [True, False])
def test_a_quiet_group_is_evaluated_again_with_every_member(fleet, index):
    pipe = chats(fleet, idle="0.2s", index=index).run()
    pipe.behave({"times": 1, "fault": "hold"})
    say(pipe, 1, "a", "b")
    say(pipe, None, "in no group")
    until(lambda: pipe.stats["held"])
    say(pipe, 1, "during the call")
    pipe.release()
    until(lambda: seen(pipe) == {1: ["a", "b", "during the call"]})

    pipe.sql("UPDATE {source} SET body = 'edited' WHERE body = 'a'; UPDATE {source} SET chat = 2 WHERE body = 'b'")
    until(lambda: seen(pipe) == {1: ["edited", "during the call"], 2: ["b"]})
    pipe.sql("UPDATE {source} SET rating = 1")
    until(pipe.is_at_rest)
    assert pipe.calls == 4
    assert states(pipe) == {1: "up_to_date", 2: "up_to_date"}


@pytest.mark.system
def test_a_signal_fires_once_also_from_a_row_that_the_filter_leaves_out(fleet):
    pipe = chats(fleet, signal=ENDS, idle=NEVER, options={"filter": "body <> 'end'"}).run()
    say(pipe, 1, "a")
    assert (seen(pipe.wait()), states(pipe)) == ({}, {1: "waiting"})
    say(pipe, 1, "end")
    assert seen(pipe.wait()) == {1: ["a"]}

    say(pipe, 1, "later")
    pipe.sql("UPDATE {source} SET rating = 5")
    assert (seen(pipe.wait()), states(pipe)) == ({1: ["a"]}, {1: "waiting"})
    shown = fleet.json("groups", "show", pipe.name, 1)
    assert [(condition["name"], condition["met"]) for condition in shown["conditions"]] == [
        ("idle", False),
        ("signal", False),
    ]
    assert pipe.status.groups.waiting == 1
    assert pipe.status.lag_seconds == 0

    pipe.sql("UPDATE {source} SET body = 'end' WHERE body = 'a'")
    assert seen(pipe.wait()) == {1: ["later"]}


def test_rows_that_the_filter_leaves_out_are_no_activity(fleet):
    pipe = chats(fleet, idle="0.4s", options={"filter": "body <> 'ping'"}).run()
    say(pipe, 1, "a")
    until(lambda: say(pipe, 1, "ping") or seen(pipe))
    assert seen(pipe) == {1: ["a"]}


@pytest.mark.parametrize("emptying", ["DELETE FROM {source}", "TRUNCATE {source}", "UPDATE {source} SET chat = NULL"])
def test_an_emptied_groups_result_goes_at_once(fleet, emptying):
    pipe = chats(fleet, signal=ENDS).run()
    say(pipe, 1, "end")
    say(pipe, 2, "never ends")
    assert list(seen(pipe.wait())) == [1]
    pipe.sql(emptying)
    assert (seen(pipe.wait()), states(pipe)) == ({}, {})


@pytest.mark.system
def test_staleness_pays_again_until_the_ceiling(fleet):
    pipe = chats(fleet, signal=ENDS, max_staleness="0.3s", cost_ceiling=3).run()
    say(pipe, 1, "end")
    until(lambda: states(pipe) == {1: "at_cap"})
    assert pipe.wait().calls == 3
    with pytest.raises(RowmillError, match="at its cap"):
        groups.evaluate(pipe.db, "test", pipe.name, "1")

    pipe.backfill(force=True)
    assert pipe.wait().calls == 3
    assert backfills.recent(pipe.db, pipe.name)[0].state == "queued"

    pipe.edit(trigger=pipe.declaration["trigger"] | {"ready_when": {"signal": ENDS, "cost_ceiling": 4}}).run()
    assert pipe.calls == 4
    assert backfills.recent(pipe.db, pipe.name)[0].state == "done"


@pytest.mark.system
def test_groups_at_their_ceiling_do_not_crowd_out_a_ready_one(fleet):
    pipe = chats(fleet, signal=ENDS, cost_ceiling=1, options={"advanced": {"rows_per_scan": 500}}).run()
    everyone = (
        "INSERT INTO {source} (chat, body) SELECT n, unnest(ARRAY[%s || n, 'end']) FROM generate_series(1, 2000) n"
    )
    pipe.sql(everyone, "first ")
    pipe.wait().sql(everyone, "second ")
    say(pipe, 0, "end")
    assert seen(pipe.wait())[0] == ["end"]
    assert (pipe.calls, pipe.status.groups.at_cap) == (2001, 2000)

    mine = "pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = %s) AND grain = '7'"
    pipe.sql(f"UPDATE rowmill.groups SET capped_until = now(), evaluated_on = evaluated_on - 1 WHERE {mine}", pipe.name)
    assert len(seen(pipe.wait())[7]) == 4


def test_a_late_scan_does_not_take_an_active_group_for_idle(fleet):
    pipe = chats(fleet, idle=NEVER, options={"advanced": {"rows_per_scan": 2}}).run()
    say(pipe, 1, "a")
    say(pipe, 2, "b")
    pipe.wait()
    control.disable(pipe.db, "test", pipe.name)
    say(pipe, 3, *"others come first")
    say(pipe, 1, "still talking")
    # An hour passes while nothing is scanned.
    mine = "pipeline_id = (SELECT id FROM rowmill.pipelines WHERE name = %s)"
    pipe.sql(f"UPDATE rowmill.groups SET idle_at = now() WHERE {mine}", pipe.name)
    control.enable(pipe.db, "test", pipe.name)
    assert seen(pipe.wait()) == {2: ["b"]}


def test_history_obeys_the_conditions_too(fleet):
    pipe = chats(fleet, idle=NEVER, signal=ENDS, options={"advanced": {"rows_per_scan": 2}})
    say(pipe, 1, "long", "ago", "and", "quiet", ago="2 hours")
    say(pipe, 2, "just", "end")
    say(pipe, 3, "open")
    pipe.run()
    assert states(pipe) == {1: "up_to_date", 2: "up_to_date", 3: "waiting"}
    assert seen(pipe)[1] == ["long", "ago", "and", "quiet"]

    pipe.edit(transform={"prompt": " {{members}}"}).apply()
    pipe.backfill(force=True)
    assert pipe.wait().calls == 4, "each up-to-date group once more, and the open one not yet"
    say(pipe, 3, "end")
    assert seen(pipe.wait())[3] == ["open", "end"]


def test_skipped_groups_stay_skipped_until_they_change(fleet):
    pipe = chats(fleet, idle="0.05s")
    for chat in 1, 2:
        say(pipe, chat, f"old {chat}", ago="1 day")
    pipe.apply(enable=False)
    control.enable(pipe.db, "test", pipe.name, from_now=True)
    pipe.sql("UPDATE {source} SET rating = 1")
    say(pipe, 2, "new")
    until(pipe.is_at_rest)
    assert seen(pipe.wait()) == {2: ["old 2", "new"]}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (None, list(range(51, 251))),
        ({"limit": 3}, [248, 249, 250]),
        ({"limit": 3, "order_by": ["rating desc", "created_at"]}, [9, 19, 29]),
        ({"limit": 30, "prefer": "id % 100 = 0"}, [100, 200]),
        ({"limit": 2, "prefer": "rating > 99"}, [249, 250]),
    ],
)
def test_members_are_chosen_as_declared_and_shown_oldest_first(fleet, members, expected):
    prompt = "{{chat}}|{{members_included}}|{{members_omitted}}|{{members_truncated}}|{{members_notice}}|{{members}}"
    pipe = chats(fleet, idle=NEVER, members=members, prompt=prompt)
    pipe.sql("INSERT INTO {source} SELECT n, 7, n, n % 10, date '2020-01-01' + n FROM generate_series(1, 250) n")
    key, included, omitted, truncated, notice, shown = pipe.run().value("SELECT echo FROM {target}").split("|")
    assert [int(member["text"]) for member in json.loads(shown)] == expected
    assert (key, int(included), int(omitted), truncated) == ("7", len(expected), 250 - len(expected), "false")
    assert f"{len(expected)} of the 250 members" in notice


def test_a_group_beyond_the_size_budget_is_cut_and_says_so(fleet):
    options = {"advanced": {"max_group_characters": 5000}}
    pipe = chats(fleet, signal=ENDS, prompt="{{members_truncated}}|{{members_notice}}|{{members}}", options=options)
    say(pipe, 1, "short", "x" * 9_000_000, "y" * 4000, "end")
    truncated, notice, shown = pipe.run().value("SELECT echo FROM {target}").split("|")
    short, first, second, end = (member["text"] for member in json.loads(shown))
    assert (truncated, short, end, len(first)) == ("true", "short", "end", len(second))
    assert 4900 < len(shown) <= 5000
    assert "cut short" in notice


@pytest.mark.system
def test_evaluate_pays_even_if_nothing_changed_and_works_while_paused(new_site):
    site = new_site(probe_seconds=600, max_probe_seconds=600)
    site.start()
    pipe = chats(site, idle=NEVER).run()
    say(pipe, 1, "open")
    pipe.wait()
    for calls in 1, 2:
        site.cli("groups", "evaluate", pipe.name, "01")
        assert pipe.wait().calls == calls

    site.sql(
        "UPDATE rowmill.pipelines SET pause_cause = 'dead_letters', pause_reason = 'a test', paused_at = now(),"
        " probe_at = now() + interval '1 hour'"
    )
    groups.evaluate(pipe.db, "test", pipe.name, "1")
    until(lambda: pipe.calls == 3)
    assert "is of type integer" in site.cli("groups", "evaluate", pipe.name, "one", code=1).stderr
    assert "no group '2'" in site.cli("groups", "evaluate", pipe.name, 2, code=1).stderr
    assert "evaluations today" in site.cli("groups", "list", pipe.name).stdout


def test_a_group_that_cannot_be_read_is_a_dead_letter_alone(fleet):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"signal": "true"}}
    transform = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}
    pipe = fleet.pipe(
        columns="id serial PRIMARY KEY, chat text, body jsonb, at timestamptz", trigger=trigger, transform=transform
    ).run()
    pipe.sql(
        "INSERT INTO {source} (chat, body, at) VALUES ((SELECT string_agg(md5(n::text), '')"
        " FROM generate_series(1, 200) n), '1', NULL),"
        " ('deep', (repeat('[', 10100) || repeat(']', 10100))::jsonb, NULL), ('fine', '1', '-infinity')"
    )
    assert seen(pipe.wait()) == {"fine": [1]}
    assert sorted(letter.error for letter in pipe.letters) == [
        "a member nests too deeply",
        "its key is longer than 2,688 bytes",
    ]
