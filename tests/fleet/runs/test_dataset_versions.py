"""Datasets that a job keeps in numbered versions."""

import json

import pytest

from registry.errors import RowmillError
from registry.operations import erasing, kept_datasets, removal
from tests.harness import step, until

ITEMS = "CREATE TABLE @items (id int PRIMARY KEY); INSERT INTO @items VALUES (1)"
READ = {"name": "items", "type": "read", "table": "@items"}
KEEP = {"name": "kept", "type": "keep", "input": "items", "dataset": "@items", "versions": 1}


def reader_of(job, dataset, **fields):
    read = {"name": "items", "type": "read", "dataset": dataset} | fields
    store = {"name": "store", "type": "upsert", "input": "items", "table": "@copy", "key": "id"}
    return job.beside("reader", steps=[read, store])


def grow(job):
    job.sql("INSERT INTO @items SELECT max(id) + 1 FROM @items")
    return step(job.run(), "kept").figures["version"]


def numbers(job):
    return [each.version for each in kept_datasets.every(job.db, dataset=job.fill("@items"))]


def test_retention_spares_the_version_that_a_job_reads(fleet):
    job = fleet.flow(ITEMS, steps=[READ, KEEP]).apply()
    assert [step(job.run(), "kept").figures["is_new"] for _ in range(2)] == [True, False]
    reader = reader_of(job, "@items@1").apply()
    assert (grow(job), grow(job), numbers(job)) == (2, 3, [3, 1])
    reader.run()
    assert job.rows("@copy") == [(1,)]
    assert step(reader_of(job, "@items", where="id > 2").apply().run(), "items").figures["version"] == 3
    assert job.rows("@copy") == [(1,), (3,)]
    assert (grow(job), numbers(job)) == (4, [4])


@pytest.mark.system
def test_versions_are_pinned_and_deleted_from_the_command_line(fleet):
    job = fleet.flow(ITEMS, steps=[READ, KEEP]).apply()
    name = job.fill("@items")
    job.run()
    assert fleet.cli("datasets", "pin", name).stdout == f"{name}@1: pinned by hand\n"
    grow(job)
    reader = reader_of(job, "@items@2").apply()
    listed = json.loads(fleet.cli("datasets", "list", name, "--json").stdout)
    assert [(v["version"], v["rows"], v["is_pinned"], v["read_by"]) for v in listed] == [
        (2, 2, False, [reader.name]),
        (1, 1, True, []),
    ]
    for version, refusal in (1, "is pinned"), (2, f"the job {reader.name} reads"), (3, "has no version 3"):
        with pytest.raises(RowmillError, match=refusal):
            kept_datasets.delete(fleet.db, "test", f"{name}@{version}")

    tables = [table for (table,) in job.sql("SELECT data_table FROM rowmill.dataset_versions WHERE name = '@items'")]
    removal.delete(fleet.db, "test", reader.name)
    kept_datasets.unpin(fleet.db, "test", f"{name}@1")
    assert "deleted 2 versions" in fleet.cli("datasets", "delete", name, "--yes").stdout
    until(lambda: not any(fleet.value("SELECT to_regclass(%s)", table) for table in tables))
    assert grow(job) == 3


@pytest.mark.system
def test_a_version_outlives_its_table_and_its_job(fleet):
    upsert = {"name": "whole", "type": "upsert", "input": "items", "table": "@whole", "key": "id"}
    job = fleet.flow(ITEMS, steps=[READ, upsert, KEEP | {"input": "whole"}]).apply()
    job.run()
    removal.delete(fleet.db, "test", job.name)
    job.sql("DROP TABLE @whole")
    reader_of(job, "@items@latest").apply().run()
    assert job.rows("@copy") == [(1,)]


@pytest.mark.system
def test_a_copy_of_a_version_is_no_more_readable_than_its_source(fleet):
    job = fleet.flow(f"{ITEMS}; ALTER TABLE @items ENABLE ROW LEVEL SECURITY", steps=[READ, KEEP]).apply()
    job.run()
    reader_of(job, "@items").apply().run()
    assert job.value("SELECT relrowsecurity FROM pg_class WHERE oid = '@copy'::regclass")


@pytest.mark.system
def test_erase_names_the_versions_that_may_hold_the_row_even_if_their_job_is_gone(fleet):
    job = fleet.flow(ITEMS, steps=[READ, KEEP]).apply()
    job.run()
    removal.delete(fleet.db, "test", job.name)
    job.sql("DELETE FROM @items")
    (remaining,) = erasing.erase(fleet.db, "test", job.fill("@items"), 1).remaining
    assert job.fill("the versions 1 of the dataset @items") in remaining.what


def test_what_cannot_work_is_refused_when_it_is_applied(fleet):
    job = fleet.flow(ITEMS, steps=[READ, KEEP]).apply()
    only_new = [READ, {"name": "new", "type": "new_rows", "input": "items"}, KEEP | {"input": "new", "dataset": "@new"}]
    for flow, refusal in [
        (job.beside("second", steps=[READ, KEEP]), f"already kept by the job {job.name}"),
        (job.beside("partial", steps=only_new), "a version would lack the earlier rows"),
        (reader_of(job, "@items@7"), "no dataset is named"),
        (reader_of(job, "@items@0"), "as in customers@3"),
        (reader_of(job, "@items", table="@items"), "needs either table or dataset"),
    ]:
        with pytest.raises(RowmillError, match=refusal):
            flow.apply()
