"""Capturing what a cell or a command prints."""

import contextlib
import os
import re
from pathlib import Path
from typing import BinaryIO

from toolscore.common.encodings import decode_text, guess_note
from toolscore.common.workspace import OWN_FOLDER

END_CHARS = 8000  # kept at each end
FILE_CHARS = 64 * 2**20
FILES_KEPT = 20

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TWO_SURROGATES = re.compile("[\ud800-\udfff][^\ud800-\udfff]*[\ud800-\udfff]")
_UNESCAPED_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # one that stands for no byte


def clean(text: str) -> str:
    """Text as a terminal would leave it: without colour codes, and with the last state of a redrawn line."""
    if text.replace("\n", "").isprintable():
        return text
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _ESCAPE.sub("", text).split("\n"))
    return _SURROGATE.sub("\ufffd", _CONTROL.sub("", re.sub("[^\n\x08]\x08", "", "\n".join(lines))))


def guess_undecoded(text: str) -> tuple[str, str]:
    """Decode the lines that were not UTF-8, as when a command prints a legacy file. Also returns a note about it."""
    if text.isascii() or not _SURROGATE.search(text):
        return text, ""
    lines = text.split("\n")
    undecoded = {index: _as_bytes(line) for index, line in enumerate(lines) if _SURROGATE.search(line)}
    if _TWO_SURROGATES.search(text):  # One stray byte is too little to guess from.
        found = decode_text(b"\n".join(undecoded.values()), errors="replace")
        if found.is_guess:
            for index, data in undecoded.items():
                lines[index] = data.decode(found.encoding, "replace")
            return "\n".join(lines), guess_note(found.encoding, "Some output")
    return _SURROGATE.sub("\ufffd", text), ""


def _as_bytes(text: str) -> bytes:
    return _UNESCAPED_SURROGATE.sub("\ufffd", text).encode(errors="surrogateescape")


def _shown(text: str) -> str:
    decoded, note = guess_undecoded(text)
    return f"{clean(decoded).rstrip()}\n{note}\n" if note else clean(decoded)


def new_output_file(root: Path, label: str, suffix: str) -> Path:
    """A path for a new file of output. The oldest such files are deleted."""
    folder = root / OWN_FOLDER / "output"
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / ".gitignore").write_text("*\n")
    with contextlib.suppress(OSError):
        for old in sorted(folder.iterdir(), key=lambda path: path.lstat().st_mtime)[:-FILES_KEPT]:
            old.unlink()
    return folder / f"{label}-{os.urandom(2).hex()}{suffix}"


class _HeadAndTail:
    """The first and the last characters of a growing text."""

    def __init__(self) -> None:
        self.head = self.tail = ""
        self.size = 0

    def add(self, text: str) -> None:
        self.size += len(text)
        room = END_CHARS - len(self.head)
        self.head += text[:room]
        self.tail = (self.tail + text[max(room, len(text) - END_CHARS) :])[-END_CHARS:]

    def show(self, rest: str) -> str:
        if self.size <= 2 * END_CHARS:
            return _shown(self.head + self.tail)
        head = self.head[: self.head.rfind("\n", END_CHARS // 2) + 1] or self.head + "\n"
        tail = self.tail[self.tail.find("\n", 0, END_CHARS // 2) + 1 :]
        left_out = self.size - len(head) - len(tail)
        return _shown(f"{head}[... {left_out:,} characters left out. {rest} ...]\n{tail}")


class OutputCapture:
    """Keeps the head and the tail of some output for the model. Longer output is also saved to a file."""

    def __init__(self, root: Path, label: str) -> None:
        self._root = root
        self._label = label
        self._whole, self._unread = _HeadAndTail(), _HeadAndTail()
        self._file: BinaryIO | None = None
        self._path: Path | None = None
        self._save_error: str | None = None

    @property
    def has_unread(self) -> bool:
        return self._unread.size > 0

    @property
    def is_long(self) -> bool:
        return self._whole.size > 2 * END_CHARS

    @property
    def size(self) -> int:
        return self._whole.size

    @property
    def is_at_line_start(self) -> bool:
        return (self._whole.tail or self._whole.head or "\n").endswith("\n")

    @property
    def last_line(self) -> str:
        return clean((self._whole.head + self._whole.tail)[-400:]).rstrip().rpartition("\n")[2][-120:]

    def add(self, text: str) -> None:
        if self._whole.size + len(text) > 2 * END_CHARS and self._whole.size < FILE_CHARS and not self._save_error:
            self._save(text[: FILE_CHARS - self._whole.size])
        self._whole.add(text)
        self._unread.add(text)

    def take(self) -> str:
        """The output that has arrived since the last call."""
        unread, self._unread = self._unread, _HeadAndTail()
        return unread.show(self._where_the_rest_is() if unread.size > 2 * END_CHARS else "")

    def everything(self) -> str:
        return self._whole.show(self._where_the_rest_is() if self.is_long else "")

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None

    def _where_the_rest_is(self) -> str:
        if self._save_error or not self._path:
            return f"They could not be saved ({self._save_error}); print less, or redirect it to a file."
        extent = "All of it is" if self._whole.size <= FILE_CHARS else f"The first {FILE_CHARS // 2**20} MB are"
        return f"{extent} in {self._path.relative_to(self._root).as_posix()}: read or grep that."

    def _save(self, text: str) -> None:
        try:
            if self._path is None:
                self._path = new_output_file(self._root, self._label, ".txt")
                text = self._whole.head + self._whole.tail + text
            self._file = self._file or self._path.open("ab")
            self._file.write(_as_bytes(_ESCAPE.sub("", text) if "\x1b" in text else text))
            self._file.flush()
        except OSError as error:
            self._save_error = error.strerror or "an error"
