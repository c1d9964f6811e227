"""The notation in which the rules are written."""

import re


def phrases(written: str) -> re.Pattern[str]:
    """A pattern that finds any of the phrases, from the start of a word.

    A comma and a space, or a line break, separate the phrases. Each is a regular expression, in which `...` stands for
    up to 40 characters of the same line. A line that starts with `#` is a comment.
    """
    lines = [line.strip() for line in written.splitlines()]
    listed = [each for line in lines if line and not line.startswith("#") for each in line.split(", ")]
    return re.compile(f"(?<![a-z])(?:{'|'.join(listed).replace('...', '.{0,40}')})")


def words(written: str) -> frozenset[str]:
    return frozenset(written.split())
