"""The `registry` server: a few tools that find and call all the others."""

import asyncio
from dataclasses import replace
from importlib import import_module

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.inner import InnerServer
from toolscore.gateway.searching import MOST_RESULTS, USUAL_LIMIT, search_tools
from toolscore.gateway.shorten import READ_RESULT
from toolscore.kit.errors import Failure, Outage
from toolscore.manifest.entries import Entry
from toolscore.manifest.loading import Manifest
from toolscore.manifest.lock import Offer
from toolscore.manifest.published import WAYS
from toolscore.manifest.settings import ServerSettings, server_prefix
from toolscore.protocol.messages import JsonObject, Result, RpcError, structured, tool_failure
from toolscore.records.oversized import grep, page
from toolscore.store.record import Outcome
from toolscore.upstream.server import Facilities

NAME = "registry"
USUAL_PAGE, LARGEST_PAGE = 10_000, 100_000
_READ_ONLY = ("search", READ_RESULT, "find_servers")


def _tool(name: str, description: str, required: list[str], /, **properties: object) -> JsonObject:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    hints = {"annotations": {"readOnlyHint": True}} if name in _READ_ONLY else {}
    return {"name": name, "description": description, "inputSchema": schema, **hints}


# Written out, since `call` must hand on a result untouched, and every byte here is in every prompt.
WAYS_IN = [
    _tool(
        "search",
        "Find the tools for a task, best first. Each has its inputSchema, and a score from 0 to 100 for how "
        "reliably it has worked.",
        ["query"],
        query={"type": "string", "description": "What you want done, in plain words."},
        limit={"type": "integer", "minimum": 1, "default": USUAL_LIMIT},
    ),
    _tool(
        "call",
        "Call a tool that search found.",
        ["name"],
        name={"type": "string"},
        arguments={"type": "object", "additionalProperties": True, "description": "As its inputSchema says."},
    ),
    _tool(
        READ_RESULT,
        "Read a result that came back shortened: a page of it, or the lines that match a pattern.",
        ["id"],
        id={"type": "string"},
        offset={"type": "integer", "description": "In characters; negative counts from the end."},
        limit={"type": "integer", "minimum": 1, "description": "In characters."},
        pattern={"type": "string", "description": "A regular expression."},
    ),
]
FOR_ADDING = [
    _tool(
        "find_servers",
        "Look in the public registry for an MCP server to install, when no tool of yours fits.",
        ["query"],
        query={"type": "string", "description": "A product or a subject."},
        limit={"type": "integer", "minimum": 1},
    ),
    _tool(
        "install",
        "Install a server that find_servers found, for you alone. A person may have to approve it.",
        ["name"],
        name={"type": "string"},
        version={"type": "string"},
        values={"type": "object", "additionalProperties": {"type": "string"}, "description": "Those that it needs."},
        **{
            "as": {"type": "string", "description": "The prefix of its tools."},
            "from": {"type": "string", "enum": list(WAYS)},
        },
    ),
    _tool(
        "create",
        "Make tools of your own from Python, or replace them. They run in your sandbox, and are kept.",
        ["name", "source"],
        name={"type": "string", "description": "The prefix of its tools."},
        source={
            "type": "string",
            "description": "`from toolscore import tool`, then @tool functions with types and docstrings. "
            "Declare packages in a PEP 723 block.",
        },
    ),
    _tool("remove", "Remove a server that you created or installed.", ["name"], name={"type": "string"}),
]


def registry_server(entry: Entry, facilities: Facilities) -> InnerServer:
    tools = WAYS_IN + FOR_ADDING if entry.implied is None else WAYS_IN
    return InnerServer(entry, facilities, Offer(entry.fingerprint, capabilities={"tools": {}}, tools=tools), _answer)


def implied_registry(manifest: Manifest) -> dict[str, Entry]:
    """/mcp/registry works with any manifest. /mcp gains only `read_result`, and only where it is needed."""
    entries = manifest.servers.values()
    if any(each.settings.builtin == NAME or server_prefix(each.name) == NAME for each in entries):
        return {}
    listed = (READ_RESULT,) if any(each.settings.max_result_chars for each in entries) else ()
    return {NAME: Entry(NAME, ServerSettings(builtin="registry"), manifest.exposure.home, str(listed), implied=listed)}


async def _answer(call: Call) -> Result:
    try:
        if handler := _HANDLERS.get(call.tool.original):
            return await handler(call)
        adding = await asyncio.to_thread(import_module, "toolscore.app.adding")  # it brings in an HTTP client
        result: Result = await getattr(adding, call.tool.original)(call)
        return result
    except Failure as failure:
        call.record.outcome = Outcome.TOOL_ERROR if isinstance(failure, Outage) else Outcome.CALLER_ERROR
        return tool_failure(str(failure))


async def _search(call: Call) -> Result:
    if not (query := call.arguments["query"].strip()):
        raise Failure("The query is empty. Say what you want done.")
    limit = min(int(call.arguments.get("limit", USUAL_LIMIT)), MOST_RESULTS)
    found = await search_tools(call.view.whole, query, limit)
    if not found["tools"]:
        found["note"] = f"No tool matches. Try other words. {found.get('note', '')}".strip()
    return structured(found)


async def _call(call: Call) -> Result:
    call.record.version = None  # how it goes says nothing about this tool
    target = {"name": call.arguments["name"], "arguments": call.arguments.get("arguments")}
    try:
        return await call.view.whole.call_tool(replace(call.request, params=call.request.params | target), call)
    except RpcError as error:
        if call.child and call.child.outcome in (Outcome.UNKNOWN_TOOL, Outcome.DENIED, Outcome.UNAVAILABLE):
            return tool_failure(error.message)  # here the name is an argument, which the model must get to correct
        raise
    finally:
        if call.child:
            call.record.outcome, call.record.fallback = call.child.outcome, call.child.fallback


async def _read_result(call: Call) -> Result:
    arguments = call.arguments
    if (text := await call.hub.oversized.text(call.view.principal, arguments["id"].strip())) is None:
        raise Failure("No shortened result of yours has this id, or it is no longer kept. Call the tool again.")
    usual = call.tool.server.entry.settings.max_result_chars or USUAL_PAGE
    offset, limit = int(arguments.get("offset", 0)), min(int(arguments.get("limit", usual)), LARGEST_PAGE)
    if pattern := arguments.get("pattern"):
        shown = await asyncio.to_thread(grep, text, pattern, offset, limit)
    else:
        shown = page(text, offset, limit)
    return {"content": [{"type": "text", "text": shown}]}


_HANDLERS: dict[str, Handler] = {"search": _search, "call": _call, READ_RESULT: _read_result}
