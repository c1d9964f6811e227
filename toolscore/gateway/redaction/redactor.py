"""Replacing personal data in texts, in JSON values and in MCP results."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec

from toolscore.common.encodings import decode_text
from toolscore.common.threads import in_turn
from toolscore.gateway.redaction.escapes import Span, UnescapedText
from toolscore.manifest.schema.patterns import compile_pattern
from toolscore.manifest.schema.redaction import RedactionRule
from toolscore.protocol.calls import Caller
from toolscore.protocol.messages import REFUSED, JsonObject, Result, RpcError, field

PATTERN_SECONDS = 5.0
_SMALL_BYTES = 4096  # a result up to this size is redacted sooner than a thread would start on it
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|-?[0-9][0-9.eE+-]*')
_TEXT_TYPE = re.compile(r"^text/|json|xml|yaml|csv")
_PROTOCOL_FIELDS = ("resultType", "requestState", "isError", "ttlMs", "cacheScope", "nextCursor", "progressToken")


class CannotRedact(RpcError):
    """What a server sent is withheld, because it could not be searched."""

    def __init__(self, reason: str) -> None:
        super().__init__(REFUSED, f"The server's answer is withheld, since it could not be redacted: {reason}.")


class DataRedactor:
    """Puts a placeholder such as `[redacted email]` wherever one of a server's rules finds something."""

    def __init__(self, rules: Sequence[RedactionRule]) -> None:
        from toolscore.gateway.redaction.kinds import FINDERS  # here, because its patterns are slow to compile

        self._finders: list[tuple[str, Callable[[str], Iterator[Span]]]] = []
        self._has_patterns = any(rule.pattern for rule in rules)
        for rule in rules:
            name = rule.name or rule.kind
            finder = FINDERS[rule.kind] if rule.kind else partial(_matches_of, compile_pattern(rule.pattern or ""))
            self._finders.append((f"[redacted {name}]" if name else "[redacted]", finder))

    async def result(self, result: Result, caller: Caller) -> Result:
        if not self._has_patterns and len(msgspec.json.encode(result)) < _SMALL_BYTES:
            return self.message(result)
        return await in_turn(caller.agent, self.message, result)

    def message(self, message: Result) -> Result:
        """A result, or the params of a notification. A field with nothing to take out keeps its bytes."""
        redacted = dict(message)
        try:
            for name in message.keys() - _PROTOCOL_FIELDS:
                value = field(message, name)
                changed = self._value(value, is_content=name != "structuredContent")
                if changed != value:
                    redacted[name] = changed
        except (RecursionError, msgspec.DecodeError):
            raise CannotRedact("it nests too deeply, or has a number that is out of range") from None
        return redacted

    def error(self, error: RpcError) -> RpcError:
        return RpcError.from_wire(self.message(error.to_wire()) | {"code": error.code})

    def text(self, text: str) -> str:
        """JSON within a text is read as JSON, so that an escape hides nothing and the JSON stays valid."""
        if text.lstrip()[:1] in ("{", "[") and all(map(_is_json, _documents_in(text))):
            return _JSON_TOKEN.sub(self._json_token, text)
        found = [(span, placeholder) for placeholder, finder in self._finders for span in finder(text)]
        if (unescaped := UnescapedText(text)).text != text:
            for placeholder, finder in self._finders:
                found += [(unescaped.written_span(span), placeholder) for span in finder(unescaped.text)]
        pieces, position = [], 0
        for (start, end), placeholder in sorted(found, key=lambda each: (each[0][0], -each[0][1])):
            if start >= position:
                pieces += [text[position:start], placeholder]
            position = max(position, end)
        return "".join([*pieces, text[position:]]) if pieces else text

    def _json_token(self, match: re.Match[str]) -> str:
        written = match[0]
        value = json.loads(written) if written.startswith('"') else written.removesuffix(".0")
        changed = self.text(value)
        return written if changed == value else json.dumps(changed, ensure_ascii=written.isascii())

    def _value(self, value: Any, *, is_content: bool) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._value(each, is_content=is_content) for each in value]
        if isinstance(value, dict):
            return self._object(value, is_content=is_content)
        if isinstance(value, int | float) and not isinstance(value, bool):
            written = repr(value).removesuffix(".0")
            return value if (changed := self.text(written)) == written else changed
        return value

    def _object(self, value: JsonObject, *, is_content: bool) -> JsonObject:
        redacted: JsonObject = {}
        for key, each in value.items():
            if is_content and key == "data" and value.get("type") in ("image", "audio"):
                redacted[key] = each
            elif is_content and key == "blob" and isinstance(each, str):
                redacted[key] = self._blob(each) if _TEXT_TYPE.search(_media_type(value)) else each
            else:
                name = self.text(key)
                # Two addresses as keys must not become one entry.
                unique = f"{name} {len(redacted) + 1}" if name in redacted else name
                redacted[unique] = self._value(each, is_content=is_content)
        return redacted

    def _blob(self, encoded: str) -> str:
        try:
            text = decode_text(base64.b64decode(encoded)).text
        except ValueError:
            raise CannotRedact("a file in it is said to be text, and is not") from None
        return encoded if (changed := self.text(text)) == text else base64.b64encode(changed.encode()).decode()


def _media_type(resource: JsonObject) -> str:
    """Word and Excel files have "xml" in their types, and are archives."""
    written = str(resource.get("mimeType", ""))
    return "" if "officedocument" in written else written


def _matches_of(pattern: Any, text: str) -> Iterator[Span]:
    try:
        matches = list(pattern.finditer(text, timeout=PATTERN_SECONDS, concurrent=True))
    except TimeoutError:
        raise CannotRedact(f'a pattern in the server\'s "redact" took over {PATTERN_SECONDS:g} s') from None
    return (match.span() for match in matches if match[0])


def _documents_in(text: str) -> list[str]:
    """The whole text if it is JSON, and otherwise its lines, each of which may be."""
    return [text] if _is_json(text) else [line for line in text.split("\n") if line.strip()]


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except ValueError:
        return False
    return True
