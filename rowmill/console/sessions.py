"""Signing in and out."""

from urllib.parse import parse_qs

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from registry.db.database import Database
from registry.errors import Forbidden, Unauthenticated
from registry.state import access
from rowmill.api.guard import SESSION_COOKIE, SIGN_IN
from rowmill.console.rendering import page


def router(db: Database) -> APIRouter:
    routes = APIRouter()

    def enter(request: Request, token: str, by_link: bool) -> Response:
        try:
            session = access.sign_in(db, token, by_link=by_link)
        except Unauthenticated as error:
            return page(request, "sign_in.html", 401, error=str(error))
        response = RedirectResponse("/", 303)
        seconds, is_secure = int(access.SESSION_LIFE.total_seconds()), request.url.scheme == "https"
        response.set_cookie(SESSION_COOKIE, session, seconds, httponly=True, samesite="lax", secure=is_secure)
        return response

    @routes.get(SIGN_IN)
    def form(request: Request, token: str | None = None) -> Response:
        return enter(request, token, True) if token else page(request, "sign_in.html", error=None)

    @routes.post(SIGN_IN)
    async def sign_in(request: Request) -> Response:
        # Another site could otherwise sign a visitor in under a token of its own.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Forbidden("sign in on the console's own page")
        token = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0]
        return await to_thread.run_sync(enter, request, token, False)

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        access.sign_out(db, request.cookies.get(SESSION_COOKIE, ""))
        response = Response("{}", media_type="application/json")
        response.delete_cookie(SESSION_COOKIE)
        return response

    return routes
