"""The restrictions that a sandbox's process 1 puts on itself, and so on all that it starts."""

import contextlib
import ctypes
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from toolscore.sandbox.inside import seccomp

NICENESS = 10  # so that the gateway goes first where the sandbox has no cgroup with a lower weight
_PR_SET_DUMPABLE = 4
_JOIN_SESSION_KEYRING = 1
_KEYCTL = dict(zip(("x86_64", "aarch64"), seccomp.REFUSED_CALLS["keyctl"], strict=True))


class Restrictions(NamedTuple):
    """What a back end leaves to process 1, which gets this as an argument."""

    max_processes: int = 0  # 0 means no limit
    cores: Sequence[int] = ()  # the only ones to run on, if there are any
    filters_calls: bool = False
    has_disk_cap: bool = False

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> "Restrictions":
        return cls(*json.loads(text))


def set_dumpable(is_dumpable: bool) -> None:
    """Other processes of the same user cannot open the memory or the descriptors of an undumpable process."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, int(is_dumpable), 0, 0, 0)


def harden(restrictions: Restrictions) -> None:
    """Process 1 calls this before it starts any other process, or any thread."""
    import resource

    if sys.platform != "linux":
        raise NotImplementedError
    if keyctl := _KEYCTL.get(os.uname().machine):
        ctypes.CDLL(None).syscall(keyctl, _JOIN_SESSION_KEYRING, None)  # no namespace hides the user's login keyring
    set_dumpable(False)
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # from inside, process 1 gets only the signals that it handles
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if restrictions.max_processes:
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NPROC, (restrictions.max_processes, restrictions.max_processes))
    if restrictions.cores:
        with contextlib.suppress(OSError):  # they have been taken from the gateway since it chose them
            os.sched_setaffinity(0, restrictions.cores)
    if restrictions.filters_calls:
        try:
            seccomp.refuse_risky_calls()
        except OSError as error:
            sys.exit(
                f"This kernel does not accept a seccomp filter ({error.strerror}). Launch with `--sandbox docker`."
            )
    if restrictions.has_disk_cap and seccomp.is_supported():
        with contextlib.suppress(OSError):  # as in an emulated container. The limit on a file's size still holds
            seccomp.refuse_preallocation()
