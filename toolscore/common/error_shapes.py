"""The shape of an error: its text without the parts that differ from call to call, such as ids, paths and values."""

import hashlib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

_MAX_VALUES = 50
_MAX_VALUE_CHARS = 300
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`|“[^”]*”)(?!\w)""")
_ADDRESS_OR_PATH = re.compile(r"""[^\s"'`(]*[/\\@][^\s"'`)]*""")
# An HTTP status stays, because 429 and 500 are different errors.
_STATUS_OR_NUMBER = re.compile(
    r"(?i)((?:^|http|status|code|error)\W{0,3}[45]\d\d\b|[(\[][45]\d\d[)\]]"
    r"|\b[45]\d\d(?= (?:bad|unauth|forbidden|not found|too many|internal|service|gateway|client|server)))"
    r"|[\w.:+-]*\d[\w-]*"
)
_LAST_WORD = re.compile(r"(?<=: )[\w.-]+(?=\W*$)")
# A value that is one of these is in an error by chance, as a word of its own wording.
_USUAL_WORDS = frozenset(
    "a an the to in of on for is no not error failed found invalid missing unknown required request response service "  # noqa: SIM905
    "server unavailable connection timeout file name id value type status message data user".split()
)
_SUGGESTION = re.compile(r" Did you mean .*")


def shape_of(error: str, tool: str, arguments: Any = None, *, keeps_names: bool = False) -> str:
    """A short id that errors of one shape share. With `keeps_names`, a quoted name is part of the shape."""
    own_words = _USUAL_WORDS.union(re.split(r"[\W_]", tool.lower()))
    values = [each for each in islice(_values_in(arguments, ""), _MAX_VALUES) if each[1].lower() not in own_words]
    text = _SUGGESTION.sub("", error)
    for name, value in sorted(values, key=lambda each: -len(each[1])):
        if value in text:  # The name stays, so that a missing source differs from a missing destination.
            text = re.sub(rf"(?<![\w<]){re.escape(value)}(?![\w>])", f"<{name}>".replace("\\", ""), text)

    def blank_if_given(found: re.Match[str]) -> str:
        return "#" if any(found[0] in value for _, value in values) else found[0]

    def blank_quoted(found: re.Match[str]) -> str:
        inside = found[0][1:-1]
        is_fixed = inside.startswith("<") or " " in inside or (keeps_names and inside.isidentifier())
        return found[0] if is_fixed and not any(inside in value for _, value in values) else "#"

    text = _QUOTED.sub(blank_quoted, text)
    text = _ADDRESS_OR_PATH.sub(lambda found: "".join(re.findall(r"<\w+>", found[0])) or "#", text)
    text = _STATUS_OR_NUMBER.sub(lambda found: found[1] or "#", text)
    text = _LAST_WORD.sub(blank_if_given, text)
    text = re.sub(r"#(?:[, ]+#)+", "#", text)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _values_in(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each text among the arguments, with the name of the argument that holds it."""
    if isinstance(value, str):
        if name and (value.isalpha() or len(value.strip()) > 1):
            yield name, value[:_MAX_VALUE_CHARS]
            if "." in (file_name := value[-_MAX_VALUE_CHARS:].rpartition("/")[2]) and file_name != value:
                yield name, file_name  # An error may name a file without its folder.
    elif depth < 5 and isinstance(value, dict):
        for key, each in value.items():
            yield from _values_in(each, name or key, depth + 1)
    elif depth < 5 and isinstance(value, list):
        for each in value[:_MAX_VALUES]:
            yield from _values_in(each, name, depth + 1)
