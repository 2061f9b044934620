"""The first release's answers name no row. An upgrade deletes none of them, and `erase` still finds a deleted row's."""

import pytest

pytestmark = pytest.mark.system

PIPELINE = """
name: echoes
kind: enrich
source: notes
target: echoes
trigger: {kind: change}
transform: {model: sim/erasure, prompt: "{{body}}", outputs: [{column: echo}]}
"""
ANSWERS = "SELECT answer::json ->> 'echo' FROM rowmill.answers ORDER BY 1"


def test_answers_without_a_link_to_their_row_are_erased(released):
    site = released()
    site.sql("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'secret'), (2, 'stays')")
    site.apply(PIPELINE, "--enable")
    site.cli("wait", "echoes")
    site.sql("UPDATE notes SET body = 'secret, edited' WHERE id = 1")
    site.cli("wait", "echoes")
    site.upgrade()
    site.sql("DELETE FROM notes WHERE id = 1")
    site.cli("wait", "echoes")
    assert len(site.fleet_sql(ANSWERS)) == 3

    assert site.json("erase", "notes", 1)["remaining"] == []
    assert site.fleet_sql(ANSWERS) == [("stays",)]
    site.sql("TRUNCATE notes")
    site.cli("wait", "echoes")
    site.sql("INSERT INTO notes VALUES (2, 'stays')")
    site.cli("wait", "echoes")
    assert site.sim.stats("erasure")["requests"] == 3
