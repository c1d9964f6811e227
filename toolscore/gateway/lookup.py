"""Finding a tool or a prompt that may not be in the catalog yet, and explaining when there is none."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from toolscore.common.text import did_you_mean, shorten
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.relay import explain_fault
from toolscore.protocol.messages import INVALID_PARAMS, RpcError
from toolscore.registry.names import could_belong_to
from toolscore.registry.tool import Prompt, Tool
from toolscore.store.record import Outcome
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.server import Server

T = TypeVar("T", Tool, Prompt)


class CallRejected(RpcError):
    """A request that ends before the middleware, usually because it names no tool that the caller can use."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(INVALID_PARAMS, message)
        self.outcome = outcome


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
    if name not in current():
        await servers.recheck(candidates, older_than=0)
    if found := current().get(name):
        return found
    for server in candidates:
        if server.listing.definitions is None and (fault := server.fault):
            reason = f'The {noun} "{name}" is not available. {explain_fault(server, fault)}'
            raise CallRejected(Outcome.UNAVAILABLE, reason)
    own_names = {key: each.definition["name"] for key, each in current().items() if not getattr(each, "withheld", None)}
    hint = await asyncio.to_thread(_suggestion, name, own_names) or f" List the {noun}s to see what there is."
    # The words are the same whether it exists or not, so that they reveal nothing.
    or_denied = "" if view.policy.is_unrestricted else ", or one that your policy does not allow"
    raise CallRejected(Outcome.UNKNOWN_TOOL, f'Unknown {noun} "{shorten(name, 200)}"{or_denied}.{hint}')


def _candidates(servers: ServerManager, view: CallerView, name: str) -> list[Server]:
    if view.route:
        matching = [each for each in servers.by_name.values() if each.name == view.route]
    else:
        matching = [each for each in servers.by_name.values() if could_belong_to(each.label, name)]
    return [each for each in matching if view.policy.may_reach(each)]


def _suggestion(name: str, own_names: dict[str, str]) -> str:
    """A model often leaves out the server's prefix, so that is tried first."""
    if prefixed := [f'"{exposed}"' for exposed, own in own_names.items() if own == name]:
        return f" Did you mean {' or '.join(prefixed[:3])}?"
    return did_you_mean(name, own_names)
