"""Memory and process caps where there are no cgroups: look often, and kill what is over.

It counts what it did in the files that a cgroup would have, so that servers explain it the same way.
"""

import contextlib
import os
import signal
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

LOOK_SECONDS = 0.1
CHANCES = 20  # looks in a row that a sandbox may be over a cap, before all of it is ended
_COUNTERS = {"memory.events": "oom_kill", "pids.events": "max"}


class _Task(NamedTuple):
    pid: int
    session: int
    threads: int
    resident: int


@dataclass
class Watched:
    memory_bytes: int
    max_processes: int
    counters: Path
    on_overrun: Callable[[str], None]  # called from the watchdog's thread
    kills: Counter[str] = field(default_factory=Counter)
    strikes: int = 0

    def record(self, name: str) -> None:
        self.kills[name] += 1
        with contextlib.suppress(OSError):
            (self.counters / name).write_text(f"{_COUNTERS[name]} {self.kills[name]}\n")


def make_counters(folder: Path) -> Path:
    folder.mkdir()
    for name, key in _COUNTERS.items():
        (folder / name).write_text(f"{key} 0\n")
    return folder


class Watchdog:
    def __init__(self) -> None:
        self._watched: dict[int, Watched] = {}
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, pid: int, watched: Watched) -> None:
        self._watched[pid] = watched
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
            self._thread.start()

    def forget(self, pid: int) -> None:
        self._watched.pop(pid, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            if watched := list(self._watched.items()):
                children = _children_by_parent()
                for pid, each in watched:
                    _check(each, _descendants(pid, children)[1:])  # less the supervisor


def _check(watched: Watched, tasks: list[_Task]) -> None:
    if sum(task.threads for task in tasks) > watched.max_processes:
        cap, sessions = f"{watched.max_processes} processes and threads", Counter[int]()
        for task in tasks:
            sessions[task.session] += task.threads
        watched.record("pids.events")
        _kill([task.pid for task in tasks if task.session == sessions.most_common(1)[0][0]])
    elif sum(task.resident for task in tasks) > watched.memory_bytes and (
        sum((shares := {task.pid: _share_of_memory(task) for task in tasks}).values()) > watched.memory_bytes
    ):
        cap = f"{watched.memory_bytes // 2**20} MB of memory"
        if watched.strikes % 5 == 0:  # the last one killed takes a while to give its memory back
            watched.record("memory.events")
            _kill([max(shares, key=lambda pid: (_is_expendable(pid), shares[pid]))])
    else:
        watched.strikes = 0
        return
    watched.strikes += 1
    if watched.strikes == CHANCES:
        watched.on_overrun(f"stayed over its cap of {cap}")


def _kill(pids: list[int]) -> None:
    groups = set()
    for pid in pids if len(pids) > 1 else ():
        with contextlib.suppress(OSError):
            groups.add(-os.getpgid(pid))  # which also reaches those forked since we looked
    for target in (*groups, *pids):
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)


def _children_by_parent() -> dict[int, list[_Task]]:
    """Straight from /proc: psutil takes several times as long, and this runs ten times a second."""
    children, page = defaultdict(list), os.sysconf("SC_PAGE_SIZE")
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        if len(fields := _read(f"/proc/{name}/stat").rpartition(b")")[2].split()) > 21:
            children[int(fields[1])].append(_Task(int(name), int(fields[3]), int(fields[17]), int(fields[21]) * page))
    return children


def _descendants(pid: int, children: dict[int, list[_Task]]) -> list[_Task]:
    found = list(children.get(pid, ()))
    for task in found:
        found += children.pop(task.pid, ())
    return found


def _share_of_memory(task: _Task) -> int:
    """Pages that processes share count once."""
    share = _read(f"/proc/{task.pid}/smaps_rollup").partition(b"\nPss:")[2].split()
    return int(share[0]) * 1024 if share else task.resident


def _is_expendable(pid: int) -> bool:
    return int(_read(f"/proc/{pid}/oom_score_adj") or 0) >= 1000  # as the servers mark what they start


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(4096)
    except OSError:
        return b""
