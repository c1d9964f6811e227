"""Making a conversation fit a model's context window."""

import json

from toolscore.protocol.messages import JsonObject

BYTES_PER_TOKEN = 3  # a cautious estimate, which needs no model's tokenizer
MIN_OBSERVATION_LENGTH = 300  # characters
_OPENING_MESSAGES = 2  # the instructions and the task, which are always kept


def estimate_tokens(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace")) // BYTES_PER_TOKEN


def head_and_tail(text: str, length: int) -> str:
    """Shorten the text to about this length, by leaving out its middle."""
    if len(text) <= length + 50:
        return text
    tail_length = length // 3
    return f"{text[: length - tail_length]}\n[{len(text) - length:,} characters left out]\n{text[-tail_length:]}"


def fit_messages(messages: list[JsonObject], tokens: int) -> list[JsonObject]:
    """Tool results are shortened, the oldest first. If that is not enough, the oldest turns are left out."""
    kept = list(messages)
    excess = estimate_tokens(messages) - tokens
    for index, message in enumerate(kept):
        if excess > 0 and message["role"] == "tool":
            text = message["content"]
            size = estimate_tokens(text)
            length_that_fits = len(text) * (size - excess) // (size + 1) - 100
            shortened = head_and_tail(text, max(length_that_fits, MIN_OBSERVATION_LENGTH))
            kept[index] = {**message, "content": shortened}
            excess -= size - estimate_tokens(shortened)
    while excess > 0:
        turn_starts = [index for index, message in enumerate(kept) if message["role"] == "assistant"]
        if len(turn_starts) < 2:
            break
        oldest_turn = slice(_OPENING_MESSAGES, turn_starts[1])
        excess -= estimate_tokens(kept[oldest_turn])
        del kept[oldest_turn]
    return kept
