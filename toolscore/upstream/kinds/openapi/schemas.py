"""A request's OpenAPI schema as a self-contained JSON Schema.

Published APIs have types that contain themselves, and types that reach thousands of others. There a reference becomes
"any value of this type". That only ever loosens a schema, and the API still checks what it gets.
"""

from typing import Any

from toolscore.protocol.messages import JsonObject
from toolscore.upstream.kinds.openapi.document import ApiDocument, Unconvertible, items, members

DEPTHS = (8, 4, 2, 1, 0)  # how deeply references are followed; each is tried until the schema is small enough
MAX_NODES = 1000
_KEPT = frozenset(
    """
    type description default enum const format pattern required minimum maximum exclusiveMinimum exclusiveMaximum
    multipleOf minLength maxLength minItems maxItems uniqueItems minProperties maxProperties deprecated
    contentMediaType contentEncoding
    """.split()  # noqa: SIM905
)
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")


class _TooLarge(Exception):
    pass


def to_json_schema(schema: object, document: ApiDocument) -> JsonObject:
    for depth in DEPTHS:
        try:
            return _Conversion(document, depth).convert(schema, ())
        except (_TooLarge, RecursionError):
            continue
    return _outline(document.resolved(schema, "a schema"))


class _Conversion:
    def __init__(self, document: ApiDocument, depth: int) -> None:
        self._document = document
        self._depth = depth
        self._nodes = 0

    def convert(self, given: Any, inside: tuple[str, ...]) -> JsonObject:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise _TooLarge
        if given is None or isinstance(given, bool):
            return {}
        node = self._document.resolved(given, "a schema")
        if isinstance(reference := given.get("$ref"), str):
            if reference in inside or len(inside) > self._depth:
                return _outline(node)
            inside = (*inside, reference)
        schema = {key: value for key, value in node.items() if key in _KEPT}
        self._convert_parts(node, schema, inside)
        for part in items(node.get("allOf")):
            schema = _merged(schema, self.convert(part, inside))
        return _as_json_schema(schema, node)

    def _convert_parts(self, node: JsonObject, schema: JsonObject, inside: tuple[str, ...]) -> None:
        properties = members(node.get("properties"))
        # What only responses have cannot be sent, even where it is listed as required.
        read_only = {name for name, each in properties.items() if self._is_read_only(each)}
        if "properties" in node:
            schema["properties"] = {
                name: self.convert(each, inside) for name, each in properties.items() if name not in read_only
            }
        schema["required"] = [name for name in items(node.get("required")) if str(name) not in read_only]
        if "items" in node:
            schema["items"] = self.convert(node["items"] if isinstance(node["items"], dict) else None, inside)
        if (others := node.get("additionalProperties")) is not None and "patternProperties" not in node:
            schema["additionalProperties"] = others if isinstance(others, bool) else self.convert(others, inside)
        if "prefixItems" in node:
            positions = [self.convert(each, inside) for each in items(node["prefixItems"])]
            schema["items"] = {"anyOf": positions} if positions and not node.get("items") else {}
        # "oneOf" would refuse a value that fits two branches, as loosened ones do.
        if branches := items(node.get("anyOf")) or items(node.get("oneOf")):
            schema["anyOf"] = [self.convert(each, inside) for each in branches]

    def _is_read_only(self, node: object) -> bool:
        return isinstance(node, dict) and self._document.resolved(node, "a schema").get("readOnly") is True


def _outline(node: JsonObject) -> JsonObject:
    outline: JsonObject = {key: node[key] for key in ("type", "description") if key in node}
    return _as_json_schema(outline, node)


def _merged(schema: JsonObject, part: JsonObject) -> JsonObject:
    """Models and clients read one object better than "allOf"."""
    merged = {**part, **schema, "required": [*items(schema.get("required")), *part.get("required", ())]}
    if "properties" in schema and "properties" in part:
        ours, theirs = schema["properties"], part["properties"]
        merged["properties"] = {name: {**theirs.get(name, {}), **ours.get(name, {})} for name in ours | theirs}
        if merged.get("additionalProperties") is False:
            del merged["additionalProperties"]
    return merged


def _as_json_schema(schema: JsonObject, node: JsonObject) -> JsonObject:
    """Rewrites what OpenAPI 3.0 spells in its own way, and what careless documents get wrong."""
    if required := list(dict.fromkeys(map(str, schema.pop("required", ())))):
        schema["required"] = required
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if (kind := schema.get("type")) == "file":
        schema.update(type="string", format="binary")
    elif kind is not None and not all(each in _TYPES for each in items(kind) or [kind]):
        raise Unconvertible(f"it has a value of the type {kind!r}, which JSON Schema lacks")
    elif kind is None and "properties" in schema:
        schema["type"] = "object"
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    if node.get("nullable") is True and schema.keys() & {"type", "enum", "anyOf"}:
        shown: JsonObject = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {**shown, "anyOf": [schema, {"type": "null"}]}
    return schema


def without_null(schema: JsonObject) -> JsonObject:
    """The schema without its null branch, for a place that cannot carry a null. Leaving the value out says the same."""
    branches = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if len(branches) == 1:
        return {**branches[0], **{key: value for key, value in schema.items() if key != "anyOf"}}
    return schema
