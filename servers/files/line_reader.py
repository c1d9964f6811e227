"""Numbered lines from a file of any size, in bounded memory."""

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
    text: str  # the part that was asked for
    length: int


class LineReader:
    """A file as text. Its lines end as most editors have it: at LF or CRLF, or in a file with neither, at CR."""

    def __init__(self, file: BinaryIO, sample: SavedText) -> None:
        self.sample = sample
        self._file = file
        self._break = "\r" if "\r" in sample.text.rstrip("\r") and "\n" not in sample.text else "\n"

    @classmethod
    def of(cls, file: BinaryIO) -> "LineReader | None":
        """Return None if the file is binary."""
        sample = decode_start(file)
        return None if sample.is_binary else cls(file, sample)

    def count_lines(self) -> int:
        breaks, last = 0, self._break
        for chunk in self._chunks():
            breaks, last = breaks + chunk.count(self._break), chunk[-1:] or last
        return breaks + (last != self._break)

    def lines(self, skip: int, column: int, width: int) -> Iterator[LineSlice]:
        """After `skip` lines, `width` characters of each from `column` on."""
        kept, length, ends_in_cr = "", 0, False
        for chunk in self._chunks(skip):
            for index, piece in enumerate(chunk.split(self._break)):
                if index:
                    yield LineSlice(kept[: max(length - ends_in_cr - column, 0)], length - ends_in_cr)
                    kept, length, ends_in_cr = "", 0, False
                kept += piece[max(column - length, 0) : max(column + width - length, 0)]
                length, ends_in_cr = length + len(piece), piece.endswith("\r") if piece else ends_in_cr
        if length:
            yield LineSlice(kept, length)

    def _chunks(self, skip: int = 0) -> Iterator[str]:
        self._file.seek(len(self.sample.bom))
        if not self.sample.is_wide:
            skip = self._skip_undecoded(skip)
        decoder = codecs.getincrementaldecoder(self.sample.encoding)("replace")
        for data in itertools.chain(iter(lambda: self._file.read(_CHUNK), b""), [b""]):
            chunk = decoder.decode(data, final=not data)
            if skip > (breaks := chunk.count(self._break) if skip else 0):
                skip -= breaks
            else:
                yield chunk.split(self._break, skip)[-1] if skip else chunk
                skip = 0

    def _skip_undecoded(self, skip: int) -> int:
        """Pass over whole chunks of lines, stopping just after a line's end. Returns how many are left to skip."""
        mark, position = self._break.encode(), self._file.tell()
        while skip and (data := self._file.read(_CHUNK)) and (breaks := data.count(mark)) <= skip:
            if breaks:
                skip, position = skip - breaks, self._file.tell() - len(data) + data.rindex(mark) + 1
        self._file.seek(position, io.SEEK_SET)
        return skip


def width(limit: int) -> int:
    return RESULT_CHARS if limit == 1 else LINE_CHARS


def window(lines: Iterable[str], skip: int, column: int, width: int) -> Iterator[LineSlice]:
    return (LineSlice(line[column : column + width], len(line)) for line in itertools.islice(lines, skip, None))


def numbered(lines: Iterator[LineSlice], first: int, limit: int, column: int) -> str:
    shown: list[str] = []
    size = 0
    for number, line in enumerate(lines, first):
        if number >= first + limit or (shown and size + len(line.text) > RESULT_CHARS):
            return "\n".join([*shown, f"[There is more: go on with offset={number}]"])
        end = column + len(line.text)
        more = f" [cut at {end:,} of {line.length:,} characters: offset={number}, limit=1, column={end + 1}]"
        shown.append(f"{number}\t{line.text}{more if end < line.length else ''}")
        size += len(shown[-1]) + 1
    if not shown and first > 1:
        raise CallerError(f"The file has fewer than {first:,} lines. A negative offset counts from its end.")
    return "\n".join(shown) or "[empty file]"
