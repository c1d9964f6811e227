"""What relaying one small tool call costs: ToolScore beside its peers, in one run."""

import argparse
import contextlib
import itertools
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
    clients = [Client(era, gateway.port, gateway.key or gateway.token) for _ in range(count)]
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
    elapsed = time.perf_counter() - began
    if gateway.key:
        recorded_by(gateway)  # so that storing the last records counts too
    cpu = gateway.cpu_seconds() - cpu
    calls, percentiles = len(latencies), statistics.quantiles(latencies, n=100)
    milliseconds = percentiles[49] * 1e3, percentiles[98] * 1e3
    return Figures(cpu / calls * 1e6, calls / elapsed, *milliseconds, gateway.resident_bytes() / 2**20)


async def compare(
    names: list[str], era: str, options: argparse.Namespace, padding: str = ""
) -> dict[str, list[Figures]]:
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(gateways.started(name)) for name in names}
        return await take_turns(running, era, options, padding)


async def take_turns(
    running: dict[str, gateways.Running], era: str, options: argparse.Namespace, padding: str = ""
) -> dict[str, list[Figures]]:
    """They are short, so that a machine whose speed drifts treats the gateways alike."""
    clients = {name: await connect(gateway, era, options.clients) for name, gateway in running.items()}
    rounds: dict[str, list[Figures]] = {name: [] for name in running if clients[name]}
    before = {name: recorded_by(running[name]) - clients[name][0].answered for name in rounds if running[name].key}
    for client in itertools.chain(*clients.values()):
        client.padding = padding
    for number in range(options.rounds + 1):
        print(f"{era}: " + (f"round {number}" if number else "warming up"), file=sys.stderr)
        for name in list(rounds):
            try:
                figures = await measure(running[name], clients[name], options.seconds)
                rounds[name] += [figures] if number else []
            except (WrongAnswer, TimeoutError) as error:
                if running[name].key:
                    raise
                print(f"Left out: {name}, since {str(error).partition(': <')[0] or 'it timed out'}", file=sys.stderr)
                del rounds[name]
    for name, earlier in before.items():
        answered, recorded = sum(each.answered for each in clients[name]), recorded_by(running[name]) - earlier
        if recorded != answered:
            sys.exit(f"{answered:,} calls were answered, and {recorded:,} recorded.")
    return rounds


async def prove_checks_are_on(client: Client, era: str, port: int) -> None:
    result = await client.request("tools/call", {"name": client.tool, "arguments": {"a": "one", "b": 2}})
    if "Invalid arguments" not in result["content"][0]["text"]:
        raise WrongAnswer("bad arguments were not refused")
    with contextlib.suppress(WrongAnswer):
        await Client(era, port, "a-wrong-key").open()
        sys.exit("A wrong key was accepted.")


def recorded_by(gateway: gateways.Running) -> int:
    url = f"http://127.0.0.1:{gateway.port}/api/v1/runs"
    runs = httpx2.get(url, headers={"authorization": f"Bearer {gateway.key}"}, trust_env=False, timeout=60).json()
    return sum(run["calls"] + run["trimmed"] for run in runs)


def median_of(rounds: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*(asdict(each).values() for each in rounds), strict=True)))


def _share(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}" if ratio < 1 else f"{ratio:.1f}"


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
            share = _share(each.cpu_us / median_of(baseline).cpu_us) if baseline and name != "fastmcp" else ""
            print(
                f"| {era} | {name} | {each.cpu_us:,.0f} ({min(costs):,.0f} to {max(costs):,.0f}) | {share} "
                f"| {each.calls_per_second:,.0f} | {each.p50_ms:.1f} | {each.p99_ms:.1f} | {each.memory_mb:.0f} |"
            )


def option_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="of load in each round")
    parser.add_argument("--rounds", type=int, default=9, help="gateways take turns; medians are reported")
    parser.add_argument("--only", nargs="+", choices=list(gateways.COMMANDS), default=list(gateways.COMMANDS))
    return parser


def prepare(names: list[str]) -> list[str]:
    """Those that can be run, in a network namespace if there is one to be had."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            gateways.COMMANDS[name](0, Path(scratch))  # installs it, while there is still a network
    if not isolate() and (exposed := gateways.NEEDS_ISOLATION & set(names)):
        print(f"Left out, for want of a network namespace: {', '.join(exposed)}", file=sys.stderr)
        return [name for name in names if name not in exposed]
    return names


def main() -> None:
    parser = option_parser("scripts/benchmark relay", __doc__)
    parser.add_argument("--json", action="store_true", help="print every round's figures as JSON")
    options = parser.parse_args()
    names = prepare(options.only)
    results = {(era, name): each for era in ERAS for name, each in uvloop.run(compare(names, era, options)).items()}
    if options.json:
        rows = [{"era": era, "gateway": name, **asdict(each)} for (era, name), all_ in results.items() for each in all_]
        print(json.dumps(rows, indent=2))
    else:
        report(results, names)


if __name__ == "__main__":
    main()
