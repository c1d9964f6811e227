"""A collection of tools as an MCP service."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolscore.authoring.caller_channel import McpCallerChannel
from toolscore.authoring.context import Context
from toolscore.authoring.results import content_block, jsonable, with_value
from toolscore.authoring.values import ToolError
from toolscore.authoring.workers import WorkerThreads
from toolscore.common.result_fields import TextWithFields
from toolscore.common.text import did_you_mean
from toolscore.common.version import __version__
from toolscore.protocol import meta_keys
from toolscore.protocol.calls import Caller, Listener, Request, ServerDescription, Unsubscribe
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError, tool_failure, unknown_method

if TYPE_CHECKING:
    from toolscore.authoring.deferred_tool import DeferredTool
    from toolscore.authoring.function_tool import FunctionTool


class ToolService:
    """Serves a collection of tools: it lists them, and runs each call in a thread or on the event loop."""

    agent = owner = address = "client"

    def __init__(
        self,
        name: str,
        tools: Mapping[str, "FunctionTool | DeferredTool"],
        options: Mapping[str, Any],
        sources: list[Path] | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        """`sources` are given when a gateway runs this server: the files whose change should reload it."""
        self._name = name
        self._tools = tools
        self._problems = problems
        self._options = options
        self._sources = sources
        self._workers = WorkerThreads()

    async def describe(self) -> ServerDescription:
        report = {
            "sources": [str(path) for path in self._sources or ()],
            "problems": self._problems,
            "stuck": self._workers.stuck,
        }
        return ServerDescription(
            {"tools": {}, "logging": {}},
            {"name": self._name, "version": __version__},
            meta={} if self._sources is None else {meta_keys.HOST: report},
        )

    async def handle(self, request: Request) -> Result:
        tools = self._tools
        if request.method == "tools/list":
            return {"tools": [each.definition for each in tools.values()]}
        if request.method != "tools/call":
            raise unknown_method(request.method)
        name = request.text("name")
        if name not in tools:
            raise RpcError(INVALID_PARAMS, f'Unknown tool "{name}".{did_you_mean(name, tools)}')
        try:
            return await self._call(tools[name], request)
        except ToolError as error:
            return _failure(error, request)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            traceback.print_exception(error, file=sys.stderr)
            # Whoever wrote a created tool cannot read its log.
            lines = [
                each.lineno
                for each in traceback.extract_tb(error.__traceback__)
                if each.filename.endswith(meta_keys.CREATED_FILE)
            ]
            place = f" at line {lines[-1]}" if lines else ""
            return tool_failure(jsonable(f"{name} failed{place}: {type(error).__name__}: {error}"))

    async def _call(self, tool: "FunctionTool | DeferredTool", request: Request) -> Result:
        channel = McpCallerChannel(request.caller) if tool.wants_context else None
        call = tool.bind(request.params.get("arguments") or {}, self._context(channel, request) if channel else None)
        # Behind a gateway the timeout is the gateway's to keep, since its manifest may override it.
        deadline = asyncio.timeout(tool.timeout if self._sources is None else None)
        try:
            async with deadline:
                value = call() if tool.is_async else await self._workers.run(call)
                if inspect.isawaitable(value):
                    value = await value
        except BaseException as error:
            if channel:
                channel.abandon()
            if deadline.expired():
                raise ToolError(f"{tool.name} timed out after {tool.timeout:g} s.") from None
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and not task.cancelling():
                raise ToolError(f"{tool.name} failed: something that it awaited was cancelled.") from None
            raise
        result = tool.result_shape.render(value)
        return with_value(result, value) if meta_keys.VALUE in request.meta else result

    def _context(self, channel: McpCallerChannel, request: Request) -> Context:
        caller = request.meta.get(meta_keys.CALLER)
        who = caller if isinstance(caller, dict) else {}
        agent, workspace, run = (str(who.get(name, "default")) for name in ("agent", "workspace", "run"))
        for_this_call = request.meta.get(meta_keys.OPTIONS)
        options = {**self._options, **for_this_call} if isinstance(for_this_call, dict) else self._options
        from_code = meta_keys.VALUE in request.meta
        return Context(channel, agent=agent, workspace=workspace, run=run, options=options, from_code=from_code)

    def param_headers(self, tool: str) -> ParamHeaders:
        return ()

    def watch(self, listener: Listener) -> Unsubscribe:
        return lambda: None  # these tools never change while the process lives

    async def subscribe(self, uri: str, listener: Listener, caller: Caller) -> Unsubscribe:
        raise unknown_method("resources/subscribe")

    def roots_changed(self) -> None:
        pass


def _failure(error: ToolError, request: Request) -> Result:
    result: Result = {"content": [content_block(each) for each in (str(error), *error.images)], "isError": True}
    meta: JsonObject = {}
    if error.callers_fault and meta_keys.CALLER in request.meta:  # only a gateway has a use for it
        meta[meta_keys.CALLERS_FAULT] = True
    if error.args and isinstance(error.args[0], TextWithFields):
        meta[meta_keys.FIELDS] = error.args[0].fields.to_wire()
    return {**result, "_meta": meta} if meta else result
