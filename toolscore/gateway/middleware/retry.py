"""Sending a call a second time."""

import asyncio

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.client.transport import TimedOut
from toolscore.protocol.messages import HEADER_MISMATCH, Result, RpcError
from toolscore.upstream.manager import ServerManager

PAUSE_SECONDS = 0.1


class RetryMiddleware:
    """Sends a call once more, if its server gave no answer and a second call can do no harm."""

    def __init__(self, servers: ServerManager) -> None:
        self._servers = servers

    async def handle(self, call_next: Handler, call: Call) -> Result:
        try:
            result = await call_next(call)
        except RpcError as error:
            if error.code != HEADER_MISMATCH or not await self._update_param_headers(call):
                raise
        else:
            if not (call.fault and _is_worth_repeating(call)):
                return result
            await asyncio.sleep(PAUSE_SECONDS)
        call.record.attempts += 1
        return await call_next(call)

    async def _update_param_headers(self, call: Call) -> bool:
        """A redeployed server may want other arguments repeated in headers. It refused the call without running it."""
        tool = call.tool
        await self._servers.recheck([tool.server], older_than=0)
        current = call.view.tools.get(call.name)
        if current is None or current.server is not tool.server or current.param_headers == tool.param_headers:
            return False
        call.tool = current
        return True


def _is_worth_repeating(call: Call) -> bool:
    server, fault = call.tool.server, call.fault
    # A call that was never sent has been retried already, and a timeout would only be waited for twice.
    was_cut_off = fault is not None and fault.was_sent and not isinstance(fault, TimedOut)
    has_lost_state = server.in_workspace and server.entry.settings.builtin_name  # the agent must hear of that
    return was_cut_off and call.tool.is_repeatable and not (has_lost_state or server.retired)
