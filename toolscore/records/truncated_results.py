"""Results that were shortened: keeping their text, and reading it by page or by pattern."""

import json
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import msgspec

from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count
from toolscore.common.threads import in_turn
from toolscore.protocol.messages import Result, field, texts_of
from toolscore.records.recorder import Recorder
from toolscore.store.history import CallHistory

CHARACTERS_IN_MEMORY = 32 * 2**20
GREP_SECONDS = 2.0
AROUND_A_MATCH = 200


def text_of(result: Result) -> str:
    """Its text blocks; and its structured content, unless one of them already is that."""
    texts = texts_of(result)
    if (structured := field(result, "structuredContent")) is not None:
        forms = [structured]
        if isinstance(structured, dict) and len(structured) == 1:
            forms.append(structured.get("result"))
        if not any(text in forms or _parsed(text) in forms for text in texts):
            texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(texts)


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


class KeptResult(NamedTuple):
    """A whole result. Its secrets are masked in `text`, but not always in `result`."""

    result: Result
    text: str

    @property
    def size(self) -> int:
        """Its characters, or the size of its content if pictures make that much larger."""
        content = self.result.get("content")
        return max(len(self.text), len(content) // 2 if isinstance(content, msgspec.Raw) else 0)


class TruncatedResults:
    """Keeps the whole of results that were truncated: the latest in memory, and the others in the store.

    A `reader` is who may read a result: an agent, or `AGENT/WORKSPACE` for one episode.
    """

    def __init__(self, recorder: Recorder, history: CallHistory) -> None:
        self.masker = recorder.masker
        self._recorder = recorder
        self._history = history
        self._recent: OrderedDict[tuple[str, str], KeptResult] = OrderedDict()
        self._characters = 0

    def keep(self, reader: str, call_id: str, kept: KeptResult) -> None:
        if earlier := self._recent.pop((reader, call_id), None):
            self._characters -= earlier.size
        self._recent[reader, call_id] = kept
        self._characters += kept.size
        while self._characters > CHARACTERS_IN_MEMORY and len(self._recent) > 1:
            self._characters -= self._recent.popitem(last=False)[1].size

    async def find(self, reader: str, call_id: str) -> KeptResult | None:
        """None if the result is gone, or belongs to another reader."""
        if (kept := self._recent.get((reader, call_id))) is None:
            await self._recorder.flush()
            kept = await in_turn(reader.partition("/")[0], self._stored, reader, call_id)
        if kept is not None:
            self.keep(reader, call_id, kept)
        return kept

    def _stored(self, reader: str, call_id: str) -> KeptResult | None:
        agent, _, workspace = reader.partition("/")
        if (whole := self._history.whole_result(agent, workspace or None, call_id)) is None:
            return None
        result = msgspec.json.decode(whole, type=dict[str, msgspec.Raw])
        return KeptResult(result, text_of(result))


def page(text: str, offset: int, limit: int) -> str:
    if offset >= len(text):
        raise UsageError(f"offset: the result has {count(len(text), 'character')}. Start from 0.")
    start = max(len(text) + offset, 0) if offset < 0 else offset
    end = min(start + limit, len(text))
    more = f" Go on with offset {end}." if end < len(text) else ""
    return f"{text[start:end]}\n[Characters {start:,} to {end:,} of {len(text):,}.{more}]"


def grep(text: str, pattern: str, offset: int, limit: int) -> str:
    """Each line that matches, or of a long one the part around the match, after its offset. This blocks."""
    import regex

    note = ""
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError):
        compiled = regex.compile(regex.escape(pattern))  # `f(x` is more likely text than a mistake
        note = " It is no regular expression, so it was taken as plain text."
    lines: list[str] = []
    room, shown_to = limit, -1
    try:
        for match in compiled.finditer(text, max(offset, 0), concurrent=True, timeout=GREP_SECONDS):
            if (at := match.start()) <= shown_to:
                continue
            start = max(text.rfind("\n", max(at - AROUND_A_MATCH, 0), at) + 1, at - AROUND_A_MATCH)
            line = text[start : at + AROUND_A_MATCH].partition("\n")[0]
            if (room := room - len(line) - 12) < 0 and lines:
                return "\n".join([*lines, f"[There are more. Go on with offset {start}.]"])
            lines.append(f"{start}: {line}")
            shown_to = start + len(line)
    except TimeoutError:
        raise Failure(f"The pattern took more than {GREP_SECONDS:g} s. Use a simpler one.") from None
    return "\n".join(lines) or f"[No match.{note}]"
