"""`File`: a file as a tool's argument or result."""

import base64
import codecs
import errno
import io
import os
import re
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote_to_bytes

from toolscore.authoring.values import ToolError, picture_type
from toolscore.protocol.messages import JsonObject

_FIELDS = {
    "name": "The file's name, such as report.csv. It is not a path.",
    "mime_type": "Such as text/csv. By default it is guessed.",
    "text": "The content, if it is text. Give either this or base64.",
    "base64": "The content in base64, or as a data: URI.",
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
# Python's own table lacks these, or gets them from the machine.
_TYPES_BY_SUFFIX = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".gz": "application/gzip",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".wav": "audio/wav",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}
_TEXT_TYPE = r"(?i)text/|[^;]*[/+-](jsonl?|ndjson|xml|yaml|toml|javascript|sql|sh)\s*(;|$)"
_MAX_NAME_BYTES = 255


class File:
    """A file as an argument or a result, from its bytes, from an open file, or from a path. A `str` is a path.

    `name` never has a folder in it, so `folder / file.name` stays inside `folder`.
    """

    def __init__(
        self,
        data: bytes | bytearray | memoryview | str | os.PathLike[str] | IO[Any],
        name: str | None = None,
        mime_type: str | None = None,
    ) -> None:
        self.data = _read(data)
        path = data if isinstance(data, str | os.PathLike) else getattr(data, "name", None)
        if not name and isinstance(path, str | os.PathLike):
            name = os.fspath(path)
        name = _safe_name(name or "")
        self.mime_type = mime_type or _guess_type(name, self.data)
        self.name = name or f"file{_guess_suffix(self.mime_type)}"

    @property
    def text(self) -> str:
        """The content as text: UTF-8, or UTF-16 if it begins with a byte order mark."""
        is_utf16 = self.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return self.data.decode("utf-16" if is_utf16 else "utf-8-sig")
        except UnicodeDecodeError as error:
            raise ToolError(f"{self.name} is not UTF-8 text: byte {error.start} is invalid.") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.name, self.data))

    def __repr__(self) -> str:
        return f"File({len(self.data)} bytes, name={self.name!r}, mime_type={self.mime_type!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import PydanticCustomError, core_schema

        def validate(value: object) -> File:
            try:
                return value if isinstance(value, File) else _from_json(value)
            except ValueError as error:
                raise PydanticCustomError("file", "{reason}", {"reason": str(error)}) from None

        as_json = core_schema.plain_serializer_function_ser_schema(file_as_json, when_used="json")
        return core_schema.no_info_plain_validator_function(validate, serialization=as_json)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> JsonObject:
        properties = {name: {"type": "string", "description": about} for name, about in _FIELDS.items()}
        return {"type": "object", "properties": properties, "additionalProperties": False}


def file_as_json(file: File) -> JsonObject:
    """The form that an argument has. Either content gives back exactly the same bytes."""
    text = _utf8_text(file.data) if re.match(_TEXT_TYPE, file.mime_type) else None
    content = {"base64": base64.b64encode(file.data).decode()} if text is None else {"text": text}
    return {"name": file.name, "mime_type": file.mime_type, **content}


def _from_json(value: object) -> File:
    """Nothing here opens a path: the tool's process can read files that its caller may not."""
    example = 'a file is an object such as {"name": "a.txt", "text": "..."}, with base64 in place of text for bytes'
    if not isinstance(value, dict):
        raise ValueError(f"{example}. A path or a URL is not opened")
    given = {key: each for key, each in value.items() if each is not None}
    for key, each in given.items():
        if key not in _FIELDS:
            raise ValueError(f"{key} is not a field of a file; {example}")
        if not isinstance(each, str):
            raise ValueError(f"{key} must be a string")
    if "text" not in given and "base64" not in given:
        raise ValueError("the file has no content; give text or base64. A path or a URL is not opened")
    if given.get("text") and given.get("base64"):
        raise ValueError("give either text or base64, not both")
    data, mime_type = _decode(given["base64"]) if given.get("base64") else (given.get("text", "").encode(), None)
    file = File(data, given.get("name"), given.get("mime_type") or mime_type)
    if len(file.name.encode()) > _MAX_NAME_BYTES:
        raise ValueError(f"name is longer than {_MAX_NAME_BYTES} bytes")
    return file


def _decode(encoded: str) -> tuple[bytes, str | None]:
    """The bytes, and their type if a data: URI gives one."""
    mime_type = None
    if uri := re.match(r"(?is)\s*data:([^,]*),(.*)", encoded):
        mime_type, *parameters = uri[1].lower().split(";")
        if "base64" not in parameters:
            return unquote_to_bytes(uri[2]), mime_type
        encoded = unquote_to_bytes(uri[2]).decode("latin-1")
    digits = "".join(encoded.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars="-_", validate=True), mime_type
    except ValueError:
        raise ValueError("base64 is not valid base64. If the content is plain text, give it as text") from None


def _read(source: object) -> bytes:
    if isinstance(source, str | os.PathLike):
        return _read_path(source)
    if isinstance(source, io.BytesIO | io.StringIO):
        source = source.getvalue()  # one that was just written stands at its end
    elif callable(read := getattr(source, "read", None)):
        if callable(seekable := getattr(source, "seekable", None)) and seekable():
            source.seek(0)  # type: ignore[attr-defined]
        source = read()
    if isinstance(source, str):
        return source.encode()
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    raise TypeError(f"File takes bytes, a path or an open file, not {type(source).__name__}.")


def _read_path(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        if not isinstance(path, str) or error.errno not in (errno.ENOENT, errno.ENAMETOOLONG, errno.EINVAL):
            raise
        advice = "File takes a str as a path; for text, pass text.encode()"
        raise FileNotFoundError(f"There is no file {path[:200]!r}. {advice}.") from None


def _safe_name(name: str) -> str:
    last = re.split(r"[/\\]", name)[-1]
    last = re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "_", last).strip()
    return last if last.strip(".") else ""


def _guess_type(name: str, data: bytes) -> str:
    import mimetypes

    suffix = Path(name).suffix.lower()
    if known := _TYPES_BY_SUFFIX.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0]:
        return known
    if data.startswith(b"%PDF-"):
        return "application/pdf"
    if _utf8_text(data) is not None:
        return "text/plain"
    return picture_type(data) or "application/octet-stream"


def _guess_suffix(mime_type: str) -> str:
    import mimetypes

    bare = mime_type.partition(";")[0].strip().lower()
    ours = (suffix for suffix, each in _TYPES_BY_SUFFIX.items() if each == bare)
    return next(ours, None) or mimetypes.guess_extension(bare) or ""


def _utf8_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None
