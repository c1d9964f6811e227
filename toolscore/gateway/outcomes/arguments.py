"""Finding a call's arguments in its answer."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from toolscore.protocol.messages import JsonObject

_MAX_VALUES = 50
_MAX_LENGTH = 500
_MIN_LENGTH = 3  # a shorter value turns up in any text


def values_in(arguments: JsonObject) -> list[Any]:
    """The first of the texts and numbers in the arguments, at any depth."""
    return list(islice(_leaves(arguments), _MAX_VALUES))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in islice(value.values() if isinstance(value, dict) else value, _MAX_VALUES):
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield value


def texts_in(arguments: JsonObject) -> list[str]:
    """The values that an error might quote, longest first. A path's last part counts as one too."""
    texts = {str(value).strip() for value in values_in(arguments)}
    texts |= {text.rstrip("/").rpartition("/")[2] for text in texts}
    return sorted((text for text in texts if _MIN_LENGTH <= len(text) <= _MAX_LENGTH), key=len, reverse=True)


def replace_arguments(text: str, arguments: JsonObject, placeholder: str) -> str:
    """The text with the placeholder wherever a value stands as whole words."""
    for value in texts_in(arguments):
        if value in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", placeholder, text)
    return text


def quotes_argument(text: str, arguments: JsonObject) -> bool:
    return replace_arguments(text, arguments, "") != text


def shares_name(path: str, arguments: JsonObject) -> bool:
    """Whether the path's last part, without its extension, is in any argument."""
    name = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
    stem = name.lstrip(".").partition(".")[0]
    return any(stem in str(value) for value in values_in(arguments))
