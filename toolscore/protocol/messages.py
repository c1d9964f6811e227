"""JSON-RPC messages.

A result is decoded one level deep: its fields stay the bytes they came in as (`Raw`) and are copied
out again untouched. Parameters are decoded whole, so a server gets a fresh encoding of exactly the
value that was checked.
"""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec
from msgspec import UNSET, Raw, UnsetType

from toolscore.protocol import limits

JsonObject: TypeAlias = dict[str, Any]
Result: TypeAlias = dict[str, Any]  # any value may be Raw: read it with `field`
RequestId: TypeAlias = int | str
Encoder: TypeAlias = Callable[[Any], bytes]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042

# Our own, outside the range that JSON-RPC reserves.
SERVER_UNAVAILABLE = -31000
LIMIT_EXCEEDED = -31001
UNANSWERED = -31002
REFUSED = -31003


class RpcError(Exception):
    """A JSON-RPC error, whether a peer sent it or we are going to."""

    def __init__(self, code: int, message: str, data: Any = UNSET) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    @classmethod
    def from_wire(cls, error: JsonObject) -> "RpcError":
        code = error.get("code")
        message = str(error.get("message", "The peer gave no reason."))
        return cls(code if isinstance(code, int) else INTERNAL_ERROR, message, error.get("data", UNSET))

    def to_wire(self) -> JsonObject:
        error = {"code": self.code, "message": self.message}
        return error if self.data is UNSET else {**error, "data": self.data}


class MalformedMessage(RpcError):
    """A message that cannot be used, with its id if that much could be read."""

    def __init__(self, code: int, message: str, request_id: RequestId | None = None) -> None:
        super().__init__(code, message)
        self.request_id = request_id


def unknown_method(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}")


class Message(msgspec.Struct):
    """A JSON-RPC request, notification or response."""

    jsonrpc: str = ""
    id: RequestId | UnsetType | None = UNSET
    method: str | None = None
    params: JsonObject | None = None
    result: dict[str, Raw] | None = None
    error: JsonObject | None = None

    @property
    def request_id(self) -> RequestId | None:
        return None if self.id is UNSET else self.id


_SMALL_VALUE_PARTS, _CHARACTERS_PER_PART = 1000, 256
_decode = msgspec.json.Decoder(Message).decode
_encode = msgspec.json.Encoder().encode
_ESCAPE = re.compile(rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[^"\\]{0,100}")'
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_LEADING_ID = re.compile(rb'\s*\{\s*(?:(?:%b|"method"\s*:\s*"[^"]*")\s*,\s*)*%b' % (_VERSION, _ID))
_TRAILING_ID = re.compile(rb"%b\s*(?:,\s*%b\s*)?\}\s*$" % (_ID, _VERSION))


def decode(frame: bytes) -> Message:
    try:
        if not frame.isascii():
            frame.decode()  # Raw fields are not checked, and bad bytes would break the next reader
        message = _decode(frame)
    except (ValueError, msgspec.DecodeError, RecursionError):
        message = _decode_leniently(frame)
    if message.jsonrpc != "2.0":
        raise MalformedMessage(INVALID_REQUEST, 'Invalid request: "jsonrpc" must be "2.0".', message.request_id)
    if message.method is None:
        if message.result is None and message.error is None:
            raise MalformedMessage(INVALID_REQUEST, 'Invalid request: "method" is missing.', message.request_id)
    elif message.id is None:
        raise MalformedMessage(INVALID_REQUEST, 'Invalid request: "id" must be a string or an integer.')
    elif _may_nest_too_deep(frame) and nests_too_deep(message.params or {}):
        raise _too_deep(message.request_id)
    return message


def _decode_leniently(frame: bytes) -> Message:
    """Accept text that is not valid Unicode, as when JavaScript cuts a string inside an emoji."""
    frame = frame.decode("utf-8-sig", errors="replace").encode()
    frame = _ESCAPE.sub(lambda match: rb"\ufffd" if match["lone"] else match[0], frame)
    try:
        return _decode(frame)
    except RecursionError:
        raise _too_deep(guess_id(frame, frame)) from None
    except msgspec.DecodeError as error:
        reason = str(error)
    try:
        msgspec.json.decode(frame, type=Raw)
    except msgspec.DecodeError as error:
        raise MalformedMessage(PARSE_ERROR, f"Parse error: {error}") from None
    except RecursionError:
        raise _too_deep(None) from None
    raise MalformedMessage(INVALID_REQUEST, f"Invalid request: {reason}", _read_id(frame))


def _read_id(frame: bytes) -> RequestId | None:
    try:
        fields = msgspec.json.decode(frame, type=dict[str, Raw])
        found: RequestId = msgspec.json.decode(fields["id"], type=int | str)
    except (msgspec.DecodeError, KeyError):
        return None
    return found


def guess_id(head: bytes, tail: bytes) -> RequestId | None:
    """The id of a message too large or too broken to decode, if it stands at either end."""
    match = _LEADING_ID.match(head[:300]) or _TRAILING_ID.search(tail[-300:])
    try:
        found: RequestId | None = json.loads(match[1]) if match else None
    except ValueError:
        return None
    return found


def _may_nest_too_deep(frame: bytes) -> bool:
    """Counting brackets is the quicker test only in a short frame."""
    return len(frame) > 2048 or frame.count(b"{") + frame.count(b"[") > limits.NESTING_DEPTH


def nests_too_deep(value: JsonObject | list[Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(limits.NESTING_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def is_large(value: object) -> bool:
    """Whether Python code would take more than about a millisecond to go through a JSON value. This takes far less."""
    waiting, room = [value], _SMALL_VALUE_PARTS
    while waiting and room >= 0:
        node = waiting.pop()
        if isinstance(node, str):
            room -= len(node) // _CHARACTERS_PER_PART
        elif isinstance(node, dict | list) and (room := room - len(node)) >= 0:
            waiting += [*node, *node.values()] if isinstance(node, dict) else node
    return room < 0


def _too_deep(request_id: RequestId | None) -> MalformedMessage:
    reason = f"The message nests deeper than {limits.NESTING_DEPTH} levels. Send a flatter value."
    return MalformedMessage(INVALID_REQUEST, reason, request_id)


def is_batch(frame: bytes) -> bool:
    return frame[:1] != b"{" and frame.lstrip()[:1] == b"["


def split_batch(frame: bytes) -> list[bytes]:
    try:
        parts = msgspec.json.decode(frame, type=list[Raw])
    except RecursionError:
        raise _too_deep(None) from None
    except msgspec.DecodeError as error:
        raise MalformedMessage(PARSE_ERROR, f"Parse error: {error}") from None
    if not 0 < len(parts) <= limits.BATCH_MESSAGES:
        raise MalformedMessage(INVALID_REQUEST, f"A batch holds from 1 to {limits.BATCH_MESSAGES} messages.")
    return [bytes(part) for part in parts]


def field(result: Result, name: str) -> Any:
    """One field of a result, decoded if it is still raw bytes."""
    value = result.get(name)
    return msgspec.json.decode(value) if isinstance(value, Raw) else value


def plain(result: Result) -> JsonObject:
    """The result with every field decoded."""
    return {name: field(result, name) for name in result}


def texts_of(result: Result) -> list[str]:
    """The texts in a tool's result. A result of an unexpected shape has none."""
    try:
        blocks = field(result, "content")
    except (ValueError, RecursionError):
        return []
    if not isinstance(blocks, list):
        return []
    return [text for text in map(text_in, blocks) if text is not None]


def readable(result: Result, note: str = "") -> str:
    """A tool's result as plain text. Each block that is not text becomes a short description in brackets."""

    def line(block: JsonObject) -> str:
        inner = block["resource"] if isinstance(block.get("resource"), dict) else block
        what = inner.get("uri") or inner.get("mimeType") or "no text"
        return text if (text := text_in(block)) is not None else f"[{block.get('type')}: {what}{note}]"

    blocks = field(result, "content")
    lines = [line(each) for each in blocks if isinstance(each, dict)] if isinstance(blocks, list) else []
    if not any(lines) and "structuredContent" in result:
        return _encode(result["structuredContent"]).decode()
    return "\n".join(lines)


def text_in(block: object) -> str | None:
    inner = block.get("resource", block) if isinstance(block, dict) else None
    text = inner.get("text") if isinstance(inner, dict) else None
    return text if isinstance(text, str) else None


def encode_request(request_id: RequestId, method: str, params: JsonObject, encode: Encoder = _encode) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def encode_notification(method: str, params: JsonObject | None = None) -> bytes:
    message: JsonObject = {"jsonrpc": "2.0", "method": method}
    return _encode({**message, "params": params} if params else message)


def encode_result(request_id: RequestId, result: Result, encode: Encoder = _encode) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def encode_error(request_id: RequestId | None, error: RpcError) -> bytes:
    return _encode({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})


def structured(value: JsonObject) -> Result:
    return {"content": [{"type": "text", "text": msgspec.json.encode(value).decode()}], "structuredContent": value}


def tool_failure(text: str) -> Result:
    """A failure that the model reads, as opposed to an error that its client handles."""
    return {"content": [{"type": "text", "text": text}], "isError": True}
