import pytest

from registry.spend import provenance
from registry.spend.provenance import Provenance


@pytest.mark.parametrize(
    ("request_id", "saved_bytes"),
    [("req_" + "0a" * 16, 14), ("req_" + "0A" * 16, 0), ("req_011CT4xVb", 0), ("0a" * 16, 0)],
)
def test_a_request_id_is_read_back_as_it_was_given(request_id, saved_bytes):
    stored = provenance.encode(Provenance(None, provenance.packed_id(request_id)))
    assert provenance.decode(stored).request_id == request_id
    assert len(provenance.encode(Provenance(None, request_id))) - len(stored) == saved_bytes
