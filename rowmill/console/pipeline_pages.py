"""One pipeline's tabs, and the parts that its dialogs load."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from registry.operations import (
    audit_trail,
    backfills,
    dead_letters,
    diffing,
    drafting,
    estimating,
    listing,
    status,
    trends,
    versions,
)
from registry.operations.arguments import Generation, Id, RowSelection
from rowmill import phrases
from rowmill.api.guard import gateway_of
from rowmill.console import charts
from rowmill.console.kind_views import KIND_VIEWS
from rowmill.console.overview_pages import PAGE, Minutes
from rowmill.console.rendering import page

router = APIRouter(prefix="/pipelines/{name}")

_SHORT_PAGE = 50


def tab(request: Request, name: str, which: str, **values: Any) -> Response:
    """Render one tab of a pipeline's page."""
    gateway = gateway_of(request)
    return page(
        request,
        f"tabs/{which}.html",
        tab=which,
        pipeline=gateway.query(listing.summary, name),
        status=gateway.query(status.status, name) if gateway.may(status.status) else None,
        **values,
    )


@router.get("/runtime")
def runtime(
    request: Request,
    name: str,
    minutes: Minutes = 15,
    path: str = "",
    run: str = "",
    search: str = "",
    before: Id | None = None,
) -> Response:
    gateway = gateway_of(request)
    paths: dict[str, dead_letters.DeadLetterPath] = {"live": "live", "backfill": "backfill"}
    selection = dead_letters.DeadLetterFilter(
        path=paths.get(path), run=int(run[:18]) if run.isdecimal() else None, search=search or None
    )
    paging = gateway.page(_SHORT_PAGE, dead_letters.page, name, selection, before=before)
    drawn = charts.of(gateway.query(trends.series, name, minutes))
    return tab(request, name, "runtime", letters=paging.items, paging=paging, charts=drawn, minutes=minutes)


@router.get("/audit")
def trail(request: Request, name: str, before: Id | None = None) -> Response:
    gateway = gateway_of(request)
    paging = gateway.page(PAGE, audit_trail.trail, name, before=before)
    return tab(
        request, name, "audit", entries=paging.items, paging=paging, versions=gateway.query(versions.history, name, 20)
    )


@router.get("/parts/diff")
def diff(request: Request, name: str, to: Generation | None = None) -> Response:
    gateway = gateway_of(request)
    (found,), declaration = (
        gateway.query(diffing.diff_saved, name, generation=to).pipelines,
        gateway.query(versions.show, name),
    )
    del declaration["generation"]
    # Deploying a SQL pipeline starts its first run, so the dialog asks for that run's values.
    values = (
        gateway.query(drafting.outline, declaration).values
        if KIND_VIEWS[declaration["kind"]].runs_on_deploy and not to
        else []
    )
    effects = list(phrases.effect_lines(found))
    return page(request, "parts/diff.html", diff=found, effects=effects, values=values, kind=declaration["kind"])


@router.get("/parts/estimate")
def estimate(
    request: Request,
    name: str,
    first_load: bool = False,
    first_day: date | None = None,
    last_day: date | None = None,
    stale: bool = False,
    force: bool = False,
    limit: Annotated[int | None, Query(ge=1, le=10**12)] = None,
) -> Response:
    chosen = RowSelection(first_day, last_day, not (stale or first_day), stale, force, limit)
    found = gateway_of(request).query(estimating.estimate, name, chosen, first_load=first_load, deployed=True)
    return page(request, "parts/estimate.html", facts=phrases.estimate_facts(found))


@router.get("/parts/backfills")
def backfills_(request: Request, name: str) -> Response:
    return page(request, "parts/backfills.html", name=name, runs=gateway_of(request).query(backfills.recent, name, 10))


@router.get("/parts/letter")
def letter(request: Request, name: str, id: Id) -> Response:
    return page(request, "parts/letter.html", letter=gateway_of(request).query(dead_letters.show, name, id))
