"""Writing a declaration: the Properties and Preview tabs, the guided first pipeline, and the parts that they load."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Body, Request, Response
from msgspec import structs
from pydantic import BaseModel, Field

from registry.errors import RowmillError
from registry.operations import browsing, drafting, first_drafts, preview, table_samples, trying, versions
from registry.operations.arguments import Generation
from registry.operations.row_choices import RowChoice, Seed
from registry.operations.running import RunValues
from rowmill.api.guard import gateway_of
from rowmill.console import advice, graphs
from rowmill.console.graphs import Diagram, DiagramNode
from rowmill.console.kind_views import KIND_VIEWS, form_of
from rowmill.console.layouts.guide import guide_form
from rowmill.console.pipeline_pages import tab
from rowmill.console.rendering import page
from rowmill.gateway.routes import route_of

router = APIRouter()

_MOST_CHANGES = 20
_MOST_TABLES = 60


class ChosenRows(BaseModel):
    """The Preview tab's choice of rows."""

    keys: list[str] | None = None
    where: str | None = None
    random: bool = False
    seed: Seed = 0
    rows: Annotated[int, Field(ge=1, le=trying.MAX_ROWS)] = 10

    @property
    def choice(self) -> RowChoice:
        return RowChoice(self.keys, self.where, self.random, self.seed)


@router.get("/pipelines/{name}")
def properties(request: Request, name: str) -> Response:
    gateway = gateway_of(request)
    declaration = gateway.query(versions.show, name)
    # Those who may edit get the firings of what they type, with its outline.
    firings = [] if gateway.may(drafting.outline) else _in_zone(*drafting.next_firings(declaration))
    layout = form_of(declaration["kind"])
    return tab(request, name, "properties", declaration=declaration, layout=layout, firings=firings)


def _in_zone(times: list[datetime], timezone: str | None) -> list[datetime]:
    return [at.astimezone(ZoneInfo(timezone or "UTC")) for at in times]


@router.get("/pipelines/{name}/parts/saved-since")
def saved_since(request: Request, name: str, since: Generation, until: Generation) -> Response:
    """What others have saved while a declaration was being edited."""
    latest = gateway_of(request).query(versions.history, name, _MOST_CHANGES)
    saved = [version for version in latest if since < version.generation <= until]
    return page(request, "editing/saved_since.html", saved=saved, left_out=until - since - len(saved))


@router.post("/parts/outline")
def outline(request: Request, written: Annotated[dict[str, Any], Body(embed=True)]) -> Response:
    found = gateway_of(request).query(drafting.outline, written)
    found.located_problems = [
        structs.replace(problem, message=advice.reworded(problem.message)) for problem in found.located_problems
    ]
    view = KIND_VIEWS.get(str(written.get("kind")))
    has_steps = view is not None and view.has_steps
    return page(
        request,
        "editing/outline.html",
        outline=found,
        graph=_graph_of(found, has_steps=has_steps),
        has_steps=has_steps,
        files=list((found.declaration or {}).get("files", ())),
        firings=_in_zone(found.next_firings, found.timezone),
    )


def _graph_of(outline: drafting.Outline, *, has_steps: bool) -> Diagram:
    reads = [(table, part.name) for part in outline.parts for table in part.reads if not has_steps]
    nodes = [DiagramNode(f"read {table}", table, "source", "table") for table, _ in reads]
    nodes += [
        DiagramNode(part.name, part.name, part.type.replace("_", " "), "done" if part.writes else "ready")
        for part in outline.parts
    ]
    edges = [(f"read {table}", reader) for table, reader in reads]
    return graphs.lay_out(nodes, edges + graphs.edges_between(outline.parts, in_order=has_steps))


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


@router.get("/pipelines/{name}/preview")
def preview_(request: Request, name: str) -> Response:
    gateway_of(request).principal.require(route_of(preview.preview).role)
    return tab(request, name, "preview")


@router.post("/pipelines/{name}/parts/preview")
def previewed(request: Request, name: str, chosen: ChosenRows) -> Response:
    return page(request, "parts/preview.html", preview=gateway_of(request).query(preview.preview, name, chosen.choice))


@router.post("/pipelines/{name}/parts/try")
def tried(request: Request, name: str, chosen: ChosenRows) -> Response:
    report = gateway_of(request).command(trying.try_rows, name, chosen.rows, choice=chosen.choice)
    return page(request, "editing/trial.html", report=report)


@router.get("/new")
def guide(request: Request, table: str = "") -> Response:
    """The guided first pipeline: a choice of tables, and then a draft for the chosen one."""
    gateway, problem = gateway_of(request), None
    tables = gateway.query(browsing.tables)
    if table:
        try:
            return _guide_for(request, table)
        except RowmillError as error:
            problem = str(error)
    likeliest = [each for each in tables if not each.written_by][:_MOST_TABLES]
    return page(request, "editing/pick_table.html", tables=tables, likeliest=likeliest, problem=problem)


def _guide_for(request: Request, table: str) -> Response:
    gateway = gateway_of(request)
    draft = gateway.query(first_drafts.for_table, table)
    return page(
        request,
        "editing/guide.html",
        declaration=draft.declaration,
        notes=draft.notes,
        layout=guide_form(draft.declaration["kind"]),
        sample=gateway.query(table_samples.first_rows, table),
    )
