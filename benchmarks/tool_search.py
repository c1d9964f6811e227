"""How often `registry_search` finds the right tool, and how fast, beside FastMCP's BM25 search.

Each folder under DATA is a set: tools.jsonl has {server, name, description, inputSchema} on each line, and
queries.jsonl has {query, relevant: ["server/name", ...]}.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import uvloop

from benchmarks import gateways
from benchmarks.load import Client
from tests.support import externals
from toolscore.manifest.loader import load
from toolscore.manifest.lockfile import ServerDefinitions, render_lock
from toolscore.manifest.sources import Sources
from toolscore.registry.names import exposed_names
from toolscore.upstream.kinds import SERVER_SCHEMA

LIMIT = 5


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def by_server(tools: list[dict]) -> dict[str, list[dict]]:
    servers: dict[str, list[dict]] = {}
    for tool in tools:
        servers.setdefault(tool["server"], []).append({key: tool[key] for key in tool if key != "server"})
    return servers


def write_lock(manifest: Path, servers: dict[str, list[dict]]) -> None:
    entries = load(Sources((manifest,)), SERVER_SCHEMA, manifest.parent, lambda _: None).checked().servers
    offers = {name: ServerDefinitions(entries[name].fingerprint, tools=tools) for name, tools in servers.items()}
    manifest.with_name("mcp_tools.json").write_text(render_lock(offers), encoding="utf-8")


def toolscore(servers: dict[str, list[dict]]):
    """Every server is in the lock file, so none is started."""

    def command(port: int, scratch: Path) -> list:
        manifest = scratch / "mcp_servers.json"
        manifest.write_text(json.dumps({"mcpServers": {name: {"command": "never-started"} for name in servers}}))
        write_lock(manifest, servers)
        return [sys.executable, "-m", "toolscore", "launch", "-c", manifest, "--port", port]

    return command


def fastmcp(tools: list[dict]):
    def command(port: int, scratch: Path) -> list:
        (scratch / "tools.json").write_text(json.dumps(tools))
        program = Path(__file__).with_name("fastmcp_search.py")
        return [externals.python_environment("fastmcp") / "python", program, port, scratch / "tools.json", LIMIT]

    return command


async def ours(client: Client, query: str) -> tuple[list[str], bool]:
    result = await client.request("tools/call", {"name": "search", "arguments": {"query": query, "limit": LIMIT}})
    found = result["structuredContent"]
    return [each["name"] for each in found["tools"]], "still" in found.get("note", "")


async def theirs(client: Client, query: str) -> tuple[list[str], bool]:
    result = await client.request("tools/call", {"name": "search_tools", "arguments": {"query": query}})
    return [each["name"] for each in json.loads(result["content"][0]["text"] if result["content"] else "[]")], False


async def measure(gateway: gateways.Running, route: str, search, queries: list[dict], names: dict[str, str]) -> dict:
    client = Client("handshake", gateway.port, gateway.key, route)
    await client.open()
    began = time.perf_counter()
    while (await search(client, "warm up"))[1]:
        time.sleep(0.5)
    ready, milliseconds, ranks = time.perf_counter() - began, [], []
    for each in queries:
        began = time.perf_counter()
        found, _ = await search(client, each["query"])
        milliseconds.append((time.perf_counter() - began) * 1000)
        relevant = {names[label] for label in each["relevant"]}
        ranks.append(next((rank for rank, name in enumerate(found, 1) if name in relevant), LIMIT + 1))
    client.close()
    hits = {f"hit@{n}": 100 * sum(rank <= n for rank in ranks) / len(ranks) for n in (1, LIMIT)}
    p95 = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return {**hits, "p50_ms": statistics.median(milliseconds), "p95_ms": p95, "ready_s": ready}


def run_set(folder: Path, only: list[str]) -> list[dict]:
    servers, queries = by_server(read_lines(folder / "tools.jsonl")), read_lines(folder / "queries.jsonl")
    names, flat = {}, []
    for server, tools in servers.items():
        exposed = exposed_names(server, [tool["name"] for tool in tools], 48)
        names |= {f"{server}/{own}": name for own, name in exposed.items()}
        # The peer gets each name whole, as its own mounting would make it.
        flat += [{**tool, "name": f"{server}_{tool['name']}"} for tool in tools]
    contenders = {
        "toolscore": ("toolscore", toolscore(servers), "/mcp/registry", ours, externals.model),
        "toolscore, words alone": ("toolscore", toolscore(servers), "/mcp/registry", ours, lambda: folder),
        "fastmcp": ("fastmcp", fastmcp(flat), "/mcp", theirs, lambda: folder),
    }
    rows = []
    for name in only:
        kind, command, route, search, model = contenders[name]
        labels = names if kind == "toolscore" else {label: label.replace("/", "_", 1) for label in names}
        with gateways.started(kind, command, TOOLSCORE_MODEL_DIR=str(model())) as gateway:
            figures = uvloop.run(measure(gateway, route, search, queries, labels))
        rows.append({"set": folder.name, "tools": len(flat), "queries": len(queries), "search": name, **figures})
    return rows


def main() -> None:
    names = ["toolscore", "toolscore, words alone", "fastmcp"]
    parser = argparse.ArgumentParser(prog="scripts/benchmark tool-search", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="a set, or a folder of sets")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not (sets := sorted(path.parent for path in options.data.glob("**/queries.jsonl"))):
        parser.error(f"there is no queries.jsonl under {options.data}")
    rows = [row for folder in sets for row in run_set(folder, options.only)]
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    print("| set | search | hit@1 | hit@5 | p50, ms | p95, ms | first indexing, s |\n|---|---|--:|--:|--:|--:|--:|")
    for row in rows:
        figures = " | ".join(f"{row[key]:.1f}" for key in ("hit@1", "hit@5", "p50_ms", "p95_ms", "ready_s"))
        print(f"| {row['set']}: {row['tools']:,} tools, {row['queries']} queries | {row['search']} | {figures} |")


if __name__ == "__main__":
    main()
