"""Memory, process and CPU caps that the kernel enforces, in either version of cgroups.

Each sandbox has a cgroup. Those of one gateway share a parent with a low CPU weight, so the gateway goes first however
many of them are busy. Niceness would not do that, because it counts only within a cgroup.
"""

import asyncio
import contextlib
import errno
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from toolscore.common.threads import in_thread
from toolscore.sandbox.backends.bubblewrap.delegation import (
    NEEDED_CONTROLLERS,
    ROOT,
    Delegation,
    find_delegation,
    is_version_2,
    own_cgroups,
)

_PREFIX = "toolscore-"
_CPU_PERIOD = 100_000  # microseconds
_CPU_WEIGHT = 25  # of all sandboxes together. The gateway has the default, which is 100


@dataclass(frozen=True)
class Cgroup:
    """The cgroup of one sandbox. Version 1 has a folder for each controller, and version 2 has one for all."""

    folders: dict[str, Path]  # by controller, or under "" in version 2

    def wrap_command(self, command: list[str]) -> list[str]:
        """A command that enters the cgroup and then runs `command`, so that no child can start outside it."""
        script = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *map(str, self.folders.values()), "--", *command]

    def remove(self) -> None:
        """This blocks for up to five seconds, until the killed processes in it have exited."""
        for folder in self.folders.values():
            for _ in range(500):
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                time.sleep(0.01)


class Cgroups:
    """Makes the cgroups of one gateway's sandboxes, and the parent that they share."""

    def __init__(self, places: dict[str, Path], name: str, *, caps_cpu: bool, delegation: Delegation | None = None):
        self.places = places  # the cgroups that hold the parent, by controller
        self.caps_cpu = caps_cpu
        self._parents = {controller: place / name for controller, place in places.items()}
        self._delegation = delegation
        self._lock = threading.Lock()

    @classmethod
    def find(cls) -> "Cgroups | None":
        """Returns None if this user cannot create a cgroup with limits. This blocks."""
        name = f"{_PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
        try:
            found = cls._in_version_2(name) if is_version_2() else cls._in_version_1(name)
        except (OSError, KeyError):
            return None
        if found:
            try:
                found.make(256, 64, 1).remove()
            except OSError:
                found.close()
                return None
            found._sweep()
        return found

    @classmethod
    def _in_version_1(cls, name: str) -> "Cgroups":
        own = own_cgroups()
        cpu = ROOT / "cpu" / own.get("cpu", "")
        caps_cpu = (cpu / "cpu.cfs_quota_us").exists() and os.access(cpu, os.W_OK)
        places = {controller: ROOT / controller / own[controller] for controller in NEEDED_CONTROLLERS}
        return cls({**places, "cpu": cpu} if caps_cpu else places, name, caps_cpu=caps_cpu)

    @classmethod
    def _in_version_2(cls, name: str) -> "Cgroups | None":
        if not (delegation := find_delegation(name, _CPU_WEIGHT)):
            return None
        caps_cpu = "cpu" in (delegation.folder / "cgroup.subtree_control").read_text().split()
        return cls({"": delegation.folder}, name, caps_cpu=caps_cpu, delegation=delegation)

    async def make_in_thread(self, memory_mb: int, max_processes: int, cpus: float) -> Cgroup:
        """The kernel makes this wait while any process on the machine moves between cgroups."""
        making = asyncio.ensure_future(in_thread(self.make, memory_mb, max_processes, cpus))
        try:
            return await asyncio.shield(making)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                await in_thread((await making).remove)
            raise

    def make(self, memory_mb: int, max_processes: int, cpus: float) -> Cgroup:
        name = f"sandbox-{os.urandom(4).hex()}"
        size = memory_mb * 2**20
        cgroup = Cgroup({controller: parent / name for controller, parent in self._parents.items()})
        if "" in self._parents:
            caps = {"memory.max": size, "pids.max": max_processes}
            swap = {"memory.swap.max": 0}
        else:
            caps = {"memory.limit_in_bytes": size, "pids.max": max_processes}
            swap = {"memory.memsw.limit_in_bytes": size}
        try:
            self._make_parents()
            for folder in cgroup.folders.values():
                folder.mkdir()
            for key, value in {**caps, **swap}.items():
                path = (cgroup.folders.get("") or cgroup.folders[key.partition(".")[0]]) / key
                if key in caps or path.exists():
                    with path.open("r+") as file:  # "r+" fails in a plain folder, which is no cgroup
                        file.write(str(value))
            if self.caps_cpu:
                _cap_cpu(cgroup, cpus)
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def close(self) -> None:
        """This blocks."""
        self._sweep()
        if self._delegation:
            self._delegation.close()

    def _make_parents(self) -> None:
        with self._lock:
            for controller, parent in self._parents.items():
                if parent.exists():
                    continue
                parent.mkdir()
                if controller == "":
                    enabled = (*NEEDED_CONTROLLERS, "cpu") if self.caps_cpu else NEEDED_CONTROLLERS
                    (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in enabled))
                    if self.caps_cpu:
                        (parent / "cpu.weight").write_text(str(_CPU_WEIGHT))
                elif controller == "cpu":
                    (parent / "cpu.shares").write_text(str(_CPU_WEIGHT * 1024 // 100))

    def _sweep(self) -> None:
        """Remove our own empty cgroups, and those of gateways that were killed."""
        for controller, place in self.places.items():
            for parent in place.glob(f"{_PREFIX}*-*"):
                with contextlib.suppress(OSError, ValueError):
                    if parent == self._parents[controller] or _is_abandoned(parent):
                        for folder in parent.glob("sandbox-*"):
                            folder.rmdir()
                        parent.rmdir()


def _is_abandoned(parent: Path) -> bool:
    return not psutil.pid_exists(int(parent.name.split("-")[1]))


def _cap_cpu(cgroup: Cgroup, cpus: float) -> None:
    quota = round(cpus * _CPU_PERIOD)
    if folder := cgroup.folders.get(""):
        (folder / "cpu.max").write_text(f"{quota} {_CPU_PERIOD}")
        return
    folder = cgroup.folders["cpu"]
    (folder / "cpu.cfs_period_us").write_text(str(_CPU_PERIOD))
    try:
        (folder / "cpu.cfs_quota_us").write_text(str(quota))
    except OSError as error:
        if error.errno != errno.EINVAL:  # which means that the gateway's own cap is lower, and holds for this too
            raise
