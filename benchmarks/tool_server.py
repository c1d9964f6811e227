"""What a server of one Python function costs: `@tool` beside the SDK's `MCPServer`."""

import itertools
import json
import subprocess
import sys
import time

import psutil

from benchmarks.gateways import HERE
from benchmarks.load import CLIENT_INFO, HANDSHAKE_VERSION, WrongAnswer

KINDS = ("toolscore", "sdk")


def measure(kind: str, calls: int = 1000) -> dict[str, float]:
    ids, began = itertools.count(1), time.perf_counter()

    def send(**message: object) -> None:
        process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def ask(method: str, **params: object) -> dict:
        send(id=next(ids), method=method, params=params)
        return json.loads(process.stdout.readline())["result"]

    command = [sys.executable, "-P", HERE / "add_tool.py", kind]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdout = open(process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        ask("initialize", protocolVersion=HANDSHAKE_VERSION, capabilities={}, clientInfo=CLIENT_INFO)
        send(method="notifications/initialized")
        ask("tools/list")
        start, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2])
        for a in range(calls):
            if (result := ask("tools/call", name="add", arguments={"a": a, "b": 7}))["structuredContent"][
                "result"
            ] != a + 7:
                raise WrongAnswer(f"{a} + 7 gave {result}")
        cpu, memory = sum(process.cpu_times()[:2]) - cpu, process.memory_info().rss
    return {"start_ms": start * 1e3, "memory_mb": memory / 2**20, "cpu_us": cpu / calls * 1e6}
