"""Images and PDFs as inputs."""

import base64

import pytest

from registry.errors import RowmillError
from registry.operations import control, preview
from tests.harness.attachments import JPEG, PNG, data_url, pdf

COLUMNS = "id bigint PRIMARY KEY, body text DEFAULT 'Look.', url text, content bytea"
URL = "https://files.test/a.png"


def with_file(site, column, kind, prompt="{{body}}", **fields):
    transform = {"prompt": prompt, "inputs": {"file": {"column": column, "as": kind}}}
    pipe = site.pipe(columns=COLUMNS, transform=transform, **fields)
    pipe.behave(record=True)
    return pipe


def fill(pipe, column, *values):
    for number, value in enumerate(values, 1):
        pipe.sql(f"INSERT INTO {{source}} (id, {column}) VALUES (%s, %s)", number, value)


def sent(pipe):
    """Each call's parts."""
    return [call["body"]["messages"][-1]["content"] for call in pipe.recorded]


def errors(pipe):
    return [letter.error for letter in sorted(pipe.letters, key=lambda letter: letter.key)]


def text(words):
    return {"type": "text", "text": words}


def encoded(content):
    return base64.b64encode(content).decode()


def test_images_reach_openai_with_their_true_type_and_a_null_leaves_the_part_out(fleet):
    pipe = with_file(fleet, "content", "image", "Before {{file}} after")
    fill(pipe, "content", PNG, JPEG, None, PNG, b"plain text")
    pipe.run()
    images = [data_url("image/png", PNG), data_url("image/jpeg", JPEG)]
    expected = [[text("Before "), {"type": "image_url", "image_url": {"url": url}}, text(" after")] for url in images]
    assert sorted(sent(pipe), key=str) == sorted([*expected, [text("Before "), text(" after")]], key=str)
    assert len(pipe.written) == 4
    assert errors(pipe) == ["input file: it is not a PNG, JPEG, GIF or WebP image"]

    pipe.sql("UPDATE {source} SET url = 'unrelated'")
    pipe.sql("UPDATE {source} SET content = %s WHERE id = 5", PNG + b"edited")
    assert (pipe.wait().calls, len(pipe.written)) == (4, 5)


@pytest.mark.system
def test_anthropic_gets_its_own_parts_from_urls_and_from_bytea(fleet):
    image = with_file(fleet, "url", "image", provider="claude")
    document = with_file(fleet, "content", "document", provider="claude")
    fill(image, "url", URL, "file:///etc/passwd")
    fill(document, "content", pdf())
    image.apply(), document.apply()
    assert sent(image.wait()) == [[text("Look."), {"type": "image", "source": {"type": "url", "url": URL}}]]
    assert errors(image) == ["input file: it is no address that starts with http://, https:// or data:"]
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded(pdf())}
    assert sent(document.wait()) == [[text("Look."), {"type": "document", "source": source}]]


@pytest.mark.system
def test_the_worker_downloads_a_pdf_for_openai_but_not_from_an_address_that_is_not_allowed(fleet, outside):
    pipe = with_file(fleet, "url", "document")
    outside.pages |= {"/invoice.pdf": pdf(2), "/page.html": b"<html>"}
    outside.mishaps["/invoice.pdf"].append(503)
    with outside.also_at("127.0.0.2") as forbidden:
        bad_port = f"http://127.0.0.1:{10**30}/invoice.pdf"
        paths = ("invoice.pdf", "page.html", "missing.pdf")
        fill(pipe, "url", *(f"{outside.url}/{path}" for path in paths), f"{forbidden}/invoice.pdf", bad_port)
        pipe.run()
    file = {"filename": "document.pdf", "file_data": data_url("application/pdf", pdf(2))}
    assert [text("Look."), {"type": "file", "file": file}] in sent(pipe)
    assert len(pipe.written) == 1
    for error, cause in zip(
        errors(pipe), ("it is not a PDF", "HTTP 404", "fetch_allow", "a port outside"), strict=True
    ):
        assert cause in error
    assert pipe.estimate(force=True).batch_usd is None
    with pytest.raises(RowmillError, match="keep the PDFs in a bytea column"):
        pipe.backfill(batch=True)


@pytest.mark.system
def test_an_oversized_file_is_a_dead_letter_that_names_the_limit(new_site):
    site = new_site(providers={"claude": {"api": "anthropic"}}, max_row_bytes=12_000_000)
    site.start()
    pipe = with_file(site, "content", "image", provider="claude")
    fill(pipe, "content", PNG, PNG.ljust(7_500_001), PNG.ljust(10_000_000))
    pipe.run()
    over_provider, over_settings = errors(pipe)
    assert "its image has 7,500,001 bytes, and the provider's limit is 7,500,000" in over_provider
    assert "max_row_bytes is 12,000,000" in over_settings
    assert (len(pipe.written), pipe.calls) == (1, 1)


@pytest.mark.system
@pytest.mark.parametrize("provider", ["sim", "claude"])
def test_files_go_by_batch_and_survive_a_repair(fleet, provider):
    pipe = with_file(fleet, "content", "document", provider=provider)
    pipe.behave({"repair": False, "fault": "garbled", "times": 1}, record=True)
    fill(pipe, "content", pdf(1), pdf(2), pdf(3))
    pipe.apply(enable=False)
    control.enable(fleet.db, "test", pipe.name, batch=True)
    assert (len(pipe.wait().written), pipe.stats["batched"], pipe.calls) == (3, 3, 1)
    (repair,) = (call for call in pipe.recorded if call["repair"])
    assert encoded(b"%PDF-1") in str(repair["body"]["messages"][0])


def test_a_preview_shows_a_files_size_in_place_of_its_content(fleet):
    pipe = with_file(fleet, "content", "image")
    fill(pipe, "content", PNG.ljust(50_000))
    pipe.apply(enable=False)
    shown = str(preview.preview(fleet.db, pipe.name))
    assert shown.count("data:image/png;base64,… (50,000 bytes)") == 2
    assert len(shown) < 5000


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"transform": {"inputs": {"file": {"column": "id", "as": "image"}}}}, "id is bigint"),
        ({"transform": {"inputs": {"file": {"column": "url", "as": "video"}}}}, "'image' or 'document'"),
        ({"advanced": {"rows_per_call": 5}}, "must be 1"),
        (
            {
                "transform": {
                    "prompt": None,
                    "request_template": {"messages": [{"role": "system", "content": "{{file}}"}]},
                }
            },
            "only a message with the role user",
        ),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_when_it_is_declared(fleet, edit, message):
    with pytest.raises(RowmillError, match=message):
        with_file(fleet, "url", "image").edit(**edit).apply()
