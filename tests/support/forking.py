"""`toolscore` commands, forked from a process that has done their imports. That saves a second on each.

A command still has its own process, folder, environment, streams and exit status. Run as a module, this is the parent.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

from toolscore.cli.command_tree import COMMANDS

TOOLSCORE = [sys.executable, "-P", "-m", "toolscore"]
PRELOADED = (
    *("uvloop", "psycopg", "psutil", "dotenv.parser", "docker", "httpcore2", "anyio._backends._asyncio"),
    *("pydantic.v1", "toolscore.manifest.editor", "toolscore.authoring.wheel", "uvicorn.lifespan.off"),
    *(f"sqlalchemy.dialects.{name}" for name in ("sqlite", "postgresql.psycopg")),
    *(f"toolscore.cli.{name}" for name in ("main", "commands.launch.http", "commands.launch.stdio")),
    *(f"toolscore.cli.commands.{target.partition(':')[0]}" for target in COMMANDS.values()),
    *(f"toolscore.app.{name}" for name in ("command_gateway", "store_api", "survey", "rest_api")),
    *(f"toolscore.upstream.transports.{name}" for name in ("sse", "oauth.client")),
)
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_asking = threading.Lock()


def start(command, env, cwd, stdin=subprocess.DEVNULL, stdout=None, stderr=None):
    """Like `subprocess.Popen`, which it is for any other program, or with NO_FORK set."""
    command = list(map(str, command))
    changed = {name for name in {*env, *os.environ} if env.get(name) != os.environ.get(name)}
    is_ours = command[: len(TOOLSCORE)] == TOOLSCORE and not any(name.startswith(_READ_AT_START) for name in changed)
    kind = Forked if is_ours and sys.platform == "linux" and not os.environ.get("NO_FORK") else subprocess.Popen
    return kind(command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)


class Forked(subprocess.Popen):
    """Popen makes the pipes. Only the making of the process, and waiting for it, are replaced."""

    def _execute_child(self, args, _executable, _preexec, _close, _pass, cwd, env, _info, _flags, _shell, *pipes):
        self._news, theirs = socket.socketpair()
        request = json.dumps({"arguments": args[len(TOOLSCORE) :], "cwd": str(cwd), "env": env}).encode()
        with _asking, theirs:
            socket.send_fds(
                _parent(Path("/proc/thread-self/ns/net").readlink()),
                [request],
                [theirs.fileno(), pipes[0], pipes[3], pipes[5]],
            )
        self._close_pipe_fds(*pipes[:6])
        self.pid = self._number()

    def _number(self):
        return int.from_bytes(self._news.recv(4, socket.MSG_WAITALL), signed=True)

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._news, select.POLLIN)
            if not waiting.poll(None if timeout is None else max(timeout, 0) * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._news:
                self.returncode = self._number()
        return self.returncode


@cache
def _parent(network):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _become_a_command():
    """Returns only in a new process, which is then set up as it was asked to be."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            request, descriptors, _, _ = socket.recv_fds(requests, 2**20, 4)
            if not request:
                os._exit(0)
            if not os.fork():
                break
            for each in descriptors:
                os.close(each)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    news, *streams = descriptors
    if pid := os.fork():  # this one stays, to learn the exit status
        for each in streams:
            os.close(each)
        with contextlib.suppress(OSError):
            os.write(news, pid.to_bytes(4, signed=True))
            os.write(news, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]).to_bytes(4, signed=True))
        os._exit(0)
    for number, each in enumerate(streams):
        os.dup2(each, number)
    for each in descriptors:
        os.close(each)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    asked = json.loads(request)
    os.chdir(asked["cwd"])
    os.environ.clear()
    os.environ.update(asked["env"])
    sys.argv[1:] = asked["arguments"]


def _exit_at_once(statuses):
    """Freeing every module would copy most of the parent's pages, and take longer than many commands do."""
    if statuses:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])


if __name__ == "__main__":
    exit_statuses = []
    atexit.register(_exit_at_once, exit_statuses)  # first, so that it runs last
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    _become_a_command()
    try:
        sys.modules["toolscore.cli.main"].main()
    except SystemExit as ending:
        if isinstance(ending.code, int):
            exit_statuses.append(ending.code)
        raise
