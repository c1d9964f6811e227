"""What the gateway does for the `code` built-in."""

from collections.abc import Callable
from functools import partial

from toolscore.gateway.call import Call
from toolscore.gateway.code_mode import CodeModeBridge
from toolscore.manifest.loader import Manifest
from toolscore.protocol.messages import JsonObject, Result, tool_failure
from toolscore.sandbox.sandbox import Sandbox
from toolscore.store.record import Outcome
from toolscore.upstream.kinds.builtin import BuiltinSettings, builtin_program


def before_code_call(bridge: CodeModeBridge, call: Call, meta: JsonObject) -> Result | None:
    """Lets the code in a `code_run` call tools, except the code server's own."""
    if call.view.is_in_cell:
        call.record.outcome = Outcome.CALLER_ERROR
        return tool_failure(f"A cell cannot call {call.tool.name}, which would wait for that cell. Just run the code.")
    if call.tool.upstream_name == "run":
        bridge.start_cell(call)
    return None


def code_warm_up(manifest: Manifest) -> Callable[[Sandbox], None] | None:
    """The code server is slow to start, so a spare sandbox starts it ahead of time. None if it is not served."""
    for entry in manifest.servers.values():
        settings = entry.settings
        if (
            isinstance(settings, BuiltinSettings)
            and settings.builtin == "code"
            and not (settings.disabled or entry.unresolved)
        ):
            return partial(_prepare, settings)
    return None


def _prepare(settings: BuiltinSettings, spare: Sandbox) -> None:
    spare.prepare(builtin_program(spare, settings))
