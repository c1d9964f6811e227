"""Questions for stateless clients, which answer by repeating their request.

When the work behind a request asks a question, the work is suspended here, and the client is told `input_required`.
The client's repeat finds the work again with a ticket that can be used once.
"""

import asyncio
import itertools
import os
from collections import Counter
from dataclasses import replace

from toolscore.common.tasks import mark_seen
from toolscore.protocol import limits
from toolscore.protocol.calls import McpService, Request
from toolscore.protocol.messages import (
    INVALID_PARAMS,
    LIMIT_EXCEEDED,
    UNANSWERED,
    JsonObject,
    Result,
    RpcError,
    field,
)
from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.request_budget import keep_request_until_done
from toolscore.protocol.server.request_state import RequestState, RequestStateSigner, stale_state


class SuspendableCall:
    """A request whose work runs in its own task, so that the work can outlive the response that carries a question."""

    def __init__(self, service: McpService, request: Request, inbound: InboundRequest) -> None:
        self.agent = service.agent
        self.inbound = inbound
        self.questions: dict[str, tuple[JsonObject, asyncio.Future[Result]]] = {}
        self._numbers = itertools.count(1)
        self._wake_up = asyncio.Event()
        self._has_ended = False
        inbound.ask_by_suspending = self.ask
        self.work = asyncio.create_task(service.handle(request))
        keep_request_until_done(self.work)
        self.work.add_done_callback(mark_seen)
        self.work.add_done_callback(lambda _: self._wake_up.set())

    async def ask(self, method: str, params: JsonObject) -> Result:
        if self._has_ended:
            raise RpcError(UNANSWERED, "The call has ended, so its client can no longer be asked.")
        key = f"question-{next(self._numbers)}"
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        params = {name: value for name, value in params.items() if name != "elicitationId"}
        self.questions[key] = ({"method": method, "params": params}, answer)
        self._wake_up.set()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)

    def receive_answers(self, answers: JsonObject) -> None:
        for key in answers.keys() & self.questions.keys():
            answer = self.questions.pop(key)[1]
            if not answer.done():
                answer.set_result(answers[key])

    async def until_done_or_asking(self) -> None:
        while not self.work.done() and not self.questions:
            self._wake_up.clear()
            await self._wake_up.wait()

    def end(self) -> None:
        self._has_ended = True
        self.inbound.emit = None
        self.work.cancel()
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(UNANSWERED, "The client did not answer."))


class SuspendedCalls:
    """Runs the requests that may ask questions, and holds those that are waiting for an answer."""

    def __init__(self, key: bytes, replica: str | None) -> None:
        self._replica = replica
        self._signer = RequestStateSigner(key)
        self._suspended: dict[str, tuple[SuspendableCall, asyncio.TimerHandle]] = {}
        self._counts: Counter[str] = Counter()

    async def run(self, service: McpService, request: Request, inbound: InboundRequest) -> Result:
        answers = _answers_in(request)
        if (token := request.params.get("requestState")) is not None:
            state = self._signer.verify(token, service.address, request)
            if state.ticket is not None:
                call = self._resume(state.ticket)
                call.inbound.continue_as(inbound)
                call.receive_answers(answers)
                return await self._wait_for_result_or_question(call, service, request)
            request = replace(request, params={**request.params, "requestState": state.upstream})
        if inbound.takes_questions:
            return await self._wait_for_result_or_question(SuspendableCall(service, request, inbound), service, request)
        return self._with_signed_state(await service.handle(request), service, request)

    def close(self) -> None:
        for ticket in list(self._suspended):
            self._resume(ticket).end()

    async def _wait_for_result_or_question(
        self, call: SuspendableCall, service: McpService, request: Request
    ) -> Result:
        try:
            await call.until_done_or_asking()
            ticket = None if call.work.done() else self._suspend(call)
        except BaseException:
            call.end()
            raise
        if ticket is None:
            call.end()
            return self._with_signed_state(call.work.result(), service, request)
        return {
            "resultType": "input_required",
            "inputRequests": {key: question for key, (question, _) in call.questions.items()},
            "requestState": self._signer.sign(
                RequestState(ticket=ticket, replica=self._replica), service.address, request
            ),
        }

    def _with_signed_state(self, result: Result, service: McpService, request: Request) -> Result:
        if "requestState" in result and isinstance(upstream := field(result, "requestState"), str):
            result["requestState"] = self._signer.sign(RequestState(upstream=upstream), service.address, request)
        return result

    def _suspend(self, call: SuspendableCall) -> str:
        if self._counts[call.agent] >= limits.SUSPENDED_CALLS:
            reason = f"{limits.SUSPENDED_CALLS} calls are already waiting for your answers. Answer some first."
            raise RpcError(LIMIT_EXCEEDED, reason)
        ticket = os.urandom(12).hex()
        loop = asyncio.get_running_loop()
        self._suspended[ticket] = (
            call,
            loop.call_later(limits.QUESTION_SECONDS, lambda: self._resume(ticket).end()),
        )
        self._counts[call.agent] += 1
        call.inbound.emit = None
        return ticket

    def _resume(self, ticket: str) -> SuspendableCall:
        if ticket not in self._suspended:
            raise stale_state()
        call, expiry = self._suspended.pop(ticket)
        expiry.cancel()
        self._counts[call.agent] -= 1
        return call


def _answers_in(request: Request) -> JsonObject:
    answers = request.params.get("inputResponses")
    if answers is None:
        return {}
    if not isinstance(answers, dict) or not all(isinstance(answer, dict) for answer in answers.values()):
        raise RpcError(INVALID_PARAMS, '"inputResponses" must map each question\'s key to an object.')
    return answers
