"""Masking secrets in JSON."""

import json
import re
from collections.abc import Iterable
from typing import Any

import msgspec
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from toolscore.common.redaction import MASK, Redactor

_MASK = MASK.encode()
_KEY = re.compile(r"(?<![A-Za-z])ts_[A-Za-z0-9_-]{43}(?![A-Za-z0-9_-])|(?<=\\n)ts_[A-Za-z0-9_-]{43}")
_MAY_BE_KEY = re.compile(rb"ts_[A-Za-z0-9_-]{43}")
_KEY_PREFIX = b"ts_"
_ESCAPES = (b"\\u", b"\\/")
_SCAN_BYTES = 4 * 2**20  # Each match takes memory, so longer data is scanned in parts.
_FEW_COMPARISONS = 8192
_decode = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode  # numbers as written
_encode = msgspec.json.Encoder().encode


class JsonRedactor:
    """Masks the given secrets, and anything that looks like a ToolScore key, in JSON values and in text."""

    def __init__(self, secrets: Iterable[str] = (), *, is_compact: bool = False) -> None:
        """`is_compact` makes it a little slower, and far smaller and quicker to build."""
        self._redact = Redactor(secrets)
        self._needles = [encoded(spelling)[1:-1] for spelling in self._redact.spellings]
        markers = [*self._needles, *_ESCAPES, _KEY_PREFIX]
        # One pass finds them all, where `in` would take one for each.
        implementation = Implementation.ContiguousNFA if is_compact else Implementation.DFA
        self._markers = BytesAhoCorasick(markers, MatchKind.LeftmostFirst, implementation)
        # That search gives up the GIL, and getting it back costs more than searching a short text.
        self._first_marker = re.compile(b"|".join(map(re.escape, markers))).search
        self._longest_marker = max(map(len, markers))
        self._short_length = _FEW_COMPARISONS // len(markers)

    def text(self, text: str) -> str:
        return _KEY.sub(MASK, self._redact(text))

    def json(self, value: Any) -> bytes:
        """Encode `value` on one line. Unless it holds a secret, JSON that a server sent keeps its other bytes."""
        data = encoded(value).replace(b"\n", b" ").replace(b"\r", b" ")
        if len(data) < self._short_length and not self._first_marker(data):
            return data
        if all(self._is_clean(data, offset) for offset in range(0, len(data), _SCAN_BYTES)):
            return data
        try:
            # Another program's escapes may spell a secret in a way that ours would not.
            plain = _encode(_decode(data)) if any(each in data for each in _ESCAPES) else data
            if any(needle in plain for needle in self._needles) or _MAY_BE_KEY.search(plain):
                return _encode(self._redacted(_decode(data)))
        except (ValueError, RecursionError):
            return self.text(data.decode(errors="replace")).encode()
        return data

    def masked(self, value: Any) -> Any:
        """A copy of `value` with its secrets masked, or `value` itself if it holds none."""
        data = self.json(value)
        return value if data.count(_MASK) == encoded(value).count(_MASK) else msgspec.json.decode(data)

    def _is_clean(self, data: bytes, offset: int) -> bool:
        """Whether no secret and no escape begins in the `_SCAN_BYTES` from this offset."""
        part = data[offset : offset + _SCAN_BYTES + self._longest_marker]
        return all(
            part[start:end] == _KEY_PREFIX and not _MAY_BE_KEY.match(data, offset + start)
            for _, start, end in self._markers.find_matches_as_indexes(part)
        )

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self._redacted(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._redacted(each) for each in value]
        return MASK if isinstance(value, int) and str(value) in self._redact.spellings else value


def encoded(value: Any) -> bytes:
    """Encode `value` as JSON. Bytes are taken to be JSON already."""
    if isinstance(value, bytes):
        return value
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a character, which only a caller inside this process can pass
        return json.dumps(value, ensure_ascii=False, default=lambda raw: json.loads(bytes(raw))).encode(
            errors="replace"
        )
