"""Reading text as people save it, and replacing files whole."""

import codecs
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# UTF-32 first: its little-endian mark begins with UTF-16's.
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True)
class SavedText:
    """A file's text, with what it takes to write it back the way it was."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def read_text(path: Path) -> SavedText:
    return decode_text(path.read_bytes())


def decode_text(data: bytes) -> SavedText:
    for mark, encoding in MARKS:
        if data.startswith(mark):
            return SavedText(data[len(mark) :].decode(encoding), encoding, mark)
    if b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
        return SavedText(data.decode(encoding), encoding)
    for encoding in ("utf-8", "cp1252"):
        try:
            return SavedText(data.decode(encoding), encoding)
        except UnicodeDecodeError:
            continue
    return SavedText(data.decode("latin-1"), "latin-1")


def write_atomically(path: Path, data: bytes, *, private: bool = False, follow: bool = True) -> None:
    """A reader, or a crash, finds the old content or the new. Permissions are kept, and with `follow`, links."""
    path = path.resolve() if follow else path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.tmp")
    replacing = path.exists()
    mode = 0o600 if private or replacing else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if replacing and not private:
                # By descriptor: an agent that can write to the folder may have put a link in the draft's place.
                os.chmod(file.fileno() if os.chmod in os.supports_fd else draft, path.stat().st_mode & 0o7777)  # noqa: PTH101
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


async def chunks_of(source: Path | IO[bytes]) -> AsyncIterator[bytes]:
    """As the body of a request. The file is closed at its end."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        while data := file.read(2**18):
            yield data
