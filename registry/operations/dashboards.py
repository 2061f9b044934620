"""Reading the query results that jobs store for their dashboards."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from registry.db.database import Database
from registry.errors import NotFound

_FROM = "FROM rowmill.dashboards d JOIN rowmill.pipelines p ON p.id = d.pipeline_id"


class PanelResult(Struct, frozen=True):
    title: str
    chart: Literal["table", "number", "bar", "line"]
    columns: list[str]
    rows: list[list[str | None]]
    is_cut: bool
    number_columns: list[str] = []


class DashboardSummary(Struct, frozen=True):
    name: str
    job: str
    refreshed_at: datetime
    # Why a later refresh has failed, with the title of the panel.
    failure: str | None


class DashboardDetails(DashboardSummary, frozen=True):
    panels: list[PanelResult]


def every(db: Database) -> list[DashboardSummary]:
    """List the dashboards that have been refreshed."""
    with db.transaction() as tx:
        return tx.all(DashboardSummary, f"SELECT d.name, p.name AS job, refreshed_at, d.failure {_FROM} ORDER BY 1")


def show(db: Database, name: str) -> DashboardDetails:
    """Return a dashboard's panels, as of its last refresh."""
    with db.transaction() as tx:
        if dashboard := tx.first(
            DashboardDetails, f"SELECT d.*, p.name AS job {_FROM} WHERE d.name = %(name)s", name=name
        ):
            return dashboard
    raise NotFound(f"no dashboard is named {name!r}; it appears once its job has refreshed it")
