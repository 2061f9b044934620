"""Embeddings under a role that is no superuser."""

import pytest

from tests.fleet.ownership.tickets import Tickets
from tests.harness.embeddings import EmbeddingPipe

pytestmark = pytest.mark.system


def test_each_reader_sees_its_own_passages_also_after_a_change_of_model(app):
    tickets = Tickets(app, protected=True)
    pipe = tickets.pipe("@passages", kind_of_pipe=EmbeddingPipe).run()
    pipe.target = tickets.fill("@passages")
    tickets.grant_to_readers("@passages")
    pipe.edit(transform={"dimensions": 8}).run().assert_exact()
    assert [tickets.seen("@passages", role) for role in (app.ann, app.bob)] == [[1, 2], [3]]
    assert pipe.search("b", where=f"tenant = '{app.ann}'")[0].key == 2
    assert "Rowmill's record of the vectors" in app.dump().replace("''", "'")
