"""Validating a section of the manifest, with messages that a person can act on."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from toolscore.common.text import nearest
from toolscore.manifest.errors import KeyPath, KeyProblem
from toolscore.manifest.schema.section import Section
from toolscore.protocol.headers import is_header_name

S = TypeVar("S", bound=Section)

EMPTY_AFTER_EXPANSION = "Is empty once its variables are filled in."
NOT_A_HEADER_NAME = "Is not a header name. Use letters, digits and hyphens."
NOT_AN_ADDRESS = "Expected an address that starts with http:// or https://."

_EXPECTED = {
    "string_type": "Expected text, in double quotes.",
    "string_too_short": "Cannot be empty.",
    "list_type": 'Expected a list, as in ["-y", "some-server"].',
    "dict_type": 'Expected an object, as in {"NAME": "value"}.',
    "missing": "This key is needed.",
    "string_pattern_mismatch": NOT_AN_ADDRESS,
    "model_type": "Expected an object.",
    "bool_type": "Expected true or false.",
    "bool_parsing": "Expected true or false.",
    "int_parsing": "Expected a whole number, without a unit.",
    "float_type": "Expected a number.",
    "float_parsing": "Expected a number, without a unit.",
}
_SYNONYMS = {"cmd": "command", "arguments": "args", "environment": "env", "uri": "url", "file": "python"}


def validate(section: type[S], data: Any, problems: list[KeyProblem]) -> S | None:
    """The validated section, or None after adding what is wrong with it to `problems`."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        problems += [(each["loc"], _describe_error(each, section)) for each in error.errors()]
        return None


def likely_meant(key: str, known: list[str]) -> str | None:
    """The known key that an unknown one is probably a misspelling of."""
    return _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known, cutoff=0.74)


def _describe_error(error: ErrorDetails, section: type[Section]) -> str:
    kind, key = error["type"], error["loc"]
    if kind == "extra_forbidden":
        known = _section_at(section, key[:-1]).keys()
        meant = likely_meant(str(key[-1]), known)
        return f'Unknown key. Did you mean "{meant}"?' if meant else f"Unknown key. Known: {', '.join(known)}."
    if kind.startswith("float_") and str(key[-1]).lower().endswith("timeout"):
        return _EXPECTED[kind].replace("a number", "a number of seconds")
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        return f"Expected {error['ctx']['expected']}.".replace("'", '"')
    return _EXPECTED.get(kind) or error["msg"].replace("Input should be", "Expected") + "."


def _section_at(section: type[Section], key: KeyPath) -> type[Section]:
    """The section that this key leads to. A part of the key that is no field is a map's key or a list's index."""
    for part in key:
        field = next((each for each in section.model_fields.values() if each.alias == part), None)
        if field:
            section = _section_within(field.annotation) or section
    return section


def _section_within(annotation: Any) -> type[Section] | None:
    inner = get_args(annotation)
    if not inner and isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_within, inner)), None)


def check_headers(headers: Mapping[str, str]) -> list[KeyProblem]:
    problems: list[KeyProblem] = []
    for name, value in headers.items():
        if not is_header_name(name):
            problems.append((("headers", name), NOT_A_HEADER_NAME))
        elif not value.strip().replace("\t", " ").isprintable():
            problems.append((("headers", name), "A header's value cannot hold a line break."))
    return problems


def check_address(key: str, address: str | None) -> list[KeyProblem]:
    return [((key,), NOT_AN_ADDRESS)] if address and not is_http_url(address) else []


def check_variable_names(env: dict[str, str]) -> list[KeyProblem]:
    return [(("env", name), "Is not a variable's name.") for name in env if not name or {"=", "\0"} & set(name)]


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
