"""Published servers and a file of functions behind one gateway, called by the official clients."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import externals
from tests.support.site import KEY, SERVERS, TOOLSCORE, eventually
from tests.support.wire import ALL_CAPABILITIES, text_of

pytestmark = pytest.mark.slow
ANSWERS = ("42", "remember the milk", "note.txt", "2.5")
CLIENTS = Path(__file__).parents[1] / "fixtures" / "clients"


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
            # AutoGen cannot read a recursive type, or an argument whose name starts with an underscore.
            "mine": {
                "python": str(SERVERS / "decorated.py"),
                "tools": {"depth": {"disabled": True}, "awkward_names": {"disabled": True}},
            },
        }
    )
    site.run("sync")
    return site.launch()


def calls_to_all_four(gateway):
    data = gateway.site.folder / "data"
    return [
        ["everything_get-sum", {"a": 20, "b": 22}],
        ["filesystem_read_text_file", {"path": str(data / "note.txt")}],
        ["git_git_status", {"repo_path": str(data)}],
        ["mine_convert", {"amount": 5}],
    ]


def run_client(gateway, command, transport, **plan):
    site = gateway.site
    if transport == "http":
        plan |= {"url": f"{gateway.url}/mcp", "headers": {"authorization": f"Bearer {KEY}"}}
    else:
        place = {"env": {"TOOLSCORE_HOME": str(site.home)}, "cwd": str(site.folder)}
        plan["stdio"] = entry(*TOOLSCORE, "launch", "--stdio") | place
    client = site.start([*command, json.dumps(plan)], env={"NODE_PATH": externals.node_modules()})
    return json.loads(client.says(r'(?m)^\{"(version|report)".*\n')[0])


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
    calls = calls_to_all_four(gateway)
    report = run_client(gateway, command(), transport, calls=calls, **settings)
    assert report["version"] == version
    assert {name for name, _ in calls} < set(report["tools"])
    for result, words in zip(report["results"], ANSWERS, strict=True):
        assert not result.get("isError")
        assert words in text_of(result)
    assert "everything_simple-prompt" in report["prompts"]
    assert report["read"]


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(
    ("environment", "script"), [("sdk1", "autogen_agent.py"), ("frameworks", "framework_agents.py")]
)
def test_agent_frameworks_list_and_call_tools(gateway, transport, environment, script):
    command = [externals.python_environment(environment) / "python", CLIENTS / script]
    report = run_client(gateway, command, transport, calls=calls_to_all_four(gateway))["report"]
    assert len(report) == 2
    for framework, (tools, results) in report.items():
        assert set(tools) == gateway.connect().tools().keys(), framework
        assert all(words in result for result, words in zip(results, ANSWERS, strict=True)), (framework, results)


def test_a_workspaces_own_process_follows_its_clients_roots(site):
    folders = [site.write(f"{name}/note.txt", "").parent for name in ("first", "second", "given")]
    filesystem = externals.node_program("mcp-server-filesystem")
    site.manifest({"own": {**entry(*filesystem), "scope": "workspace"}, "shared": entry(*filesystem, folders[2])})
    site.run("sync")
    gateway = site.launch()
    client = gateway.connect(capabilities=ALL_CAPABILITIES)

    def roots(folder):
        return {"roots": [{"uri": folder.as_uri()}]}

    client.call_answering("own_list_allowed_directories", {}, lambda _: roots(folders[0]))
    eventually(lambda: str(folders[0]) in client.text("own_list_allowed_directories"))
    client.notify("notifications/roots/list_changed")
    client.send({"jsonrpc": "2.0", "id": client.expect("roots/list")["id"], "result": roots(folders[1])})
    eventually(lambda: str(folders[1]) in client.text("own_list_allowed_directories"))

    other = gateway.connect(capabilities=ALL_CAPABILITIES)
    other.call_answering("own_list_allowed_directories", {}, lambda _: roots(folders[0]))
    eventually(lambda: str(folders[0]) in other.text("own_list_allowed_directories"))

    shared = client.call_answering("shared_list_allowed_directories", {}, lambda _: pytest.fail("it was asked"))
    assert str(folders[2]) in text_of(shared)


def test_a_server_of_both_eras_has_a_second_process_only_for_a_client_that_needs_it(site):
    folder = str(externals.conformance_server())
    both = {**entry(sys.executable, "-c", "from mcp_everything_server.server import mcp; mcp.run()"), "cwd": folder}
    site.manifest({"auto": both, "pinned": {**both, "protocol": "stateless"}})
    gateway = site.launch()
    asker = gateway.connect(capabilities=ALL_CAPABILITIES)
    for server, eras in (("auto", ["handshake", "stateless"]), ("pinned", ["stateless"])):
        for era in ("handshake", "stateless"):
            gateway.connect(era).text(f"{server}_test_simple_text")
        assert len(gateway.status(server)["pids"]) == 1
        reply = {"action": "accept", "content": {"response": "hi"}}
        assert "accept" in text_of(
            asker.call_answering(f"{server}_test_streaming_elicitation", {}, lambda _, reply=reply: reply)
        )
        assert gateway.status(server)["eras"] == eras
        # A question in the middle of a call is what the second process is for.
        inline = asker.call_answering(f"{server}_test_elicitation", {"message": "?"}, lambda _, reply=reply: reply)
        assert ("action=accept" in text_of(inline)) == (server == "auto")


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
