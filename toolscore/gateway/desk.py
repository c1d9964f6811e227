"""Where calls wait for a person. Decisions come through the store, so any command or gateway can bring one."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from toolscore.gateway.call import Call
from toolscore.kit.comparing import canonical
from toolscore.kit.errors import Failure
from toolscore.kit.tasks import Background
from toolscore.manifest.agents import ApprovalSettings
from toolscore.protocol import stamps
from toolscore.protocol.messages import Result, RpcError, tool_failure
from toolscore.store.approvals import Approvals, Decision, Row, TooManyPending
from toolscore.store.record import Outcome

T = TypeVar("T")
InClient: TypeAlias = Callable[[], Awaitable[tuple[Decision, str | None] | None]]
logger = logging.getLogger("toolscore")

LOOK_SECONDS = 0.2


class Consent(NamedTuple):
    request: str
    reply: str


class Desk:
    def __init__(self, approvals: Approvals) -> None:
        self.settings = ApprovalSettings()
        self._approvals = approvals
        self._waiting: dict[str, asyncio.Event] = {}
        self._background = Background()
        self._turn = asyncio.Lock()  # a locked store then holds up one thread, and not all
        self._is_closing = False

    def close(self) -> None:
        """Those that wait are told that they are pending, which they still are after a restart."""
        self._is_closing = True
        self._background.cancel()
        for stirred in self._waiting.values():
            stirred.set()

    async def consult(self, call: Call, kind: str, in_client: InClient | None) -> Consent | Result:
        """If a person approved or answered, that; else the failure to give the caller."""
        began = time.monotonic()
        try:
            request = await self._open(call, kind)
            decided = await self._wait(request, in_client, patient=call.view.is_in_cell)
        except Failure as failure:
            logger.warning("A call of %s was refused, since nobody can be asked. %s", call.tool.name, failure)
            call.record.outcome = Outcome.DENIED
            reason = failure if isinstance(failure, TooManyPending) else "The gateway's store is unavailable."
            return tool_failure(f"This needs a person, and nobody can be asked just now. {reason} Try again later.")
        finally:
            call.record.waited += time.monotonic() - began
        if decided and decided.state != "denied":
            return Consent(decided.id, decided.reply or "")
        return _unsuccessful(call, request, decided)

    async def _open(self, call: Call, kind: str) -> Row:
        record = call.record

        def open_request() -> tuple[Row, bool]:
            exactly = canonical([record.workspace, call.tool.original, call.tool.version, call.arguments])
            values = {name: getattr(record, name) for name in ("agent", "workspace", "run", "tool")}
            values["digest"] = hashlib.sha256(exactly.encode(errors="surrogatepass")).hexdigest()
            values |= {"kind": kind, "arguments": call.hub.recorder.sealer.scrubber.json(call.arguments)}
            return self._approvals.open(values, self.settings.timeout, attended)

        async with self._turn:
            attended = set(self._waiting)
            request, is_new = await asyncio.to_thread(open_request)
            self._waiting[request.id] = asyncio.Event()
        if is_new:
            wanted = "an answer" if kind == "question" else f"approval of {record.tool}"
            logger.info("%s waits for %s. See `toolscore approvals list`, or the dashboard.", record.agent, wanted)
        return request

    async def _wait(self, request: Row, in_client: InClient | None, *, patient: bool) -> Row | None:
        stirred, asking = self._waiting[request.id], Background()
        try:
            if request.state == "pending" and not self._is_closing:
                if not self._background.tasks:
                    self._background.spawn(self._watch())
                left = request.expires - time.time()
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        left if in_client or patient else min(left, self.settings.wait)
                    ) as clock:
                        if in_client:  # a client that is showing the question will not give up meanwhile
                            asking.spawn(self._ask(request, in_client, clock))
                        await stirred.wait()
            asking.cancel()
            return await self._in_turn(self._approvals.use, request.id)
        finally:
            asking.cancel()
            del self._waiting[request.id]

    async def _ask(self, request: Row, in_client: InClient, clock: asyncio.Timeout) -> None:
        with suppress(RpcError, Failure):
            if said := await in_client():
                await self._in_turn(partial(self._approvals.decide, in_client=True), request.id, *said)
                self._waiting[request.id].set()
                return
        if not clock.expired():  # it was dismissed, and somebody may yet decide elsewhere
            clock.reschedule(min(clock.when() or 0, asyncio.get_running_loop().time() + self.settings.wait))

    async def _watch(self) -> None:
        while self._waiting:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(Failure):
                for request in await asyncio.to_thread(self._approvals.decided_among, list(self._waiting)):
                    if stirred := self._waiting.get(request):
                        stirred.set()

    async def _in_turn(self, work: Callable[..., T], *arguments: object) -> T:
        async with self._turn:
            return await asyncio.to_thread(work, *arguments)


def _unsuccessful(call: Call, request: Row, decided: Row | None) -> Result:
    is_question, left = request.kind == "question", request.expires - time.time()
    call.record.outcome = Outcome.DENIED
    if decided:
        refusal = "The person declined to answer." if is_question else "A person denied this call, so it was not made."
        return tool_failure(f"{refusal} {f'They said: {decided.reply}' if decided.reply else 'Do not repeat it.'}")
    if left < LOOK_SECONDS:
        return tool_failure(
            "Nobody answered in time." if is_question else "Nobody approved this call in time, so it was refused."
        )
    call.record.outcome = Outcome.PENDING
    what = (
        "This question is pending: nobody has answered"
        if is_question
        else "This call is pending: it needs approval, and was not made"
    )
    failure = tool_failure(
        f"{what} yet (request {request.id}, open for {left:.0f} s more). A person can decide in the dashboard "
        "or with `toolscore approvals`. Repeat the call with exactly the same arguments to go on."
    )
    return {**failure, "_meta": {stamps.PENDING: request.id}}
