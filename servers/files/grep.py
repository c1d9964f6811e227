"""Finding the lines that match a regular expression, in text files and documents."""

import codecs
import contextlib
import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from toolscore.common.encodings import SavedText, decode_start, guess_note
from toolscore.common.paths import PathRefused, open_regular
from toolscore.common.text import count

from .._shared.documents import UnreadableDocument, document_lines, is_document
from .._shared.errors import CallerError
from .._shared.tree_walk import SearchDeadline
from .paging import Result
from .queries import NAMES_SHOWN, some_of
from .reading import MAX_DOCUMENT_BYTES

if TYPE_CHECKING:
    import regex  # It is slow to import, and reading or editing a file does not need it.

MATCH_CHARS = 300
MAX_CONTEXT = 20
_BLOCK_BYTES = 1024 * 1024
_MAX_LINE_CHARS = 64 * 1024 * 1024
_SPACES = re.compile("[\xa0\u2000-\u200a\u202f]")
_UNSEEN = re.compile("[\xad\u200b\u2060]")  # a soft hyphen, and marks for where a line may break
_LIGATURES = re.compile("[\ufb00-\ufb06]")
_EMPHASIS = re.compile(r"\*\*+|~~|==|(?<!\w)\*(?=\S)|(?<=\S)\*(?!\w)")  # as the readers of documents write it


class Grep:
    """One search. It remembers the files that it could not search, and those whose encoding it guessed."""

    def __init__(self, pattern: str, context: int, encoding: str | None, deadline: SearchDeadline) -> None:
        self._pattern = _compile(pattern)
        self._context = min(max(context, 0), MAX_CONTEXT)
        self._encoding = encoding
        self._deadline = deadline
        self._matched: set[str] = set()
        self._guessed: dict[str, str] = {}
        self._unreadable: list[str] = []
        self._binary: list[str] = []

    def results(self, paths: Iterable[Path], name_of: Callable[[Path], str]) -> Iterator[Result]:
        """Documents are slow to read, so they come after all the text files."""
        documents: list[Path] = []
        for path in paths:
            name = name_of(path)
            with self._noting_failure(name), open_regular(path) as file:
                if is_document(path.suffix) and path.suffix.lower() != ".ipynb":  # a notebook is edited as text
                    documents.append(path)
                else:
                    yield from self._matches(name, self._text_blocks(file, name))
        for path in documents:
            name = name_of(path)
            with self._noting_failure(name), open_regular(path) as file:
                yield from self._matches(name, self._document_blocks(file, path.suffix), is_marked_up=True)

    def warnings(self) -> list[str]:
        """What may have hidden a match, or changed one."""
        could_mislead = not self._pattern.pattern.isascii()
        guessed = [name for name in self._guessed if could_mislead or name in self._matched]
        notes = [guess_note(self._guessed[name], name) for name in guessed[:NAMES_SHOWN]]
        if len(guessed) > NAMES_SHOWN:
            notes.append(f"[The encoding of {count(len(guessed) - NAMES_SHOWN, 'other file')} was guessed too]")
        if self._unreadable:
            notes.append(f"[Could not read {some_of(self._unreadable, 'file')}. Read one to see why]")
        if self._binary and not self._matched:
            notes.append(f"[Passed over {some_of(self._binary, 'binary file')}]")
        return notes

    @contextlib.contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise
        except (OSError, PathRefused, UnreadableDocument):
            self._unreadable.append(name)

    def _matches(self, name: str, blocks: Iterator[str], *, is_marked_up: bool = False) -> Iterator[Result]:
        """Matching lines are shown as `name:number:text`, and the lines around them as `name-number-text`."""
        context = self._context
        before: deque[Result] = deque(maxlen=context)
        number = context_left = 0
        for block in blocks:
            if not context_left and not self._search(block, is_marked_up):
                number += block.count("\n") + 1
                last = block.rsplit("\n", context)[-context:] if context else []
                before.extend(_context(name, index, line) for index, line in enumerate(last, number - len(last) + 1))
                continue
            for line in block.split("\n"):
                number += 1
                if match := self._search(line, is_marked_up):
                    self._matched.add(name)
                    yield from before
                    before.clear()
                    context_left = context
                    value = {"path": name, "line": number, "text": line}
                    yield Result(f"{name}:{number}:{_around(line, match.start())}", value, len(line))
                elif context_left:
                    context_left -= 1
                    yield _context(name, number, line)
                elif context:
                    before.append(_context(name, number, line))

    def _search(self, text: str, is_marked_up: bool) -> "regex.Match[str] | None":
        if match := self._deadline.search(self._pattern, text):
            return match
        typed = _as_typed(text, is_marked_up)
        return self._deadline.search(self._pattern, typed) if typed != text else None

    def _text_blocks(self, file: BinaryIO, name: str) -> Iterator[str]:
        sample = decode_start(file, self._encoding)
        if sample.is_binary or (self._encoding and "\0" in sample.text):
            self._binary.append(name)
            return iter(())
        if sample.is_guess:
            self._guessed[name] = sample.encoding
        return _whole_lines(file, sample, self._deadline)

    def _document_blocks(self, file: BinaryIO, suffix: str) -> Iterator[str]:
        if os.fstat(file.fileno()).st_size > MAX_DOCUMENT_BYTES:
            raise UnreadableDocument("it is too large")
        with contextlib.closing(document_lines(file, suffix)) as lines:
            yield from lines


def _compile(pattern: str) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError) as error:
        raise CallerError(
            f"The pattern is not a regular expression ({error}). Put \\ before ( [ * + ? to match them."
        ) from None


def _context(name: str, number: int, line: str) -> Result:
    return Result(f"{name}-{number}-{line[:MATCH_CHARS]}")


def _around(line: str, start: int) -> str:
    if len(line) <= MATCH_CHARS:
        return line
    first = max(min(start - MATCH_CHARS // 3, len(line) - MATCH_CHARS), 0)
    return f"[column {first + 1}] {line[first : first + MATCH_CHARS]} [cut]"


def _as_typed(text: str, is_marked_up: bool) -> str:
    """The text as a person would type what they see, with the same lines."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", _SPACES.sub(" ", text)))
        text = _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return _EMPHASIS.sub("", text) if is_marked_up else text


def _whole_lines(file: BinaryIO, sample: SavedText, deadline: SearchDeadline) -> Iterator[str]:
    """Yield many lines at a time, without the last line's end."""
    file.seek(len(sample.bom), os.SEEK_SET)
    decoder = codecs.getincrementaldecoder(sample.encoding)("replace")
    held = ""
    while data := file.read(_BLOCK_BYTES):
        deadline.left()
        whole, found, rest = decoder.decode(data).rpartition("\n")
        if found:
            yield (held + whole).replace("\r\n", "\n").removesuffix("\r")
            held = ""
        if len(held) < _MAX_LINE_CHARS:
            held += rest
    if held := held + decoder.decode(b"", final=True):
        yield held.replace("\r", "\n").removesuffix("\n")
