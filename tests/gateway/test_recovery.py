"""Retries, the circuit breaker, fallbacks, and what a failure suggests."""

import pytest

from tests.support.records import Lab, admin, score_of
from tests.support.site import ALLOW_ALL, eventually, puppet
from tests.support.wire import RpcFailure, text_of
from toolscore.gateway.middleware.circuit_breaker import Circuit


@pytest.mark.slow
def test_only_what_is_safe_is_retried_and_only_once(site):
    lab = Lab(site, "lab", tools={"forecast": {"timeout": 1}})
    site.manifest({"lab": lab.entry})
    gateway = site.launch()
    client = gateway.connect()
    sent = []
    for mode, tool, arguments in (
        ("crash once", "lab_forecast", {"city": "Oslo"}),
        ("crash once", "lab_pay", {"amount": 1}),
        ("crash", "lab_forecast", {"city": "Oslo"}),
        ("fail", "lab_forecast", {"city": "Oslo"}),
        ("hang", "lab_forecast", {"city": "Oslo"}),
    ):
        lab.make(mode)
        before = lab.calls
        sent.append((bool(client.call(tool, **arguments).get("isError")), lab.calls - before))
    assert sent == [(False, 2), (True, 1), (True, 2), (True, 1), (True, 1)]
    assert [each["attempts"] for each in admin(gateway, "calls")] == [2, 1, 2, 1, 1]


@pytest.mark.slow
def test_a_failing_server_is_rested_for_that_agent_and_that_tool_and_tried_again(site):
    lab = Lab(site, "lab", tools={"pay": {"timeout": 0.2}})
    site.manifest({"lab": lab.entry}, agents=ALLOW_ALL)
    gateway = site.launch()
    client, other = gateway.connect(), gateway.connect(key=site.new_agent("other"))
    client.call("lab_ticket")
    lab.make("hang")
    for _ in range(5):
        assert "timed out" in client.failure("lab_pay", amount=1)
    lab.make("")
    refusal = client.failure("lab_pay", amount=1)
    assert all(part in refusal for part in ("5 calls in a row", "not sent", "Try again in", "timed out"))
    assert lab.calls == 5
    assert other.text("lab_pay", amount=2) == "paid 2"
    assert client.text("lab_forecast", city="Oslo") == "Oslo: sunny"
    assert "circuit is open for default" in gateway.status("lab")["warnings"][0]
    eventually(lambda: not client.call("lab_pay", amount=3).get("isError"))
    assert gateway.status("lab")["warnings"] == []
    assert score_of(gateway, "lab_pay", agent="default").items() >= {"calls": 6, "serverFaults": 5}.items()


def test_a_circuit_lets_one_trial_through_rests_longer_each_time_and_counts_one_crash_once():
    circuit = Circuit()
    for _ in range(20):
        circuit.faulted("t", "exited", began=1, now=2)
    assert circuit.wait_for("t", 2) == 0
    for second in range(3, 7):
        circuit.faulted("t", "exited", began=second, now=second)
    now, rests = 6, []
    for _ in range(6):
        rests.append(circuit.wait_for("t", now))
        now += rests[-1]
        assert (circuit.wait_for("t", now), circuit.wait_for("t", now)) == (0, rests[-1])
        circuit.faulted("t", "exited", began=now, now=now)
    assert rests == [3, 6, 12, 24, 30, 30]


def test_the_gateways_own_limit_counts_against_no_server(site):
    site.manifest({"p": puppet("--journal", site.journal(), scope="workspace", maxProcesses=1)})
    gateway = site.launch()
    gateway.connect(route="/mcp?workspace=busy").start_call("p_hold")
    site.journal().await_call("hold")
    for _ in range(6):
        assert "processes in use" in gateway.connect().failure("p_echo")
    assert score_of(gateway, "p_echo").items() >= {"score": 80, "calls": 0}.items()
    gateway.process.terminate()  # the first of two signals, so that the held call is not waited for


def test_a_fallback_answers_as_a_call_of_its_own_unless_the_first_may_have_had_its_effect(site):
    chain = {"forecast": {"fallback": ["gone_forecast", "spare_forecast"]}, "pay": {"fallback": "spare_pay"}}
    main = Lab(site, "main", tools=chain)
    spare = Lab(site, "spare", "cloudy", tools={"forecast": {"fallback": "main_forecast"}})
    site.manifest({"main": main.entry, "spare": spare.entry})
    gateway = site.launch()
    client = gateway.connect(route="/mcp/main")
    assert client.text("forecast", city="Oslo") == "Oslo: sunny"
    client.failure("forecast", city="Atlantis")
    assert spare.calls == 0
    main.make("fail")
    result = client.call("forecast", city="Oslo")
    assert (text_of(result), result["_meta"]) == ("Oslo: cloudy", {"toolscore/fallback": "spare_forecast"})
    child, parent = admin(gateway, "calls")[-2:]
    assert (child["parent"], child["tool"], child["outcome"]) == (parent["id"], "spare_forecast", "ok")
    assert parent.items() >= {"outcome": "tool_error", "fallback": "spare_forecast"}.items()
    assert 'fallback of "forecast" is "gone_forecast"' in gateway.status("main")["warnings"][0]

    main.make("crash once")
    assert "may have had its effect" in client.failure("pay", amount=1)
    assert spare.calls == 1
    main.make("fail"), spare.make("fail")  # each is the other's fallback
    assert "spare_forecast failed too: The back end" in client.failure("forecast", city="Oslo")
    assert spare.calls == 2


def test_a_call_that_was_never_sent_falls_back_whatever_the_tool(site):
    remote = site.remote_puppet()
    site.manifest({"far": {"url": remote.url, "tools": {"echo": {"fallback": "near_echo"}}}, "near": puppet()})
    client = site.launch().connect("stateless")
    assert "_meta" not in client.call("far_echo", n=1)
    remote.stop()
    result = client.call("far_echo", n=2)
    assert (text_of(result), result["_meta"]["toolscore/fallback"]) == ('{"n": 2}', "near_echo")


def test_a_failure_names_working_alternatives_and_an_unknown_name_the_nearest(site):
    labs = {name: Lab(site, name) for name in ("one", "two", "three")}
    site.manifest({name: lab.entry for name, lab in labs.items()})
    gateway = site.launch()
    client = gateway.connect()
    labs["three"].make("fail")
    assert client.failure("three_forecast", city="Oslo") == "The back end refused request 1."  # none is known to work
    labs["one"].make("crash")
    assert client.failure("one_forecast", city="Oslo").endswith("alternatives: two_forecast (score 80).")
    client.call("two_forecast", city="Oslo")
    assert client.failure("three_forecast", city="Oslo").endswith("alternatives: two_forecast (score 87).")
    assert "two_" not in gateway.connect(route="/mcp/three").failure("forecast", city="Oslo")
    with pytest.raises(RpcFailure, match='Did you mean "two_forecast"'):
        client.call("two_forcast")
    assert '"one_pay" or "two_pay"' in gateway.connect(route="/mcp/registry").failure("call", name="pay")
