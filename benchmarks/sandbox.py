"""What the sandbox costs: cells beside bare jupyter_client, a new workspace, many at once, and what is left behind."""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2
import psutil
import uvloop
from jupyter_client.manager import start_new_kernel

from benchmarks import gateways
from benchmarks.load import Client, WrongAnswer
from tests.support.sandboxes import without_cgroups
from toolscore.sandbox.backends.bubblewrap.cgroups import Cgroups

SETTLED_CPU = 0.02  # seconds in a quarter of a second


class Bench:
    def __init__(self, gateway: gateways.Running, home: Path) -> None:
        self.gateway, self.home = gateway, home
        self.url = f"http://127.0.0.1:{gateway.port}"
        url, headers = f"{self.url}/api/v1/workspaces/", {"authorization": f"Bearer {gateway.key}"}
        self.rest = httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=120)

    async def client(self, workspace: str) -> Client:
        await (client := Client("stateless", self.gateway.port, self.gateway.key, f"/mcp?workspace={workspace}")).open()
        return client

    async def remove(self, workspace: str) -> None:
        (await self.rest.delete(workspace)).raise_for_status()

    def family(self) -> list[psutil.Process]:
        return [self.gateway.process, *self.gateway.process.children(recursive=True)]

    async def settle(self) -> None:
        """Until the spare has started, so that neither side is measured against it."""
        await asyncio.sleep(0.5)
        used = self.gateway.cpu_seconds()
        while True:
            await asyncio.sleep(0.25)
            earlier, used = used, self.gateway.cpu_seconds()
            if abs(used - earlier) <= SETTLED_CPU:
                return

    def cpu_seconds(self) -> float:
        """Of the gateway and all that it has started, including the processes that have exited."""
        total = 0.0
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                times = process.cpu_times()
                cpu_clock = ~process.pid << 3 | 2  # as clock_getcpuclockid gives it. psutil rounds down to 10 ms
                total += time.clock_gettime(cpu_clock) + times.children_user + times.children_system
        return total

    def pss_bytes(self) -> int:
        return sum(each.memory_full_info().pss for each in self.family())

    def holdings(self) -> dict[str, int]:
        cgroups = Cgroups.find() if self.gateway.process.is_running() else None
        places = cgroups.places.values() if cgroups else ()
        return {
            "processes": len(self.family()),
            "descriptors": self.gateway.process.num_fds(),
            "files": sum(1 for _ in (self.home / "workspaces").rglob("*")),
            "cgroups": sum(len(list(each.glob(f"toolscore-{self.gateway.process.pid}-*/*/"))) for each in places),
            "mounts": len(Path("/proc/self/mounts").read_text().splitlines()),
        }


async def call(client: Client, tool: str, expected: str, **arguments) -> float:
    began = time.perf_counter()
    result = await client.request("tools/call", {"name": tool, "arguments": arguments})
    if result.get("isError") or result["content"][0]["text"].split("\n")[0] != expected:
        raise WrongAnswer(f"{arguments} gave {result}")
    return time.perf_counter() - began


async def cell(client: Client, number: int) -> float:
    return await call(client, "code_run", str(number + 7), code=f"{number} + 7")


def bare_cell(kernel, number: int) -> float:
    began, messages = time.perf_counter(), []
    kernel.execute_interactive(f"{number} + 7", output_hook=messages.append, timeout=60)
    elapsed = time.perf_counter() - began
    if [each["content"]["data"]["text/plain"] for each in messages if "data" in each["content"]] != [str(number + 7)]:
        raise WrongAnswer(f"the bare kernel gave {messages}")
    return elapsed


@contextlib.contextmanager
def bare_kernel():
    manager, kernel = start_new_kernel(stderr=open(os.devnull, "w"))  # noqa: PTH123, SIM115
    try:
        yield kernel
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def cold_start() -> float:
    began = time.perf_counter()
    with bare_kernel() as kernel:
        bare_cell(kernel, 1)
        return time.perf_counter() - began


def compared(ours: list[float], bare: list[float]) -> dict[str, float]:
    medians = statistics.median(ours), statistics.median(bare)
    return {"ours_ms": medians[0] * 1e3, "bare_ms": medians[1] * 1e3, "ratio": medians[0] / medians[1]}


async def warm_cells(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    client, ours, bare = await bench.client("warm"), [], []
    await cell(client, 0)
    with contextlib.ExitStack() as stack:
        kernel = await asyncio.to_thread(stack.enter_context, bare_kernel())
        await bench.settle()
        for turn in range(options.turns + 1):
            through_us = [await cell(client, number) for number in range(50)]
            directly = await asyncio.to_thread(lambda: [bare_cell(kernel, number) for number in range(50)])
            if turn:
                ours, bare = ours + through_us, bare + directly
        await asyncio.to_thread(stack.close)
    await bench.remove("warm")
    return compared(ours, bare)


async def first_cells(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    ours, bare = [], []
    for turn in range(options.turns):
        await bench.settle()
        bare.append(await asyncio.to_thread(cold_start))
        ours.append(await cell(await bench.client(f"first-{turn}"), turn))
        await bench.remove(f"first-{turn}")
    return compared(ours, bare)


async def use_new_workspace(bench: Bench, number: int) -> None:
    client = await bench.client(f"new-{number}")
    await cell(client, number)
    await call(client, "shell_run", str(number), command=f"echo {number} | tee mine")
    result = await client.request(
        "tools/call", {"name": "files_edit", "arguments": {"path": "mine", "old": str(number), "new": "edited"}}
    )
    if "+edited" not in result["content"][0]["text"]:
        raise WrongAnswer(f"the edit gave {result}")
    client.close()
    await bench.settle()


async def new_workspaces(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    """What each further workspace adds. It takes the spare and has another started, so the spare is counted."""
    async with contextlib.AsyncExitStack() as stack:
        benches = {"": bench}
        if options.beside:
            benches["beside_"] = await stack.enter_async_context(launched([options.beside.absolute()]))
        for each in benches.values():
            await use_new_workspace(each, 0)  # what is loaded once is no workspace's cost
        memory = {name: each.pss_bytes() for name, each in benches.items()}
        cpu = dict.fromkeys(benches, 0.0)
        for number in range(1, options.turns + 1):
            for name, each in benches.items():
                before = each.cpu_seconds()
                await use_new_workspace(each, number)
                cpu[name] += each.cpu_seconds() - before
        results = {}
        for name, each in benches.items():
            results[f"{name}cpu_ms"] = cpu[name] / options.turns * 1e3
            results[f"{name}pss_mb"] = (each.pss_bytes() - memory[name]) / options.turns / 2**20
    if options.beside:
        results["cpu_ratio"] = results["cpu_ms"] / results["beside_cpu_ms"]
        results["pss_ratio"] = results["pss_mb"] / results["beside_pss_mb"]
    return results


async def many_workspaces(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    clients, two_at_once = {}, asyncio.Semaphore(2)

    async def bring_up(number: int) -> None:
        async with two_at_once:
            client = clients[number] = await bench.client(f"live-{number}")
            await call(client, "code_run", str(number), code=f"mine = {number}; mine")
            await call(client, "shell_run", str(number), command=f"echo {number} | tee mine")
            await call(client, "files_read", f"1\t{number}", path="mine")

    await asyncio.gather(*map(bring_up, range(options.workspaces)))
    for client in clients.values():
        await client.reconnect()
    await asyncio.gather(*(call(client, "code_run", str(number), code="mine") for number, client in clients.items()))
    await bench.settle()
    memory = [each.memory_full_info() for each in bench.family()]
    for number in clients:
        await bench.remove(f"live-{number}")
    totals = {f"{kind}_mb": sum(getattr(each, kind) for each in memory) / 2**20 for kind in ("pss", "rss")}
    return {"workspaces": options.workspaces, "processes": len(memory), **totals}


async def churn(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    async def rounds(numbers: range) -> None:
        for number in numbers:
            (await bench.rest.put(name := f"round-{number}")).raise_for_status()
            client = await bench.client(name)
            await call(client, "code_run", str(number), code=f"print({number}, file=open('a', 'w')); {number}")
            client.close()
            await bench.remove(name)

    await rounds(range(2))  # what is loaded or started once is no leak
    await bench.settle()
    before, resident = bench.holdings(), bench.gateway.process.memory_info().rss
    await rounds(range(options.rounds))
    await bench.settle()
    grown = {name: amount - before[name] for name, amount in bench.holdings().items()}
    return {
        "rounds": options.rounds,
        **grown,
        "memory_mb": (bench.gateway.process.memory_info().rss - resident) / 2**20,
    }


async def idle_workspaces(bench: Bench, options: argparse.Namespace) -> dict[str, float]:
    """The share of a core that workspaces take under the watchdog, while each has a kernel and does nothing."""
    for number in range(options.idle_workspaces):
        client = await bench.client(f"idle-{number}")
        await cell(client, number)
        await call(client, "shell_run", str(number), command=f"echo {number} | tee mine")
        client.close()
    await asyncio.sleep(3)
    own_clock = ~bench.gateway.process.pid << 3 | 2
    total, own, began = bench.cpu_seconds(), time.clock_gettime(own_clock), time.monotonic()
    await asyncio.sleep(options.idle_seconds)
    elapsed = time.monotonic() - began
    return {
        "workspaces": options.idle_workspaces,
        "gateway_percent": (time.clock_gettime(own_clock) - own) / elapsed * 100,
        "with_sandboxes_percent": (bench.cpu_seconds() - total) / elapsed * 100,
    }


MEASURES = {
    "warm": warm_cells,
    "first": first_cells,
    "new": new_workspaces,
    "live": many_workspaces,
    "churn": churn,
    "idle": idle_workspaces,
}


@contextlib.asynccontextmanager
async def launched(program: list) -> AsyncIterator[Bench]:
    """A gateway of the installation that `program` starts, with a home of its own."""

    def command(port: int, scratch: Path) -> list:
        homes.append(scratch)
        manifest = {"mcpServers": {each: {"builtin": each} for each in ("code", "shell", "files")}}
        (scratch / "mcp_servers.json").write_text(json.dumps({**manifest, "sandbox": {"backend": "bubblewrap"}}))
        return [*program, "launch", "-c", scratch / "mcp_servers.json", "--port", port]

    homes: list[Path] = []
    with gateways.started("toolscore", command) as gateway:
        async with (bench := Bench(gateway, homes[0])).rest:
            yield bench


async def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    print(f"{name} ...", file=sys.stderr)
    program = [sys.executable, "-m", "toolscore"]
    async with launched(without_cgroups(program) if name == "idle" else program) as bench:
        return await MEASURES[name](bench, options)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark sandbox", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--turns", type=int, default=15, help="of each side, for the comparisons")
    parser.add_argument("--beside", type=Path, help="another installation's toolscore program, for `new`")
    parser.add_argument("--workspaces", type=int, default=50)
    parser.add_argument("--idle-workspaces", type=int, default=60)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=500, help="of create, run and remove")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(IPYTHONDIR=scratch, JUPYTER_RUNTIME_DIR=scratch)  # for the bare kernel's history
        results = {name: uvloop.run(measure(name, options)) for name in options.only}
    print(
        json.dumps(
            {name: {key: round(value, 3) for key, value in each.items()} for name, each in results.items()}, indent=2
        )
    )


if __name__ == "__main__":
    main()
