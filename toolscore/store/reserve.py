"""A little disk space that is set aside, so that a workspace can be removed when the disk is full.

SQLite cannot open the store without writing to the disk, and removing a workspace needs the store.
"""

import contextlib
import os
import shutil
from pathlib import Path

from toolscore.store.home import Home

RESERVED_BYTES = 2**20


def reserve_space(home: Home) -> None:
    with contextlib.suppress(OSError):
        if not _path(home).exists() and not _is_full(home):
            home.folder("cache")
            _path(home).write_bytes(os.urandom(RESERVED_BYTES))  # which no file system can compress


def release_space_if_full(home: Home) -> None:
    with contextlib.suppress(OSError):
        if _is_full(home):
            _path(home).unlink()


def _is_full(home: Home) -> bool:
    return shutil.disk_usage(home.path).free < 2 * RESERVED_BYTES


def _path(home: Home) -> Path:
    return home.path / "cache" / "reserved-space"
