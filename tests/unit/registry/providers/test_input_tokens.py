"""The most tokens that a request with images and documents can be billed."""

import json
from random import Random

import pytest

from registry.providers import pdfs
from registry.providers.attachments import PDF, part_at
from registry.providers.input_tokens import InputTokens
from registry.settings.model import Settings
from registry.settings.providers import Provider
from tests.harness.attachments import PNG, data_url, pdf, stream

URL = "https://files.test/a"
OPENAI, ANTHROPIC = (Settings().provider(name) for name in ("openai", "anthropic"))


def body(*parts):
    return json.dumps({"messages": [{"role": "user", "content": list(parts)}]}).encode()


def file_tokens(*parts, provider=OPENAI, model="gpt-6-luna"):
    return InputTokens(provider, model).size_of(body(*parts)).most_tokens


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (part_at("image", URL), 50_000),
        (part_at("image", data_url("image/png", PNG)), 50_000),
        ({"type": "image_url", "image_url": URL}, 50_000),
        ({"type": "image", "source": {"type": "file", "file_id": "f"}}, 50_000),
        ({"type": "tool_result", "content": [part_at("image", URL)]}, 50_000),
        (part_at("image", ""), 0),
        (part_at("document", data_url(PDF, pdf(3, b"x" * 991))), 3 * (50_000 + 1002)),
        (part_at("document", data_url(PDF, pdf(30))), 1_050_000),
        (part_at("document", URL), 1_050_000),
        ({"type": "file", "file": {"file_id": "f"}}, 1_050_000),
        ({"type": "video_url", "video_url": {"url": URL}}, 1_050_000),
        ({"type": "document", "source": {"type": "text", "data": "words"}}, 0),
    ],
)
def test_every_part_that_is_not_text_has_a_bound(part, tokens):
    assert file_tokens(part) == tokens


def test_the_bound_follows_the_provider_and_its_settings():
    image, document = part_at("image", URL), part_at("document", URL)
    assert file_tokens(image, image, provider=ANTHROPIC, model="claude-haiku-4-5") == 10_000
    own = Provider.parse({"base_url": "http://models.test", "image_tokens": 10, "document_tokens": 200})
    assert file_tokens(image, document, provider=own) == 210


def test_a_files_own_bytes_are_not_counted_as_text():
    assert InputTokens(OPENAI, "gpt-6-luna").most(body(part_at("image", data_url("image/png", bytes(10**6))))) < 50_200


def test_a_higher_bill_raises_the_bound_of_requests_with_files_only():
    bounds, text = InputTokens(OPENAI, "gpt-6-luna"), body({"type": "text", "text": "words"})
    bounds.learn(80_000)
    assert (bounds.most(body(part_at("image", URL))), bounds.most(text)) == (100_000, len(text))


def test_pages_are_found_in_compressed_objects_and_pictures_are_no_text():
    hidden = stream(b"<< /Type /Pages /Count 40 >>", b"/Type /ObjStm")
    picture = b"<< /Subtype /Image /Filter /DCTDecode >>\nstream\n" + bytes(5000) + b"\nendstream"
    assert pdfs.extent_of(pdf(1, b"x", hidden, picture)) == (40, 12)


@pytest.mark.parametrize(
    "extra",
    [
        b"<< /Encrypt 9 0 R >>",
        b"<< /Filter /LZWDecode >>\nstream\nabc\nendstream",
        b"<< /Filter /FlateDecode >>\nstream\nabc\nendstream",
        b"<< >>\nstream\nabc",
        stream(bytes(20_000_000)),
    ],
    ids=["encrypted", "rare filter", "damaged", "unfinished", "expands too far"],
)
def test_a_pdf_that_cannot_be_measured_has_no_extent(extra):
    assert pdfs.extent_of(pdf(1, b"x", extra)) is None


def test_no_damage_to_a_pdf_raises_an_error():
    random, whole = Random(7), pdf(3)
    for _ in range(500):
        start = random.randrange(len(whole))
        extent = pdfs.extent_of(whole[:start] + random.randbytes(3) + whole[start + random.randrange(40) :])
        assert extent is None or extent.pages >= 1
