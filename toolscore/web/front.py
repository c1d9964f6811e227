"""The ASGI application. MCP and the probes are answered here; all else goes on to FastAPI."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qsl

from toolscore.gateway.call import Identity
from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.view import View
from toolscore.kit.text import did_you_mean, shorten
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import HEADER_MISMATCH, RpcError
from toolscore.protocol.serving.http import HttpEndpoint, Refusal
from toolscore.protocol.serving.reply import LINE_STREAM, Receive, Scope, Send, respond
from toolscore.store.home import DEFAULT_WORKSPACE
from toolscore.web.callers import bearer, identify
from toolscore.web.guard import Guard

App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_NEVER_TWICE = (b"host", b"origin", b"authorization", b"toolscore-", b"mcp-")


class Front:
    def __init__(self, hub: Hub, keys: Keys, endpoint: HttpEndpoint, guard: Guard, *, auth: bool) -> None:
        self.attached = 0  # clients that came by `launch --stdio`
        self.on_attachment: Callable[[], None] = lambda: None
        self._hub = hub
        self._keys = keys
        self._endpoint = endpoint
        self._guard = guard
        self._auth = auth
        self._api: App | None = None
        self._verbs = {"POST": endpoint.post, "GET": endpoint.get, "DELETE": endpoint.delete}
        self._was_ready = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        if root := scope.get("root_path"):
            path = path.removeprefix(root)
        try:
            if path in ("/healthz", "/readyz"):
                await self._probe(path, send)
                return
            http: Headers = dict(scope["headers"])
            if len(http) != len(scope["headers"]):
                _refuse_repeats(scope["headers"])
            self._guard.check(http.get(b"host"), http.get(b"origin"))
            if path == "/mcp" or path.startswith("/mcp/"):
                await self._serve_mcp(scope, receive, send, http, path[5:].removesuffix("/"))
            else:
                await (self._api or await self._load_api())(scope, receive, send)
        except Refusal as refusal:
            await refusal.send(send)

    async def _serve_mcp(self, scope: Scope, receive: Receive, send: Send, http: Headers, server: str) -> None:
        agent = await identify(http.get(b"authorization"), self._keys, auth=self._auth)
        view = View(self._hub, _identity(agent, scope["query_string"], http), self._server(server) if server else None)
        if http.get(b"content-type") == LINE_STREAM and scope["method"] == "POST":
            await self._attach(receive, send, http, view)
        elif verb := self._verbs.get(scope["method"]):
            await verb(http, receive, send, view)
        else:
            raise Refusal(405, "POST JSON-RPC messages here.", [(b"allow", b"GET, POST, DELETE")])

    async def _attach(self, receive: Receive, send: Send, http: Headers, view: View) -> None:
        async def still_allowed() -> bool:
            key = bearer(http.get(b"authorization"))
            return key is None or await self._keys.agent_holding(key) is not None

        self.attached += 1
        try:
            self.on_attachment()
            await self._endpoint.lines(receive, send, view, still_allowed)
        finally:
            self.attached -= 1
            self.on_attachment()

    def _server(self, spelling: str) -> str:
        if name := self._hub.server_named(spelling):
            return name
        hint = did_you_mean(spelling, self._hub.fleet.servers) or " /mcp has the tools of all servers."
        raise Refusal(404, f'No server named "{shorten(spelling, 100)}" is being served.{hint}')

    async def _probe(self, path: str, send: Send) -> None:
        fleet = self._hub.fleet
        # Once ready, a server that an edit brings in does not make the whole gateway unready again.
        self._was_ready = self._was_ready or not fleet.awaited(fleet.servers.values())
        if path == "/healthz":
            await respond(send, 200, b'{"status":"ok"}')
        elif self._endpoint.edge.closing.is_set():
            await respond(send, 503, b'{"status":"stopping"}')
        else:
            await respond(send, *((200, b'{"status":"ready"}') if self._was_ready else (503, b'{"status":"starting"}')))

    async def _load_api(self) -> App:
        def load() -> App:
            from toolscore.web.api import build_api

            return build_api(self._hub, self._keys, auth=self._auth)

        self._api = await asyncio.to_thread(load)  # FastAPI is slow to import, and most launches never need it
        return self._api


def _identity(agent: str, query: bytes, http: Headers) -> Identity:
    workspace, run = http.get(b"toolscore-workspace"), http.get(b"toolscore-run")
    if not (query or workspace or run):
        return Identity(agent)
    asked = dict(parse_qsl(query.decode(errors="replace")))
    workspace_name = asked.get("workspace") or (workspace or b"").decode(errors="replace") or DEFAULT_WORKSPACE
    label = asked.get("run") or (run or b"").decode(errors="replace") or None
    try:
        return Identity(agent, workspace_name, label).checked()
    except ValueError as error:
        raise Refusal(400, str(error)) from None


def _refuse_repeats(pairs: list[tuple[bytes, bytes]]) -> None:
    """A proxy in front might go by the first copy, and we by the last."""
    seen = set()
    for name, _ in pairs:
        if name in seen and name.startswith(_NEVER_TWICE):
            raise Refusal(400, RpcError(HEADER_MISMATCH, f"The {name.decode('latin-1')} header is given twice."))
        seen.add(name)
