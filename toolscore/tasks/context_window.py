"""Making a conversation fit a model's context."""

import json

from toolscore.protocol.messages import JsonObject

BYTES_PER_TOKEN = 3  # on the safe side, without any one model's tokenizer
MIN_OBSERVATION_LENGTH = 300  # characters of an old observation
_OPENING = 2  # the instructions and the task, which always stay


def estimate_tokens(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace")) // BYTES_PER_TOKEN


def head_and_tail(text: str, length: int) -> str:
    if len(text) <= length + 50:
        return text
    return f"{text[: length - length // 3]}\n[{len(text) - length:,} characters left out]\n{text[-(length // 3) :]}"


def fit_messages(messages: list[JsonObject], tokens: int) -> list[JsonObject]:
    """Observations are shortened, the oldest first. If that is not enough, the oldest turns are left out."""
    kept, excess = list(messages), estimate_tokens(messages) - tokens
    for index, message in enumerate(kept):
        if excess > 0 and message["role"] == "tool":
            size = estimate_tokens(text := message["content"])
            kept[index] = {
                **message,
                "content": head_and_tail(
                    text, max(len(text) * (size - excess) // (size + 1) - 100, MIN_OBSERVATION_LENGTH)
                ),
            }
            excess -= size - estimate_tokens(kept[index]["content"])
    while excess > 0 and len(turns := [index for index, each in enumerate(kept) if each["role"] == "assistant"]) > 1:
        excess -= estimate_tokens(kept[_OPENING : turns[1]])
        del kept[_OPENING : turns[1]]
    return kept
