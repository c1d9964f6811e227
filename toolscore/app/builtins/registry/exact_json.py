"""Reading and writing JSON so that every number keeps its digits."""

import json
from collections.abc import Iterator
from typing import Any


class _WrittenFloat(float):
    """A number that a float would round or spell differently, such as 1.10, with its spelling."""

    text: str


_WrittenFloat.__name__ = "float"  # jmespath knows a number by the name of its class


def loads(text: str) -> Any:
    """Raises `ValueError` if it is not JSON, or nests too deeply."""
    try:
        return json.loads(text, parse_float=_read_float, parse_constant=_read_float)
    except RecursionError:
        raise ValueError("It nests too deeply.") from None


def dumps(value: Any) -> str:
    """On one line, and without spaces."""
    return "".join(_pieces(value)).encode(errors="backslashreplace").decode()  # half a character stays an escape


def _read_float(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    written = _WrittenFloat(number)
    written.text = text
    return written


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (key, each) in enumerate(value.items()):
            yield f"{',' if index else ''}{_encode(key)}:"
            yield from _pieces(each)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for index, each in enumerate(value):
            yield "," if index else ""
            yield from _pieces(each)
        yield "]"
    else:
        yield value.text if isinstance(value, _WrittenFloat) else _encode(value)


_encode = json.JSONEncoder(ensure_ascii=False).encode
