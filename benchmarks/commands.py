"""How long commands take from start to exit, with and without a running gateway.

    python -m benchmarks.commands [--beside PATH/TO/ANOTHER/toolscore]

The installations take turns, so that a busy machine slows each alike. Each has its own home and its own gateway.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import gateways

COMMANDS = ("tools", "status", "calls", "agents list")


class Timing(NamedTuple):
    """The time that one command took, in milliseconds. The CPU time includes that of its child processes."""

    cpu: float
    wall: float


class Installation:
    """One `toolscore` program, with a folder that has its manifest and its home."""

    def __init__(self, program: Path, folder: Path) -> None:
        entry = {"command": gateways.SERVER[0], "args": gateways.SERVER[1:]}
        (folder / "mcp_servers.json").write_text(json.dumps({"mcpServers": {"echo": entry}}))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLSCORE_")}
        self._program = program
        self._options = {"cwd": folder, "env": {**inherited, "TOOLSCORE_HOME": str(folder / "home")}}
        self.time("sync")

    def time(self, command: str) -> Timing:
        cpu_before = _children_cpu_seconds()
        began = time.perf_counter()
        subprocess.run([self._program, *command.split()], capture_output=True, check=True, **self._options)
        return Timing((_children_cpu_seconds() - cpu_before) * 1e3, (time.perf_counter() - began) * 1e3)

    @contextlib.contextmanager
    def launched(self) -> Iterator[None]:
        command = [self._program, "launch", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self._options) as process:
            try:
                next(line for line in process.stdout if line.startswith("Dashboard"))
                yield
            finally:
                process.terminate()


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _print_row(command: str, gateway: str, installations: list[Installation], rounds: int) -> None:
    for installation in installations:
        installation.time(command)  # to warm the caches
    timings = [[installation.time(command) for installation in installations] for _ in range(rounds)]
    cells = []
    for measure in Timing._fields:
        ours, *others = [
            statistics.median(getattr(each, measure) for each in column) for column in zip(*timings, strict=True)
        ]
        cells.append(f"{ours:.0f}" + "".join(f" beside {other:.0f} ({ours / other:.2f})" for other in others))
    print(f"| {command} | {gateway} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--beside", type=Path, help="another installation's toolscore program, to compare with")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--commands", nargs="+", default=COMMANDS, metavar="COMMAND")
    options = parser.parse_args()
    programs = [Path(sys.executable).with_name("toolscore")]
    if options.beside:
        programs.append(options.beside.absolute())
    with contextlib.ExitStack() as stack:
        installations = [
            Installation(program, Path(stack.enter_context(tempfile.TemporaryDirectory()))) for program in programs
        ]
        print("| command | gateway | CPU, ms | wall clock, ms |\n|---|---|--:|--:|")
        for command in options.commands:
            _print_row(command, "none", installations, options.rounds)
        for installation in installations:
            stack.enter_context(installation.launched())
        for command in options.commands:
            _print_row(command, "running", installations, options.rounds)


if __name__ == "__main__":
    main()
