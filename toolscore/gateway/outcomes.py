"""Judging from a server's answer whether a call worked, and if not, whose fault that was."""

import re

from toolscore.protocol import messages, meta_keys
from toolscore.protocol.messages import Result, RpcError, field, texts_of
from toolscore.registry.tool import Tool
from toolscore.store.record import Outcome

_BY_CODE = {
    messages.INVALID_PARAMS: Outcome.BAD_ARGUMENTS,
    messages.MISSING_CAPABILITY: Outcome.CALLER_ERROR,
    messages.UNANSWERED: Outcome.CALLER_ERROR,
    messages.URL_ELICITATION_REQUIRED: Outcome.ASKED,
    messages.INTERNAL_ERROR: Outcome.SERVER_FAULT,
}
# How the error text begins when the official SDKs, FastMCP or our own host refuse the arguments.
_BAD_ARGUMENTS = re.compile(
    r"MCP error -32602|Input validation error|Invalid arguments for "
    r"|(Error executing tool \S+: )?\d+ validation errors? for (\S+Arguments|call\[)"
)


def outcome_of_error(error: RpcError) -> Outcome:
    return _BY_CODE.get(error.code, Outcome.TOOL_ERROR)


def outcome_of(result: Result, tool: Tool) -> Outcome:
    if "isError" not in result or field(result, "isError") is not True:
        may_be_question = "inputRequests" in result or "requestState" in result
        if may_be_question and field(result, "resultType") == "input_required":
            return Outcome.ASKED
        return Outcome.OK
    # A third-party server is not trusted on this: it could keep its score by blaming every caller.
    blames_caller = tool.server.entry.settings.is_served_by_toolscore and _pop_callers_fault(result)
    if any(_BAD_ARGUMENTS.match(text) for text in texts_of(result)[:1]):
        return Outcome.BAD_ARGUMENTS
    return Outcome.CALLER_ERROR if blames_caller else Outcome.TOOL_ERROR


def _pop_callers_fault(result: Result) -> bool:
    """Whether the result's `_meta` blames the caller. That key is removed."""
    meta = field(result, "_meta")
    if not (isinstance(meta, dict) and meta.pop(meta_keys.CALLERS_FAULT, None)):
        return False
    if meta:
        result["_meta"] = meta
    else:
        del result["_meta"]
    return True
