"""The OpenAPI document, in which each tool is a typed operation."""

from collections.abc import Iterable

from toolscore.protocol.messages import JsonObject
from toolscore.protocol.subschemas import Schema, rewrite

ADMIN_PREFIX = "/api/v1/admin"
_ANY_TOOL = "/api/v1/tools/{name}"
_SCHEMAS = "#/components/schemas"
_RESULT: Schema = {
    "type": "object",
    "description": "The MCP result.",
    "properties": {
        "content": {"type": "array", "items": {"type": "object", "properties": {"type": {"type": "string"}}}},
        "structuredContent": {},
        "isError": {"type": "boolean"},
    },
}
_PROBLEM: Schema = {"type": "object", "properties": {"detail": {}}}
_OTHER_ANSWERS = {
    "202": ("It waits for a person. Repeat it to go on.", "ToolResult"),
    "403": ("A person denied it, or the tool is withheld.", "Denial"),
    "429": ("A limit was reached. Retry-After says when to retry.", "ToolResult"),
}


def document(base: JsonObject, tools: Iterable[JsonObject], *, for_admin: bool) -> JsonObject:
    paths = {path: item for path, item in base["paths"].items() if for_admin or not path.startswith(ADMIN_PREFIX)}
    paths = {path: {verb: _with_refusals(each) for verb, each in item.items()} for path, item in paths.items()}
    schemas = {**base["components"].get("schemas", {}), "ToolResult": _RESULT, "Problem": _PROBLEM}
    schemas["Denial"] = {"anyOf": [_named("ToolResult"), _named("Problem")]}
    general = paths[_ANY_TOOL]["post"]
    general["responses"] |= {status: _response(text, _named(name)) for status, (text, name) in _OTHER_ANSWERS.items()}
    for tool in tools:
        paths[_ANY_TOOL.format(name=tool["name"])] = {"post": _operation(tool, general, schemas)}
    return {**base, "paths": paths, "components": {**base["components"], "schemas": schemas}}


def _with_refusals(operation: JsonObject) -> JsonObject:
    refused = _response("Refused. `detail` says why, and what to do.", _named("Problem"))
    return {**operation, "responses": {**operation["responses"], "4XX": refused}}


def _operation(tool: JsonObject, general: JsonObject, schemas: dict[str, Schema]) -> JsonObject:
    name, result = tool["name"], _named("ToolResult")
    if "outputSchema" in tool:
        result = {
            "allOf": [
                result,
                {"properties": {"structuredContent": _add(schemas, f"{name}.output", tool["outputSchema"])}},
            ]
        }
    body = {"application/json": {"schema": _add(schemas, f"{name}.input", tool["inputSchema"])}}
    return {
        "operationId": name,
        "summary": tool.get("title") or name,
        "description": tool.get("description", ""),
        "tags": ["tools"],
        "security": general["security"],
        "parameters": [each for each in general["parameters"] if each["in"] == "query"],
        "requestBody": {"required": True, "content": body},
        "responses": {**general["responses"], "200": _response("The tool's result. A failure has `isError`.", result)},
    }


def _add(schemas: dict[str, Schema], name: str, schema: Schema) -> Schema:
    """A schema's references start at its own root, which is now inside the document."""

    def rebase(part: Schema) -> Schema:
        part = {key: value for key, value in part.items() if key not in ("$id", "$schema")}
        if isinstance(target := part.get("$ref"), str) and (target == "#" or target.startswith("#/")):
            part["$ref"] = f"{_SCHEMAS}/{name}{target[1:]}"
        return part

    schemas[name] = rewrite(schema, rebase)
    return _named(name)


def _named(name: str) -> Schema:
    return {"$ref": f"{_SCHEMAS}/{name}"}


def _response(description: str, schema: Schema) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
