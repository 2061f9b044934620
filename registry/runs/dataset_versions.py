"""The numbered versions of the datasets that jobs keep. Each names a table of `datasets.py`, which never changes.

This module is the only writer of `rowmill.dataset_names` and `rowmill.dataset_versions`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements
from registry.errors import NotFound, suggest
from registry.runs.runs import RunRecord
from registry.runs.steps import Dataset

sql = Statements(__file__)


class Reference(NamedTuple):
    """One version of a dataset, or its latest."""

    name: str
    version: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `name`, `name@latest` or `name@3`. Raises ValueError."""
        if not (parts := re.fullmatch(r"([a-z_][a-z0-9_]{0,62})(?:@(?:latest|([1-9][0-9]{0,8})))?", text)):
            raise ValueError("should be a dataset's name, or its name and a version's number, as in customers@3")
        return cls(parts[1], int(parts[2]) if parts[2] else None)


class StoredVersion(Struct, frozen=True):
    name: str
    version: int
    data_table: str
    rows: int
    digest: str
    # The tables of this database from which the rows came.
    sources: list[str]
    job: str
    run_id: int
    created_at: datetime
    is_pinned: bool

    @property
    def data(self) -> Dataset:
        return Dataset(self.data_table, self.rows, self.digest)


def add(
    tx: Transaction, run: RunRecord, name: str, data: Dataset, sources: Sequence[TableName]
) -> tuple[StoredVersion, bool]:
    """Make these rows the latest version, unless that has the same rows. Returns it, and whether it is new."""
    tx.run(sql("lock_name"), name=name)
    latest = tx.first(StoredVersion, sql("find"), name=name, version=None)
    if latest and latest.digest == data.digest:
        return latest, False
    stored = {"table": data.table, "rows": data.rows, "digest": data.digest, "sources": list(map(str, sources))}
    return tx.one(StoredVersion, sql("add"), name=name, job=run.pipeline, run_id=run.id, **stored), True


def require(tx: Transaction, reference: Reference) -> StoredVersion:
    """Return the version, which cannot be removed until `tx` ends. Raises NotFound."""
    name, version = reference
    if found := tx.first(StoredVersion, sql("find"), name=name, version=version):
        return found
    if kept := [str(each.version) for each in every(tx, name)]:
        raise NotFound(f"the dataset {name} has no version {version}; its newest are {', '.join(kept[:10])}")
    hint = suggest(name, {each.name for each in every(tx)}) or "; run the job whose step `keep` makes it"
    raise NotFound(f"no dataset is named {name!r}{hint}")


def every(tx: Transaction, name: str | None = None) -> list[StoredVersion]:
    """The versions of one dataset or of all, the newest of each first."""
    return tx.all(StoredVersion, sql("every"), name=name)


def sources_of(tx: Transaction, name: str) -> list[TableName]:
    """The tables from which the rows of any version came."""
    return [TableName.parse(source) for version in every(tx, name) for source in version.sources]


def lock_all(tx: Transaction, name: str) -> list[StoredVersion]:
    """Lock a dataset's versions, the newest first. Call `readers` after this, to see a job that was being deployed."""
    return tx.all(StoredVersion, sql("lock_all"), name=name)


def remove_old(tx: Transaction, name: str, kept: int) -> list[int]:
    """Remove all but the newest `kept` versions and the pinned ones. Returns the numbers of those removed."""
    old = [each.version for each in lock_all(tx, name)[kept:] if not each.is_pinned]
    read = readers(tx) if old else {}
    removed = [version for version in old if Reference(name, version) not in read]
    delete(tx, name, removed)
    return removed


def delete(tx: Transaction, name: str, versions: list[int]) -> None:
    """Forget these versions, whose numbers are never used again. `datasets.sweep` then drops their rows."""
    tx.run(sql("delete"), name=name, versions=versions)


def pin(tx: Transaction, version: StoredVersion, *, is_pinned: bool) -> None:
    tx.run(sql("pin"), name=version.name, version=version.version, is_pinned=is_pinned)


def readers(tx: Transaction) -> dict[Reference, list[str]]:
    """Map each version that a `read` step names to the jobs with such a step."""
    jobs: dict[Reference, list[str]] = defaultdict(list)
    for job, _, step in _steps_of_type(tx, "read"):
        if job not in jobs[reference := Reference.parse(step["dataset"])]:
            jobs[reference].append(job)
    return dict(jobs)


def keepers(tx: Transaction, name: str) -> list[str]:
    """The deployed jobs that keep this dataset."""
    return [job for job, is_deployed, step in _steps_of_type(tx, "keep") if is_deployed and step["dataset"] == name]


def _steps_of_type(tx: Transaction, type_: str) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    for job, is_deployed, declaration in tx.tuples(sql("current_jobs")):
        for step in declaration.get("steps") or ():
            if step["type"] == type_ and step.get("dataset"):
                yield job, is_deployed, step
