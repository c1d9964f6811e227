"""Estimating how many tokens a model spends on reading something."""

import re
from typing import Any

import msgspec

from toolscore.common.json_redaction import encoded
from toolscore.protocol.messages import Result

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1500  # for a picture or a sound, whose Base64 a model never reads
_MEDIA = re.compile(rb'"(?:data|blob)": ?"([A-Za-z0-9+/]{1000})')


def tokens_in(value: Any) -> int:
    return len(encoded(value)) // BYTES_PER_TOKEN


def result_tokens(result: Result) -> int:
    """A client shows its model the content or the structured content, so the larger of them counts."""
    content = result.get("content")
    data = content if isinstance(content, msgspec.Raw) else encoded(content)
    tokens = len(data) // BYTES_PER_TOKEN
    if tokens > MEDIA_TOKENS:
        data = bytes(data)
        for media in _MEDIA.finditer(data):
            tokens += MEDIA_TOKENS - (data.index(b'"', media.end()) - media.start(1)) // BYTES_PER_TOKEN
    return max(tokens, tokens_in(result["structuredContent"])) if "structuredContent" in result else tokens
