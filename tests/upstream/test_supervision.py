"""Starting, stopping and restarting servers, with children that misbehave on request."""

import itertools
import signal

import psutil
import pytest

from tests.support.site import eventually, is_alive, puppet
from tests.support.wire import RpcFailure, text_of
from toolscore.upstream.supervision import restart_policy

pytestmark = pytest.mark.slow


def test_servers_start_side_by_side(site):
    # Neither goes on until the other has started.
    first, second = site.journal("first"), site.journal("second")
    site.manifest(
        {"a": puppet("--journal", first, "--wait-for", second), "b": puppet("--journal", second, "--wait-for", first)}
    )
    assert {"a_echo", "b_echo"} < site.launch().connect().tools().keys()


def test_with_a_lock_nothing_starts_until_it_is_called_and_then_once(site):
    used, unused = site.journal("used"), site.journal("unused")
    site.manifest({"a": puppet("--journal", used), "b": puppet("--journal", unused)})
    site.run("sync")
    gateway = site.launch(env={"TOOLSCORE_HOME": site.folder / "a new home"})
    client = gateway.connect()
    assert {"a_echo", "b_echo"} < client.tools().keys()
    assert len(client.request("prompts/list")["prompts"]) == 4
    assert (used.starts, unused.starts) == (1, 1)  # for the sync

    calls = [client.start_call("a_whoami") for _ in range(20)]
    assert len({text_of(client.result_of(call)) for call in calls}) == 1
    assert (used.starts, unused.starts) == (2, 1)


def test_without_a_lock_the_home_remembers_and_refreshes_itself(site):
    journal, tools = site.journal(), site.write("tools.json", [{"name": "old", "inputSchema": {"type": "object"}}])
    site.manifest({"p": puppet("--journal", journal, "--tools", tools)})
    site.run("tools")
    site.write("tools.json", [{"name": name, "inputSchema": {"type": "object"}} for name in ("old", "new")])
    client = site.launch().connect()
    assert list(client.tools()) == ["p_old"]
    assert journal.starts == 1
    client.call("p_old")
    client.expect("notifications/tools/list_changed")
    assert list(client.tools()) == ["p_old", "p_new"]


def test_an_idle_server_stops_but_not_during_a_call(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal, idleTimeout=0.2), "clock": puppet(idleTimeout=0.6)})
    gateway = site.launch()
    client = gateway.connect()
    running = client.start_call("p_block", until="go")
    journal.await_call("block")
    client.call("clock_echo")
    gateway.await_state("clock", "idle")
    site.write("go", "")
    pid = int(text_of(client.result_of(running)))
    eventually(lambda: not is_alive(pid))
    assert "p_echo" in client.tools()
    assert client.value("p_whoami")["pid"] != pid


def test_an_exit_fails_the_calls_at_once_with_its_status_and_last_words(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal)})
    gateway = site.launch()
    client = gateway.connect()
    descendants = client.value("p_spawn")  # they hold its stderr open
    bystander = client.start_call("p_block", until="never")
    journal.await_call("block")
    for message in (client.failure("p_die", status=3), text_of(client.result_of(bystander))):
        assert "exited with status 3" in message
        assert "the roof is on fire" in message
    assert gateway.await_state("p", "running")["restarts"] == 1
    assert not any(map(is_alive, descendants))
    assert [each["params"]["name"] for each in journal.received("tools/call")] == ["spawn", "block", "die"]


def test_a_crash_loop_backs_off_gives_up_and_says_why(site):
    journal, broken = site.journal(), site.write("broken", "")
    entry = puppet("--journal", journal, "--exit-if", broken, protocol="handshake")
    site.manifest({"bad": entry, "good": puppet()})
    gateway = site.launch()
    client = gateway.connect()
    assert client.value("good_echo") == {}
    error = gateway.await_state("bad", "failed")["error"]
    assert all(words in error for words in ("crash loop", "status 7", "cannot open the database"))
    with pytest.raises(RpcFailure, match="crash loop"):
        client.call("bad_echo")
    times = [event["started"] for event in journal.events("started")]
    assert len(times) == restart_policy.MAX_ATTEMPTS
    assert all(later - earlier >= 0.25 * 2**n for n, (earlier, later) in enumerate(itertools.pairwise(times)))
    assert "crash loop" in site.run("status").stdout
    assert gateway.http.get("/healthz").status_code == gateway.http.get("/readyz").status_code == 200

    broken.unlink()
    (site.folder / "mcp_servers.json").touch()
    client.expect(lambda message: "list_changed" in message.get("method", ""))
    gateway.await_state("bad", "running")
    assert client.value("bad_echo") == {}


def test_a_stable_run_clears_the_count_and_a_remote_server_is_never_given_up():
    local, remote = restart_policy.RestartPolicy(), restart_policy.RestartPolicy(gives_up=False)
    assert [local.after_failure() for _ in range(4)] == [0.25, 0.5, 1, 2]
    assert local.after_failure(ran_for=restart_policy.STABLE_SECONDS) == 0.25
    assert [remote.after_failure() for _ in range(2000)][-1] == restart_policy.MAX_DELAY_SECONDS


def test_a_slow_server_does_not_hold_up_the_others_and_appears_later(site):
    site.manifest({"slow": puppet("--wait-for", "go"), "quick": puppet()})
    gateway = site.launch()
    client = gateway.connect()
    assert client.value("quick_echo") == {}
    assert gateway.http.get("/healthz").status_code == 200
    assert {name.partition("_")[0] for name in client.tools()} == {"quick"}
    assert gateway.http.get("/readyz").status_code == 200
    client.inbox.clear()
    site.write("go", "")
    client.expect("notifications/tools/list_changed")
    assert "slow_echo" in client.tools()


def test_a_server_that_never_answers_is_stopped_after_its_start_timeout(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal, "--wait-for", "never", startTimeout=1)})
    assert "startTimeout" in site.run("tools", status=1).stderr
    assert not any(is_alive(event["pid"]) for event in journal.events("started"))


@pytest.mark.parametrize("reaction", ["silence", "exit", "hang"])
def test_an_old_server_that_cannot_take_the_probe_is_served_and_not_probed_again(site, reaction):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal, "--on-probe", reaction, startTimeout=5)})
    gateway = site.launch()
    gateway.await_state("p", "running")
    assert gateway.connect().value("p_echo") == {}
    gateway.stop()
    site.run("call", "p_echo")
    assert len(journal.received("server/discover")) == 1


def test_a_server_that_is_too_slow_for_the_probe_still_turns_out_stateless(site):
    site.manifest({"p": puppet("--era", "stateless", "--wait-for", "go"), "clock": puppet(idleTimeout=2)})
    gateway = site.launch()
    gateway.connect().call("clock_echo")
    gateway.await_state("clock", "idle")
    site.write("go", "")
    assert gateway.await_state("p", "running")["eras"] == ["stateless"]


def test_a_server_that_never_lists_its_prompts_still_serves_its_tools(site):
    site.manifest({"p": puppet("--ignore", "prompts/list", startTimeout=5)})
    assert site.run("call", "p_echo").stdout == "{}\n"


def test_a_missing_command_is_named_with_the_path_and_the_remedy(site):
    site.write("script.sh", "#!/bin/sh")
    site.manifest(
        {"a": {"command": "npx", "env": {"PATH": "/nowhere"}}, "b": {"command": "./script.sh"}, "c": puppet()}
    )
    done = site.run("tools")
    assert "c_echo" in done.stdout
    assert all(words in done.stderr for words in ('"npx"', "/nowhere", "Install Node.js", "chmod +x"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_no_process_outlives_the_gateway(site, ending):
    site.manifest({"p": puppet("--stubborn")})
    gateway = site.launch()
    family = gateway.connect().value("p_spawn")
    family += [child.pid for child in psutil.Process(gateway.process.pid).children(recursive=True)]
    assert all(map(is_alive, family[:4]))
    gateway.process.send_signal(ending)
    status = gateway.process.wait()
    if ending is signal.SIGKILL:
        eventually(lambda: not any(map(is_alive, family)))
    else:
        assert status == 0
        assert not any(map(is_alive, family))


def test_a_stop_lets_running_calls_finish(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal)})
    gateway = site.launch()
    clients = [gateway.connect(), site.stdio().open()]
    calls = [client.start_call("p_block", until="go") for client in clients]
    journal.await_call("block", 2)
    gateway.process.terminate()
    eventually(lambda: not site.gateway_pids())
    site.write("go", "")
    assert not any(client.result_of(call).get("isError") for client, call in zip(clients, calls, strict=True))
    assert gateway.process.wait() == 0


def test_a_command_gets_its_env_and_the_essentials_and_nothing_else(site):
    site.manifest({"p": puppet(env={"MINE": "1"})})
    essentials = {"LC_ALL": "C.UTF-8", "https_proxy": "http://127.0.0.1:1", "SSL_CERT_FILE": "/certs.pem"}
    private = {"AWS_SECRET_ACCESS_KEY": "x", "TOOLSCORE_SECRET_KEY": "y"}
    environment = site.launch(env=essentials | private).connect().value("p_whoami")["env"]
    assert {
        **essentials,
        "MINE": "1",
        "HOME": site.env["HOME"],
        "PATH": site.env["PATH"],
    }.items() <= environment.items()
    assert not [name for name in environment if name.startswith(("TOOLSCORE", "AWS"))]


def test_floods_and_chatter_go_to_a_bounded_log_and_calls_go_on(site):
    site.manifest({"p": puppet()})
    client = site.launch().connect()
    chatter = 'Listening on stdio \x1b]0;title\x07\n{"not": "rpc"}\n[1, 2]\n\nno line break: '
    assert client.text("p_babble", stderr=20_000_000, stdout=chatter) == "said"
    assert client.text("p_babble", stdout=chatter) == "said"
    log = eventually(lambda: "the last word" in (text := site.run("logs", "p").stdout) and text)
    assert "Listening on stdio \\x1b]0;title\\x07" in log
    assert sum(path.stat().st_size for path in site.home.glob("logs/*/*")) < 4 * 2**20


def test_a_server_that_stops_answering_is_replaced_but_one_that_refuses_ping_is_alive(site):
    frozen, alive = site.journal("frozen"), site.journal("alive")
    site.manifest({"frozen": puppet("--journal", frozen, timeout=3), "alive": puppet("--journal", alive, timeout=3)})
    client = site.launch().connect()
    assert "timed out" in client.failure("alive_block", until="never")
    assert "timed out" in client.failure("frozen_freeze")
    eventually(lambda: not is_alive(frozen.events("started")[0]["pid"]))
    assert client.value("frozen_echo") == client.value("alive_echo") == {}
    assert (frozen.starts, alive.starts, len(alive.received("ping"))) == (2, 1, 1)


def test_a_workspace_scoped_server_has_a_process_for_each_up_to_its_cap(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal, scope="workspace", maxProcesses=2)})
    gateway = site.launch()
    gateway.says("Serving")
    a, b, c = (gateway.connect(route=f"/mcp?workspace={name}") for name in "abc")
    pids = [client.value("p_whoami")["pid"] for client in (a, b, b, c)]
    assert pids[1] == pids[2]
    assert len(set(pids)) == 3
    assert not is_alive(pids[0])  # the longest idle made room

    for client in (b, c):
        client.start_call("p_block", until="go")
    journal.await_call("block", 2)
    assert "maxProcesses" in a.failure("p_echo")
    site.write("go", "")
