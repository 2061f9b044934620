"""Preview shows the working version on real rows, and changes nothing."""

import pytest

from registry.errors import RowmillError
from registry.operations import versions
from registry.operations.preview import preview


def saved(pipe):
    versions.save(pipe.db, "test", [pipe.draft])
    return preview(pipe.db, pipe.name)


def titles(found):
    return [note.title for note in found.notes]


@pytest.mark.parametrize("provider", ["sim", "claude"])
def test_it_shows_the_very_request_that_is_later_sent(fleet, provider):
    pipe = fleet.pipe(8, provider=provider, filter="id < 8", trigger={"kind": "schedule", "cron": "0 0 6 * * *"})
    pipe.behave(record=True)
    pipe.sql("UPDATE {source} SET body = repeat('é', 5000) WHERE id = 6")
    found = saved(pipe)

    assert [row["id"] for row in found.rows] == [7, 6, 5, 4, 3]
    assert len(found.rows[1]["body"].encode()) <= 2048
    assert [(c.name, c.role, c.type) for c in found.columns] == [
        ("id", "grain_key", "bigint"),
        ("body", "input", "text"),
        ("echo", "output", "text"),
    ]
    assert [firing.hour for firing in found.next_firings] == [6] * 5
    assert "Output without a description" in titles(found)
    assert (pipe.calls, pipe.value("SELECT to_regclass('{target}')")) == (0, None)
    assert found.request in [call["body"] for call in pipe.run().recorded]


@pytest.mark.system
def test_it_is_of_the_working_version(site):
    pipe = site.pipe(1)
    pipe.apply()
    saved(pipe.edit(transform={"prompt": "[red]draft {{body}}\x1b"}))
    assert site.json("preview", pipe.name)["generation"] == 2
    assert "[red]draft row 1\\u001b" in site.cli("preview", pipe.name).stdout


def test_its_notes_and_refusals(site):
    pipe = site.pipe(filter="id > 5", transform={"outputs": [{"column": "n", "type": "numeric(3, 1)"}]})
    assert {"No data yet", "Values may be narrowed"} <= set(titles(saved(pipe)))
    pipe.insert(2)
    assert "No matching rows" in titles(saved(pipe))
    with pytest.raises(RowmillError, match=r"fix the declaration(.|\n)*transform.model: is required"):
        saved(pipe.edit(transform={"model": None}))


def test_it_shows_the_group_of_the_newest_row(fleet):
    trigger = {"kind": "group", "group_by": "note", "ready_when": {"signal": "true"}, "members": {"limit": 7}}
    pipe = fleet.pipe(20, trigger=trigger, transform={"prompt": "{{members}}", "inputs": {"n": {"jsonata": "id * 2"}}})
    pipe.sql("UPDATE {source} SET note = 'chat ' || id % 2")
    pipe.behave(record=True)
    found = saved(pipe)
    assert found.rows == [{"note": "chat 0", "n": n} for n in (24, 28, 32, 36, 40)]
    assert "The group was cut by the fetch limit" in titles(found)
    assert any("CREATE INDEX" in note.message for note in found.notes)
    assert found.request in [call["body"] for call in pipe.run().recorded]
