"""Every speed target, as ratios from one run."""

import argparse
import base64
import contextlib
import random
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks import gateways, lifecycle, relay, scale, tool_server
from benchmarks.chart import bar_chart

PARTS = ("small", "large", "launch", "tool", "scale")
LARGE = base64.encodebytes(random.Random(1).randbytes(2**20))[: 2**20].decode()  # lines that do not compress


class Row(NamedTuple):
    measure: str
    ours: float
    other: str
    theirs: float
    target: float

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        verdict = f"{_fraction(ratio)} | {_fraction(self.target)} | {'met' if ratio <= self.target else '**missed**'}"
        return f"| {self.measure} | {self.ours:,.0f} | {self.other} | {self.theirs:,.0f} | {verdict} |"


def _fraction(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}".removesuffix(".0") if ratio <= 0.5 else f"{ratio:.2f}"


def _medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def _costs(results: dict[str, list[relay.Figures]]) -> dict[str, float]:
    return {name: relay.median_of(rounds).cpu_us for name, rounds in results.items()}


def _against(measure: str, costs: dict[str, float], targets: dict[str, float]) -> list[Row]:
    return [Row(measure, costs["toolscore"], name, costs[name], targets[name]) for name in targets if name in costs]


async def small_calls(names: list[str], options: argparse.Namespace, groups: dict) -> list[Row]:
    results, rows = {era: await relay.compare(names, era, options) for era in relay.ERAS}, []
    relay.report({(era, name): each for era in results for name, each in results[era].items()}, names)
    for era in results:
        costs = groups[f"CPU for a small call, {era} era"] = _costs(results[era])
        rows += _against(f"CPU for a small call, {era} era, µs", costs, {"fastmcp": 1 / 12, "bare-relay": 1.8})
    return rows


def _without_payloads(port: int, scratch: Path) -> list:
    (more := scratch / "more.json").write_text('{"mcpServers": {}, "records": {"payloads": false}}')
    return [*gateways.toolscore(port, scratch), "-c", more]


async def large_calls(names: list[str], options: argparse.Namespace, groups: dict) -> list[Row]:
    few, rows = argparse.Namespace(**{**vars(options), "clients": 4, "rounds": (options.rounds + 1) // 2}), []
    for era in relay.ERAS:
        with contextlib.ExitStack() as stack:
            running = {name: stack.enter_context(gateways.started(name)) for name in names if name != "bare-relay"}
            running["unstored"] = stack.enter_context(gateways.started("toolscore", _without_payloads))
            costs = _costs(await relay.take_turns(running, era, few, LARGE))
        print(f"With records.payloads off, 1 MB each way takes {costs.pop('unstored'):,.0f} µs in the {era} era.")
        groups[f"CPU for 1 MB each way, {era} era"] = costs
        rows += _against(f"CPU for 1 MB each way, {era} era, µs", costs, {"fastmcp": 0.8})
    return rows


async def launches(names: list[str], options: argparse.Namespace, groups: dict) -> list[Row]:
    with tempfile.TemporaryDirectory() as home:
        command, pair = lifecycle.prepare(Path(home)), ("toolscore", "fastmcp")
        rounds = [[await lifecycle.measure(name, command, Path(home)) for name in pair] for _ in range(options.rounds)]
    ours, theirs = map(_medians, zip(*rounds, strict=True))
    return [
        Row("launch to the first `tools/list`, ms", ours["launch_ms"], "fastmcp", theirs["launch_ms"], 1 / 2),
        Row("idle memory, MB", ours["memory_mb"], "fastmcp", theirs["memory_mb"], 1),
    ]


async def tool_servers(names: list[str], options: argparse.Namespace, groups: dict) -> list[Row]:
    rounds = [[tool_server.measure(kind) for kind in tool_server.KINDS] for _ in range(options.rounds)]
    ours, theirs = map(_medians, zip(*rounds, strict=True))
    wanted = {
        "start_ms": ("start, ms", 1 / 3),
        "memory_mb": ("memory, MB", 1 / 2),
        "cpu_us": ("CPU for a call, µs", 1 / 3),
    }
    return [
        Row(f"a `@tool` server's {label}", ours[key], "`MCPServer`", theirs[key], most)
        for key, (label, most) in wanted.items()
    ]


async def at_scale(names: list[str], options: argparse.Namespace, groups: dict) -> list[Row]:
    with contextlib.ExitStack() as stack:
        running = {case: stack.enter_context(gateways.started("toolscore", how)) for case, how in scale.CASES.items()}
        costs = _costs(await relay.take_turns(running, "stateless", options))
    return [
        Row(f"CPU for a call with {case}, µs", cost, "none", costs["empty"], 1.2)
        for case, cost in costs.items()
        if case != "empty"
    ]


def main() -> None:
    parser = relay.option_parser("scripts/benchmark", __doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--chart", type=Path, help="write the costs of calls to this SVG file")
    options = parser.parse_args()
    names, groups, rows = relay.prepare(options.only), {}, []
    for part, measure in zip(PARTS, (small_calls, large_calls, launches, tool_servers, at_scale), strict=True):
        if part in options.parts:
            print(f"Measuring: {part}", file=sys.stderr)
            rows += uvloop.run(measure(names, options, groups))
    print("\n| measure | ToolScore | beside | theirs | ratio | target | |\n|---|--:|---|--:|--:|--:|---|")
    print(*rows, sep="\n")
    if options.chart:
        options.chart.write_text(bar_chart(groups, "µs"), encoding="utf-8")


if __name__ == "__main__":
    main()
