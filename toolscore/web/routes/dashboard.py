"""The dashboard's pages, and logging in to it."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse

from toolscore.protocol.messages import JsonObject
from toolscore.web.auth.access import PROOF_HEADER, AccessControl, key_of
from toolscore.web.auth.logins import SESSION_SECONDS, DashboardLogins

FOLDER = Path(__file__).parents[1] / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types on and no policy, the browser itself refuses to turn any string into markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def login_link_routes(logins: DashboardLogins) -> APIRouter:
    routes = APIRouter()

    @routes.post("/login-link")
    async def make_login_link() -> JsonObject:
        """A path that logs a browser in to the dashboard. It works for an hour."""
        return {"path": logins.link()}

    return routes


def dashboard_routes(access: AccessControl) -> APIRouter:
    routes, logins = APIRouter(include_in_schema=False), access.logins
    files = {path.name: path for path in FOLDER.iterdir() if path.suffix in _TYPES}

    def log_in(request: Request, response: Response, session: str, seconds: int = SESSION_SECONDS) -> Response:
        is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        path = f"{request.scope.get('root_path', '')}/api/v1/admin"
        response.set_cookie(
            logins.cookie_name, session, max_age=seconds, path=path, secure=is_secure, httponly=True, samesite="strict"
        )
        response.headers.update({**_HEADERS, "Cache-Control": "no-store"})
        return response

    @routes.api_route("/static/{name}", methods=["GET", "HEAD"])
    async def read_file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404, "The dashboard has no such file.")
        return FileResponse(files[name], headers=_HEADERS, media_type=_TYPES[files[name].suffix])

    @routes.api_route("/", methods=["GET", "HEAD"])
    async def read_dashboard() -> Response:
        return await read_file("index.html")

    @routes.get("/docs")
    async def read_reference() -> Response:
        return await read_file("docs.html")

    @routes.get("/login")
    async def log_in_by_link(request: Request, ticket: str = "") -> Response:
        if not logins.is_valid("link", ticket):
            return RedirectResponse("./#expired", 303)
        session = logins.new_session()
        return log_in(request, RedirectResponse(f"./#proof={logins.proof(session)}", 303), session)

    @routes.post("/login")
    async def log_in_by_token(request: Request) -> Response:
        if not access.keys.is_admin(key_of(request) or b""):
            raise HTTPException(401, "That is not the admin token.")
        session = logins.new_session()
        return log_in(request, JSONResponse({"proof": logins.proof(session)}), session)

    @routes.post("/logout")
    async def log_out(request: Request) -> Response:
        if PROOF_HEADER not in request.headers:  # which another origin's page cannot send
            raise HTTPException(403, "Log out from the dashboard's own page.")
        return log_in(request, Response(status_code=204), "", 0)

    return routes
