"""Memory and process caps that the kernel enforces, in either version of cgroups."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("memory", "pids")
_PREFIX = "toolscore-"


@dataclass(frozen=True)
class Cgroup:
    folders: dict[str, Path]  # by where each belongs under /sys/fs/cgroup

    def wrap_command(self, command: list[str]) -> list[str]:
        """The command, run so that it is inside before it can start any child."""
        script = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *map(str, self.folders.values()), "--", *command]

    def remove(self) -> None:
        """This blocks until its last processes, which are dying, have gone."""
        for folder in self.folders.values():
            for _ in range(500):
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                time.sleep(0.01)


@dataclass(frozen=True)
class Cgroups:
    parents: dict[str, Path]

    @classmethod
    def find(cls) -> "Cgroups | None":
        with contextlib.suppress(OSError, KeyError, StopIteration):
            lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
            own = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
            if (ROOT / "cgroup.controllers").exists():
                start = ROOT / own[""]
                found = cls({"": next(filter(_is_delegated, (start, *start.parents)))})
            else:
                found = cls({name: ROOT / name / own[name] for name in _CONTROLLERS})
            found.make(256, 64).remove()
            found.sweep()
            return found
        return None

    def make(self, memory_mb: int, max_processes: int) -> Cgroup:
        name, size = f"{_PREFIX}{os.getpid()}-{os.urandom(4).hex()}", memory_mb * 2**20
        cgroup = Cgroup({place: parent / name for place, parent in self.parents.items()})
        if "" in self.parents:
            caps, swap = {"memory.max": size, "pids.max": max_processes}, {"memory.swap.max": 0}
        else:
            caps, swap = (
                {"memory.limit_in_bytes": size, "pids.max": max_processes},
                {"memory.memsw.limit_in_bytes": size},
            )
        try:
            for folder in cgroup.folders.values():
                folder.mkdir()
            for key, value in {**caps, **swap}.items():
                path = (cgroup.folders.get("") or cgroup.folders[key.partition(".")[0]]) / key
                if key in caps or path.exists():
                    with path.open("r+") as file:  # never creates one: a plain folder must not pass for a cgroup
                        file.write(str(value))
        except OSError:
            cgroup.remove()
            raise
        return cgroup

    def sweep(self) -> None:
        """Remove what gateways that were killed have left."""
        for parent in self.parents.values():
            for folder in parent.glob(f"{_PREFIX}*-*"):
                with contextlib.suppress(OSError, ValueError):
                    if not psutil.pid_exists(int(folder.name.split("-")[1])):
                        folder.rmdir()


def _is_delegated(folder: Path) -> bool:
    """In version 2 a cgroup with processes can have no capped children, so ours go beside the gateway's."""
    offered = folder / "cgroup.subtree_control"
    is_ours = os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK)
    return is_ours and set(_CONTROLLERS) <= set(offered.read_text().split())
