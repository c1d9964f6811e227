"""Memory and process caps where there are no cgroups: poll often, and kill what is over.

The watchdog counts its kills in the files that a cgroup would have, so that servers can explain both in the same way.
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

POLL_SECONDS = 0.1
MAX_POLLS_OVER_LIMIT = 20  # in a row, before the whole sandbox is killed
_COUNTERS = {"memory.events": "oom_kill", "pids.events": "max"}


class _ProcessInfo(NamedTuple):
    pid: int
    session: int
    threads: int
    resident_bytes: int


@dataclass
class WatchedSandbox:
    """One sandbox's limits, and what the watchdog has done to enforce them."""

    memory_bytes: int
    max_processes: int
    counters: Path
    on_overrun: Callable[[str], None]  # called from the watchdog's thread
    kills: Counter[str] = field(default_factory=Counter)
    polls_over_limit: int = 0

    def count_kill(self, name: str) -> None:
        self.kills[name] += 1
        with contextlib.suppress(OSError):
            (self.counters / name).write_text(f"{_COUNTERS[name]} {self.kills[name]}\n")


def make_counters(folder: Path) -> Path:
    folder.mkdir()
    for name, key in _COUNTERS.items():
        (folder / name).write_text(f"{key} 0\n")
    return folder


class Watchdog:
    """A thread that polls the processes of every watched sandbox."""

    def __init__(self) -> None:
        self._watched: dict[int, WatchedSandbox] = {}
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, pid: int, watched: WatchedSandbox) -> None:
        self._watched[pid] = watched
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
            self._thread.start()

    def forget(self, pid: int) -> None:
        self._watched.pop(pid, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            if watched := list(self._watched.items()):
                children = _children_by_parent()
                for pid, each in watched:
                    _check(each, _descendants(pid, children)[1:])  # the first is the supervisor


def _check(watched: WatchedSandbox, processes: list[_ProcessInfo]) -> None:
    exceeded = _enforce_process_limit(watched, processes) or _enforce_memory_limit(watched, processes)
    if not exceeded:
        watched.polls_over_limit = 0
        return
    watched.polls_over_limit += 1
    if watched.polls_over_limit == MAX_POLLS_OVER_LIMIT:
        watched.on_overrun(f"stayed over its cap of {exceeded}")


def _enforce_process_limit(watched: WatchedSandbox, processes: list[_ProcessInfo]) -> str | None:
    """If there are too many threads, kill the session that has the most, and return the limit in words."""
    if sum(process.threads for process in processes) <= watched.max_processes:
        return None
    threads_by_session = Counter[int]()
    for process in processes:
        threads_by_session[process.session] += process.threads
    [(largest, _)] = threads_by_session.most_common(1)
    watched.count_kill("pids.events")
    _kill([process.pid for process in processes if process.session == largest])
    return f"{watched.max_processes} processes and threads"


def _enforce_memory_limit(watched: WatchedSandbox, processes: list[_ProcessInfo]) -> str | None:
    """If too much memory is in use, kill the largest process, and return the limit in words."""
    if sum(process.resident_bytes for process in processes) <= watched.memory_bytes:
        return None
    shares = {process.pid: _share_of_memory(process) for process in processes}  # exact, but slower to read
    if sum(shares.values()) <= watched.memory_bytes:
        return None
    if watched.polls_over_limit % 5 == 0:  # a killed process takes a while to give its memory back
        watched.count_kill("memory.events")
        _kill([max(shares, key=lambda pid: (_is_expendable(pid), shares[pid]))])
    return f"{watched.memory_bytes // 2**20} MB of memory"


def _kill(pids: list[int]) -> None:
    groups = set()
    if len(pids) > 1:  # killing their groups also reaches the processes forked since the poll
        for pid in pids:
            with contextlib.suppress(OSError):
                groups.add(-os.getpgid(pid))
    for target in (*groups, *pids):
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)


def _children_by_parent() -> dict[int, list[_ProcessInfo]]:
    """This reads /proc directly, because psutil takes several times as long and this runs ten times a second."""
    children = defaultdict(list)
    page_size = os.sysconf("SC_PAGE_SIZE")
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        fields = _read(f"/proc/{name}/stat").rpartition(b")")[2].split()
        if len(fields) > 21:
            parent = int(fields[1])
            process = _ProcessInfo(
                pid=int(name),
                session=int(fields[3]),
                threads=int(fields[17]),
                resident_bytes=int(fields[21]) * page_size,
            )
            children[parent].append(process)
    return children


def _descendants(pid: int, children: dict[int, list[_ProcessInfo]]) -> list[_ProcessInfo]:
    found = list(children.get(pid, ()))
    for process in found:
        found += children.pop(process.pid, ())
    return found


def _share_of_memory(process: _ProcessInfo) -> int:
    """The proportional set size, in which a shared page is divided among the processes that share it."""
    share = _read(f"/proc/{process.pid}/smaps_rollup").partition(b"\nPss:")[2].split()
    return int(share[0]) * 1024 if share else process.resident_bytes


def _is_expendable(pid: int) -> bool:
    return int(_read(f"/proc/{pid}/oom_score_adj") or 0) >= 1000  # the built-in servers set this on what they start


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(4096)
    except OSError:
        return b""
