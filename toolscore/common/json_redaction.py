"""JSON with the manifest's secrets, and anything that looks like one of our keys, taken out."""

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
_KEY_PREFIX, _ESCAPES = b"ts_", (b"\\u", b"\\/")
_MAX_SCAN_BYTES = 4 * 2**20  # since each match takes memory
_FEW_COMPARISONS = 8192
_decode = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode  # numbers as written
_encode = msgspec.json.Encoder().encode


class JsonRedactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._redact = Redactor(secrets)
        self._needles = [encoded(spelling)[1:-1] for spelling in self._redact.spellings]
        signs = [*self._needles, *_ESCAPES, _KEY_PREFIX]
        # One pass finds them all, where `in` would take one for each.
        self._signs = BytesAhoCorasick(signs, MatchKind.LeftmostFirst, Implementation.DFA)
        # That gives up the GIL, and getting it back costs more than searching a short text.
        self._first_sign = re.compile(b"|".join(map(re.escape, signs))).search
        self._short = _FEW_COMPARISONS // len(signs)

    def text(self, text: str) -> str:
        return _KEY.sub(MASK, self._redact(text))

    def json(self, value: Any) -> bytes:
        """On one line. Unless it holds a secret, it is otherwise the bytes that a server sent."""
        data = encoded(value).replace(b"\n", b" ").replace(b"\r", b" ")
        if len(data) < self._short and not self._first_sign(data):
            return data
        signs = self._signs.find_matches_as_indexes(data) if len(data) < _MAX_SCAN_BYTES else None
        if signs is not None and all(
            data[start:end] == _KEY_PREFIX and not _MAY_BE_KEY.match(data, start) for _, start, end in signs
        ):
            return data
        try:
            # Another program's escapes may spell a secret in a way that ours would not.
            plain = _encode(_decode(data)) if any(each in data for each in _ESCAPES) else data
            if any(needle in plain for needle in self._needles) or _MAY_BE_KEY.search(plain):
                return _encode(self._scrubbed(_decode(data)))
        except (ValueError, RecursionError):
            return self.text(data.decode(errors="replace")).encode()
        return data

    def masked(self, value: Any) -> Any:
        """The value itself, unless it holds a secret."""
        data = self.json(value)
        return value if data.count(_MASK) == encoded(value).count(_MASK) else msgspec.json.decode(data)

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self._scrubbed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(each) for each in value]
        return MASK if isinstance(value, int) and str(value) in self._redact.spellings else value


def encoded(value: Any) -> bytes:
    """Bytes are taken to be JSON already."""
    if isinstance(value, bytes):
        return value
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a character, which only a caller inside this process can pass
        return json.dumps(value, ensure_ascii=False, default=lambda raw: json.loads(bytes(raw))).encode(
            errors="replace"
        )
