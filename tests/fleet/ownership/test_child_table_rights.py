"""Child tables and write-back, under a role that is no superuser."""

import pytest

from registry.operations import removal
from tests.fleet.outputs.lists import with_list
from tests.fleet.ownership.tickets import Tickets
from tests.harness import until

pytestmark = pytest.mark.system


def test_a_child_table_has_the_sources_owner_and_shows_each_reader_its_own_rows(app):
    tickets = Tickets(app)
    tickets.sql("ALTER TABLE @tickets ADD COLUMN echo text")
    pipe = with_list(tickets.pipe("@labels", write_back=["echo"])).run()
    assert tickets.sql(f"SELECT tableowner FROM pg_tables WHERE tablename = '{pipe.child}'") == [(app.owner,)]
    assert tickets.seen("@tickets", column="echo") == ["a", "b", "c"]

    def seen(table):
        return [sorted(set(tickets.seen(table, role))) for role in (app.ann, app.bob, app.owner)]

    tickets.grant_to_readers("@labels", pipe.child)
    tickets.protect()
    until(lambda: seen(pipe.child) == seen("@labels") == [[1, 2], [3], [1, 2, 3]])

    tickets.sql("ALTER TABLE @tickets ALTER id TYPE bigint; UPDATE @tickets SET body = 'd' WHERE id = 3")
    pipe.wait()
    assert tickets.seen(pipe.child, app.bob, "DISTINCT echo") == tickets.seen("@tickets", app.bob, "echo") == ["d"]
    assert pipe.child in app.dump("--exclude-schema=rowmill")

    removal.delete(pipe.db, "test", pipe.name)
    assert seen(pipe.child) == [[], [], [1, 2, 3]]
