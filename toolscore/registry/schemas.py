"""Third-party schemas: mending what is safe to mend, so that one tool cannot spoil a client's whole list."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from toolscore.protocol import headers
from toolscore.protocol.messages import JsonObject
from toolscore.protocol.subschemas import rewrite, subschemas


class UnusableSchema(Exception):
    """A schema that cannot be offered to clients. The message says why."""


def repair_input_schema(schema: object, repairs: list[str], *, needs_valid_headers: bool = False) -> JsonObject:
    if schema is None or schema is True:
        repairs.append("it had no input schema, and was given an empty one")
        return {"type": "object", "properties": {}}
    if not isinstance(schema, dict):
        raise UnusableSchema("its input schema is not a JSON object")
    check_references(schema)
    if (kind := schema.get("type")) != "object":
        if kind is not None and not (isinstance(kind, list) and "object" in kind):
            raise UnusableSchema(f'its input schema has the type {kind!r}, and arguments are always an "object"')
        repairs.append('its input schema was given "type": "object"')
        schema = {**schema, "type": "object"}
    marked = sum(headers.ANNOTATION in node for node in subschemas(schema))
    headers_are_valid = marked == len(headers.find_param_headers(schema))
    if needs_valid_headers and not headers_are_valid:
        raise UnusableSchema(f'it has an invalid "{headers.ANNOTATION}", so the headers of its calls cannot be made')

    def mend(node: JsonObject) -> JsonObject:
        kind = node.get("type")
        is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
        if is_array and not node.keys() & {"items", "unevaluatedItems", "$ref", "allOf", "anyOf", "oneOf"}:
            repairs.append('an array without "items" was given "items": {}')
            node["items"] = {}
        for keyword in ("properties", "required"):
            if node.get(keyword, True) is None:
                repairs.append(f'"{keyword}": null was removed')
                del node[keyword]
        if headers.ANNOTATION in node and not headers_are_valid:
            repairs.append(f"an invalid {headers.ANNOTATION} was removed")
            del node[headers.ANNOTATION]
        return node

    earlier_repairs = len(repairs)
    mended = rewrite(schema, mend)
    return mended if len(repairs) > earlier_repairs else schema  # a copy of every schema would double their memory


def check_references(schema: JsonObject) -> None:
    nodes = subschemas(schema)
    if any("$id" in node for node in nodes[:-1]):  # an id below the root changes what references mean
        _check_with_validator(schema)
        return
    anchors = {f"#{node[key]}" for node in nodes for key in ("$anchor", "$dynamicAnchor") if key in node}
    for node in nodes:
        chain: list[str] = []
        target: Any = node
        while isinstance(target, dict) and isinstance(reference := target.get("$ref"), str):
            reference = reference.removeprefix(str(schema.get("$id", ""))) or "#"
            if reference in anchors:
                break
            if reference in chain:
                raise UnusableSchema(f'its schema has a circular "$ref" ({reference}) that never reaches a type')
            chain.append(reference)
            target = _follow(schema, reference)


def _follow(schema: JsonObject, reference: str) -> Any:
    if not reference.startswith("#"):
        raise UnusableSchema(f'its schema has a "$ref" to another document ({reference}), which is never fetched')
    target: Any = schema
    try:
        if reference != "#" and not reference.startswith("#/"):
            raise KeyError(reference)
        for part in unquote(reference).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            target = target[int(key)] if isinstance(target, list) else target[key]
    except (KeyError, IndexError, ValueError, TypeError):
        raise UnusableSchema(f'its schema has a dangling "$ref" ({reference})') from None
    return target


def _check_with_validator(schema: JsonObject) -> None:
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        if isinstance(getattr(error, "kind", None), jsonschema_rs.ValidationErrorKind.Referencing):
            raise UnusableSchema('its schema has a "$ref" that leads nowhere') from None


def compile_validator(schema: JsonObject) -> "jsonschema_rs.Validator | None":
    """None for a schema that we cannot read. Its server may, and is left to judge the arguments."""
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def properties_of(schema: Mapping[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := schema.get("properties"), dict) else {}
