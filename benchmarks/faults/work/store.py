"""What the gateway keeps in its store: records, the files of large calls, memories, keys and approvals."""

import json
import time

from benchmarks.faults.calls import Callers
from benchmarks.faults.work.base import Breach, Refused, Setting, Work, expect, succeeded
from tests.support.control import manage
from tests.support.records import admin
from tests.support.site import eventually
from tests.support.wire import text_of


class Records(Work):
    """A record is acknowledged once `GET admin/records` has said that none is waiting."""

    name = "records"
    pause = 0.5

    def __init__(self, setting: Setting, callers: Callers) -> None:
        super().__init__(setting)
        self._callers = callers
        self._acknowledged: dict[int, int] = {}  # by the gateway's life

    def step(self) -> None:
        life = self.gateway.life
        answered, state = self._callers.answered[life], admin(self.gateway, "records")
        if state["trouble"]:
            raise Refused(state["trouble"])
        expect(state["lost"], 0, "records dropped")
        self.count("acknowledged", answered - self._acknowledged.get(life, 0))
        self._acknowledged[life] = answered

    def verify(self) -> None:
        for life in [each for each in self._acknowledged if each != self.gateway.life]:
            stored, least, most = self._stored(life), self._acknowledged.pop(life), self._callers.sent[life]
            if not least <= stored <= most:
                raise Breach(f"{least} records were acknowledged and {most} calls sent, but {stored} are stored")
            self.count("of the last moments before a kill, not stored", max(self._callers.answered[life] - stored, 0))

    def finish(self) -> None:
        self.step()
        expect(self._stored(self.gateway.life), self._callers.answered[self.gateway.life], "records of answered calls")

    def _stored(self, life: int) -> int:
        """With those that retention has deleted since."""
        return sum(each["calls"] + each["trimmed"] for each in admin(self.gateway, "runs", pattern=f"life-{life}"))


class LargeCalls(Work):
    """Calls whose payloads go to files. No stored call may lack its file, and a file without a call must be swept."""

    name = "large calls"
    pause = 0.1

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._folder = self.gateway.site.home / "payloads"
        self._orphans: set[str] = set()

    def step(self) -> None:
        text = self.unique() * self.dice.choice((20_000, 20_000, 60_000, 200_000))
        expect(json.loads(text_of(self.call("new_echo", text=text))) == {"text": text}, True, "a large answer is whole")
        self.count("answered")

    def verify(self) -> None:
        for call in succeeded(self.request("GET", "calls?limit=2")).json():
            if call["outcome"] == "ok":
                is_whole = "result" in call and json.loads(text_of(call["result"])) == call["arguments"]
                expect(is_whole, True, "a large record is whole")
                self.count("read back")

    def finish(self) -> None:
        self.verify()
        eventually(lambda: not self._orphans & self._files())
        eventually(lambda: self._files() == self._stored())

    def wait_for_moment_to_kill(self) -> None:
        """When a file has appeared, and its call may not have been committed."""
        before, deadline = self._files(), time.monotonic() + 2
        while self._files() <= before and time.monotonic() < deadline:
            time.sleep(0.0002)

    def check_after_kill(self) -> None:
        files, stored = self._files(), self._stored()
        self.count("files without a call after a kill", len(files - stored - self._orphans))
        self._orphans |= files - stored
        expect(stored - files, set(), "stored calls that lack their files")
        for call in sorted(stored)[-5:]:
            expect((self._folder / f"{call}.jsonl").read_bytes().count(b"\n"), 3, "the lines of a stored call's file")

    def _files(self) -> set[str]:
        return {each.stem for each in self._folder.glob("*")}

    def _stored(self) -> set[str]:
        with self.gateway.site.database() as connection:
            return set(connection.exec_driver_sql("SELECT call FROM payloads WHERE is_in_file").scalars())


class SmallWrites(Work):
    """Memories, agents' keys and approvals. None that was acknowledged may be missing at the end."""

    name = "small writes"
    pause = 0.3

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._careful = self.new_agent("careful")
        self._memories, self._keys, self._approvals = set(), set(), set()

    def step(self) -> None:
        name = self.unique()
        self._keys.add(key := succeeded(manage(self.gateway, "agents", name=name)).json()["key"])
        self.setting.secrets.add(key)
        self.count("keys")
        # The accent makes the gateway load chardet's 20 MB now, before its memory is first read.
        self._memories.add(self.call("memory_add", text=f"Remember the café {name}.")["structuredContent"]["id"])
        self.count("memories")
        asked = succeeded(self.request("POST", "tools/old_echo", self._careful, json={"key": key})).json()
        if not (request := asked.get("_meta", {}).get("toolscore/pending")):
            raise Refused(str(asked))
        self._approvals.add(succeeded(manage(self.gateway, f"approvals/{request}/approve")).json()["id"])
        self.count("approvals")

    def finish(self) -> None:
        memories: list[dict] = []
        while page := self.call("memory_get", limit=100, offset=len(memories))["structuredContent"]["results"]:
            memories += page
        approved = {each["id"] for each in admin(self.gateway, "approvals", all=True) if each["state"] == "approved"}
        expect(self._memories - {each["id"] for each in memories}, set(), "memories lost")
        expect(self._approvals - approved, set(), "approvals lost")
        expect(sum(not self.request("GET", "runs", key).is_success for key in self._keys), 0, "keys lost")
