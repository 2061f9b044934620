"""The pages of the runs of SQL pipelines and jobs."""

from datetime import date
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response

from registry.operations import running
from registry.operations.arguments import Id
from registry.operations.running import RunFilter
from registry.plans.workflow import WorkflowKind
from registry.runs.states import RunState
from registry.runs.steps import BROKEN_RULES
from rowmill.api.guard import gateway_of
from rowmill.console import graphs
from rowmill.console.graphs import DiagramNode
from rowmill.console.kind_views import KIND_VIEWS
from rowmill.console.overview_pages import PAGE, Blank
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page

router = APIRouter()


def _search(
    kind: Annotated[WorkflowKind | None, Blank] = None,
    state: Annotated[RunState | None, Blank] = None,
    started_by: str = "",
    first_day: Annotated[date | None, Blank] = None,
    last_day: Annotated[date | None, Blank] = None,
) -> RunFilter:
    return RunFilter(kind, state, started_by or None, first_day, last_day)


Filters = Annotated[RunFilter, Depends(_search)]


@router.get("/runs")
def runs(request: Request, search: Filters, before: Id | None = None) -> Response:
    paging = gateway_of(request).page(PAGE, running.recent, None, search, before=before)
    return page(request, "runs.html", runs=paging.items, paging=paging)


@router.get("/pipelines/{name}/runs")
def runs_of(request: Request, name: str, search: Filters, before: Id | None = None) -> Response:
    paging = gateway_of(request).page(PAGE, running.recent, name, search, before=before)
    return tab(request, name, "runs", runs=paging.items, paging=paging)


@router.get("/runs/{run_id:int}")
def run(request: Request, run_id: Id, step: str | None = None) -> Response:
    gateway = gateway_of(request)
    found = gateway.query(running.show, run_id)
    shows_rows = gateway.may(running.offending_rows) and any(each.figures.get(BROKEN_RULES) for each in found.steps)
    offending = gateway.query(running.offending_rows, run_id) if shows_rows else []
    nodes = [
        DiagramNode(
            each.name,
            each.name,
            f"{each.type} · {each.state}".replace("_", " "),
            f"step {each.state}",
            f"?{urlencode({'step': each.name})}#log",
        )
        for each in found.steps
    ]
    edges = graphs.edges_between(found.steps, in_order=KIND_VIEWS[found.kind].has_steps)
    return page(request, "run.html", run=found, chosen=step, offending=offending, graph=graphs.lay_out(nodes, edges))
