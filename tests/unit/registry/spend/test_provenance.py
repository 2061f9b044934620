import pytest

from registry.spend import provenance
from registry.spend.provenance import Provenance


@pytest.mark.parametrize(
    ("request_id", "size"),
    [("req_" + "0a" * 16, 26), ("req_" + "0A" * 16, 40), ("req_011CT4xVb", 16), ("0a" * 16, 36)],
)
def test_a_request_id_is_read_back_as_it_was_given(request_id, size):
    stored = provenance.encode(Provenance(None, provenance.packed_id(request_id)))
    assert (provenance.decode(stored).request_id, len(stored)) == (request_id, size)
