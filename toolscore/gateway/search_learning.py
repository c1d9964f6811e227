"""Learning from searches which tools they lead to.

A search is stored, and later paired with the calls that the recorder has stored after it. So a call does no work for
this, and it does not matter how the call came in, or which replica or process served it.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.text import printable
from toolscore.gateway.identity import Identity
from toolscore.records.recorder import BATCH_SECONDS, Recorder
from toolscore.registry.search.pairing import rounds
from toolscore.store.record import Record
from toolscore.store.searches import Search, SearchStore, Use
from toolscore.upstream.manager import ServerManager

if TYPE_CHECKING:
    from toolscore.registry.search.engine import SearchEngine

QUERY_LENGTH = 300  # that is kept; the model reads less
FRESH_SECONDS = 1.0  # after which other replicas' uses are looked for again
WAIT_SECONDS = 1.0  # then a search goes on with the uses that are known
FEW_USES = 200  # A search waits for this many to be measured, but not for more, as after a change of model.
UNFINISHED_SEARCHES = 200  # for each agent
CALLS_AT_ONCE = 500
_CLOCK_SLACK_SECONDS = 10.0


class SearchLearning:
    """Keeps searches, finds out which tools they led to, and holds those uses ready for the ranking."""

    def __init__(self, store: SearchStore, recorder: Recorder, servers: ServerManager) -> None:
        self._store = store
        self._recorder = recorder
        self._servers = servers
        self._unsaved: deque[Search] = deque(maxlen=1000)
        self._by_key: dict[str, Use] = {}
        self._uses: Sequence[Use] = ()  # the same; a change makes a new sequence
        self._all_measured: tuple[Sequence[Use], str] | None = None  # the uses, and the model
        self._registries: set[str | None] = set()  # the servers whose calls only lead to other tools
        self._has_new_calls = False
        self._is_store_down = False
        self._read_at = 0.0
        self._lock = asyncio.Lock()
        self._background = Background()
        self._saving: asyncio.Task[None] | None = None
        self._measuring: asyncio.Task[None] | None = None
        recorder.listeners.append(self._notice_calls)

    def add_search(self, identity: Identity, query: str, listed: list[str], *, is_led_by_score: bool) -> None:
        now, recorder = time.time(), self._recorder
        kept = printable(" ".join(recorder.masker.text(query).split())[:QUERY_LENGTH])
        kept = kept.encode(errors="replace").decode()  # A caller inside this process can pass half a character.
        agent, workspace, run = identity.agent, identity.workspace, identity.run
        search_id, source = recorder.new_id(now), recorder.source.id
        self._unsaved.append(Search(search_id, source, now, agent, workspace, run, kept, listed, is_led_by_score))
        if self._saving is None:
            self._saving = self._background.spawn(self._save_soon())

    async def uses(self, engine: "SearchEngine", *, without_timeout: bool) -> Sequence[Use]:
        """Every agent's uses. Those that this engine's model has not measured yet may be among them."""
        timeout = None if without_timeout else WAIT_SECONDS
        servers = self._servers.by_name.values()
        self._registries = {each.label for each in servers if each.entry.settings.builtin_name == "registry"}
        self._notice_calls(self._recorder.scores.unsaved)
        if self._is_outdated() or self._lock.locked():
            refreshing = self._background.spawn(self._refresh())
            if not (self._is_store_down or self._recorder.is_behind):
                await asyncio.wait([refreshing], timeout=timeout)
        if unmeasured := self._unmeasured(engine):
            if self._measuring is None or self._measuring.done():
                self._measuring = self._background.spawn(self._measure(engine))
            if len(unmeasured) <= FEW_USES or without_timeout:
                await asyncio.wait([self._measuring], timeout=timeout)
        return self._uses

    async def close(self) -> None:
        await self._background.close()
        if self._unsaved:
            with suppress(Failure):
                await asyncio.to_thread(self._store.add, list(self._unsaved))

    def _notice_calls(self, records: list[Record]) -> None:
        if not self._has_new_calls and any(record.server not in self._registries for record in records):
            self._has_new_calls = True

    def _is_outdated(self) -> bool:
        return self._has_new_calls or abs(time.time() - self._read_at) > FRESH_SECONDS

    async def _save_soon(self) -> None:
        await asyncio.sleep(BATCH_SECONDS)
        self._saving = None
        await self._refresh()

    async def _refresh(self) -> None:
        async with self._lock:
            if not (self._unsaved or self._is_outdated()):
                return
            await self._recorder.flush()
            new, now = list(self._unsaved), time.time()
            self._unsaved.clear()
            self._has_new_calls = False
            try:
                self._set_uses(await asyncio.to_thread(self._save_and_read, new, now))
            except Failure:  # The recorder reports the store's trouble. A search that is lost only teaches nothing.
                self._is_store_down = True
            else:
                self._is_store_down, self._read_at = False, now

    def _save_and_read(self, new: list[Search], now: float) -> dict[str, Use]:
        if new:
            self._store.add(new)
        self._pair_with_calls(self._store.unfinished(), now)
        return self._store.read_uses(self._by_key, self._read_at - _CLOCK_SLACK_SECONDS)

    def _pair_with_calls(self, unfinished: list[Search], now: float) -> None:
        by_run: dict[tuple[str, str, str | None], list[Search]] = {}
        for search in unfinished:
            by_run.setdefault((search.agent, search.workspace, search.run), []).append(search)
        led_to: list[tuple[Search, str]] = []
        finished = _surplus(unfinished)
        for searches in by_run.values():
            calls = self._store.calls_after(searches[0], list(filter(None, self._registries)), CALLS_AT_ONCE)
            read_up_to = calls[-1].id if len(calls) == CALLS_AT_ONCE else searches[-1].id
            found = list(rounds([each for each in searches if each.id <= read_up_to], calls))
            for one in found:
                tools = one.tools_by_search()
                led_to += [
                    (each, tools[each.id]) for each in one.searches if tools.get(each.id, each.tool) != each.tool
                ]
                finished += one.finished_searches(now, is_last=one is found[-1])
        if led_to or finished:
            self._store.settle(led_to, finished)

    def _set_uses(self, by_key: dict[str, Use]) -> None:
        if by_key is not self._by_key:
            self._by_key, self._uses = by_key, list(by_key.values())

    def _unmeasured(self, engine: "SearchEngine") -> list[Use]:
        """Newest first."""
        model = engine.model_id
        if model is None or self._all_measured == (self._uses, model):
            return []
        unmeasured = sorted((use for use in self._uses if use.model != model), key=lambda use: -use.used)
        self._all_measured = None if unmeasured else (self._uses, model)
        return unmeasured

    async def _measure(self, engine: "SearchEngine") -> None:
        while unmeasured := self._unmeasured(engine)[:FEW_USES]:
            measured = []
            for use in unmeasured:  # one at a time, so that searches get their turn in the index's thread
                if (each := await engine.measure(use)) is None:
                    return
                measured.append(each)
            async with self._lock:
                unchanged = [
                    new for old, new in zip(unmeasured, measured, strict=True) if self._by_key.get(old.key) is old
                ]
                self._set_uses(self._by_key | {use.key: use for use in unchanged})
                with suppress(Failure):  # Then they are measured again after a restart.
                    await asyncio.to_thread(self._store.save_measurements, unchanged)


def _surplus(unfinished: list[Search]) -> list[Search]:
    """The oldest searches of each agent that has too many."""
    seen: Counter[str] = Counter()
    surplus = []
    for search in reversed(unfinished):
        seen[search.agent] += 1
        if seen[search.agent] > UNFINISHED_SEARCHES:
            surplus.append(search)
    return surplus
