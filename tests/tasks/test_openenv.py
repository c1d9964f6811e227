"""`tasks serve`: OpenEnv's protocol, with its own clients and over a bare WebSocket."""

import contextlib
import json
import os
import socket

import httpx2
import pytest
from wsproto import ConnectionType, WSConnection, events

from benchmarks.episodes.openenv import TASKS, run_clients
from tests.support import externals
from tests.support.episodes import command, folders_of_workspaces
from tests.support.records import admin
from tests.support.sandboxes import BUILTINS
from tests.support.site import TOOLSCORE, eventually, with_limits
from tests.support.wire import PATIENCE

SECRET = "only-the-check-knows"
POOL = [
    {"id": "say", "task": "Say it.", "checks": [{"type": "equals", "value": SECRET}]},
    {"id": "touch", "task": "Make f.", "allow": ["shell_run"], "checks": [{"type": "file_exists", "path": "f"}]},
    {"id": "broken", "task": "Wait.", "checks": [command(f"echo {SECRET}; exit 9", errorStatus=9)]},
    {"id": "unbuildable", "task": "Wait.", "setup": ["false"], "checks": [command("true")]},
]


class Refused(Exception):
    pass


class Session(contextlib.closing):
    """A bare WebSocket, which can be dropped at any moment."""

    def __init__(self, url, host=None, query="", **headers):
        address = httpx2.URL(url)
        super().__init__(socket.create_connection((address.host, address.port), PATIENCE))
        self.protocol, self.heard = WSConnection(ConnectionType.CLIENT), ""
        self.emit(events.Request(host or address.host, f"/ws{query}", extra_headers=list(headers.items())))
        if not isinstance(self.next_event(), events.AcceptConnection):
            self.thing.close()
            raise Refused

    def __enter__(self):
        return self

    def emit(self, event):
        self.thing.sendall(self.protocol.send(event))

    def next_event(self):
        while isinstance(event := next(self.protocol.events(), None), events.Ping | None):
            if event is None:
                self.protocol.receive_data(self.thing.recv(2**16) or None)
        return event

    def say(self, text):
        self.emit(events.TextMessage(text))
        reply = ""
        while not (event := self.next_event()).message_finished:
            reply += event.data
        self.heard += reply + event.data
        return json.loads(reply + event.data)["data"]

    def ask(self, kind, /, **data):
        return self.say(json.dumps({"type": kind, "data": data}))

    def call(self, tool, **arguments):
        return self.ask("step", type="call_tool", tool_name=tool, arguments=arguments)


def serve(site, tasks, *options, env=None, program=TOOLSCORE):
    pool = site.write("pool.jsonl", "\n".join(map(json.dumps, tasks)))
    server = site.start([*program, "tasks", "serve", pool, "--port", "0", *options], env)
    server.url = server.says(r"clients at (\S+)\n")[1]
    return server


@pytest.fixture(scope="module")
def gateway(shared_site):
    externals.bubblewrap()
    shared_site.manifest(BUILTINS, sandbox={"spares": 0})
    return shared_site.launch()


@pytest.fixture(scope="module")
def server(shared_site, gateway):
    server = serve(shared_site, POOL, "--max-steps", "3")
    yield server
    assert server.stop() == 0
    assert "Traceback" not in server.output


def open_episodes(site):
    return [name for name in folders_of_workspaces(site.home) if not name.startswith((".start", "%2Estart"))]


@pytest.mark.slow
def test_openenvs_own_clients_complete_episodes_and_its_validator_passes(site, shared_site, gateway):
    server = serve(site, TASKS, env={"TOOLSCORE_URL": gateway.url})
    assert sum(run_clients(server.url, episodes=8, at_once=4)["episodes"].values()) == 8
    assert open_episodes(shared_site) == []
    validator = [externals.openenv() / "openenv", "validate", "--json", "--url", server.url, "--timeout", PATIENCE]
    assert json.loads(externals.run(*validator, env=os.environ | externals.NO_TELEMETRY))["passed"]


def test_reset_chooses_a_task_by_id_by_seed_or_in_turn_and_ends_the_earlier_episode(server, shared_site):
    with Session(server.url) as session:
        choices = [{}, {"seed": 6}, {}, {"task_id": "say", "seed": 1, "episode_id": "mine"}]
        chosen = [session.ask("reset", **each)["observation"]["task_id"] for each in choices]
        assert chosen == ["say", "broken", "touch", "say"]
        assert 'Did you mean "touch"' in session.ask("reset", task_id="tuch")["message"]
        state = session.ask("state")
        assert (state["episode_id"], open_episodes(shared_site)) == ("mine", [state["run"]])


def test_finishing_gives_the_reward_and_nothing_of_the_checks(server, gateway):
    with Session(server.url) as session:
        session.ask("reset", task_id="say")
        end = session.call("finish", answer="A guess.")
        assert (end["done"], end["reward"]) == (True, 0)
        assert session.call("finish", answer=SECRET)["reward"] == 0
        assert "has ended" in session.call("shell_run", command="true")["message"]
        session.ask("reset", task_id="say")
        assert session.ask("step", type="finish", answer=SECRET)["reward"] == 1
        assert admin(gateway, "runs", pattern=session.ask("state")["run"])[0]["metadata"]["reward"] == 1
        assert SECRET not in session.heard


def test_the_messages_that_a_loop_hands_in_are_exported(server, gateway):
    messages = [{"role": "user", "content": "Say it."}, {"role": "assistant", "content": "No."}]
    with Session(server.url) as session:
        session.ask("reset", task_id="say")
        assert "role" in session.ask("step", type="finish", messages=[{"content": "?"}])["message"]
        assert session.ask("step", type="finish", messages=messages)["done"]
        exported = admin(gateway, f"runs/{session.ask('state')['run']}", format="chat")
    assert (exported["messages"], exported["tools"][-1]["function"]["name"]) == (messages, "finish")


def test_the_step_limit_judges_what_was_done_and_a_wrong_call_is_a_step(server):
    with Session(server.url) as session:
        session.ask("reset", task_id="touch")
        tools = session.ask("step", type="list_tools")["observation"]["tools"]
        assert [each["name"] for each in tools] == ["shell_run", "finish"]
        assert session.call("nothing")["observation"]["error"]["error_type"] == "tool_not_found"
        failed = session.call("shell_run", wrong=1)
        assert (failed["observation"]["result"]["isError"], failed["done"], failed["reward"]) == (True, False, None)
        last = session.call("shell_run", command="touch f")
        assert (last["done"], last["reward"], last["metadata"]) == (True, 1, {"truncated": True})


def test_a_failure_of_the_machinery_is_an_error_and_no_reward(server):
    with Session(server.url) as session:
        session.ask("reset", task_id="broken")
        assert session.call("finish")["code"] == "EXECUTION_ERROR"
        assert (session.ask("state")["reward"], SECRET in session.heard) == (None, False)
        server.says(SECRET)
        assert "set-up command `false` failed" in session.ask("reset", task_id="unbuildable")["message"]
        assert "Call reset first" in session.call("finish")["message"]


def test_a_dropped_connection_ends_its_episode_in_the_middle_of_a_step(server, shared_site):
    with Session(server.url) as session:
        session.ask("reset", task_id="touch")
        arguments = {"command": "touch began; sleep 600", "timeout": 600}
        step = {"type": "step", "data": {"type": "call_tool", "tool_name": "shell_run", "arguments": arguments}}
        session.emit(events.TextMessage(json.dumps(step)))
        eventually(lambda: list(shared_site.home.glob("workspaces/default/*/files/began")))
    eventually(lambda: open_episodes(shared_site) == [])


def test_bad_messages_are_explained_and_the_session_goes_on(server):
    with Session(server.url, query="?session_id=one") as session:
        assert [session.say(text)["code"] for text in ("{", "[]", "{}")] == ["INVALID_JSON"] * 2 + ["UNKNOWN_TYPE"]
        assert "and not task" in session.ask("reset", task="say")["message"]
        assert session.ask("step", type="dance")["code"] == "VALIDATION_ERROR"
        assert session.ask("mcp", method="initialize", id=1)["error"]["code"] == -32601
        with pytest.raises(Refused):
            Session(server.url, query="?session_id=one")
        assert session.ask("state")["step_count"] == 0


def test_other_sites_and_host_names_are_refused(server):
    for wrong in ({"origin": "https://example.com"}, {"host": "example.com"}):
        assert httpx2.post(f"{server.url}/mcp", headers=wrong, trust_env=False).status_code == 403
        with pytest.raises(Refused):
            Session(server.url, **wrong)


def test_with_no_gateway_running_it_runs_one_and_stopping_it_ends_the_episodes(site):
    site.manifest(BUILTINS, sandbox={"spares": 0})
    server = serve(site, POOL, env={"TOOLSCORE_OPENENV_KEY": "open"})
    assert "TOOLSCORE_OPENENV_KEY" in site.run("tasks", "serve", "pool.jsonl", "--host", "0.0.0.0", status=2).stderr
    statuses = [httpx2.get(server.url + path, trust_env=False).status_code for path in ("/health", "/metadata")]
    assert statuses == [200, 401]
    with pytest.raises(Refused):
        Session(server.url, authorization="Bearer wrong")
    with Session(server.url, authorization="Bearer open") as session:
        session.ask("reset", task_id="touch")
        assert session.call("shell_run", command="echo hi")["observation"]["result"]["data"].startswith("hi\n")
        assert len(open_episodes(site)) == 1
        assert server.stop() == 0
    assert (open_episodes(site), "Traceback" in server.output) == ([], False)


def test_a_client_that_stops_reading_loses_its_connection_and_its_episode(site, shared_site, gateway):
    impatient = with_limits({"WEBSOCKET_STALL_SECONDS": 0.5})
    server = serve(site, POOL, env={"TOOLSCORE_URL": gateway.url}, program=impatient)
    with Session(server.url) as session:
        session.ask("reset", task_id="say")
        assert open_episodes(shared_site)
        # The answer repeats the request's id, and is larger than the system's buffers.
        session.emit(events.TextMessage(json.dumps({"type": "mcp", "data": {"id": "x" * 24_000_000}})))
        server.says("had stopped reading")
        eventually(lambda: not open_episodes(shared_site))
