"""Recognizing a failure in a result whose `isError` is not set.

Such a result is a failure only if it is a report of one as a whole: its first line says so, or it is a JSON object
that holds an error and no data. `may_report_failure` runs on every call, and spares most results the rest.
"""

import re
import string
from contextlib import suppress
from typing import Any

import msgspec

from toolscore.common.json_redaction import encoded
from toolscore.gateway.outcomes import failure_rules as rules
from toolscore.gateway.outcomes.arguments import quotes_argument, values_in
from toolscore.protocol.messages import JsonObject, Result, field

MAX_BYTES = 32_000  # a longer result is data, and is never decoded
_SCANNED_BYTES = 200
_MAX_LINE = 300
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode()))
_TO_WORDS = bytes.maketrans(
    string.ascii_uppercase.encode() + _NOT_LETTERS, string.ascii_lowercase.encode() + b" " * len(_NOT_LETTERS)
)
_WARNING_WORDS = frozenset(word.encode() for word in rules.WARNING_WORDS)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+")
_DECORATION = re.compile(r"^(?:[\s#*\"⚠️🚨❗]|```\w*|<[\w-]+>)+|\*\*")


def may_report_failure(result: Result) -> bool:
    """A quick test of the result's bytes. If it is false, the result is a success and is not decoded."""
    content = result.get("content", b"")
    if type(content) is not msgspec.Raw:
        content = encoded(content)
    if len(content) <= len(b"[]"):
        content = result.get("structuredContent", b"")
        return isinstance(content, dict) or (isinstance(content, msgspec.Raw) and len(content) <= MAX_BYTES)
    if len(content) > MAX_BYTES:
        return False
    data = bytes(content)
    start = data[:_SCANNED_BYTES]
    if not start.isascii() or start.find(b"\\u") >= 0 or data.find(b"rror", 0, 2000) >= 0:
        return True
    return not _WARNING_WORDS.isdisjoint(start.replace(b"\\n", b" ").translate(_TO_WORDS).split())


def reported_failure(result: Result, tool_name: str, arguments: JsonObject) -> str | None:
    """The result's text, if it reports that this call failed."""
    texts = _message_in(result)
    if not texts:
        return None
    text, ending = texts[0], texts[-1][-40:].lower()
    if any(map(rules.COMMAND_ARGUMENT.search, arguments)) and rules.BAD_EXIT_STATUS.search(ending):
        return "\n".join(texts)
    if not _is_report(text, arguments):
        return None
    if any(isinstance(value, str) and text.strip() in value for value in values_in(arguments)):
        return None  # the caller's own text, given back
    name = _WORD_START.sub(" ", tool_name).lower()
    if rules.CHECKING_TOOL.search(name) and rules.VERDICT.search(text[:_MAX_LINE].lower()):
        return None
    if _relays_content(name, arguments) and not _is_about_reading(text, arguments):
        return None
    return text


def _message_in(result: Result) -> list[str]:
    """The texts of a result that could be one message. More blocks, or other kinds of block, are data."""
    try:
        blocks = field(result, "content")
    except (ValueError, RecursionError):
        return []
    if not blocks and "structuredContent" in result:
        return [encoded(result["structuredContent"]).decode()]
    if not isinstance(blocks, list) or not 0 < len(blocks) <= 2:
        return []
    texts = [block["text"] for block in blocks if isinstance(block, dict) and isinstance(block.get("text"), str)]
    return texts if len(texts) == len(blocks) else []


def _is_report(text: str, arguments: JsonObject) -> bool:
    text = _DECORATION.sub("", text[:_MAX_LINE]) + text[_MAX_LINE:]
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            body = msgspec.json.decode(text.rstrip("`\n"))
            return _is_error_object(body, arguments) if isinstance(body, dict) else _is_error_list(body, arguments)
    line, _, rest = text[:_MAX_LINE].lower().partition("\n")
    if rules.NO_FAILURE.match(line):
        return False
    is_short = len(text) < _MAX_LINE and rest.strip().count("\n") <= 1
    return bool(rules.FAILURE_OPENING.match(line) or (is_short and rules.SHORT_REFUSAL.match(line)))


def _is_error_object(body: JsonObject, arguments: JsonObject) -> bool:
    """An object that describes something else that failed, such as a job or a log's entry, is not one."""
    fields = {_WORD_START.sub("", key).lower(): value for key, value in body.items()}
    given = values_in(arguments)
    others = {key: value for key, value in fields.items() if key not in rules.ERROR_KEYS and value}
    data = {key for key, value in others.items() if value not in given}
    status = fields.get("status", fields.get("statuscode", fields.get("code")))
    if not data.isdisjoint(rules.RECORD_KEYS) or fields.get("success") is True or fields.get("ok") is True:
        return False
    if _is_failed_exchange(fields):
        return True
    if fields.get("success") is False or fields.get("ok") is False or fields.get("iserror") is True:
        return True
    if isinstance(status, str) and "message" in fields and rules.REFUSING_STATUS.search(status.lower()):
        return True
    is_mostly_data = len(data) > 2 and next(iter(fields)) != "error"
    if is_mostly_data or not data.isdisjoint(rules.PAYLOAD_KEYS):
        return list(fields) == ["result"] and _holds_report(fields["result"], arguments)  # as SDKs wrap a value
    if str(status).lower() in ("failed", "failure"):
        return not any(key.endswith("id") for key in others)
    if str(status).lower() in ("error", "fail") or (type(status) is int and 400 <= status < 600):
        return True
    if any(_is_error(fields.get(key)) for key in ("error", "errors", "errormessage", "errmsg", "exception")):
        return str(status).lower() not in ("ok", "success", "completed")
    return not data and any(_holds_report(fields.get(key), arguments) for key in ("message", "msg", "detail"))


def _is_failed_exchange(fields: JsonObject) -> bool:
    """A tool that makes an HTTP request may return the request and the response, whatever the status."""
    response = fields.get("response")
    if not isinstance(response, dict):
        return False
    statuses = (response.get(key) for key in ("status", "statusCode", "status_code"))
    return any(type(status) is int and 400 <= status < 600 for status in statuses)


def _is_error_list(body: list[Any], arguments: JsonObject) -> bool:
    """Some tools that return a list put their error in one. A row that the caller selected looks the same."""
    has_only_error = len(body) == 1 and isinstance(body[0], dict) and list(body[0]) == ["error"]
    selects_rows = any(rules.ROW_QUERY.search(str(value)[:_MAX_LINE].lower()) for value in values_in(arguments))
    return has_only_error and not selects_rows and _is_error(body[0]["error"])


def _is_error(value: Any) -> bool:
    """A number is a count or a measurement."""
    return value is True or (isinstance(value, str | dict | list) and bool(value) and value not in ("none", "ok"))


def _holds_report(value: Any, arguments: JsonObject) -> bool:
    if isinstance(value, dict):
        return _is_error_object(value, arguments)
    return isinstance(value, str) and _is_report(value, arguments)


def _relays_content(name: str, arguments: JsonObject) -> bool:
    """Whether the tool returns what someone else wrote, such as a file, a page, a log or a command's output."""
    return bool(rules.LOG_TOOL.search(name)) or any(
        tool.search(name) and any(source.search(key.lower()) for key in arguments)
        for tool, source in rules.RELAYING_TOOLS
    )


def _is_about_reading(text: str, arguments: JsonObject) -> bool:
    """Whether such a tool's error is about this call, and is not just what the file or page says."""
    if text.endswith("\n"):  # as files and output do, and messages seldom
        return False
    start = text[: 2 * _MAX_LINE]
    sources = {
        key: value
        for key, value in arguments.items()
        if isinstance(value, str) and not rules.SEARCH_ARGUMENT.search(key.lower())
        if value.rpartition("/")[2].lower() not in rules.WARNING_WORDS
    }
    if quotes_argument(start, sources):
        return True
    is_fetch = any(str(value).startswith(("http://", "https://")) for value in arguments.values())
    if is_fetch and not text.startswith("{") and rules.FETCH_FAILED.search(start.lower()):
        return True
    return bool(rules.READING_FAILED.search(start.lower())) and not rules.OTHER_FILE.search(start.lower())
