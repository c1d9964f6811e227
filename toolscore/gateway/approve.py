"""The layer that holds an `ask` call until a person has approved exactly these arguments."""

from dataclasses import replace
from functools import partial

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.desk import Consent, InClient
from toolscore.protocol.messages import Result, field, tool_failure
from toolscore.store.approvals import Decision, shown
from toolscore.store.record import Outcome

LONGEST_IN_CLIENT = 4000  # characters; nobody approves what a dialog has cut off
_FORM = {"type": "object", "properties": {"approve": {"type": "boolean", "title": "Approve"}}, "required": ["approve"]}


async def approve(forward: Handler, call: Call) -> Result:
    policy = call.view.policy
    # An install asks by itself, once it can show what it would run.
    if not (policy.settings.ask and policy.asks(call.tool)) or (
        call.tool.server.is_registry and call.tool.original == "install"
    ):
        return await forward(call)
    if not isinstance(refusal := await call.hub.desk.consult(call, "approval", asking_client(call)), Consent):
        return refusal
    # The manifest may have been edited while it waited.
    now = call.view.table.get(call.name)
    if now is None or now.withheld or (now.original, now.version) != (call.tool.original, call.tool.version):
        call.record.outcome = Outcome.DENIED
        return tool_failure(f"{call.name} changed or was withdrawn while this call waited, so it was not made.")
    call.tool, call.request = now, replace(call.request, in_one_piece=True)
    return await forward(call)


def asking_client(call: Call) -> InClient | None:
    """A way to get the approval in the caller's own client, if its policy allows that."""
    may_ask = call.view.policy.settings.approve_in_client and call.request.caller.can_answer("elicitation/create")
    message = _message(call) if may_ask else ""
    return partial(_ask_client, call, message) if 0 < len(message) <= LONGEST_IN_CLIENT else None


def _message(call: Call) -> str:
    text = shown(call.hub.recorder.sealer.scrubber.json(call.arguments))
    return f"Allow {call.record.agent} to call {call.tool.name} once, with these arguments?\n{text}"


async def _ask_client(call: Call, message: str) -> tuple[Decision, str | None] | None:
    answer = await call.request.caller.ask("elicitation/create", {"message": message, "requestedSchema": _FORM})
    action, content = field(answer, "action"), field(answer, "content")
    if action == "accept" and isinstance(content, dict) and isinstance(said := content.get("approve"), bool):
        return "approved" if said else "denied", None
    return ("denied", None) if action == "decline" else None
