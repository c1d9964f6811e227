"""Published servers and a file of functions behind one gateway, called by the official clients."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import externals
from tests.support.site import KEY, SERVERS, TOOLSCORE
from tests.support.wire import text_of

pytestmark = pytest.mark.slow
CLIENTS = Path(__file__).parent / "clients"


def entry(command, *arguments):
    return {"command": str(command), "args": list(map(str, arguments))}


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    site.write("data/note.txt", "remember the milk")
    subprocess.run(["git", "init", "--quiet", site.folder / "data"], check=True)
    site.manifest(
        {
            "everything": entry(*externals.node_program("mcp-server-everything")),
            "filesystem": entry(*externals.node_program("mcp-server-filesystem"), "data"),
            "git": entry(externals.python_environment("git") / "mcp-server-git"),
            "mine": {"python": str(SERVERS / "decorated.py")},
        }
    )
    site.run("sync")
    return site.launch()


def python_1():
    return [externals.python_environment("sdk1") / "python", CLIENTS / "python_sdk.py"]


def python_2():
    return [sys.executable, CLIENTS / "python_sdk.py"]


def typescript():
    return [externals.node(), CLIENTS / "typescript_sdk.cjs"]


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(
    ("command", "settings", "version"),
    [
        pytest.param(python_2, {}, "2026-07-28", id="python-2"),
        pytest.param(python_2, {"mode": "legacy"}, "2025-11-25", id="python-2-handshake"),
        pytest.param(python_1, {}, "2025-11-25", id="python-1"),
        pytest.param(typescript, {"major": 1}, None, id="typescript-1"),
        pytest.param(
            typescript, {"options": {"versionNegotiation": {"mode": "auto"}}}, "2026-07-28", id="typescript-2"
        ),
    ],
)
def test_an_official_client_calls_all_four_servers(gateway, transport, command, settings, version):
    site, data = gateway.site, gateway.site.folder / "data"
    calls = [
        ["everything_get-sum", {"a": 20, "b": 22}],
        ["filesystem_read_text_file", {"path": str(data / "note.txt")}],
        ["git_git_status", {"repo_path": str(data)}],
        ["mine_convert", {"amount": 5}],
    ]
    stdio = {
        **entry(*TOOLSCORE, "launch", "--stdio"),
        "env": {"TOOLSCORE_HOME": str(site.home)},
        "cwd": str(site.folder),
    }
    way = (
        {"url": f"{gateway.url}/mcp", "headers": {"authorization": f"Bearer {KEY}"}}
        if transport == "http"
        else {"stdio": stdio}
    )
    plan = json.dumps({"calls": calls, **way, **settings})
    client = site.start([*command(), plan], env={"NODE_PATH": externals.node_modules()})
    report = json.loads(client.says(r'(?m)^\{"version".*\n')[0])
    assert report["version"] == version
    assert {name for name, _ in calls} < set(report["tools"])
    for result, words in zip(report["results"], ("42", "remember the milk", "note.txt", "2.5"), strict=True):
        assert not result.get("isError")
        assert words in text_of(result)
    assert "everything_simple-prompt" in report["prompts"]
    assert report["read"]


@pytest.mark.parametrize(
    ("kind", "route", "settings"), [("streamableHttp", "mcp", {}), ("sse", "sse", {}), ("sse", "sse", {"type": "sse"})]
)
def test_a_published_remote_server_is_reached_over_either_transport(site, kind, route, settings):
    # It listens on every interface unless it is made not to.
    loopback = site.write("loopback.cjs", LISTEN_ON_LOOPBACK)
    node, program = externals.node_program("mcp-server-everything")
    port = site.start([node, "--require", loopback, program, kind]).says(r"bound to (\d+)\n")[1]
    site.manifest({"web": {"url": f"http://127.0.0.1:{port}/{route}", **settings}})
    gateway = site.launch()
    for era in ("handshake", "stateless"):
        assert "42" in gateway.connect(era).text("web_get-sum", a=20, b=22)


LISTEN_ON_LOOPBACK = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`bound to ${this.address().port}`));
};
"""
