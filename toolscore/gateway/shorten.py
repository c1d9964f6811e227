"""The layer for `maxResultChars`: a longer result comes back as its head and tail, and is kept whole."""

import asyncio
from typing import Any

import msgspec

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result, field, text_in
from toolscore.records.oversized import text_of

READ_RESULT = "read_result"


async def shorten_result(forward: Handler, call: Call) -> Result:
    result = await forward(call)
    server = call.tool.server
    if (most := server.entry.settings.max_result_chars) is None or _is_surely_within(result, most):
        return result
    # A cell's results reach no model, and the registry's own are bounded by their arguments.
    if call.view.is_in_cell or (server.is_registry and call.tool.original != "call"):
        return result
    # Secrets go first: once a cut has split one, it could not be found in the records.
    scrub = call.hub.recorder.sealer.scrubber.text
    text = await asyncio.to_thread(lambda: scrub(text_of(result)))
    if len(text) <= most:
        return result
    call.record.whole = result
    call.hub.oversized.keep(call.view.principal, call.record.id, text)
    blocks = field(result, "content")
    others = [each for each in blocks if text_in(each) is None] if isinstance(blocks, list) else []
    kept = {key: value for key, value in result.items() if key != "structuredContent"}
    return {**kept, "content": [{"type": "text", "text": _head_and_tail(text, most, call)}, *others]}


def _is_surely_within(result: Result, most: int) -> bool:
    def size(value: Any) -> int:
        return len(value if isinstance(value, msgspec.Raw) else msgspec.json.encode(value))

    return size(result.get("content")) + size(result.get("structuredContent")) <= most


def _head_and_tail(text: str, most: int, call: Call) -> str:
    def note(head: int, tail: int) -> str:
        left_out = f"{len(text) - head - tail:,} of {len(text):,} characters are left out"
        return f'\n[{left_out}. Page or grep them with {_reader(call)}: id "{call.record.id}", offset {head}.]\n'

    room = max(most - len(note(most, -most)), 0)
    head, tail = room - room // 3, room // 3
    return text[:head] + note(head, tail) + text[len(text) - tail :]


def _reader(call: Call) -> str:
    """The name by which the first caller can reach it."""
    while call.parent:
        call = call.parent
    for name, tool in call.view.table.items():
        if tool.server.is_registry and tool.original == READ_RESULT:
            return name
    return f"{READ_RESULT} on /mcp/registry"
