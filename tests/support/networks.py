"""Network namespaces of the tests' own."""

import contextlib
import ctypes
import os
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def in_network_of(pid):
    """This thread is in it meanwhile, and so for good are the threads, processes and sockets that it makes."""
    with Path("/proc/thread-self/ns/net").open() as own, Path(f"/proc/{pid}/ns/net").open() as other:
        _enter(other)
        try:
            yield
        finally:
            _enter(own)
