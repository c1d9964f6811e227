"""Reading text files, and replacing files atomically."""

import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from toolscore.common.encodings import SavedText, decode_text
from toolscore.common.paths import DRAFT_PREFIX, retry_while_open


def read_text(path: Path, declared: str | None = None) -> SavedText:
    """Read a text file in whatever encoding it was saved, unless its encoding is `declared`."""
    return decode_text(path.read_bytes(), declared)


def write_atomically(path: Path, data: bytes, *, private: bool = False, follow: bool = True) -> None:
    """Replace a file so that a reader, or a crash, finds either the old content or the new.

    The file keeps its permissions, unless it is `private`. With `follow`, a symbolic link's target is replaced.
    """
    path = path.resolve() if follow else path
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFT_PREFIX + os.urandom(4).hex())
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
        retry_while_open(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


async def chunks_of(source: Path | IO[bytes]) -> AsyncIterator[bytes]:
    """Stream a file as the body of a request, and close it at the end."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        while data := file.read(2**18):
            yield data
