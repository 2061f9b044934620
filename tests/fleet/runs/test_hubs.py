"""The steps `kaggle` and `huggingface`, with the real clients and loopback stand-ins for the services."""

import gzip
import json
from base64 import b64encode
from decimal import Decimal

import pytest

from registry.errors import RowmillError
from registry.operations import running
from tests.harness import Site, states, step
from tests.harness.hubs import Hubs, commit

pytestmark = pytest.mark.system
on_both_hubs = pytest.mark.parametrize("hub", ["kaggle", "huggingface"])

STORE = {"name": "store", "type": "upsert", "input": "file", "table": "@prices", "key": "id"}
# The workers' own logins, which no step may use.
AMBIENT = {"KAGGLE_API_TOKEN": "ambient", "HF_TOKEN": "ambient"}
AUTHORIZATIONS = {"kaggle": f"Basic {b64encode(b'ann:key').decode()}", "huggingface": "Bearer token"}


@pytest.fixture(scope="module")
def hubs():
    with Hubs.running() as made:
        yield made
        assert made.strays == []


@pytest.fixture(scope="module")
def site(servers, hubs, tmp_path_factory):
    with Site(
        servers,
        tmp_path_factory.mktemp("site"),
        kaggle={"url": hubs.url, "user": "ann", "key_env": "MY_KEY"},
        huggingface={"url": hubs.url, "token_env": "MY_TOKEN"},
        env=hubs.environment | AMBIENT | {"MY_KEY": "key", "MY_TOKEN": "token"},
    ) as made:
        made.start()
        yield made
        assert made.crashes() == []


def job_of(site, hub, limits=None, **fields):
    """A job, and the name of the dataset that it follows."""
    job = site.flow(steps=[{"name": "file", "type": hub, "dataset": "ann/@prices"} | fields, STORE])
    return job.edit(limits=limits).apply(), job.fill("ann/@prices")


@on_both_hubs
def test_only_a_new_version_is_downloaded(site, hubs, hub):
    job, dataset = job_of(site, hub)
    hubs.private[dataset] = AUTHORIZATIONS[hub]
    files = {"README.md": "", "LICENSE.txt": "", "data/Prices 1.csv": "ID;Price\n1;2,50\n"}
    hubs.publish(dataset, files)
    assert step(job.run(), "file").figures["version"] == ("1" if hub == "kaggle" else commit(1))
    assert states(job.run())["store"] == "skipped"
    assert (job.rows("@prices"), hubs.downloads_of(dataset)) == ([(1, Decimal("2.50"))], ["data/Prices 1.csv"])

    hubs.publish(dataset, files | {"README.md": "Only this has changed."})
    assert states(job.run())["store"] == "skipped"
    # Kaggle lists no digest, so its file has to be downloaded to be compared.
    assert len(hubs.downloads_of(dataset)) == (2 if hub == "kaggle" else 1)

    hubs.publish(dataset, {"data/Prices 1.csv": "ID;Price\n" + "".join(f"{n};3,25\n" for n in range(1, 501))})
    hubs.mishaps[dataset].append(503)
    job.run()
    assert job.sql("SELECT count(*), min(price) FROM @prices") == [(500, Decimal("3.25"))]

    job.sql("DROP TABLE @prices")
    job.run()
    assert job.value("SELECT count(*) FROM @prices") == 500


@on_both_hubs
def test_a_pattern_reads_the_parts_of_a_pinned_version_as_one_table(site, hubs, hub):
    pinned = {"version": 1} if hub == "kaggle" else {"revision": commit(1)}
    job, dataset = job_of(site, hub, file="train-*", **pinned)
    parts = {"train-0.csv": "id,zip\n1,12345\n", "train-1.csv.gz": gzip.compress(b"zip,id\n01234,2\n")}
    hubs.publish(dataset, parts | {"test-0.csv": "id\n3\n"})
    hubs.publish(dataset, {"train-0.csv": "id,zip\n9,9\n"})
    job.run()
    assert job.rows("@prices") == [(1, "12345"), (2, "01234")]


@on_both_hubs
def test_each_refusal_names_its_cause(site, hubs, hub):
    job, dataset = job_of(site, hub, limits={"bytes": 5000})
    assert f"has no dataset {dataset} that may be downloaded here (HTTP 404)" in job.run("failed").message
    hubs.publish(dataset, {"a.csv": "id\n1\n", "b.jsonl": json.dumps({"id": 1})})
    assert "set file to a name or a pattern; the dataset has a.csv, b.jsonl" in job.run("failed").message
    hubs.publish(dataset, {"a.csv": "id\n" + "1\n" * 5000})
    assert "its limit of 5,000 bytes" in job.run("failed").message
    assert hubs.downloads_of(dataset) == []
    hubs.publish(dataset, {"a.csv.gz": gzip.compress(b"id\n" + b"1\n" * 100_000)})
    assert "its limit of 5,000 bytes" in job.run("failed").message


def test_a_hub_that_does_not_answer_can_be_cancelled(site, hubs):
    job, dataset = job_of(site, "kaggle")
    hubs.hanging.add(dataset)
    run_id = job.start()
    assert hubs.is_hanging.wait(60)
    job.ended(running.cancel(site.db, "test", run_id).id, "cancelled")


def test_without_credentials_in_the_settings_none_are_sent(new_site, hubs):
    site = new_site(kaggle={"url": hubs.url}, huggingface={"url": hubs.url}, env=hubs.environment | AMBIENT)
    site.start()
    for hub in "kaggle", "huggingface":
        job, dataset = job_of(site, hub)
        hubs.publish(dataset, {"a.csv": "id\n1\n"})
        hubs.private[dataset] = "Bearer ambient"
        assert f"set token_env under [{hub}]" in job.run("failed").message
        assert {sent for name, sent in hubs.authorizations if name == dataset} == {None}


def test_an_address_is_no_dataset_name(site):
    with pytest.raises(RowmillError, match="should be OWNER/NAME"):
        job_of(site, "kaggle", dataset="https://example.org/datasets/ann/prices")
