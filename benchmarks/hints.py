"""How often a mistake on a real server gets the right hint, after callers have corrected it twice.

Each of a server's mistakes is made and corrected in every round, in a seeded order and with new values. The hints of
the later rounds are counted. The servers run in a network namespace that has only loopback, which takes root.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import re
import string
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from benchmarks.outcomes import servers
from benchmarks.outcomes.back_ends import Redis
from toolscore import Gateway, ToolError

EXAMPLES, ROUNDS = 2, 6
SHARE_WITH_OTHER_CALL = 0.3
PLANS = yaml.safe_load((Path(__file__).with_name("outcomes") / "hints.yaml").read_text())


def filled(value, **variables):
    return json.loads(string.Template(json.dumps(value)).safe_substitute(variables))


async def names_in_hint(gateway: Gateway, server: str, tool: str, arguments: dict) -> set[str]:
    try:
        answer = json.dumps(await gateway.call(f"{server}_{tool}", arguments))
    except ToolError as error:
        answer = str(error)
    hint = answer.partition("Hint: earlier calls")[2]
    return {name.removeprefix(f"{server}_") for name in re.findall(r"`([^`]+)`", hint)}


async def measure(server: str, home: Path, redis: Redis, seed: int) -> Counter:
    variables = {"DIR": str(home / "work"), "HOME": str(home), "REDIS": f"redis://127.0.0.1:{redis.port}"}
    plan, chance, counts = filled(PLANS[server], **variables), random.Random(f"{server} {seed}"), Counter()
    servers.make_folder(home / "work")
    entry = {**servers.entry(server, variables), "validate": True}
    (home / "mcp_servers.json").write_text(json.dumps({"mcpServers": {server: entry}}))
    os.environ["TOOLSCORE_HOME"] = str(home / "toolscore")
    async with Gateway(home / "mcp_servers.json") as gateway:
        for call in plan.get("setup", []):
            await names_in_hint(gateway, server, *call)
        for number in range(ROUNDS):
            for template in chance.sample(plan["mistakes"], len(plan["mistakes"])):
                mistake = filled(template, N=number, WORD="".join(chance.choices(string.ascii_lowercase, k=7)))
                tool, arguments = mistake["call"]
                named = await names_in_hint(gateway, server, tool, arguments)
                if number >= EXAMPLES:
                    verdict = "right" if named == set(mistake["hint"]) else "wrong" if named else "none"
                    counts[verdict] += 1
                    if verdict != "right":
                        print(f"  {server} {tool}, round {number + 1}: {mistake['hint']}, hinted {sorted(named)}")
                other = plan.get("other") if chance.random() < SHARE_WITH_OTHER_CALL else None
                merged = arguments | mistake.get("fix", {})
                corrected = {name: each for name, each in merged.items() if each is not None}
                for call in filter(None, (other, mistake.get("first"), (tool, corrected))):
                    await names_in_hint(gateway, server, *call)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        Redis.program()
        for server in PLANS:
            servers.program(server)
        again = [sys.executable, "-m", "benchmarks.hints", "--isolated", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again])
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Redis()) as redis:
        for server in PLANS:
            counts += asyncio.run(measure(server, Path(scratch, server), redis, options.seed))
    print(f"{len(PLANS)} servers, {counts.total()} repeated mistakes:", dict(counts))


if __name__ == "__main__":
    main()
