"""The web console. The server renders its pages from the operations, and the browser makes changes through the API."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from registry.db.database import Database
from rowmill.console import (
    dashboard_pages,
    dialog_pages,
    editing_pages,
    evaluation_pages,
    model_pages,
    overview_pages,
    pipeline_pages,
    report_pages,
    review_pages,
    run_pages,
    runtime_pages,
    sessions,
)
from rowmill.console.rendering import failure_page

__all__ = ["ROUTERS", "failure_page", "mount"]


ROUTERS = [
    overview_pages.router,
    pipeline_pages.router,
    editing_pages.router,
    runtime_pages.router,
    dialog_pages.router,
    report_pages.router,
    run_pages.router,
    review_pages.router,
    evaluation_pages.router,
    model_pages.router,
    dashboard_pages.router,
]


def mount(app: FastAPI, db: Database) -> None:
    for router in sessions.router(db), *ROUTERS:
        app.include_router(router, include_in_schema=False)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("assets")))
