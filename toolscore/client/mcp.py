"""Requests to a gateway's MCP endpoint.

Every gateway speaks the stateless protocol, so there is no handshake and no session to keep. Each request can name
another workspace, and a client goes on working after the gateway has been restarted.
"""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import httpx2

from toolscore.client.errors import GatewayUnreachable, KeyRefused
from toolscore.client.http import GatewayConnection
from toolscore.common.errors import Failure
from toolscore.protocol import eras, limits, messages
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.client.client import answer_questions
from toolscore.protocol.framing import EventParser
from toolscore.protocol.headers import ParamHeaders, routing_headers
from toolscore.protocol.messages import JsonObject, MalformedMessage, Message, Result, RpcError, field

_HEADERS = {b"accept": b"application/json, text/event-stream", b"content-type": b"application/json"}
_REQUEST_ID = 1  # each request has an HTTP exchange to itself
_MAX_MESSAGE_BYTES = 2 * limits.RESULT_BYTES  # the gateway limits a server's result, and may then add to it


class StatelessMcpClient:
    """Sends MCP requests to a gateway, and passes their progress, logs and questions to each request's caller."""

    def __init__(self, connection: GatewayConnection, key: str | None) -> None:
        self._connection = connection
        self._key = key

    async def request(
        self, request: Request, query: Mapping[str, object] = {}, param_headers: ParamHeaders = ()
    ) -> Result:
        """An error answer raises `RpcError`. A request with questions is repeated with the caller's answers."""
        answers: JsonObject = {}
        for _ in range(limits.QUESTION_ROUNDS):
            params = {**request.params, **answers, "_meta": _meta_of(request)}
            result = await self._send(request, params, query, param_headers)
            if field(result, "resultType") != "input_required":
                return result
            answers = await answer_questions(result, request.caller)
        raise Failure(f"The gateway was still asking questions after {limits.QUESTION_ROUNDS} rounds.")

    async def _send(
        self, request: Request, params: JsonObject, query: Mapping[str, object], param_headers: ParamHeaders
    ) -> Result:
        headers = _HEADERS | routing_headers(request.method, params, param_headers)
        content = messages.encode_request(_REQUEST_ID, request.method, params)
        answer = None
        async with self._connection.stream(
            "POST", "mcp", key=self._key, query=query, headers=headers, content=content
        ) as response:
            if response.status_code == 401:
                url = self._connection.url
                raise KeyRefused(f"The gateway at {url} refused the key. Set TOOLSCORE_KEY to one of its keys.")
            async with aclosing(self._messages_in(response)) as received:
                async for message in received:
                    if message.method:
                        _notify(request.caller, message.method, message.params or {})
                    else:
                        answer = message
        if answer is None:
            raise GatewayUnreachable("The gateway ended its reply without an answer.")
        if answer.error is not None:
            raise RpcError.from_wire(answer.error)
        return answer.result or {}

    async def _messages_in(self, response: httpx2.Response) -> AsyncGenerator[Message, None]:
        try:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                yield messages.decode(await response.aread())
                return
            parser = EventParser(_MAX_MESSAGE_BYTES)
            async for chunk in response.aiter_bytes():
                for event in parser.feed(chunk):
                    if not isinstance(event.data, bytes):
                        raise Failure("The gateway's answer is too large to read.")
                    yield messages.decode(event.data)
        except MalformedMessage:
            raise self._connection.unexpected(response) from None


def _meta_of(request: Request) -> JsonObject:
    meta = {
        **request.meta,
        eras.VERSION_KEY: eras.STATELESS_VERSION,
        eras.CAPABILITIES_KEY: request.caller.capabilities,
        eras.CLIENT_INFO_KEY: eras.OUR_INFO,
    }
    if request.method == "tools/call":
        meta["progressToken"] = _REQUEST_ID
    if request.caller.log_level:
        meta[eras.LOG_LEVEL_KEY] = request.caller.log_level
    return meta


def _notify(caller: Caller, method: str, params: JsonObject) -> None:
    if method == eras.PROGRESS:
        caller.progress(params)
    else:
        caller.notify(method, params)
