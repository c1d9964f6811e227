"""Other people's servers in the sandbox and in Docker, the built-ins by themselves, and `setup`."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.support import engine, externals, web
from tests.support.sandboxes import Agent
from tests.support.site import TOOLSCORE, eventually

# A server of the handshake era with one tool, which runs a command.
RUNNER = """
import json, subprocess, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        reply = {"error": {"code": -32601, "message": "no"}}
        if message["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "runner", "version": "1"}}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        elif message["method"] == "tools/list":
            reply = {"result": {"tools": [{"name": "sh", "inputSchema": {"type": "object"}}]}}
        elif message["method"] == "tools/call":
            said = subprocess.getoutput(message["params"]["arguments"]["command"])
            reply = {"result": {"content": [{"type": "text", "text": said}]}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
__import__("time").sleep(999)
"""


def containers():
    with contextlib.closing(engine.client()) as client:
        return {each["Id"] for each in client.api.containers(all=True) if "9009" in each["Command"]}


@pytest.mark.slow
def test_any_server_can_be_sandboxed_alone_or_in_each_workspace(site, backend):
    site.write("runner.py", RUNNER), site.write(".env", "SECRET=1")
    entry = {"command": "python3", "args": ["runner.py"], "sandbox": True, "env": {"TOKEN": "its own"}}
    gateway = backend.launch(site, servers={"alone": entry, "each": {**entry, "scope": "workspace"}})
    first, second = Agent(gateway), Agent(gateway)
    first.put("mine", b"")
    assert first.text("each_sh", command="ls; echo $TOKEN") == "mine\nits own"
    assert second.text("each_sh", command="ls") == ""
    assert first.text("alone_sh", command=f"touch state; ls; ls -A {site.folder}") == "state\nrunner.py"
    assert second.text("alone_sh", command="ls") == "state"
    closed = web.serve(site, {})
    assert "egress guard" in first.text("alone_sh", command=f"curl -s --noproxy '' {closed.url}")
    assert "killed by SIGTERM" in first.failure("alone_sh", command="kill $PPID")
    assert first.text("alone_sh", command="ls") == "state"


@pytest.mark.slow
def test_real_servers_run_in_the_sandbox_from_where_they_are_installed(site):
    externals.bubblewrap()
    node, program = externals.node_program("mcp-server-filesystem")
    confined = {"sandbox": True, "scope": "workspace"}
    servers = {
        "fs": {"command": node, "args": [program, "/workspace"], **confined},
        "git": {"command": str(externals.python_environment("git") / "mcp-server-git"), **confined},
        "shell": {"builtin": "shell"},
    }
    site.manifest(servers)
    agent = Agent(site.launch())
    agent.sh("git init -q")
    agent.text("fs_write_file", path="/workspace/by-node", content="x")
    assert "by-node" in agent.text("git_git_status", repo_path="/workspace")


@pytest.mark.slow
def test_a_sandboxed_python_server_gets_its_declared_packages_inside(site, backend):
    web.package_index(site, web.wheel("tiny", "ANSWER = 42"))
    source = '# /// script\n# dependencies = ["tiny"]\n# ///\nimport tiny\nfrom toolscore import tool\n'
    site.write("helper.py", "from deeper import VALUE\n"), site.write("deeper/__init__.py", "VALUE = 1\n")
    site.write("mine.py", source + "import os, helper\n@tool\ndef where() -> str: return tiny.__file__\n")
    site.write("broken.py", source.replace('"tiny"', '"absent"'))
    gateway = backend.launch(
        site, servers={name: {"python": f"{name}.py", "sandbox": True} for name in ("mine", "broken")}
    )
    assert Agent(gateway).text("mine_where").startswith("/home/sandbox/")
    assert "absent could not be installed" in gateway.await_state("broken", "failed")["error"]


@pytest.mark.slow
def test_an_image_server_runs_in_docker_and_never_outlives_the_gateway(site, docker_host):
    entry = {"image": engine.BASE_IMAGE, "args": ["python3", "-c", f"# 9009\n{RUNNER}"], "env": {"TOKEN": "its own"}}
    allowed = web.serve(site, {"/": b"reached"})
    servers = {
        "plain": entry,
        "held": {**entry, "sandbox": True, "scope": "workspace"},
        "bad": {"image": engine.BASE_IMAGE},
    }
    site.manifest(servers, sandbox={"image": engine.BASE_IMAGE, "allowHosts": [allowed.place]})
    gateway = site.launch(env={"DOCKER_HOST": docker_host, "MY_TOKEN": "the user's"})
    agent = Agent(gateway)
    assert (
        agent.text("plain_sh", command=f"echo $TOKEN$MY_TOKEN; test -e {site.folder} || echo apart") == "its own\napart"
    )
    agent.put("mine", b"")
    assert agent.text("held_sh", command=f"ls /workspace; curl -s {allowed.url}") == "mine\nreached"
    assert "egress guard" in agent.text("held_sh", command=f"curl -s --noproxy '' {gateway.url}")
    assert "Read-only" in agent.text("held_sh", command="touch /new")
    assert "Docker could not start" in gateway.await_state("bad", "failed")["error"]
    agent.rest("DELETE")
    eventually(lambda: len(containers()) == 1)
    gateway.process.kill()
    eventually(lambda: not containers())


def test_an_image_server_says_that_it_needs_docker(site):
    site.manifest({"db": {"image": "example/db-mcp:1"}})
    assert "no Docker engine answers" in site.run("tools", status=1).stderr


def test_mistakes_in_the_sandbox_keys_are_named_together(site):
    servers = {
        "a": {"builtin": "coed"},
        "b": {"builtin": "code", "sandbox": False},
        "c": {"url": "http://127.0.0.1:1", "sandbox": True},
    }
    site.manifest(servers, sandbox={"allowHosts": ["https://example.com/"], "mounts": ["dat"], "python": "./nowhere"})
    site.write("data/a", "")
    said = site.run("launch", status=2).stderr
    for expected in (
        'a.builtin: Expected "code"',
        "--sandbox none",
        "c.sandbox",
        "allowHosts[0]",
        'Did you mean "data"',
        "no Python",
    ):
        assert expected in said
    site.manifest({}, sandbox={"memoryMB": 1, "network": "private"})
    assert 'Did you mean "memoryMb"' in site.run("launch", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "tool", "arguments"),
    [
        ("code", "run", {"code": "print(open('a').read())"}),
        ("shell", "run", {"command": "cat a"}),
        ("files", "read", {"path": "a"}),
        ("browser", "navigate", {"url": "a.html"}),
        ("search", "documents", {"query": "own"}),
        ("memory", "get", {"contains": "own"}),
    ],
)
async def test_each_built_in_runs_alone_under_the_official_client(site, server, tool, arguments):
    externals.chromium()
    site.write("a", "on its own"), site.write("a.html", "on its own")
    # With no sandbox there is no guard, so Chromium's own traffic is given a proxy that is not there.
    nowhere = {"all_proxy": f"http://127.0.0.1:{web.free_port()}", "HOME": str(site.user_home)}
    command = [f"toolscore_servers.{server}", str(site.folder)]
    async with Client(StdioServerParameters(command=sys.executable, args=["-m", *command], env=nowhere)) as client:
        if server == "memory":
            await client.call_tool("add", {"text": "on its own"})
        assert "on its own" in (await client.call_tool(tool, arguments)).content[0].text


@pytest.fixture
def without_bubblewrap(site):
    """A PATH whose package manager is a stand-in, and installs the real program there."""
    externals.bubblewrap()
    real, link = externals.system_program("bwrap", "bubblewrap"), shutil.which("ln")
    site.write("bin/apt-get", f'#!/bin/sh\n[ "$1" = update ] || {link} -s {real} {site.folder}/bin/bwrap\n').chmod(
        0o755
    )
    site.write("bin/sudo", '#!/bin/sh\n[ "$1" = -n ] && shift\nexec "$@"\n').chmod(0o755)
    site.manifest({"code": {"builtin": "code"}}, sandbox={"packages": []})
    site.env["PATH"] = str(site.folder / "bin")
    return site.folder / "bin" / "bwrap"


def test_setup_installs_what_is_missing_once(site, without_bubblewrap):
    assert site.run("setup").stdout == "Installing bubblewrap ...\nThe sandbox is ready: bubblewrap.\n"
    assert site.run("setup").stdout == "The sandbox is ready: bubblewrap.\n"
    assert "--sandbox none" in site.run("setup", "--sandbox", "docker", status=1).stderr


@pytest.mark.parametrize(("answer", "installs"), [(b"n\n", False), (b"y\n", True)])
def test_setup_asks_first_on_a_terminal(site, without_bubblewrap, answer, installs):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    done = subprocess.run(
        [*TOOLSCORE, "setup"], stdin=theirs, capture_output=True, env=site.env, cwd=site.folder, check=False
    )
    os.close(ours), os.close(theirs)
    assert b"Install bubblewrap, with" in done.stderr
    assert (without_bubblewrap.exists(), done.returncode) == (installs, 0 if installs else 1)
