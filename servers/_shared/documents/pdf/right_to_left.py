"""Putting Arabic, Hebrew and Persian text in reading order.

A PDF has only glyphs and their places, and PDFium's order for them is often wrong. So the glyphs are sorted as they are
seen, from left to right, and then Unicode's rules for showing such text are applied backwards.
"""

import re
import unicodedata
from itertools import pairwise

from .box import Box, around

_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_PRESENTATION_FORMS = re.compile("[\ufb1d-\ufdff\ufe70-\ufefc]+")
_LIGATURES = {
    unicodedata.normalize("NFKC", chr(code)) for code in range(0xFC00, 0xFEFD)
}  # as letters, in reading order
_SPACE_WIDTH = 0.17  # the narrowest, as a part of the font's size
_MIRRORED = str.maketrans("()[]{}<>«»", ")(][}{><»«")

# Each of Unicode's classes of direction gets a letter, so that a regular expression can find runs of them.
_CLASSES = {"L": "L", "R": "R", "AL": "R", "EN": "D", "AN": "D", "CS": ",", "ES": "-", "ET": "%"}
_NUMBER = "%*D(?:[,-]?D)*%*"
_NUMBER_IN_ARABIC = "D(?:,?D)*"  # There, a hyphen or a percent sign is not part of the number.
_LATIN_RUN = "D*L(?:[^R]*[LD])?"
_RIGHT_TO_LEFT_RUN = re.compile("R(?:[^L]*R)?")


def has_right_to_left(text: str) -> bool:
    return bool(_RIGHT_TO_LEFT.search(text))


def is_mostly_right_to_left(text: str) -> bool:
    return 2 * len(_RIGHT_TO_LEFT.findall(text)) >= sum(map(str.isalpha, text)) > 0


def glyphs_as_seen(line: list[Box]) -> list[Box]:
    """A line's glyphs from left to right, each with its marks, and with a space wherever there is a gap."""
    characters = [each for each in line if each.text != " "]
    spaces = [each.ink for each in line if each.text == " " and each.ink]
    by_origin: dict[float, list[Box]] = {}
    for each in characters:
        if not _is_mark(each):
            by_origin.setdefault(round(each.left, 1), []).append(each)
    steps = [after - before for before, after in pairwise(by_origin)]
    was_reversed = sum(step < 0 for step in steps) > len(steps) / 2
    letters = [by_origin[origin] for origin in sorted(by_origin)]
    glyphs = [around(each, _ligature(each, was_reversed)) for each in letters]
    for mark in filter(_is_mark, characters if glyphs else ()):
        index = min(range(len(glyphs)), key=lambda index: _distance(mark, glyphs[index]))
        base = glyphs[index]
        glyphs[index] = base._replace(text=base.text + mark.text, right=max(base.right, mark.right))
    spaced = glyphs[:1]
    for before, glyph in pairwise(glyphs):
        has_gap = glyph.left - before.right > _SPACE_WIDTH * glyph.height
        if has_gap or any(before.left < each < glyph.left for each in spaces):
            spaced.append(before._replace(text=" "))
        spaced.append(glyph._replace(text=f"^{glyph.text}") if glyph.is_power_of(before) else glyph)
    return spaced


def in_reading_order(glyphs: list[str], *, page_is_right_to_left: bool) -> str:
    """`glyphs` are in the order in which they are seen, from left to right."""
    classes = "".join(map(_class_of, glyphs))
    letters = classes.replace("D", "").strip(".,-%")
    ends_agree = letters[:1] == letters[-1:]
    if letters[:1] == "R" if ends_agree else page_is_right_to_left or is_mostly_right_to_left("".join(glyphs)):
        text = _reversed_run(glyphs, classes)
    else:
        parts = list(glyphs)
        for run in reversed(list(_RIGHT_TO_LEFT_RUN.finditer(classes))):
            parts[run.start() : run.end()] = [_reversed_run(glyphs[run.start() : run.end()], run[0])]
        text = "".join(parts)
    return _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)


def _class_of(glyph: str) -> str:
    is_power = len(glyph) > 1 and glyph[0] == "^"
    return "D" if is_power else _CLASSES.get(unicodedata.bidirectional(glyph[0]), ".")


def _reversed_run(glyphs: list[str], classes: str) -> str:
    """Reverse the glyphs, except within numbers and within text in a left-to-right script."""
    is_arabic = any(unicodedata.bidirectional(each[0]) == "AL" for each in glyphs)
    units = re.finditer(f"{_LATIN_RUN}|{_NUMBER_IN_ARABIC if is_arabic else _NUMBER}|.", classes)
    parts = ["".join(glyphs[each.start() : each.end()]) for each in units][::-1]
    brackets = [each for each in parts if each in ("(", ")", "[", "]")]
    if brackets and brackets[0] in ")]" and brackets[-1] in "([":  # Some fonts name a bracket by its shape.
        parts = [each.translate(_MIRRORED) if len(each) == 1 else each for each in parts]
    return "".join(parts)


def _ligature(letters: list[Box], was_reversed: bool) -> str:
    """The letters of one glyph, in reading order."""
    text = "".join(each.text for each in letters)
    if len(letters) == 1 or not has_right_to_left(text):
        return text
    if (text in _LIGATURES) != (text[::-1] in _LIGATURES):
        return text if text in _LIGATURES else text[::-1]
    if len({each.ink for each in letters}) == len(letters):
        return "".join(each.text for each in sorted(letters, key=lambda each: -each.ink))
    return text[::-1] if was_reversed else text


def _is_mark(character: Box) -> bool:
    return unicodedata.category(character.text) == "Mn"


def _distance(mark: Box, glyph: Box) -> float:
    if round(mark.left, 1) == round(glyph.left, 1):  # They are one glyph.
        return -1.0
    return max(glyph.left - mark.ink, mark.ink - glyph.right, 0.0)
