"""The files that a search of documents could not read, and the note that names them."""

from collections import Counter
from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from toolscore.common.text import count, shorten

MAX_NAMED_FILES = 10


class Cause(Enum):
    """Why a file was skipped. A note names the earlier ones first, since they more likely hold an answer."""

    UNREADABLE = "unreadable"
    UNSUPPORTED = "unsupported"
    TOO_LARGE = "too large"
    NO_TEXT = "no text"
    INDEX_FULL = "the index is full"
    LINK = "a link"
    GENERATED = "generated or not prose"
    BINARY = "binary"


class Skip(NamedTuple):
    """Why one file was skipped."""

    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause.value}: {shorten(self.detail, 160)}" if self.detail else self.cause.value


def describe_skipped(skipped: Mapping[str, Skip]) -> str:
    """Name the first few files with their causes, and count the rest by cause."""
    order = list(Cause)
    names = sorted(skipped, key=lambda name: (order.index(skipped[name].cause), name))
    note = f"Not searched: {', '.join(f'{name} ({skipped[name]})' for name in names[:MAX_NAMED_FILES])}"
    if rest := Counter(skipped[name].cause.value for name in names[MAX_NAMED_FILES:]):
        causes = ", ".join(f"{cause}: {number:,}" for cause, number in rest.items())
        note += f", and {count(rest.total(), 'more file')} ({causes})"
    return f"{note}."
