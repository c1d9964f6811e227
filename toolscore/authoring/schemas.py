"""JSON Schemas from types, in the flat, fully typed form that every client and model API accepts."""

import sys
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from toolscore.protocol.messages import JsonObject
from toolscore.protocol.subschemas import rewrite

if sys.version_info < (3, 12):
    # Here pydantic refuses `typing.TypedDict`, which cannot tell it about generic or inherited
    # configuration. Tools use neither, and their authors should not need `typing_extensions`.
    from pydantic._internal import _generate_schema

    _generate_schema._SUPPORTS_TYPEDDICT = True

_PORTABLE_FORMATS = frozenset({"date", "date-time", "time", "duration", "uri", "ipv4", "ipv6"})
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPING_KEYWORDS = frozenset({"type", "anyOf", "oneOf", "allOf", "$ref"})
_ANY_VALUE = [{"type": name} for name in ("string", "number", "boolean", "object", "null")]


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def schema_of(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> JsonObject:
    return flattened(adapter.json_schema(mode=mode, schema_generator=_Generator), mode)


def flattened(given: JsonObject, mode: Literal["validation", "serialization"] = "validation") -> JsonObject:
    schema = dict(given)
    definitions = schema.pop("$defs", {})
    recursive: set[str] = set()
    flat = _inline(schema, definitions, (), recursive)
    kept: JsonObject = {}
    while missing := sorted(recursive - kept.keys()):
        kept[missing[0]] = _inline(definitions[missing[0]], definitions, (missing[0],), recursive)
    return rewrite({**flat, "$defs": kept} if kept else flat, _portable if mode == "validation" else _untitled)


def _inline(schema: JsonObject, definitions: JsonObject, inside: tuple[str, ...], recursive: set[str]) -> JsonObject:
    def resolve(node: JsonObject) -> JsonObject:
        name = str(node.get("$ref", "")).removeprefix("#/$defs/")
        if name not in definitions:
            return node
        if name in inside:
            recursive.add(name)
            return node
        beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        return {**_inline(definitions[name], definitions, (*inside, name), recursive), **beside}

    return rewrite(schema, resolve)


def _untitled(node: JsonObject) -> JsonObject:
    """Titles repeat the names, and a discriminator points into the definitions that were inlined."""
    return {keyword: value for keyword, value in node.items() if keyword not in ("title", "discriminator")}


def _portable(node: JsonObject) -> JsonObject:
    node = _untitled(node)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "anyOf" in node:
        options = map(_typed, node["anyOf"])
        node["anyOf"] = _distinct([each for option in options for each in option.get("anyOf", [option])])
    if node.get("format") not in _PORTABLE_FORMATS:
        node.pop("format", None)
    if "prefixItems" in node and "items" not in node:
        kinds = _distinct(node["prefixItems"])
        node["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    if node.get("type") == "array":
        node.setdefault("items", {})
    if "properties" in node:
        node["properties"] = {name: _typed(child) for name, child in node["properties"].items()}
    return node


def _distinct(schemas: list[JsonObject]) -> list[JsonObject]:
    return [each for index, each in enumerate(schemas) if each not in schemas[:index]]


def _typed(node: JsonObject) -> JsonObject:
    if _TYPING_KEYWORDS & node.keys():
        return node
    if "enum" not in node:
        return {**node, "anyOf": [*_ANY_VALUE, {"type": "array", "items": {}}]}
    by_type: dict[str, list[object]] = {}
    for value in node["enum"]:
        by_type.setdefault(_JSON_TYPES.get(type(value), "null"), []).append(value)
    rest = {keyword: value for keyword, value in node.items() if keyword != "enum"}
    return {**rest, "anyOf": [{"type": name, "enum": values} for name, values in by_type.items()]}
