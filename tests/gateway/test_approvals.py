"""An `ask` call runs only when a person has approved those exact arguments, and then once."""

import json

import pytest

from tests.support.control import WAYS, add_agent, call_by, in_background, manage, pending
from tests.support.records import admin, bearer
from tests.support.site import KEY, eventually, puppet
from tests.support.wire import ALL_CAPABILITIES, text_of

pytestmark = pytest.mark.stores

ASKING = {"ask": ["p_echo", "p_ask"]}


def sent(site, tool="echo"):
    calls = (each["params"] for each in site.journal().received("tools/call"))
    return [each["arguments"] for each in calls if each["name"] == tool]


def launch(site, agents, **approvals):
    server = puppet("--journal", site.journal(), "--era", "stateless", env={"API_KEY": "hidden-away"})
    site.manifest({"p": server, "human": {"builtin": "human"}}, agents=agents, approvals=approvals)
    return site.launch()


@pytest.fixture(scope="module")
def gateway(shared_site):
    return launch(shared_site, {"default": ASKING, "trusted": {**ASKING, "approveInClient": True}}, wait=60)


@pytest.mark.parametrize("way", WAYS)
def test_a_call_waits_for_its_approval_on_every_way_in(gateway, way):
    call = in_background(call_by, way, gateway, KEY, "p_echo", {"way": way})
    (request,) = pending(gateway)
    assert request.items() >= {"agent": "default", "tool": "p_echo", "arguments": {"way": way}}.items()
    assert {"way": way} not in sent(gateway.site)
    assert manage(gateway, f"approvals/{request['id']}/approve").json()["state"] == "approved"
    assert call.result() == (True, json.dumps({"way": way}))
    assert manage(gateway, f"approvals/{request['id']}/approve").status_code == 409


def test_one_approval_releases_one_of_two_equal_calls_and_a_denial_gives_its_reason(gateway):
    site, client = gateway.site, gateway.connect()
    arguments = {"to": "bob\u202e\u200b\x1b[2J", "sum": 10**25, "key": "hidden-away"}
    calls = [client.start_call("p_echo", **arguments) for _ in range(2)]
    first, second = pending(gateway, 2)
    listing = site.run("approvals", "list").stdout
    assert all(part in listing for part in (first["id"], r'"bob\u202e\u200b\u001b[2J"', str(10**25), "[secret]"))
    site.run("approvals", "approve", first["id"])
    site.run("approvals", "deny", second["id"], "--reason", "Once is enough", env={"TOOLSCORE_URL": gateway.url})
    results = sorted((client.result_of(each) for each in calls), key=lambda result: "isError" in result)
    assert json.loads(text_of(results[0])) == arguments
    assert text_of(results[1]).endswith("They said: Once is enough")
    assert sent(site).count(arguments) == 1
    assert "is denied" in site.run("approvals", "approve", second["id"], status=1).stderr
    assert "approvals list" in site.run("approvals", "deny", "nothing", status=1).stderr
    assert site.json("approvals", "list") == []


def test_a_client_is_asked_only_where_the_policy_allows_it(gateway):
    key = add_agent(gateway, "trusted")
    for era in ("handshake", "stateless"):
        client = gateway.connect(era, key=key, capabilities=ALL_CAPABILITIES)
        for reply, goes in (
            ({"action": "accept", "content": {"approve": True}}, True),
            ({"action": "accept", "content": {"approve": False}}, False),
            ({"action": "decline"}, False),
        ):
            asked, arguments = [], {"era": era, "reply": str(reply)}
            result = client.call_answering("p_echo", arguments, lambda q, a=asked, r=reply: a.append(q) or r)
            assert f'"era": "{era}"' in asked[0]["params"]["message"]
            assert (not result.get("isError"), arguments in sent(gateway.site)) == (goes, goes)
            (entry,) = admin(gateway, "audit", limit=1)
            assert (entry["actor"]["description"], entry["action"] == "approval.approve") == ("trusted (agent)", goes)
    client = gateway.connect(capabilities=ALL_CAPABILITIES)
    call = client.start_call("p_echo", self="approved")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/deny")
    assert (client.result_of(call)["isError"], client.heard("elicitation/create")) == (True, [])


def test_an_approved_call_may_ask_its_own_questions_and_its_state_cannot_be_used_again(gateway):
    client, reply = gateway.connect("stateless", capabilities=ALL_CAPABILITIES), {"action": "accept"}
    call = client.start_call("p_ask")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/approve")
    question = client.result_of(call)
    repeat = {"name": "p_ask", "arguments": {}, "requestState": question["requestState"]}
    repeat["inputResponses"] = dict.fromkeys(question["inputRequests"], reply)
    assert json.loads(text_of(client.request("tools/call", repeat))) == [reply]
    assert "error" in client.answer_to(client.start("tools/call", repeat))
    assert len(sent(gateway.site, "ask")) == 2


def test_a_question_is_answered_by_command_by_route_or_in_the_client(gateway):
    site, client = gateway.site, gateway.connect()
    call = client.start_call("human_ask", question="Which colour?", choices=["red", "sea green"])
    (request,) = pending(gateway)
    assert "- sea green" in site.run("approvals", "list").stdout
    assert "Give an answer" in site.run("approvals", "approve", request["id"], status=2).stderr
    assert manage(gateway, f"approvals/{request['id']}/answer", answer="blue").status_code == 400
    site.run("approvals", "answer", request["id"], "sea", "green")
    assert text_of(client.result_of(call)) == "sea green"
    call = client.start_call("human_ask", question="Why?")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/deny")
    assert "declined" in text_of(client.result_of(call))
    for era in ("handshake", "stateless"):
        asked = gateway.connect(era, capabilities=ALL_CAPABILITIES)
        reply = {"action": "accept", "content": {"answer": "Ada"}}
        assert text_of(asked.call_answering("human_ask", {"question": "Name?"}, lambda _, r=reply: r)) == "Ada"
    assert admin(gateway, "approvals") == []


@pytest.mark.slow
def test_a_client_that_cannot_wait_is_told_so_and_only_its_exact_repeat_goes_through_even_after_a_restart(site):
    gateway = launch(site, {"default": ASKING, "other": ASKING}, wait=0)
    answer = gateway.http.post("/api/v1/tools/p_echo", json={"a": 1, "b": 2}, headers=bearer())
    assert (answer.status_code, "pending" in text_of(answer.json())) == (202, True)
    assert gateway.connect().call("p_echo", b=2, a=1)["_meta"] == answer.json()["_meta"]
    gateway.stop()
    site.run("approvals", "approve", answer.json()["_meta"]["toolscore/pending"])
    gateway = site.launch()
    for route, key, arguments in (
        ("/mcp", KEY, {"a": 1, "b": 3}),
        ("/mcp?workspace=elsewhere", KEY, {"a": 1, "b": 2}),
        ("/mcp", add_agent(gateway, "other"), {"a": 1, "b": 2}),
    ):
        assert "pending" in gateway.connect(route=route, key=key).failure("p_echo", **arguments)
    client = gateway.connect()
    assert client.value("p_echo", a=1, b=2) == {"a": 1, "b": 2}
    assert "pending" in client.failure("p_echo", a=1, b=2)
    assert sent(site) == [{"a": 1, "b": 2}]
    said = [client.failure("p_echo", n=n) for n in range(98)]
    assert ["100 of your requests" in each for each in said[-2:]] == [False, True]


def test_silence_is_refusal(site):
    gateway = launch(site, {"default": ASKING}, timeout=0.5)
    assert "Nobody approved this call in time" in gateway.connect().failure("p_echo")
    (request,) = eventually(
        lambda: [each for each in admin(gateway, "approvals", all=True) if each["state"] == "expired"]
    )
    assert "is expired" in site.run("approvals", "approve", request["id"], status=1).stderr
    gateway.stop()
    assert "refused" in site.run("call", "p_echo", status=1).stderr
    assert sent(site) == []


@pytest.mark.posix("SIGTERM")
def test_a_waiting_call_does_not_outlive_its_permission_its_key_or_the_gateway(site):
    gateway = launch(site, {"default": ASKING, "other": ASKING}, wait=60)
    other = gateway.connect("stateless", key=add_agent(gateway, "other"))
    call = other.start_call("p_echo")
    pending(gateway)
    manage(gateway, "agents/other", "DELETE")
    assert "revoked" in json.dumps(other.answer_to(call))
    client = gateway.connect()
    calls = client.start_call("p_echo"), client.start_call("p_ask")
    request = next(each for each in pending(gateway, 2) if each["tool"] == "p_echo")
    manifest = json.loads((site.folder / "mcp_servers.json").read_text())
    site.write("mcp_servers.json", {**manifest, "agents": {"default": {**ASKING, "deny": "p_echo"}}})
    gateway.says("policies changed")
    manage(gateway, f"approvals/{request['id']}/approve")
    assert "withdrawn" in text_of(client.result_of(calls[0]))
    gateway.stop()
    assert "pending" in text_of(client.result_of(calls[1]))
    assert site.journal().received("tools/call") == []
