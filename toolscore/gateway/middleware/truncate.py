"""Applying `maxResultChars`."""

from typing import Any

import msgspec

from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result, field, text_in
from toolscore.records.masking import SecretMasker
from toolscore.records.truncated_results import KeptResult, TruncatedResults, text_of


class TruncateMiddleware:
    """Cuts a long result down to its head and tail, and keeps the whole text for the caller to read later.

    The note at the cut names a tool for that. `default_reader` is named if the caller's route has no such tool.
    """

    def __init__(self, truncated_results: TruncatedResults, masker: SecretMasker, default_reader: str) -> None:
        self._truncated_results = truncated_results
        self._masker = masker
        self._default_reader = default_reader

    async def handle(self, call_next: Handler, call: Call) -> Result:
        result = await call_next(call)
        max_chars = call.tool.server.entry.settings.max_result_chars
        if max_chars is None or _encoded_size(result) <= max_chars:
            return result
        if call.view.is_in_cell or call.tool.traits.limits_own_result:  # a cell's results reach no model
            return result
        # Secrets are masked first: one that the cut had split could no longer be found in the records.
        text = await in_turn(call.view.agent, lambda: self._masker.for_agent(call.view.agent).text(text_of(result)))
        if len(text) <= max_chars:
            return result
        call.set_whole_result(result)
        self._truncated_results.keep(call.view.identity.state_owner, call.record.id, KeptResult(result, text))
        blocks = field(result, "content")
        other_blocks = [each for each in blocks if text_in(each) is None] if isinstance(blocks, list) else []
        other_fields = {key: value for key, value in result.items() if key != "structuredContent"}
        shortened = {"type": "text", "text": self._head_and_tail(text, max_chars, call)}
        return {**other_fields, "content": [shortened, *other_blocks]}

    def _head_and_tail(self, text: str, max_chars: int, call: Call) -> str:
        reader = self._reader_for(call)

        def note(head: int, tail: int) -> str:
            left_out = f"{len(text) - head - tail:,} of {len(text):,} characters are left out"
            return f'\n[{left_out}. Page or grep them with {reader}: id "{call.record.id}", offset {head}.]\n'

        longest_note = note(max_chars, -max_chars)
        room = max(max_chars - len(longest_note), 0)
        tail = room // 3
        head = room - tail
        return text[:head] + note(head, tail) + text[len(text) - tail :]

    def _reader_for(self, call: Call) -> str:
        """The name under which the original caller can call the tool that reads truncated results."""
        readers = (name for name, tool in call.outermost.view.tools.items() if tool.traits.reads_truncated_results)
        return next(readers, self._default_reader)


def _encoded_size(result: Result) -> int:
    """An upper bound on the length of its text, found without decoding it."""

    def size(value: Any) -> int:
        return len(value if isinstance(value, msgspec.Raw) else msgspec.json.encode(value))

    return size(result.get("content")) + size(result.get("structuredContent"))
