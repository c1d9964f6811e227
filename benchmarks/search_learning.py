"""How much the ranking learns from searches that are followed by a successful call.

A random half of the tools are each used up to five times: an agent searches with one of the tool's labelled queries,
and then calls the tool. hit@1 is measured on all the other queries, with and without what was learned.

DATA is in the format that tool_search.py describes. The tools are split into two halves by a hash of their names. The
ranking's numbers were chosen on the queries of the "tuning" half, so the "held-out" half is the one to report.
"""

import argparse
import json
import random
import sys
import zlib
from pathlib import Path

import httpx2

from benchmarks import gateways
from benchmarks.tool_search import by_server, read_lines, write_lock
from tests.support import externals
from tests.support.site import puppet
from toolscore.registry.names import exposed_names

USES = 5


def toolscore(servers: dict[str, list[dict]], labelled: set[str]):
    """The servers of the `labelled` tools answer every call. Their arguments are not checked."""

    def command(port: int, scratch: Path) -> list:
        entries = {}
        for name, tools in servers.items():
            (path := scratch / f"tools-{name}.json").write_text(json.dumps(tools))
            entries[name] = puppet("--tools", path, validate=False) if name in labelled else {"command": "none"}
        (manifest := scratch / "mcp_servers.json").write_text(json.dumps({"mcpServers": entries}))
        write_lock(manifest, servers)
        return [sys.executable, "-m", "toolscore", "launch", "-c", manifest, "--port", port]

    return command


def first_hit(http: httpx2.Client, query: str, *, with_learning: bool = True) -> str | None:
    wanted = {"query": query, "scores": with_learning, "wait": True}
    tools = http.get("/search", params=wanted).raise_for_status().json()["tools"]
    return tools[0]["name"] if tools else None


def choose_uses(queries: list[dict], seed: int) -> list[dict]:
    """Up to `USES` queries of every other tool, and never more than half of a tool's queries."""
    chance, by_tool = random.Random(seed), {}
    for each in chance.sample(queries, len(queries)):
        by_tool.setdefault(each["relevant"][0], []).append(each)
    used = chance.sample(sorted(by_tool), len(by_tool) // 2)
    uses = [each for tool in used for each in by_tool[tool][: min(USES, len(by_tool[tool]) // 2)]]
    return chance.sample(uses, len(uses))


def run_set(folder: Path, seeds: list[int], half: str) -> list[dict]:
    servers, queries = by_server(read_lines(folder / "tools.jsonl")), read_lines(folder / "queries.jsonl")
    names = {
        f"{server}/{own}": name
        for server, tools in servers.items()
        for own, name in exposed_names(server, [tool["name"] for tool in tools], 48).items()
    }
    labelled = {each["relevant"][0].partition("/")[0] for each in queries}
    in_half = [each for each in queries if zlib.crc32(each["relevant"][0].encode()) % 2 == (half == "held-out")]
    before: dict[str, str | None] = {}
    hits: dict[str, list[tuple[bool, bool]]] = {"used": [], "unused": []}
    for seed in seeds:
        uses = choose_uses(queries, seed)
        used = {each["relevant"][0] for each in uses}
        command = toolscore(servers, labelled)
        with (
            gateways.started("toolscore", command, TOOLSCORE_MODEL_DIR=str(externals.model())) as gateway,
            httpx2.Client(base_url=f"http://127.0.0.1:{gateway.port}/api/v1", timeout=600, trust_env=False) as http,
        ):
            http.headers["authorization"] = f"Bearer {gateway.key}"
            before = before or {each["query"]: first_hit(http, each["query"], with_learning=False) for each in in_half}
            for each in uses:
                first_hit(http, each["query"])
                result = http.post(f"/tools/{names[each['relevant'][0]]}", json={}).raise_for_status().json()
                assert not result.get("isError"), result
            for each in (each for each in in_half if each not in uses):
                right = {names[label] for label in each["relevant"]}
                pair = before[each["query"]] in right, first_hit(http, each["query"]) in right
                hits["used" if each["relevant"][0] in used else "unused"].append(pair)
    return [
        {
            "set": folder.name,
            "tools": kind,
            "queries": len(pairs),
            "before": 100 * sum(was_hit for was_hit, _ in pairs) / len(pairs),
            "after": 100 * sum(is_hit for _, is_hit in pairs) / len(pairs),
        }
        for kind, pairs in hits.items()
        if pairs
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark search-learning", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="a set, or a folder of sets")
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="one trial for each")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not (sets := sorted(path.parent for path in options.data.glob("**/queries.jsonl"))):
        parser.error(f"there is no queries.jsonl under {options.data}")
    rows = [row for folder in sets for row in run_set(folder, options.seeds, options.half)]
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    print("| set | tools | queries | hit@1 before | hit@1 after | change |\n|---|---|--:|--:|--:|--:|")
    for row in rows:
        figures = f"{row['before']:.1f} | {row['after']:.1f} | {row['after'] - row['before']:+.1f}"
        print(f"| {row['set']} | {row['tools']} | {row['queries']:,} | {figures} |")


if __name__ == "__main__":
    main()
