"""The ASGI application. MCP and the probes are answered here; all else goes on to FastAPI."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from toolscore.gateway.hub import Hub
from toolscore.gateway.keys import Keys
from toolscore.gateway.view import View
from toolscore.kit.text import did_you_mean, shorten
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import HEADER_MISMATCH, RpcError
from toolscore.protocol.serving.http import HttpEndpoint, Refusal
from toolscore.protocol.serving.reply import LINE_STREAM, App, Receive, Scope, Send, respond
from toolscore.web.callers import bearer, identify, identity_of, trace_headers
from toolscore.web.guard import Guard
from toolscore.web.logins import Logins
from toolscore.web.revocations import Revocations

if TYPE_CHECKING:
    from toolscore.replication.routing import Router

_CURLS_DEFAULT = b"application/x-www-form-urlencoded"  # the routes that take files take them as multipart
_NEVER_TWICE = (b"host", b"origin", b"authorization", b"toolscore-", b"mcp-")


class Front:
    def __init__(self, hub: Hub, keys: Keys, endpoint: HttpEndpoint, guard: Guard, *, auth: bool) -> None:
        self.attached = 0  # clients that came by `launch --stdio`
        self.on_attachment: Callable[[], None] = lambda: None
        self.is_stopping = False
        self.router: Router | None = None  # among replicas
        self.logins = Logins(hub.store.home)
        self.revocations = Revocations(keys)
        self._hub = hub
        self._keys = keys
        self._endpoint = endpoint
        self._guard = guard
        self._auth = auth
        self._api: App | None = None
        self._loading = asyncio.Lock()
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
                if path.startswith("/api/v1/admin/") and http.get(b"content-type") == _CURLS_DEFAULT:
                    scope = {**scope, "headers": [*{**http, b"content-type": b"application/json"}.items()]}
                await (self._api or await self._load_api())(scope, receive, send)
        except Refusal as refusal:
            try:
                await refusal.send(send)
            except RuntimeError:  # its stream had begun when its key was revoked
                with suppress(RuntimeError):
                    await send({"type": "http.response.body"})

    async def _serve_mcp(self, scope: Scope, receive: Receive, send: Send, http: Headers, server: str) -> None:
        key = bearer(http.get(b"authorization"))
        agent = await identify(key, scope, self._keys, auth=self._auth)
        identity = identity_of(agent, scope["query_string"], http)
        view = View(self._hub, identity, self._server(server, agent) if server else None, trace_headers(http))
        watched = self.revocations.enter(key, agent)
        try:
            if http.get(b"content-type") == LINE_STREAM and scope["method"] == "POST":
                await self._attach(receive, send, view)
            elif (verb := self._verbs.get(scope["method"])) is None:
                raise Refusal(405, "POST JSON-RPC messages here.", [(b"allow", b"GET, POST, DELETE")])
            elif self.router:
                await self.router.serve_mcp(scope, receive, send, view, partial(verb, http, send=send, service=view))
            else:
                await verb(http, receive, send, view)
        finally:
            self.revocations.leave(watched)

    async def _attach(self, receive: Receive, send: Send, view: View) -> None:
        self.attached += 1
        try:
            self.on_attachment()
            await self._endpoint.lines(receive, send, view)
        finally:
            self.attached -= 1
            self.on_attachment()

    def _server(self, spelling: str, agent: str) -> str:
        if name := self._hub.server_named(spelling, agent):
            return name
        seen = [
            shelf.server.label
            for shelf in self._hub.catalog.shelves.values()
            if self._hub.policies.of(agent).sees(shelf)
        ]
        hint = did_you_mean(spelling, seen) or " /mcp has the tools of all servers."
        raise Refusal(404, f'No server named "{shorten(spelling, 100)}" is being served.{hint}')

    async def _probe(self, path: str, send: Send) -> None:
        fleet = self._hub.fleet
        # Once ready, a server that an edit brings in does not make the whole gateway unready again.
        self._was_ready = self._was_ready or not fleet.awaited(fleet.servers.values())
        if path == "/healthz":
            await respond(send, 200, b'{"status":"ok"}')
        elif self.is_stopping:
            await respond(send, 503, b'{"status":"stopping"}')
        else:
            await respond(send, *((200, b'{"status":"ready"}') if self._was_ready else (503, b'{"status":"starting"}')))

    async def _load_api(self) -> App:
        def load() -> App:
            from toolscore.web.access import Access
            from toolscore.web.api import build_api
            from toolscore.web.task_host import TaskHost

            tasks = TaskHost(self._hub, self._keys, self, self._endpoint.edge.closing)
            return build_api(
                self._hub, Access(self._keys, self.logins, auth=self._auth), self.revocations, tasks, self.router
            )

        async with self._loading:
            self._api = self._api or await asyncio.to_thread(load)  # FastAPI is slow to import, and often not needed
        return self._api


def _refuse_repeats(pairs: list[tuple[bytes, bytes]]) -> None:
    """A proxy in front might go by the first copy, and we by the last."""
    seen = set()
    for name, _ in pairs:
        if name in seen and name.startswith(_NEVER_TWICE):
            raise Refusal(400, RpcError(HEADER_MISMATCH, f"The {name.decode('latin-1')} header is given twice."))
        seen.add(name)
