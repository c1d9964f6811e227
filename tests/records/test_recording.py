"""Every call is recorded, off the call path, without secrets, and can be listed and exported."""

import contextlib
import itertools
import json
import resource

import psutil
import pytest
import sqlalchemy

from tests.support.records import Lab, admin, bearer, lines_of
from tests.support.site import ADMIN_TOKEN, ALLOW_ALL, KEY, TOOLSCORE, eventually, puppet
from tests.support.wire import RpcFailure

pytestmark = pytest.mark.stores


def stored_calls(site):
    """Without asking a gateway to store any."""
    return site.sql("SELECT count(*) FROM calls")


@contextlib.contextmanager
def locked(site):
    with site.database() as connection:
        connection.exec_driver_sql(
            "BEGIN EXCLUSIVE" if connection.dialect.name == "sqlite" else "LOCK TABLE calls IN SHARE MODE"
        )
        yield


def slow_down_payloads(site, steps, when="true"):
    counting = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {steps}) SELECT i FROM n"
    site.sql(f"CREATE TRIGGER slow AFTER INSERT ON payloads WHEN {when} BEGIN SELECT count(*) FROM ({counting}); END")


def everything_stored(site):
    with site.database() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        rows = [connection.exec_driver_sql(f"SELECT * FROM {each}").all() for each in tables]
    return repr([*map(tuple, itertools.chain(*rows))]).encode() + b"".join(
        path.read_bytes() for path in [*site.home.glob("toolscore.db*"), *site.home.glob("payloads/*")]
    )


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.manifest(
        {"p": puppet("--journal", shared_site.journal()), "lab": Lab(shared_site, "lab").entry}, agents=ALLOW_ALL
    )
    return shared_site.launch()


def test_a_record_says_who_called_what_with_which_result_and_when(gateway):
    client = gateway.connect(route="/mcp/lab?workspace=desk&run=first", key=gateway.site.new_agent("ann"))
    answer = client.call("pay", amount="5")
    (call,) = gateway.site.json("calls", "--run", "first")
    wanted = {"agent": "ann", "workspace": "desk", "run": "first", "server": "lab", "tool": "lab_pay", "route": "lab"}
    assert call.items() >= {**wanted, "outcome": "ok", "arguments": {"amount": "5"}, "parent": None}.items()
    assert call["result"]["content"] == answer["content"]
    assert 0 < call["durationMs"] < 60_000
    assert call["startedAt"].endswith("Z")


def test_each_way_that_a_call_can_end_has_its_outcome(gateway):
    client = gateway.connect(route="/mcp?run=endings")
    client.call("lab_forecast", city="Oslo")
    client.call("lab_forecast")
    client.call("lab_forecast", city="Atlantis")
    client.call("lab_forecast", city="Poison")
    for tool, arguments in (("nothing\x1b[2J", {}), ("p_fail", {"error": {"code": -1, "message": "No\nway"}})):
        with pytest.raises(RpcFailure):
            client.call(tool, **arguments)
    client.call("p_die")
    held = client.start_call("p_hold")
    gateway.site.journal().await_call("hold")
    client.cancel(held)
    calls = eventually(lambda: len(found := admin(gateway, "calls", run="endings")) == 8 and found)
    assert [each["outcome"] for each in calls] == [
        *(
            "ok",
            "bad_arguments",
            "caller_error",
            "tool_error",
            "unknown_tool",
            "tool_error",
            "server_fault",
            "cancelled",
        )
    ]
    assert calls[3]["error"].startswith("forecast failed: RuntimeError: cannot parse (")
    assert calls[5]["protocolError"] == {"code": -1, "message": "No\nway"}
    assert "_meta" not in calls[2]["result"]
    assert "\x1b" not in gateway.site.run("calls", "--run", "endings").stdout


@pytest.mark.slow
def test_calls_are_filtered_and_followed(gateway):
    site, client = gateway.site, gateway.connect(route="/mcp?run=sieve-[1]&workspace=sieve")
    client.call("p_echo", n=1)
    client.call("lab_forecast", city="Poison")
    client.call("p_echo", n=2)

    def listed(*flags):
        return [each["arguments"] for each in site.json("calls", "--workspace", "sieve", *flags)]

    assert listed("--tool", "p_*", "--run", "sieve-[*", "--since", "1h") == [{"n": 1}, {"n": 2}]
    assert listed("--failed") == listed("--outcome", "tool_error") == listed("--server", "lab") == [{"city": "Poison"}]
    assert listed("-n", 1, "-c", "mcp_servers.json") == [{"n": 2}]
    assert listed("--agent", "ann") == listed("--since", "2999-01-01") == listed("-c", "other.json") == []
    assert 'Did you mean "tool_error"' in site.run("calls", "--outcome", "toolerror", status=2).stderr
    assert "10m" in site.run("calls", "--since", "lately", status=2).stderr
    following = site.start([*TOOLSCORE, "calls", "--follow", "--json", "--workspace", "sieve", "--tool", "p_echo"])
    following.says('"n": 2')
    client.call("lab_ticket")
    client.call("p_echo", n=3)
    following.says('"n": 3.*\n')
    assert [each["arguments"]["n"] for each in lines_of(following.output)] == [1, 2, 3]


def test_an_export_has_the_tools_the_metadata_and_the_very_latest_call_whole(gateway):
    client, site = gateway.connect(route="/mcp?run=whole"), gateway.site
    gateway.http.put("/api/v1/runs/whole", json={"prompt": "Go", "draft": 1}, headers=bearer())
    client.call("p_big", size=3_000_000)
    odd = '{\t"content": [], "exact": 1.10, "huge": 123456789012345678901234567890, "text": "a\u2028b"}'
    client.call("p_verbatim", result=odd)
    gateway.http.put("/api/v1/runs/whole", json={"reward": 0.5, "draft": None}, headers=bearer())
    client.call("p_echo", last=True)
    text = gateway.http.get("/api/v1/runs/whole", headers=bearer()).text
    run, big, _, last = map(json.loads, text.splitlines())
    assert (run["version"], run["calls"], run["trimmed"]) == (1, 3, 0)
    assert run["metadata"] == {"prompt": "Go", "reward": 0.5}
    assert {each["name"] for each in run["tools"]} == set(client.tools())
    assert run["instructions"] == {"p": "Be kind to puppet."}
    assert big["result"]["content"][0]["text"] == "x" * 3_000_000
    assert '"exact":1.10,"huge":123456789012345678901234567890' in text
    assert last["arguments"] == {"last": True}
    assert site.run("export", "whole").stdout == text
    assert (
        site.run("export", "whole", env={"TOOLSCORE_URL": gateway.url, "TOOLSCORE_HOME": site.user_home}).stdout == text
    )
    assert site.sql("SELECT max(length(result)) FROM calls") < 10_000


def test_a_pattern_exports_many_runs_and_chat_gives_messages_for_training(gateway):
    site = gateway.site
    gateway.connect(route="/mcp/lab?run=chat-2").call("forecast", city="Rome")
    client = gateway.connect(route="/mcp?run=chat-1")
    gateway.http.put("/api/v1/runs/chat-1", json={"prompt": "Pay", "answer": "Done", "reward": 1}, headers=bearer())
    slow = client.start_call("p_block", until=str(site.folder / "go"))
    site.journal().await_call("block")
    client.call("lab_pay", amount=1)
    site.write("go", "")
    client.result_of(slow)
    client.call("lab_pay", amount=2)
    assert "2 runs, 4 calls" in site.run("export", "chat-*", "-o", "runs.jsonl").stderr
    assert [each["label"] for each in site.json("runs", "chat-?")] == ["chat-2", "chat-1"]
    routed, chat = lines_of(site.run("export", "chat-*", "--format", "chat").stdout)
    roles = [(each["role"], len(each.get("tool_calls", ()))) for each in chat["messages"]]
    assert roles == [
        ("user", 0),
        ("assistant", 2),
        ("tool", 0),
        ("tool", 0),
        ("assistant", 1),
        ("tool", 0),
        ("assistant", 0),
    ]
    (asked,), answered = chat["messages"][4]["tool_calls"], chat["messages"][5]
    assert asked["function"] == {"name": "lab_pay", "arguments": '{"amount":2}'}
    assert (answered["tool_call_id"], answered["content"], chat["metadata"]["reward"]) == (asked["id"], "paid 2", 1)
    assert [each["function"]["name"] for each in routed["tools"]] == ["forecast", "pay", "ticket"]
    assert routed["messages"][0]["tool_calls"][0]["function"]["name"] == "forecast"
    assert 'Did you mean "chat-' in site.run("export", "chat-3", "-o", "runs.jsonl", status=1).stderr
    assert len(lines_of((site.folder / "runs.jsonl").read_text())) == 6


def test_an_agent_reaches_only_its_own_runs_and_no_management_route(gateway):
    key = gateway.site.new_agent("bob")
    gateway.connect(route="/mcp?run=private").call("p_echo", mine=True)
    assert gateway.http.get("/api/v1/runs/private", headers=bearer(key)).status_code == 404
    assert "private" not in gateway.http.get("/api/v1/runs/privat", headers=bearer(key)).text
    gateway.http.put("/api/v1/runs/private", json={"reward": 0}, headers=bearer(key))
    assert lines_of(gateway.http.get("/api/v1/runs/private", headers=bearer()).text)[0]["metadata"] == {}
    assert [each["calls"] for each in gateway.http.get("/api/v1/runs", headers=bearer(key)).json()] == [0]
    for route in ("calls", "scores", "runs", "runs/private"):
        assert gateway.http.get(f"/api/v1/admin/{route}", headers=bearer()).status_code == 401
    for body, status in ((b"[1]", 400), (b"{", 400), (b'{"a": "%b"}' % (b"x" * 2**20), 413)):
        assert gateway.http.put("/api/v1/runs/private", content=body, headers=bearer()).status_code == status


@pytest.mark.slow
def test_secrets_and_keys_are_removed_before_anything_is_stored(site):
    secret, agents_key = 'p@ss/w"ord<é>', site.new_agent("ann")
    site.run("secrets", "set", "db", input=secret.encode())
    site.manifest({"p": puppet(env={"DSN": "${secret:db}", "API_TOKEN": "literal-token", "PIN_SECRET": "48151623"})})
    gateway = site.launch()
    client = gateway.connect(route="/mcp?run=leaky")
    assert client.value("p_whoami")["env"]["DSN"] == secret
    client.call("p_echo", keys=[KEY, ADMIN_TOKEN, f"a\n{agents_key}"], **{"literal-token": 48151623, "big": "y" * 9000})
    escaped = r'{"isError": true, "content": [{"type": "text", "text": "p@ss\/w\"ord\u003c\u00e9\u003e!"}]}'
    client.call("p_verbatim", result=escaped.replace("p@ss", r"p\u0040ss"))
    gateway.http.put("/api/v1/runs/leaky", json={"prompt": f"Use {secret}"}, headers=bearer())
    run, whoami, echo, failure = lines_of(site.run("export", "leaky").stdout)
    assert json.loads(whoami["result"]["content"][0]["text"])["env"]["DSN"] == "[secret]"
    assert (
        echo["arguments"].items() >= {"keys": ["[secret]", "[secret]", "a\n[secret]"], "[secret]": "[secret]"}.items()
    )
    assert (failure["error"], run["metadata"]) == ("[secret]!", {"prompt": "Use [secret]"})
    gateway.stop()
    for sign in ("p@ss", "literal-token", "48151623", KEY, ADMIN_TOKEN, agents_key):
        assert sign.encode() not in everything_stored(site)


def test_without_payloads_only_the_facts_are_kept(site):
    site.manifest({"p": puppet(maxResultChars=300)}, records={"payloads": False})
    gateway = site.launch()
    client = gateway.connect(route="/mcp?run=bare")
    client.call("p_echo", word="confidential" * 100)
    client.call("p_verbatim", result='{"isError": true, "content": [{"type": "text", "text": "confidential"}]}')
    site.run("export", "bare", "-o", "run.jsonl")
    calls = site.json("calls")
    assert [each["outcome"] for each in calls] == ["ok", "tool_error"]
    assert not any(each.keys() & {"arguments", "result"} or each["error"] for each in calls)
    assert "without payloads" in site.run("export", "bare", "--format", "chat", status=1).stderr
    assert '"payloads": false' in site.run("launch", "--replay", "run.jsonl", status=2).stderr
    gateway.stop()
    assert b"confidential" not in everything_stored(site)


@pytest.mark.slow
def test_a_clean_stop_loses_nothing_and_a_kill_nothing_that_was_stored_unasked(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    client = gateway.connect("stateless")
    for request in [client.start_call("p_echo", n=n) for n in range(100)]:
        client.result_of(request)
    gateway.stop()
    assert stored_calls(site) == 100
    gateway = site.launch()
    gateway.connect().call("p_echo")
    eventually(lambda: stored_calls(site) == 101)
    gateway.process.kill()
    gateway.process.wait()
    site.run("call", "p_echo")
    assert [each["calls"] for each in site.json("runs")] == [102]  # and the workspace's run went on


@pytest.mark.slow
def test_a_locked_store_is_reported_while_calls_go_on_and_nothing_is_lost_even_at_a_stop(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    client = gateway.connect(route="/mcp?run=held")
    with locked(site):
        client.call("p_echo", n=1)
        gateway.says("records wait in memory.*locked")
        assert client.value("p_echo", n=2) == {"n": 2}
        assert "2 calls wait in memory" in site.run("status").stderr
        assert gateway.http.get("/api/v1/runs/held", headers=bearer()).status_code == 503
    gateway.says("recorded again; none was lost")
    with locked(site):
        client.call("p_echo", n=3)
        assert "may lack the latest" in site.run("export", "held", status=1).stderr
        assert gateway.stop() == 0
        gateway.says("the next launch stores them")
    assert [each["arguments"]["n"] for each in site.json("calls")] == [1, 2, 3]
    assert site.json("scores")[0]["calls"] == 3


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_full_disk_is_reported_while_calls_go_on_and_the_backlog_is_bounded(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    client, process = gateway.connect(), psutil.Process(gateway.process.pid)
    client.call("p_echo")
    eventually(lambda: stored_calls(site) == 1)
    process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    for _ in range(3):
        assert len(client.text("p_big", size=45 * 2**20)) == 45 * 2**20
    gateway.says("(?s)records wait in memory.*Check the disk.*oldest are dropped")
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    gateway.says("recorded again; 1 call could not be kept")
    assert stored_calls(site) == 3
    assert "1 call were dropped" in site.run("status").stderr


@pytest.mark.slow
@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("large", ["result", "arguments of an unknown tool"])
def test_large_calls_do_not_outrun_a_slow_store(site, large):
    site.manifest({"p": puppet()})
    client, size = site.launch().connect(), 9 * 2**20  # two fill a batch
    slow_down_payloads(site, steps=2_000_000)
    for answered in range(1, 11):
        if large == "result":
            client.call("p_big", size=size)
        else:
            with pytest.raises(RpcFailure):
                client.call("p_absent", text="x" * size)
        assert answered - stored_calls(site) <= 4  # the batch that is being stored, and the next
    eventually(lambda: stored_calls(site) == 10)


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_an_agent_does_not_wait_for_the_store_to_take_anothers_payloads(site):
    site.manifest({"p": puppet()}, agents=ALLOW_ALL)
    gateway = site.launch()
    heavy, light = gateway.connect(), gateway.connect(key=site.new_agent("light"))
    light.call("p_big", size=1)
    eventually(lambda: stored_calls(site) == 1)
    slow_down_payloads(site, steps=20_000_000, when="(SELECT count(*) FROM payloads) = 1")
    for _ in range(2):  # the batch that is being stored, and a full one behind it
        heavy.call("p_big", size=17 * 2**20)
    assert light.text("p_big", size=1)
    assert stored_calls(site) == 1
    heavy.call("p_big", size=1)
    assert stored_calls(site) > 1


@pytest.mark.slow
def test_retention_trims_the_oldest_by_size_and_by_age_and_only_its_own_manifests(site):
    site.write("other.json", {"mcpServers": {"p": puppet()}})
    site.run("call", "p_big", "size=600000", "--run", "kept", "-c", "other.json")
    site.manifest({"p": puppet()}, records={"maxSizeMb": 1})
    gateway = site.launch()
    client = gateway.connect(route="/mcp?run=long")
    for n in range(5):
        client.call("p_big", size=300_000 + n)
    eventually(lambda: ("long", 2) in [(each["label"], each["trimmed"]) for each in site.json("runs")])
    exported = site.run("export", "long")
    run, *calls = lines_of(exported.stdout)
    assert (run["trimmed"], [each["arguments"]["size"] for each in calls]) == (2, [300_002, 300_003, 300_004])
    assert 'removed the first 2 calls of the run "long"' in exported.stderr
    gateway.stop()
    site.manifest({"p": puppet()}, records={"maxAgeDays": 1e-9})
    site.launch()
    eventually(lambda: stored_calls(site) == 1)
    assert [(each["label"], each["calls"], each["trimmed"]) for each in site.json("runs")] == [
        *(("kept", 1, 0), ("long", 0, 5))
    ]
    assert lines_of(site.run("export", "kept").stdout)[0]["tools"]


def test_credentials_are_known_by_their_place_and_plain_settings_are_left_alone(site):
    hidden = ["hunter2hunter2", "ghp_" + "a" * 36, "flag-secret", "query-secret", "it's\"w\u00f6rd"]
    env = {"DATABASE_URL": f"postgres://app:{hidden[0]}@db/x", "GH": hidden[1], "API": f"http://a/?api_key={hidden[3]}"}
    env |= {
        "PW": "${secret:pw}",
        "MAX_TOKENS": "100000",
        "SORT_KEY": "created_at",
        "DB": "postgres://postgres:postgres@db",
    }
    site.run("secrets", "set", "pw", hidden[4])
    site.manifest({"p": puppet(env=env), "other": {"command": "x", "args": ["--api-key", hidden[2]]}})
    plain = [100000, "order by created_at", "postgres"]
    nested = [json.dumps(json.dumps(hidden[4])), repr(hidden[4])]
    site.run("call", "p_echo", json.dumps({"hidden": hidden, "nested": nested, "plain": plain}))
    stored = site.json("calls")[-1]["arguments"]
    assert (stored["hidden"], stored["plain"]) == (["[secret]"] * 5, plain)
    assert ["[secret]" in each for each in stored["nested"]] == [True, True]
