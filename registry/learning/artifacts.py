"""Artifacts: numbered versions of models, fitted preprocessing, evaluations, packages and exports.

An artifact is a record and some files. It is written in one transaction, so nobody sees a part of it. This module is
the only writer of `rowmill.artifacts`, `rowmill.artifact_names` and `rowmill.artifact_files`.
"""

from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from registry.db import binary
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.declarations.artifacts import ArtifactKind, VersionName
from registry.errors import BadUsage, NotFound, RowmillError, suggest

sql = Statements(__file__)

T = TypeVar("T")
# Maps each file's path within the artifact to its contents.
Files = Mapping[str, bytes]

_PART_BYTES = 4 << 20
_DELETED_AT_ONCE = 100


class Artifact(Struct, frozen=True):
    id: int
    name: str
    version: int
    kind: ArtifactKind
    digest: str
    size: int
    # How it was made. `learning.records` has the shapes.
    record: dict[str, Any]
    # The version of the model that an evaluation or a package is of.
    model: str | None
    pipeline: str | None
    run_id: int | None
    created_at: datetime
    approved_at: datetime | None
    approved_by: str | None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    def record_as(self, shape: type[T]) -> T:
        return msgspec.convert(self.record, shape)


def digest_of(files: Files) -> str:
    """The SHA-256 of what `sha256sum` prints for the files, in the order of their paths."""
    lines = (f"{sha256(data).hexdigest()}  {path}\n" for path, data in sorted(files.items()))
    return sha256("".join(lines).encode()).hexdigest()


def require_size(kind: ArtifactKind, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RowmillError(f"the {kind} takes {size:,} bytes, and the setting max_artifact_bytes is {max_bytes:,}")


def require_name_fits(tx: Transaction, name: str, kind: ArtifactKind) -> None:
    if (stored := tx.value(sql("kind_of"), name=name)) not in (None, kind):
        raise RowmillError(f"the name {name} holds {stored} versions, so the {kind} needs another name")


def add(
    tx: Transaction,
    kind: ArtifactKind,
    name: str,
    files: Files,
    record: object,
    *,
    max_bytes: int,
    model: Artifact | None = None,
    pipeline: str | None = None,
    run_id: int | None = None,
) -> Artifact:
    """Store the next version of a name. If `model` is given, the new artifact is deleted when that model is."""
    size = sum(map(len, files.values()))
    require_size(kind, size, max_bytes)
    # Hashing large files takes longer than a transaction may otherwise stay idle.
    tx.allow_pauses()
    digest = digest_of(files)
    if (version := tx.value(sql("next_version"), name=name, kind=kind)) is None:
        require_name_fits(tx, name, kind)
    artifact_id = tx.value(
        sql("add"),
        name=name,
        version=version,
        kind=kind,
        digest=digest,
        size=size,
        record=as_json(record),
        model_id=model and model.id,
        pipeline=pipeline,
        run_id=run_id,
    )
    for path, data in files.items():
        for part, start in enumerate(range(0, len(data) or 1, _PART_BYTES)):
            tx.run(sql("add_part"), id=artifact_id, path=path, part=part, data=data[start : start + _PART_BYTES])
    return tx.one(Artifact, select("a.id = %(id)s"), id=artifact_id)


def select(where: str, tail: str = "") -> str:
    """A statement that selects artifacts `a`."""
    return sql.script("artifacts", where=where, tail=tail)


def by_id(tx: Transaction, artifact_id: int) -> Artifact | None:
    return tx.first(Artifact, select("a.id = %(id)s"), id=artifact_id)


def find(tx: Transaction, reference: str, *, approved: bool = False, keep: bool = False) -> Artifact | None:
    """Return `name@version`. For a bare name, return the newest version, or with `approved` the newest approved one.

    With `keep`, the version cannot be deleted before the transaction ends.
    """
    try:
        name, version = VersionName.parse(reference)
    except ValueError as error:
        raise BadUsage(f"{reference!r:.60} {error}") from None
    which = "version = %(version)s" if version else "approved_at IS NOT NULL" if approved else "true"
    tail = "ORDER BY version DESC LIMIT 1" + (" FOR KEY SHARE OF a" if keep else "")
    return tx.first(Artifact, select(f"name = %(name)s AND {which}", tail), name=name, version=version)


def named(
    tx: Transaction, reference: str, kind: ArtifactKind | None = None, *, approved: bool = False, keep: bool = False
) -> Artifact:
    """Like `find`, but raises NotFound, also for an artifact of another kind."""
    artifact = find(tx, reference, approved=approved, keep=keep)
    name, version = VersionName.parse(reference)
    newest = artifact or find(tx, name)
    if newest is None:
        raise NotFound(f"no {kind or 'artifact'} is named {name!r}{suggest(name, tx.column(sql('names')))}")
    if kind and newest.kind != kind:
        raise NotFound(f"{name} is no {kind}: it holds {newest.kind} versions")
    if artifact:
        return artifact
    if version:
        raise NotFound(f"{name} has no version {version}; its newest is {newest.reference}")
    raise NotFound(
        f"no version of {name} is approved; let one pass a quality gate,"
        f" or run `rowmill models approve {newest.reference}`"
    )


def file_part(tx: Transaction, artifact: Artifact, path: str, part: int) -> bytes | None:
    rows = binary.select(tx, sql("part"), id=artifact.id, path=path, part=part)
    return rows[0][0] or b"" if rows else None


def files(tx: Transaction, artifact: Artifact) -> dict[str, bytes]:
    """Read an artifact's files, and check them against its digest."""
    tx.allow_pauses()
    parts: dict[str, list[bytes]] = {}
    for path, part in tx.tuples(sql("parts"), id=artifact.id):
        parts.setdefault(path, []).append(file_part(tx, artifact, path, part) or b"")
    contents = {path: b"".join(parts.pop(path)) for path in list(parts)}
    if digest_of(contents) != artifact.digest:
        raise RowmillError(f"the files of {artifact.reference} have been deleted or do not match its digest")
    return contents


def approve(tx: Transaction, artifact: Artifact, actor: str) -> None:
    tx.run(sql("approve"), id=artifact.id, actor=actor)


def revoke(tx: Transaction, artifact: Artifact) -> None:
    tx.run(sql("revoke"), id=artifact.id)


def uses(tx: Transaction, artifact: Artifact) -> list[str]:
    """The reasons why an artifact may not be deleted."""
    return tx.column(sql("uses"), id=artifact.id)


def delete(tx: Transaction, artifact: Artifact) -> None:
    """Delete a version, with the evaluations and packages of it. Raises RowmillError if the version is in use."""
    tx.run(sql("lock"), id=artifact.id)
    if not tx.run(sql("delete_unused"), ids=[artifact.id]) and (reasons := uses(tx, artifact)):
        raise RowmillError(f"{artifact.reference} cannot be deleted: {'; '.join(reasons)}")


def expire(tx: Transaction, kept: int) -> int:
    """Delete unused versions. Each name keeps its newest `kept` approved versions, and its newest `kept` others."""
    ids = tx.column(sql("lock_surplus"), kept=kept, most=_DELETED_AT_ONCE)
    return tx.run(sql("delete_unused"), ids=ids) if ids else 0
