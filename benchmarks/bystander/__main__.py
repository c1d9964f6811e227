"""A bystander's p99 during each heavy action, beside its p99 when nothing else happens."""

import argparse
import asyncio
import math
import sys
import time

import uvloop

from benchmarks.bystander.actions import GROUPS
from benchmarks.bystander.caller import Sample, calling
from benchmarks.bystander.gateway import SharedGateway

QUIET_SECONDS = 3
AFTERMATH_SECONDS = 0.5  # what an action leaves for the background, such as its records, counts too
TIMES_QUIET, ENOUGH_SECONDS = 5, 0.05


def within(samples: list[Sample], start: float, end: float) -> list[float]:
    return sorted(latency for due, latency in samples if start <= due < end)


def p99(latencies: list[float]) -> float:
    return latencies[math.ceil(0.99 * len(latencies)) - 1]


async def measure(group: str) -> bool:
    """Print a row for each of the group's actions. Returns whether all of them met the target."""
    gateway, all_met, quiet = SharedGateway(), True, None
    async with gateway.running():
        async for name, action in GROUPS[group](gateway):
            with calling(gateway.port, gateway.bystanders_key) as samples:
                if quiet is None:
                    await asyncio.sleep(QUIET_SECONDS)
                began = time.monotonic()
                await action()
                seconds = time.monotonic() - began
                await asyncio.sleep(AFTERMATH_SECONDS)
            quiet = quiet or p99(within(samples, 0, began))
            busy = within(samples, began, math.inf)
            is_met = p99(busy) <= max(TIMES_QUIET * quiet, ENOUGH_SECONDS) and busy[-1] < math.inf
            figures = " | ".join(f"{1000 * each:.1f}" for each in (quiet, busy[len(busy) // 2], p99(busy), busy[-1]))
            print(f"| {name} | {seconds:.1f} | {figures} | {'met' if is_met else 'missed'} |", flush=True)
            all_met &= is_met
    return all_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="the groups of actions to run")
    groups = parser.parse_args().only
    print("| during | seconds | quiet p99, ms | p50, ms | p99, ms | longest, ms | target |")
    print("|---|--:|--:|--:|--:|--:|---|")
    results = [uvloop.run(measure(group)) for group in groups]
    sys.exit(0 if all(results) else 1)
