"""The order of a campaign: one gateway for a long time, to see what it leaks, and then one kill after another."""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.faults.calls import Callers
from benchmarks.faults.disk import Disk
from benchmarks.faults.gateway import Gateway
from benchmarks.faults.injector import Injector
from benchmarks.faults.leaks import LeakChecks
from benchmarks.faults.results import BREACHES_KEPT, Results
from benchmarks.faults.work.base import Setting, Work
from benchmarks.faults.work.episodes import Episodes
from benchmarks.faults.work.people import Credentials, SignIn
from benchmarks.faults.work.store import LargeCalls, Records, SmallWrites
from benchmarks.faults.work.workspaces import Checkpoints, DiskCap, Forks
from tests.support.site import ADMIN_TOKEN, KEY

FAULTS = 700  # about how many a long campaign has
REST = 5.0  # of the slow kinds of work, while there are no kills
GROWTH_MB = 32  # of the gateway's memory, between two readings at rest
WARM_CALLS = 40_000
COLD_GROWTH_MB = 64  # if the first reading came after fewer calls, when threads and caches were still being added
FULL_SECONDS = 1.0
CALLS_PER_FULL_DISK = 40_000
KILLS_AMID_ALL = 2
KILLS_PER_FULL_DISK = 7
KILLS_PER_HOME_CHECK = 25
STUCK_SECONDS = 600
PROGRESS_SECONDS = 10


class Campaign:
    """One run. `disk` is the small one under the gateway's home, if there is one."""

    def __init__(self, gateway: Gateway, disk: Disk | None, agents: int, calls: int, seed: int) -> None:
        self.results = results = Results()
        self._began = self._reported = time.monotonic()
        self._disk, self._calls = disk, calls
        self._gateway = gateway
        gateway.launch()
        self._callers = Callers(gateway, results, agents, seed)
        self._injector = Injector(gateway, self._callers, results, max(calls // FAULTS, 80), seed)
        setting = Setting(gateway, results, disk, seed, {KEY, ADMIN_TOKEN, *self._callers.keys})
        self._large_calls = LargeCalls(setting)
        self._cheap = [self._large_calls, SignIn(setting), Credentials(setting), Records(setting, self._callers)]
        self._costly = [kind(setting) for kind in (Checkpoints, Forks, Episodes, DiskCap, SmallWrites)]
        self._works: list[Work] = [*self._cheap, *self._costly]
        self._leaks = LeakChecks(gateway, results, setting.secrets)
        self._running: list[asyncio.Future] = []

    async def run(self, kills: int) -> None:
        await self._look_for_growth(self._calls // 2 if kills else self._calls)
        for number in range(kills):
            await self._kill_amid_work(number, max(self._calls - self._callers.total, 0) // (kills - number))
        if kills:
            await self._callers.call_each_server()
            await self._finish_work()
        self._leaks.check_no_workspace_is_left()
        family = self._gateway.family()
        if status := self._gateway.launched.stop():
            self.results.breach("leaks", f"the last gateway exited with {status}")
        self._leaks.check_after_end(family)
        self._leaks.check_home()
        self._callers.check_records()
        self._report_progress(is_due=True)

    async def _look_for_growth(self, calls: int) -> None:
        await self._work_without_kills(max(calls // 4, self._injector.calls_per_round))
        await asyncio.sleep(2.5)  # The gateway hands memory back two seconds after its last call.
        before = self._leaks.holdings()
        allowed_mb = GROWTH_MB if self._callers.total >= WARM_CALLS else COLD_GROWTH_MB
        await self._work_without_kills(calls)
        self._leaks.check_growth(before, allowed_mb)

    async def _work_without_kills(self, quota: int) -> None:
        callers, is_first = self._callers, not self._callers.total
        async with self._working(self._works, quota, REST):
            await self._until(lambda: all(work.steps for work in self._works))  # so that all code has been loaded
            while callers.total < quota:
                goal = min(callers.total + CALLS_PER_FULL_DISK, quota)
                if not is_first:
                    await self._fill_disk()
                    self._empty_disk()
                await self._until(lambda goal=goal: callers.total >= goal)
        await self._finish_work()
        await asyncio.to_thread(self._injector.mend_servers)
        await callers.call_each_server()

    async def _kill_amid_work(self, number: int, calls: int) -> None:
        """Each kill aims at one kind of work, and meets most of the others that are under way too."""
        gateway, quota = self._gateway, self._callers.total + calls
        # The costly kinds start processes after every kill, so they take turns, each for two kills in a row.
        costly = [self._costly[(number + each) % len(self._costly)] for each in range(2)]
        works = self._works if number < KILLS_AMID_ALL else [*self._cheap, *costly]
        target = costly[0] if number % 2 else self._cheap[number // 2 % len(self._cheap)]
        async with self._working(works, quota, rest=0):
            await self._until(lambda: self._callers.total >= quota and all(work.is_verified for work in works))
            if number % KILLS_PER_FULL_DISK == 1:
                await self._fill_disk()
            family = await asyncio.to_thread(gateway.family)
            await asyncio.to_thread(self._kill, target)
        self._empty_disk()
        self._leaks.check_after_end(family)
        self._large_calls.attempt(self._large_calls.check_after_kill)
        if number % KILLS_PER_HOME_CHECK == KILLS_PER_HOME_CHECK - 1:
            self._leaks.check_home()
            self._callers.check_records()
        for work in self._works:
            work.is_verified = False
        gateway.launch()

    def _kill(self, target: Work) -> None:
        target.wait_for_moment_to_kill()
        interrupted, running = [work for work in self._works if work.is_in_step], self._callers.running
        self._gateway.kill()
        self.results.count("faults", "gateway killed")
        self.results.count("calls", "cut short by a kill", running)
        for work in interrupted:
            work.count("kills in mid-step")

    @contextlib.asynccontextmanager
    async def _working(self, works: list[Work], quota: int, rest: float) -> AsyncIterator[None]:
        stop, stop_threads, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()
        self._callers.quota = quota
        with ThreadPoolExecutor(len(works)) as pool:
            self._running = [loop.run_in_executor(pool, work.run, stop_threads, rest) for work in works]
            self._running += [asyncio.create_task(each.run(stop)) for each in (self._callers, self._injector)]
            try:
                yield
            finally:
                stop.set()
                stop_threads.set()
                await asyncio.gather(*self._running)

    async def _fill_disk(self) -> None:
        if self._disk:
            await asyncio.to_thread(self._disk.fill)
            self.results.count("faults", "disk full")
            await asyncio.sleep(FULL_SECONDS)

    def _empty_disk(self) -> None:
        if self._disk:
            self._disk.empty()

    async def _finish_work(self) -> None:
        await asyncio.gather(*(asyncio.to_thread(work.conclude) for work in self._works))

    async def _until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + STUCK_SECONDS
        while not condition():
            if len(self.results.breaches) >= BREACHES_KEPT:
                raise RuntimeError("Too many checks have failed to go on.")
            if time.monotonic() > deadline or any(each.done() for each in self._running):
                waiting = [work.name for work in self._works if not (work.is_verified and work.steps)]
                raise TimeoutError(f"The campaign is stuck. This work has not recovered: {waiting}.")
            self._report_progress()
            await asyncio.sleep(0.02)

    def _report_progress(self, *, is_due: bool = False) -> None:
        if is_due or time.monotonic() > self._reported + PROGRESS_SECONDS:
            self._reported = time.monotonic()
            figures = f"{self._callers.total:,} calls, {self._gateway.life - 1} kills"
            breaches = sum(counts["BREACHES"] for counts in list(self.results.counts.values()))
            print(f"{self._reported - self._began:5.0f} s: {figures}, {breaches} breaches", file=sys.stderr, flush=True)
