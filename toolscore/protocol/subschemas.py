"""Walking a JSON Schema without mistaking its data (defaults, examples, property names) for keywords."""

from collections.abc import Callable
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_HOLDS_SCHEMAS = frozenset(
    {
        *("items", "additionalItems", "prefixItems", "contains", "unevaluatedItems"),
        *("additionalProperties", "propertyNames", "unevaluatedProperties", "contentSchema"),
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    }
)
_NAMES_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)


def rewrite(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy in which `change` has been applied to every subschema, innermost first."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = _rewritten(value, change)
        elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: _rewritten(child, change) for name, child in value.items()}
    return change(copy)


def _rewritten(value: Any, change: Callable[[Schema], Schema]) -> Any:
    if isinstance(value, list):
        return [_rewritten(each, change) for each in value]
    return rewrite(value, change) if isinstance(value, dict) else value


def subschemas(schema: Schema) -> list[Schema]:
    """Innermost first, and so the schema itself last. They are not copies."""
    found: list[Schema] = []
    _collect(schema, found)
    return found


def _collect(value: Any, found: list[Schema]) -> None:
    if isinstance(value, list):
        for each in value:
            _collect(each, found)
    elif isinstance(value, dict):
        for keyword, inner in value.items():
            if keyword in _HOLDS_SCHEMAS:
                _collect(inner, found)
            elif keyword in _NAMES_SCHEMAS and isinstance(inner, dict):
                _collect(list(inner.values()), found)
        found.append(value)
