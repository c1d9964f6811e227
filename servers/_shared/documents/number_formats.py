"""Showing a number as Excel's format codes say, such as `$#,##0.00;($#,##0.00)` or `d mmm yyyy`.

A code does not say which separators and month names the reader's computer uses. They are always English here.
"""

import calendar
import datetime
import functools
import math
import operator
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from .calendars import other_calendar
from .markup import note

ISO_DATE = "yyyy-mm-dd"
# The formats that a workbook names only by number. The dates among them follow the computer's region, so they are ISO.
BUILT_IN = {
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    14: ISO_DATE,
    15: "d-mmm-yy",
    16: "d-mmm",
    17: "mmm-yy",
    18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM",
    20: "h:mm",
    21: "h:mm:ss",
    22: f"{ISO_DATE} h:mm",
    45: "mm:ss",
    46: "[h]:mm:ss",
    47: "mm:ss.0",
    48: "##0.0E+0",
    **dict.fromkeys((37, 38, 41), "#,##0;(#,##0)"),
    **dict.fromkeys((39, 40, 43), "#,##0.00;(#,##0.00)"),
    **dict.fromkeys((5, 6, 42), "$#,##0;($#,##0)"),
    **dict.fromkeys((7, 8, 44), "$#,##0.00;($#,##0.00)"),
    **dict.fromkeys((*range(27, 32), 36, *range(50, 59)), ISO_DATE),
    **dict.fromkeys((*range(32, 36), 75, 76), "h:mm:ss"),
    **dict.fromkeys((71, 72, 73, 74, 81), "d/m/bbbb"),
    77: "d/m/bbbb h:mm",
}
MISLEADING_ROUNDING = 0.005

_TOKEN = re.compile(
    r'"[^"]*"?|[\\_*].|\[[^]]*]|general|am/pm|a/p|e[+-](?=[0#?])|b[12]|b+|y+|m+|d+|h+|s+|e+|g+|a{3,}|.', re.I | re.S
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)\s*(-?[\d.]+)]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DATE_TOKEN = re.compile(r"y+|m+|d+|h+|s+|e+|g+|bb+|\[(h+|m+|s+)]|am/pm|a/p|a{3,}", re.I)
_DIGITS = ("0", "#", "?")
_LAST_DAY = 2_957_003  # the end of the year 9999, in either date system
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)


class _Section(NamedTuple):
    """One of the parts of a code between semicolons."""

    tokens: tuple[str, ...]
    condition: tuple[str, float] | None
    is_date: bool


def general(value: float) -> str:
    return f"{value:.15g}"


@functools.lru_cache(maxsize=8192)  # Dates and prices repeat down a column.
def display(value: float, code: str, from_1904: bool = False) -> str:
    """The number as a cell shows it, followed by its stored value in brackets if that would mislead."""
    if code in ("", "General", "@") or not math.isfinite(value):
        return general(value)
    section, shows_sign = _choose(_sections(code), value)
    if section.is_date:
        return _date(value, section.tokens, from_1904)
    shown = " ".join(_number(abs(value), section.tokens).split())
    is_negative = shows_sign and value < 0 and re.search("[1-9]", shown)
    return with_stored_value(f"-{shown}" if is_negative else shown, value)


def display_text(text: str, code: str) -> str:
    """A code can put words around a text, as in `"No. "@`. Its fourth section can also hide or replace the text."""
    if not text or ("@" not in code and ";" not in code):
        return text
    sections = _sections(code)
    tokens = sections[-1].tokens
    if "@" in tokens or "general" in map(str.lower, tokens):
        return "".join(text if token.lower() in ("@", "general") else _literal(token) for token in tokens).strip()
    if len(sections) < 4:
        return text
    shown = _literals(tokens).strip()
    return f"{shown} [{text}]" if shown else hidden_value(text)


def hidden_value(value: str) -> str:
    """What stands for a cell that looks empty."""
    return note("hidden by the cell's format", value)


def with_stored_value(shown: str, value: float) -> str:
    """Add the value if `shown` rounds it far, scales it down, or leaves out the number or its sign."""
    if not shown:
        return hidden_value(general(value))
    if value == 0:
        return shown
    digits = float(re.sub(r"[^0-9]", "", shown)[:300] or 0)
    if digits and (value > 0 or re.search("[-(\N{MINUS SIGN}]", shown)):
        # The digits alone are compared, because the decimal separator can be a point or a comma.
        decimals = max(round(math.log10(digits) - math.log10(abs(value))), 0)
        if math.isclose(digits * 10.0**-decimals, abs(value), rel_tol=MISLEADING_ROUNDING):
            return shown
    return f"{shown} [{general(value)}]"


def with_iso_date(shown: str, moment: datetime.datetime) -> str:
    """Add the date if `shown` leaves out a part of it, or could be read in two ways, as 3/4/26 can."""
    date = moment.date().isoformat()
    numbers = [int(each) for each in re.findall(r"\d+", shown)]
    names_month = calendar.month_abbr[moment.month] in shown
    if date in shown or (names_month and moment.year in numbers and moment.day in numbers):
        return shown
    return f"{shown} [{date}]"


def shares(values: list[str]) -> list[str]:
    """Each value's part of the total, as a pie chart labels its slices."""
    sizes = [abs(float(each)) if is_number(each) else 0 for each in values]
    total = sum(sizes) or 1
    return [_number(size / total, ("0", "%")) for size in sizes]


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.?\d+([eE][-+]?\d{1,2})?", text))


@functools.lru_cache(maxsize=1024)
def _sections(code: str) -> list[_Section]:
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(code[:500]):
        if token == ";":
            parts.append([])
        else:
            parts[-1].append(token)
    sections = []
    for tokens in parts:
        conditions = ((found[1], float(found[2])) for token in tokens if (found := _CONDITION.fullmatch(token)))
        first = next((token for token in tokens if token in _DIGITS or _DATE_TOKEN.fullmatch(token)), "0")
        is_date = first not in _DIGITS and "#" not in tokens
        sections.append(_Section(tuple(tokens), next(conditions, None), is_date))
    return sections


def _choose(sections: list[_Section], value: float) -> tuple[_Section, bool]:
    """The section for a value, and whether it needs a minus sign. A section for negative numbers has its own."""
    sections = [each for each in sections[:3] if "@" not in each.tokens] or _sections("General")
    defaults = [(">=", 0.0)] if len(sections) == 2 else [(">", 0.0), ("<", 0.0)]
    for section, default in zip(sections[:-1], defaults, strict=False):
        comparison, limit = section.condition or default
        if _COMPARE[comparison](value, limit):
            return section, not (comparison in ("<", "<=") and limit <= 0)
    return sections[-1], len(sections) != 2 or sections[0].condition is not None


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency and a language, as in [$€-407]
        return token[2:-1].partition("-")[0]
    if len(token) == 1:
        return token
    return {'"': token.strip('"'), "\\": token[1], "_": " ", "*": " ", "[": ""}.get(token[0], token)


def _literals(tokens: tuple[str, ...]) -> str:
    return "".join(map(_literal, tokens))


def _number(value: float, tokens: tuple[str, ...]) -> str:
    lower = [token.lower() for token in tokens]
    if "general" in lower:
        return "".join(general(value) if token.lower() == "general" else _literal(token) for token in tokens)
    exact = Decimal(general(value)).scaleb(2 * tokens.count("%"))
    for index, token in enumerate(lower):
        if token in ("e+", "e-"):
            return _scientific(exact, tokens[:index], tokens[index], tokens[index + 1 :])
        if token == "/" and index and tokens[index - 1] in _DIGITS and "?" in tokens:
            return _fraction(exact, tokens[:index], tokens[index + 1 :])
    return _decimal(exact, tokens)


def _split_at_point(tokens: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    point = tokens.index(".") if "." in tokens else len(tokens)
    return tokens[:point], tokens[point + 1 :]


def _count_digits(tokens: tuple[str, ...]) -> int:
    return sum(token in _DIGITS for token in tokens)


def _round(value: Decimal, decimals: int) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-decimals), context=_EXACT)


def _decimal(value: Decimal, tokens: tuple[str, ...]) -> str:
    if common := _common_layout(tokens):
        prefix, decimals_wanted, grouping, suffix = common
        return f"{prefix}{_round(value, decimals_wanted):{grouping}f}{suffix}"
    if not _count_digits(tokens):
        return _literals(tokens)
    # A comma between digits groups thousands, and one after the digits divides by a thousand.
    shape = "".join("0" if token in _DIGITS else token if token in ",." else "x" for token in tokens)
    value = value.scaleb(-3 * sum(map(len, re.findall(r"(?<=0),+(?![0,])", shape))))
    before, after = _split_at_point(tuple(token for token in tokens if token != ","))
    whole, _, decimals = f"{_round(value, _count_digits(after)):f}".partition(".")
    text = _fill_whole(whole.lstrip("0"), before, is_grouped="0,0" in shape)
    digits = list(decimals.rstrip("0"))
    text += "." if "." in tokens else ""
    for token in after:
        if token in _DIGITS:
            text += digits.pop(0) if digits else token.strip("#?")
        else:
            text += _literal(token)
    return text


@functools.lru_cache(maxsize=1024)
def _common_layout(tokens: tuple[str, ...]) -> tuple[str, int, str, str] | None:
    """The prefix, decimals, grouping and suffix of a format like `$#,##0.00`, which Python can write much faster."""
    shape = "".join(token if token in (*_DIGITS, ",", ".") else "x" for token in tokens)
    if not (found := re.fullmatch(r"x*((#,##)?0(?:\.(0+))?)x*", shape)):
        return None
    prefix, suffix = _literals(tokens[: found.start(1)]), _literals(tokens[found.end(1) :])
    return prefix, len(found[3] or ""), "," if found[2] else "", suffix


def _fill_whole(digits: str, tokens: tuple[str, ...], is_grouped: bool = False) -> str:
    """Put digits in their places from the right. The first place takes all that are left."""
    if not _count_digits(tokens):
        return _literals(tokens) + digits
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    pieces = [_literal(token) for token in tokens]
    written = 0
    for index in reversed(places):
        taken, digits = (digits, "") if index == places[0] else (digits[-1:], digits[:-1])
        pieces[index] = ""
        for digit in reversed(taken or tokens[index].strip("#?")):
            separator = "," if is_grouped and written and written % 3 == 0 else ""
            pieces[index] = digit + separator + pieces[index]
            written += 1
    return "".join(pieces)


def _scientific(value: Decimal, mantissa: tuple[str, ...], mark: str, power: tuple[str, ...]) -> str:
    before, after = _split_at_point(mantissa)
    step = max(_count_digits(before), 1)
    exponent = value.adjusted() // step * step if value else 0
    if _round(value.scaleb(-exponent), _count_digits(after)) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else mark[1].strip("-")
    return _decimal(value.scaleb(-exponent), mantissa) + mark[0] + sign + _fill_whole(str(abs(exponent)), power)


def _fraction(value: Decimal, before: tuple[str, ...], after: tuple[str, ...]) -> str:
    while before and before[-1] in _DIGITS:  # the numerator
        before = before[:-1]
    places = re.split(r"[^\d#?]", "".join(after))[0]
    whole = int(value) if _count_digits(before) else 0
    if places.isdigit() and int(places):
        numerator, denominator = int(_round((value - whole) * int(places), 0)), int(places)
    else:
        numerator, denominator = (
            Fraction(value - whole).limit_denominator(10 ** len(places or "?") - 1).as_integer_ratio()
        )
    if _count_digits(before) and numerator in (0, denominator):
        text = _fill_whole(str(whole + bool(numerator)), before)
    else:
        text = (
            _fill_whole(str(whole or ""), tuple(each for each in before if each != ",")) + f"{numerator}/{denominator}"
        )
    return text + _literals(after[len(places) :])


def _date(value: float, tokens: tuple[str, ...], from_1904: bool) -> str:
    lower = [token.lower() for token in tokens]
    is_duration = any(re.fullmatch(r"\[(h+|m+|s+)]", token) for token in lower)
    if abs(value) > _LAST_DAY or (value < 0 and not is_duration and not from_1904):
        return general(value)
    decimals = min(lower.count("0"), 3)
    elapsed = datetime.timedelta(seconds=round(abs(value) * 86400, decimals))
    # Excel counts 29 February 1900, which did not exist.
    start = datetime.datetime(1904, 1, 1) if from_1904 else datetime.datetime(1899, 12, 31 if value < 60 else 30)
    moment = start + elapsed
    has_day = any(re.fullmatch("y+|d+|e+|g+|b+|m{3,}", token) for token in lower)
    if has_day and (name := other_calendar(lower)):
        text = moment.isoformat(" ", "seconds") if any(token[0] == "h" for token in lower) else moment.date()
        return f"{text} [displayed in the {name} calendar]"
    fraction = iter(f"{moment.microsecond:06}")
    shown = "-" if value < 0 else ""
    for index, token in enumerate(lower):
        if token == "0":
            shown += next(fraction, "0")
        elif token == "b1" or token[0] == "g":  # These choose the Gregorian calendar, and name its era.
            continue
        elif _DATE_TOKEN.fullmatch(token):
            shown += _date_part(lower, index, moment, elapsed)
        else:
            shown += _literal(tokens[index])
    if is_duration or value < 1:
        return shown.strip()
    if value < 366 and not any(token[0] in "yd" for token in lower):  # a duration, whose whole days are not shown
        return f"{shown.strip()} [{general(value)} days]"
    return with_iso_date(shown.strip(), moment)


def _date_part(tokens: list[str], index: int, moment: datetime.datetime, elapsed: datetime.timedelta) -> str:
    token = tokens[index]
    letter, width = token[0], len(token)
    if letter == "[":
        unit = {"h": 3600, "m": 60, "s": 1}[token[1]]
        return f"{int(elapsed.total_seconds() // unit):0{width - 2}}"
    if "/" in token:
        return token.upper().split("/")[moment.hour >= 12]
    if letter in "ye":
        return f"{moment:%y}" if token in ("y", "yy") else str(moment.year)
    if letter in "mda" and width > 2:
        name = f"{moment:%B}" if letter == "m" else f"{moment:%A}"
        return name[: {3: 3, 5: 1}.get(width)]
    hour = (moment.hour % 12 or 12) if "am/pm" in tokens or "a/p" in tokens else moment.hour
    month_or_minute = moment.minute if _means_minutes(tokens, index) else moment.month
    return f"{ {'d': moment.day, 'h': hour, 'm': month_or_minute, 's': moment.second}[letter]:0{min(width, 2)}}"


def _means_minutes(tokens: list[str], index: int) -> bool:
    """An `m` is the minutes after hours or before seconds, and otherwise the month."""
    before = [token.lstrip("[")[0] for token in tokens[:index] if _DATE_TOKEN.fullmatch(token)]
    after = [token.lstrip("[")[0] for token in tokens[index + 1 :] if _DATE_TOKEN.fullmatch(token)]
    return before[-1:] == ["h"] or after[:1] == ["s"]
