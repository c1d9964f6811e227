"""The ASGI application. It answers MCP, the probes and the status reports, and passes the rest to the REST API."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from toolscore.common.text import did_you_mean, shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.identity import Identity
from toolscore.gateway.scoped_gateway import GatewayFactory, ScopedGateway
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import HEADER_MISMATCH, RpcError
from toolscore.protocol.server.http import HttpEndpoint, HttpError
from toolscore.protocol.server.reply import LINE_STREAM, App, Receive, Scope, Send, respond
from toolscore.upstream.manager import ServerManager
from toolscore.web.auth.callers import authenticate, bearer_token, identity_of, trace_headers
from toolscore.web.auth.logins import BrowserLogins
from toolscore.web.auth.revocations import RevocationWatcher
from toolscore.web.episode_addresses import EPISODES_PREFIX, EpisodeAddresses
from toolscore.web.host_check import HostOriginCheck, implied_origin
from toolscore.web.status_reports import StatusReports

if TYPE_CHECKING:
    from toolscore.replication.router import ReplicaRouter

_CURL_CONTENT_TYPE = b"application/x-www-form-urlencoded"
_SINGLE_HEADERS = (b"host", b"origin", b"authorization", b"toolscore-", b"mcp-")
# The OAuth routes that a client in a browser calls. None of them goes by a cookie.
_OPEN_TO_ALL_PAGES = ("/.well-known/", "/oauth/register", "/oauth/token", "/oauth/revoke")


class GatewayApp:
    """The gateway's ASGI application: it checks each request's host and key, and routes the request by its path.

    `load_rest_api` is called in a thread on the first REST request, because FastAPI is slow to import.
    """

    def __init__(
        self,
        *,
        gateway_for: GatewayFactory,
        servers: ServerManager,
        keys: KeyChecker,
        logins: BrowserLogins,
        endpoint: HttpEndpoint,
        host_check: HostOriginCheck,
        router: "ReplicaRouter | None",
        status_reports: StatusReports,
        episode_addresses: EpisodeAddresses,
        load_rest_api: Callable[["GatewayApp"], App],
        require_key: bool,
    ) -> None:
        self.logins = logins
        self.router = router
        self.status_reports = status_reports
        self.requires_key = require_key
        self.episode_addresses = episode_addresses
        self.revocations = RevocationWatcher(keys)
        self.closing = endpoint.dispatcher.closing
        self.request_budget = endpoint.dispatcher.request_budget
        self.stdio_clients = 0  # connected through `launch --stdio`
        self.stdio_clients_changed = asyncio.Event()
        self._gateway_for = gateway_for
        self._servers = servers
        self._keys = keys
        self._endpoint = endpoint
        self._handlers = {"POST": endpoint.post, "GET": endpoint.get, "DELETE": endpoint.delete}
        self._host_check = host_check
        self._load_rest_api = load_rest_api
        self._rest_api: App | None = None
        self._loading = asyncio.Lock()
        self._was_ready = False
        self._is_stopping = False

    def report_not_ready(self) -> None:
        self._is_stopping = True

    def end_streams(self, *, keep_suspended_calls: bool) -> None:
        self.report_not_ready()
        if keep_suspended_calls:
            self.closing.set()
        else:
            self._endpoint.dispatcher.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        if root := scope.get("root_path"):
            path = path.removeprefix(root)
        try:
            if path in ("/healthz", "/readyz"):
                await respond(send, *self._probe(path))
                return
            headers: Headers = dict(scope["headers"])
            if len(headers) != len(scope["headers"]):
                _refuse_repeated_headers(scope["headers"])
            sign_in = self._keys.sign_in
            is_open = sign_in is not None and path.startswith(_OPEN_TO_ALL_PAGES)
            origin = None if is_open else headers.get(b"origin") or implied_origin(headers)
            self._host_check.check(headers.get(b"host"), origin, sign_in.url if sign_in and self.requires_key else None)
            if path == "/mcp" or path.startswith("/mcp/"):
                await self._serve_mcp(scope, receive, send, headers, path.removesuffix("/"))
            elif is_open:
                await _for_all_pages(partial(self._serve_rest, headers=headers, path=path))(scope, receive, send)
            elif path.startswith(EPISODES_PREFIX):
                await self.episode_addresses.serve(self, path, scope, receive, send)
            else:
                await self._serve_rest(scope, receive, send, headers, path)
        except HttpError as error:
            try:
                await error.send(send)
            except RuntimeError:  # the response had already begun when its key was revoked
                with suppress(RuntimeError):
                    await send({"type": "http.response.body"})
        finally:
            self.request_budget.release()

    async def _serve_mcp(self, scope: Scope, receive: Receive, send: Send, headers: Headers, path: str) -> None:
        key = bearer_token(headers.get(b"authorization"))
        agent = await authenticate(key, scope, self._keys, require_key=self.requires_key, mcp_path=path)
        identity = identity_of(agent, scope["query_string"], headers)
        server = path[len("/mcp/") :]
        route = self._server_name(server, identity) if server else None
        gateway = self._gateway_for(identity, route, trace_headers(headers))
        watched = self.revocations.enter(key, agent)
        try:
            if headers.get(b"content-type") == LINE_STREAM and scope["method"] == "POST":
                await self._serve_stdio_client(receive, send, gateway)
            elif (handler := self._handlers.get(scope["method"])) is None:
                raise HttpError(405, "POST JSON-RPC messages here.", [(b"allow", b"GET, POST, DELETE")])
            elif self.router:
                serve_here = partial(handler, headers, send=send, service=gateway)
                await self.router.serve_mcp(scope, receive, send, gateway.view, self.request_budget, serve_here)
            else:
                await handler(headers, receive, send, gateway)
        finally:
            self.revocations.leave(watched)

    async def _serve_stdio_client(self, receive: Receive, send: Send, gateway: ScopedGateway) -> None:
        self.stdio_clients += 1
        self.stdio_clients_changed.set()
        try:
            await self._endpoint.lines(receive, send, gateway)
        finally:
            self.stdio_clients -= 1
            self.stdio_clients_changed.set()

    async def _serve_rest(self, scope: Scope, receive: Receive, send: Send, headers: Headers, path: str) -> None:
        report = self.status_reports.by_path.get(path) if scope["method"] == "GET" else None
        # A named admin, a login and every refusal are left to the REST API, which has the same routes.
        if report and self._keys.is_home_admin(bearer_token(headers.get(b"authorization")) or b""):
            await respond(send, 200, await report())
            return
        # `curl -d` labels JSON as a form. No admin route takes a form, so the label is corrected.
        if path.startswith("/api/v1/admin/") and headers.get(b"content-type") == _CURL_CONTENT_TYPE:
            corrected = {**headers, b"content-type": b"application/json"}
            scope = {**scope, "headers": list(corrected.items())}
        if self._rest_api is None:
            async with self._loading:
                self._rest_api = self._rest_api or await in_turn(self, self._load_rest_api, self)
        await self._rest_api(scope, receive, send)

    def _server_name(self, in_path: str, identity: Identity) -> str:
        if server := self._servers.find(in_path, identity.agent):
            return server.name
        visible = [each.server.label for each in self._gateway_for(identity).view.catalogs()]
        hint = did_you_mean(in_path, visible) or " /mcp has the tools of all servers."
        raise HttpError(404, f'No server named "{shorten(in_path, 100)}" is being served.{hint}')

    def _probe(self, path: str) -> tuple[int, bytes]:
        # Once the gateway has been ready, a server that an edit adds does not make it unready again.
        self._was_ready = self._was_ready or not self._servers.still_starting(self._servers.by_name.values())
        if path == "/healthz":
            return 200, b'{"status":"ok"}'
        if self._is_stopping:
            return 503, b'{"status":"stopping"}'
        if not self._was_ready:
            return 503, b'{"status":"starting"}'
        return 200, b'{"status":"ready"}'


def _for_all_pages(app: App) -> App:
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(app, ["*"], allow_methods=["GET", "POST"], allow_headers=["*"])


def _refuse_repeated_headers(headers: list[tuple[bytes, bytes]]) -> None:
    """A proxy in front of the gateway might go by the first copy, while we go by the last."""
    seen = set()
    for name, _ in headers:
        if name in seen and name.startswith(_SINGLE_HEADERS):
            raise HttpError(400, RpcError(HEADER_MISMATCH, f"The {name.decode('latin-1')} header is given twice."))
        seen.add(name)
