"""Sharing out the descriptors that the gateway spends on sandboxes' network connections."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator

from toolscore.common.owners import agent_of

MAX_CONNECTIONS = 2048


class ConnectionBudget:
    """Limits the connections that all sandboxes have open through the gateway, so that it can still open its files.

    A sandbox may open another only while it has fewer than are still free, and an agent gets at most three quarters.
    So those that hold the most are refused first.
    """

    def __init__(self) -> None:
        self._total = 0
        self._by_agent = Counter[object]()
        self._by_sandbox = Counter[object]()

    @contextlib.contextmanager
    def connection(self, sandbox: object, owner: str | None) -> Iterator[None]:
        """Count one for the length of the block. Raises `EgressDenied` if the sandbox has had its share."""
        agent = agent_of(owner) if owner else sandbox
        limit, held = _limit(), self._by_sandbox[sandbox]
        if held >= min(limit - self._total, limit * 3 // 4 - self._by_agent[agent]):
            from toolscore.common.egress.connections import EgressDenied  # which is slow to import

            raise EgressDenied(
                503,
                f"this workspace has {held} connections open, which is its share for now. Close some, and try again",
            )
        self._count(sandbox, agent, 1)
        try:
            yield
        finally:
            self._count(sandbox, agent, -1)

    def _count(self, sandbox: object, agent: object, change: int) -> None:
        self._total += change
        for counter, key in ((self._by_sandbox, sandbox), (self._by_agent, agent)):
            counter[key] += change
            if not counter[key]:
                del counter[key]


def _limit() -> int:
    """A quarter of the descriptors. The rest are for clients, servers, the sandboxes themselves and the store."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if soft == resource.RLIM_INFINITY else min(soft // 4, MAX_CONNECTIONS)
