"""Replacing text in a file's content, while every other byte stays as it is."""

import contextlib
import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolscore.common.encodings import SavedText, decode_text
from toolscore.common.text import shorten

from .._shared.errors import CallerError
from .._shared.text_encodings import cannot_encode

DIFF_CHARS = 6000
_BREAK = re.compile(r"\r\n|\n|\r")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")
_CONTEXT = 2
_LINES_COMPARED = 20_000


@dataclass(frozen=True)
class Edit:  # It has no docstring, because that would become part of the tool's definition.
    old: str
    new: str
    all: bool = False


def apply_edits(data: bytes, edits: Sequence[Edit], encoding: str | None) -> tuple[bytes, str]:
    """Apply each edit to the result of the one before. Returns the new content, and a report that ends in a diff."""
    found = _decode_for_edit(data, " ".join(each.old for each in edits), encoding)
    text, places = found.text, 0
    for number, edit in enumerate(edits, 1):
        try:
            text, replaced = _apply(edit, text, found)
        except CallerError as error:
            if len(edits) == 1:
                raise
            earlier = " Line numbers below count the earlier edits as made." if number > 1 else ""
            raise CallerError(f"Edit {number} of {len(edits)} failed, so none was made.{earlier} {error}") from None
        places += replaced
    try:
        result = found.bom + text.encode(found.encoding, _errors(found))
    except UnicodeEncodeError as error:
        raise cannot_encode(found.encoding, error) from None
    if result == data:
        raise CallerError("`old` and `new` are the same, so nothing was changed.")
    extent = f" in {places:,} places" if places > 1 else ""
    return result, "\n".join(filter(None, [f"{extent}.", _diff(found.text, text), found.guess_note]))


def _apply(edit: Edit, text: str, found: SavedText) -> tuple[str, int]:
    """Return the changed text, and the number of places that were changed."""
    if not edit.old:
        raise CallerError("`old` is empty. To replace or add to the whole file, use write.")
    pattern = _pattern(edit.old)
    if not pattern.search(text):  # macOS may save accents as separate characters, which nobody types.
        pattern = _pattern(unicodedata.normalize("NFD", edit.old))
    matches = list(pattern.finditer(text))
    if not matches:
        guess = f"\n{found.guess_note}" if found.is_guess else ""
        raise CallerError(f"`old` was not found, so nothing was changed. {_nearest(text, edit.old)}{guess}")
    if not edit.all and (second := pattern.search(text, matches[0].start() + 1)):
        starts = sorted({second.start(), *(match.start() for match in matches)})
        lines = ", ".join(str(_line_at(text, start)) for start in starts[:20])
        raise CallerError(
            f"`old` is there {len(starts):,} times, at lines {lines}, so nothing was changed. "
            "Include more of the text around it, or set all."
        )
    if found.is_guess and (foreign := {each for each in edit.new if not each.isascii() and each not in found.text}):
        raise CallerError(
            f"The file is not UTF-8, and how it would spell {''.join(sorted(foreign))[:20]} is unknown. "
            f'It looks like {found.encoding}: if so, pass encoding="{found.encoding}".'
        )
    usual = usual_line_end(text)
    return pattern.subn(lambda match: _with_line_ends(edit.new, match[0], usual), text)


def _pattern(old: str) -> re.Pattern[str]:
    """A pattern that matches `old` literally, with any kind of line end."""
    return re.compile(r"(?:\r\n|(?<!\r)\n|\r(?!\n))".join(map(re.escape, _BREAK.split(old))))


def _decode_for_edit(data: bytes, old: str, named_encoding: str | None) -> SavedText:
    """Decode the file in a way that gives back exactly its bytes when it is encoded again."""
    found = decode_text(data, named_encoding, errors="replace")
    if found.is_binary:
        raise CallerError("This is not a text file. Change it with code.")
    if found.is_guess and _holds_as_utf8(data, old):  # It is UTF-8 with a few stray bytes.
        found = decode_text(data, "utf-8", errors="replace")
    body = data[len(found.bom) :]
    with contextlib.suppress(UnicodeError):
        text = body.decode(found.encoding, _errors(found))
        if text.encode(found.encoding, _errors(found)) == body:
            return replace(found, text=text)
    if not found.is_guess:
        raise CallerError(f"The file is not whole {found.encoding}, so an edit could damage it. Change it with code.")
    # The guess was wrong, so only the ASCII in the file can be edited.
    return SavedText(body.decode("ascii", "surrogateescape"), "ascii", is_guess=True)


def _holds_as_utf8(data: bytes, old: str) -> bool:
    """Whether `old` has non-ASCII characters, and the file has all of them as UTF-8 spells them."""
    runs = re.findall(r"[^\x00-\x7f]+", old)
    return bool(runs) and all(run.encode(errors="surrogatepass") in data for run in runs)


def _errors(saved: SavedText) -> str:
    """The error handler that carries undecodable bytes through an edit."""
    return "surrogatepass" if saved.is_wide else "surrogateescape"


def usual_line_end(text: str) -> str:
    crlf = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf}
    return max(counts, key=lambda line_end: counts[line_end])


def _with_line_ends(new: str, replaced: str, usual: str) -> str:
    """Give `new` the line ends of the text that it replaces. In a mixed file, unchanged lines keep their own."""
    ends = _BREAK.findall(replaced)
    before, after = _BREAK.split(replaced), _BREAK.split(new)
    chosen = [ends[min(index, len(ends) - 1)] if ends else usual for index in range(len(after) - 1)]
    for back in range(1, min(len(ends), len(chosen)) + 1):
        if before[-back - 1] != after[-back - 1]:
            break
        chosen[-back] = ends[-back]
    return "".join(line + end for line, end in zip(after, [*chosen, ""], strict=True))


def _line_at(text: str, offset: int) -> int:
    return 1 + text.count("\n", 0, offset) + text.count("\r", 0, offset) - text.count("\r\n", 0, offset)


def _nearest(text: str, old: str) -> str:
    """Describe the text that is most like `old`, for an error message."""
    lines = _BREAK.split(text, _LINES_COMPARED)[:_LINES_COMPARED]
    wanted = _BREAK.split(old.strip("\r\n"))
    anchor = max(range(len(wanted)), key=lambda index: len(wanted[index].strip()))
    needle = " ".join(wanted[anchor].split())[:200]
    plain = [" ".join(line[:400].split()) for line in lines]
    close = {each for each in plain if needle and needle in each} or set(
        difflib.get_close_matches(needle, set(plain), 5, 0.5)
    )
    starts = [max(index - anchor, 0) for index, line in enumerate(plain) if line in close][:50]
    if not starts:
        return "Nothing is near it: read the file again."

    def similarity(start: int) -> float:
        return difflib.SequenceMatcher(None, "\n".join(lines[start : start + len(wanted)])[:1000], old[:1000]).ratio()

    best = max(starts, key=similarity)
    there = lines[best : best + len(wanted)]
    hint = " It differs only in white space." if "".join("".join(there).split()) == "".join(old.split()) else ""
    if unseen := sorted({each for each in "".join(there)[:9000] if not each.isprintable() and each not in f"\t{old}"}):
        hint += f" It has characters that do not show: {', '.join(f'U+{ord(each):04X}' for each in unseen[:5])}."
    shown = "\n".join(f"{number}\t{shorten(line, 300)}" for number, line in enumerate(there[:30], best + 1))
    return f"The nearest text is below.{hint}\n{shown}"


def _diff(old: str, new: str) -> str:
    before, after = _LINE.findall(old), _LINE.findall(new)
    same_head = len(os.path.commonprefix([before, after]))  # noqa: RUF071
    start = max(same_head - _CONTEXT, 0)
    same_tail = len(os.path.commonprefix([before[same_head:][::-1], after[same_head:][::-1]]))  # noqa: RUF071
    cut = max(same_tail - _CONTEXT, 0)
    parts = [lines[start : len(lines) - cut] for lines in (before, after)]
    shown = []
    for line in list(difflib.unified_diff(parts[0][:2000], parts[1][:2000], n=_CONTEXT))[2:]:
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        shown.append(shorten(line.rstrip("\r\n"), 400))
    text = "\n".join(shown)
    is_whole = len(text) <= DIFF_CHARS and max(map(len, parts)) <= 2000
    return (
        text if is_whole else text[:DIFF_CHARS].rpartition("\n")[0] + "\n[The diff is cut: read the file for the rest]"
    )
