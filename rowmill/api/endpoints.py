"""Building a FastAPI endpoint for each route."""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, Header, Path, Query, Request, Response

from registry.db.statements import as_json
from registry.errors import BadUsage
from rowmill.api.guard import gateway_of, is_from_console
from rowmill.console import advice
from rowmill.gateway.forms import form_of
from rowmill.gateway.routes import PREFIX, ROUTES, Route
from rowmill.gateway.signatures import REQUIRED, Signature, signature_of

# Slow operations have threads of their own, so that many of them cannot keep a status waiting.
_SLOW_THREADS = 16
_WITH_ETAG = ("versions.create", "versions.show", "versions.put", "versions.update")


def router() -> APIRouter:
    """Build an endpoint for each of the ROUTES."""
    api, slow = APIRouter(prefix=PREFIX), CapacityLimiter(_SLOW_THREADS)
    for route in ROUTES:
        signature = signature_of(route)
        api.add_api_route(
            route.path,
            _endpoint(signature, slow if route.is_slow else None),
            methods=[route.method],
            operation_id=route.name,
            summary=route.name.replace("_", " ").capitalize(),
            description=f"{signature.summary}\n\nNeeds the role {route.role}."
            + "".join(f" Giving {name} needs admin." for name in route.admin_arguments),
            status_code=_status(route),
            dependencies=[Depends(_role_check(route))],
        )
    return api


def _status(route: Route) -> int:
    return 201 if route.name.startswith("create") else 200


def _role_check(route: Route) -> Callable[[Request], Awaitable[None]]:
    """Return a dependency that checks the role before the arguments, so that a refused caller learns nothing."""

    async def check_role(request: Request) -> None:
        gateway_of(request).principal.require(route.role)

    return check_role


def _endpoint(signature: Signature, threads: CapacityLimiter | None) -> Callable[..., Awaitable[Response]]:
    route = signature.route

    def serve(request: Request, values: dict[str, Any]) -> Response:
        result = gateway_of(request).call(route, (), signature.gather(values))
        if is_from_console(request):
            result = advice.with_reworded_notes(result)
        headers = {}
        if route.function in _WITH_ETAG:
            headers["etag"] = f'"{result["generation"] if isinstance(result, dict) else result.generation}"'
        if route.cursor and (next_page := route.cursor.next_page(result, values["limit"])):
            following = request.url.include_query_params(**next_page)
            headers["link"] = f'<{following.path}?{following.query}>; rel="next"'
        return Response(as_json(result), _status(route), headers, "application/json")

    async def endpoint(request: Request, given: Any = None, if_match: str | None = None, **values: Any) -> Response:
        if signature.whole_body:
            values[signature.whole_body] = given | _generation(if_match)
        else:
            values |= vars(given or form_of(signature, with_path=False)())
        return await to_thread.run_sync(serve, request, values, limiter=threads)

    endpoint.__dict__["__signature__"] = inspect.Signature(_parameters(signature))
    return endpoint


def _generation(if_match: str | None) -> dict[str, int]:
    if if_match is None or if_match.strip() == "*":
        return {}
    if match := re.fullmatch(r'(?:W/)?"?([0-9]{1,9})"?', if_match.strip()):
        return {"generation": int(match[1])}
    raise BadUsage("If-Match should be the ETag of the declaration that was edited")


def _parameters(signature: Signature) -> list[inspect.Parameter]:
    """Return the parameters that FastAPI should see in the endpoint's signature."""
    parameters: dict[str, tuple[Any, Any]] = {"request": (Request, REQUIRED)}
    parameters |= {
        argument.name: (Annotated[argument.type, Path()], REQUIRED)
        for argument in signature.arguments
        if argument.name in signature.in_path
    }
    form = form_of(signature, with_path=False) if not signature.whole_body else None
    if form is None:
        parameters["given"] = Annotated[dict[str, Any], Body()], REQUIRED
        parameters |= {"if_match": (Annotated[str | None, Header()], None)} if signature.in_path else {}
    elif form.model_fields and signature.route.method in ("GET", "DELETE"):
        parameters["given"] = Annotated[form, Query()], REQUIRED
    elif form.model_fields:
        is_required = any(field.is_required() for field in form.model_fields.values())
        parameters["given"] = (
            (Annotated[form, Body()], REQUIRED) if is_required else (Annotated[form | None, Body()], None)
        )
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=type_, default=default)
        for name, (type_, default) in parameters.items()
    ]
