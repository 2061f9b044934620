"""What jobs store: the versions of models and of other artifacts, and the versions of datasets."""

from io import BytesIO
from urllib.parse import quote
from zipfile import ZipFile

import msgspec
from fastapi import APIRouter, Request, Response

from registry.declarations.artifacts import ArtifactKind
from registry.learning.records import EvaluationRecord, OutputScores
from registry.operations import kept_datasets, models
from registry.operations.arguments import Id
from registry.operations.models import ArtifactDetails
from rowmill.api.guard import gateway_of
from rowmill.console import confusion, figures
from rowmill.console.rendering import page
from rowmill.gateway import artifact_files
from rowmill.gateway.gateway import Gateway
from rowmill.gateway.routes import route_of

router = APIRouter()

_VERSIONS_PER_PAGE = 50


def _matrix(output: OutputScores) -> confusion.Matrix:
    return confusion.matrix(output.classes, [(each.truth, each.predicted, each.rows) for each in output.confusions])


def _newest_evaluation(gateway: Gateway, artifact: ArtifactDetails) -> EvaluationRecord | None:
    if artifact.kind == "evaluation":
        return msgspec.convert(artifact.record, EvaluationRecord)
    for reference in reversed(artifact.derived):
        derived = gateway.query(models.show, reference)
        if derived.kind == "evaluation":
            return _newest_evaluation(gateway, derived)
    return None


@router.get("/models")
def versions(request: Request, kind: ArtifactKind = "model", name: str = "", before: Id | None = None) -> Response:
    only = None if name else kind
    paging = gateway_of(request).page(_VERSIONS_PER_PAGE, models.recent, name or None, only, before=before)
    return page(request, "models.html", paging=paging, kind=only, name=name, figures=figures)


@router.get("/models/{reference}")
def version(request: Request, reference: str) -> Response:
    gateway = gateway_of(request)
    artifact = gateway.query(models.show, reference)
    evaluation = _newest_evaluation(gateway, artifact)
    return page(request, "model.html", artifact=artifact, evaluation=evaluation, figures=figures, matrix_of=_matrix)


@router.get("/models/{reference}/export")
def export(request: Request, reference: str) -> Response:
    gateway = gateway_of(request)
    gateway.principal.require(route_of(models.file_part).role)
    download, archive = artifact_files.download(gateway, reference), BytesIO()
    with ZipFile(archive, "w") as zipped:
        for path, data in download.files.items():
            zipped.writestr(f"{download.folder}/{path}", data)
    headers = {"content-disposition": f'attachment; filename="{quote(download.folder)}.zip"'}
    return Response(archive.getbuffer(), headers=headers, media_type="application/zip")


@router.get("/datasets")
def datasets(request: Request) -> Response:
    return page(request, "datasets.html", versions=gateway_of(request).query(kept_datasets.every))
