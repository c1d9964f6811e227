"""A gateway inside the command itself. It starts only the servers that the command needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolscore.app.core import Core, open_core
from toolscore.cli.output import warn
from toolscore.gateway.call import Identity
from toolscore.gateway.scoring import explain_scores
from toolscore.gateway.searching import search_tools
from toolscore.gateway.status import manifest_warnings, server_statuses
from toolscore.gateway.view import View
from toolscore.kit.errors import Failure
from toolscore.kit.text import did_you_mean
from toolscore.manifest.sources import Sources
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import JsonObject, Result
from toolscore.store.home import AGENT_KEY, DEFAULT_AGENT, Home
from toolscore.store.store import Store
from toolscore.upstream.log import read_log

SLOW_TO_INDEX = 300


class LocalAccess:
    url: str | None = None

    def __init__(self, core: Core, identity: Identity) -> None:
        self._core, self._hub = core, core.hub
        self._view = View(core.hub, identity)

    async def tools(self) -> list[JsonObject]:
        return await self._view.tool_definitions(patient=True)

    async def definition(self, name: str) -> JsonObject:
        return {**await self._view.tool_definition(name), "name": name}

    async def call(self, tool: JsonObject, arguments: JsonObject, caller: Caller) -> Result:
        caller.owner = self._view.owner
        return await self._view.handle(Request("tools/call", {"name": tool["name"], "arguments": arguments}, caller))

    def within(self, workspace: str, run: str | None) -> "LocalAccess":
        return LocalAccess(self._core, Identity(self._view.principal, workspace, run).checked())

    async def search(self, query: str, limit: int, *, use_scores: bool) -> JsonObject:
        def announce(left: int) -> None:
            if left > SLOW_TO_INDEX:
                warn(f"Indexing the meaning of {left:,} tools. It is kept for the next time.")
            finder.on_progress = lambda _: None

        (finder := await self._hub.finder()).on_progress = announce
        return await search_tools(self._view, query, limit, use_scores=use_scores, patient=True)

    async def scores(self, agent: str | None) -> list[JsonObject]:
        return await explain_scores(self._hub, agent and self._hub.store.agents.named(agent), patient=True)

    async def recording(self) -> JsonObject:
        return self._hub.recorder.state

    async def statuses(self) -> list[JsonObject]:
        return server_statuses(self._hub)

    async def manifest_state(self) -> JsonObject:
        return {"rejectedEdit": [], "warnings": manifest_warnings(self._hub)}

    async def log(self, server: str, lines: int) -> list[str]:
        servers = self._hub.fleet.servers
        if (name := self._hub.server_named(server)) is None:
            raise Failure(f'There is no server named "{server}".{did_you_mean(server, servers)}')
        return read_log(servers[name].log.path, lines)


def _own_agent(store: Store) -> str:
    agent = store.agents.given(store.home.key(AGENT_KEY))
    if agent and agent.revoked_at:
        raise Failure(f'{AGENT_KEY} has the key of "{agent.name}", which is revoked. Unset it, or set another.')
    return agent.name if agent else DEFAULT_AGENT


@asynccontextmanager
async def open_local(sources: Sources, home: Home, workspace: str, run: str | None) -> AsyncIterator[LocalAccess]:
    async with own_core(sources, home) as core:
        yield LocalAccess(core, Identity(_own_agent(core.store), workspace, run).checked())


@asynccontextmanager
async def own_core(sources: Sources, home: Home) -> AsyncIterator[Core]:
    with Store(home) as store:
        async with open_core(sources, store, eager=False) as core:
            manifest, locked = core.read()
            core.apply(manifest.checked(), locked)
            await core.hub.additions.follow()
            yield core
