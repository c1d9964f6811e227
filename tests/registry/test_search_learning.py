"""What the ranking of tools learns from searches that are followed by a successful call."""

import json

import pytest

from tests.support import externals
from tests.support.control import call_by
from tests.support.records import bearer, found
from tests.support.replicas import launch_replica
from tests.support.sandboxes import Agent
from tests.support.site import KEY, eventually, puppet
from toolscore.store import searches
from toolscore.store.home import Home
from toolscore.store.store import Store

pytestmark = pytest.mark.slow

TOOLS = '''
    from toolscore import tool

    @tool
    def ledger(fail: bool = False) -> str:
        """Show an account's entries."""
        if fail:
            raise RuntimeError("The database is down.")
        return "done"

    @tool
    def invoices() -> str:
        """List the invoices of a customer."""
        return "done"

    @tool
    def forecast() -> str:
        """Get the weather forecast."""
        return "done"
'''
QUERY = "how much does this customer owe us"
PARAPHRASE = "how much money does the customer still owe"
USUAL, TAUGHT = "shop_invoices", "shop_ledger"


def prepare(site, servers=None, registry=None, agents=(), **settings):
    site.write("shop.py", TOOLS)
    site.env["TOOLSCORE_MODEL_DIR"] = str(externals.model())
    registry = {"builtin": "registry", "options": registry or {}}
    settings["agents"] = {name: {"allow": ["*"]} for name in agents}
    site.manifest({"shop": {"python": "shop.py"}, "registry": registry, **(servers or {})}, **settings)


def search(gateway, query=PARAPHRASE, key=KEY, **more):
    answer = gateway.http.get("/api/v1/search", params={"query": query, "wait": True, **more}, headers=bearer(key))
    return [each["name"] for each in answer.raise_for_status().json()["tools"]]


def teach(gateway, key=KEY, query=QUERY, tool=TAUGHT, **arguments):
    search(gateway, query, key)
    call_by("rest", gateway, key, tool, arguments)


def stored_queries(site):
    return site.sql("SELECT (SELECT count(*) FROM searches) + (SELECT count(*) FROM search_uses)")


def test_a_call_teaches_however_it_comes_in(site):
    agents = ("direct", "forwarded", "cell")
    prepare(site, {"code": {"builtin": "code"}}, agents=agents)
    keys = [site.new_agent(name) for name in agents]
    gateway = site.launch()
    direct, forwarded = gateway.connect(key=keys[0]), gateway.connect("stateless", "/mcp/registry?run=r", keys[1])
    assert search(gateway)[0] == USUAL

    direct.call("registry_search", query=QUERY)
    direct.call(TAUGHT)
    assert search(gateway, key=keys[0])[0] == TAUGHT
    assert search(gateway, key=keys[0], scores=False)[0] == USUAL
    assert search(gateway, "list the customer's invoices", keys[0])[0] == USUAL

    found(forwarded, QUERY)
    forwarded.call("call", name=TAUGHT)
    assert found(forwarded, PARAPHRASE)[0] == TAUGHT

    Agent(gateway, key=keys[2]).python(f"tools.registry.search({QUERY!r}); tools.shop.ledger()")
    assert search(gateway, key=keys[2])[0] == TAUGHT


def test_a_failed_call_or_one_in_another_run_teaches_nothing_and_a_failing_tool_is_not_lifted(site):
    prepare(site)
    gateway = site.launch()
    teach(gateway, fail=True)
    search(gateway, QUERY, run="elsewhere")
    gateway.connect(route="/mcp?run=other").call(TAUGHT)
    assert search(gateway)[0] == USUAL
    assert site.sql("SELECT count(*) FROM search_uses") == 0
    for _ in range(10):
        teach(gateway)
    assert search(gateway)[0] == TAUGHT
    for _ in range(20):
        call_by("rest", gateway, KEY, TAUGHT, {"fail": True})
    assert search(gateway)[0] == USUAL


def test_each_of_several_searches_gets_its_own_call_and_the_latest_choice_wins(site):
    prepare(site)
    gateway = site.launch()
    client = gateway.connect()
    search(gateway, QUERY)
    search(gateway, "will it rain", limit=1)
    client.call(TAUGHT)
    client.call("shop_forecast")
    assert (search(gateway, QUERY)[0], search(gateway, "will it rain")[0]) == (TAUGHT, "shop_forecast")
    client.call("shop_forecast")
    teach(gateway, tool=USUAL)
    assert search(gateway, QUERY)[0] == USUAL


def test_a_tool_that_was_not_listed_leads_only_after_a_second_use(site):
    prepare(site)
    gateway = site.launch()
    for first in (USUAL, USUAL, "shop_forecast"):
        assert search(gateway, QUERY, limit=1) == [first]
        gateway.connect().call("shop_forecast")


def test_one_agent_moves_nothing_for_the_others_but_two_do(site):
    agents = ("spoiler", "second", "newcomer")
    prepare(site, agents=agents)
    spoiler, second, newcomer = map(site.new_agent, agents)
    gateway = site.launch()
    before = search(gateway, QUERY, newcomer)
    for number in range(10):
        teach(gateway, spoiler, f"{QUERY} {number}")
    assert search(gateway, QUERY, spoiler)[0] == TAUGHT
    assert search(gateway, QUERY, newcomer) == before
    teach(gateway, second)
    assert search(gateway, QUERY, newcomer)[0] == TAUGHT
    teach(gateway, newcomer, tool=USUAL)
    assert search(gateway, QUERY, newcomer)[0] == USUAL


def test_it_is_shared_by_processes_and_outlives_them_and_their_model(site):
    prepare(site)
    site.run("search", QUERY)
    site.run("call", TAUGHT)
    assert site.json("search", QUERY)[0]["name"] == TAUGHT
    model = site.sql("SELECT model FROM search_uses")
    prepare(site, registry={"model": str(externals.named_model(externals.E5_MODEL))})
    gateway = site.launch()
    assert (search(gateway, QUERY)[0], search(gateway, "will it rain")[0]) == (TAUGHT, "shop_forecast")
    assert site.sql("SELECT model FROM search_uses") != model


def test_a_search_on_one_replica_is_paired_with_a_call_on_another(site, postgres):
    prepare(site)
    site.env["TOOLSCORE_DATABASE_URL"] = postgres.new_database()
    one, other = (launch_replica(site, home, "--drain-notice", 0) for home in "ab")
    assert search(one, QUERY)[0] == USUAL
    call_by("rest", other, KEY, TAUGHT, {})
    eventually(lambda: site.sql("SELECT count(*) FROM calls") == 1)
    eventually(lambda: search(one)[0] == search(other)[0] == TAUGHT)


@pytest.mark.parametrize("switch", [{"registry": {"useScores": False}}, {"records": {"payloads": False}}])
def test_no_query_is_kept_without_scores_or_without_payloads(site, switch):
    prepare(site, **switch)
    gateway = site.launch()
    teach(gateway)
    assert search(gateway, QUERY)[0] == USUAL
    gateway.stop()
    assert stored_queries(site) == 0


def test_a_query_is_masked_and_is_forgotten_with_the_records(site):
    secretive = {"p": puppet(env={"API_KEY": "hidden-away"})}
    prepare(site, secretive)
    gateway = site.launch()
    teach(gateway, query=f"{QUERY} hidden-away")
    assert search(gateway)[0] == TAUGHT
    assert site.sql("SELECT query FROM search_uses") == f"{QUERY} [secret]"
    prepare(site, secretive, records={"maxAgeDays": 1e-6})
    gateway.says("Reloaded")
    eventually(lambda: search(gateway)[0] == USUAL and call_by("rest", gateway, KEY, "p_echo", {}))


@pytest.mark.stores
def test_the_agent_with_the_most_uses_makes_room(site, monkeypatch):
    if url := site.env.get("TOOLSCORE_DATABASE_URL"):
        monkeypatch.setenv("TOOLSCORE_DATABASE_URL", url)
    monkeypatch.setattr(searches, "MAX_USES", 30)
    led_to = [("quiet", "a")] * 3 + [("busy", "a")] * 25 + [("busy", "b")] * 15
    made = [
        (searches.Search(f"{n:020}", "s", n, agent, "w", None, json.dumps(n), [tool], False), tool)
        for n, (agent, tool) in enumerate(led_to)
    ]
    with Store(Home(site.home)) as store:
        store.searches.add([each for each, _ in made])
        store.searches.settle(made[:28], [])
        early = store.searches.read_uses({}, 0)
        store.searches.settle(made[28:], [each for each, _ in made])
        kept = store.searches.read_uses(early, 0).values()
        assert store.searches.unfinished() == []
    assert len(early) == 3 + searches.USES_OF_A_TOOL
    assert sorted(use.used for use in kept) == [0, 1, 2, *range(16, 43)]
