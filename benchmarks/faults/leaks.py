"""The checks for what a gateway leaves behind, or lets out."""

import contextlib
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.faults.gateway import Gateway
from benchmarks.faults.results import Results
from tests.support.site import is_alive
from toolscore.sandbox.backends.bubblewrap.cgroups import Cgroups

SETTLE_SECONDS = 30
_BAD_SIGNS = re.compile("Traceback|never retrieved|never awaited|Background work failed|Could not answer")
_WORD = re.compile(rb"(?<![\w-])[\w-]{16,200}(?![\w-])")


class Holdings(NamedTuple):
    """A gateway's processes by their commands, its descriptors by what they are open to, and its memory."""

    processes: Counter[str]
    descriptors: Counter[str]
    memory_mb: int


class LeakChecks:
    """Each method reports its breaches to the results."""

    def __init__(self, gateway: Gateway, results: Results, secrets: set[str]) -> None:
        self._gateway, self._results, self._secrets = gateway, results, secrets
        self._home = gateway.site.home
        self._mounts = self._read_mounts()
        self._cgroup_places = list(cgroups.places.values()) if (cgroups := Cgroups.find()) else []

    def holdings(self) -> Holdings:
        """Without the pooled connections, which grow to a fixed number: to the store, to servers, and our own."""
        process, descriptors = self._gateway.process, Counter()
        ours = {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_ESTABLISHED}
        port = self._gateway.port
        pooled = {each.fd for each in process.net_connections() if each.laddr.port != port or each.raddr in ours}
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                target = re.sub(r":\[\d+\]", "", str(link.readlink()))
                descriptors[target] += int(link.name) not in pooled and "/toolscore.db" not in target
        processes = Counter(each.partition(": ")[2] for each in _describe(self._gateway.family()))
        return Holdings(processes, descriptors, round(process.memory_info().rss / 2**20))

    def check_growth(self, before: Holdings, allowed_mb: int) -> None:
        def grown() -> list[object]:
            now = self.holdings()
            pairs = (now.processes, before.processes), (now.descriptors, before.descriptors)
            found: list[object] = [dict(late - early) for late, early in pairs if late.total() > early.total()]
            return found + [f"memory, to {now.memory_mb} MB"] * (now.memory_mb > before.memory_mb + allowed_mb)

        self._wait_for_none("grew", grown)
        for when, held in (("early", before), ("late", self.holdings())):
            figures = {"processes": held.processes.total(), "descriptors": held.descriptors.total()}
            for name, number in {**figures, "MB": held.memory_mb}.items():
                self._results.count(f"first gateway at rest, {when}", name, number)

    def check_no_workspace_is_left(self) -> None:
        def left() -> list[object]:
            folders = [each.relative_to(self._home) for each in self._home.glob("workspaces/*/*")]
            leases = self._gateway.site.sql("SELECT count(*) FROM temporary_workspaces")
            return [*map(str, folders), *self._cgroups(), *(self._read_mounts() - self._mounts), *["a lease"] * leases]

        self._wait_for_none("left behind", left)

    def check_after_end(self, family: list[psutil.Process]) -> None:
        """Of a gateway that was killed or stopped. `family` is from just before that."""
        self._wait_for_none("outlived the gateway", lambda: _describe([*family, *self._gateway.family()]))
        self._results.count("leaks", "processes that ended with their gateway", len(family))
        launched = self._gateway.launched
        launched.finish()
        output, launched.output = launched.output, ""
        if sign := _BAD_SIGNS.search(output):
            self._results.breach("log", output[max(sign.start() - 150, 0) :])
            print(output[max(sign.start() - 150, 0) :][:6000], file=sys.stderr)
        self._look_for_secrets("the gateway's output", output.encode())

    def check_home(self) -> None:
        """While no gateway runs."""
        for file in ("toolscore.db", "memory.db"):
            if (said := self._gateway.site.sql("PRAGMA integrity_check", file)) != "ok":
                self._results.breach("records", f"{file} is damaged: {said}")
        for folder, _, names in os.walk(self._home):
            for path in (Path(folder, name) for name in names):
                if path.is_file() and path.parent != self._home / "run":  # which tells local commands the keys
                    self._look_for_secrets(str(path.relative_to(self._home)), path.read_bytes())
        self._results.count("leaks", "searches of the home for secrets")

    def _look_for_secrets(self, place: str, content: bytes) -> None:
        words = {each.decode() for each in set(_WORD.findall(content))}
        if b"token-of-" in content or words & self._secrets:
            self._results.breach("leaks", f"a secret is in {place}")

    def _wait_for_none(self, what: str, find: Callable[[], list]) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS + 2 * self._gateway.episode_timeout
        while (found := find()) and time.monotonic() < deadline:
            time.sleep(0.25)
        if found:
            self._results.breach("leaks", f"{what}: {found}")

    def _cgroups(self) -> list[Path]:
        """Those of the running gateway's sandboxes, and any of an earlier gateway."""
        *earlier, running = self._gateway.pids
        patterns = [f"toolscore-{running}-*/*/", *(f"toolscore-{pid}-*" for pid in earlier)]
        return [each for place in self._cgroup_places for pattern in patterns for each in place.glob(pattern)]

    def _read_mounts(self) -> set[str]:
        return set(Path("/proc/self/mounts").read_text().splitlines())


def _describe(processes: Iterable[psutil.Process]) -> list[str]:
    described = []
    for each in set(processes):
        with contextlib.suppress(psutil.Error):
            if each.is_running() and is_alive(each.pid):
                described.append(f"{each.pid} ({each.status()}): {' '.join(each.cmdline())[:200]}")
    return described
