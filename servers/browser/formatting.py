"""Telling a value that a page has only reformatted from one that it has really changed."""

import itertools
import re
import unicodedata
from decimal import Decimal

_SEPARATORS = re.compile(r"[\s().,:/-]+")
_SEPARATORS_IN_CODES = re.compile(r"[\s-]+")


def is_same_but_for_format(given: str, shown: str) -> bool:
    """Whether they differ only in case, spacing, the punctuation between digits, or how a number is written."""
    given, shown = given.strip().casefold(), shown.strip().casefold()
    if given.split() == shown.split():
        return True
    if (wanted := _readings(given)) and (found := _readings(shown)):
        return wanted[0] in found and _units(given) <= _units(shown)
    if not any(map(str.isdigit, given)) or "@" in given or given.startswith("-") != shown.startswith("-"):
        return False
    separators = _SEPARATORS_IN_CODES if any(map(str.isalpha, given + shown)) else _SEPARATORS
    given_groups, shown_groups = ([each for each in separators.split(text) if each] for text in (given, shown))
    if "".join(given_groups) != "".join(shown_groups):
        return False
    given_ends, shown_ends = (set(itertools.accumulate(map(len, each))) for each in (given_groups, shown_groups))
    if len(given_groups) == 1:
        return not re.fullmatch(r"\d+[.,]\d+", shown)  # 0125 is not 01.25
    if re.fullmatch(r"\d+[.,]\d+", given):  # nor is 12.50 the same as 12 50
        return False
    # Spaces and hyphens can move, but the parts of a date must not: 1/12/2026 is not 11/22/026.
    return given_ends == shown_ends or not re.search(r"[.,:/]", given + shown)


def _readings(text: str) -> list[Decimal]:
    """The numbers that a text can mean, the likeliest first. Digits after a leading zero are a code, not a number."""
    units = _units(text)
    bare = "".join(each for each in text if each not in units).strip()
    readings = []
    for thousands, point in ((",", "."), (".", ",")):
        between = rf"[{thousands}\s']"
        if re.fullmatch(rf"-?(0|[1-9]\d*|[1-9]\d{{0,2}}({between}\d{{3}})+)([{point}]\d+)?", bare):
            readings.append(Decimal(re.sub(between, "", bare).replace(point, ".")))
    return readings[:1] if "," in bare else readings  # 1,234 is not taken for a fraction


def _units(text: str) -> set[str]:
    return {each for each in text if each == "%" or unicodedata.category(each) == "Sc"}
