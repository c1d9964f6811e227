"""Edits to the manifest while the gateway runs."""

import pytest

from tests.support.site import eventually, is_alive, puppet
from tests.support.wire import text_of

CHANGED = "notifications/tools/list_changed"


@pytest.mark.parametrize("era", ["handshake", "stateless"])
def test_only_changed_servers_restart_and_clients_hear_of_it(site, era):
    site.manifest({"same": puppet(), "tuned": puppet(), "changed": puppet(), "gone": puppet()})
    gateway = site.launch()
    gateway.says("Serving")
    clients = [gateway.connect(era), site.stdio(era=era).open()]
    for client in clients:
        client.listen()
    before = {name: client.value(f"{name}_whoami")["pid"] for name in ("same", "tuned", "changed", "gone")}

    site.manifest({"same": puppet(), "tuned": puppet(timeout=9), "changed": puppet(env={"A": "1"}), "new": puppet()})
    for client in clients:
        client.expect(CHANGED)
    assert {name.partition("_")[0] for name in client.tools()} == {"same", "tuned", "changed", "new"}
    assert client.value("same_whoami")["pid"] == before["same"]
    assert client.value("tuned_whoami")["pid"] == before["tuned"]
    assert client.value("changed_whoami")["env"]["A"] == "1"
    eventually(lambda: not is_alive(before["changed"]) and not is_alive(before["gone"]))


@pytest.mark.parametrize("edit", [{}, {"p": puppet(env={"A": "1"})}], ids=["removed", "changed"])
def test_a_running_call_finishes_on_the_old_process(site, edit):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal)})
    gateway = site.launch()
    client = gateway.connect()
    running = client.start_call("p_block", until="go")
    journal.await_call("block")
    site.manifest(edit)
    gateway.says("Reloaded")
    if edit:
        assert client.value("p_whoami")["env"]["A"] == "1"
    site.write("go", "")
    pid = int(text_of(client.result_of(running)))
    assert pid == journal.events("started")[0]["pid"]
    eventually(lambda: not is_alive(pid))


def test_a_broken_edit_leaves_the_last_good_state_serving(site):
    path = site.manifest({"p": puppet()})
    gateway = site.launch()
    client = gateway.connect()
    pid = client.value("p_whoami")["pid"]

    site.write("mcp_servers.json", '{"mcpServers": {\n"p": {"comand": "x"}}}')
    gateway.says(r'(?s)not applied.*mcp_servers.json:2: .*Did you mean "command"')
    assert "mcp_servers.json:2" in site.run("status").stderr
    path.unlink()
    gateway.says("no such file")
    assert client.value("p_whoami")["pid"] == pid

    site.manifest({"p": puppet(), "q": puppet()})
    gateway.says("Reloaded: q added")
    assert client.value("p_whoami")["pid"] == pid
    assert site.run("status").stderr == ""


def test_a_gateway_launched_without_a_manifest_takes_up_the_first_one_made(site):
    gateway = site.launch()
    assert "-c" not in gateway.says("launch --stdio.*")[0]
    client = gateway.connect()
    site.run("add", "p", "--", puppet()["command"], *puppet()["args"])
    client.expect(CHANGED)
    assert site.json("status")[-1]["pids"] == [client.value("p_whoami")["pid"]]


def test_an_env_file_and_a_linked_manifest_are_watched_too(site):
    site.write(".env", "A=1")
    target = site.write("elsewhere/real.json", {"mcpServers": {"p": puppet(envFile=".env")}})
    (site.folder / "mcp_servers.json").symlink_to(target)
    client = site.launch().connect()
    assert client.value("p_whoami")["env"]["A"] == "1"
    site.write(".env", "A=2")
    eventually(lambda: client.value("p_whoami")["env"]["A"] == "2")
    site.run("remove", "p")
    eventually(lambda: not client.tools())
    assert (site.folder / "mcp_servers.json").is_symlink()


def test_an_edit_during_a_start_leaves_one_process(site):
    kept, replaced = site.journal("kept"), site.journal("replaced")
    servers = {
        "kept": puppet("--journal", kept, "--wait-for", "go"),
        "replaced": puppet("--journal", replaced, "--wait-for", "never"),
    }
    site.manifest(servers)
    gateway = site.launch()
    eventually(lambda: kept.starts and replaced.starts)
    site.manifest({**servers, "replaced": puppet("--journal", replaced)})
    gateway.says("Reloaded")
    site.write("go", "")
    client = gateway.connect()
    assert client.value("kept_echo") == client.value("replaced_echo") == {}
    assert (kept.starts, replaced.starts) == (1, 2)
    assert not is_alive(replaced.events("started")[0]["pid"])
