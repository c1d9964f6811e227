"""Applying a policy's `ask` patterns, and its rules that ask."""

from dataclasses import replace

from toolscore.gateway.approval_queue import ApprovalQueue, Consent
from toolscore.gateway.call import Call, Handler
from toolscore.gateway.middleware.rules import apply_rules
from toolscore.protocol.messages import Result, tool_failure
from toolscore.store.record import Outcome


class ApprovalMiddleware:
    """Holds a call that needs approval until a person has approved exactly these arguments."""

    def __init__(self, queue: ApprovalQueue) -> None:
        self._queue = queue

    async def handle(self, call_next: Handler, call: Call) -> Result:
        policy, tool = call.view.policy, call.tool
        is_asked_about = (
            policy.settings.ask and policy.needs_approval(tool) and not tool.traits.asks_for_approval_itself
        )
        if not (is_asked_about or call.is_marked_for_approval):
            if call.request.caller.is_task:
                await call.request.caller.set_restartable(False)  # it is about to have effects
            return await call_next(call)
        answer = await self._queue.ask(call, "approval", self._queue.approval_dialog(call))
        if not isinstance(answer, Consent):
            return answer
        current = call.view.tools.get(call.name)  # the manifest may have been edited during the wait
        approved = tool.upstream_name, tool.version
        if current is None or current.withheld or (current.upstream_name, current.version) != approved:
            call.record.outcome = Outcome.DENIED
            return tool_failure(f"{call.name} changed or was withdrawn while this call waited, so it was not made.")
        call.tool = current
        if refusal := await apply_rules(call):
            return refusal
        call.request = replace(call.request, must_not_repeat=True)  # a repeat of it would need a second approval
        return await call_next(call)
