"""Starting the built-in servers by forking, so that a sandbox starts Python and imports the shared modules only once.

The fork server is a copy of process 1. An agent can read the memory of the servers, so three rules keep secrets out:

- The copy is made before process 1 has read anything from the gateway, and it closes the gateway's stream at once.
- The fork server receives only descriptors. Each child reads its own request, so it never holds another's `env`.
- A pod's process 1 starts with a key in its environment, so it has no fork server.

The fork server itself becomes the last of the servers to start, which frees its memory. Any later start is ordinary.
"""

import asyncio
import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from toolscore.sandbox.inside.hardening import set_dumpable

FORK_SECONDS = 20.0
_SERVERS = frozenset({"toolscore_servers.code", "toolscore_servers.shell", "toolscore_servers.files"})
_SHARED_MODULES = ("toolscore.authoring.server", "toolscore_servers._shared.preloaded")
_LAST = b"last"


class ForkServer:
    """Process 1's handle on the fork server. The processes that it forks become children of process 1."""

    def __init__(self) -> None:
        """Make this before the event loop, and before any thread."""
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._python_command = sys.orig_argv[: -len(sys.argv)]  # all that comes before the module's name
        self._unstarted = set(_SERVERS)
        gc.freeze()  # a collection would write to every object, and so unshare its page
        if os.fork() == 0:
            self._requests.close()
            _serve(theirs)
        theirs.close()
        self._requests.setblocking(False)

    def can_run(self, command: Sequence[str], environment: Mapping[str, str]) -> bool:
        *python_command, module = command
        needs_loader = any(name.startswith("LD_") and os.environ.get(name) != environment[name] for name in environment)
        return python_command == self._python_command and module in _SERVERS and not needs_loader

    async def fork(self, program: Mapping[str, Any], streams: Sequence[int]) -> int | None:
        """Start a server with these standard streams, and return its id. None means that it was not started.

        `program` has its `command`, `cwd` and `environment`.
        """
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        try:
            with ours, theirs:
                self._unstarted.discard(program["command"][-1])
                socket.send_fds(self._requests, [b"fork" if self._unstarted else _LAST], [theirs.fileno(), *streams])
                theirs.close()
                if not self._unstarted:
                    self._requests.close()
                async with asyncio.timeout(FORK_SECONDS):
                    await loop.sock_sendall(ours, json.dumps(program).encode() + b"\n")
                    return int(await loop.sock_recv(ours, 32))
        except TimeoutError:  # something in the sandbox has stopped it
            self._requests.close()
        except (OSError, ValueError):  # it is gone, or the sandbox is at its cap of processes
            pass
        return None


def _serve(requests: socket.socket) -> NoReturn:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.close(nothing)
    _show_command(["toolscore", "fork-server"])
    control, *streams = _fork_on_request(requests)
    requests.close()
    for stream, descriptor in enumerate(streams):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    module = _take_request(control)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    sys.exit()


def _fork_on_request(requests: socket.socket) -> list[int]:
    """This returns only in the process that is to be a server, with the descriptors that were sent for it."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 4, 4)
        if not descriptors:
            os._exit(0)
        for name in _SHARED_MODULES:
            importlib.import_module(name)
        gc.freeze()
        with contextlib.suppress(OSError):
            if message == _LAST or _fork_orphan():
                return descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_orphan() -> bool:
    """Fork twice, so that process 1 adopts the new process and gets its exit status. Returns True in that process."""
    if middle := os.fork():
        os.waitpid(middle, 0)
        return False
    with contextlib.suppress(OSError):
        if os.fork() == 0:
            return True
    os._exit(0)


def _take_request(control: int) -> str:
    """Set this process up as if it had been started with the request's command. Returns the module to run."""
    with open(control, "rb") as reader:
        request = json.loads(reader.readline())
        os.setsid()
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["environment"])
        os.write(control, str(os.getpid()).encode())
    time.tzset()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    del sys.argv[1:]
    _show_command(request["command"])
    set_dumpable(True)  # or its children could not raise their own OOM scores
    return str(request["command"][-1])


def _show_command(command: Sequence[str]) -> None:
    """Overwrite the arguments that `ps` shows, which are process 1's."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = int(fields[45]), int(fields[46])  # arg_start and arg_end in proc_pid_stat(5)
    if size := end - start:  # gVisor gives zeros
        ctypes.memmove(start, b"\0".join(map(os.fsencode, command))[: size - 1].ljust(size, b"\0"), size)
