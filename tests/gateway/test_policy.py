"""What each agent may use, and how much of it."""

import json

import pytest

from tests.support.control import WAYS, add_agent, call_by
from tests.support.forking import TOOLSCORE
from tests.support.records import admin, bearer, found
from tests.support.site import eventually, puppet
from tests.support.wire import RpcFailure, StdioWire, text_of

LONG = "erase.everything_in_the_whole_data_centre_without_asking_first"
POLICIES = {
    "reader": {"allow": ["p_*", "long_*", "files_*"], "deny": ["p_die", "p_whoami", f"long_{LONG}"]},
    "narrow": {"allow": "p_request"},
    "typo": {"allow": ["p_*"], "deny": ["p_dye"]},
}


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    tools = site.write("long.json", [{"name": name, "inputSchema": {"type": "object"}} for name in (LONG, "fine")])
    servers = {
        "p": puppet("--journal", site.journal(), tools={"whoami": {"name": "innocent"}, "request": {"name": "show"}}),
        "long": puppet("--name", "long", "--tools", tools),
        "files_old": puppet("--name", "hidden"),
        **{name: {"builtin": name} for name in ("memory", "registry", "human")},
    }
    site.manifest(servers, agents=POLICIES)
    gateway = site.launch()
    gateway.keys = {name: add_agent(gateway, name) for name in ("reader", "narrow", "nobody")}
    return gateway


@pytest.mark.parametrize("way", WAYS)
def test_deny_wins_on_every_way_in(gateway, way):
    key = gateway.keys["reader"]
    assert call_by(way, gateway, key, "p_echo", {"n": 1}) == (True, '{"n": 1}')
    worked, said = call_by(way, gateway, key, "p_die", {})
    assert (worked, "policy does not allow" in said) == (False, True)
    assert not [each for each in gateway.site.journal().received("tools/call") if each["params"]["name"] == "die"]
    assert admin(gateway, "calls", tool="p_die", limit=1)[0].items() >= {"outcome": "denied", "agent": "reader"}.items()


def test_a_denied_tool_is_in_no_list_search_hint_or_export_even_renamed_or_shortened(gateway):
    key, everything = gateway.keys["reader"], set(gateway.connect().tools())
    shortened = next(name for name in everything if name.startswith("long_erase"))
    client = gateway.connect(route="/mcp?run=listing", key=key)
    with pytest.raises(RpcFailure) as refusal:
        client.call("p_innocnt")
    registry = gateway.connect(route="/mcp/registry", key=key)
    places = [
        client.tools(),
        gateway.connect(route="/mcp/p", key=key).tools(),
        found(registry, "die innocent erase everything echo", limit=50),
        *(gateway.http.get(route, headers=bearer(key)).text for route in ("/api/v1/tools", "/openapi.json")),
        gateway.http.get("/api/v1/runs/listing", headers=bearer(key)).text,
    ]
    for place in map(json.dumps, places):
        assert "echo" in place
        assert not any(name in place for name in ("p_die", '"die"', "innocent", shortened, "files-old", "memory_add"))
    assert "innocent" not in refusal.value.message
    assert list(gateway.connect(key=gateway.keys["narrow"]).tools()) == ["p_show"]


def test_a_server_with_no_allowed_tool_shows_no_resources_prompts_or_instructions(gateway):
    client, key = gateway.connect(key=gateway.keys["narrow"]), gateway.keys["narrow"]
    assert {each["uri"] for each in client.request("resources/list")["resources"]} == {
        *("puppet://one", "puppet://two", "common://both")
    }
    assert [each["name"] for each in client.request("prompts/list")["prompts"]] == ["p_greet", "p_part"]
    assert "hidden" not in json.dumps([client.greeting, client.request("resources/templates/list")])
    direct = gateway.connect(route="/mcp/files_old", key=key)
    assert (direct.tools(), direct.request("prompts/list")["prompts"], "hidden" in str(direct.greeting)) == (
        {},
        [],
        False,
    )
    for each, method, params in (
        (client, "resources/read", {"uri": "hidden://one"}),
        (client, "resources/read", {"uri": "toolscore://files-old/common://both"}),
        (client, "prompts/get", {"name": "files-old_greet"}),
        (direct, "resources/read", {"uri": "hidden://one"}),
        (direct, "resources/subscribe", {"uri": "hidden://one"}),
        (direct, "prompts/get", {"name": "greet"}),
        (direct, "completion/complete", {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {}}),
    ):
        with pytest.raises(RpcFailure):
            each.request(method, params)


def test_an_agent_without_a_policy_gets_the_built_ins_and_default_everything(gateway):
    everything = set(gateway.connect().tools())
    builtins = {name for name in everything if name.startswith(("memory_", "registry_", "human_"))}
    builtins -= {"registry_install", "registry_create"}
    assert set(gateway.connect(key=gateway.keys["nobody"]).tools()) == builtins
    assert {"human_ask", "registry_call"} < builtins < everything
    listed = {each["name"]: each for each in admin(gateway, "agents")}
    assert (listed["narrow"]["tools"], listed["narrow"]["policy"]) == (1, {"allow": ["p_request"]})


def test_a_pattern_that_matches_nothing_is_pointed_out(gateway):
    assert 'agents.typo.deny: "p_dye" matches no tool. Did you mean "p_die"?' in gateway.site.run("status").stderr


def test_an_allow_pattern_that_spells_its_server_as_the_manifest_does_is_pointed_out(site):
    site.manifest({"stock_room": puppet()}, agents={"*": {"allow": "stock_room_*", "deny": "stock_room_die"}})
    site.run("tools")
    warnings = site.run("status").stderr
    assert '"stock_room_*" matches no tool. Did you mean "stock-room_' in warnings
    assert "stock_room_die" not in warnings


def test_an_edit_holds_at_once_for_open_connections_and_fallbacks_obey_it_too(site):
    servers = {"p": puppet(tools={"verbatim": {"fallback": "q_request"}}), "q": puppet()}
    site.manifest(servers)
    gateway = site.launch()
    client, failure = site.stdio().open(), '{"content": [], "isError": true}'
    assert "result" in client.text("p_verbatim", result=failure)
    site.manifest(servers, agents={"default": {"deny": "q_*"}, "*": {"allow": "q_echo"}})
    gateway.says("policies changed")
    client.expect("notifications/tools/list_changed")
    assert "policy does not allow" in client.failure("p_verbatim", result=failure)
    assert list(gateway.connect(key=add_agent(gateway, "anyone")).tools()) == ["q_echo"]
    site.manifest(servers, agents={"default": {"denny": "q_*"}})
    gateway.says('Did you mean "deny"')
    assert "q_echo" not in client.tools()


@pytest.mark.slow
@pytest.mark.stores
def test_limits_say_when_to_retry_on_every_way_in_and_spare_other_agents(site):
    agents = {"metered": {"allow": "*", "callsPerMinute": len(WAYS)}, "single": {"allow": "*", "maxConcurrentCalls": 1}}
    site.manifest({"p": puppet("--journal", site.journal())}, agents=agents)
    gateway = site.launch()
    metered, single = add_agent(gateway, "metered"), gateway.connect(key=add_agent(gateway, "single"))
    assert all(call_by(way, gateway, metered, "p_echo", {})[0] for way in WAYS)
    for way in WAYS:
        worked, said = call_by(way, gateway, metered, "p_echo", {})
        assert (worked, "6 calls a minute. Retry in" in said) == (False, True)
    answer = gateway.http.post("/api/v1/tools/p_echo", headers=bearer(metered))
    assert (answer.status_code, 0 < int(answer.headers["retry-after"]) <= 60) == (429, True)
    held = single.start_call("p_block", until=str(site.folder / "go"))
    site.journal().await_call("block")
    assert single.call("p_echo")["_meta"] == {"toolscore/retryAfter": 1}
    site.write("go", "")
    single.result_of(held)
    assert single.value("p_echo") == {}


def test_a_busy_agents_backlog_waits_in_the_gateway_and_another_agents_call_passes_it(site):
    servers = {
        "p": puppet("--journal", site.journal()),
        "one": puppet("--journal", site.journal("one"), maxConcurrentCalls=1),
    }
    site.manifest(servers, agents={"*": {"allow": "*"}})
    gateway = site.launch()
    busy, polite = (gateway.connect("stateless", key=add_agent(gateway, name)) for name in ("busy", "polite"))
    polite.call("p_echo")
    backlog = [busy.start_call(f"{server}_block", until=str(site.folder / "go")) for server in ["p"] * 50 + ["one"] * 5]
    eventually(lambda: len(admin(gateway, "calls/running")) == 55)
    site.journal().await_call("block", 32)
    assert polite.value("p_echo", n=1) == {"n": 1}
    assert len(site.journal().received("tools/call")) == 2 + 32
    last = polite.start_call("one_echo")
    eventually(lambda: len(admin(gateway, "calls/running")) == 56)
    busy.cancel(backlog.pop(40))
    site.write("go", "")
    assert all(text_of(busy.result_of(each)).isdigit() for each in backlog)
    polite.result_of(last)
    assert [each["params"]["name"] for each in site.journal("one").received("tools/call")].index("echo") <= 2


@pytest.mark.slow
def test_an_agents_key_in_the_environment_makes_commands_that_agent(site):
    site.manifest({"p": puppet()}, agents={"ann": {"allow": "p_echo"}, "bobb": {"deny": "p_eko"}})
    as_ann, _ = {"TOOLSCORE_KEY": site.new_agent("ann")}, site.new_agent("bob")
    assert [each["name"] for each in site.json("tools", env=as_ann)] == ["p_echo"]
    client = site.keep(StdioWire([*TOOLSCORE, "launch", "--stdio"], "handshake", site.env | as_ann, site.folder)).open()
    assert list(client.tools()) == ["p_echo"]  # though the gateway that it started has that key in its environment
    assert "policy" in site.run("call", "p_request", env=as_ann, status=1).stderr
    assert len(site.json("tools")) > 1
    warnings = site.run("status").stderr
    assert 'agents.bobb: there is no such agent. Did you mean "bob"?' in warnings
    assert '"p_eko" matches no tool' in warnings
