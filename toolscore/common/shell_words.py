"""Quoting for commands that the user is told to type. A script that runs in a sandbox uses `shlex` instead."""

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\~-]+")


def quote(word: str) -> str:
    """On Windows the quotes are double ones, which both cmd.exe and PowerShell take."""
    if sys.platform == "win32":
        return word if _PLAIN_ON_WINDOWS.fullmatch(word) else in_double_quotes(word)
    return shlex.quote(word)


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def in_double_quotes(word: str) -> str:
    """One argument of a Windows program. A quote in it is doubled, because cmd.exe would take \\" for the end."""
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
