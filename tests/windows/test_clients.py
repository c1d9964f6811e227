"""`connect`, `launch --stdio` and the commands that ToolScore prints, on Windows."""

import json
import subprocess
from functools import partial

import psutil
import win32api
import win32con
import win32job

from tests.support.site import eventually, is_alive, puppet
from tests.support.wire import StdioWire

TEXT = "é 世界\r\n\x1a"


def in_job_as_node_makes(pid):
    """Node.js keeps each child in such a job. Closing it ends all that has not asked to leave."""
    job = win32job.CreateJobObject(None, "")
    limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
    flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
    limits["BasicLimitInformation"]["LimitFlags"] = flags
    win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
    win32job.AssignProcessToJobObject(job, win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid))
    return job


def _is_relay(process):
    return {"--stdio", "--for-stdio"}.intersection(process.cmdline()) == {"--stdio"}


def test_connect_writes_an_entry_whose_gateway_outlives_its_first_client_and_ends_with_its_last(site, monkeypatch):
    journal = site.journal()
    manifest = site.write("my tools é/mcp_servers.json", {"mcpServers": {"p": puppet("--journal", journal)}})
    site.run("connect", "claude-desktop", "-c", manifest)
    settings = site.user_home / "AppData" / "Roaming" / "Claude" / "claude_desktop_config.json"
    entry = json.loads(settings.read_bytes())["mcpServers"]["toolscore"]
    assert entry["command"].endswith("toolscore.exe")
    essential = {name: site.env[name] for name in ("SYSTEMROOT", "USERPROFILE", "APPDATA", "TEMP")}

    def start_client():
        command = [entry["command"], *entry["args"]]
        return site.keep(StdioWire(command, "handshake", env=essential | entry["env"], cwd="C:\\"))

    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, creationflags=win32con.CREATE_SUSPENDED))
        first = start_client()
    job = in_job_as_node_makes(first.process.pid)
    psutil.Process(first.process.pid).resume()
    assert first.open().value("p_echo", text=TEXT) == {"text": TEXT}
    [gateway] = site.gateway_pids()
    second = start_client().open()
    relays = [each for each in psutil.Process(first.process.pid).children(recursive=True) if _is_relay(each)]
    job.Close()
    eventually(lambda: not any(each.is_running() for each in relays))
    assert second.value("p_echo", text="x" * 1_000_000) == {"text": "x" * 1_000_000}
    assert (site.gateway_pids(), journal.starts) == ([gateway], 1)

    second.process.stdin.close()
    assert second.process.wait() == 0
    eventually(lambda: not is_alive(gateway) and not is_alive(journal.events("started")[0]["pid"]))
    assert not list(site.home.glob("run/*.json"))


def test_cmd_takes_the_printed_stdio_command_and_the_dashboard_is_served(site):
    manifest = site.write("my tools/mcp_servers.json", {"mcpServers": {"p": puppet()}})
    gateway = site.launch("-c", manifest)
    printed = gateway.says(r"Connect over stdio +(.*)\n")[1]
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\r\n'
    done = subprocess.run(printed, shell=True, input=ping, env=site.env, capture_output=True, check=True)
    assert json.loads(done.stdout) == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert len(site.gateway_pids()) == 1
    assert gateway.http.get("/static/app.js").headers["content-type"].startswith("text/javascript")
