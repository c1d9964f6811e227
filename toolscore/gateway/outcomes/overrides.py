"""Applying the `outcomes` of a server's entry in the manifest."""

import logging
import re
from collections import Counter
from weakref import WeakKeyDictionary

import msgspec

from toolscore.common.json_redaction import encoded
from toolscore.protocol.messages import Result
from toolscore.records.error_summary import error_text
from toolscore.registry.tool import Tool
from toolscore.store.record import Outcome

SEARCHED_CHARACTERS = 4000
MATCH_SECONDS = 0.02
MAX_TIMEOUTS = 3
_MAX_DECODED_BYTES = 32_000  # enough for the searched characters, even if each is escaped
_FIRST_TEXT = re.compile(rb'"text"\s*:\s*"((?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+)')
_HALF_CHARACTER = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}$")

logger = logging.getLogger("toolscore")
_timeouts: WeakKeyDictionary[Tool, Counter[str]] = WeakKeyDictionary()  # by pattern


def overruled(tool: Tool, text: str) -> Outcome | None:
    """The outcome of the first rule that matches. A rule that keeps taking too long is no longer tried."""
    for rule in tool.server.entry.settings.outcomes:
        timeouts = _timeouts.setdefault(tool, Counter())
        if timeouts[rule.match] >= MAX_TIMEOUTS or rule.tool not in (None, tool.upstream_name, tool.name):
            continue
        try:
            if rule.pattern.search(text[:SEARCHED_CHARACTERS], timeout=MATCH_SECONDS):
                return Outcome(rule.outcome)
        except TimeoutError:
            timeouts[rule.match] += 1
            extent = "from now on" if timeouts[rule.match] == MAX_TIMEOUTS else "for one call"
            message = 'The "outcomes" pattern %r takes too long, so %s skips it %s. Simplify the pattern.'
            logger.warning(message, rule.match, tool.name, extent)
    return None


def start_of_text(result: Result) -> str:
    """The result's text. Of a long result, only the start of its first text is decoded."""
    parts = [result[name] for name in ("content", "structuredContent") if name in result]
    raw = [each if isinstance(each, msgspec.Raw) else encoded(each) for each in parts]
    if sum(map(len, raw)) <= _MAX_DECODED_BYTES:
        return error_text(result)
    found = _FIRST_TEXT.search(bytes(memoryview(raw[0])[:_MAX_DECODED_BYTES]))
    escaped = _HALF_CHARACTER.sub("", found[1].decode(errors="ignore")) if found else ""
    try:
        return msgspec.json.decode(f'"{escaped}"', type=str)
    except msgspec.DecodeError:
        return escaped
