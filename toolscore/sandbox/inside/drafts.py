"""Writing a file so that it appears whole or not at all, and so that a kill leaves nothing behind for long."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO

from toolscore.common.paths import DRAFT_PREFIX


@contextlib.contextmanager
def draft_path(path: str) -> Iterator[str]:
    """A name beside `path`. What the block makes there replaces `path`, unless the block fails."""
    draft = os.path.join(os.path.dirname(path), DRAFT_PREFIX + os.urandom(4).hex())
    try:
        yield draft
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


@contextlib.contextmanager
def draft_file(path: str, mode: int | None = None) -> Iterator[BinaryIO]:
    """A new file that replaces `path` at the end of the block. Where possible, it has no name until then."""
    with draft_path(path) as draft:
        nameless = _open_nameless(os.path.dirname(path))
        with open(draft, "xb") if nameless is None else open(nameless, "wb") as file:
            yield file
            file.flush()
            if nameless is not None:
                # Python follows the link only if it is given a descriptor. An absolute path then ignores it.
                os.link(f"/proc/self/fd/{nameless}", draft, src_dir_fd=nameless)
        if mode is not None:
            os.chmod(draft, mode)


def _open_nameless(folder: str) -> int | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # not every file system has this
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
