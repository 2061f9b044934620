"""Signing in and out."""

import re
from urllib.parse import parse_qs

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from registry.db.database import Database
from registry.errors import Forbidden, Unauthenticated
from registry.state import access
from rowmill.api.guard import SESSION_COOKIE, SIGN_IN, csrf_token, sign_in_address
from rowmill.console.rendering import page

# Browsers read "//host" and "/\host" as another site, and drop tabs and line breaks before they do.
_OWN_PATH = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]*")


def _destination(request: Request) -> str:
    """Return the page to open after signing in: the one that was asked for, if it is a page of this site."""
    asked = request.query_params.get("next", "")
    return asked if _OWN_PATH.fullmatch(asked) else "/"


def _form(request: Request, error: str | None = None) -> Response:
    action = sign_in_address(_destination(request))
    return page(request, "sign_in.html", 401 if error else 200, error=error, action=action)


def router(db: Database) -> APIRouter:
    """Build the routes that sign a user in and out."""
    routes = APIRouter()

    def enter(request: Request, token: str, by_link: bool) -> Response:
        try:
            session = access.sign_in(db, token, by_link=by_link)
        except Unauthenticated as error:
            return _form(request, str(error))
        response = RedirectResponse(_destination(request), 303)
        seconds = int(access.SESSION_LIFE.total_seconds())
        # The form's Origin tells of TLS even if the proxy that ends it does not, or is not trusted to.
        is_secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
        response.set_cookie(SESSION_COOKIE, session, seconds, httponly=True, samesite="lax", secure=is_secure)
        return response

    @routes.get(SIGN_IN)
    def form(request: Request, token: str | None = None) -> Response:
        return enter(request, token, True) if token else _form(request)

    @routes.post(SIGN_IN)
    async def sign_in(request: Request) -> Response:
        # Another site could otherwise sign a visitor in under a token of its own.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Forbidden("sign in on the console's own page")
        token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0]
        return await to_thread.run_sync(enter, request, token, False)

    @routes.get("/session")
    def session(request: Request) -> Response:
        """Give a page that is already open the CSRF token of a newer session."""
        return JSONResponse({"csrf": csrf_token(request.cookies.get(SESSION_COOKIE, ""))})

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        access.sign_out(db, request.cookies.get(SESSION_COOKIE, ""))
        response = Response("{}", media_type="application/json")
        response.delete_cookie(SESSION_COOKIE)
        return response

    return routes
