"""The dashboards that jobs refresh."""

import re

from fastapi import APIRouter, Request, Response

from registry.operations import dashboards
from registry.operations.dashboards import PanelResult
from rowmill.api.guard import gateway_of
from rowmill.console import figures, plots
from rowmill.console.rendering import page

router = APIRouter(prefix="/dashboards")

# Numbers that name something, and so get no separators.
_IDENTIFIER = re.compile(r"(.*_)?(id|key|year|code|zip|number)", re.IGNORECASE)


def _amounts(panel: PanelResult) -> list[bool]:
    """Say for each column whether it holds amounts."""
    return [name in panel.number_columns and not _IDENTIFIER.fullmatch(name) for name in panel.columns]


@router.get("")
def every(request: Request) -> Response:
    return page(request, "dashboards.html", dashboards=gateway_of(request).query(dashboards.every))


@router.get("/{name}")
def dashboard(request: Request, name: str) -> Response:
    found = gateway_of(request).query(dashboards.show, name)
    return page(request, "dashboard.html", dashboard=found, plots=plots, figures=figures, amounts=_amounts)
