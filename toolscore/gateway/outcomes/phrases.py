"""The notation in which the rules are written."""

import re
from functools import cached_property


class Phrases:
    """A pattern that finds any of the phrases, from the start of a word.

    A comma and a space, or a line break, separate the phrases. Each is a regular expression, in which `...` stands for
    up to 40 characters of the same line. A line that starts with `#` is a comment.
    """

    def __init__(self, written: str) -> None:
        self._written = written

    def search(self, text: str) -> re.Match[str] | None:
        return self._pattern.search(text)

    def match(self, text: str) -> re.Match[str] | None:
        return self._pattern.match(text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """It is compiled when it is first needed, which keeps that out of the launch."""
        lines = [line.strip() for line in self._written.splitlines()]
        listed = [each for line in lines if line and not line.startswith("#") for each in line.split(", ")]
        return re.compile(f"(?<![a-z])(?:{'|'.join(listed).replace('...', '.{0,40}')})")


def words(written: str) -> frozenset[str]:
    return frozenset(written.split())
