"""A target shows a reader no more than the tables that it looks up do."""

import psycopg
import pytest

from registry.errors import RowmillError
from tests.fleet.outputs.lists import with_list
from tests.fleet.ownership.tickets import Tickets
from tests.harness import until

pytestmark = pytest.mark.system

LOOKUPS = {
    "desk": {"table": "@desks", "on": {"code": "body"}},
    "team": {"table": "@teams", "on": {"id": "desk.team_id"}},
}


def with_teams(app):
    """Ticket 1 leads to Ann's team, ticket 2 to Bob's, and ticket 3 to none."""
    tickets = Tickets(app)
    app.as_admin(
        tickets.fill(f"""
            CREATE TABLE @teams (id int PRIMARY KEY, lead text);
            CREATE TABLE @desks (code text PRIMARY KEY, team_id int);
            INSERT INTO @teams VALUES (1, '{app.ann}'), (2, '{app.bob}');
            INSERT INTO @desks VALUES ('a', 1), ('b', 2), ('c', NULL);
            ALTER TABLE @teams OWNER TO {app.owner}; ALTER TABLE @desks OWNER TO {app.owner};
        """)
    )
    return tickets, {name: lookup | {"table": tickets.fill(lookup["table"])} for name, lookup in LOOKUPS.items()}


def test_a_reader_sees_a_row_only_with_the_rows_that_it_looked_up(app):
    tickets, lookups = with_teams(app)
    tickets.enrichment("@leads", expression="team.lead", lookups=lookups).run()
    tickets.enrichment("@joined", expression="upper(@leads.loud)").run()
    tickets.grant_to_readers("@leads", "@joined", "@desks", "@teams")
    assert tickets.seen("@leads", app.ann) == [1, 2, 3]

    tickets.sql("ALTER TABLE @teams ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON @teams USING (lead = current_user)")
    for table in "@leads", "@joined":
        until(lambda table=table: tickets.seen(table, app.ann) == [1, 3])
        assert [tickets.seen(table, role) for role in (app.bob, app.owner)] == [[2, 3], [1, 2, 3]]

    tickets.sql(f"REVOKE SELECT ON @teams FROM {app.bob}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        tickets.seen("@leads", app.bob)


def test_a_new_lookup_is_refused_if_a_reader_of_the_target_may_not_read_it(app):
    tickets, lookups = with_teams(app)
    pipe = tickets.enrichment("@leads").run()
    tickets.sql(f"GRANT SELECT ON @tickets, @desks, @leads TO {app.ann}")
    pipe.edit(lookups=lookups, transform={"outputs": [{"column": "loud", "expression": "team.lead"}]})
    with pytest.raises(RowmillError, match=rf"lookups.team: the role {app.ann} can read .*_leads but not .*_teams"):
        pipe.apply()
    tickets.sql(f"GRANT SELECT ON @teams TO {app.ann}")
    pipe.run()
    assert tickets.seen("@leads", app.ann, "loud") == [app.ann, app.bob, None]


def test_a_table_whose_owner_the_fleet_lacks_is_refused_by_name(app):
    tickets, lookups = with_teams(app)
    app.as_admin(tickets.fill(f"ALTER TABLE @teams OWNER TO {app.bob}"))
    with pytest.raises(RowmillError, match=f'lookups.team: following the changes .* GRANT "{app.bob}" TO this role'):
        tickets.enrichment("@leads", expression="team.lead", lookups=lookups).apply()


def test_removing_a_protected_lookup_does_not_show_the_answers_that_used_it(app):
    tickets, lookups = with_teams(app)
    tickets.sql("ALTER TABLE @teams ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON @teams USING (lead = current_user)")
    pipe = tickets.pipe("@leads", lookups=lookups, transform={"prompt": "{{body}} {{team.lead}}"}).run()
    tickets.grant_to_readers("@leads", "@desks", "@teams")
    pipe.edit(lookups=None, transform={"prompt": "{{body}}"})
    with pytest.raises(RowmillError, match=r"lookups: the rows of .* were computed from .*_teams, whose row-level"):
        pipe.apply()
    assert tickets.seen("@leads", app.ann) == [1, 3]
    pipe.apply(allow_delete=True)
    assert app.bob not in str(tickets.seen("@leads", app.ann, "echo"))
    pipe.wait()
    assert tickets.seen("@leads", app.ann, "echo") == ["a", "b", "c"]


def test_a_new_lookup_is_refused_if_a_reader_of_a_child_table_may_not_read_it(app):
    tickets, lookups = with_teams(app)
    pipe = with_list(tickets.pipe("@leads"))
    pipe.apply(enable=False)
    tickets.sql(f"GRANT SELECT ON @tickets, @desks, {pipe.child} TO {app.ann}")
    with pytest.raises(RowmillError, match=f"lookups.team: the role {app.ann} can read .*{pipe.child} but not"):
        pipe.edit(lookups=lookups, transform={"prompt": "{{team.lead}}"}).apply()
