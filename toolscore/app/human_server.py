"""The `human` server: a question for a person."""

from functools import partial

from toolscore.gateway.call import Call
from toolscore.gateway.desk import Consent
from toolscore.gateway.inner import InnerServer
from toolscore.manifest.entries import Entry
from toolscore.manifest.lock import Offer
from toolscore.protocol.messages import Result, field
from toolscore.store.approvals import Decision
from toolscore.upstream.server import Facilities

_CHOICE = {"type": "string", "minLength": 1, "maxLength": 500}
DEFINITION = {
    "name": "ask",
    "description": "Ask a person a question, and wait for the answer. If it is still pending, call again the same way.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "question": {"type": "string", "minLength": 1, "maxLength": 20_000},
            "choices": {"type": "array", "items": _CHOICE, "maxItems": 50, "description": "The only answers to allow."},
        },
        "required": ["question"],
        "additionalProperties": False,
    },
}


def human_server(entry: Entry, facilities: Facilities) -> InnerServer:
    return InnerServer(
        entry, facilities, Offer(entry.fingerprint, capabilities={"tools": {}}, tools=[DEFINITION]), _ask
    )


async def _ask(call: Call) -> Result:
    in_client = partial(_ask_client, call) if call.request.caller.can_answer("elicitation/create") else None
    said = await call.hub.desk.consult(call, "question", in_client)
    return {"content": [{"type": "text", "text": said.reply}]} if isinstance(said, Consent) else said


async def _ask_client(call: Call) -> tuple[Decision, str | None] | None:
    choices = {"enum": call.arguments["choices"]} if call.arguments.get("choices") else {}
    form = {"type": "object", "properties": {"answer": {"type": "string", **choices}}, "required": ["answer"]}
    question = {"message": call.arguments["question"], "requestedSchema": form}
    answer = await call.request.caller.ask("elicitation/create", question)
    action, content = field(answer, "action"), field(answer, "content")
    if action == "accept" and isinstance(content, dict) and isinstance(said := content.get("answer"), str):
        return "answered", said
    return ("denied", None) if action == "decline" else None
