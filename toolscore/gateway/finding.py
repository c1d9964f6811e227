"""Looking for a tool or a prompt that is not in the catalog yet, and saying so when there is none."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from toolscore.gateway.send import explain
from toolscore.kit.text import did_you_mean, shorten
from toolscore.protocol.messages import INVALID_PARAMS, RpcError
from toolscore.registry.shelf import Prompt, Tool
from toolscore.store.record import Outcome
from toolscore.upstream.fleet import Fleet
from toolscore.upstream.server import Server

T = TypeVar("T", Tool, Prompt)


class Refusal(RpcError):
    """A request that ends before the call path, for want of a tool to take down it."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(INVALID_PARAMS, message)
        self.outcome = outcome


async def find(
    fleet: Fleet, likely: list[Server], noun: str, name: str, table: Callable[[], dict[str, T]], *, is_partial: bool
) -> T:
    """Look again, once the servers that could have this name have said what they offer."""
    for server in likely:
        if server.listing.offer is None or server.listing.is_doubtful or server.listing.changes:
            server.discover()
    await fleet.settle(likely, patient=True)
    if name not in table():
        await fleet.recheck(likely, older_than=0)
    if found := table().get(name):
        return found
    for server in likely:
        if server.listing.offer is None and (fault := server.fault):
            raise Refusal(Outcome.UNAVAILABLE, f'The {noun} "{name}" is not available. {explain(server, fault)}')
    offered = {key: each.definition["name"] for key, each in table().items() if not getattr(each, "withheld", None)}
    hint = await asyncio.to_thread(_nearest, name, offered) or f" List the {noun}s to see what there is."
    # The same words whether it exists or not.
    denied = ", or one that your policy does not allow" if is_partial else ""
    raise Refusal(Outcome.UNKNOWN_TOOL, f'Unknown {noun} "{shorten(name, 200)}"{denied}.{hint}')


def _nearest(name: str, own_names: dict[str, str]) -> str:
    """A model often leaves out the server's part."""
    if whole := [f'"{exposed}"' for exposed, own in own_names.items() if own == name]:
        return f" Did you mean {' or '.join(whole[:3])}?"
    return did_you_mean(name, own_names)
