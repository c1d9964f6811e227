"""Waiting for a process to exit without a thread."""

import contextlib
import os
import sys


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that becomes readable when the process exits. Only Linux 5.3 and later have them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):  # the second is for a Python built for an older Linux
            return os.pidfd_open(pid)
    return None
