"""The gateway as an MCP server for one caller: the handler of each MCP method."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol

from toolscore.common.threads import paced
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.capabilities import benefits_from_task, describe_gateway, describe_server, offers_tasks
from toolscore.gateway.extensions import apps, custom_methods, skills
from toolscore.gateway.identity import Identity
from toolscore.gateway.lookup import find_prompt, find_tool
from toolscore.gateway.mcp_tasks.methods import TaskMethods, wants_task
from toolscore.gateway.pages import Pager, as_page, page_range
from toolscore.gateway.pipeline import Pipeline
from toolscore.gateway.redaction.redactor import CannotRedact
from toolscore.gateway.redaction.requests import redactor_of
from toolscore.gateway.relay import relay
from toolscore.gateway.resources import ResourceRouter, complete
from toolscore.protocol import extensions, meta_keys
from toolscore.protocol.calls import Caller, Listener, Request, ServerDescription, Unsubscribe
from toolscore.protocol.eras import LIST_CHANGES, ROOTS_CHANGED, Era
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError, unknown_method
from toolscore.registry.catalog import Catalog
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.upstream.manager import ServerManager


class ScopedGateway:
    """Answers one caller's MCP requests, with the servers that the caller's view shows. One is made per request."""

    __slots__ = (
        "_catalog",
        "_pager",
        "_resources",
        "_servers",
        "_tasks",
        "address",
        "agent",
        "owner",
        "pipeline",
        "view",
    )

    def __init__(
        self,
        view: CallerView,
        pipeline: Pipeline,
        catalog: Catalog,
        servers: ServerManager,
        resources: ResourceRouter,
        tasks: TaskMethods,
        pager: Pager,
    ) -> None:
        self.view = view
        self.agent = view.agent
        self.owner = view.owner
        self.address = (view.owner, view.route)
        self.pipeline = pipeline
        self._catalog = catalog
        self._servers = servers
        self._resources = resources
        self._tasks = tasks
        self._pager = pager

    async def describe(self) -> ServerDescription:
        if self._has_one_server and (catalogs := await self.current_catalogs(without_timeout=True)):
            return describe_server(catalogs[0], self.view.policy)
        await self.view.load_tools()
        return describe_gateway(self.view.catalogs())

    async def handle(self, request: Request) -> Result:
        request.on_own_route = self.view.route is not None
        if handler := _HANDLERS.get(request.method):
            return await handler(self, request)
        if request.method.startswith("tasks/"):
            return await self._tasks.handle(self.view, request)
        catalogs = await self.current_catalogs() if self._has_one_server else []
        is_undeclared = any(not each.declares(extensions.SKILLS) for each in catalogs)
        if (handler := _SKILL_HANDLERS.get(request.method)) and not is_undeclared:
            return await handler(self, request)
        return await custom_methods.relay_request(self.view, catalogs, request)

    def param_headers(self, tool: str) -> ParamHeaders:
        found = self.view.tool_named(tool)
        return found.param_headers if found else ()

    def watch(self, listener: Listener) -> Unsubscribe:
        def pass_on(server: str, method: str, params: JsonObject, recipient: str | None) -> None:
            if recipient not in (None, self.owner, self.agent):
                return
            server_catalog = self._catalog.servers_of(self.agent).get(server)
            if server_catalog and method not in LIST_CHANGES and not self.view.policy.can_see(server_catalog):
                return
            if not server or self.view.route in (None, server):
                redactor = redactor_of(server_catalog.server) if server_catalog else None
                with suppress(CannotRedact):
                    listener(method, redactor.message(params) if redactor else params)

        return self._catalog.watch(pass_on)

    async def subscribe(self, uri: str, listener: Listener, caller: Caller) -> Unsubscribe:
        catalogs = await self._catalogs_with("resources")
        names = {each.server.name for each in catalogs}

        def while_allowed(method: str, params: JsonObject) -> None:
            current = [each for name, each in self._catalog.servers_of(self.agent).items() if name in names]
            if all(map(self.view.policy.can_see, current)):
                listener(method, params)

        return await self._resources.subscribe(catalogs, uri, while_allowed, caller)

    def notify(self, method: str, params: JsonObject) -> None:
        if method == ROOTS_CHANGED:
            for each in self.view.catalogs():
                each.server.roots_changed(self.owner)
        else:
            custom_methods.relay_notification(self.view, method, params)

    async def tool_definitions(
        self, client: Caller | None = None, *, without_timeout: bool = False
    ) -> list[JsonObject]:
        """The tools for an MCP `client`, or for a model. A slow server is left out, unless `without_timeout` is set."""
        await self._refresh_tools(without_timeout=without_timeout)
        definitions, _ = await self._definitions(client, slice(None))
        return definitions

    async def _refresh_tools(self, *, without_timeout: bool) -> None:
        catalogs = await self.current_catalogs(without_timeout=without_timeout)
        await self._servers.recheck(each.server for each in catalogs)

    async def _definitions(self, client: Caller | None, wanted: slice) -> tuple[list[JsonObject], int]:
        """Part of the list of tools, and the length of the whole list."""
        declared = client.capabilities if client else {}
        shows_apps = extensions.APPS in extensions.extensions_in(declared)
        gets_all = shows_apps or (client is not None and self._has_one_server)
        # A handshake client asks for a task only where the tool's definition allows it.
        marks_tasks = client is not None and client.era is Era.HANDSHAKE and "tasks" in declared
        tools = await self.view.load_tools()
        names = tools.names_served if gets_all else tools.names_for_model
        for_apps = apps.definitions_for_apps(self.view) if shows_apps and not self._has_one_server else []
        start, stop, _ = wanted.indices(total := len(names) + len(for_apps))
        definitions = []
        async for name in paced(names[start:stop]):
            tool = tools[name]
            definitions.append(definition := apps.listed_definition(self.view, name, tool))
            if marks_tasks and not tool.needs_task and benefits_from_task(tool, self.view.policy):
                definition["execution"] = {"taskSupport": "optional"}
        return definitions + for_apps[max(start - len(names), 0) : max(stop - len(names), 0)], total

    @property
    def _has_one_server(self) -> bool:
        return self.view.route is not None

    def _call_tool(self, request: Request) -> Awaitable[Result]:
        if wants_task(request) and self._offers_tasks(request):
            return self._tasks.call_tool(self.view, request)
        return self.pipeline.call_tool(self.view, request)

    def _offers_tasks(self, request: Request) -> bool:
        """A handshake client's wish for a task is ignored on a route that does not advertise them."""
        if request.caller.era is Era.STATELESS or not self._has_one_server:
            return True
        return all(offers_tasks(each, self.view.policy) for each in self.view.catalogs())

    async def _list_tools(self, request: Request) -> Result:
        name = request.meta.get(meta_keys.ONLY_TOOL)
        if isinstance(name, str):
            tool = await find_tool(self._servers, self.view, name)
            only = [] if tool.withheld else [{**tool.definition, "name": name}]
            return as_page(request, only[page_range(request)], len(only))
        waits = self._has_one_server or request.meta.get(meta_keys.WAIT) is True
        if (wanted := page_range(request)).start:
            await self.current_catalogs(without_timeout=waits)  # asking the servers again for each page is quadratic
        else:
            await self._refresh_tools(without_timeout=waits)
        return as_page(request, *await self._definitions(request.caller, wanted))

    async def _page(
        self, request: Request, capability: str, make_list: Callable[[list[ServerCatalog]], Awaitable[list[JsonObject]]]
    ) -> Result:
        catalogs = await self._catalogs_with(capability, request)
        reader = self.address, request.caller.client
        source = self.view.policy, catalogs, request.caller.era, request.caller.capabilities
        return await self._pager.page(request, reader, source, partial(make_list, catalogs))

    async def _list_prompts(self, request: Request) -> Result:
        async def definitions(catalogs: list[ServerCatalog]) -> list[JsonObject]:
            return [{**prompt.definition, "name": name} async for name, prompt in paced(self.view.prompts().items())]

        return await self._page(request, "prompts", definitions)

    async def _get_prompt(self, request: Request) -> Result:
        prompt = await find_prompt(self._servers, self.view, request.text("name"))
        return await relay(prompt.server, request, name=prompt.definition["name"])

    async def _list_resources(self, request: Request) -> Result:
        listed = partial(self._resources.listed, caller=request.caller, strict=self._has_one_server)
        return await self._page(request, "resources", listed)

    async def _list_templates(self, request: Request) -> Result:
        return await self._page(request, "resources", self._resources.templates)

    async def _read_resource(self, request: Request) -> Result:
        return await self._resources.read(await self._catalogs_with("resources", request), request)

    async def _list_skills(self, request: Request) -> Result:
        listed = partial(skills.list_skills, caller=request.caller, strict=self._has_one_server)
        return await self._page(request, extensions.SKILLS, listed)

    async def _get_skill(self, request: Request) -> Result:
        return await skills.get_skill(self._resources, await self._catalogs_with(extensions.SKILLS, request), request)

    async def _read_directory(self, request: Request) -> Result:
        catalogs = await self._catalogs_with(extensions.SKILLS, request)
        return await skills.read_directory(self._resources, catalogs, request)

    async def _complete(self, request: Request) -> Result:
        reference = request.params.get("ref")
        if not isinstance(reference, dict):
            raise RpcError(INVALID_PARAMS, 'completion/complete needs "ref", as an object.')
        if self._has_one_server and (catalogs := await self.current_catalogs()):
            return await relay(catalogs[0].server, request)
        if reference.get("type") != "ref/prompt":
            return await self._resources.complete(await self._catalogs_with("resources"), request, reference)
        prompt = await find_prompt(self._servers, self.view, str(reference.get("name")))
        return await complete(prompt.server, request, {**reference, "name": prompt.definition["name"]})

    async def current_catalogs(self, *, without_timeout: bool = False) -> list[ServerCatalog]:
        await self.view.load_tools()
        visible = [each.server for each in self.view.catalogs()]
        await self._servers.wait_for_lists(visible, without_timeout=without_timeout)
        await self.view.load_tools()
        return self.view.catalogs()

    async def _catalogs_with(self, capability: str, request: Request | None = None) -> list[ServerCatalog]:
        """On /mcp/<server>, a `request` that the server cannot handle is refused as the server would refuse it."""
        catalogs = await self.current_catalogs()
        capable = [each for each in catalogs if each.declares(capability)]
        is_known = any(each.server.listing.definitions for each in catalogs)
        if request and self._has_one_server and is_known and not capable:
            raise unknown_method(request.method)
        return capable


class GatewayFactory(Protocol):
    """Makes the `ScopedGateway` for a caller."""

    def __call__(
        self, identity: Identity, route: str | None = None, trace_headers: Mapping[str, str] = {}
    ) -> ScopedGateway: ...


_HANDLERS: dict[str, Callable[[ScopedGateway, Request], Awaitable[Result]]] = {
    "tools/call": ScopedGateway._call_tool,
    "tools/list": ScopedGateway._list_tools,
    "prompts/list": ScopedGateway._list_prompts,
    "prompts/get": ScopedGateway._get_prompt,
    "resources/list": ScopedGateway._list_resources,
    "resources/templates/list": ScopedGateway._list_templates,
    "resources/read": ScopedGateway._read_resource,
    "completion/complete": ScopedGateway._complete,
}
# On the route of a server that does not declare skills, these are custom methods like any other.
_SKILL_HANDLERS: dict[str, Callable[[ScopedGateway, Request], Awaitable[Result]]] = {
    "skills/list": ScopedGateway._list_skills,
    "skills/get": ScopedGateway._get_skill,
    "resources/directory/read": ScopedGateway._read_directory,
}
