"""Estimating how many tokens a model spends on reading something."""

from typing import Any

import msgspec

from toolscore.common.json_redaction import encoded
from toolscore.protocol.messages import Result

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1500  # for a picture or a sound, whose Base64 a model never reads
_MIN_MEDIA_BYTES = 1000
_ABSENT = msgspec.Raw()


class _Resource(msgspec.Struct):
    blob: msgspec.Raw = _ABSENT


class _Block(msgspec.Struct):
    data: msgspec.Raw = _ABSENT
    resource: _Resource = msgspec.field(default_factory=_Resource)


_decode_blocks = msgspec.json.Decoder(list[_Block]).decode  # which copies nothing


def tokens_in(value: Any) -> int:
    return len(_as_json(value)) // BYTES_PER_TOKEN


def result_tokens(result: Result) -> int:
    """A client shows its model the content or the structured content, so the larger of them counts."""
    content = _as_json(result.get("content"))
    tokens = len(content) // BYTES_PER_TOKEN
    if tokens > MEDIA_TOKENS:
        tokens += sum(MEDIA_TOKENS - size // BYTES_PER_TOKEN for size in _media_sizes(content))
    return max(tokens, tokens_in(result["structuredContent"])) if "structuredContent" in result else tokens


def _media_sizes(content: bytes | msgspec.Raw) -> list[int]:
    try:
        blocks = _decode_blocks(content)
    except msgspec.DecodeError:  # it is not a list of blocks
        return []
    sizes = (len(block.data) or len(block.resource.blob) for block in blocks)
    return [size for size in sizes if size >= _MIN_MEDIA_BYTES]


def _as_json(value: Any) -> bytes | msgspec.Raw:
    return value if type(value) is msgspec.Raw else encoded(value)
