"""`Gateway`: the whole gateway inside another program."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self, TypeAlias

from toolscore.app.live_runtime import open_live_runtime
from toolscore.app.runtime import Runtime
from toolscore.app.web_app import open_web_app
from toolscore.authoring.values import ToolError
from toolscore.gateway.identity import Identity
from toolscore.gateway.scoped_gateway import ScopedGateway
from toolscore.manifest.sources import Sources
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import RpcError, plain
from toolscore.protocol.server.http import HttpError
from toolscore.protocol.server.reply import App, Receive, Scope, Send
from toolscore.protocol.server.version_compat import without_stateless_fields
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, Home
from toolscore.web.asgi import GatewayApp
from toolscore.web.host_check import HostOriginCheck

AnyPath: TypeAlias = str | os.PathLike[str]


class Gateway:
    """Runs a manifest's servers for as long as it is entered with `async with`.

    Args:
        manifest: The path of a manifest or of a Python file, a list of such paths, or the manifest
            itself as a dict. By default, the manifest that `toolscore launch` would take.
        auth: Whether `app` asks for a key. Without, it answers only to loopback host names.
    """

    def __init__(
        self, manifest: AnyPath | Sequence[AnyPath] | Mapping[str, Any] | None = None, *, auth: bool = True
    ) -> None:
        self._home = Home.locate()
        if isinstance(manifest, Mapping):
            self._sources = Sources(inline=manifest)
        else:
            paths = [manifest] if isinstance(manifest, str | os.PathLike) else manifest or []
            self._sources = Sources.choose(paths, self._home.path)
        self._auth = auth
        self._runtime: Runtime | None = None
        self._web_app: GatewayApp | None = None
        self._stack = AsyncExitStack()

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                await self._run_for_lifespan(receive, send)
            elif scope["type"] != "http":
                await send({"type": "websocket.close"})
            elif self._runtime and self._web_app:
                if (address := scope.get("server")) and address[1]:  # its server is somebody else's
                    self._runtime.sandboxes.note_gateway_port(address[1])
                await self._web_app(scope, receive, send)
            else:
                await HttpError(503, "The gateway is not running. Enter it with `async with`.").send(send)

        self.app: App = app
        """The routes of `toolscore launch` as an ASGI application, to serve or to mount."""

    async def __aenter__(self) -> Self:
        if self._runtime:
            raise RuntimeError("This Gateway is already running.")
        host_check = HostOriginCheck(None if self._auth else "localhost")
        async with AsyncExitStack() as stack:
            runtime = await stack.enter_async_context(open_live_runtime(self._sources, self._home))
            self._web_app = await stack.enter_async_context(open_web_app(runtime, host_check, require_key=self._auth))
            self._runtime, self._stack = runtime, stack.pop_all()
        return self

    async def __aexit__(self, *error: object) -> None:
        self._runtime = self._web_app = None
        await self._stack.aclose()

    async def list_tools(self) -> list[dict[str, Any]]:
        """Every tool's MCP definition, under its exposed name."""
        tools = await self._view(Identity(DEFAULT_AGENT)).tool_definitions(without_timeout=True)
        copied: list[dict[str, Any]] = json.loads(json.dumps(tools))
        return copied

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        workspace: str = DEFAULT_WORKSPACE,
        run: str | None = None,
    ) -> dict[str, Any]:
        """Call a tool as the `default` agent, and return its MCP result.

        A tool that fails gives a result with `isError`. An unknown tool, or a server's protocol error,
        raises `ToolError`.
        """
        view = self._view(Identity(DEFAULT_AGENT, workspace, run).checked())
        params = {"name": name, "arguments": json.loads(json.dumps(dict(arguments or {}), allow_nan=False))}
        try:
            result = await view.handle(Request("tools/call", params, Caller(view.owner)))
        except RpcError as error:
            raise ToolError(error.message) from None
        return plain(without_stateless_fields("tools/call", result))

    def _view(self, identity: Identity) -> ScopedGateway:
        if self._runtime is None:
            raise RuntimeError("The gateway is not running. Use it as `async with Gateway(...) as gateway:`.")
        return self._runtime.gateway_for(identity)

    async def _run_for_lifespan(self, receive: Receive, send: Send) -> None:
        """Served by itself, as by `uvicorn module:gateway.app`, the application runs its own gateway."""
        await receive()
        async with AsyncExitStack() as stack:
            try:
                if self._runtime is None:
                    await stack.enter_async_context(self)
            except Exception as error:
                await send({"type": "lifespan.startup.failed", "message": str(error)})
                return
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
