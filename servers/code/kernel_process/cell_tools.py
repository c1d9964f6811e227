"""`tools` in a cell. This runs on the workspace's Python, which may have nothing of ours."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from .gateway_socket import ToolError, exchange, exchange_async
from .tool_help import docstring_of, signature_of
from .tool_values import print_warnings, value_of


class Tools:
    """Calls the gateway's tools.

    tools.SERVER.TOOL(...) returns a tool's value, or raises ToolError. help() on a server or a tool describes it.
    await asyncio.gather(tools.SERVER.TOOL.aio(...), ...) makes calls side by side.
    tools("SERVER_TOOL", {...}) returns the whole MCP result.
    """

    def __getattr__(self, server: str) -> ServerTools:
        if server.startswith("_"):
            raise AttributeError(server)
        return ServerTools(server)

    def __getitem__(self, server: str) -> ServerTools:
        return ServerTools(server)

    def __call__(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        __tracebackhide__ = True
        return exchange(tool=name, arguments=arguments or {})["result"]

    def __dir__(self) -> list[str]:
        return sorted({server for server, _, _ in exchange()["tools"]})

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<tools: {', '.join(self)}>"


class ServerTools:
    # The tools of one server, as attributes. Its docstring is a property, so that `help()` lists them.

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return "\n".join(f"{tool}: {summary}" for tool, summary in self._summaries().items())

    def __getattr__(self, tool: str) -> Any:
        if tool.startswith("_"):
            raise AttributeError(tool)
        return self[tool]

    def __getitem__(self, tool: str) -> Any:
        return _function_for(self._name, tool)

    def __call__(self, *positional: Any, **arguments: Any) -> Any:
        """A tool's whole name, as in tools.files_read(...), is what a model has seen in its list of tools."""
        __tracebackhide__ = True
        for server, tool, _ in exchange()["tools"]:
            if f"{server}_{tool}" == self._name:
                return _function_for(server, tool)(*positional, **arguments)
        raise ToolError(f"tools.{self._name} is not a tool. Write tools.SERVER.TOOL(...), and see dir(tools).")

    def __dir__(self) -> list[str]:
        return list(self._summaries())

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<tools.{self._name}: {', '.join(self)}>"

    def _summaries(self) -> dict[str, str]:
        own_name = self._name.replace("-", "_")
        return {tool: summary for server, tool, summary in exchange()["tools"] if server == own_name}


def end_cell(result: object = None) -> None:
    print_warnings()
    _function_for.cache_clear()  # a tool's definition may change


@functools.cache
def _function_for(server: str, tool: str) -> Any:
    name = f"tools.{server}.{tool}"

    def call(*positional: Any, **arguments: Any) -> Any:
        __tracebackhide__ = True
        return value_of(name, exchange(server=server, tool=tool, positional=positional, arguments=arguments))

    async def aio(*positional: Any, **arguments: Any) -> Any:
        __tracebackhide__ = True
        reply = await exchange_async(server=server, tool=tool, positional=positional, arguments=arguments)
        return value_of(name, reply)

    function: Any = call
    function.__name__ = function.__qualname__ = tool
    function.__module__ = None
    function.__doc__ = f"No such tool is listed. dir(tools.{server}) has the names."
    function.aio = aio
    with contextlib.suppress(ToolError, TypeError, ValueError):  # an odd definition must not prevent the call
        if definition := exchange(server=server, tool=tool, describe=True)["definition"]:
            function.__doc__ = f"{docstring_of(definition)}\n\nFor calls side by side, await {name}.aio(...)."
            function.__signature__ = signature_of(definition)
    return function
