"""Turning bytes into text. chardet identifies every encoding that is not declared."""

import codecs
import re
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from toolscore.common.errors import Failure

SAMPLE_BYTES = 64 * 1024
SCANNED_BYTES = 32 * 2**20  # of a file, for a sample that is not plain ASCII

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# chardet chooses among these. Its full list has encodings, such as UTF-7 and cp850, that would claim ordinary text.
_CANDIDATES: tuple[str, ...] = (
    *("ascii", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp866", "iso8859-2", "iso8859-5", "iso8859-7", "iso8859-9", "koi8-r", "koi8-u", "mac-roman"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030"),
)
# Browsers read these labels as their supersets, so that is what those who write them mean.
_SUPERSETS = {
    "iso8859-1": "cp1252",
    "ascii": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_ASCII_RUN = re.compile(rb"[\x01-\x7f]*")
_ISO_CONTROLS = re.compile(rb"[\x80-\x9f]")  # no text in ISO 8859 has these
_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class SavedText:
    """Decoded text, with what is needed to write it back the way it was saved."""

    text: str
    encoding: str = "utf-8"
    bom: bytes = b""
    is_guess: bool = False  # the encoding is a legacy code page that nothing declared
    is_binary: bool = False  # the bytes are not text in any encoding
    data: bytes = field(default=b"", repr=False)  # the bytes that chardet identified

    @property
    def is_wide(self) -> bool:
        """Whether even an ASCII character takes more than one byte."""
        return self.encoding.startswith(("utf-16", "utf-32"))

    @property
    def guess_note(self) -> str:
        """What a result must say about the encoding, or nothing if it is certain."""
        return guess_note(self.encoding) if self.is_guess else ""

    def note_on(self, text: str) -> str:
        """The same note for a tool that takes an `encoding`. It also explains any damage in `text`, a part of this."""
        if self.is_guess or "\ufffd" not in text:
            return self.guess_note
        return f"[Bytes that are not {self.encoding} show as \ufffd. If you know the encoding, give it]"

    def encode(self, text: str) -> bytes:
        """Encode a changed version of the text. Whatever did not change keeps its bytes."""
        if self.is_guess and self.text.encode(self.encoding) != self.data:
            raise Failure(f"The file looks like {self.encoding}, but an edit could damage it. Save it as UTF-8.")
        return self.bom + text.encode(self.encoding)


def guess_note(encoding: str, subject: str = "") -> str:
    return f"[{f'{subject} is not' if subject else 'Not'} UTF-8: shown as {encoding}, which is a guess]"


def decode_text(data: bytes, declared: str | None = None, *, errors: str = "strict") -> SavedText:
    """Decode `data` as its byte order mark says, or else as `declared`, or else as chardet identifies it."""
    bom = next(filter(data.startswith, _BOMS), b"")
    if encoding := _BOMS.get(bom, declared):
        return SavedText(data[len(bom) :].decode(encoding, errors), encoding, bom)
    if not (evidence := _evidence(data)):
        return SavedText(data.decode(), data=data)

    import chardet

    candidates = _CANDIDATES
    if _ISO_CONTROLS.search(evidence):
        candidates = tuple(each for each in candidates if not each.startswith("iso8859"))
    found = chardet.detect(evidence, include_encodings=candidates, compat_names=False)["encoding"]
    encoding = "utf-8" if found is None or found == "ascii" else found
    text = data.decode(encoding, errors)
    # chardet also names no encoding for text that only begins like a binary format, as in "GIF89a is...".
    is_binary = found is None and ("\0" in text or "\ufffd" in text)
    return SavedText(text, encoding, is_guess=not encoding.startswith("utf"), is_binary=is_binary, data=data)


def decode_start(file: BinaryIO, declared: str | None = None) -> SavedText:
    """Decode the start of a file that may be too large to read whole, to learn its encoding."""
    data = _read_sample(file)
    start = decode_text(data, declared, errors="replace")
    if declared or _evidence(data):
        return start
    for _ in range(SCANNED_BYTES // SAMPLE_BYTES):  # A long table may have its first accent far down.
        if not (data := _read_sample(file)):
            break
        if not data.isascii():
            later = decode_text(data, errors="replace")
            return replace(start, encoding=later.encoding, is_guess=True) if later.is_guess else start
    return start


def _read_sample(file: BinaryIO) -> bytes:
    data = file.read(SAMPLE_BYTES)
    if not data[-1:].isascii():  # The sample must not end halfway through its only non-ASCII character.
        data += file.read(_BLOCK_BYTES)
    return data


def web_encoding(label: str | None) -> str | None:
    """The codec that a `charset` label in HTTP or HTML stands for, or None if it names no text encoding."""
    try:
        name = codecs.lookup(label or "").name
        b"a".decode(name, "replace")  # Codecs such as base64 fail here.
    except (LookupError, ValueError):
        return None
    return _SUPERSETS.get(name, name)


def _evidence(data: bytes) -> bytes:
    """The part of `data` to show chardet: a sample that starts at the first block that is not plain ASCII.

    ASCII says nothing about the encoding, and a long run of it would fill the sample. If all of `data` is ASCII the
    sample is empty, and chardet is not needed (with its models, it takes 80 ms and 35 MB).
    """
    ascii_run = _ASCII_RUN.match(data)
    assert ascii_run
    if ascii_run.end() == len(data):
        return b""
    start = ascii_run.end() // _BLOCK_BYTES * _BLOCK_BYTES
    return data[start : start + SAMPLE_BYTES]
