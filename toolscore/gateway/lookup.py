"""Finding a tool or a prompt that may not be in the catalog yet, and explaining when there is none."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from toolscore.common.text import nearest_name, shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.relay import explain_fault
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.messages import INVALID_PARAMS, RpcError
from toolscore.registry.names import could_belong_to, suggests_reading
from toolscore.registry.tool import Prompt, Tool
from toolscore.store.record import Outcome
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.server import Server

T = TypeVar("T", Tool, Prompt)

# What other agent products call the tools that are built in here.
_USUAL_NAMES = {
    **dict.fromkeys(("bash", "sh", "shell", "terminal", "exec", "run_command", "execute_command"), ("shell_run",)),
    **dict.fromkeys(("python", "run_python", "code_interpreter", "execute_code"), ("code_run",)),
    **dict.fromkeys(("ls", "list_dir", "list_directory"), ("files_list",)),
}


class CallRejected(RpcError):
    """A request that ends before the middleware, usually because it names no tool that the caller can use."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(INVALID_PARAMS, message)
        self.outcome = outcome


class ToolsNotListed(CallRejected):
    """The caller's own credential is missing or does not work, so nobody knows whether the server has the tool.

    The caller gets a failed result, because many clients hide a JSON-RPC error, and so the link, from the model.
    """


async def find_tool(servers: ServerManager, view: CallerView, name: str) -> Tool:
    """Starts only the servers that could have a tool of this name."""
    return await _find(servers, view, "tool", name, lambda: view.tools)


async def find_prompt(servers: ServerManager, view: CallerView, name: str) -> Prompt:
    return await _find(servers, view, "prompt", name, view.prompts)


async def _find(
    servers: ServerManager, view: CallerView, noun: str, name: str, current: Callable[[], dict[str, T]]
) -> T:
    candidates = _candidates(servers, view, name)
    for server in candidates:
        if server.listing.definitions is None or server.listing.may_be_stale or server.listing.changes:
            server.discover()
    await servers.wait_for_lists(candidates, without_timeout=True)
    await view.load_tools()
    if name not in current():
        await servers.recheck(candidates, older_than=0)
    if found := current().get(name):
        return found
    for server in candidates:
        # Until an agent's own credential works, nobody knows which tools it would show.
        is_unlisted = server.listing.definitions is None or (server.entry.holder and server.listing.may_be_stale)
        if is_unlisted and (fault := server.fault):
            reason = f'The {noun} "{name}" is not available. {explain_fault(server, fault)}'
            raise (ToolsNotListed if server.entry.holder else CallRejected)(Outcome.UNAVAILABLE, reason)
        if needs := server.entry.settings.unconfigured_tools.get(name.removeprefix(f"{server_prefix(server.label)}_")):
            raise CallRejected(Outcome.UNKNOWN_TOOL, f'The {noun} "{name}" is not offered. {needs}')
    hint = await in_turn(view.agent, _suggestion, name, current()) or f" List the {noun}s to see what there is."
    # The words are the same whether it exists or not, so that they reveal nothing.
    or_denied = "" if view.policy.is_unrestricted else ", or one that your policy does not allow"
    raise CallRejected(Outcome.UNKNOWN_TOOL, f'Unknown {noun} "{shorten(name, 200)}"{or_denied}.{hint}')


def _candidates(servers: ServerManager, view: CallerView, name: str) -> list[Server]:
    if view.route:
        matching = [each for each in servers.by_name.values() if each.name == view.route]
    else:
        matching = [each for each in servers.by_name.values() if could_belong_to(each.label, name)]
    return [each.for_agent(view.agent) for each in matching if view.policy.may_reach(each)]


def _suggestion(name: str, usable: Mapping[str, Tool | Prompt]) -> str:
    """The name among `usable` that the caller may have meant.

    Models often leave out the server's prefix, add one of their own, or invent a tool for a real server. Similar
    spelling is tried last, since a shared prefix makes any two names look alike.
    """
    shown = {key: each for key, each in usable.items() if isinstance(each, Prompt) or each.is_shown_to_model}
    own_names = {key: each.definition["name"] for key, each in shown.items()}  # as their servers call them
    wanted = _normalized(name)
    if unprefixed := [f'"{exposed}"' for exposed, own in own_names.items() if _normalized(own) == wanted]:
        return f" Did you mean {' or '.join(unprefixed[:3])}?"
    if endings := [exposed for exposed in own_names if f"_{wanted}".endswith(f"_{_normalized(exposed)}")]:
        return f' Did you mean "{max(endings, key=len)}"?'
    prefix, _, rest = name.partition("_")
    siblings = {each.removeprefix(f"{prefix}_"): each for each in own_names if each.startswith(f"{prefix}_")}
    # Names that differ only in their verb look alike, so one whose verb also reads, or also writes, is tried first.
    alike = [each for each in siblings if suggests_reading(each) == suggests_reading(rest)]
    sibling = nearest_name(rest, alike) or nearest_name(rest, siblings)
    if match := (siblings.get(sibling or "") if siblings else nearest_name(name, own_names)):
        return f' Did you mean "{match}"?'
    if siblings:
        return f" The names that begin with {prefix}_ are: {shorten(', '.join(siblings.values()), 400)}."
    words = _words(name)
    if reordered := [exposed for exposed in own_names if _words(exposed) == words]:  # read_file for files_read
        return f' Did you mean "{reordered[0]}"?'
    if meant := [exposed for exposed in own_names if exposed in _USUAL_NAMES.get(wanted, ())]:
        return f' Did you mean "{meant[0]}"?'
    return ""


def _words(name: str) -> set[str]:
    return {word.removesuffix("s") for word in _normalized(name).split("_")}


def _normalized(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name[:300]).casefold()
