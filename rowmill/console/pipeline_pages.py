"""The frame of a pipeline's page, and the tabs of its declaration and its history."""

from typing import Any

from fastapi import APIRouter, Request, Response

from registry.operations import audit_trail, listing, status, versions
from registry.operations.arguments import Generation, Id
from rowmill.api.guard import gateway_of
from rowmill.console.overview_pages import PAGE
from rowmill.console.rendering import page

router = APIRouter(prefix="/pipelines/{name}")

_GENERATIONS_A_PAGE = 20


def tab(request: Request, name: str, which: str, **values: Any) -> Response:
    """Render one tab of a pipeline's page."""
    return _page(request, name, f"tabs/{which}.html", tab=which, **values)


def _page(request: Request, name: str, template: str, /, **values: Any) -> Response:
    gateway = gateway_of(request)
    return page(
        request,
        template,
        pipeline=gateway.query(listing.summary, name),
        status=gateway.query(status.status, name) if gateway.may(status.status) else None,
        **values,
    )


@router.get("/audit")
def trail(request: Request, name: str, before: Id | None = None, older: Generation | None = None) -> Response:
    gateway = gateway_of(request)
    paging = gateway.page(PAGE, audit_trail.trail, name, before=before)
    saved = gateway.query(versions.history, name, _GENERATIONS_A_PAGE, older)
    return tab(request, name, "audit", entries=paging.items, paging=paging, versions=saved)


@router.get("/parts/header")
def header(request: Request, name: str, tab: str = "") -> Response:
    """Render the page without its tab, which may be costly, for refreshing the header."""
    return _page(request, name, "pipeline.html", tab=tab)


@router.get("/parts/generation")
def generation_(request: Request, name: str, generation: Generation) -> Response:
    declaration = gateway_of(request).query(versions.show, name, generation=generation)
    del declaration["generation"]
    return page(request, "parts/generation.html", generation=generation, declaration=declaration)
