"""`tools` and `ToolError` in a cell. This runs on the workspace's Python, which may have nothing of ours."""

from __future__ import annotations

import json
import os
import socket
from typing import Any


class ToolError(Exception):
    """A tool failed, or was refused."""

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result


class Tools:
    """`tools.SERVER.TOOL(...)` gives a tool's value; `tools("SERVER_TOOL", {...})` its whole MCP result."""

    def __getattr__(self, server: str) -> ServerTools:
        if server.startswith("_"):
            raise AttributeError(server)
        return ServerTools(server)

    def __getitem__(self, server: str) -> ServerTools:
        return ServerTools(server)

    def __call__(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        __tracebackhide__ = True
        return _exchange(tool=name, arguments=arguments or {})["result"]

    def __dir__(self) -> list[str]:
        return sorted({server for server, _ in _exchange()["tools"]})

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<tools: {', '.join(self)}>"


class ServerTools:
    """The tools of one server, as attributes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, tool: str) -> Any:
        if tool.startswith("_"):
            raise AttributeError(tool)
        return self[tool]

    def __getitem__(self, tool: str) -> Any:
        def call(*positional: Any, **arguments: Any) -> Any:
            __tracebackhide__ = True
            return _value_of(_exchange(server=self._name, tool=tool, positional=positional, arguments=arguments))

        return call

    def __dir__(self) -> list[str]:
        return [tool for server, tool in _exchange()["tools"] if server == self._name.replace("-", "_")]

    def __iter__(self) -> Any:
        return iter(dir(self))

    def __repr__(self) -> str:
        return f"<tools.{self._name}: {', '.join(self)}>"


def _exchange(**request: Any) -> Any:
    """Send one request to the gateway's socket, and return the reply."""
    __tracebackhide__ = True
    try:
        line = json.dumps(request, allow_nan=False, default=_plain).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise ToolError(f"A tool takes only what JSON has: {error}") from None
    if not (path := os.environ.get("TOOLSCORE_TOOLS_SOCKET")):
        raise ToolError("Tools can be called only where a gateway runs this code.")
    try:
        with socket.socket(socket.AF_UNIX) as gateway, gateway.makefile("rb") as answer:
            gateway.connect(path)
            gateway.sendall(line)
            reply = json.loads(answer.read())
    except (OSError, ValueError) as error:
        raise ToolError(f"The gateway did not answer ({error}). The call may or may not have been made.") from None
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's and pandas'
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"not a {type(value).__name__}")


def _value_of(reply: dict[str, Any]) -> Any:
    """A result as a Python value: its structured content if it has any, and otherwise its text."""
    __tracebackhide__ = True
    result = reply["result"]
    blocks = result.get("content") or []
    texts = [each["text"] for block in blocks if "text" in (each := block.get("resource", block))]
    if result.get("isError"):
        raise ToolError("\n".join(texts) or "The tool failed, and did not say why.", result)
    if (value := result.get("structuredContent")) is not None:
        return value["result"] if reply["isWrapped"] and "result" in value else value
    if "toolscore/value" in (meta := result.get("_meta") or {}):
        return meta["toolscore/value"]
    return "\n".join(texts) if texts or not blocks else blocks
