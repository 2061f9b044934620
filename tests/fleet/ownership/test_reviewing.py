"""Rows are reviewed with the fleet's rights, and a policy never makes a count or a search silently incomplete."""

import psycopg
import pytest

from registry.operations import row_counts, row_pages
from registry.operations.row_filters import RowFilter
from tests.fleet.ownership.tickets import Tickets

pytestmark = pytest.mark.system


def test_a_protected_source_is_searched_whole_or_not_at_all(app):
    tickets = Tickets(app, protected=True)
    pipe, wanted = tickets.pipe("@labels").run(), RowFilter("c")
    assert [row.source for row in row_pages.find(pipe.db, pipe.name, wanted).rows] == [{"body": "c"}]
    assert row_counts.count(pipe.db, pipe.name).rows == 3
    assert row_counts.count(pipe.db, pipe.name, RowFilter(app.ann)).rows == 0, "no input reads the tenant"

    tickets.sql("ALTER TABLE @tickets FORCE ROW LEVEL SECURITY")
    for operation in row_pages.find, row_counts.count:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="row-level security"):
            operation(pipe.db, pipe.name, wanted)
