"""Running the benchmark in a network namespace of its own, since one peer listens on every interface."""

import os
import shutil
import socket
import struct
import subprocess
import sys

_MARK = "BENCHMARK_IS_ISOLATED"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def isolate() -> bool:
    """Starts this program again inside a namespace, where it returns True. False if none can be had."""
    if os.environ.get(_MARK):
        import fcntl

        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        return True
    if unshare := shutil.which("unshare"):
        for flags in (["--net"], ["--net", "--map-root-user"]):
            if subprocess.run([unshare, *flags, "true"], capture_output=True, check=False).returncode == 0:
                os.execve(unshare, [unshare, *flags, sys.executable, *sys.orig_argv[1:]], {**os.environ, _MARK: "1"})
    return False
