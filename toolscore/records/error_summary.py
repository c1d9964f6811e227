"""The one line that is stored as a failed call's `error`."""

import json
import re
from typing import Any

import msgspec

from toolscore.common.json_redaction import encoded
from toolscore.common.text import printable, shorten
from toolscore.protocol.messages import Result, texts_of

MAX_ERROR_LENGTH = 300
_END_LENGTH = 100
_MAX_JSON_LENGTH = 32_000
_MESSAGE_KEYS = ("error", "errors", "message", "errorMessage", "error_message", "error_description", "msg", "detail")
_DETAIL_KEYS = (
    "details",
    "reason",
    "description",
    "title",
    "stderr",
    "body",
    "result",
    "text",
    "statusText",
    "response",
)
_STATUS_KEYS = ("status", "status_code", "statusCode")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(:|$)")
_JOB_END = re.compile(r"\[job \d+: (exit status .*)\]")  # the last line of the `shell` built-in's result
_JOB_NOTE = "What it left running was ended"
_JSON_START = re.compile(r'\{\s*"|\[\s*\{')
# First lines that only announce what follows.
_HEADING = re.compile(r".*:|\W*(Error|Failed)\W*|HTTP \d{3}\b.*|.*\d+ validation errors? for \S+")
_HEADER = re.compile(r"(Location|Link|Retry-After): ")


def error_text(answer: Result, *, raised: bool = False) -> str:
    """All the text of a failed result, or with `raised`, of a JSON-RPC error."""
    if raised:
        data = answer.get("data")
        details = data if isinstance(data, str) else _message_in(data)
        message = str(answer["message"])
        return f"{message}: {details}" if details and details not in message else message
    text = "\n".join(texts_of(answer))
    return text if text or "structuredContent" not in answer else encoded(answer["structuredContent"]).decode()


def error_summary(text: str) -> str | None:
    """The part of an error's text that says most, on one line."""
    line = printable(" ".join(_best_line(text)[:_MAX_JSON_LENGTH].split()))
    if len(line) > MAX_ERROR_LENGTH:  # A chain of errors has its cause at the end.
        return shorten(line, MAX_ERROR_LENGTH - _END_LENGTH) + line[-_END_LENGTH:]
    return line or None


def _best_line(text: str) -> str:
    lines = _lines(text)
    if lines and (job_end := _JOB_END.fullmatch(lines[-1])):
        output = [line for line in lines[:-1] if not line.startswith(_JOB_NOTE)]
        return ": ".join([job_end[1], *output[-1:]])
    if any(line.startswith("Traceback (most recent call last)") or line.endswith("call last):") for line in lines):
        return next((line for line in reversed(lines) if _EXCEPTION.match(line)), lines[-1])
    lines = [line for line in _lines(_with_message_for_json(text)) if not _HEADER.match(line)] or lines
    if len(lines) > 1 and len(lines[0]) < MAX_ERROR_LENGTH and _HEADING.fullmatch(lines[0]):
        return " ".join(lines[: 3 if "validation error" in lines[0] else 2])
    return lines[0] if lines else ""


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _with_message_for_json(text: str) -> str:
    """The first JSON in the text is replaced by its message, or else put on one line."""
    start = _JSON_START.search(text) if len(text) < _MAX_JSON_LENGTH else None
    if start is None:
        return text
    try:
        body, end = json.JSONDecoder().raw_decode(text, start.start())
        message = _message_in(body) or msgspec.json.encode(body).decode()
    except (ValueError, RecursionError):
        return text
    return text[: start.start()] + message + text[end:]


def _message_in(body: Any, depth: int = 5) -> str:
    if depth == 0:
        return ""
    if isinstance(body, list):
        return _message_in(body[0], depth - 1) if body else ""
    if not isinstance(body, dict):
        return body.strip() if isinstance(body, str) else ""
    messages = [message for key in _MESSAGE_KEYS if (message := _message_in(body.get(key), depth - 1))]
    messages = messages or [message for key in _DETAIL_KEYS if (message := _message_in(body.get(key), depth - 1))][:1]
    statuses = [str(body[key]) for key in _STATUS_KEYS if type(body.get(key)) is int]
    if messages and statuses and statuses[0] not in "".join(messages):
        messages.insert(0, statuses[0])
    return ": ".join(dict.fromkeys(messages))
