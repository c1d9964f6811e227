"""What relaying one small tool call costs: ToolScore beside its peers, in one run."""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx2
import uvloop

from benchmarks import gateways
from benchmarks.isolation import isolate
from benchmarks.load import Client, WrongAnswer, apply_load

ERAS = ("handshake", "stateless")


@dataclass
class Figures:
    cpu_us: float
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    memory_mb: float


async def connect(gateway: gateways.Running, era: str, count: int) -> list[Client]:
    """No clients if the gateway does not speak this era."""
    clients = [Client(era, gateway.port, gateway.key) for _ in range(count)]
    try:
        await clients[0].open()
    except WrongAnswer:
        if era == "stateless" and not gateway.key:
            return []
        raise
    for client in clients[1:]:
        await client.open()
    if gateway.key:
        await prove_checks_are_on(clients[0], era, gateway.port)
    return clients


async def measure(gateway: gateways.Running, clients: list[Client], seconds: float) -> Figures:
    cpu, began = gateway.cpu_seconds(), time.perf_counter()
    latencies = await apply_load(clients, seconds)
    elapsed, cpu = time.perf_counter() - began, gateway.cpu_seconds() - cpu
    calls, percentiles = len(latencies), statistics.quantiles(latencies, n=100)
    milliseconds = percentiles[49] * 1e3, percentiles[98] * 1e3
    return Figures(cpu / calls * 1e6, calls / elapsed, *milliseconds, gateway.resident_bytes() / 2**20)


async def compare(names: list[str], era: str, options: argparse.Namespace) -> dict[str, list[Figures]]:
    """The gateways take short turns, so that a machine whose speed drifts treats them alike."""
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(gateways.started(name)) for name in names}
        clients = {name: await connect(running[name], era, options.clients) for name in names}
        rounds: dict[str, list[Figures]] = {name: [] for name in names if clients[name]}
        for number in range(options.rounds + 1):
            print(f"{era}: " + (f"round {number}" if number else "warming up"), file=sys.stderr)
            for name in rounds:
                figures = await measure(running[name], clients[name], options.seconds)
                rounds[name] += [figures] if number else []
        if "toolscore" in rounds:
            prove_all_were_recorded(running["toolscore"], sum(client.answered for client in clients["toolscore"]))
    return rounds


async def prove_checks_are_on(client: Client, era: str, port: int) -> None:
    result = await client.request("tools/call", {"name": client.tool, "arguments": {"a": "one", "b": 2}})
    if "Invalid arguments" not in result["content"][0]["text"]:
        raise WrongAnswer("bad arguments were not refused")
    with contextlib.suppress(WrongAnswer):
        await Client(era, port, "a-wrong-key").open()
        sys.exit("A wrong key was accepted.")


def prove_all_were_recorded(gateway: gateways.Running, answered: int) -> None:
    url = f"http://127.0.0.1:{gateway.port}/api/v1/runs"
    runs = httpx2.get(url, headers={"authorization": f"Bearer {gateway.key}"}, trust_env=False, timeout=60).json()
    if (recorded := sum(run["calls"] + run["trimmed"] for run in runs)) != answered:
        sys.exit(f"{answered:,} calls were answered, and {recorded:,} recorded.")


def median_of(rounds: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*(asdict(each).values() for each in rounds), strict=True)))


def report(results: dict[tuple[str, str], list[Figures]], names: list[str]) -> None:
    print(
        "| era | gateway | CPU per call, µs (range) | of FastMCP's | calls a second | p50, ms | p99, ms | memory, MB |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for era in ERAS:
        baseline = results.get((era, "fastmcp"))
        for name in names:
            if not (rounds := results.get((era, name))):
                print(f"| {era} | {name} | does not speak it | | | | | |")
                continue
            each, costs = median_of(rounds), [one.cpu_us for one in rounds]
            share = f"1/{median_of(baseline).cpu_us / each.cpu_us:.1f}" if baseline and name != "fastmcp" else ""
            print(
                f"| {era} | {name} | {each.cpu_us:,.0f} ({min(costs):,.0f} to {max(costs):,.0f}) | {share} "
                f"| {each.calls_per_second:,.0f} | {each.p50_ms:.1f} | {each.p99_ms:.1f} | {each.memory_mb:.0f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="of load in each round")
    parser.add_argument("--rounds", type=int, default=9, help="gateways take turns; medians are reported")
    parser.add_argument("--only", nargs="+", choices=list(gateways.COMMANDS), default=list(gateways.COMMANDS))
    parser.add_argument("--json", action="store_true", help="print every round's figures as JSON")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            gateways.COMMANDS[name](0, Path(scratch))  # installs it, while there is still a network
    names = options.only
    if not isolate() and (exposed := gateways.LISTENS_EVERYWHERE & set(names)):
        print(f"Left out, for want of a network namespace: {', '.join(exposed)}", file=sys.stderr)
        names = [name for name in names if name not in exposed]

    results = {(era, name): each for era in ERAS for name, each in uvloop.run(compare(names, era, options)).items()}
    if options.json:
        rows = [{"era": era, "gateway": name, **asdict(each)} for (era, name), all_ in results.items() for each in all_]
        print(json.dumps(rows, indent=2))
    else:
        report(results, names)


if __name__ == "__main__":
    main()
