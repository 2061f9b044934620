"""The application on the main port: the API and the console, behind one guard."""

import logging
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from registry.db.database import Database
from registry.db.statements import as_json
from registry.errors import Invalid
from rowmill import console
from rowmill.api import endpoints, openapi
from rowmill.api.guard import Guard, error_reply, is_from_console
from rowmill.console import advice
from rowmill.gateway import failures, forms
from rowmill.gateway.failures import Failure
from rowmill.gateway.routes import PREFIX

log = logging.getLogger(__name__)

_CODES = {404: "not_found", 405: "method_not_allowed"}


def add_api_and_console(app: FastAPI, db: Database) -> FastAPI:
    """Add the API, its OpenAPI document and the console to an app, behind `Guard`."""
    described = cache(lambda: as_json(openapi.document(app)))

    @app.get("/openapi.json", include_in_schema=False)
    @app.get(f"{PREFIX}/openapi.json", include_in_schema=False)
    def describe() -> Response:
        return Response(described(), media_type="application/json")

    app.include_router(endpoints.router())
    console.mount(app, db)
    for kind in (*failures.EXPECTED, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _reply_to_expected_error)
    app.add_exception_handler(Exception, _reply_to_bug)
    app.add_middleware(Guard, db=db)
    return app


def _reply_to_expected_error(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
        failure = Failure(_CODES.get(status, "bad_usage"), error.detail, [])
    else:
        status, failure = failures.describe(_invalid(error) if isinstance(error, RequestValidationError) else error)
    if "gateway" in request.scope and request.method == "GET" and not request.url.path.startswith("/api/"):
        return console.failure_page(request, status, failure)
    return error_reply(status, advice.reworded_failure(failure) if is_from_console(request) else failure, headers)


def _invalid(error: RequestValidationError) -> Invalid:
    return forms.invalid(error.errors(), skip=1)


def _reply_to_bug(_: Request, error: Exception) -> Response:
    log.error("request failed", exc_info=error)
    return error_reply(500, Failure("internal", "this is a fault in Rowmill; the server's log has the details", []))
