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

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(each) for each in value]
        return rewrite(value, change) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = visit(value)
        elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: visit(child) for name, child in value.items()}
    return change(copy)


def subschemas(schema: Schema) -> list[Schema]:
    found: list[Schema] = []

    def note(node: Schema) -> Schema:
        found.append(node)
        return node

    rewrite(schema, note)
    return found
