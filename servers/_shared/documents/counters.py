"""The numbers of automatic lists, which a document does not store."""

import string

_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
_ROMAN |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}


class ListCounter:
    """Counts the items at each level of one list."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}

    def advance(self, level: int, start: int, restart: bool = False) -> int:
        """Count an item, and make the levels below it start again."""
        number = start if restart or level not in self.numbers else self.numbers[level] + 1
        self.end(level)
        self.numbers[level] = number
        return number

    def end(self, level: int) -> None:
        """Make this level and those below it start again."""
        self.numbers = {other: number for other, number in self.numbers.items() if other < level}


def numeral(number: int, style: str) -> str:
    """Write a number in the style whose first item is `style`: "a", "A", "i", "I" or "01". Any other gives digits."""
    if style == "01":
        return f"{number:02}"
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    text = _roman(number) if style in "iI" else _letters(number)
    return text.lower() if style.islower() else text


def _letters(number: int) -> str:
    """After Z come AA, BB and so on."""
    repeats, index = divmod(number - 1, 26)
    return string.ascii_uppercase[index] * (repeats + 1)


def _roman(number: int) -> str:
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text
