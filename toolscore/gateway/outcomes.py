"""Whose fault a server's answer shows."""

import re

from toolscore.protocol import messages, stamps
from toolscore.protocol.messages import Result, RpcError, field, texts_of
from toolscore.registry.shelf import Tool
from toolscore.store.record import Outcome

_BY_CODE = {
    messages.INVALID_PARAMS: Outcome.BAD_ARGUMENTS,
    messages.MISSING_CAPABILITY: Outcome.CALLER_ERROR,
    messages.UNANSWERED: Outcome.CALLER_ERROR,
    messages.URL_ELICITATION_REQUIRED: Outcome.ASKED,
    messages.INTERNAL_ERROR: Outcome.SERVER_FAULT,
}
# How the official SDKs, FastMCP and our own host begin when arguments fail their checks.
_BAD_ARGUMENTS = re.compile(
    r"MCP error -32602|Input validation error|Invalid arguments for "
    r"|(Error executing tool \S+: )?\d+ validation errors? for (\S+Arguments|call\[)"
)


def outcome_of_error(error: RpcError) -> Outcome:
    return _BY_CODE.get(error.code, Outcome.TOOL_ERROR)


def outcome_of(result: Result, tool: Tool) -> Outcome:
    if "isError" not in result or field(result, "isError") is not True:
        is_question = ("inputRequests" in result or "requestState" in result) and field(
            result, "resultType"
        ) == "input_required"
        return Outcome.ASKED if is_question else Outcome.OK
    # Another's server is not asked: it could keep its score by blaming every caller.
    is_marked = (tool.server.entry.is_ours or tool.server.entry.kind == "openapi") and _take_mark(result)
    if any(_BAD_ARGUMENTS.match(text) for text in texts_of(result)[:1]):
        return Outcome.BAD_ARGUMENTS
    return Outcome.CALLER_ERROR if is_marked else Outcome.TOOL_ERROR


def _take_mark(result: Result) -> bool:
    if not (isinstance(meta := field(result, "_meta"), dict) and meta.pop(stamps.CALLERS_FAULT, None)):
        return False
    result["_meta"] = meta
    if not meta:
        del result["_meta"]
    return True
