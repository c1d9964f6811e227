"""Questions for stateless clients, which answer by repeating their request.

When the work behind a request asks something, the work keeps running here while the client is told
`input_required`. The repeat finds it again by a ticket that is good once.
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
from toolscore.protocol.server.request_state import RequestState, RequestStateSigner, stale_state


class SuspendableCall:
    def __init__(self, service: McpService, request: Request, exchange: InboundRequest) -> None:
        self.principal = service.agent
        self.exchange = exchange
        self.questions: dict[str, tuple[JsonObject, asyncio.Future[Result]]] = {}
        self._numbers = itertools.count(1)
        self._stirred = asyncio.Event()
        self._over = False
        exchange.parkable = self
        self.work = asyncio.create_task(service.handle(request))
        self.work.add_done_callback(mark_seen)
        self.work.add_done_callback(lambda _: self._stirred.set())

    async def ask(self, method: str, params: JsonObject) -> Result:
        if self._over:
            raise RpcError(UNANSWERED, "The call has ended, so its client can no longer be asked.")
        key = f"question-{next(self._numbers)}"
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        params = {name: value for name, value in params.items() if name != "elicitationId"}
        self.questions[key] = ({"method": method, "params": params}, answer)
        self._stirred.set()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)

    def take_answers(self, answers: JsonObject) -> None:
        for key in answers.keys() & self.questions.keys():
            answer = self.questions.pop(key)[1]
            if not answer.done():
                answer.set_result(answers[key])

    async def until_done_or_asking(self) -> None:
        while not self.work.done() and not self.questions:
            self._stirred.clear()
            await self._stirred.wait()

    def end(self) -> None:
        self._over = True
        self.exchange.emit = None
        self.work.cancel()
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(UNANSWERED, "The client did not answer."))


class SuspendedCalls:
    def __init__(self, key: bytes, replica: str | None) -> None:
        self._replica = replica
        self._seal = RequestStateSigner(key)
        self._parked: dict[str, tuple[SuspendableCall, asyncio.TimerHandle]] = {}
        self._counts: Counter[str] = Counter()

    async def run(self, service: McpService, request: Request, exchange: InboundRequest) -> Result:
        answers = _answers_in(request)
        if (sealed := request.params.get("requestState")) is not None:
            state = self._seal.open(sealed, service.address, request)
            if state.ticket is not None:
                call = self._unpark(state.ticket)
                call.exchange.continue_as(exchange)
                call.take_answers(answers)
                return await self._attend(call, service, request)
            request = replace(request, params={**request.params, "requestState": state.upstream})
        if exchange.takes_questions:
            return await self._attend(SuspendableCall(service, request, exchange), service, request)
        return self._with_sealed_state(await service.handle(request), service, request)

    def close(self) -> None:
        for ticket in list(self._parked):
            self._unpark(ticket).end()

    async def _attend(self, call: SuspendableCall, service: McpService, request: Request) -> Result:
        try:
            await call.until_done_or_asking()
            ticket = None if call.work.done() else self._park(call)
        except BaseException:
            call.end()
            raise
        if ticket is None:
            call.end()
            return self._with_sealed_state(call.work.result(), service, request)
        return {
            "resultType": "input_required",
            "inputRequests": {key: question for key, (question, _) in call.questions.items()},
            "requestState": self._seal.close(
                RequestState(ticket=ticket, replica=self._replica), service.address, request
            ),
        }

    def _with_sealed_state(self, result: Result, service: McpService, request: Request) -> Result:
        if "requestState" in result and isinstance(upstream := field(result, "requestState"), str):
            result["requestState"] = self._seal.close(RequestState(upstream=upstream), service.address, request)
        return result

    def _park(self, call: SuspendableCall) -> str:
        if self._counts[call.principal] >= limits.SUSPENDED_CALLS:
            reason = f"{limits.SUSPENDED_CALLS} calls are already waiting for your answers. Answer some first."
            raise RpcError(LIMIT_EXCEEDED, reason)
        ticket = os.urandom(12).hex()
        loop = asyncio.get_running_loop()
        self._parked[ticket] = (
            call,
            loop.call_later(limits.QUESTION_SECONDS, lambda: self._unpark(ticket).end()),
        )
        self._counts[call.principal] += 1
        call.exchange.emit = None
        return ticket

    def _unpark(self, ticket: str) -> SuspendableCall:
        if ticket not in self._parked:
            raise stale_state()
        call, expiry = self._parked.pop(ticket)
        expiry.cancel()
        self._counts[call.principal] -= 1
        return call


def _answers_in(request: Request) -> JsonObject:
    answers = request.params.get("inputResponses")
    if answers is None:
        return {}
    if not isinstance(answers, dict) or not all(isinstance(answer, dict) for answer in answers.values()):
        raise RpcError(INVALID_PARAMS, '"inputResponses" must map each question\'s key to an object.')
    return answers
