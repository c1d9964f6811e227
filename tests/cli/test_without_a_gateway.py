"""With no gateway running, a command talks to one inside itself, through the same client."""

import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.site import TOOLSCORE, eventually, is_alive, puppet

pytestmark = pytest.mark.slow


def test_status_does_not_pass_off_a_server_as_running_or_idle(site):
    site.manifest({"p": puppet(), "registry": {"builtin": "registry"}, "off": puppet(disabled=True)})
    said = site.run("status").stdout
    assert "No gateway is running" in said
    assert said.count("not started") == 2
    assert "disabled" in said


def test_progress_is_shown_while_the_call_runs(site):
    site.manifest({"p": puppet()})
    screen, terminal = pty.openpty()
    command = [*TOOLSCORE, "call", "p_progress", "steps=1", f"until={site.folder / 'go'}"]
    options = {"env": site.env, "cwd": site.folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, stderr=terminal, **options) as process, os.fdopen(screen) as lines:
        os.close(terminal)
        try:
            assert next(lines).strip() == "[0/1]"
        finally:
            site.write("go", "")
        assert process.stdout.read() == b"done\n"


def test_ctrl_c_cancels_the_call_and_stops_its_server(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal)})
    command = site.start([*TOOLSCORE, "call", "p_hold"])
    journal.await_call("hold")
    servers = psutil.Process(command.process.pid).children()
    command.process.send_signal(signal.SIGINT)
    assert command.finish() == 130
    assert "Traceback" not in command.output
    assert servers
    eventually(lambda: not any(is_alive(server.pid) for server in servers))
    assert [each["outcome"] for each in site.json("calls")] == ["cancelled"]


@pytest.mark.parametrize("command", [["tools"], ["scores"], ["search", "echo"]], ids=lambda words: words[0])
def test_a_server_that_is_slow_to_start_is_waited_for(site, command):
    site.manifest({"p": puppet()})
    impatient = "import toolscore.upstream.manager as m, toolscore.cli.main as c; m.LIST_WAIT_SECONDS = 0; c.main()"
    done = subprocess.run(
        [sys.executable, "-c", impatient, *command, "--json"],
        env=site.env,
        cwd=site.folder,
        capture_output=True,
        check=True,
    )
    assert "p_echo" in [each["name"] for each in json.loads(done.stdout)]


def test_commands_on_stored_data_need_no_manifest_and_start_no_server(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal)})
    site.run("call", "p_echo", "--run", "kept")
    site.write("mcp_servers.json", "{,}")
    site.run("agents", "add", "bob")
    site.run("agents", "revoke", "bob")
    assert [each["state"] for each in site.json("agents", "list")] == ["active", "revoked"]
    assert site.json("approvals", "list") == site.json("additions", "list") == []
    assert [each["label"] for each in site.json("runs")] == ["kept"]
    assert [each["tool"] for each in site.json("calls")] == ["p_echo"]
    assert "p_echo" in site.run("export", "kept").stdout
    assert journal.starts == 1


@pytest.mark.parametrize("command", [["tools"], ["status"], ["call", "p_echo", "a=1"]], ids=lambda words: words[0])
def test_the_commonest_commands_do_not_import_what_is_slow(site, command):
    site.manifest({"p": puppet()})
    words = [TOOLSCORE[0], "-X", "importtime", *TOOLSCORE[1:], *command]
    imported = subprocess.run(words, env=site.env, cwd=site.folder, capture_output=True, text=True, check=True).stderr
    assert "toolscore.client.gateway_client" in imported
    assert not [name for name in ("fastapi", "uvicorn", "httpcore2") if name in imported]


def test_a_launch_does_not_import_what_only_some_manifests_need(site):
    site.manifest({"p": puppet()})
    gateway = site.launch(command=[TOOLSCORE[0], "-X", "importtime", *TOOLSCORE[1:]])
    assert "p_echo" in gateway.connect().tools()
    gateway.says("toolscore.app.runtime")
    slow = ("fastapi", "numpy", "packaging.requirements", "redaction.kinds", "urllib.request")
    assert not [name for name in slow if name in gateway.output]
