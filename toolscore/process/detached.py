"""Starting a process that is meant to outlive this one."""

import subprocess
import sys
from collections.abc import Sequence
from typing import Any


def start_detached(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """It gets neither this terminal's Ctrl-C, nor what ends this process's group or job. `options` go to `Popen`."""
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    flags = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    except PermissionError:  # this process is in a job that lets nothing leave it
        return subprocess.Popen(command, creationflags=flags, **options)
