"""What checkpoints and forks cost: beside git, beside `cp -a`, and in a large project."""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx2

from benchmarks import gateways
from benchmarks.load import WrongAnswer

MB = 2**20
GIT = "git -c user.name=a -c user.email=a -c gc.auto=0"


class Bench:
    """A gateway with the built-ins, on a home that outlives it."""

    def __init__(self, http: httpx2.Client, home: Path) -> None:
        self.http = http
        self.home = home

    def folder(self, workspace: str) -> Path:
        return self.home / "workspaces" / "default" / workspace

    def call(self, workspace: str, tool: str, **arguments: object) -> str:
        result = self.http.post(f"tools/{tool}", params={"workspace": workspace}, json=arguments).json()
        if result.get("isError") or "content" not in result:
            raise WrongAnswer(f"{tool} gave {result}")
        return "\n".join(each["text"] for each in result["content"])

    def post(self, workspace: str, route: str, **body: object) -> dict:
        return self.http.post(f"workspaces/{workspace}/{route}", json=body).raise_for_status().json()

    def checkpoints(self, workspace: str) -> list[dict]:
        return self.http.get(f"workspaces/{workspace}/checkpoints").raise_for_status().json()


@contextlib.contextmanager
def launched(home: Path, *flags: object, enabled: bool = True) -> Iterator[Bench]:
    def command(port: int, scratch: Path) -> list:
        servers = {each: {"builtin": each} for each in ("shell", "files", "workspace")}
        sandbox = {"backend": "bubblewrap", "spares": 0, "checkpoints": {"enabled": enabled}}
        (scratch / "mcp_servers.json").write_text(json.dumps({"mcpServers": servers, "sandbox": sandbox}))
        return [sys.executable, "-m", "toolscore", "launch", "-c", scratch / "mcp_servers.json", "--port", port, *flags]

    with gateways.started("toolscore", command, TOOLSCORE_HOME=str(home)) as gateway:
        url, headers = f"http://127.0.0.1:{gateway.port}/api/v1/", {"authorization": f"Bearer {gateway.key}"}
        with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=900) as http:
            yield Bench(http, home)


def timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - began) * 1e3


def shell(command: str, folder: Path) -> None:
    subprocess.run(command, shell=True, cwd=folder, check=True)


def fill(folder: Path, files: int, per_folder: int, size: int) -> None:
    for number in range(files):
        group = number // per_folder
        path = folder / f"part{group // 32}" / f"folder{group}" / f"file{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size))


def one_change(scratch: Path, turns: int, per_folder: int) -> dict[str, float]:
    """The checkpoint is one that is asked for. A call's extra time covers two scans, one before it and one after."""
    repository = scratch / "repository"
    fill(repository, 10_000, per_folder, 1000)
    with launched(scratch / "on") as on, launched(scratch / "off", enabled=False) as off:
        for bench in (on, off):
            shutil.copytree(repository, bench.folder("w") / "files")
        shell(f"git init -q && git add -A && {GIT} commit -qm first", repository)
        on.post("w", "checkpoints")
        times: dict[str, list[float]] = {
            name: [] for name in ("write_on", "write_off", "read_on", "read_off", "checkpoint", "git")
        }
        path = "part0/folder0/file0"
        for turn in range(turns + 1):
            for name, bench in (("on", on), ("off", off)):
                times[f"write_{name}"].append(timed(bench.call, "w", "files_write", path=path, content=f"{turn}"))
                times[f"read_{name}"] += [timed(bench.call, "w", "files_read", path=path) for _ in range(20)]
            (on.folder("w") / "files" / path).write_text(f"outside {turn}")
            times["checkpoint"].append(timed(on.post, "w", "checkpoints"))
            (repository / path).write_text(f"{turn}")
            times["git"].append(timed(shell, f"git add -A && {GIT} commit -qm next", repository))
        if sum(each["cause"] == "call" for each in on.checkpoints("w")) != turns + 1:
            raise WrongAnswer("a write has no checkpoint")
    medians = {f"{name}_ms": statistics.median(values[1:]) for name, values in times.items()}
    return {
        **medians,
        "checkpoint_to_git": medians["checkpoint_ms"] / medians["git_ms"],
        "extra_of_a_write_to_git": (medians["write_on_ms"] - medians["write_off_ms"]) / medians["git_ms"],
        "read_on_to_off": medians["read_on_ms"] / medians["read_off_ms"],
    }


def install_packages(home: Path, wanted_bytes: int) -> None:
    """Real packages, for their mix of file sizes: those of this Python, in the order of their names."""
    total = 0
    for package in sorted(Path(sysconfig.get_path("purelib")).iterdir()):
        size = sum(each.stat().st_size for each in package.rglob("*") if each.is_file())
        if package.is_dir() and total + size <= wanted_bytes:
            shutil.copytree(package, home / "packages" / package.name)
            total += size


def forks(scratch: Path, turns: int) -> dict[str, float]:
    """Each fork is made from a kept checkpoint, and then lists its packages outside the timing."""
    packages = scratch / "packages"
    install_packages(packages, 300 * MB)
    files = sum(1 for each in packages.rglob("*") if each.is_file())
    times: dict[str, list[float]] = {name: [] for name in ("cp", "stopped", "running_first", "running_later")}
    names = (f"fork{number}" for number in itertools.count())

    def fork(bench: Bench, source: str, kind: str) -> None:
        os.sync()
        times[kind].append(timed(bench.post, source, "fork", name=(name := next(names)), checkpoint=kept[source]))
        if bench.call(name, "shell_run", command="cat a; find ~/packages -type f | wc -l").split()[:2] != [
            "a",
            f"{files}",
        ]:
            raise WrongAnswer("a fork lacks something")

    for turn in range(turns):
        home, kept = scratch / f"home{turn}", {}
        with launched(home) as bench:
            for source in ("stopped", "running"):
                bench.call(source, "shell_run", command="echo a > a")
                kept[source] = bench.post(source, "checkpoints")["id"]
                os.sync()
                times["cp"].append(timed(shell, f"cp -a {packages}/packages home", bench.folder(source)))
        with launched(home) as bench:
            bench.call("running", "shell_run", command=":")
            bench.checkpoints("running")  # which loads the REST routes
            for source, kind in (("stopped", "stopped"), ("running", "running_first"), ("running", "running_later")):
                fork(bench, source, kind)
        shell(f"chmod -R u+rwX {home} && rm -r {home}", scratch)
    medians = {name: statistics.median(values) for name, values in times.items()}
    ratios = {f"{name}_ratio": value / medians["cp"] for name, value in medians.items() if name != "cp"}
    return {"files": files, **{f"{name}_ms": value for name, value in medians.items()}, **ratios}


def large_project(scratch: Path, files: int, size: int) -> dict[str, float]:
    project = scratch / "project"
    fill(project, files, 20, size)
    results = {"files": files, "size_mb": files * size / MB}
    with launched(scratch / "home", "--workspace-dir", project) as bench:
        results["first_call_ms"] = timed(bench.call, "default", "shell_run", command="echo 1 > a")
        results["second_call_ms"] = timed(bench.call, "default", "shell_run", command="echo 2 > a")
        results["rest_of_first_checkpoint_ms"] = timed(bench.post, "default", "checkpoints")
        later = [timed(bench.call, "default", "shell_run", command=f"echo {each} >> a") for each in range(7)]
        results["later_call_ms"] = statistics.median(later)
        results["undo_one_file_ms"] = timed(bench.call, "default", "workspace_restore")
    with launched(scratch / "home", "--workspace-dir", project) as bench:
        results["call_after_restart_ms"] = timed(bench.call, "default", "shell_run", command="echo 3 > a")
        bench.call("default", "shell_run", command="rm -r part*", timeout=600)
        results["undo_deleting_all_ms"] = timed(bench.call, "default", "workspace_restore")
    if sum(1 for _ in project.glob("part*/*/*")) != files:
        raise WrongAnswer("the restore lacks files")
    return results


MEASURES: dict[str, Callable[[Path, argparse.Namespace], dict[str, float]]] = {
    "change": lambda scratch, options: one_change(scratch, options.turns, per_folder=10),
    "change-in-one-folder": lambda scratch, options: one_change(scratch, options.turns, per_folder=10_000),
    "fork": lambda scratch, options: forks(scratch, max(1, options.turns // 5)),
    "large": lambda scratch, options: large_project(scratch, options.files, 30 * 1024),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark checkpoints", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--turns", type=int, default=25, help="of each side; a fifth as many for forks")
    parser.add_argument("--files", type=int, default=100_000, help="of 30 KB each, in the large project")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            results = MEASURES[name](Path(scratch), options)
        print(name, json.dumps({key: round(value, 2) for key, value in results.items()}, indent=2), flush=True)


if __name__ == "__main__":
    main()
