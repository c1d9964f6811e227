"""A request's body: the arguments that make it up, and their encoding."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from toolscore.common.errors import Failure
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.kinds.openapi.document import ApiDocument, Unconvertible, members
from toolscore.upstream.kinds.openapi.schemas import to_json_schema, without_null
from toolscore.upstream.kinds.openapi.values import form_pairs, is_json, text_of

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
# A file is never given by its path, because the gateway opens no file for a model.
_FILE = {
    "description": 'A file: its text, or an object with "text" or "base64".',
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {name: {"type": "string"} for name in ("text", "base64", "filename", "contentType")},
            "additionalProperties": False,
        },
    ],
}


@dataclass(frozen=True)
class RequestBody:
    """How a tool's arguments become the body of a request."""

    media_type: str
    properties: JsonObject  # what it adds to the tool's arguments
    required: list[str]
    whole: str | None  # the one argument that is the whole body; if None, each argument is one field
    is_required: bool
    files: frozenset[str] = frozenset()
    encodings: Any = None

    def encode(self, arguments: JsonObject) -> JsonObject:
        """The body, as keyword arguments for `httpx2.Request`."""
        fields = {name: value for name, value in arguments.items() if name in self.properties}
        if not fields and (self.whole or not self.is_required):
            return {}
        value = fields[self.whole] if self.whole else fields
        if self.media_type == MULTIPART:
            return {"files": [part for name, each in members(value).items() for part in self._parts(name, each)]}
        media_type = self.media_type
        if media_type == FORM:
            content = "&".join(pair for each in members(value).items() for pair in self._pairs(*each)).encode()
        elif is_json(media_type):
            content = msgspec.json.encode(value)
        else:
            _, content, named = _file("body", value)
            media_type = named if "*" in media_type else media_type
        return {"content": content, "headers": {"content-type": media_type}}

    def _pairs(self, name: str, value: Any) -> list[str]:
        written = members(members(self.encodings).get(name))
        if isinstance(value, dict) and not written.keys() & {"style", "explode"}:
            value = text_of(value)
        style = written.get("style", "form")
        return form_pairs(name, value, style, written.get("explode", style == "form") is True)

    def _parts(self, name: str, value: Any) -> list[tuple[str, tuple[str | None, bytes, str | None]]]:
        values = [each for each in (value if isinstance(value, list) else [value]) if each is not None]
        if name in self.files:
            return [(name, _file(name, each)) for each in values]
        return [
            (name, (None, text_of(each).encode(), "application/json" if isinstance(each, dict | list) else None))
            for each in values
        ]


def read_body(written: JsonObject, document: ApiDocument, taken: set[str]) -> RequestBody:
    """The body that an operation's `requestBody` describes. Its arguments avoid the names in `taken`."""
    content = {name.partition(";")[0].strip().lower(): each for name, each in members(written.get("content")).items()}
    if not content:
        raise Unconvertible("its requestBody names no media type")
    kind = min(content, key=_preference)
    media = members(content[kind])
    schema = without_null(to_json_schema(media.get("schema"), document))
    if kind == "*/*" and schema.get("type") in ("object", "array"):
        kind = "application/json"
    kind = kind.replace("*+json", "json")
    if kind.startswith("multipart/") and kind != MULTIPART:
        raise Unconvertible(f"its body is {kind}")
    fields = members(schema.get("properties"))
    files = frozenset(name for name, each in fields.items() if kind == MULTIPART and _holds_files(each))
    if files:
        fields = {name: _as_files(each) if name in files else each for name, each in fields.items()}
        schema = {**schema, "properties": fields}
    elif not (is_json(kind) or kind in (FORM, MULTIPART)):
        fields = {}
        schema = {"type": "string", "description": f"As {kind}."} if _is_text(kind) else _FILE
    is_required = written.get("required") is True
    encodings = media.get("encoding")
    is_plain = "anyOf" not in schema and schema.get("additionalProperties", False) is False
    if fields and is_plain and all(name not in taken and re.fullmatch(r"[\w.-]{1,64}", name, re.A) for name in fields):
        required = [name for name in schema.get("required", ()) if is_required and name in fields]
        return RequestBody(
            kind, fields, required, whole=None, is_required=is_required, files=files, encodings=encodings
        )
    name = "body"
    while name in taken:
        name = f"request_{name}"
    described = {"description": str(written["description"])} if written.get("description") else {}
    properties = {name: {**described, **schema}}
    required = [name] if is_required else []
    return RequestBody(
        kind, properties, required, whole=name, is_required=is_required, files=files, encodings=encodings
    )


def _preference(media_type: str) -> tuple[bool, ...]:
    """Sorts plain JSON first, then other JSON, then forms, and then the rest."""
    return media_type != "application/json", not is_json(media_type), media_type not in (FORM, MULTIPART)


def _is_text(media_type: str) -> bool:
    return "*" not in media_type and bool(re.search(r"^text/|[/+](xml|yaml|graphql|x-ndjson)$", media_type))


def _holds_files(schema: JsonObject) -> bool:
    schema = without_null(schema)
    if schema.get("type") == "array":
        return _holds_files(schema["items"])
    is_raw = (
        "contentMediaType" in schema and "contentEncoding" not in schema and not is_json(schema["contentMediaType"])
    )
    return is_raw or schema.get("format") == "binary" or not schema.keys() - {"description"}


def _as_files(schema: JsonObject) -> JsonObject:
    one = {**_FILE, "description": f"{schema.get('description', '')} {_FILE['description']}".strip()}
    return {"type": "array", "items": one} if without_null(schema).get("type") == "array" else one


def _file(name: str, given: Any) -> tuple[str, bytes, str]:
    import mimetypes

    file = given if isinstance(given, dict) else {"text": text_of(given)}
    if ("text" in file) == ("base64" in file):
        raise Failure(f'{name} needs either "text" or "base64".')
    try:
        data = (
            file["text"].encode()
            if "text" in file
            else base64.b64decode("".join(file["base64"].split()), validate=True)
        )
    except (binascii.Error, ValueError):
        raise Failure(f'{name}.base64 is not base64. For text, use "text".') from None
    filename = str(file.get("filename") or name)
    media_type = str(file.get("contentType") or mimetypes.guess_type(filename)[0] or "application/octet-stream")
    if not (media_type.isascii() and media_type.isprintable()):
        raise Failure(f'{name}.contentType is not a media type, such as "text/csv".')
    return filename, data, media_type
