"""Tools as a stdio MCP server."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from toolscore.authoring.adapters import is_framework_tool_class
from toolscore.authoring.collection import ToolCollection
from toolscore.authoring.decorator import mark_of, tool
from toolscore.authoring.function_tool import DefinitionError
from toolscore.authoring.service import ToolService
from toolscore.protocol import limits, meta_keys
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.stream import serve_stream
from toolscore.protocol.stdio import StandardStreams

# Set while the gateway's host imports a file. A call to `serve` there hands over its tools and returns.
importing_into: ToolCollection | None = None


def serve(*tools: object) -> None:
    """Run these tools alone as an MCP server on standard input and output, until the client leaves.

    Each may be a function, an object with `@tool` methods, a LangChain or smolagents tool, or a module.
    With none, the tools of the calling module are served.
    """
    collection = importing_into or ToolCollection()
    for each in tools or [sys.modules[sys._getframe(1).f_globals["__name__"]]]:
        _add(collection, each)
    if importing_into:
        return
    if collection.problems or not collection.tools:
        raise DefinitionError(
            "\n".join(collection.problems) or "There is nothing to serve. Mark a function with @tool."
        )
    script = Path(sys.argv[0])
    name = script.parent.name if script.stem == "__main__" else script.stem
    run(ToolService(name, collection, take_options()), StandardStreams())


def _add(collection: ToolCollection, given: Any) -> None:
    if isinstance(given, ModuleType):
        collection.add_modules([given])
    elif isinstance(given, type):
        collection.add_class(given)
    elif mark_of(given):
        collection.add(given)
    elif callable(given) and hasattr(given, "__name__") and not is_framework_tool_class(type(given)):
        collection.add(tool(given))
    else:
        collection.add_object(given)


def take_options() -> dict[str, Any]:
    options: dict[str, Any] = json.loads(os.environ.pop(meta_keys.OPTIONS_VARIABLE, "{}"))
    return options


def run(service: ToolService, streams: StandardStreams) -> None:
    async def serve_streams() -> None:
        # The gateway adds to a request that was within its limit, so there is room to spare here.
        dispatcher, limit = Dispatcher(tags_logs=True), 2 * limits.REQUEST_BYTES
        await serve_stream(dispatcher, service, streams.chunks(), streams.send, streams.send, limit)

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve_streams())
