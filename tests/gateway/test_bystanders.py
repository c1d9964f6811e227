"""Very many tools, very large arguments and very many requests: they work, and hold up nobody else."""

import contextlib
import json
import sqlite3

import pytest

from tests.support.control import in_background
from tests.support.records import admin
from tests.support.site import eventually, puppet
from tests.support.wire import RpcFailure

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}, "rows": {"type": "array"}}}
NAMES = [f"t{number}" for number in range(2500)]
AGENTS = {
    "narrow": {"allow": ["small_*", "many_t7"]},
    "broad": {
        "allow": ["*"],
        "deny": ["many_t1*"],
        "rules": [{"tool": "many_t2", "when": "size(arguments.rows) > 5000", "then": "deny"}],
    },
}


def write_manifest(site, **settings):
    flags = ["--tools", site.folder / "many.json", "--resources", 2500, "--page", 5000, "--journal", site.journal()]
    site.manifest({"many": puppet(*flags, **settings), "small": puppet()}, agents=AGENTS)


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.write("many.json", [{"name": name, "inputSchema": SCHEMA} for name in NAMES])
    write_manifest(shared_site)
    launched = shared_site.launch()
    launched.keys = {name: shared_site.new_agent(name) for name in AGENTS}
    return launched


def listed(client, method, field, key):
    found, params = [], {}
    while params is not None:
        page = client.request(method, params)
        found += [each[key] for each in page[field]]
        params = {"cursor": page["nextCursor"]} if "nextCursor" in page else None
    return found


def tools_of_many(client):
    return [name[len("many_") :] for name in listed(client, "tools/list", "tools", "name") if name.startswith("many_")]


def test_each_agent_gets_its_own_part_of_very_many_tools(gateway):
    assert tools_of_many(gateway.connect()) == NAMES
    assert tools_of_many(gateway.connect(key=gateway.keys["narrow"])) == ["t7"]
    broad = gateway.connect("stateless", key=gateway.keys["broad"])
    with pytest.raises(RpcFailure, match="Unknown tool"):
        broad.call("many_t1")
    assert tools_of_many(broad) == [name for name in NAMES if not name.startswith("t1")]


def test_a_server_is_asked_once_for_all_the_pages_of_its_resources(gateway):
    client, journal = gateway.connect(route="/mcp/many"), gateway.site.journal()
    before = len(journal.received("resources/list"))
    assert len(set(listed(client, "resources/list", "resources", "uri"))) == 2503
    assert len(journal.received("resources/list")) == before + 1
    assert len(client.request("resources/list", {"cursor": "2000"})["resources"]) == 503  # as on another replica
    assert len(journal.received("resources/list")) == before + 2


@pytest.mark.parametrize(("settings", "starts"), [({}, 0), ({"env": {"EDITED": "yes"}}, 1)])
def test_calls_and_lists_wait_for_an_edit_to_a_server_with_very_many_tools(gateway, settings, starts):
    client, site, gone = gateway.connect(), gateway.site, f"t{starts}"
    client.call("many_t9")
    before, reloads = site.journal().starts, gateway.output.count("Reloaded")
    write_manifest(site, tools={gone: {"disabled": True}}, **settings)
    eventually(lambda: gateway.output.count("Reloaded") > reloads)
    with pytest.raises(RpcFailure, match="Unknown tool"):
        client.call(f"many_{gone}")
    assert client.value("many_t9", count=1)["arguments"] == {"count": 1}
    assert tools_of_many(client) == [name for name in NAMES if name != gone]
    assert site.journal().starts == before + starts


def test_large_arguments_are_corrected_and_judged_like_small_ones(gateway):
    client, rows = gateway.connect(key=gateway.keys["broad"]), ["x" * 1000] * 5000
    assert client.value("many_t2", count="5", rows=rows)["arguments"] == {"count": 5, "rows": rows}
    assert "count:" in client.failure("many_t2", count="five", rows=rows)
    assert "Your policy does not allow" in client.failure("many_t2", rows=[0] * 5001)


def test_one_agents_requests_to_a_locked_store_hold_up_no_other_agents(site):
    site.manifest({"small": puppet()})
    gateway = site.launch()
    other = site.new_agent("other")
    gateway.connect(route="/mcp?run=mine").call("small_whoami")
    admin(gateway, "records")

    def label(number):
        headers = {"authorization": f"Bearer {site.env['TOOLSCORE_KEY']}"}
        return gateway.http.put("/api/v1/runs/mine", content=json.dumps({f"k{number}": 1}), headers=headers)

    with contextlib.closing(sqlite3.connect(site.home / "toolscore.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        waiting = [in_background(label, number) for number in range(30)]
        for _ in range(10):
            assert gateway.http.get("/api/v1/secrets", headers={"authorization": f"Bearer {other}"}).is_success
        assert not any(each.done() for each in waiting)
    assert {each.result().status_code for each in waiting} == {200}
