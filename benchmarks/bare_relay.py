"""The least that a gateway in Python can do: relay each message, check a call's schema, and record it in batches.

It has the same HTTP server and libraries as ToolScore, but no keys, sessions, policy, deadlines, scores or secrets.
Usage: bare_relay.py PORT DATABASE COMMAND...
"""

import asyncio
import itertools
import sqlite3
import sys
import time

import jsonschema_rs
import msgspec
import uvicorn
import uvloop

BATCH_SECONDS = 0.25
decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


class Relay(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.records: list[tuple] = []
        self.validators = {}
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future] = {}
        self._unfinished = b""

    def connection_made(self, transport) -> None:
        self._input = transport.get_pipe_transport(0)

    def pipe_data_received(self, descriptor: int, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            answer = decode(line)
            self._waiting.pop(answer["id"]).set_result(answer)

    def ask(self, message: dict) -> asyncio.Future:
        number = next(self._ids)
        self._input.write(encode({**message, "id": number}) + b"\n")
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        return answer

    async def __call__(self, scope, receive, send) -> None:
        body, has_more = b"", True
        while has_more:
            event = await receive()
            body, has_more = body + event["body"], event["more_body"]
        message, reply = decode(body), b""
        if "id" in message:
            is_call, params, started = message["method"] == "tools/call", message.get("params"), time.time()
            if is_call:
                self.validators[params["name"]].validate(params["arguments"])
            reply = encode({**await self.ask(message), "id": message["id"]})
            if is_call:
                self.records.append((started, time.time() - started, params["name"], body, reply))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200 if reply else 202, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


async def store_batches(relay: Relay, path: str) -> None:
    def store(records: list[tuple]) -> None:
        with database:
            database.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", records)

    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE calls (started, seconds, tool, request, reply)")
    while True:
        await asyncio.sleep(BATCH_SECONDS)
        records, relay.records = relay.records, []
        await asyncio.to_thread(store, records)


async def main(port: str, database: str, *command: str) -> None:
    _, relay = await asyncio.get_running_loop().subprocess_exec(Relay, *command)
    listed = await relay.ask({"jsonrpc": "2.0", "method": "tools/list"})
    for tool in listed["result"]["tools"]:
        relay.validators[tool["name"]] = jsonschema_rs.validator_for(tool["inputSchema"])
    settings = {"lifespan": "off", "access_log": False, "proxy_headers": False, "server_header": False}
    server = uvicorn.Server(uvicorn.Config(relay, port=int(port), interface="asgi3", http="httptools", **settings))
    storing = asyncio.create_task(store_batches(relay, database))
    await server.serve()
    storing.cancel()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
