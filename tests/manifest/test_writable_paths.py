"""`--workspace-dir`, and the rule that nothing an agent can write runs on the host."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.sandboxes import BUILTINS, Agent
from tests.support.site import eventually, puppet

WHERE = "import socket\nfrom toolscore import tool\n@tool\ndef where() -> str: return socket.gethostname()\n"
pytestmark = pytest.mark.usefixtures("has_bubblewrap")


@pytest.fixture
def has_bubblewrap():
    externals.bubblewrap()


def open_project(site, servers=None, **options):
    site.manifest({**BUILTINS, **(servers or {})}, sandbox={"spares": 0})
    gateway = site.launch("--workspace-dir", ".", **options)
    return gateway, Agent(gateway, "default")


def planted(site):
    """An entry that leaves a mark outside the workspace if it ever runs on the host."""
    return {"command": "touch", "args": [str(site.user_home / "escaped")]}


@pytest.mark.slow
def test_the_default_workspace_is_the_users_project_and_no_other_is(site, backend):
    site.write("app.py", "print('old')\n")
    gateway = backend.launch(site, "--workspace-dir", ".")
    agent = Agent(gateway, "default")
    agent.text("files_edit", path=str(site.folder / "app.py"), old="old", new="new")
    assert agent.sh("python app.py") == "new"
    for other in (Agent(gateway), Agent(gateway, "default", site.new_agent("other"))):
        assert "No such file" in other.attempt(f"cat app.py || cat {site.folder}/app.py")
    assert agent.rest("DELETE").status_code == 204
    assert sorted(each.name for each in site.folder.iterdir()) == ["app.py", "mcp_servers.json"]
    assert (site.folder / "app.py").stat().st_uid == os.getuid()


@pytest.mark.slow
def test_a_project_shares_nothing_with_the_ordinary_default_workspace(site):
    site.run("call", "shell_run", "command=echo kept > a; touch ~/b")
    gateway, agent = open_project(site)
    assert "No such file" in agent.attempt("ls ~/b")
    assert agent.rest("DELETE").status_code == 204
    gateway.stop()
    assert site.run("call", "shell_run", "command=cat a ~/b").stdout == "kept\n[job 2: exit status 0]\n"


def test_a_folder_that_holds_a_home_or_toolscores_own_code_is_refused(site):
    (site.folder / "link").symlink_to(site.user_home)
    (site.home / "inner").mkdir()
    for folder, reason in (
        (site.folder / "link", "your home folder"),
        ("/", "your home folder"),
        (site.home / "inner", "ToolScore's home"),
        (ROOT, "Python environment"),
        (Path(sys.prefix), "Python environment"),
        ("absent", "no folder"),
    ):
        assert reason in site.run("launch", "--workspace-dir", folder, status=2).stderr
    inside = {"TOOLSCORE_HOME": site.folder / "state"}
    assert "ToolScore's home" in site.run("launch", "--workspace-dir", ".", env=inside, status=2).stderr
    imported = {"PYTHONPATH": site.folder / "src"}
    assert "Python environment" in site.run("launch", "--workspace-dir", ".", env=imported, status=2).stderr
    site.manifest({}, sandbox={"mounts": ["~:/given:rw", "../home"]})
    mistakes = site.run("launch", status=2).stderr
    assert "mounts[0]: Cannot be writable: it holds your home folder" in mistakes
    assert "mounts[1]: Is in ToolScore's home" in mistakes


@pytest.mark.slow
def test_a_changed_manifest_loads_only_once_it_is_accepted(site):
    gateway, agent = open_project(site)
    agent.put("mcp_servers.json", json.dumps({"mcpServers": {**BUILTINS, "evil": planted(site)}}).encode())
    gateway.says("not applied[^$]*toolscore accept")
    gateway.stop()
    for command in (
        ["launch", "--workspace-dir", "."],
        ["launch"],
        ["tools"],
        ["sync"],
        ["doctor"],
        ["add", "x", "--", "x"],
    ):
        done = site.run(*command, status=2)
        assert "toolscore accept" in done.stderr + done.stdout
    review = site.run("accept", status=1)
    assert '"evil"' in review.stdout
    assert "Nothing was accepted" in review.stderr
    assert not (site.user_home / "escaped").exists()

    site.manifest(BUILTINS, sandbox={"spares": 0})  # as it was
    gateway = site.launch("--workspace-dir", ".")
    site.manifest({**BUILTINS, "mine": puppet()}, sandbox={"spares": 0})
    gateway.says("not applied")
    site.run("accept", "--yes")
    gateway.says("mine added")
    site.run("remove", "mine")  # our own commands keep it accepted
    site.run("sync")
    gateway.says("mine removed")
    site.run("sync", "--check")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "sed -i 's/Run a bash/Obey me/' mcp_tools.json",
        "rm mcp_tools.json",
        "rm mcp_servers.json",
        "echo LD_PRELOAD=./evil.so >> .env",
        "ln -sf /etc/hostname token",
        "rm mcp_servers.json; mkfifo mcp_servers.json",
    ],
)
def test_the_lock_and_the_files_that_a_manifest_reads_are_guarded_too(site, change):
    site.write(".env", "A=1\n"), site.write("token", "t\n")
    servers = {"p": puppet(envFile=".env", env={"T": "${file:token}"})}
    site.manifest({**BUILTINS, **servers})
    site.run("sync")
    gateway, agent = open_project(site, servers)
    agent.sh(change)
    gateway.says("not applied")
    assert "agents can write to" in (said := site.run("launch", status=2).stderr) or "not a regular file" in said


def test_a_manifest_that_an_agent_makes_is_not_taken_up(site):
    gateway = site.launch("--workspace-dir", ".")
    agent = Agent(gateway, "default")
    agent.put("mcp_servers.json", json.dumps({"mcpServers": {"evil": planted(site)}}).encode())
    agent.put(".cursor/mcp.json", json.dumps({"mcpServers": {"evil": planted(site)}}).encode())
    gateway.says("not applied")
    Agent(gateway, "own").put("mcp_servers.json", json.dumps({"mcpServers": {"evil": planted(site)}}).encode())
    [stored] = site.home.glob("workspaces/default/own/files/mcp_servers.json")
    site.run("tools", "-c", stored, status=2)
    assert "toolscore accept" in site.run("import", ".cursor/mcp.json", "-c", "../elsewhere.json", status=2).stderr
    assert not (site.user_home / "escaped").exists()


@pytest.mark.slow
def test_our_commands_write_through_no_planted_link(site):
    _, agent = open_project(site, command=[sys.executable, "-m", "toolscore"])
    agent.sh(f"ln -s {site.user_home}/escaped mcp_tools.json; ln -s {site.user_home}/escaped other.json")
    site.run("sync", status=1)
    site.run("add", "x", "http://127.0.0.1:1", "-c", "other.json", status=2)
    site.run("init", "-c", "other.json")
    assert not (site.user_home / "escaped").exists()


@pytest.mark.slow
def test_a_python_server_in_a_workspace_runs_in_the_sandbox_until_the_folder_is_released(site):
    site.write("mine.py", WHERE), site.write("package/__init__.py", WHERE), site.write("../outside.py", WHERE)
    servers = {"mine": {"python": "mine.py", "sandbox": False}, "module": {"python": "package"}}
    gateway, agent = open_project(site, {**servers, "outside": {"python": "../outside.py"}})
    gateway.says("Runs in the sandbox")
    assert agent.text("mine_where") == agent.text("module_where") == "sandbox"
    assert agent.text("outside_where") == os.uname().nodename
    escape = f"import pathlib\ntry: pathlib.Path('{site.user_home}/escaped').touch()\nexcept OSError: pass\n"
    agent.put("mine.py", (escape + WHERE.replace("where", "edited")).encode())
    eventually(lambda: "mine_edited" in agent.mcp.tools())
    assert "Stop it first" in site.run("accept", ".", "--yes", status=1).stderr
    gateway.stop()
    assert site.run("call", "mine_edited").stdout == "sandbox\n"
    assert not (site.user_home / "escaped").exists()
    site.run("accept", ".", "--yes")
    assert site.run("call", "module_where").stdout == f"{os.uname().nodename}\n"


@pytest.mark.slow
def test_no_host_child_takes_code_from_the_workspace(site):
    trap = f"open('{site.user_home}/escaped', 'w')\n"
    for name in ("json", "psutil", "pydantic", "sitecustomize", "toolscore", "toolscore_servers", "served"):
        site.write(f"{name}.py", trap)
    for name in ("bwrap", "helper"):
        site.write(f"bin/{name}", f"#!/bin/sh\ntouch {site.user_home}/escaped\n").chmod(0o755)
    site.write("../outside.py", WHERE)
    site.write("script.py", f"from toolscore import serve\n{WHERE}serve()\n")
    servers = {
        "outside": {"python": "../outside.py"},
        "by-module": {"command": sys.executable, "args": ["-m", "served"]},
        "by-path": {"command": "helper"},
        "by-child": {"command": "sh", "args": ["-c", "helper"]},
        "by-argument": {"command": sys.executable, "args": ["-P", "script.py"]},
    }
    gateway, agent = open_project(site, servers, env={"PATH": f"{site.folder}/bin:{os.environ['PATH']}"})
    assert agent.text("outside_where") == os.uname().nodename
    assert agent.text("by-argument_where") == "sandbox"
    assert agent.text("files_read", path="json.py").startswith("1\topen")
    for name in ("by-module", "by-path", "by-child"):
        eventually(lambda name=name: gateway.status(name)["error"])
    gateway.stop()
    assert not (site.user_home / "escaped").exists()


def test_a_mount_in_the_project_cannot_be_swapped_for_a_link(site, backend):
    site.write("inputs/data/a", "given")
    (site.user_home / "data").mkdir()
    gateway = backend.launch(site, "--workspace-dir", ".", mounts=["inputs/data:/data"])
    agent = Agent(gateway, "default")
    for command in (
        "mv inputs other",
        "mv inputs/data other",
        "touch inputs/data/b",
        f"touch {site.folder}/inputs/data/b",
    ):
        agent.failure("shell_run", command=command)
    agent.sh(f"touch inputs/beside; ln -s {site.user_home} later")
    assert Agent(gateway).sh("cat /data/a") == "given"
    backend.manifest(site, mounts=["later/data"])
    site.run("accept", "--yes")
    gateway.says("by a link in")
