"""What a tool returned, as an MCP result."""

import base64
import inspect
import types
import typing
from typing import Any

import msgspec
import pydantic_core
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from toolscore.authoring.schemas import schema_of
from toolscore.authoring.values import Image, ToolError
from toolscore.protocol.messages import JsonObject, Result


def jsonable(value: object) -> Any:
    if isinstance(value, str):
        return _valid_text(value)
    return pydantic_core.to_jsonable_python(value, fallback=_foreign, inf_nan_mode="null", bytes_mode="base64")


def _foreign(value: object) -> object:
    """Arrays and their scalars know how to become lists and numbers; anything else is shown as text."""
    as_list = getattr(value, "tolist", None)
    return as_list() if callable(as_list) else _valid_text(str(value))


def _valid_text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


class ResultShape:
    """A function's return annotation: its output schema, if it has one, and how values are fitted to it."""

    def __init__(self, annotation: Any) -> None:
        self.schema: JsonObject | None = None
        self._adapter: TypeAdapter[Any] | None = None
        self._wrapped = False
        if annotation in (inspect.Signature.empty, Any, None, type(None)) or _is_content(annotation):
            return
        try:
            adapter = TypeAdapter(annotation)
            schema = schema_of(adapter, "serialization")
        except PydanticUserError:
            return  # not a JSON type: its values are shown as text
        self._adapter, self.schema = adapter, schema
        if schema.get("type") != "object":  # handshake-era clients take only objects
            self._wrapped = True
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            self.schema = {
                "type": "object",
                "properties": {"result": schema},
                "required": ["result"],
                **shared,
            }

    def render(self, value: object) -> Result:
        if self._adapter is not None:
            data = self._checked(self._adapter, value)
            return {
                "content": [_block(data)],
                "structuredContent": {"result": data} if self._wrapped else data,
            }
        if isinstance(value, list | tuple) and any(isinstance(each, Image) for each in value):
            return {"content": [_block(each) for each in value]}
        if value is None or isinstance(value, str | Image):
            return {"content": [_block("Done." if value is None else value)]}
        data = jsonable(value)
        return {"content": [_block(data)], **({"structuredContent": data} if isinstance(data, dict) else {})}

    @staticmethod
    def _checked(adapter: TypeAdapter[Any], value: object) -> Any:
        try:
            valid = adapter.validate_python(value, by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f" at {part}" for part in first["loc"][-1:])
            raise ToolError(
                f"The tool ran, but what it returned does not match its return annotation{where}: "
                f"{first['msg']}. This is a bug in the tool."
            ) from None
        return adapter.dump_python(valid, mode="json", by_alias=True, fallback=_foreign)


def _is_content(annotation: Any) -> bool:
    """Text and pictures are the content itself; structuring them would only send them twice."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _is_content(arguments[0])
    if origin in (typing.Union, types.UnionType) and set(arguments) == {str, type(None)}:
        return True
    return annotation in (str, bytes) or _mentions_image(annotation)


def _mentions_image(annotation: Any) -> bool:
    return annotation is Image or any(map(_mentions_image, typing.get_args(annotation)))


def _block(value: object) -> JsonObject:
    if isinstance(value, Image):
        return {"type": "image", "data": base64.b64encode(value.data).decode(), "mimeType": value.mime_type}
    data = jsonable(value)
    return {"type": "text", "text": data if isinstance(data, str) else msgspec.json.encode(data).decode()}
