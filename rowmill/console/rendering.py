"""Rendering templates. Jinja escapes every value, and nothing here marks a value as safe."""

from datetime import UTC, datetime
from functools import partial
from typing import get_args
from urllib.parse import quote, urlencode

import msgspec
from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import QueryParams

from registry.db.statements import as_json
from registry.errors import counted
from registry.operations import health
from registry.plans import workflow
from registry.providers.pricing import format_dollars
from registry.queue.outcomes import Stage
from registry.runs.states import RunState
from registry.transforms.per_row.inputs import as_text
from rowmill import phrases
from rowmill.api.guard import SESSION_COOKIE, csrf_token
from rowmill.console import advice
from rowmill.console.kind_views import KIND_VIEWS, PAID_TRANSFORMS
from rowmill.gateway.failures import Failure
from rowmill.phrases import duration


def _moment(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if at else "—"


def _ago(at: datetime | None) -> str:
    if at is None:
        return "—"
    seconds = (datetime.now(UTC) - at).total_seconds()
    return (
        "just now" if abs(seconds) < 10 else f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"
    )


def _sentence(text: str) -> str:
    """End a message with a full stop. Its first letter becomes a capital, unless it may be part of a name."""
    if text.startswith(("it ", "its ", "a ", "an ", "the ", "this ", "no ", "none ", "every ", "paused ")):
        text = text[0].upper() + text[1:]
    return f"{text}." if text and not text.endswith((".", "?", "!")) else text


def _changed(query: QueryParams, **changes: object) -> str:
    """Return a link to this page with some of its arguments changed. None removes an argument."""
    return "?" + urlencode({name: value for name, value in (dict(query) | changes).items() if value is not None})


_templates = Environment(
    loader=PackageLoader("rowmill.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "KIND_VIEWS": KIND_VIEWS,
    "PAID_TRANSFORMS": PAID_TRANSFORMS,
    "HEALTH_LEVELS": health.LEVELS,
    "RUN_KINDS": workflow.KINDS,
    "RUN_STATES": get_args(RunState),
    "STAGES": get_args(Stage),
}
_templates.filters |= {
    "advice": advice.reworded,
    "sentence": _sentence,
    "changed": _changed,
    "ago": _ago,
    "moment": _moment,
    "duration": duration,
    "money": format_dollars,
    "dollars": phrases.dollars,
    "share_at_least": phrases.share_at_least,
    "edit_lines": phrases.edit_lines,
    "number": lambda value: "—" if value is None else f"{value:,.0f}",
    "counted": counted,
    "words": lambda name: name.replace("_", " "),
    "text": as_text,
    "json": as_json,
    "pretty": lambda value: msgspec.json.format(as_json(value)),
    "segment": partial(quote, safe=""),
}


def page(request: Request, template: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    principal = request.scope["gateway"].principal if "gateway" in request.scope else None
    session = request.cookies.get(SESSION_COOKIE)
    html = _templates.get_template(template).render(
        principal=principal,
        is_admin=principal and principal.has("admin"),
        is_operator=principal and principal.has("operator"),
        is_reviewer=principal and principal.has("reviewer"),
        csrf=csrf_token(session) if session and principal else "",
        theme=request.cookies.get("rowmill_theme", ""),
        path=request.url.path,
        query=request.query_params,
        **values,
    )
    return HTMLResponse(html, status_code)


def failure_page(request: Request, status: int, failure: Failure) -> HTMLResponse:
    is_part = "/parts/" in request.url.path
    return page(request, "parts/failure.html" if is_part else "failure.html", status, failure=failure)
