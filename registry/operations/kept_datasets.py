"""Listing, pinning and deleting the versions of the datasets that jobs keep."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import BadUsage, RowmillError
from registry.runs import dataset_versions, datasets
from registry.runs.dataset_versions import Reference, StoredVersion
from registry.state import audit


class DatasetVersion(Struct, frozen=True):
    name: str
    version: int
    rows: int
    created_at: datetime
    job: str
    run_id: int
    # Whether a person has pinned it.
    is_pinned: bool
    # The jobs that name this version in a `read` step, which pins it too.
    read_by: list[str]


def every(db: Database, *, dataset: str | None = None) -> list[DatasetVersion]:
    """List the versions of all datasets or of one, the newest of each first."""
    with db.transaction() as tx:
        if dataset is None:
            return _described(tx, dataset_versions.every(tx))
        return _described(tx, _selected(tx, _reference(dataset)))


def pin(db: Database, actor: str, dataset: str) -> DatasetVersion:
    """Keep a version, given as NAME@NUMBER, however old it gets. A name alone means its latest version."""
    return _set_pin(db, actor, dataset, is_pinned=True)


def unpin(db: Database, actor: str, dataset: str) -> DatasetVersion:
    """Let retention remove a version again, unless a job reads it by its number."""
    return _set_pin(db, actor, dataset, is_pinned=False)


def delete(db: Database, actor: str, dataset: str) -> list[DatasetVersion]:
    """Delete one version, given as NAME@NUMBER, or all versions of a name. A pinned version is refused."""
    reference = _reference(dataset)
    if dataset.endswith("@latest"):
        raise BadUsage("name the version to delete by its number")
    with db.transaction() as tx:
        dataset_versions.lock_all(tx, reference.name)
        deleted = _described(tx, _selected(tx, reference))
        for each in deleted:
            label = f"{each.name}@{each.version}"
            if each.read_by:
                raise RowmillError(f"the job {each.read_by[0]} reads {label}; change or delete that job first")
            if each.is_pinned:
                raise RowmillError(f"{label} is pinned; run `rowmill datasets unpin {label}` first")
        numbers = [each.version for each in deleted]
        dataset_versions.delete(tx, reference.name, numbers)
        audit.record(tx, actor, None, "delete dataset", dataset=reference.name, versions=numbers)
    datasets.sweep(db)
    return deleted


def _set_pin(db: Database, actor: str, dataset: str, *, is_pinned: bool) -> DatasetVersion:
    with db.transaction() as tx:
        found = dataset_versions.require(tx, _reference(dataset))
        dataset_versions.pin(tx, found, is_pinned=is_pinned)
        action = "pin dataset" if is_pinned else "unpin dataset"
        audit.record(tx, actor, None, action, dataset=found.name, version=found.version)
        return _described(tx, _selected(tx, Reference(found.name, found.version)))[0]


def _reference(text: str) -> Reference:
    try:
        return Reference.parse(text)
    except ValueError as error:
        raise BadUsage(f"{text!r:.100} {error}") from None


def _selected(tx: Transaction, reference: Reference) -> list[StoredVersion]:
    """The version that the reference names, or all versions if it has no number. Raises NotFound."""
    found = dataset_versions.require(tx, reference)
    return [found] if reference.version else dataset_versions.every(tx, reference.name)


def _described(tx: Transaction, versions: Sequence[StoredVersion]) -> list[DatasetVersion]:
    readers = dataset_versions.readers(tx)
    return [
        DatasetVersion(
            each.name,
            each.version,
            each.rows,
            each.created_at,
            each.job,
            each.run_id,
            each.is_pinned,
            readers.get(Reference(each.name, each.version), []),
        )
        for each in versions
    ]
