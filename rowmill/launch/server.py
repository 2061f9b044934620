"""`rowmill serve`: the API and the console on one port, and metrics on another, which can stay inside the cluster."""

import gc
import logging
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from types import FrameType

import psycopg
import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from registry import logs
from registry.broker import celery_config
from registry.broker.watchdog import Watchdog
from registry.db.database import Database
from registry.db.pool import pooled_database
from registry.errors import BadUsage, RowmillError
from registry.settings.model import Settings
from registry.state import console, processes
from registry.state.installation import require_current
from rowmill.api.app import add_api_and_console
from rowmill.metrics import CONTENT_TYPE, exposition

log = logging.getLogger(__name__)

# For the requests in progress to finish.
_SHUTDOWN_SECONDS = 15
# AnyIO's default of 40, and the 16 that the API keeps for slow operations.
_REQUEST_THREADS = 56
_ANNOUNCE_AGAIN_SECONDS = 5


class _WatchedServer(uvicorn.Server):
    """A server that exits if its event loop hangs, or if a request that hangs would keep it from stopping."""

    def __init__(self, config: uvicorn.Config, watchdog: Watchdog) -> None:
        super().__init__(config)
        self._watchdog = watchdog
        watchdog.watch("event loop")
        watchdog.start()

    async def on_tick(self, counter: int) -> bool:
        self._watchdog.note_progress("event loop")
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._watchdog.limit_shutdown(_SHUTDOWN_SECONDS + 2)
        super().handle_exit(sig, frame)


def serve(settings: Settings, host: str, port: int, metrics_port: int) -> None:
    """Serve until a signal arrives. This works while PostgreSQL is down, when health checks and metrics matter most."""
    logs.configure(settings, "serve")
    with ExitStack() as opened:
        db = opened.enter_context(pooled_database(settings, threads=_REQUEST_THREADS))
        if port == metrics_port:
            raise BadUsage("metrics need a port of their own, because they are served without a token")
        listeners = [opened.enter_context(_listen(host, number)) for number in {port, metrics_port}]
        main, metrics = application(db), _with_health(db)

        @metrics.get("/metrics")
        def scrape() -> Response:
            return Response(exposition(db), media_type=CONTENT_TYPE)

        async def by_port(scope: Scope, receive: Receive, send: Send) -> None:
            await (metrics if scope["server"][1] == metrics_port else main)(scope, receive, send)

        config = uvicorn.Config(
            by_port,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        server = _WatchedServer(config, Watchdog(settings))
        # uvicorn raises the signal again once it has stopped, which by default would end the process with an error.
        signal.signal(signal.SIGTERM, server.handle_exit)
        log.info("serving", extra={"host": host, "port": port, "metrics_port": metrics_port})
        threading.Thread(target=_announce, args=(db, console.local_url(host, port)), daemon=True).start()
        # Otherwise a garbage collection of every imported object would occasionally add 40 ms to a request.
        gc.freeze()
        server.run(listeners)


def application(db: Database) -> FastAPI:
    return add_api_and_console(_with_health(db), db)


def _announce(db: Database, url: str) -> None:
    """Store the console's address for the links that the fleet sends, as soon as the database can be written."""
    while True:
        with suppress(RowmillError, psycopg.Error):
            require_current(db, to_write=True)
            with db.transaction() as tx:
                console.note_served(tx, url)
            return
        time.sleep(_ANNOUNCE_AGAIN_SECONDS)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RowmillError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def _require_postgresql(db: Database) -> None:
    require_current(db)
    with db.transaction() as tx:
        processes.require_writable(tx)


def _with_health(db: Database) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.get("/healthz", include_in_schema=False)
    async def is_alive() -> Response:
        return JSONResponse({"status": "ok"})

    @app.get("/readyz", include_in_schema=False)
    def is_ready() -> Response:
        """Report which server is failing. The reply gives no details, because it needs no token."""
        checks = {}
        for name, check in ("postgresql", _require_postgresql), ("redis", celery_config.require_usable):
            try:
                check(db)
                checks[name] = "ok"
            except (RowmillError, psycopg.Error):
                checks[name] = "failing"
        is_well = set(checks.values()) == {"ok"}
        return JSONResponse({"status": "ok" if is_well else "failing", **checks}, 200 if is_well else 503)

    return app
