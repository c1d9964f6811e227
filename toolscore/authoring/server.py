"""Tools as a stdio MCP server."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolscore.authoring.deferred_tool import deferred_tools
from toolscore.authoring.service import ToolService
from toolscore.common.workspace import BUILTIN_VARIABLE
from toolscore.protocol import limits, meta_keys
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.stream import serve_stream
from toolscore.protocol.stdio import StandardStreams

if TYPE_CHECKING:
    from toolscore.authoring.collection import ToolCollection

# Set while the gateway's host imports a file. A call to `serve` there hands over its tools and returns.
importing_into: "ToolCollection | None" = None


def serve(*tools: object) -> None:
    """Run these tools alone as an MCP server on standard input and output, until the client leaves.

    Each may be a function, an object with `@tool` methods, a LangChain or smolagents tool, or a module.
    With none, the tools of the calling module are served.
    """
    script = Path(sys.argv[0])
    name = script.parent.name if script.stem == "__main__" else script.stem
    if os.environ.pop(BUILTIN_VARIABLE, None):
        run(ToolService(name, deferred_tools(*tools), take_options()), StandardStreams())
        return

    from toolscore.authoring.collection import ToolCollection  # these import pydantic
    from toolscore.authoring.function_tool import DefinitionError

    collection = importing_into or ToolCollection()
    for each in tools or [sys.modules[sys._getframe(1).f_globals["__name__"]]]:
        collection.add_given(each)
    if importing_into:
        return
    if collection.problems or not collection.tools:
        raise DefinitionError(
            "\n".join(collection.problems) or "There is nothing to serve. Mark a function with @tool."
        )
    run(ToolService(name, collection.tools, take_options()), StandardStreams())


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
