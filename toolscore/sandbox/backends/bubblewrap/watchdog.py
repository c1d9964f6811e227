"""The caps where there are no cgroups: poll often, and kill what is over.

A process can neither grow nor fork without using CPU. So a poll reads only the CPU clocks of a sandbox's processes,
which is cheap, and reads /proc only for a sandbox in which one of them has moved.

The watchdog counts its kills in the files that a cgroup would have, so that servers can explain both in the same way.
"""

import contextlib
import mmap
import os
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.1
ASLEEP_AFTER_POLLS = 20  # without activity, or anything from the gateway. It then gets only every few polls
ASLEEP_POLL_EVERY = 4
MAX_POLLS_OVER_LIMIT = 20  # in a row, before the whole sandbox is killed
_OUTSIDERS_SECONDS = 2.0  # for which a process id is trusted not to have been reused
_COUNTERS = {"memory.events": "oom_kill", "pids.events": "max"}


class _ProcessInfo(NamedTuple):
    pid: int
    parent: int
    session: int
    threads: int
    resident_bytes: int


@dataclass
class WatchedCaps:
    """One sandbox's limits on memory and processes, and what the watchdog has done to enforce them."""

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


@dataclass
class _WatchedSandbox:
    """What the watchdog enforces for one sandbox, and what it last saw of it."""

    caps: WatchedCaps | None  # None if a cgroup holds them
    cores: frozenset[int]  # the only ones that it may run on, if there are any
    pids: list[int] = field(default_factory=list)
    clocks: list[int] = field(default_factory=list)  # their CPU clocks
    cpu_time: int | None = None  # the sum of those
    polls_to_check: int = 0
    idle_polls: int = 0

    def is_active(self) -> bool:
        self.idle_polls += 1
        if self.idle_polls > ASLEEP_AFTER_POLLS and self.idle_polls % ASLEEP_POLL_EVERY:
            return False
        try:
            cpu_time = sum(map(time.clock_gettime_ns, self.clocks))
        except OSError:  # one has ended
            cpu_time = None
        if not cpu_time or cpu_time != self.cpu_time or (self.caps and self.caps.polls_over_limit):
            self.polls_to_check = 2  # the second finds a child that was being forked during the first
            self.idle_polls = 0
        self.cpu_time = cpu_time
        return self.polls_to_check > 0

    def check(self, processes: list[_ProcessInfo]) -> None:
        self.polls_to_check -= 1
        self.pids = [each.pid for each in processes]
        self.clocks = [~pid << 3 | 2 for pid in self.pids]  # as clock_getcpuclockid(3) gives them
        if self.caps:
            _enforce_caps(self.caps, processes[1:])  # the first is the supervisor
        for process in processes if self.cores else ():
            _keep_on_cores(process, self.cores)


class Watchdog:
    """A thread that polls the processes of every watched sandbox."""

    def __init__(self) -> None:
        self._watched: dict[int, _WatchedSandbox] = {}  # by the id of bubblewrap's process
        self._outsiders: set[int] = set()  # the processes that are in no sandbox
        self._outsiders_expiry = 0.0
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, pid: int, caps: WatchedCaps | None, cores: list[int]) -> None:
        self._watched[pid] = _WatchedSandbox(caps, frozenset(cores))
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
            self._thread.start()

    def wake(self, pid: int) -> None:
        """The sandbox has been sent something, so it gets every poll again."""
        if watched := self._watched.get(pid):
            watched.idle_polls = 0

    def forget(self, pid: int) -> None:
        self._watched.pop(pid, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        known: set[int] = set()
        while not self._closed.wait(POLL_SECONDS):
            watched = self._watched.copy()
            if active := {pid: each for pid, each in watched.items() if each.is_active()}:
                # A new sandbox's processes may have been taken for outsiders before it was watched.
                if watched.keys() - known or time.monotonic() > self._outsiders_expiry:
                    self._outsiders = {0}  # which stands for any parent that the gateway cannot see
                    self._outsiders_expiry = time.monotonic() + _OUTSIDERS_SECONDS
                known = set(watched)
                idle = {pid for key in watched.keys() - active.keys() for pid in (key, *watched[key].pids)}
                self._check_active(active, idle)

    def _check_active(self, active: dict[int, _WatchedSandbox], idle: set[int]) -> None:
        listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        self._outsiders &= {0, *listed}
        children = defaultdict(list)
        for process in filter(None, map(_describe, listed - self._outsiders - idle)):
            children[process.parent].append(process)
        for pid, sandbox in active.items():
            sandbox.check(_descendants(pid, children))
        # A process whose parent has just ended, or is in a sandbox that has just woken, is read again next time.
        for root in list(self._outsiders):
            self._outsiders.update(each.pid for each in _descendants(root, children) if each.pid not in active)


def _keep_on_cores(process: _ProcessInfo, cores: frozenset[int]) -> None:
    """Any thread can choose other cores for itself."""
    if sys.platform != "linux":
        raise NotImplementedError
    with contextlib.suppress(OSError):
        tasks = f"/proc/{process.pid}/task"
        for thread in [process.pid] if process.threads == 1 else map(int, os.listdir(tasks)):  # noqa: PTH208
            with contextlib.suppress(OSError):
                if not os.sched_getaffinity(thread) <= cores:
                    os.sched_setaffinity(thread, cores)


def _enforce_caps(caps: WatchedCaps, processes: list[_ProcessInfo]) -> None:
    exceeded = _enforce_process_limit(caps, processes) or _enforce_memory_limit(caps, processes)
    if not exceeded:
        caps.polls_over_limit = 0
        return
    caps.polls_over_limit += 1
    if caps.polls_over_limit == MAX_POLLS_OVER_LIMIT:
        caps.on_overrun(f"stayed over its cap of {exceeded}")


def _enforce_process_limit(caps: WatchedCaps, processes: list[_ProcessInfo]) -> str | None:
    """If there are too many threads, kill the session that has the most, and return the limit in words."""
    if sum(process.threads for process in processes) <= caps.max_processes:
        return None
    threads_by_session = Counter[int]()
    for process in processes:
        threads_by_session[process.session] += process.threads
    [(largest, _)] = threads_by_session.most_common(1)
    caps.count_kill("pids.events")
    _kill([process.pid for process in processes if process.session == largest])
    return f"{caps.max_processes} processes and threads"


def _enforce_memory_limit(caps: WatchedCaps, processes: list[_ProcessInfo]) -> str | None:
    """If too much memory is in use, kill the largest process, and return the limit in words."""
    if sum(process.resident_bytes for process in processes) <= caps.memory_bytes:
        return None
    shares = {process.pid: _share_of_memory(process) for process in processes}  # exact, but slower to read
    if sum(shares.values()) <= caps.memory_bytes:
        return None
    if caps.polls_over_limit % 5 == 0:  # a killed process takes a while to give its memory back
        caps.count_kill("memory.events")
        _kill([max(shares, key=lambda pid: (_is_expendable(pid), shares[pid]))])
    return f"{caps.memory_bytes // 2**20} MB of memory"


def _kill(pids: list[int]) -> None:
    groups = set()
    if len(pids) > 1:  # killing their groups also reaches the processes forked since the poll
        for pid in pids:
            with contextlib.suppress(OSError):
                groups.add(-os.getpgid(pid))
    for target in (*groups, *pids):
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)


def _describe(pid: int) -> _ProcessInfo | None:
    """This reads /proc directly, because psutil takes several times as long and this runs ten times a second."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) <= 21:
        return None
    return _ProcessInfo(
        pid=pid,
        parent=int(fields[1]),
        session=int(fields[3]),
        threads=int(fields[17]),
        resident_bytes=int(fields[21]) * mmap.PAGESIZE,
    )


def _descendants(pid: int, children: dict[int, list[_ProcessInfo]]) -> list[_ProcessInfo]:
    """This takes them out of `children`."""
    found = children.pop(pid, [])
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
