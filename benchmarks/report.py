"""How long a report over a million calls takes, and whether callers wait longer meanwhile."""

import asyncio
import contextlib
import sqlite3
import statistics
import time
from pathlib import Path

import httpx2
import uvloop

from benchmarks import gateways, scale
from benchmarks.load import Client, apply_load

ADMIN_TOKEN = "benchmark-admin"
TOOLS, CLIENTS, ROUNDS = 5000, 4, 3


def with_varied_calls(port: int, scratch: Path) -> list:
    """Of the calls, 3% are failures and 3% are mistakes, spread over all the tools."""
    command = scale.with_many_calls(port, scratch)
    with contextlib.closing(sqlite3.connect(scratch / "toolscore.db")) as database, database:
        database.execute("UPDATE calls SET tool = 't_tool_' || (position % ?)", [TOOLS])
        for remainder, outcome in enumerate(("tool_error", "caller_error")):
            database.execute(
                "UPDATE calls SET outcome = ?, error = 'Error in request ' || position, shape = position % 7 "
                "WHERE position % 33 = ?",
                [outcome, remainder],
            )
    return command


def describe(name: str, latencies: list[float], seconds: float) -> str:
    p99, longest = statistics.quantiles(latencies, n=100)[-1], max(latencies)
    figures = " | ".join(f"{1000 * each:.1f}" for each in (statistics.median(latencies), p99, longest))
    return f"| {name} | {len(latencies) / seconds:,.0f} | {figures} |"


async def measure(gateway: gateways.Running) -> None:
    clients = [Client("stateless", gateway.port, gateway.key) for _ in range(CLIENTS)]
    for client in clients:
        await client.open()
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    address = f"http://127.0.0.1:{gateway.port}/api/v1/admin"
    quiet, busy, durations, busy_seconds = [], [], [], 0.0
    async with httpx2.AsyncClient(base_url=address, headers=headers, timeout=600, trust_env=False) as admin:
        await admin.get("/report", params={"since": time.time()})  # loads the routes
        for _ in range(ROUNDS):
            began = time.perf_counter()
            assert (await admin.get("/report")).json()["totals"]["calls"] > scale.CALLS
            durations.append(time.perf_counter() - began)
            quiet += await apply_load(clients, 2)
            report = asyncio.create_task(admin.get("/report"))
            while not report.done():
                busy += await apply_load(clients, 0.5)
                busy_seconds += 0.5
            report.result().raise_for_status()
    print(f"A report over {scale.CALLS:,} calls of {TOOLS:,} tools takes {statistics.median(durations):.1f} s.\n")
    print("| | calls a second | p50, ms | p99, ms | longest, ms |\n|---|--:|--:|--:|--:|")
    print(describe("without a report", quiet, 2 * ROUNDS), describe("during a report", busy, busy_seconds), sep="\n")


if __name__ == "__main__":
    with gateways.started("toolscore", with_varied_calls, TOOLSCORE_ADMIN_TOKEN=ADMIN_TOKEN) as running:
        uvloop.run(measure(running))
