"""A gateway before its load: how long it takes to list its tools, and its memory when idle."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import gateways
from benchmarks.load import Client, WrongAnswer

SERVERS = 50
IDLE_SECONDS = 1.5


def prepare(folder: Path) -> list:
    """A manifest with its lock, and a home that has been used. Returns the command, less its port."""
    entry = {"command": gateways.SERVER[0], "args": gateways.SERVER[1:]}
    servers = {f"s{number}": {**entry, "env": {"NUMBER": str(number)}} for number in range(SERVERS)}
    (manifest := folder / "mcp_servers.json").write_text(json.dumps({"mcpServers": servers}))
    ours = [sys.executable, "-m", "toolscore"]
    subprocess.run(
        [*ours, "sync", "-c", manifest],
        env={**os.environ, "TOOLSCORE_HOME": str(folder)},
        capture_output=True,
        check=True,
    )
    return [*ours, "launch", "-c", manifest, "--port"]


async def measure(name: str, command: list, home: Path) -> dict[str, float]:
    is_ours, began = name == "toolscore", time.perf_counter()
    with gateways.started(
        name, (lambda port, _: [*command, port]) if is_ours else None, TOOLSCORE_HOME=str(home)
    ) as gateway:
        await (client := Client("handshake", gateway.port, gateway.key)).open()
        launch = time.perf_counter() - began
        if client.tools != (SERVERS if is_ours else 1):
            raise WrongAnswer(f"{name} listed {client.tools} tools")
        await client.call_until(time.perf_counter() + 0.001, [])  # so that a server runs, and a record is stored
        time.sleep(IDLE_SECONDS)
        client.close()
        return {"launch_ms": launch * 1e3, "memory_mb": gateway.resident_bytes() / 2**20}
