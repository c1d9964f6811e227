"""What all kinds of work share: taking steps, telling a failure from a breach, and recovering."""

import random
import threading
import time
from dataclasses import dataclass, field

import httpx2

from benchmarks.faults.disk import Disk
from benchmarks.faults.gateway import Gateway
from benchmarks.faults.results import Results
from tests.support.control import add_agent
from tests.support.records import bearer

DISK_GRACE_SECONDS = 3.0  # for the gateway to see that its disk has room again


class Breach(Exception):
    """The gateway gave a wrong answer, or lost what it had acknowledged. No fault excuses that."""


class Refused(Exception):
    """The gateway said that it could not do something. A kill or a full disk excuses that."""


@dataclass
class Setting:
    """What every kind of work is given. `secrets` collects the values that must be in no log and no record."""

    gateway: Gateway
    results: Results
    disk: Disk | None
    seed: int
    secrets: set[str] = field(default_factory=set)


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Breach(f"{what}: expected {str(wanted)[:300]}, found {str(found)[:300]}")


def succeeded(answer: httpx2.Response) -> httpx2.Response:
    if not answer.is_success:
        raise Refused(f"{answer.request.method} {answer.url.path} got {answer.status_code} {answer.text[:300]}")
    return answer


class Work:
    """One kind of work, with an agent and a thread of its own."""

    name: str
    pause = 0.0  # the least time between two steps

    def __init__(self, setting: Setting) -> None:
        self.setting, self.gateway = setting, setting.gateway
        self.dice = random.Random(f"{setting.seed} {self.name}")
        self.key = self.new_agent(self.name.replace(" ", "-"))
        self.steps = 0
        self.is_in_step = False
        self.is_verified = True  # False from a failure or a kill until `verify` has ended
        self._began = self._step_seconds = 0.0

    def step(self) -> None:
        raise NotImplementedError

    def verify(self) -> None:
        """Compare the gateway with the model, and learn what became of a step that was cut short."""

    def finish(self) -> None:
        """Check everything, and give back every workspace. More steps may follow."""

    def wait_for_moment_to_kill(self) -> None:
        time.sleep(random.uniform(0, min(self._step_seconds, 1)))
        deadline = time.monotonic() + 2
        while not self.is_in_step and time.monotonic() < deadline:
            time.sleep(0.001)

    def run(self, stop: threading.Event, rest: float) -> None:
        """After each step it rests for `rest` times as long as the step took, which leaves the cores to the calls."""
        while not (stop.is_set() or self.gateway.is_killed):
            if not self.is_verified:
                self.is_verified = self.attempt(self.verify)
                stop.wait(0 if self.is_verified else 0.2)
                continue
            self.is_in_step = True
            self.is_verified = self.attempt(self.step)
            self.is_in_step, self.steps = False, self.steps + 1
            if self.is_verified:
                self._step_seconds = time.monotonic() - self._began
            stop.wait(max(self.pause, rest * self._step_seconds))

    def conclude(self) -> None:
        """`verify` and `finish`, again for as long as a recent full disk excuses their failure."""
        for _ in range(50):
            self.is_verified = (self.is_verified or self.attempt(self.verify)) and self.attempt(self.finish)
            if self.is_verified or not self.was_disk_full():
                return
            time.sleep(0.2)

    def attempt(self, action) -> bool:
        self._began = time.monotonic()
        try:
            action()
        except Breach as breach:
            self.setting.results.breach(self.name, str(breach))
        except (Refused, AssertionError, httpx2.TransportError) as failure:  # the tests' helpers assert
            if self.was_disk_full() and not self.gateway.is_killed:
                self.count("refused on a full disk")
            elif not self.gateway.is_killed:
                self.setting.results.breach(self.name, f"{action.__name__} failed with no fault: {failure!r}")
        else:
            return True
        return False

    def was_disk_full(self) -> bool:
        """At any time during the present attempt."""
        disk = self.setting.disk
        return disk is not None and self._began < disk.full_until + DISK_GRACE_SECONDS

    def count(self, what: str, number: int = 1) -> None:
        self.setting.results.count(self.name, what, number)

    def new_agent(self, name: str) -> str:
        self.setting.secrets.add(key := add_agent(self.gateway, name))
        return key

    def unique(self) -> str:
        return f"{self.dice.getrandbits(64):016x}"

    def request(self, method: str, route: str, key: str | None = None, **options) -> httpx2.Response:
        return self.gateway.http.request(method, f"/api/v1/{route}", headers=bearer(key or self.key), **options)

    def call(self, tool: str, workspace: str = "default", /, **arguments: object) -> dict:
        result = succeeded(self.request("POST", f"tools/{tool}?workspace={workspace}", json=arguments)).json()
        if result.get("isError"):
            raise Refused(f"{tool} said {str(result)[:400]}")
        return result
