"""A gateway inside the command itself. It starts only the servers that the command needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolscore.app.runtime import Runtime, RuntimeOptions, open_runtime
from toolscore.cli.output import warn
from toolscore.common.errors import Failure
from toolscore.common.text import did_you_mean
from toolscore.gateway.identity import Identity
from toolscore.manifest.sources import Sources
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import JsonObject, Result
from toolscore.store.home import AGENT_KEY, DEFAULT_AGENT, Home
from toolscore.store.store import Store
from toolscore.upstream.log import read_log

SLOW_TO_INDEX = 300


class LocalAccess:
    url: str | None = None

    def __init__(self, runtime: Runtime, identity: Identity) -> None:
        self._core = runtime
        self._view = runtime.gateway_for(identity)

    async def tools(self) -> list[JsonObject]:
        return await self._view.tool_definitions(without_timeout=True)

    async def definition(self, name: str) -> JsonObject:
        return {**await self._view.tool_definition(name), "name": name}

    async def call(self, tool: JsonObject, arguments: JsonObject, caller: Caller) -> Result:
        caller.owner = self._view.owner
        return await self._view.handle(Request("tools/call", {"name": tool["name"], "arguments": arguments}, caller))

    def within(self, workspace: str, run: str | None) -> "LocalAccess":
        return LocalAccess(self._core, Identity(self._view.agent, workspace, run).checked())

    async def search(self, query: str, limit: int, *, use_scores: bool) -> JsonObject:
        def announce(left: int) -> None:
            if left > SLOW_TO_INDEX:
                warn(f"Indexing the meaning of {left:,} tools. It is kept for the next time.")
            finder.on_progress = lambda _: None

        (finder := await self._core.tool_search.engine()).on_progress = announce
        return await self._core.tool_search.search(
            self._view.view, query, limit, use_scores=use_scores, without_timeout=True
        )

    async def scores(self, agent: str | None) -> list[JsonObject]:
        return await self._core.status.scores(
            agent and self._core.store.agents.resolve_name(agent), without_timeout=True
        )

    async def recording(self) -> JsonObject:
        return self._core.recorder.state

    async def statuses(self) -> list[JsonObject]:
        return self._core.status.servers()

    async def manifest_state(self) -> JsonObject:
        return {"rejectedEdit": [], "warnings": self._core.status.manifest_warnings()}

    async def log(self, server: str, lines: int) -> list[str]:
        servers = self._core.servers.by_name
        if (found := self._core.servers.find(server)) is None:
            raise Failure(f'There is no server named "{server}".{did_you_mean(server, servers)}')
        return read_log(found.log.path, lines)


def _own_agent(store: Store) -> str:
    agent = store.agents.find_by_key(store.home.key(AGENT_KEY))
    if agent and agent.revoked_at:
        raise Failure(f'{AGENT_KEY} has the key of "{agent.name}", which is revoked. Unset it, or set another.')
    return agent.name if agent else DEFAULT_AGENT


@asynccontextmanager
async def open_local(sources: Sources, home: Home, workspace: str, run: str | None) -> AsyncIterator[LocalAccess]:
    async with own_core(sources, home) as runtime:
        yield LocalAccess(runtime, Identity(_own_agent(runtime.store), workspace, run).checked())


@asynccontextmanager
async def own_core(sources: Sources, home: Home) -> AsyncIterator[Runtime]:
    with Store(home) as store:
        async with open_runtime(sources, store, RuntimeOptions()) as runtime:
            runtime.apply(runtime.read_manifest().checked())
            await runtime.agent_servers.refresh()
            yield runtime
