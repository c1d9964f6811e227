"""The gateways under test: how each is started in front of the trivial server, and what it has used."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import contextforge
from tests.support import externals

HERE = Path(__file__).parent
SERVER = [sys.executable, "-I", "-S", str(HERE / "trivial_server.py")]
KEY = "benchmark-key"
START_SECONDS = 60


def toolscore(port: int, scratch: Path) -> list:
    manifest = scratch / "mcp_servers.json"
    manifest.write_text(json.dumps({"mcpServers": {"t": {"command": SERVER[0], "args": SERVER[1:]}}}))
    return [sys.executable, "-m", "toolscore", "launch", "-c", manifest, "--port", port]


def bare_relay(port: int, scratch: Path) -> list:
    return [sys.executable, "-P", HERE / "bare_relay.py", port, scratch / "calls.db", *SERVER]


def fastmcp(port: int, scratch: Path) -> list:
    return [externals.python_environment("fastmcp") / "python", HERE / "fastmcp_proxy.py", port, *SERVER]


def python_mcp_proxy(port: int, scratch: Path) -> list:
    program = externals.python_environment("mcp-proxy") / "mcp-proxy"
    return [program, "--host", "127.0.0.1", "--port", port, "--log-level", "ERROR", "--", *SERVER]


def npm_mcp_proxy(port: int, scratch: Path) -> list:
    program = externals.node_program("mcp-proxy", "node-peers")
    return [*program, "--host", "127.0.0.1", "--port", port, "--server", "stream", "--no-eventStore", "--", *SERVER]


def supergateway(port: int, scratch: Path) -> list:
    program = externals.node_program("supergateway", "node-peers")
    output = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    return [*program, "--stdio", f"exec {shlex.join(SERVER)}", "--port", port, *output]


COMMANDS = {
    "toolscore": toolscore,
    "bare-relay": bare_relay,
    "fastmcp": fastmcp,
    "mcp-proxy-py": python_mcp_proxy,
    "mcp-proxy-npm": npm_mcp_proxy,
    "supergateway": supergateway,
    "contextforge": contextforge.command,
}
NEEDS_ISOLATION = {"supergateway", "contextforge"}  # The first listens on every interface.


@dataclass
class Running:
    port: int
    key: str | None  # ToolScore's
    process: psutil.Process
    token: str | None = None  # another gateway's

    def _own_processes(self) -> list[psutil.Process]:
        """The gateway with its helpers, and without the server that all of them share."""
        own = []
        for process in (self.process, *self.process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.cmdline()[1:] != SERVER[1:]:
                    own.append(process)
        return own

    def cpu_seconds(self) -> float:
        return sum(self._each(lambda process: sum(process.cpu_times()[:2])))

    def resident_bytes(self) -> int:
        return sum(self._each(lambda process: process.memory_info().rss))

    def _each(self, read):
        for process in self._own_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                yield read(process)


@contextlib.contextmanager
def started(name: str, command_for=None, **more: str) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        variables = {"TOOLSCORE_HOME": scratch, "TOOLSCORE_KEY": KEY, "FASTMCP_CHECK_FOR_UPDATES": "off"}
        command = [str(word) for word in (command_for or COMMANDS[name])(port, Path(scratch))]
        process = psutil.Popen(
            command, env={**os.environ, **variables, **more}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            if not _listens(port, process):
                log.seek(0)
                raise RuntimeError(f"{name} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
            if name == "contextforge":
                with contextforge.connected_to(SERVER, port, Path(scratch)) as token:
                    yield Running(port, None, process, token)
            else:
                yield Running(port, KEY if name == "toolscore" else None, process)
        finally:
            _stop(process)


def _listens(port: int, process: psutil.Popen) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.005)
    return False


def _stop(process: psutil.Popen) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        process.terminate()
        for survivor in psutil.wait_procs(family, timeout=3)[1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                survivor.kill()
