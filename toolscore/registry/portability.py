"""What model APIs and known clients refuse in a tool's definition, though MCP allows it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from toolscore.protocol.messages import JsonObject
from toolscore.registry.schemas import compile_validator, properties_of
from toolscore.registry.tool import Tool

MAX_TOOLS = 128
MAX_NAME_LENGTH = 64
MAX_DESCRIPTION_LENGTH = 1024

_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_AUTOGEN_FORMATS = frozenset(
    {
        *("uuid", "uuid1", "uuid2", "uuid3", "uuid4", "uuid5", "email", "uri", "hostname", "password", "path", "json"),
        *("ipv4", "ipv6", "ipv4-network", "ipv6-network", "date-time", "date", "time", "duration"),
        *("int32", "int64", "float", "double", "decimal", "byte", "binary"),
    }
)


@dataclass(frozen=True)
class PortabilityIssue:
    """Something in a tool's definition that a known model API or client would refuse, and how to fix it."""

    text: str
    fix: str
    is_serious: bool = False  # the tool is lost, or the whole request is, with most models


def portability_issues(tool: Tool) -> Iterator[PortabilityIssue]:
    hide = f"or hide the tool with {_setting(tool, disabled=True)}"
    if tool.withheld:
        yield PortabilityIssue(f"is withheld: {tool.withheld}", f"Have the server's schema corrected, {hide}", True)
        return
    schema, description = tool.definition["inputSchema"], tool.definition.get("description", "")
    if combining := [keyword for keyword in ("anyOf", "oneOf", "allOf") if keyword in schema]:
        text = f'has "{combining[0]}" at the top of its schema, for which Anthropic and OpenAI refuse the request'
        yield PortabilityIssue(text, f"Have the server move it inside a property, {hide}", True)
    if odd := [name for name in properties_of(schema) if not _ARGUMENT_NAME.fullmatch(name)]:
        text = f'has an argument "{odd[0]}", and Anthropic takes only up to 64 letters, digits, dots, - and _'
        yield PortabilityIssue(text, f"Have the server rename it, {hide}", True)
    if len(tool.name) > MAX_NAME_LENGTH:
        yield PortabilityIssue(f"has a name longer than model APIs' {MAX_NAME_LENGTH}", 'Lower "maxNameLength"', True)
    if compile_validator(schema) is None:
        text = "has a schema that is not valid JSON Schema: its arguments go unchecked, and model APIs may refuse it"
        yield PortabilityIssue(text, f"Have the server's schema corrected, {hide}")
    if len(description) > MAX_DESCRIPTION_LENGTH:
        text = f"has a description of {len(description):,} characters; Azure OpenAI stops at {MAX_DESCRIPTION_LENGTH:,}"
        yield PortabilityIssue(text, f"Give it a shorter one with {_setting(tool, description='...')}")
    if reasons := list(_autogen_problems(schema, "")):
        text = f"would make AutoGen's mcp_server_tools fail for the whole list: {'; '.join(reasons[:3])}"
        yield PortabilityIssue(text, f"If you use AutoGen, use its McpWorkbench, {hide}")
    for repair in dict.fromkeys(tool.repairs):
        yield PortabilityIssue(f"was mended: {repair}", "Nothing is needed here; the server's authors may want to know")


def _setting(tool: Tool, **change: object) -> str:
    return f'"tools": {json.dumps({tool.upstream_name: change})} under "{tool.server.name}"'


def _autogen_problems(schema: JsonObject, parent: str) -> Iterator[str]:
    for name, node in properties_of(schema).items():
        path = f"{parent}{name}"
        if name.startswith("_"):
            yield f"{path} starts with an underscore"
        options = node.get("anyOf") or node.get("oneOf") if isinstance(node, dict) else None
        for each in options if isinstance(options, list) else [node]:
            if reason := _autogen_type_problem(each, in_union=bool(options)):
                yield f"{path} {reason}"
            elif not options:
                items = each.get("items")
                yield from _autogen_problems(items if isinstance(items, dict) else each, f"{path}.")


def _autogen_type_problem(node: object, *, in_union: bool) -> str | None:
    if not isinstance(node, dict):
        return "has no type"
    items = node.get("items", {})
    if "$ref" in node or (isinstance(items, dict) and "$ref" in items):
        return "has a $ref"
    if "enum" in node or ("allOf" in node and not in_union):
        return None
    if isinstance(node.get("type"), list) or not isinstance(items, dict) or isinstance(items.get("type"), list):
        return "has a list of types"
    if "type" not in node:
        return "has a bare const" if "const" in node else "has no type"
    if not in_union and str(node.get("format", "date")) not in _AUTOGEN_FORMATS:
        return f'has the format "{node["format"]}"'
    return None
