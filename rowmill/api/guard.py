"""The middleware that authenticates every request, limits its size, and adds security headers to the reply."""

import hmac
from hashlib import sha256
from urllib.parse import quote, urlencode

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from registry.db.database import Database
from registry.db.statements import as_json
from registry.errors import Forbidden, Unauthenticated
from registry.state import access
from rowmill.api import shown_pipeline
from rowmill.gateway import failures, forms
from rowmill.gateway.gateway import DirectGateway
from rowmill.gateway.routes import PREFIX

SESSION_COOKIE = "rowmill_session"
SIGN_IN = "/sign-in"
MAX_BODY_BYTES = 4_000_000
_MAX_PUBLIC_BYTES = 4096

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def csrf_token(session: str) -> str:
    return sha256(b"csrf" + access.digest(session)).hexdigest()


def sign_in_address(destination: str) -> str:
    """Return the address of the sign-in form that leads on to `destination`."""
    return SIGN_IN if destination == "/" else f"{SIGN_IN}?{urlencode({'next': destination}, safe='/')}"


def error_reply(status: int, failure: failures.Failure, headers: dict[str, str] | None = None) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == 401 else headers
    return Response(as_json(failures.ErrorReply(failure)), status, headers, "application/json")


def gateway_of(request: Request) -> DirectGateway:
    gateway: DirectGateway = request.scope["gateway"]
    return gateway


def is_from_console(request: Request) -> bool:
    return SESSION_COOKIE in request.cookies and "authorization" not in request.headers


class Guard:
    """Requires a token or a session for every path that is not listed as public, so a new route cannot be left open."""

    def __init__(self, app: ASGIApp, db: Database) -> None:
        self._app, self._db = app, db

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        request, path = Request(scope, receive), scope["path"]
        is_public = path in ("/healthz", "/readyz", SIGN_IN) or path.startswith("/assets/")
        app = self._app
        try:
            if not is_public:
                scope["gateway"] = DirectGateway(self._db, await to_thread.run_sync(self._principal, request))
                if shown_pipeline.HEADER in request.headers:
                    await to_thread.run_sync(shown_pipeline.require_same, self._db, request)
            body = await _read(request, _MAX_PUBLIC_BYTES if is_public else MAX_BODY_BYTES)
            if body and path.startswith(PREFIX):
                await to_thread.run_sync(forms.check_json, body)
                # curl's default type is not JSON. Ignoring the type is safe, since a token or CSRF header was checked.
                MutableHeaders(scope=scope)["content-type"] = "application/json"
            unread: list[Message] = [{"type": "http.request", "body": body}]
        except ClientDisconnect:
            return
        except failures.EXPECTED as error:
            is_visitor = isinstance(error, Unauthenticated) and request.method == "GET" and not path.startswith("/api/")
            app = _to_sign_in(request) if is_visitor else error_reply(*failures.describe(error))
        await app(scope, replay, send_guarded)

    def _principal(self, request: Request) -> access.Principal:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return access.by_token(self._db, token)
        if not (session := request.cookies.get(SESSION_COOKIE)):
            raise Unauthenticated(
                "send a token as `Authorization: Bearer TOKEN`; `rowmill token create NAME` makes one"
            )
        principal = access.by_session(self._db, session)
        sent = request.headers.get("x-csrf-token", "").encode()
        if request.method not in ("GET", "HEAD") and not hmac.compare_digest(sent, csrf_token(session).encode()):
            raise Forbidden("this request did not come from the console; reload the page")
        return principal


def _to_sign_in(request: Request) -> Response:
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode(errors="replace")
    return RedirectResponse(sign_in_address(f"{path}?{query}" if query else path), 303)


async def _read(request: Request, max_bytes: int) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= max_bytes:
        async for part in request.stream():
            body += part
            if len(body) > max_bytes:
                break
    if max(declared, len(body)) > max_bytes:
        raise failures.TooLarge(f"the body is larger than {max_bytes:,} bytes")
    return bytes(body)
