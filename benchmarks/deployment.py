"""What replicas and pods cost: a call on PostgreSQL beside one on SQLite, and a workspace on a cluster. Takes root."""

import argparse
import contextlib
import statistics
import time

import psutil
import uvloop

from benchmarks.gateways import SERVER
from benchmarks.load import Client, apply_load
from tests.support.cluster import OnCluster, running_cluster
from tests.support.networks import in_network_of
from tests.support.postgres import Postgres
from tests.support.records import admin
from tests.support.replicas import launch_replica, launch_replicas
from tests.support.sandboxes import Agent
from tests.support.site import KEY, temporary_site

MB = 2**20


def cpu_seconds(*pids: int) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in pids)


async def compare_calls(options: argparse.Namespace) -> None:
    server = {"command": SERVER[0], "args": SERVER[1:]}
    with contextlib.closing(Postgres()) as postgres, temporary_site() as alone, temporary_site() as site:
        alone.manifest({"t": server})
        site.env["TOOLSCORE_DATABASE_URL"] = postgres.new_database()
        limited = {"allow": "*", "callsPerMinute": 10**6}
        site.manifest({"t": server, "own": {**server, "scope": "workspace"}}, agents={"limited": limited})
        single, (one, other) = alone.launch(), launch_replicas(site)
        one.connect(route="/mcp/own").call("add", a=1, b=2)  # so that the workspace is this one's
        cases = {
            "one gateway on SQLite": (single, KEY, "/mcp/t"),
            "a replica on PostgreSQL": (one, KEY, "/mcp/t"),
            "passed on to another replica": (other, KEY, "/mcp/own"),
            "of an agent with a limit": (one, site.new_agent("limited"), "/mcp/t"),
        }
        clients, rounds = {}, {name: [] for name in cases}
        for name, (gateway, key, route) in cases.items():
            clients[name] = [Client("stateless", gateway.http.base_url.port, key, route) for _ in range(32)]
            for each in clients[name]:
                await each.open()

        def used() -> tuple[float, float]:
            backends = [each.pid for each in psutil.Process(postgres.process.pid).children()]
            gateways = cpu_seconds(*(each.process.pid for each in (single, one, other)))
            return gateways, cpu_seconds(postgres.process.pid, *backends)

        for _ in range(options.rounds + 1):
            for name in cases:
                before, calls = used(), len(await apply_load(clients[name], options.seconds))
                admin(cases[name][0], "records")  # which stores them
                costs = [(now - then) / calls * 1e6 for now, then in zip(used(), before, strict=True)]
                rounds[name].append([*costs, calls / options.seconds])
        print("| a small call | gateways' CPU, µs | of SQLite's | PostgreSQL's CPU, µs | calls a second |")
        print("|---|--:|--:|--:|--:|")
        medians = {name: [*map(statistics.median, zip(*each[1:], strict=True))] for name, each in rounds.items()}
        usual = medians["one gateway on SQLite"][0]
        for name, (ours, theirs, rate) in medians.items():
            print(f"| {name} | {ours:,.0f} | {ours / usual:.1f} | {theirs:,.0f} | {rate:,.0f} |")
        size = site.sql("SELECT pg_total_relation_size('calls') / count(*) FROM calls")
        print(f"\nSuch a call takes {size:,.0f} bytes in PostgreSQL, with its indexes.\n")


def pod_memory(cluster, before: set[int]) -> tuple[float, float]:
    """Of the processes that are new on the node, in MB: what is theirs alone, and their share of what is shared."""
    infos = [
        each.memory_full_info()
        for each in psutil.Process(cluster.pid).children(recursive=True)
        if each.pid not in before
    ]
    return sum(each.uss for each in infos) / MB, sum(each.pss for each in infos) / MB


def measure_pods(number: int) -> None:
    with running_cluster() as cluster, in_network_of(cluster.pid), temporary_site() as site:
        (backend := OnCluster(cluster)).manifest(site, {"browser": {"builtin": "browser"}})
        cluster.add_volumes(number + 1)
        site.env["TOOLSCORE_DATABASE_URL"] = site.cleanup.enter_context(contextlib.closing(Postgres())).new_database()
        gateway = launch_replica(site, backend.name)
        Agent(gateway).python("1")
        own, node = psutil.Process(gateway.process.pid), psutil.Process(cluster.pid)
        before, resident = {each.pid for each in node.children(recursive=True)}, own.memory_info().rss
        agents, starts, cells = [Agent(gateway) for _ in range(number)], [], []
        for times in (starts, cells):
            for agent in agents:
                began = time.perf_counter()
                assert agent.python("6 * 7") == "42"
                times.append(time.perf_counter() - began)
        rows = {"a kernel": pod_memory(cluster, before)}
        for agent in agents:
            agent.sh("true")
            agent.text("files_list")
        rows["also `shell` and `files`"] = pod_memory(cluster, before)
        new = [each.pid for each in node.children(recursive=True) if each.pid not in before]
        idle = cpu_seconds(*new)
        time.sleep(20)
        idle = (cpu_seconds(*new) - idle) / 20 / number
        for agent in agents:
            agent.text("browser_navigate", url="about:blank")
        rows["also the browser, on an empty page"] = pod_memory(cluster, before)
        first, later, growth = statistics.median(starts), statistics.median(cells), own.memory_info().rss - resident
        print(
            f"| each of {number} pods, with | its own memory, MB | with its share of shared pages, MB |\n|---|--:|--:|"
        )
        for name, (alone, share) in rows.items():
            print(f"| {name} | {alone / number:.0f} | {share / number:.0f} |")
        print(f"\nThe first cell takes {first:.1f} s, and the next {later * 1e3:.0f} ms.")
        print(f"An idle pod uses {idle * 1e3:.1f} millicores.")
        print(f"The gateway has {resident / MB:.0f} MB, and {growth / number / MB:.2f} more for each pod.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark deployment", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the cases take turns; medians are reported")
    parser.add_argument("--seconds", type=float, default=2, help="of load in each round")
    parser.add_argument("--pods", type=int, default=20, help="0 leaves the cluster out")
    options = parser.parse_args()
    uvloop.run(compare_calls(options))
    if options.pods:
        measure_pods(options.pods)


if __name__ == "__main__":
    main()
