"""Reading numbered lines from a file of any size, in bounded memory."""

import codecs
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from toolscore.common.encodings import SavedText, decode_start

from .._shared.errors import CallerError

RESULT_CHARS = 30_000
LINE_CHARS = 2000  # of each line, unless only one is asked for
_CHUNK = 1024 * 1024


@dataclass(frozen=True)
class LineSlice:
    """The requested columns of a line, and the length of the whole line."""

    text: str  # the part that was asked for
    length: int


@dataclass(frozen=True)
class NumberedLines:
    """Lines as a model sees them, and what was left out of them."""

    text: str
    count: int
    has_more: bool
    has_cut_line: bool


class LineReader:
    """Streams a text file's lines. They end at LF or CRLF, or at CR in a file that has neither."""

    def __init__(self, file: BinaryIO, sample: SavedText) -> None:
        self.sample = sample
        self._file = file
        self._line_end = "\r" if "\r" in sample.text.rstrip("\r") and "\n" not in sample.text else "\n"

    @classmethod
    def of(cls, file: BinaryIO, encoding: str | None) -> "LineReader | None":
        """Return None if the file is binary."""
        sample = decode_start(file, encoding)
        return None if sample.is_binary else cls(file, sample)

    def text(self, skip: int, limit: int | None, max_chars: int) -> str | None:
        """The lines after `skip`, with the line ends that the file has. None if they are too long."""
        kept, size = [], 0
        for chunk in self._chunks(skip):
            breaks = chunk.count(self._line_end)
            is_last = limit is not None and breaks >= limit
            unwanted = len(chunk.split(self._line_end, limit or 0)[-1]) if is_last else 0
            kept.append(chunk[: len(chunk) - unwanted])
            size += len(kept[-1])
            if size > max_chars:
                return None
            if is_last:
                break
            if limit is not None:
                limit -= breaks
        return "".join(kept)

    def count_lines(self) -> int:
        breaks = 0
        last = self._line_end
        for chunk in self._chunks():
            breaks += chunk.count(self._line_end)
            last = chunk[-1:] or last
        return breaks if last == self._line_end else breaks + 1

    def lines(self, skip: int, column: int, width: int) -> Iterator[LineSlice]:
        """Skip `skip` lines, then yield `width` characters of each line from `column` on."""
        kept, length, ends_in_cr = "", 0, False
        for chunk in self._chunks(skip):
            for index, piece in enumerate(chunk.split(self._line_end)):
                if index:
                    if ends_in_cr:
                        length -= 1
                    yield LineSlice(kept[: max(length - column, 0)], length)
                    kept, length, ends_in_cr = "", 0, False
                kept += piece[max(column - length, 0) : max(column + width - length, 0)]
                length += len(piece)
                if piece:
                    ends_in_cr = piece.endswith("\r")
        if length:
            yield LineSlice(kept, length)

    def _chunks(self, skip: int = 0) -> Iterator[str]:
        self._file.seek(len(self.sample.bom))
        if not self.sample.is_wide:
            skip = self._skip_undecoded(skip)
        decoder = codecs.getincrementaldecoder(self.sample.encoding)("replace")
        for data in itertools.chain(iter(lambda: self._file.read(_CHUNK), b""), [b""]):
            chunk = decoder.decode(data, final=not data)
            breaks = chunk.count(self._line_end) if skip else 0
            if skip > breaks:
                skip -= breaks
            else:
                yield chunk.split(self._line_end, skip)[-1] if skip else chunk
                skip = 0

    def _skip_undecoded(self, skip: int) -> int:
        """Pass over whole chunks of lines, stopping just after a line's end. Returns how many are left to skip."""
        mark = self._line_end.encode(self.sample.encoding)
        position = self._file.tell()
        while skip and (data := self._file.read(_CHUNK)) and (breaks := data.count(mark)) <= skip:
            if breaks:
                skip -= breaks
                position = self._file.tell() - len(data) + data.rindex(mark) + 1
        self._file.seek(position, io.SEEK_SET)
        return skip


def width(limit: int) -> int:
    """How many characters of each line to show, when `limit` lines are requested."""
    return RESULT_CHARS if limit == 1 else LINE_CHARS


def window(lines: Iterable[str], column: int, width: int) -> Iterator[LineSlice]:
    return (LineSlice(line[column : column + width], len(line)) for line in lines)


def numbered(lines: Iterator[LineSlice], first: int, limit: int, column: int) -> NumberedLines:
    """Format lines with their numbers, and say how to go on wherever something is cut."""
    shown: list[str] = []
    size = 0
    has_cut_line = False
    for number, line in enumerate(lines, first):
        if number >= first + limit or (shown and size + len(line.text) > RESULT_CHARS):
            text = "\n".join([*shown, f"[There is more: go on with offset={number}]"])
            return NumberedLines(text, len(shown), True, has_cut_line)
        end = column + len(line.text)
        has_cut_line = has_cut_line or end < line.length
        more = f" [cut at {end:,} of {line.length:,} characters: offset={number}, limit=1, column={end + 1}]"
        shown.append(f"{number}\t{line.text}{more if end < line.length else ''}")
        size += len(shown[-1]) + 1
    if not shown and first > 1:
        raise CallerError(f"The file has fewer than {first:,} lines. A negative offset counts from its end.")
    return NumberedLines("\n".join(shown) or "[empty file]", len(shown), False, has_cut_line)
