"""A tool's definition as the signature and the docstring that `help()` shows."""

from __future__ import annotations

import inspect
import json
import keyword
import textwrap
from typing import Any

from .tool_values import FIELDS

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "object": "dict", "null": "None"}
_MAX_SCHEMA_CHARS = 2000


class _Source(str):
    """Text that a signature shows without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def signature_of(definition: dict[str, Any]) -> inspect.Signature:
    """Arguments keep the schema's order, as far as Python allows that."""
    schema = definition["inputSchema"]
    parameters = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    has_default = has_other_names = False
    for name, each in _properties(schema).items():
        is_required = name in schema.get("required", ())
        if not name.isidentifier():
            has_other_names, kind = True, inspect.Parameter.KEYWORD_ONLY
            continue
        if is_required and has_default:
            kind = inspect.Parameter.KEYWORD_ONLY
        has_default = has_default or not is_required
        default = inspect.Parameter.empty if is_required else each.get("default", _Source("..."))
        written = f"{name}_" if keyword.iskeyword(name) else name
        parameters.append(inspect.Parameter(written, kind, default=default, annotation=_Source(_type_of(each))))
    if has_other_names:
        parameters.append(inspect.Parameter("_by_name", inspect.Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)


def docstring_of(definition: dict[str, Any]) -> str:
    parts = [str(definition.get("description") or "")]
    notes = {name: _note(name, each) for name, each in _properties(definition["inputSchema"]).items()}
    if lines := [f"{name}: {note}" for name, note in notes.items() if note]:
        parts.append("Arguments:\n" + textwrap.indent("\n".join(lines), "    "))
    if fields := (definition.get("_meta") or {}).get(FIELDS):
        parts.append(
            f"Returns the text that a model would see, which may be cut short. These fields are whole:\n    {fields}"
        )
    elif returned := _properties(definition.get("outputSchema") or {}):
        is_wrapped = list(returned) == ["result"]
        parts.append(f"Returns: {_compact(returned['result'] if is_wrapped else definition['outputSchema'])}")
    return "\n\n".join(filter(None, parts))


def _properties(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: each if isinstance(each, dict) else {} for name, each in (schema.get("properties") or {}).items()}


def _note(name: str, schema: dict[str, Any]) -> str:
    parts = [str(schema.get("description") or "")]
    if '"properties"' in json.dumps(schema) or "$ref" in schema:
        parts.append(_compact({key: value for key, value in schema.items() if key != "description"}))
    if not name.isidentifier():
        parts.append(f"Pass it by position, or as **{{{name!r}: ...}}.")
    return " ".join(filter(None, parts))


def _type_of(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type_of, options)))
    kind = schema.get("type")
    if isinstance(kind, list):
        return " | ".join(_type_of({**schema, "type": each}) for each in kind)
    return f"list[{_type_of(schema.get('items'))}]" if kind == "array" else _TYPES.get(str(kind), "Any")


def _compact(schema: dict[str, Any]) -> str:
    text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return text if len(text) <= _MAX_SCHEMA_CHARS else f"{text[:_MAX_SCHEMA_CHARS]} [cut]"
