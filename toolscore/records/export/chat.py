"""A run as chat messages with tool calls, in the shape that OpenAI's API and most trainers take."""

import json
from collections.abc import Iterator
from datetime import timedelta

import msgspec

from toolscore.protocol.messages import JsonObject, readable
from toolscore.records.export.reader import RecordedCall, RecordedRun


def as_chat(run: RecordedRun) -> JsonObject:
    """Each tool has the name under which the agent saw it."""
    calls, listed = run.top_level, {each.name: each for each in run.tools}
    routes = {call.route for call in calls}

    def name_of(call: RecordedCall) -> str:
        return str(listed[call.tool].definition["name"]) if call.route and call.tool in listed else call.tool

    messages = [*_metadata_message(run, "system", "system"), *_metadata_message(run, "prompt", "user")]
    for turn in _turns(calls):
        messages.append({"role": "assistant", "content": None, "tool_calls": [_tool_call(c, name_of(c)) for c in turn]})
        messages += [
            {"role": "tool", "tool_call_id": f"call_{each.id}", "content": _result_text(each)} for each in turn
        ]
    messages += _metadata_message(run, "answer", "assistant")
    seen = {each.name: each for each in run.tools if None in routes}
    seen |= {each.definition["name"]: each for each in run.tools if each.server in routes}
    return {
        "messages": messages,
        "tools": [_function(name, each.definition) for name, each in seen.items()],
        "metadata": {**run.metadata, "run": run.label, "agent": run.agent, "trimmed": run.trimmed},
    }


def _metadata_message(run: RecordedRun, key: str, role: str) -> list[JsonObject]:
    if (said := run.metadata.get(key)) is None:
        return []
    return [{"role": role, "content": said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)}]


def _turns(calls: list[RecordedCall]) -> Iterator[list[RecordedCall]]:
    """Calls that began before any of them had ended were made together."""
    turn: list[RecordedCall] = []
    for call in calls:
        if not all(_began_during(call, earlier) for earlier in turn):
            yield turn
            turn = []
        turn.append(call)
    if turn:
        yield turn


def _began_during(call: RecordedCall, earlier: RecordedCall) -> bool:
    if call.started_at is None or earlier.started_at is None:
        return False
    return call.started_at < earlier.started_at + timedelta(milliseconds=earlier.duration_ms)


def _tool_call(call: RecordedCall, name: str) -> JsonObject:
    arguments = call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()
    return {"id": f"call_{call.id}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _result_text(call: RecordedCall) -> str:
    if call.protocol_error is not None:
        return str(call.protocol_error.get("message"))
    return readable(call.answer())


def _function(name: str, definition: JsonObject) -> JsonObject:
    described = {"description": definition.get("description", ""), "parameters": definition.get("inputSchema", {})}
    return {"type": "function", "function": {"name": name, **described}}
