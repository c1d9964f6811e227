"""Ending everything that a server started, and the small process that does so if the gateway is killed.

A server's descendants are known three ways, since each can be escaped: by process group, by ancestry,
and by a mark in the environment, which even a detached daemon inherits.

As a script, this waits for its input to end, as it does when the gateway dies in any way. Each line
that it reads lists the process groups then alive, and says whether there may be containers.
"""

import contextlib
import os
import sys

TYPE_CHECKING = False  # `typing` is not worth its memory in a process that only waits
if TYPE_CHECKING:
    import psutil

MARK_VARIABLE = "MCP_GATEWAY_PROCESS"
CONTAINER_LABEL = "toolscore.gateway"


def find(mark: str, groups: list[int], variable: str = MARK_VARIABLE) -> "set[psutil.Process]":
    import psutil

    found = set()
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            children.setdefault(process.ppid(), []).append(process)
            group = os.getpgid(process.pid) if hasattr(os, "getpgid") else process.pid
            if group in groups or process.environ().get(variable, "").startswith(mark):
                found.add(process)
    unvisited = list(found)
    while unvisited:
        descendants = children.pop(unvisited.pop().pid, [])
        found.update(descendants)
        unvisited += descendants
    return {process for process in found if process.pid != os.getpid()}


def end(mark: str, groups: list[int], grace: float, known: "set[psutil.Process] | None" = None) -> None:
    """Ask them to stop, and after `grace` seconds make them."""
    import time

    import psutil

    def alive(processes: set[psutil.Process]) -> set[psutil.Process]:
        living = set()
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living.add(process)
        return living

    remaining = known or set()
    for stop in ("terminate", "kill", "kill"):  # again, for whatever was forked meanwhile
        if not (remaining := alive(remaining | find(mark, groups))):
            return
        for process in remaining:
            with contextlib.suppress(psutil.Error):
                getattr(process, stop)()
        deadline = time.monotonic() + grace
        while (remaining := alive(remaining)) and time.monotonic() < deadline:
            time.sleep(0.01)  # not psutil's wait, which would take a child's status from its event loop


def remove_containers(mark: str) -> None:
    import docker

    engine = docker.from_env().api
    for container in engine.containers(all=True, filters={"label": f"{CONTAINER_LABEL}={mark}"}):
        with contextlib.suppress(docker.errors.APIError):  # it is already on its way out
            engine.remove_container(container["Id"], force=True)


if __name__ == "__main__":
    latest = b""
    for line in sys.stdin.buffer:
        latest = line
    if latest != b"done\n":
        if sys.platform != "win32":  # there, job objects end the processes
            end(sys.argv[1], [int(word) for word in latest.split() if word.isdigit()], grace=0.5)
        if b"containers" in latest:
            remove_containers(sys.argv[1])
