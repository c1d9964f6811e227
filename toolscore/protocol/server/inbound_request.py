"""One request from a client, from its arrival to its answer."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from toolscore.protocol import eras
from toolscore.protocol.calls import Caller
from toolscore.protocol.eras import Era
from toolscore.protocol.messages import (
    UNANSWERED,
    JsonObject,
    RequestId,
    Result,
    RpcError,
    encode_notification,
)
from toolscore.protocol.server.session import Emit, Session, wants_log

if TYPE_CHECKING:
    from toolscore.protocol.server.suspended_calls import SuspendableCall


class InboundRequest(Caller):
    """The caller as a server meets it: whatever is sent here goes out in the client's own era."""

    __slots__ = (
        "emit",
        "endless",
        "names_parent",
        "parkable",
        "request_id",
        "session",
        "task",
        "token",
        "withdrawn",
    )

    def __init__(self, request_id: RequestId, owner: str, session: Session | None, emit: Emit | None) -> None:
        super().__init__(owner)
        self.request_id = request_id
        self.session = session
        self.emit = emit  # None once the answer has gone, or if the client takes no stream
        self.token: object = None
        self.task: asyncio.Task[Any] | None = None
        self.parkable: SuspendableCall | None = None
        self.names_parent = False
        self.withdrawn = False
        self.endless = False  # a listen stream

    @property
    def client(self) -> object:
        return self.session or super().client

    def withdraw(self) -> None:
        """The client cancelled, or hung up."""
        if not self.withdrawn and self.task is not None:
            self.withdrawn = True
            self.emit = None
            self.task.cancel()

    def continue_as(self, repeat: "InboundRequest") -> None:
        self.request_id, self.emit, self.token = repeat.request_id, repeat.emit, repeat.token
        self.log_level = repeat.log_level

    def progress(self, params: JsonObject) -> None:
        if self.token is not None and self.emit:
            self.emit(encode_notification(eras.PROGRESS, {**params, "progressToken": self.token}))

    def notify(self, method: str, params: JsonObject) -> None:
        if method == eras.LOG:
            if not self.takes_logs or not wants_log(self.log_level, params):
                return
            if self.names_parent:
                params = {**params, "_meta": {eras.PARENT_KEY: self.request_id}}
        elif self.era is Era.STATELESS:
            return
        if emit := self._channel():
            emit(encode_notification(method, params))

    async def ask(self, method: str, params: JsonObject) -> Result:
        self.require_able_to_answer(method, params)
        if self.parkable:
            return await self.parkable.ask(method, params)
        if self.era is Era.STATELESS or self.session is None or not (emit := self._channel()):
            raise RpcError(UNANSWERED, "The client has no stream open on which to ask it.")
        if params.get("mode") == "url":
            params = {"elicitationId": os.urandom(8).hex(), **params}
        return await self.session.ask(lambda frame: (self._channel() or emit)(frame), method, params)

    def _channel(self) -> Emit | None:
        if self.emit is None and self.era is Era.HANDSHAKE and self.session:
            return self.session.outlet
        return self.emit
