"""The pages about the whole installation: the grid of pipelines, lineage, the fleet and the audit trail."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator

from registry.operations import audit_trail, browsing, health, job_templates, listing, overview, spend, status, trends
from registry.operations.arguments import Id
from registry.operations.status_fields import Status
from rowmill.api.guard import gateway_of
from rowmill.console import charts, graphs
from rowmill.console.graphs import DiagramNode
from rowmill.console.rendering import page

router = APIRouter()

PAGE = 100
Minutes = Annotated[int, Query(ge=5, le=1440)]
# A form sends its empty fields too.
Blank = BeforeValidator(lambda value: value or None)


@router.get("/")
def grid(request: Request) -> Response:
    gateway = gateway_of(request)
    pipelines: list[tuple[listing.Summary, Status | None]]
    if gateway.may(status.statuses):
        statuses = {each.name: each for each in gateway.every(status.statuses)}
        pipelines = [(each, statuses[each.name]) for each in gateway.every(listing.summaries) if each.name in statuses]
    else:
        pipelines = [(each, None) for each in gateway.every(listing.summaries)]
    return page(request, "pipelines.html", pipelines=pipelines, job_templates=gateway.query(job_templates.catalog))


@router.get("/parts/tables")
def table_choices(request: Request) -> Response:
    return page(request, "parts/tables.html", tables=gateway_of(request).query(browsing.tables))


@router.get("/lineage")
def lineage(request: Request) -> Response:
    gateway = gateway_of(request)
    summaries = {each.name: each for each in gateway.every(listing.summaries)}
    nodes, edges = [], []
    for flow in (flow for flow in gateway.query(overview.lineage) if flow.pipeline in summaries):
        found, own = summaries[flow.pipeline], f"pipeline {flow.pipeline}"
        caption = f"{found.kind} · {found.health.replace('_', ' ')}"
        nodes.append(DiagramNode(own, found.name, caption, health.LEVELS[found.health], f"/pipelines/{found.name}"))
        if flow.writes_back:
            columns = f"{flow.reads[0]} {', '.join(flow.writes_back)}"
            nodes.append(DiagramNode(columns, ", ".join(flow.writes_back), f"columns of {flow.reads[0]}", "table"))
            edges.append((own, columns))
        for table in flow.reads + flow.writes:
            schema, _, name = table.rpartition(".")
            nodes.append(DiagramNode(table, name, f"table in {schema}" if schema else "table", "table"))
        edges += [(own, f"pipeline {started}") for started in flow.starts if started in summaries]
        edges += [(table, own) for table in flow.reads] + [(own, table) for table in flow.writes]
    return page(request, "lineage.html", graph=graphs.lay_out(nodes, edges))


@router.get("/fleet")
def fleet(request: Request, minutes: Minutes = 15, month: str = "") -> Response:
    gateway = gateway_of(request)
    found, points = gateway.query(overview.overview), gateway.query(trends.series, minutes=minutes)
    spent: dict[tuple[str, str], list[spend.SpendLine]] = {}
    for line in gateway.query(spend.report, month or None):
        spent.setdefault((line.pipeline, line.model), []).append(line)
    most_expensive = sorted(spent.items(), key=lambda item: -sum(line.usd for line in item[1]))[:PAGE]
    return page(
        request,
        "fleet.html",
        fleet=found,
        charts=charts.of(points),
        minutes=minutes,
        month=month,
        this_month=f"{datetime.now(UTC):%Y-%m}",
        spent=most_expensive,
    )


@router.get("/audit")
def trail(request: Request, before: Id | None = None) -> Response:
    paging = gateway_of(request).page(PAGE, audit_trail.trail, None, before=before)
    return page(request, "audit.html", entries=paging.items, paging=paging)
