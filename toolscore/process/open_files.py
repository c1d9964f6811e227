"""The limit on this process's open files."""

import contextlib
import sys

from toolscore.protocol import limits


def raise_open_file_limit() -> None:
    """The usual limit, which is 1,024 on Linux and 256 on macOS, is too low for many connections or servers."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * limits.CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 2 * limits.CONNECTIONS)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
