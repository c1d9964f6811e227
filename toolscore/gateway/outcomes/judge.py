"""The outcome of a call that its server answered.

The first of these that applies decides: the manifest's `outcomes`, what our own servers state, and the answer's words.
"""

from toolscore.gateway.outcomes.blame import blame
from toolscore.gateway.outcomes.blame_rules import SCHEMA_REFUSAL
from toolscore.gateway.outcomes.overrides import overruled, start_of_text
from toolscore.gateway.outcomes.unflagged import may_report_failure, reported_failure
from toolscore.protocol import messages, meta_keys
from toolscore.protocol.messages import JsonObject, Result, RpcError, field
from toolscore.records.error_summary import error_text
from toolscore.registry.tool import Tool
from toolscore.store.record import Outcome

_CERTAIN_CODES = {
    messages.MISSING_CAPABILITY: Outcome.CALLER_ERROR,
    messages.UNANSWERED: Outcome.CALLER_ERROR,
    messages.URL_ELICITATION_REQUIRED: Outcome.ASKED,
}
_CALLERS_CODES = (messages.INVALID_PARAMS, messages.INVALID_REQUEST, messages.RESOURCE_NOT_FOUND)


def is_flagged(result: Result) -> bool:
    """Whether the server itself marks the result as a failure."""
    return "isError" in result and field(result, "isError") is True


def outcome_of_error(error: RpcError, tool: Tool, arguments: JsonObject) -> Outcome:
    """Many servers give every exception the same code, so the words count for more than the code."""
    if error.code in _CERTAIN_CODES:
        return _CERTAIN_CODES[error.code]
    text = error_text(error.to_wire(), raised=True)
    if outcome := overruled(tool, text):
        return outcome
    outcome = blame(text, arguments) or (Outcome.CALLER_ERROR if error.code in _CALLERS_CODES else Outcome.TOOL_ERROR)
    if outcome is Outcome.CALLER_ERROR and error.code == messages.INVALID_PARAMS:
        return Outcome.BAD_ARGUMENTS
    if outcome is Outcome.TOOL_ERROR and error.code == messages.INTERNAL_ERROR:
        return Outcome.SERVER_FAULT
    return outcome


def outcome_of(result: Result, tool: Tool, arguments: JsonObject) -> Outcome:
    if is_flagged(result):
        return _outcome_of_failure(result, tool, arguments)
    if ("inputRequests" in result or "requestState" in result) and field(result, "resultType") == "input_required":
        return Outcome.ASKED
    settings = tool.server.entry.settings
    if settings.outcomes and (outcome := overruled(tool, start_of_text(result))):
        return outcome
    if not may_report_failure(result) or settings.builtin_name:  # a built-in flags every failure
        return Outcome.OK
    text = reported_failure(result, tool.upstream_name, arguments)
    return Outcome.OK if text is None else blame(text, arguments) or Outcome.TOOL_ERROR


def _outcome_of_failure(result: Result, tool: Tool, arguments: JsonObject) -> Outcome:
    settings = tool.server.entry.settings
    is_callers_fault = settings.is_served_by_toolscore and _pop_callers_fault(result)
    text = error_text(result)
    if outcome := overruled(tool, text):
        return outcome
    if not (is_callers_fault or settings.builtin_name):
        return blame(text, arguments) or Outcome.TOOL_ERROR
    if SCHEMA_REFUSAL.match(text):
        return Outcome.BAD_ARGUMENTS
    return Outcome.CALLER_ERROR if is_callers_fault else Outcome.TOOL_ERROR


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
