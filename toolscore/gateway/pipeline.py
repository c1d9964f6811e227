"""The pipeline. Every way of calling a tool enters here, so none can skip a rule."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from toolscore.gateway.call import Call, Handler, Middleware
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.extensions.apps import AppCalls
from toolscore.gateway.lookup import CallRejected, ToolsNotListed, find_tool
from toolscore.gateway.run_labels import RunLabels
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import Result, tool_failure
from toolscore.records.recorder import Recorder
from toolscore.registry.tool import Tool
from toolscore.store.record import Outcome, Record
from toolscore.upstream.manager import ServerManager


class Pipeline:
    """Turns a `tools/call` request into a `Call`, and runs that through the middleware.

    A tool that the policy denies never reaches the middleware, because it is not in the caller's view.
    `on_rejected` gets the record of each request that ends this early.
    """

    run: Handler

    def __init__(
        self, servers: ServerManager, recorder: Recorder, run_labels: RunLabels, on_rejected: Callable[[Record], None]
    ) -> None:
        self._servers = servers
        self._recorder = recorder
        self._run_labels = run_labels
        self._on_rejected = on_rejected
        self._app_calls = AppCalls()

    def use(self, middleware: Sequence[Middleware], last_step: Handler) -> None:
        """Set the steps, outermost first. They come after the constructor, because some make calls of their own."""
        handler = last_step
        for each in reversed(middleware):
            handler = partial(each.handle, handler)
        self.run = handler

    async def call_tool(self, view: CallerView, request: Request, parent: Call | None = None) -> Result:
        try:
            call = await self.prepare(view, request, parent)
        except ToolsNotListed as rejection:
            return tool_failure(rejection.message)
        return await self.run(call)

    async def prepare(self, view: CallerView, request: Request, parent: Call | None = None) -> Call:
        """Start the record and find the tool. Raises `CallRejected` if there is no tool to call."""
        backpressure = self._recorder.backpressure
        if backpressure.is_full:
            await backpressure.wait_for_room(view.agent)
        name, arguments = request.text("name"), request.params.get("arguments")
        if arguments is None or arguments == "":
            arguments = {}
        now, identity = time.time(), view.identity
        run = parent.record.run if parent else identity.run or self._run_labels.current(view.owner, now)
        if not run:
            run = await self._run_labels.start(identity, now)
        tools = view.ready_tools or await view.load_tools()
        record = Record(
            id=self._recorder.new_id(now),
            started=now,
            agent=identity.agent,
            workspace=identity.workspace,
            run=run,
            run_is_automatic=not identity.run,
            route=view.route and self._label_of(view.route),
            parent=parent.record.id if parent else None,
            tool=name,
            arguments=arguments,
            toolset=tools,
        )
        if parent:
            parent.child = record
            record.tokens = 0 if view.is_in_cell else None  # No model reads what a cell gets.
        tool = tools.get(name)
        may_be_app = parent is None and request.caller.era is not None  # only an MCP client can show an app
        try:
            if tool is None or tool.withheld or tool.server.is_changing or tool.server.listing.may_be_stale:
                tool, name = await self._find_tool(view, name, may_be_app=may_be_app)
                record.toolset = view.tools
            record.tool, record.server = tool.name, tool.server.label
            _check_callable(tool, name, arguments, may_be_app=may_be_app)
        except CallRejected as rejection:
            self._record_rejection(record, rejection, view)
            raise
        record.version = tool.version
        if tool.app_uri:
            self._app_calls.note_opened(view, tool)
        return Call(view, tool, name, arguments, request, record, parent)

    async def _find_tool(self, view: CallerView, name: str, *, may_be_app: bool) -> tuple[Tool, str]:
        """The tool, and its name in the caller's view."""
        if may_be_app and view.route is None and name not in view.tools and (tool := self._app_calls.find(view, name)):
            name = tool.name
        return await find_tool(self._servers, view, name), name

    def _label_of(self, server_name: str) -> str:
        server = self._servers.by_name.get(server_name)
        return server.label if server else server_name

    def _record_rejection(self, record: Record, rejection: CallRejected, view: CallerView) -> None:
        record.outcome = rejection.outcome
        record.raised = not isinstance(rejection, ToolsNotListed)
        record.result = rejection.to_wire() if record.raised else tool_failure(rejection.message)
        record.toolset = view.tools
        record.seconds = time.time() - record.started
        # The caller is told that a denied tool is unknown, but the record says what happened.
        if record.server is None and (denied := view.tools_before_policy().get(record.tool)):
            record.tool, record.server = denied.name, denied.server.label
            record.outcome = Outcome.DENIED
        self._on_rejected(record)


def _check_callable(tool: Tool, name: str, arguments: object, *, may_be_app: bool) -> None:
    if tool.withheld:
        raise CallRejected(Outcome.DENIED, f'The tool "{name}" is withheld: {tool.withheld}.')
    if not (tool.is_for_model or may_be_app):
        raise CallRejected(Outcome.DENIED, f'The tool "{name}" is only for its server\'s app, in an MCP client.')
    if not isinstance(arguments, dict | str):
        raise CallRejected(Outcome.BAD_ARGUMENTS, '"arguments" must be an object.')
