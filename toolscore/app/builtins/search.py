"""What the gateway does for the `search` built-in."""

from toolscore.gateway.call import Call
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.factory import SandboxFactory


def before_search_call(sandboxes: SandboxFactory, call: Call, meta: JsonObject) -> None:
    """The search server runs outside the sandbox, so each call carries the sandbox's network rules for it to obey."""
    meta[meta_keys.OPTIONS] = {"egress": sandboxes.rules().encode()}
