"""Memory, process and CPU caps that the kernel enforces, in either version of cgroups."""

import asyncio
import contextlib
import errno
import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from toolscore.common.threads import in_thread

ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("memory", "pids")
_PREFIX = "toolscore-"
_CPU_PERIOD = 100_000  # microseconds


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


@dataclass(frozen=True)
class Cgroups:
    """The parent cgroups under which this user may create one for each sandbox."""

    parents: dict[str, Path]
    caps_cpu: bool = False  # systemd often gives a user only the other two controllers

    @classmethod
    def find(cls) -> "Cgroups | None":
        """Returns None if this user cannot create a cgroup with limits."""
        with contextlib.suppress(OSError, KeyError, StopIteration):
            lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
            own = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
            if (ROOT / "cgroup.controllers").exists():
                start = ROOT / own[""]
                parent = next(filter(_is_delegated, (start, *start.parents)))
                found = cls({"": parent}, _enable_cpu(parent))
            else:
                cpu = ROOT / "cpu" / own.get("cpu", "")
                caps_cpu = (cpu / "cpu.cfs_quota_us").exists() and os.access(cpu, os.W_OK)
                names = (*_CONTROLLERS, "cpu") if caps_cpu else _CONTROLLERS
                found = cls({name: ROOT / name / own[name] for name in names}, caps_cpu)
            found.make(256, 64, 1).remove()
            found.sweep()
            return found
        return None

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
        name = f"{_PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
        size = memory_mb * 2**20
        cgroup = Cgroup({controller: parent / name for controller, parent in self.parents.items()})
        if "" in self.parents:
            caps = {"memory.max": size, "pids.max": max_processes}
            swap = {"memory.swap.max": 0}
        else:
            caps = {"memory.limit_in_bytes": size, "pids.max": max_processes}
            swap = {"memory.memsw.limit_in_bytes": size}
        try:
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

    def sweep(self) -> None:
        """Remove the cgroups of gateways that were killed."""
        for parent in self.parents.values():
            for folder in parent.glob(f"{_PREFIX}*-*"):
                with contextlib.suppress(OSError, ValueError):
                    if not psutil.pid_exists(int(folder.name.split("-")[1])):
                        folder.rmdir()


def _cap_cpu(cgroup: Cgroup, cpus: float) -> None:
    """A lower weight lets the gateway go first. Niceness would not, because it counts only within a cgroup."""
    quota = round(cpus * _CPU_PERIOD)
    if folder := cgroup.folders.get(""):
        (folder / "cpu.max").write_text(f"{quota} {_CPU_PERIOD}")
        (folder / "cpu.weight").write_text("50")  # the default is 100
        return
    folder = cgroup.folders["cpu"]
    (folder / "cpu.shares").write_text("512")  # the default is 1024
    (folder / "cpu.cfs_period_us").write_text(str(_CPU_PERIOD))
    try:
        (folder / "cpu.cfs_quota_us").write_text(str(quota))
    except OSError as error:
        if error.errno != errno.EINVAL:  # which means that the gateway's own cap is lower, and holds for this too
            raise


def _enable_cpu(parent: Path) -> bool:
    """Whether cgroups in this folder of version 2 can have a CPU cap."""
    subtree_control = parent / "cgroup.subtree_control"
    with contextlib.suppress(OSError):
        subtree_control.write_text("+cpu")
    return "cpu" in subtree_control.read_text().split()


def _is_delegated(folder: Path) -> bool:
    """Whether this user may create limited cgroups in `folder`.

    In version 2 a cgroup with processes cannot have limited children, so ours go beside the gateway's own.
    """
    subtree_control = folder / "cgroup.subtree_control"
    is_ours = os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK)
    return is_ours and set(_CONTROLLERS) <= set(subtree_control.read_text().split())
