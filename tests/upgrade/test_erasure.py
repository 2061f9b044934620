"""The first release's answers name no row. Those of deleted rows are erased, and the others roll back for free."""

import pytest

from tests.harness import until

pytestmark = pytest.mark.system

PIPELINE = """
name: echoes
kind: enrich
source: notes
target: echoes
trigger: {kind: change}
transform: {model: sim/MODEL, prompt: "PREFIX{{body}}", outputs: [{column: echo}]}
"""
ANSWERS = "SELECT answer::json ->> 'echo' FROM rowmill.answers ORDER BY 1"


@pytest.mark.parametrize("linked_by", ["erase", "worker"])
def test_answers_without_a_link_to_their_row_are_erased(released, linked_by):
    site, model = released(), f"linked-by-{linked_by}"
    site.sql("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'secret'), (2, 'stays')")
    for prefix in "", "new ":
        site.apply(PIPELINE.replace("MODEL", model).replace("PREFIX", prefix), "--enable")
        site.cli("wait", "echoes")
    site.cli("backfill", "start", "echoes", "--all", "--yes")
    site.cli("wait", "echoes")
    site.sql("DELETE FROM notes WHERE id = 1")
    site.cli("wait", "echoes")
    if linked_by == "erase":
        site.cli("disable", "echoes")
    site.upgrade()
    if linked_by == "worker":
        until(
            lambda: (
                not site.fleet_sql(
                    "SELECT 1 FROM rowmill.answers WHERE origin IS NULL UNION SELECT 1 FROM rowmill.upkeep"
                )
            )
        )
    assert len(site.fleet_sql(ANSWERS)) == 4

    assert site.json("erase", "notes", 1)["remaining"] == []
    assert site.fleet_sql(ANSWERS) == [("new stays",), ("stays",)]
    site.cli("enable", "echoes")
    site.cli("rollback", "echoes")
    site.cli("backfill", "start", "echoes", "--all", "--yes")
    site.cli("wait", "echoes")
    assert site.sql("SELECT id, echo FROM echoes") == [(2, "stays")]
    assert site.sim.stats(model)["requests"] == 4
