"""Reading values that were typed on a command line or at a prompt."""

import json
from typing import Any

from toolscore.common.errors import UsageError


def parse_pairs(words: list[str] | None, separator: str, example: str) -> dict[str, str]:
    """Split each word into a name and a value. `example` shows the expected form in an error."""
    pairs = {}
    for word in words or ():
        name, found, value = word.partition(separator)
        if not (name and found):
            raise UsageError(f'Expected {example}, not "{word}".')
        pairs[name.strip()] = value
    return pairs


def parse_json(text: str | bytes) -> Any:
    """Unlike `json.loads`, this refuses NaN and Infinity."""
    return json.loads(text, parse_constant=_refuse_constant)


def value_from_text(text: str, schema: object) -> Any:
    """`zip=01234` stays text where the schema takes text. Elsewhere the text is read as JSON, so `5` is a number."""
    types = _types_in(schema)
    is_null = text == "null" and "null" in types
    if "string" in types and not is_null:
        return text
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return text


def _types_in(schema: object) -> list[object]:
    if not isinstance(schema, dict):
        return []
    types: list[object] = []
    for option in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(option, dict):
            declared = option.get("type")
            types += declared if isinstance(declared, list) else [declared]
    return types


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
