"""A WebSocket's deadline for a client that stops reading."""

import asyncio
import logging

from uvicorn.protocols.websockets.wsproto_impl import WSProtocol

from toolscore.protocol import limits

logger = logging.getLogger("toolscore")


class LimitedWebSocket(WSProtocol):
    """A WebSocket that closes if an answer waits in this process's memory, and its client takes none of it."""

    _deadline: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_deadline()

    def resume_writing(self) -> None:
        self._clear_deadline()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def _set_deadline(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._deadline = self.loop.call_later(limits.WEBSOCKET_STALL_SECONDS, self._close_unless_read, unsent)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _close_unless_read(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() < unsent_before:
            self._set_deadline()
        else:
            logger.error("Closed a WebSocket whose client had stopped reading.")  # commands show no warnings
            self.transport.abort()
