"""The pages of SQL pipelines and jobs: runs, and what the editor shows of an unsaved draft."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Body, Depends, Request, Response
from pydantic import BeforeValidator

from registry.kinds.outlines import OutlineNode
from registry.operations import drafting, running
from registry.operations.arguments import Id
from registry.operations.running import RunFilter, RunValues
from registry.plans.workflow import WorkflowKind
from registry.runs.states import RunState
from registry.runs.steps import StepState
from rowmill.api.guard import gateway_of
from rowmill.console import graphs
from rowmill.console.graphs import DiagramNode
from rowmill.console.kind_views import KIND_VIEWS
from rowmill.console.overview_pages import PAGE
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page

router = APIRouter()

# A form sends its empty fields too.
_Blank = BeforeValidator(lambda value: value or None)


def _search(
    kind: Annotated[WorkflowKind | None, _Blank] = None,
    state: Annotated[RunState | None, _Blank] = None,
    started_by: str = "",
    first_day: Annotated[date | None, _Blank] = None,
    last_day: Annotated[date | None, _Blank] = None,
) -> RunFilter:
    return RunFilter(kind, state, started_by or None, first_day, last_day)


Filters = Annotated[RunFilter, Depends(_search)]


def _edges(parts: Sequence[OutlineNode | StepState], *, in_order: bool) -> list[tuple[str, str]]:
    """Return the graph's edges. With `in_order`, a step that names no dependency follows the step before it."""
    names = [part.name for part in parts]
    return [
        (need, part.name)
        for n, part in enumerate(parts)
        for need in part.needs or (names[n - 1 : n] if in_order else [])
    ]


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
    found = gateway_of(request).query(running.show, run_id)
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
    edges = _edges(found.steps, in_order=KIND_VIEWS[found.kind].has_steps)
    return page(request, "run.html", run=found, chosen=step, graph=graphs.lay_out(nodes, edges))


@router.post("/parts/outline")
def outline(request: Request, written: Annotated[dict[str, Any], Body(embed=True)]) -> Response:
    found = gateway_of(request).query(drafting.outline, written)
    view = KIND_VIEWS.get(str(written.get("kind")))
    has_steps = view is not None and view.has_steps
    reads = [(table, part.name) for part in found.parts for table in part.reads if not has_steps]
    nodes = [DiagramNode(f"read {table}", table, "source", "table") for table, _ in reads]
    nodes += [
        DiagramNode(p.name, p.name, p.type.replace("_", " "), "done" if p.writes else "ready") for p in found.parts
    ]
    edges = [(f"read {table}", reader) for table, reader in reads] + _edges(found.parts, in_order=has_steps)
    graph = graphs.lay_out(nodes, edges)
    return page(
        request, "parts/outline.html", outline=found, graph=graph, has_steps=has_steps, files=written.get("files")
    )


@router.post("/pipelines/{name}/parts/sample")
def sample(
    request: Request,
    name: str,
    written: Annotated[dict[str, Any], Body()],
    values: Annotated[RunValues, Body()],
    only: Annotated[str | None, Body()] = None,
) -> Response:
    found = gateway_of(request).query(drafting.sample, name, only=only, values=values, written=written)
    return page(request, "parts/samples.html", samples=found)
