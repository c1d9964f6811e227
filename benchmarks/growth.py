"""How the time and the memory of each list, export, report and checkpoint grow with ten times the data."""

import argparse
import contextlib
import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import httpx2
import psutil

from benchmarks.checkpoints import fill
from tests.support.records import admin, bearer
from tests.support.site import ADMIN_TOKEN, KEY, Launched, Site, puppet, temporary_site
from tests.support.stored_rows import add_runs, copy_row
from toolscore.store import tables

FACTOR, TARGET, ROUNDS = 10, 12, 3
LEAST_BYTES = 4 * 2**20  # a smaller rise in memory is noise from the allocator, so it counts as this much
WORKSPACE = "/api/v1/workspaces/w"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int


def read(gateway: Launched, route: str, body: dict | None = None) -> None:
    """All the pages of an answer, which is thrown away."""
    url = httpx2.URL(gateway.url).join(route)
    method, headers = "GET" if body is None else "POST", bearer(ADMIN_TOKEN if "/admin/" in route else KEY)
    while url:
        with gateway.http.stream(method, url, headers=headers, json=body, timeout=300) as page:
            for _ in page.raise_for_status().iter_raw():
                pass
        url = "next" in page.links and url.join(page.links["next"]["url"])


def cost_of(gateway: Launched, work: Callable[[], None]) -> Cost:
    """The processes are the gateway's and its sandbox's. Memory is how far their peaks rose."""
    parent = psutil.Process(gateway.process.pid)
    pids = [each.pid for each in (parent, *parent.children(recursive=True))]

    def total(of_process: Callable[[int], float]) -> float:
        found = 0.0
        for pid in pids:
            with contextlib.suppress(OSError, TypeError):
                found += of_process(pid)
        return found

    def peak(pid: int) -> int:
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])

    def cpu(pid: int) -> float:
        return time.clock_gettime(~pid << 3 | 2)  # Linux's clock for that process

    total(lambda pid: Path(f"/proc/{pid}/clear_refs").write_text("5"))  # resets its peak
    before = time.perf_counter(), total(cpu), total(peak)
    work()
    return Cost(time.perf_counter() - before[0], total(cpu) - before[1], int(total(peak) - before[2]))


def best_of(costs: list[Cost]) -> Cost:
    """The shortest times, and the most memory."""
    seconds, cpu_seconds, memory = zip(*costs, strict=True)
    return Cost(min(seconds), min(cpu_seconds), max(memory))


def store_records(site: Site, times: int) -> dict[str, str]:
    """Returns the route of each case."""
    gateway = site.launch()
    gateway.connect(route="/mcp?run=model").call("p_echo")
    admin(gateway, "records")
    task = gateway.post({"input": "Count the rows."}, "/api/v1/tasks").json()["id"]
    step = {"kind": "call", "output": "o" * 1000, "details": {"pictures": ["data:," + "p" * 100_000]}}
    gateway.http.put(f"/api/v1/tasks/{task}/steps/1", json=step, headers=bearer()).raise_for_status()
    for number in range(1, 20 * times + 1):
        messages = [{"role": role, "content": f"{n} " * 200} for n in range(number) for role in ("user", "assistant")]
        gateway.http.put(f"/api/v1/runs/talk/turns/{number}", json={"messages": messages}, headers=bearer())
    gateway.stop()

    def numbers(count: int) -> range:
        return range(2, count * times + 1)

    add_runs(site, ["long"], calls=2500 * times, result_bytes=1000)
    add_runs(site, [f"short-{number}" for number in numbers(200)], calls=10)
    add_runs(site, [f"empty-{number}" for number in numbers(2000)])
    add_runs(site, [f"noted-{number}" for number in numbers(100)], metadata_bytes=50_000)
    copy_row(site, tables.task_steps, tables.task_steps.c.task == task, [{"number": each} for each in numbers(50)])
    copy_row(site, tables.tasks, tables.tasks.c.id == task, [{"id": f"t{n}", "created": n} for n in numbers(500)])
    copy_row(site, tables.audit, tables.audit.c.position > 0, [{} for _ in numbers(100)])
    return {
        "calls (2,500 of 1 KB)": f"/api/v1/calls?run=long&limit={2500 * times}",
        "runs (2,000)": "/api/v1/runs?pattern=empty-*",
        "runs (100 with 50 KB of metadata)": "/api/v1/runs?pattern=noted-*",
        "run summaries (100)": f"/api/v1/run-summaries?search=short&limit={100 * times}",
        "tasks (500)": "/api/v1/tasks",
        "a task's steps (50 with pictures)": f"/api/v1/tasks/{task}",
        "audit entries (100)": f"/api/v1/admin/audit?limit={100 * times}",
        **{f"export, {each} (2,500 calls)": f"/api/v1/runs/long?format={each}" for each in ("jsonl", "chat", "atif")},
        "export, jsonl (200 runs)": "/api/v1/runs/short-*",
        "export, chat (20 turns)": "/api/v1/runs/talk?format=chat",
        "export, atif (20 turns)": "/api/v1/runs/talk?format=atif",
        "report (4,500 calls)": "/api/v1/admin/report",
    }


def measure_records(times: int, wanted: str) -> Iterator[tuple[str, Cost]]:
    with temporary_site() as site:
        site.manifest({"p": puppet()})
        for name, route in store_records(site, times).items():
            if wanted in name:
                gateway = site.launch()  # a new one, which has no freed memory to use again
                read(gateway, "/api/v1/runs/model?format=atif")
                yield name, best_of([cost_of(gateway, lambda: read(gateway, route)) for _ in range(ROUNDS)])  # noqa: B023
                gateway.stop()


def measure_checkpoints(times: int, wanted: str) -> Iterator[tuple[str, Cost]]:
    if wanted and not wanted.startswith("workspace"):
        return
    with temporary_site() as site:
        site.manifest({"files": {"builtin": "files"}}, sandbox={"backend": "bubblewrap", "spares": 0})
        gateway, files = site.launch(), site.home / "workspaces/default/w/files"
        gateway.post({"path": "first", "content": ""}, "/api/v1/tools/files_write?workspace=w&run=files")
        empty = gateway.post({}, f"{WORKSPACE}/checkpoints").json()["id"]
        costs: dict[str, list[Cost]] = {}

        def measure(name: str, route: str, body: dict | None = None) -> None:
            costs.setdefault(f"workspace: {name}", []).append(cost_of(gateway, lambda: read(gateway, route, body)))

        for turn in range(ROUNDS):
            fill(files / "tree", 1000 * times, 100, 1000)
            measure("checkpoint (1,000 new files)", f"{WORKSPACE}/checkpoints", {})
            (files / "first").write_text(str(turn))
            measure("checkpoint (1 change in 1,000 files)", f"{WORKSPACE}/checkpoints", {})
            full = gateway.post({}, f"{WORKSPACE}/checkpoints").json()["id"]
            measure("diff (1,000 files)", f"{WORKSPACE}/diff?checkpoint={empty}")
            measure("export (1,000 files)", f"{WORKSPACE}/export")
            measure("fork (1,000 files)", f"{WORKSPACE}/fork", {"name": f"fork{turn}"})
            gateway.http.delete(f"/api/v1/workspaces/fork{turn}", headers=bearer(), timeout=300).raise_for_status()
            gateway.post({"path": "first", "content": "x"}, f"/api/v1/tools/files_write?workspace=w&run=files{turn}")
            measure("export --files (1,000 files)", f"/api/v1/runs/files{turn}?files=true")
            shutil.rmtree(files / "tree")
            measure("restore (1,000 files)", f"{WORKSPACE}/restore", {"checkpoint": full})
            shutil.rmtree(files / "tree")
        yield from ((name, best_of(each)) for name, each in costs.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="measure only the cases whose names have this")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the ratios there")
    arguments = parser.parse_args()
    print("| case (usual size) | ms | ms at ten times | ratio | ratio of CPU | MB | MB at ten times | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = {}
    for measure in (measure_records, measure_checkpoints):
        usual, tenfold = (dict(measure(times, arguments.only)) for times in (1, FACTOR))
        for name, small in usual.items():
            large = tenfold[name]
            slower, larger = (
                large.seconds / small.seconds,
                max(large.memory, LEAST_BYTES) / max(small.memory, LEAST_BYTES),
            )
            ratios[name] = {"time": slower, "memory": larger}
            cells = [small.seconds * 1000, large.seconds * 1000, slower, large.cpu_seconds / small.cpu_seconds]
            cells += [small.memory / 2**20, large.memory / 2**20, larger]
            print(f"| {name} | {' | '.join(f'{each:,.1f}' for each in cells)} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(ratios, indent=2))
    if missed := [name for name, each in ratios.items() if max(each.values()) > TARGET]:
        sys.exit(f"More than {TARGET} times: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
