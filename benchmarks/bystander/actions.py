"""The heavy actions. Each function prepares a gateway of its own, and yields the actions to measure on it."""

import asyncio
import contextlib
import json
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import httpx2

from benchmarks import gateways, scale
from benchmarks.bystander.gateway import SharedGateway, heavy_server
from benchmarks.load import Client, WrongAnswer

Actions = AsyncIterator[tuple[str, Callable[[], Awaitable[object]]]]
MB = 10**6


async def _call(client: Client, name: str, **arguments: object) -> dict:
    result = await client.request("tools/call", {"name": name, "arguments": arguments})
    if result.get("isError"):
        raise WrongAnswer(f"{name} failed: {str(result)[:300]}")
    return result


def _repeated(action: Callable[[], Awaitable[object]], seconds: float = 3) -> Callable[[], Awaitable[None]]:
    """A short action is repeated without a pause, so that enough calls meet it."""

    async def repeat() -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await action()

    return repeat


async def records(gateway: SharedGateway) -> Actions:
    await _call(await gateway.client(route="/mcp?run=long"), "heavy_tool0", size=1000)
    await gateway.read("/records")
    with gateway.database() as database:
        scale.copy_first_call(database, 100_000, tool="'heavy_tool' || (n % 100)")
    for number in range(1000):
        await _call(client := await gateway.client(route=f"/mcp?run=run{number}"), "heavy_tool0")
        client.close()
    for number in range(1000):
        (await gateway.rest.put(f"/runs/run{number}", json={"notes": "x" * 50_000})).raise_for_status()

    async def export_during_retention() -> None:
        export = asyncio.create_task(gateway.read("/runs/long"))
        await asyncio.sleep(0.3)
        gateway.manifest["records"] = {"maxSizeMb": 5}
        gateway.save_manifest()
        with contextlib.suppress(httpx2.HTTPError):  # an export that loses its calls may end with an error
            await export
        await asyncio.sleep(3)

    yield "listing 1,000 runs with 50 KB of metadata", _repeated(partial(gateway.read, "/runs", latest=1000))
    yield "`calls?limit=100000`", _repeated(partial(gateway.read, "/calls", limit=100_000))
    yield "a report on 100,000 calls", _repeated(partial(gateway.read, "/report"))
    yield "an export of 100,000 calls, during retention", export_during_retention


async def scores(gateway: SharedGateway) -> Actions:
    client = await gateway.client()
    for number in range(100 * 50):
        await _call(client, f"heavy_tool{number % 100}")
    await gateway.read("/records")
    for number in range(200):
        await gateway.add_agent(f"agent{number}")
    with gateway.database() as database:
        copy = "INSERT INTO evidence SELECT version, ?, ?, content FROM evidence WHERE agent = 'default'"
        database.executemany(copy, [(f"agent{number}", time.time()) for number in range(200)])
    await asyncio.sleep(1)  # after which the gateway looks for new statistics

    async def poll_as_dashboard() -> None:
        await asyncio.gather(*map(gateway.read, ("/tools", "/servers", "/manifest", "/approvals", "/agents")))

    metrics = f"http://127.0.0.1:{gateway.port}/metrics"
    yield "`scores`, with 200 agents and 100 tools", _repeated(partial(gateway.read, "/scores"))
    yield "`/metrics`, with the same", _repeated(partial(gateway.read, metrics))
    yield "the dashboard's polls, with the same", _repeated(poll_as_dashboard)


async def tools(gateway: SharedGateway) -> Actions:
    async def list_tools(at_least: int) -> None:
        client, listed, params = await gateway.client(), 0, {}
        while params is not None:
            page = await client.request("tools/list", params)
            listed += len(page["tools"])
            params = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
        client.close()
        if listed < at_least:
            raise WrongAnswer(f"only {listed} tools were listed")

    async def search() -> None:
        await _call(await gateway.client(), "registry_search", query="create an invoice")

    async def disable_one() -> None:
        await gateway.serve("heavy", heavy_server(50_000, tools={"tool1": {"disabled": True}}), 49_999)

    registry = gateway.manifest["mcpServers"].pop("registry")  # or the tools would be indexed before the search

    async def first_search() -> None:
        await gateway.serve("registry", registry)
        await search()

    await gateway.serve("heavy", heavy_server(5000), 5000)
    yield "`tools/list` with 5,000 tools", _repeated(partial(list_tools, 5000))
    yield "loading 50,000 tools", partial(gateway.serve, "heavy", heavy_server(50_000), 50_000)
    yield "`tools/list` with 50,000 tools", _repeated(partial(list_tools, 50_000))
    yield "the dashboard's list of 50,000 tools", _repeated(partial(gateway.read, "/tools"))
    yield "an edit to the manifest, with 50,000 tools", disable_one
    yield "a first search over 50,000 tools", first_search


async def payloads(gateway: SharedGateway) -> Actions:
    async def post(body: bytes) -> None:
        client = await gateway.client()
        await client.post_call("heavy_tool0", body)
        client.close()

    def never_read() -> socket.socket:
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", gateway.port))
        connection.sendall(Client("stateless", gateway.port, gateways.KEY).call_as_bytes("heavy_tool0", five_mb))
        return connection

    async def stalled_readers() -> None:
        with contextlib.ExitStack() as stack:
            for _ in range(200):
                stack.enter_context(never_read())
            await asyncio.sleep(10)

    def encoded(**arguments: object) -> bytes:
        return json.dumps(arguments).encode()

    five_mb = encoded(size=5 * MB)
    yield "a 30 MB argument", _repeated(partial(post, encoded(text="lorem ipsum dolor\n" * (30 * MB // 19))))
    yield "a 30 MB result", _repeated(partial(post, encoded(size=30 * MB)))
    yield "200 clients that never read 5 MB results", stalled_readers


async def workspaces(gateway: SharedGateway) -> Actions:
    async def run(workspace: str, command: str) -> None:
        client = await gateway.client(route=f"/mcp?workspace={workspace}")
        client.answer_seconds = 300
        await _call(client, "shell_run", command=command)
        client.close()

    async def start_many() -> None:
        await asyncio.gather(*(run(f"w{number}", "true") for number in range(60)))

    write = "while :; do head -c 100M /dev/zero > big; sync big; done"
    spin = "for each in 1 2 3 4 5 6 7 8; do setsid timeout 5 sh -c 'while :; do :; done' & done"
    await gateway.serve("shell", {"builtin": "shell"})
    await run("busy", "true")
    yield (
        "a workspace that writes, and spins in 8 processes",
        partial(run, "busy", f"{spin}; timeout 5 sh -c '{write}'; rm big"),
    )
    yield "60 workspaces starting at once", start_many


GROUPS = {each.__name__: each for each in (records, scores, tools, payloads, workspaces)}
