"""Storing versions, and deleting only those that nothing uses."""

import random

import pytest

from registry.errors import NotFound, RowmillError
from registry.learning import artifacts


def add(tx, name, kind="model", files=None, **options):
    return artifacts.add(tx, kind, name, files or {"a": b"1"}, {}, **{"max_bytes": 10**8} | options)


def versions(site, name):
    return [
        version for (version,) in site.sql("SELECT version FROM rowmill.artifacts WHERE name = %s ORDER BY 1", name)
    ]


def test_files_come_back_whole_and_are_checked(shared_site):
    files = {"large": random.Random(1).randbytes(9 << 20), "empty": b""}
    with shared_site.db.transaction() as tx:
        stored = add(tx, "whole", files=files)
        assert artifacts.files(tx, stored) == files
        tx.run("DELETE FROM rowmill.artifact_files WHERE artifact_id = %(id)s AND part = 1", id=stored.id)
        with pytest.raises(RowmillError, match="do not match its digest"):
            artifacts.files(tx, stored)
        with pytest.raises(RowmillError, match="takes 9,437,184 bytes, and the setting max_artifact_bytes is 5"):
            add(tx, "whole", files=files, max_bytes=5)


def test_a_name_holds_one_kind_and_gives_no_number_twice(shared_site):
    with shared_site.db.transaction() as tx:
        add(tx, "churn")
        artifacts.delete(tx, add(tx, "churn"))
        assert add(tx, "churn").reference == "churn@3"
        with pytest.raises(RowmillError, match="holds model versions"):
            add(tx, "churn", "package")
        for reference, message in {
            "chrun": "did you mean 'churn'",
            "churn@2": "has no version 2; its newest is churn@3",
            "churn": "no version of churn is approved",
        }.items():
            with pytest.raises(NotFound, match=message):
                artifacts.named(tx, reference, "model", approved=True)


def test_retention_keeps_the_newest_the_approved_and_what_belongs_to_them(shared_site):
    with shared_site.db.transaction() as tx:
        for version in range(1, 9):
            model = add(tx, "aged")
            add(tx, "aged.score", "evaluation", model=model)
            if version in (1, 2, 4):
                artifacts.approve(tx, model, "test")
    with shared_site.db.transaction(bulk=True) as tx:
        artifacts.expire(tx, kept=2)
    assert versions(shared_site, "aged") == versions(shared_site, "aged.score") == [2, 4, 7, 8]
    with shared_site.db.transaction() as tx, pytest.raises(RowmillError, match="it is the newest approved version"):
        artifacts.delete(tx, artifacts.named(tx, "aged@4"))
