import json
import struct
from base64 import b64encode

import pytest

from registry.providers.embeddings import embedding_api, flaw
from registry.providers.faults import no_headers
from registry.settings.providers import Provider

ONE, TWO = struct.pack("<2f", 1, 0), struct.pack("<2f", 0, 2)


def api(name="any", **fields):
    return embedding_api(name, Provider.parse({"base_url": "http://model.invalid/v1"} | fields), "m", None)


def vectors(*items):
    return api().read_response(200, json.dumps({"data": items}).encode(), no_headers, None).for_texts(2)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([{"index": 1, "embedding": [0, 2]}, {"index": 0, "embedding": b64encode(ONE).decode()}], [ONE, TWO]),
        ([{"embedding": [1, 0]}, {"index": 1, "embedding": [0, 2]}], [ONE, TWO]),
        ([{"embedding": [1, 0]}, {"embedding": [0, 2]}], [ONE, TWO]),
        ([{"index": 1, "embedding": [0, 2]}], [None, TWO]),
        ([{"embedding": [0, 2]}], [None, None]),
        ([{"index": 1, "embedding": [1, 0]}, {"index": 2, "embedding": [0, 2]}], [None, None]),
        ([{"index": 0, "embedding": [1, 0]}, {"index": 0, "embedding": [0, 2]}], [None, None]),
    ],
)
def test_a_vector_is_given_only_to_the_text_that_it_must_belong_to(items, expected):
    assert vectors(*items) == expected


@pytest.mark.parametrize("number", [float("nan"), float("-inf"), None, 1e300])
def test_a_number_that_is_not_finite_spoils_only_its_own_vector(number):
    bad, good = vectors({"index": 0, "embedding": [1, number]}, {"index": 1, "embedding": [0, 2]})
    assert ("NaN or infinity" in flaw(bad, 2), flaw(good, 2)) == (True, None)


def test_base64_may_have_escaped_slashes():
    body = rb'{"data":[{"index":0,"embedding":"\/\/\/\/Pg=="}]}'
    assert api().read_response(200, body, no_headers, None).for_texts(1) == [b"\xff\xff\xff>"]


def test_a_vector_needs_the_right_length_and_a_direction():
    assert "has 2 dimensions, and 3 are expected" in flaw(ONE, 3)
    assert "all zeros" in flaw(bytes(8), None)


def test_each_kind_of_server_has_its_address():
    azure = api(api="azure", base_url="http://model.invalid", api_version="2024-10-21")
    assert azure.url == "http://model.invalid/openai/deployments/m/embeddings?api-version=2024-10-21"
    assert api("ollama").url == api(embeddings="ollama").url == "http://model.invalid/api/embed"
    assert api("ollama", embeddings="float").url == api().url == "http://model.invalid/v1/embeddings"
