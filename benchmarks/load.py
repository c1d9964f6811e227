"""MCP clients that call as fast as they are answered, and check every answer."""

import asyncio
import itertools
import json
import time

import httptools

STATELESS_VERSION, HANDSHAKE_VERSION = "2026-07-28", "2025-11-25"
CLIENT_INFO = {"name": "benchmark", "version": "1"}
ANSWER_SECONDS = 30
_ids = itertools.count(1)


class WrongAnswer(Exception):
    pass


class Connection(asyncio.Protocol):
    """HTTP/1.1 with keep-alive. A library's client would cost more than the gateway, on the same two cores."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._done: asyncio.Future[int] | None = None

    def connection_made(self, transport) -> None:
        self.transport = transport

    def connection_lost(self, error) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(WrongAnswer("the connection was closed"))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self._done.set_result(self._parser.get_status_code())

    async def post(self, head: str, body: bytes, timeout: float = ANSWER_SECONDS) -> int:
        self.headers, self.body, self._done = {}, bytearray(), asyncio.get_running_loop().create_future()
        self.transport.write(_with_head(head, body))
        async with asyncio.timeout(timeout):
            return await self._done


def _with_head(head: str, body: bytes) -> bytes:
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


class Client:
    def __init__(self, era: str, port: int, key: str | None, route: str = "/mcp") -> None:
        self._is_stateless = era == "stateless"
        self.padding = ""  # sent with each call, and expected back
        self.answered = 0  # tool calls
        self.answer_seconds = ANSWER_SECONDS
        self._port = port
        self._connection: Connection | None = None
        self._head = (
            f"POST {route} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            "accept: application/json, text/event-stream\r\n" + (f"authorization: Bearer {key}\r\n" if key else "")
        )
        if self._is_stateless:
            self._head += f"mcp-protocol-version: {STATELESS_VERSION}\r\n"

    @property
    def is_closed(self) -> bool:
        return self._connection is None or self._connection.transport.is_closing()

    async def open(self) -> None:
        await self.reconnect()
        if self._is_stateless:
            await self.request("server/discover", {})
        else:
            greeting = {"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": CLIENT_INFO}
            agreed = await self.request("initialize", greeting)
            self._head += f"mcp-protocol-version: {agreed['protocolVersion']}\r\n"
            if session := self._connection.headers.get(b"mcp-session-id"):
                self._head += f"mcp-session-id: {session.decode()}\r\n"
            await self._connection.post(self._head, b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        listed = (await self.request("tools/list", {}))["tools"]
        self.tool, self.tools = listed[0]["name"], len(listed)

    async def reconnect(self) -> None:
        """For each turn, since gateways close connections that wait, each after its own time."""
        self.close()
        _, self._connection = await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", self._port)

    def close(self) -> None:
        if self._connection:
            self._connection.transport.close()

    async def end_session(self) -> None:
        """In the handshake era, this cancels the calls that a lost connection has left running."""
        if "mcp-session-id" in self._head:
            await self.reconnect()
            await self._connection.post(self._head.replace("POST", "DELETE", 1), b"")

    async def request(self, method: str, params: dict) -> dict:
        if "result" not in (answer := await self.exchange(method, params)):
            raise WrongAnswer(f"{method} got {str(answer)[:200]}")
        self.answered += method == "tools/call"
        return answer["result"]

    def call_as_bytes(self, name: str, arguments: bytes) -> bytes:
        """The whole HTTP request of a call, for arguments that have been encoded already."""
        return _with_head(*self._encode_call(name, arguments))

    async def post_call(self, name: str, arguments: bytes) -> None:
        """Make a call without encoding or decoding its large parts, which would take a core from the gateway."""
        status = await self._connection.post(*self._encode_call(name, arguments))
        if (
            status != 200
            or b'"content"' not in self._connection.body[:300]
            or b"isError" in self._connection.body[-300:]
        ):
            raise WrongAnswer(f"{name} got HTTP {status}: {self._connection.body[:200].decode(errors='replace')}")

    def _encode_call(self, name: str, arguments: bytes) -> tuple[str, bytes]:
        head, body = self._encode(next(_ids), "tools/call", {"name": name, "arguments": None})
        return head, body.replace(b"null", arguments, 1)

    def _encode(self, request_id: int, method: str, params: dict) -> tuple[str, bytes]:
        head = self._head
        if self._is_stateless:
            head += f"mcp-method: {method}\r\n" + (f"mcp-name: {params['name']}\r\n" if "name" in params else "")
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
            }
        return head, json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()

    async def exchange(self, method: str, params: dict) -> dict:
        """The one answer to it, a result or an error."""
        request_id = next(_ids)
        status = await self._connection.post(*self._encode(request_id, method, params), self.answer_seconds)
        body = self._connection.body
        if b"event-stream" in self._connection.headers.get(b"content-type", b""):
            events = [
                json.loads(line[5:]) for line in body.split(b"\n") if line.startswith(b"data:") and line[5:].strip()
            ]
        else:
            events = [json.loads(body)] if status == 200 else []
        answers = [each for each in events if "method" not in each]
        if [each.get("id") for each in answers] != [request_id]:
            raise WrongAnswer(f"{method} got HTTP {status}: {body[:200].decode(errors='replace')}")
        return answers[0]

    async def call_until(self, deadline: float, latencies: list[float]) -> None:
        while (began := time.perf_counter()) < deadline:
            a = next(_ids)
            arguments = {"a": a, "b": 7, **({"padding": self.padding} if self.padding else {})}
            result = await self.request("tools/call", {"name": self.tool, "arguments": arguments})
            latencies.append(time.perf_counter() - began)
            if result.get("isError") or result["content"][0]["text"] != f"{a + 7}{self.padding}":
                raise WrongAnswer(f"{a} + 7 gave {str(result)[:300]}")


async def apply_load(clients: list[Client], seconds: float) -> list[float]:
    latencies: list[float] = []
    for client in clients:
        await client.reconnect()
    deadline = time.perf_counter() + seconds
    await asyncio.gather(*(client.call_until(deadline, latencies) for client in clients))
    return latencies
