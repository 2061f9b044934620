"""The Evaluations tab. The browser runs an evaluation through the API, and has its result drawn here."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Query, Request, Response

from registry.errors import BadUsage, NotFound
from registry.operations import evaluating, versions
from registry.operations.arguments import Id
from registry.operations.evaluating import Evaluation, PastEvaluation
from registry.operations.scoring import OutputScore
from rowmill.api.guard import gateway_of
from rowmill.console import confusion, figures
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page
from rowmill.gateway.gateway import Gateway

router = APIRouter(prefix="/pipelines/{name}")

_RESULTS_PER_PAGE = 25
_MOST_COMPARED = 12


def _matrix(output: OutputScore) -> confusion.Matrix:
    return confusion.matrix(output.labels, [(each.truth, each.answer, each.rows) for each in output.confusions])


def _stored_result(gateway: Gateway, name: str, result_id: int) -> PastEvaluation:
    found = gateway.query(evaluating.past, name, result_id + 1, 1)
    if not found or found[0].id != result_id:
        raise NotFound(f"{name} has no evaluation with the id {result_id}")
    return found[0]


@router.get("/evaluations")
def evaluations(
    request: Request, name: str, before: Id | None = None, compare: Annotated[tuple[Id, ...], Query()] = ()
) -> Response:
    if len(compare) > _MOST_COMPARED:
        raise BadUsage(f"at most {_MOST_COMPARED} results can be compared")
    gateway = gateway_of(request)
    paging = gateway.page(_RESULTS_PER_PAGE, evaluating.past, name, before=before)
    compared = [_stored_result(gateway, name, result_id) for result_id in sorted(set(compare))]
    samples = {(each.rows, each.seed, tuple(sorted(each.truth.items()))) for each in compared}
    transform = gateway.query(versions.show, name).get("transform") or {}
    return tab(
        request,
        name,
        "evaluations",
        paging=paging,
        compared=compared,
        is_one_sample=len(samples) <= 1,
        transform=transform,
        outputs=[output["column"] for output in transform.get("outputs") or () if "column" in output],
        last_truth=paging.items[0].truth if paging.items else {},
        figures=figures,
        matrix_of=_matrix,
    )


@router.post("/parts/evaluation")
def evaluation(
    request: Request, name: str, result: Annotated[dict[str, Any], Body()], is_price: Annotated[bool, Body()]
) -> Response:
    try:
        found = msgspec.convert(result, Evaluation)
    except msgspec.ValidationError as error:
        raise BadUsage(f"that is not the result of an evaluation: {error}") from None
    template = "parts/evaluation_price.html" if is_price else "parts/evaluation.html"
    return page(request, template, name=name, evaluation=found, figures=figures, matrix_of=_matrix)
