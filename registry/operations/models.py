"""Listing, approving, reading and deleting the versions of models and of other artifacts."""

from base64 import b64encode
from datetime import datetime
from typing import Annotated, Any

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.declarations.artifacts import ArtifactKind, VersionName
from registry.errors import BadUsage, NotFound, suggest
from registry.learning import artifacts
from registry.learning.artifacts import Artifact
from registry.operations.arguments import PAGE, Id, PageSize
from registry.state import audit
from registry.values import Limits


class ArtifactSummary(Struct, frozen=True):
    id: int
    name: str
    version: int
    kind: ArtifactKind
    digest: str
    size: int
    # For a model, those of its newest evaluation, or else those that training measured.
    metrics: dict[str, float]
    # The version of the model that an evaluation or a package is of.
    model: str | None
    pipeline: str | None
    run_id: int | None
    created_at: datetime
    approved_at: datetime | None
    approved_by: str | None


class ArtifactFile(Struct, frozen=True):
    path: str
    size: int
    parts: int


class ArtifactDetails(ArtifactSummary, frozen=True):
    # How it was made: the data, the seed, the settings and the libraries' versions.
    record: dict[str, Any]
    files: list[ArtifactFile]
    # Its evaluations and packages.
    derived: list[str]
    # Why it cannot be deleted.
    uses: list[str]


class FilePart(Struct, frozen=True):
    base64: str


def recent(
    db: Database,
    name: str | None = None,
    kind: ArtifactKind | None = None,
    before: Id | None = None,
    limit: PageSize = PAGE,
) -> list[ArtifactSummary]:
    """List the versions of models, fitted preprocessing, evaluations, packages and exports, the newest first."""
    with db.transaction(bulk=True) as tx:
        if name:
            name = artifacts.named(tx, name).name
        return tx.all(ArtifactSummary, artifacts.sql("summaries"), name=name, kind=kind, before=before, limit=limit)


def show(db: Database, reference: str) -> ArtifactDetails:
    """Show `name@version`, or a name's newest version, with how it was made and what uses it."""
    with db.transaction(bulk=True) as tx:
        return _details(tx, artifacts.named(tx, reference))


def _details(tx: Transaction, artifact: Artifact) -> ArtifactDetails:
    summary = tx.one(
        ArtifactSummary, artifacts.sql("summaries"), name=artifact.name, kind=None, before=artifact.id + 1, limit=1
    )
    return ArtifactDetails(
        **{field: getattr(summary, field) for field in ArtifactSummary.__struct_fields__},
        record=artifact.record,
        files=tx.all(ArtifactFile, artifacts.sql("sizes"), id=artifact.id),
        derived=tx.column(artifacts.sql("derived"), id=artifact.id),
        uses=artifacts.uses(tx, artifact),
    )


def _one_version(tx: Transaction, reference: str, kind: ArtifactKind | None = None) -> Artifact:
    """A change must name its version, because the newest one may not be the one that the user has looked at."""
    artifact = artifacts.named(tx, reference, kind, keep=True)
    if VersionName.parse(reference).version is None:
        raise BadUsage(f"say which version of {artifact.name}, such as {artifact.reference}")
    return artifact


def approve(db: Database, actor: str, reference: str, revoke: bool = False) -> ArtifactDetails:
    """Approve a model's version, or with `revoke` take its approval back. Pipelines follow the newest approved one."""
    with db.transaction(bulk=True) as tx:
        model = _one_version(tx, reference, "model")
        if revoke:
            artifacts.revoke(tx, model)
        else:
            artifacts.approve(tx, model, actor)
        audit.record(tx, actor, None, "revoke model" if revoke else "approve model", model=model.reference)
        return _details(tx, artifacts.named(tx, reference))


def delete(db: Database, actor: str, reference: str) -> ArtifactDetails:
    """Delete a version that is not in use, with its evaluations and packages."""
    with db.transaction(bulk=True) as tx:
        artifact = _one_version(tx, reference)
        details = _details(tx, artifact)
        artifacts.delete(tx, artifact)
        audit.record(tx, actor, None, f"delete {artifact.kind}", version=artifact.reference)
        return details


def file_part(db: Database, reference: str, path: str, part: Annotated[int, Limits(ge=0, le=10**6)] = 0) -> FilePart:
    """Return up to 4 MiB of one of a version's files. Its parts are numbered from 0."""
    with db.transaction() as tx:
        artifact = artifacts.named(tx, reference)
        if (data := artifacts.file_part(tx, artifact, path, part)) is None:
            paths = tx.column(artifacts.sql("sizes"), id=artifact.id)
            missing = f"part {part} of {path}" if path in paths else f"file {path!r}{suggest(path, paths)}"
            raise NotFound(f"{artifact.reference} has no {missing}")
    return FilePart(b64encode(data).decode())
