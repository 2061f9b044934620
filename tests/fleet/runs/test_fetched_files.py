"""The step `fetch` reads a file as `load` does."""

import gzip
from datetime import date

import pytest

from registry.files.formats import FileOptions
from registry.kinds.job.file_step import FileStep
from registry.kinds.job.steps.fetch import Fetch
from tests.harness.files import workbook


def job_of(fleet, outside, name, content, **fields):
    fetch = {"name": "file", "type": "fetch", "url": f"{outside.url}/@{name}", **fields}
    job = fleet.flow(steps=[fetch, {"name": "keep", "type": "upsert", "input": "file", "table": "@rows", "key": "id"}])
    outside.pages[job.fill(f"/@{name}")] = content
    return job.apply()


@pytest.mark.system
def test_a_refusal_names_the_field_that_settles_a_workbook(fleet, outside):
    content = workbook(March=[["id", "born"], [1, "3/14/65"], ["Total", 1]], April=[["id"], [2]])
    job = job_of(fleet, outside, "book.xlsx", content)
    assert "the sheets March, April; say which with the field sheet" in job.run("failed").message
    job.declaration["steps"][0] |= {"sheet": "March", "century": "past"}
    job.apply().run()
    assert job.rows("@rows") == [(1, date(1965, 3, 14))]


@pytest.mark.system
def test_a_compressed_file_counts_with_its_unpacked_size(fleet, outside):
    job = job_of(fleet, outside, "rows.json.gz", gzip.compress(b'[{"id": 1}' + b" " * 500_000 + b"]"))
    job.run()
    assert job.rows("@rows") == [(1,)]
    job.edit(limits={"bytes": 400_000}).apply()
    assert "its limit of 400,000 bytes" in job.run("failed", full_refresh=True).message


@pytest.mark.system
def test_an_empty_array_passes_nothing_on(fleet, outside):
    job = job_of(fleet, outside, "rows.json", b"[]")
    job.run()
    outside.pages[job.fill("/@rows.json")] = b'[{"id": 1}]'
    job.run()
    assert job.rows("@rows") == [(1,)]


def test_a_step_has_every_option_and_those_that_are_not_set_change_no_stored_digest():
    assert set(FileOptions.__struct_fields__) <= set(FileStep.model_fields)
    step = Fetch.model_validate({"name": "it", "type": "fetch", "url": "https://example.org/a.csv"})
    released = {"format": None, "encoding": "utf-8", "dates": None, "decimal": None}
    assert list(step.options_in_digest().items()) == list(released.items())
    assert set(step.model_dump()) & set(FileOptions.__struct_fields__) == set(released)
    assert step.model_copy(update={"header": False}).model_dump()["header"] is False
