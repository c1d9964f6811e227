"""Remembering which pages are open, so that the next browser can say which were lost."""

import atexit
import contextlib
import sys
from pathlib import Path
from typing import BinaryIO

from toolscore.common.text import shorten

PAGES_NAMED = 5


class OpenPages:
    """A file with the address of each open page. It is locked while its browser runs.

    So a second gateway's browser in the same workspace leaves it alone, and does not report those pages as lost.
    """

    def __init__(self, path: Path) -> None:
        self._file = _open_locked(path)
        self._saved = self._file.read(100_000).decode(errors="replace").splitlines() if self._file else []

    def describe_loss(self) -> str | None:
        """What an earlier browser left open, if anything. Ask before the first `save`."""
        if not self._saved:
            return None
        others = len(self._saved) - PAGES_NAMED
        listed = ", ".join(self._saved[:PAGES_NAMED]) + (f" and {others} more" if others > 0 else "")
        return (
            f"The browser was restarted since the last step, and its pages were lost: {listed}. "
            "Logins are kept. Navigate again."
        )

    def save(self, urls: list[str]) -> None:
        pages = [shorten(each, 200) for each in urls if each and not each.startswith(("about:blank", "chrome-error:"))]
        if self._file and pages != self._saved:
            with contextlib.suppress(OSError):  # a full disk should not also cost the result
                self._file.truncate(0)
                self._file.write("\n".join(pages).encode(errors="replace"))
                self._saved = pages


def _open_locked(path: Path) -> BinaryIO | None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context(path.open("a+b", buffering=0))
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.seek(0)
        atexit.register(stack.pop_all().close)
        return file
    return None
