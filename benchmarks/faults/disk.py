"""A small disk for the home, in a mount namespace of the campaign's own, and filling it."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

_INSIDE = "TOOLSCORE_CAMPAIGN_NAMESPACE"


def enter_mount_namespace() -> str | None:
    """Run this program afresh in one. Returns None once it is inside, or else the reason why it cannot be."""
    if os.environ.get(_INSIDE):
        return None
    if not shutil.which("unshare"):
        return "this machine has no `unshare`"
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    tried = subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True, check=False)
    if tried.returncode:
        return f"no tmpfs can be mounted ({tried.stderr.decode().strip()})"
    return os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], {**os.environ, _INSIDE: "1"})


class Disk:
    """The small disk that is mounted at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.full_until = 0.0
        self._filler = folder / "filler"

    def fill(self) -> None:
        self.full_until = float("inf")
        with self._filler.open("wb") as file:
            for size in (2**24, 2**20, 2**12):
                with contextlib.suppress(OSError):
                    for _ in range(4096):
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)

    def empty(self) -> None:
        if self._filler.exists():
            self._filler.unlink()
            self.full_until = time.monotonic()
