"""A pipeline's Runtime tab, its failed rows and its backfills."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from registry.operations import backfills, dead_letters, estimating, trends
from registry.operations.arguments import Id, RowSelection
from registry.operations.dead_letters import DeadLetterFilter, DeadLetterPath
from registry.queue.outcomes import Stage
from rowmill import phrases
from rowmill.api.guard import gateway_of
from rowmill.console import charts
from rowmill.console.overview_pages import Blank, Minutes
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page

router = APIRouter(prefix="/pipelines/{name}")

_LETTERS_A_PAGE, _RECENT_BACKFILLS = 50, 20


def _letter_filter(
    search: str = "",
    stage: Annotated[Stage | None, Blank] = None,
    path: Annotated[DeadLetterPath | None, Blank] = None,
    run: Annotated[Id | None, Blank] = None,
) -> DeadLetterFilter:
    return DeadLetterFilter(stage=stage, path=path, run=run, search=search or None)


LetterFilter = Annotated[DeadLetterFilter, Depends(_letter_filter)]


@router.get("/runtime")
def runtime(
    request: Request, name: str, selection: LetterFilter, minutes: Minutes = 15, before: Id | None = None
) -> Response:
    gateway = gateway_of(request)
    paging = gateway.page(_LETTERS_A_PAGE, dead_letters.page, name, selection, before=before)
    return tab(
        request,
        name,
        "runtime",
        letters=paging.items,
        paging=paging,
        is_filtered=selection != DeadLetterFilter(),
        charts=charts.of(gateway.query(trends.series, name, minutes)),
        minutes=minutes,
    )


@router.get("/parts/letter")
def letter(request: Request, name: str, id: Id) -> Response:
    return page(request, "parts/letter.html", letter=gateway_of(request).query(dead_letters.show, name, id))


@router.get("/parts/backfills")
def backfills_(request: Request, name: str) -> Response:
    recent = gateway_of(request).query(backfills.recent, name, _RECENT_BACKFILLS)
    return page(request, "parts/backfills.html", name=name, backfills=recent)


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
    return page(request, "parts/estimate.html", estimate=found, facts=phrases.estimate_facts(found))
