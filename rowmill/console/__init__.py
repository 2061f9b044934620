"""The web console. The server renders its pages from the operations, and the browser makes changes through the API."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from registry.db.database import Database
from rowmill.console import overview_pages, pipeline_pages, run_pages, sessions
from rowmill.console.rendering import failure_page

__all__ = ["failure_page", "mount"]


def mount(app: FastAPI, db: Database) -> None:
    for router in sessions.router(db), overview_pages.router, pipeline_pages.router, run_pages.router:
        app.include_router(router, include_in_schema=False)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("assets")))
