"""Many episodes through `tasks serve` with OpenEnv's own clients, and what they leave behind."""

import argparse
import asyncio
import contextlib
import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import gateways
from benchmarks.load import WrongAnswer
from benchmarks.sandbox import Bench, launched
from tests.support import externals

CLIENT = externals.ROOT / "tests" / "fixtures" / "clients" / "openenv_episodes.py"
_TASK = {
    "task": "Write the line of n.txt two times into twice.txt.",
    "checks": [{"type": "command", "command": "sh check.sh", "files": {"check.sh": "cat n.txt n.txt | cmp twice.txt"}}],
}
TASKS = [{**_TASK, "id": "files", "files": {"n.txt": "1\n"}}, {**_TASK, "id": "setup", "setup": ["echo 2 > n.txt"]}]
RECORDS = ("calls", "payloads", "runs", "run_toolsets", "evidence")  # these are meant to stay
SETTLE_SECONDS = 10


def run_clients(url: str, episodes: int, at_once: int) -> dict:
    python = externals.openenv() / "python"
    seen = json.loads(
        externals.run(python, "-P", CLIENT, url, episodes, at_once, env=os.environ | externals.NO_TELEMETRY)
    )
    if seen["episodes"] != {"solved with reward 1": episodes - episodes // 4, "idle with reward 0": episodes // 4}:
        raise WrongAnswer(str(seen))
    return seen


@contextlib.contextmanager
def served(bench: Bench, tasks: list[dict]) -> Iterator[gateways.Running]:
    """`tasks serve`, as a client of the bench's gateway."""

    def command(port: int, scratch: Path) -> list:
        (scratch / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
        return [sys.executable, "-m", "toolscore", "tasks", "serve", scratch / "tasks.jsonl", "--port", port]

    with gateways.started("tasks serve", command, TOOLSCORE_URL=bench.url) as server:
        yield server


def rows_in(home: Path) -> dict[str, int]:
    rows = {}
    for file in home.glob("*.db"):
        with contextlib.closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                rows[f"rows of {table}"] = database.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
    return rows


async def measure(options: argparse.Namespace) -> dict:
    async with launched([sys.executable, "-m", "toolscore"]) as bench:
        with served(bench, TASKS) as server:

            async def holdings_after(episodes: int) -> tuple[dict, dict[str, int]]:
                seen = await asyncio.to_thread(
                    run_clients, f"http://127.0.0.1:{server.port}", episodes, options.at_once
                )
                await asyncio.sleep(SETTLE_SECONDS)
                await bench.settle()
                workspaces = len(list(bench.home.glob("workspaces/[!.]*/*")))
                held = {**bench.holdings(), "workspaces": workspaces, **rows_in(bench.home)}
                held["descriptors of tasks serve"] = server.process.num_fds()
                # A pool of up to five, which grows when more threads than before use the store at once.
                to_store = sum(each.path.endswith(".db-wal") for each in bench.gateway.process.open_files())
                held["connections to the store, of two descriptors each"] = to_store
                # Each of these is a descriptor on both sides. The client keeps up to 32, and drops them only when used.
                pooled = [each for each in server.process.net_connections() if each.raddr[1:2] == (bench.gateway.port,)]
                return seen, {**held, "idle connections to the gateway": len(pooled)}

            _, before = await holdings_after(2 * options.at_once)  # what is loaded or started once is no leak
            seen, after = await holdings_after(options.episodes)
    grown = {name: amount - before.get(name, 0) for name, amount in after.items()}
    records = {name: grown.pop(name, 0) for name in (f"rows of {table}" for table in RECORDS)}
    left = {name: amount for name, amount in grown.items() if amount or not name.startswith("rows")}
    rate = round(options.episodes / seen["seconds"], 2)
    return {**seen, "episodes a second": rate, "left behind": left, "recorded": records}
