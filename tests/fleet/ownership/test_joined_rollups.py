"""A rollup over a join, under a fleet's role that is no superuser."""

import pytest

from registry.operations import overview
from tests.fleet.ownership.tickets import Tickets

DECLARATION = """\
name: @by_team
kind: aggregate
target: @by_team
trigger: change
sql: |
  INSERT INTO @by_team (team, n)
  SELECT m.team, count(*) FROM @tickets t
  JOIN @members m ON m.name = t.tenant
  GROUP BY 1 HAVING count(*) > 1
"""


@pytest.mark.system
def test_the_commands_know_a_joined_table_and_its_policy_protects_the_target(app, write):
    tickets, site = Tickets(app), app.site
    name, members = tickets.fill("@by_team"), tickets.fill("@members")
    app.as_admin(f"""
        CREATE TABLE {members} (name text PRIMARY KEY, team text);
        INSERT INTO {members} VALUES ('{app.ann}', 'red'), ('{app.bob}', 'blue');
        ALTER TABLE {members} OWNER TO {app.owner}, ENABLE ROW LEVEL SECURITY;
    """)
    path = write("by_team.yaml", tickets.fill(DECLARATION.replace("m.name", "m.team"))).resolve()
    assert "by_team.yaml:8: sql: the join to" in site.cli("apply", path, code=1).stderr
    write("by_team.yaml", tickets.fill(DECLARATION))
    assert name in site.cli("diff", path).stdout
    assert "CREATE INDEX" in site.cli("apply", path, "--enable").stdout
    assert site.json("preview", name)["rows"] == [{"team": "red", "n": 2}]
    assert site.json("estimate", name)["calls"] == 0
    assert members in repr(overview.lineage(site.db))

    tickets.sql("UPDATE @members SET team = 'blue'")
    site.cli("wait", name)
    assert tickets.sql("SELECT team, n FROM @by_team") == [("blue", 3)]
    assert site.json("verify", name)["differences"] == 0
    tickets.grant_to_readers("@by_team", "@members")
    assert tickets.seen("@by_team", app.ann, "n") == []
