"""Recognizing a date format that counts in a calendar other than the Gregorian one."""

import re
from collections.abc import Sequence

# By the numbers that Windows gives them. Those that are missing are Gregorian, in one language or another.
_NUMBERED = {3: "Japanese", 4: "Taiwanese", 5: "Korean", 6: "Hijri", 7: "Buddhist", 8: "Hebrew", 16: "Indian"}
_NUMBERED |= {22: "Persian", 23: "Hijri", **dict.fromkeys((14, 15, 17, 18, 19, 20, 21), "lunar")}
# By the names that LibreOffice gives them.
_NAMED = {"gengou": "Japanese", "roc": "Taiwanese", "hanja": "Korean", "dangi": "Korean", "jewish": "Hebrew"}
# The languages in which `e` is the year of an era, and `g` is its name.
_ERAS = {"411": "Japanese", "ja": "Japanese", "404": "Taiwanese", "zh-tw": "Taiwanese", "41e": "Buddhist"}


def other_calendar(tokens: Sequence[str]) -> str:
    """The name of the calendar that a format's lower-case tokens ask for, or "" for the Gregorian one."""
    locale = next((token[:-1].partition("-")[2] for token in tokens if token.startswith("[$")), "")
    language, number = _language_and_calendar(locale)
    if named := next((token[2:-1] for token in tokens if token.startswith("[~") and token != "[~gregorian]"), ""):
        return _NAMED.get(named, named.title())
    if "b2" in tokens:
        return "Hijri"
    if any(re.fullmatch("b+", token) for token in tokens):
        return "Buddhist"
    if number in _NUMBERED:
        return _NUMBERED[number]
    if any(re.fullmatch("e+|g+", token) for token in tokens):
        era = next((name for start, name in _ERAS.items() if language.startswith(start)), "")
        return era or ("regional" if not language else "")
    return ""


def _language_and_calendar(locale: str) -> tuple[str, int]:
    """A locale is `107041e`, for digits 1, calendar 07 and language 041e, or else `th-th,107`."""
    if re.fullmatch("[0-9a-f]+", locale):
        return locale[-4:].lstrip("0"), int(locale[-6:-4] or "0", 16)
    language, _, options = locale.partition(",")
    return language, int(options[-2:], 16) if re.fullmatch("[0-9a-f]+", options) else 0
