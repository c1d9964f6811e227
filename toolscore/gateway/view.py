"""The gateway as one caller sees it: every server under exposed names, or one under its own."""

import time
from collections.abc import Awaitable, Callable, Mapping

from toolscore.gateway.call import Call, Identity
from toolscore.gateway.descriptions import describe_all, describe_one
from toolscore.gateway.finding import Refusal, T, find
from toolscore.gateway.hub import Hub
from toolscore.gateway.policy import Policy
from toolscore.gateway.resources import complete
from toolscore.gateway.send import relay
from toolscore.protocol.calling.lists import LISTS
from toolscore.protocol.calls import Caller, Description, Listener, Release, Request
from toolscore.protocol.eras import LIST_CHANGES
from toolscore.protocol.headers import Mirrors
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError, unknown_method
from toolscore.registry.names import may_be_of
from toolscore.registry.shelf import Prompt, Shelf, Table
from toolscore.store.record import Outcome, Record

PAGE_SIZE = 1000  # some clients read only the first page
_NO_TOOLS = Table()


class View:
    __slots__ = ("_identity", "_only", "address", "hub", "is_in_cell", "owner", "principal", "trace_headers")

    def __init__(
        self,
        hub: Hub,
        identity: Identity,
        only: str | None = None,
        trace_headers: Mapping[str, str] = {},
        is_in_cell: bool = False,
    ) -> None:
        self.principal = identity.agent
        self.owner = identity.owner
        self.address = (self.owner, only)
        self.hub = hub
        self.trace_headers = trace_headers
        self.is_in_cell = is_in_cell
        self._identity = identity
        self._only = only

    @property
    def policy(self) -> Policy:
        """Looked up each time, since a view may outlast an edit."""
        return self.hub.policies.of(self.principal)

    @property
    def table(self) -> Table:
        """The tools that it may use, by their names here."""
        return self.policy.table(self._every_tool(), on_own_route=self._only is not None)

    @property
    def whole(self) -> "View":
        """As the same caller sees /mcp."""
        return View(self.hub, self._identity, None, self.trace_headers, self.is_in_cell)

    @property
    def from_cell(self) -> "View":
        """As code that the caller runs sees /mcp."""
        return View(self.hub, self._identity, None, self.trace_headers, is_in_cell=True)

    async def describe(self) -> Description:
        if self._only is not None and (shelves := await self._settled(patient=True)):
            return describe_one(shelves[0])
        return describe_all(self._shelves())

    async def handle(self, request: Request) -> Result:
        if (handler := _HANDLERS.get(request.method)) is None:
            raise unknown_method(request.method)
        return await handler(self, request)

    def mirrors(self, tool: str) -> Mirrors:
        found = self.table.get(tool)
        return found.mirrors if found else ()

    def watch(self, listener: Listener) -> Release:
        def pass_on(server: str, method: str, params: JsonObject, owner: str | None) -> None:
            shelf = self.hub.catalog.shelves.get(server)
            if shelf and method not in LIST_CHANGES and not self.policy.sees(shelf):
                return
            if (not server or self._only in (None, server)) and owner in (None, self.owner, self.principal):
                listener(method, params)

        return self.hub.catalog.watch(pass_on)

    async def subscribe(self, uri: str, listener: Listener, caller: Caller) -> Release:
        shelves = await self._with("resources")
        names = {shelf.server.name for shelf in shelves}

        def while_allowed(method: str, params: JsonObject) -> None:
            if all(self.policy.sees(shelf) for name, shelf in self.hub.catalog.shelves.items() if name in names):
                listener(method, params)

        return await self.hub.resources.subscribe(shelves, uri, while_allowed, caller)

    def roots_changed(self) -> None:
        for shelf in self._shelves():
            shelf.server.roots_changed(self.owner)

    async def tool_definitions(self, *, patient: bool = False) -> list[JsonObject]:
        await self.hub.fleet.recheck(shelf.server for shelf in await self._settled(patient=patient))
        return [{**tool.definition, "name": name} for name, tool in self.table.items() if not tool.withheld]

    async def tool_definition(self, name: str) -> JsonObject:
        """Starts no server but the one that may have it."""
        return (await self._find("tool", name, lambda: self.table)).definition

    async def call_tool(self, request: Request, parent: Call | None = None) -> Result:
        return await self.hub.call_path(await self.begin_call(request, parent))

    async def begin_call(self, request: Request, parent: Call | None = None) -> Call:
        if (pace := self.hub.recorder.pace).is_full:
            await pace.hold(self._identity.agent)
        name, given = request.text("name"), request.params.get("arguments")
        arguments, hub, now = {} if given is None or given == "" else given, self.hub, time.time()
        agent, workspace, label = self._identity
        run = parent.record.run if parent else label or hub.runs.ongoing(self.owner, now)
        run = run or await hub.runs.begin(self._identity, now)
        origin = self._only and self._route(), parent.record.id if parent else None
        id, table = hub.recorder.new_id(now), self.table
        record = Record(id, now, agent, workspace, run, not label, *origin, name, arguments, table)
        if parent:
            parent.child = record
        tool = table.get(name)
        try:
            if tool is None or tool.withheld or tool.server.is_changing or tool.server.listing.is_doubtful:
                tool = await self._find("tool", name, lambda: self.table)
                record.toolset = self.table
            record.tool, record.server = tool.name, tool.server.label
            if tool.withheld:
                raise Refusal(Outcome.DENIED, f'The tool "{name}" is withheld: {tool.withheld}.')
            if not isinstance(arguments, dict | str):
                raise Refusal(Outcome.BAD_ARGUMENTS, '"arguments" must be an object.')
        except Refusal as refusal:
            record.outcome, record.result, record.raised = refusal.outcome, refusal.to_wire(), True
            record.toolset, record.seconds = self.table, time.time() - now
            if record.server is None and (denied := self._every_tool().get(name)):
                record.tool, record.server, record.outcome = denied.name, denied.server.label, Outcome.DENIED
            hub.on_refusal(record)
            raise
        record.version = tool.version
        return Call(hub, self, tool, name, arguments, request, record, parent)

    async def _list_tools(self, request: Request) -> Result:
        return _page(request, await self.tool_definitions(patient=self._only is not None))

    async def _list_prompts(self, request: Request) -> Result:
        await self._with("prompts", request)
        return _page(request, [{**prompt.definition, "name": name} for name, prompt in self._prompts().items()])

    async def _get_prompt(self, request: Request) -> Result:
        prompt = await self._find("prompt", request.text("name"), self._prompts)
        return await relay(prompt.server, request, name=prompt.definition["name"])

    async def _list_resources(self, request: Request) -> Result:
        shelves, strict = await self._with("resources", request), self._only is not None
        return _page(request, await self.hub.resources.listed(shelves, request.caller, strict=strict))

    async def _list_templates(self, request: Request) -> Result:
        return _page(request, self.hub.resources.templates(await self._with("resources", request)))

    async def _read_resource(self, request: Request) -> Result:
        return await self.hub.resources.read(await self._with("resources", request), request)

    async def _complete(self, request: Request) -> Result:
        reference = request.params.get("ref")
        if not isinstance(reference, dict):
            raise RpcError(INVALID_PARAMS, 'completion/complete needs "ref", as an object.')
        if self._only is not None and (shelves := await self._settled()):
            return await relay(shelves[0].server, request)
        if reference.get("type") != "ref/prompt":
            return await self.hub.resources.complete(await self._with("resources"), request, reference)
        prompt = await self._find("prompt", str(reference.get("name")), self._prompts)
        return await complete(prompt.server, request, {**reference, "name": prompt.definition["name"]})

    def _every_tool(self) -> Table:
        if self._only is None:
            return self.hub.catalog.tools_of(self.principal)
        shelf = self.hub.catalog.shelves.get(self._only)
        return shelf.tools if shelf and shelf.server.entry.private_to in (None, self.principal) else _NO_TOOLS

    def _route(self) -> str | None:
        return server.label if (server := self.hub.fleet.servers.get(self._only or "")) else self._only

    def _shelves(self) -> list[Shelf]:
        policy, shelves = self.policy, self.hub.catalog.shelves
        return [shelf for name, shelf in shelves.items() if self._only in (None, name) and policy.sees(shelf)]

    def _prompts(self) -> dict[str, Prompt]:
        if self._only is None:
            return {prompt.name: prompt for shelf in self._shelves() for prompt in shelf.prompts.values()}
        return next((shelf.prompts for shelf in self._shelves()), {})

    async def _settled(self, *, patient: bool = False) -> list[Shelf]:
        await self.hub.fleet.settle((shelf.server for shelf in self._shelves()), patient=patient)
        return self._shelves()

    async def _with(self, capability: str, request: Request | None = None) -> list[Shelf]:
        shelves = await self._settled()
        capable = [shelf for shelf in shelves if capability in shelf.offer.capabilities]
        if request and self._only is not None and not capable and any(each.server.listing.offer for each in shelves):
            raise unknown_method(request.method)
        return capable

    async def _find(self, noun: str, name: str, table: Callable[[], dict[str, T]]) -> T:
        fleet, policy, only = self.hub.fleet, self.policy, self._only
        named = (
            each for each in fleet.servers.values() if (each.name == only if only else may_be_of(each.label, name))
        )
        likely = list(filter(policy.may_reach, named))
        return await find(fleet, likely, noun, name, table, is_partial=not policy.is_unrestricted)


_HANDLERS: dict[str, Callable[[View, Request], Awaitable[Result]]] = {
    "tools/call": View.call_tool,
    "tools/list": View._list_tools,
    "prompts/list": View._list_prompts,
    "prompts/get": View._get_prompt,
    "resources/list": View._list_resources,
    "resources/templates/list": View._list_templates,
    "resources/read": View._read_resource,
    "completion/complete": View._complete,
}


def _page(request: Request, items: list[JsonObject]) -> Result:
    cursor = request.params.get("cursor") or "0"
    if not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 10):
        raise RpcError(INVALID_PARAMS, "This cursor is not one of ours. List again from the start.")
    start, end = int(cursor), int(cursor) + PAGE_SIZE
    page: Result = {LISTS[request.method][0]: items[start:end]}
    return {**page, "nextCursor": str(end)} if end < len(items) else page
