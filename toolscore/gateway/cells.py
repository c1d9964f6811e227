"""Code mode: the tool calls that code in a workspace makes. Each enters the call path as a child of its `code_run`.

The sandbox holds no key. It is known by the link that its request came down.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from toolscore.gateway.call import Call
from toolscore.kit.errors import Failure
from toolscore.kit.tasks import first_of
from toolscore.manifest.settings import server_prefix
from toolscore.protocol import limits
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import JsonObject, RpcError, nests_too_deep
from toolscore.registry.shelf import Tool
from toolscore.sandbox.link import Channel, Closed
from toolscore.sandbox.workspaces import Workspaces
from toolscore.store.agents import Agents
from toolscore.store.home import DEFAULT_AGENT

AT_ONCE = 16  # for each workspace; more wait their turn
TRUSTED_SECONDS = 0.5  # between looks at whether the agent has been revoked


class _Wish(msgspec.Struct):
    server: str | None = None  # with none, `tool` is a name on /mcp
    tool: str | None = None  # with none, it asks what there is
    positional: list[object] = []
    arguments: JsonObject = {}


@dataclass
class _Cell:
    call: Call
    checked: float = field(default_factory=time.monotonic)
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))


class Cells:
    def __init__(self, workspaces: Workspaces, agents: Agents) -> None:
        self._workspaces = workspaces
        self._agents = agents
        self._latest: dict[str, _Cell] = {}  # by workspace; a cell may run on after its call has returned
        workspaces.on_call = self._serve

    def begin(self, call: Call) -> None:
        if len(self._latest) > 2 * self._workspaces.provider.manifest.sandbox.max_workspaces:
            self._latest = {
                owner: cell
                for owner, cell in self._latest.items()
                if self._workspaces.is_live(owner) or cell.call.record.id in call.hub.running
            }
        self._latest.setdefault(call.view.owner, _Cell(call)).call = call

    async def _serve(self, owner: str, channel: Channel) -> None:
        """One line of JSON each way. A cell that is interrupted hangs up, which cancels its call."""

        async def answer(cell: _Cell, line: bytes) -> None:
            try:
                reply = await self._answer(cell, line)
            except (RpcError, Failure) as error:
                reply = {"error": error.message if isinstance(error, RpcError) else str(error)}
            await channel.send(msgspec.json.encode(reply))

        with channel, suppress(Closed):
            if (cell := self._latest.get(owner)) is None:
                await channel.send(b'{"error": "Tools can be called only once code_run has been."}')
                return
            async with cell.turns:
                await first_of(answer(cell, await _read_line(channel)), channel.read())

    async def _answer(self, cell: _Cell, line: bytes) -> JsonObject:
        parent, view = cell.call, cell.call.view.from_cell
        if parent.tool.name not in view.table or not await self._is_admitted(cell):
            raise Failure(f"You may no longer use {parent.tool.name}, so this cell can call no tool.")
        wish = _decode(line)
        if wish.tool is None:
            return {"tools": [_spelled(tool) for tool in view.table.values() if not tool.withheld]}
        name = wish.tool if wish.server is None else _exposed_name(wish.server, wish.tool, view.table)
        params = {"name": name, "arguments": _by_name(wish, view.table.get(name))}
        call = await view.begin_call(Request("tools/call", params, Caller(view.owner)), parent)
        result = await call.hub.call_path(call)
        answerer = view.table.get(call.record.fallback or (call.child or call.record).tool)
        return {"result": result, "isWrapped": bool(answerer and answerer.wraps_result)}

    async def _is_admitted(self, cell: _Cell) -> bool:
        agent, now = cell.call.view.principal, time.monotonic()
        if agent != DEFAULT_AGENT and now > cell.checked + TRUSTED_SECONDS:
            if not await asyncio.to_thread(self._agents.key_hashes, [agent]):
                return False
            cell.checked = now
        return True


async def _read_line(channel: Channel) -> bytes:
    """Nothing, for one that is too long."""
    line, size = bytearray(), 0
    async for data in channel:
        size += len(data)
        line += data if size <= limits.REQUEST_BYTES else b""
        if data.endswith(b"\n"):
            return bytes(line) if size <= limits.REQUEST_BYTES else b""
    raise Closed


def _decode(line: bytes) -> _Wish:
    if not line:
        raise Failure(f"The arguments are larger than {limits.REQUEST_BYTES // limits.MIB} MiB. Pass a file's path.")
    try:
        wish = msgspec.json.decode(line, type=_Wish)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Failure(f"The arguments are not JSON: {error}") from None
    if nests_too_deep([wish.arguments, wish.positional]):
        raise Failure("The arguments nest too deeply. Pass a flatter value.")
    return wish


def _spelled(tool: Tool) -> list[str]:
    """Its server and its own name, as Python attributes."""
    return [_identifier(server_prefix(tool.server.label)), _identifier(tool.definition["name"])]


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _exposed_name(server: str, name: str, table: dict[str, Tool]) -> str:
    """For one that is not there, the name that it would have, so that the refusal is the usual one."""
    usual = f"{server_prefix(server)}_{name}"
    if usual in table:
        return usual
    wanted = [[_identifier(server_prefix(server)), _identifier(each)] for each in (name, name.removesuffix("_"))]
    return next((key for key, tool in table.items() if _spelled(tool) in wanted), usual)


def _by_name(wish: _Wish, tool: Tool | None) -> JsonObject:
    if tool is None or not wish.positional:
        return wish.arguments
    names = list(tool.definition["inputSchema"].get("properties", ()))
    given = dict(zip(names, wish.positional, strict=False))
    if len(wish.positional) > len(names) or given.keys() & wish.arguments.keys():
        raise Failure(f"{tool.name} takes these, each once: {', '.join(names) or 'nothing'}.")
    return given | wish.arguments
