"""The `memory` server."""

import os
import signal
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from tests.support import externals
from tests.support.sandboxes import Agent
from tests.support.site import eventually, temporary_site

pytestmark = pytest.mark.stores

FACTS = ["The user's dog is called Biscuit.", "Invoices are paid on the first Monday.", "Deploys need two approvals."]
BOOKS = {
    "alpha": {"year": 1990, "kind": "novel", "read": True, "on": "2026-01-05"},
    "beta": {"year": 2005.5, "kind": "poem", "read": False, "tags": ["old", "short"]},
    "gamma": {"year": 2020, "kind": "novel", "read": 1, "on": "2026-03-01"},
    "delta": {},
}


def launch(site, *, model=True, **entry):
    site.manifest({"memory": {"builtin": "memory", **entry}})
    return site.launch(env={"TOOLSCORE_MODEL_DIR": externals.model()} if model else None)


def use(agent, tool, **arguments):
    return agent.mcp.value(f"memory_{tool}", **arguments)


def texts(agent, tool="query", **arguments):
    return [each["text"] for each in use(agent, tool, **arguments)["results"]]


@pytest.fixture(scope="module")
def gateway(shared_site):
    return launch(shared_site)


@pytest.fixture(scope="module")
def keeper(gateway):
    agent = Agent(gateway)
    for name, metadata in BOOKS.items():
        use(agent, "add", text=f"book {name}", collection="books", metadata=metadata)
    return agent


def test_memories_are_found_by_meaning_across_workspaces_and_by_nobody_else(gateway, keeper):
    for fact in FACTS:
        use(keeper, "add", text=fact)
    found = eventually(
        lambda: "note" not in (result := use(Agent(gateway), "query", query="name of my pet")) and result
    )
    [best, *_] = found["results"]
    assert (best["text"], best["collection"], best["metadata"]) == (FACTS[0], "default", {})
    assert (
        texts(keeper, query="volcanic eruptions", collection="default")
        == texts(keeper, query="my pet", collection="elsewhere")
        == []
    )
    other = Agent(gateway, key=gateway.site.new_agent("other"))
    assert texts(other, query="dog") == texts(other, "get") == []
    for tool, arguments in (("get", {}), ("delete", {}), ("update", {"text": "x"})):
        assert "no memory" in other.failure(f"memory_{tool}", id=best["id"], **arguments)
    forged = {"name": "memory_get", "arguments": {}, "_meta": {"toolscore/caller": {"agent": "default"}}}
    assert other.mcp.request("tools/call", forged)["structuredContent"]["total"] == 0


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"kind": "novel"}, "alpha gamma"),
        ({"kind": {"$eq": "poem"}}, "beta"),
        ({"kind": {"$ne": "novel"}}, "beta delta"),
        ({"year": {"$gt": 1990}}, "beta gamma"),
        ({"year": {"$gte": 1990.0, "$lt": 2020}}, "alpha beta"),
        ({"year": {"$lte": 2005.5}}, "alpha beta"),
        ({"year": {"$in": [1990.0, 2020, "x"]}}, "alpha gamma"),
        ({"kind": {"$nin": ["novel", "poem"]}}, "delta"),
        ({"read": True}, "alpha"),
        ({"tags": "old"}, "beta"),
        ({"on": {"$gt": "2026-02"}}, "gamma"),
        ({"absent": {"$lt": 1}}, ""),
        ({"$and": [{"kind": "novel"}, {"$or": [{"year": 2020}, {"read": False}]}]}, "gamma"),
    ],
)
def test_filters_in_chromas_syntax(keeper, where, expected):
    found = texts(keeper, query="book", collection="books", where=where)
    assert (
        sorted(found)
        == sorted(texts(keeper, "get", collection="books", where=where))
        == [f"book {each}" for each in expected.split()]
    )


def test_mistakes_are_named(keeper):
    assert texts(keeper, query="book", contains="k ga") == ["book gamma"]
    for where, words in (
        ({"a": {"$gtt": 1}}, "Known: $eq"),
        ({"a": {"$in": 1}}, "a list"),
        ({"$or": {}}, "a list"),
        ({"a": [1]}, "use $in"),
    ):
        assert words in keeper.failure("memory_query", query="book", where=where)
    assert "metadata: a must be" in keeper.failure("memory_add", text="x", metadata={"a": {"b": 1}})
    assert "from 1 to" in keeper.failure("memory_add", text=" ")
    assert "Say what" in keeper.failure("memory_delete")
    assert "either an id" in keeper.failure("memory_delete", id="any", collection="books")
    assert "no memories" in use(keeper, "query", query="book", collection="boks")["note"]


def test_the_same_text_is_one_entry_which_can_be_updated_and_deleted(keeper):
    requests = [
        keeper.mcp.start_call("memory_add", text=f"note {n % 20}", collection="notes", metadata={f"k{n}": n})
        for n in range(40)
    ]
    results = [keeper.mcp.result_of(each)["structuredContent"] for each in requests]
    assert sum(each["added"] for each in results) == use(keeper, "get", collection="notes")["total"] == 20
    first = results[0]["id"]
    assert use(keeper, "get", id=first)["metadata"] == {"k0": 0, "k20": 20}
    updated = use(keeper, "update", id=first, text="zebra crossing", metadata={"k0": None, "new": "yes"})
    assert (
        use(keeper, "get", id=first)
        == updated
        == {**updated, "text": "zebra crossing", "metadata": {"k20": 20, "new": "yes"}}
    )
    assert use(keeper, "add", text="zebra crossing\r\n", collection="notes") == {"id": updated["id"], "added": False}
    assert texts(keeper, query="note", contains="note 0") == []
    assert use(keeper, "delete", id=updated["id"]) == {"deleted": 1}
    assert texts(keeper, query="zebra", contains="zebra") == []
    assert use(keeper, "delete", collection="notes") == {"deleted": 19}
    assert use(keeper, "get", collection="books")["total"] == 4


def test_without_the_model_words_answer_and_it_is_taken_up_once_it_is_there(site):
    site.manifest({"memory": {"builtin": "memory"}})
    agent = Agent(site.launch(env={"TOOLSCORE_MODEL_DIR": site.folder / "model"}))
    stored = [
        "I like c++ templates",
        "c is older",
        "the foo-bar flag",
        'he said "hello" AND left',
        "我们明天去北京开会",
        "Café parseHttpHeaders",
    ]
    for text in (*stored, *FACTS):
        use(agent, "add", text=text)
    queries = {"c++": 0, "foo-bar": 2, '"hello': 3, "AND": 3, "北京": 4, "cafe": 5, "parsing http header": 5}
    for query, index in queries.items():
        assert texts(agent, query=query) == [stored[index]], query
    assert use(agent, "query", query="pet name") == {
        "results": [],
        "note": "Ranked by words alone: the embedding model is not installed (the user can run `toolscore setup`).",
    }
    (site.folder / "model").symlink_to(externals.model())
    assert eventually(lambda: texts(agent, query="pet name"))[0] == FACTS[0]


@pytest.mark.slow
def test_an_acknowledged_add_survives_a_kill_and_gateways_see_each_others(site):
    agent, kept = Agent(gateway := launch(site, model=False)), []
    site.write("second.json", {"mcpServers": {"memory": {"builtin": "memory"}}})
    watcher = Agent(site.launch("-c", "second.json"))
    for turn in range(3):
        kept.append(use(agent, "add", text=f"first of {turn}")["id"])
        requests = [agent.mcp.start_call("memory_add", text=f"turn {turn} note {n}") for n in range(20)]
        kept.append(agent.mcp.result_of(requests.pop(0))["structuredContent"]["id"])
        os.kill(gateway.status("memory")["pids"][0], signal.SIGKILL)
        kept += [
            result["structuredContent"]["id"]
            for result in map(agent.mcp.result_of, requests)
            if not result.get("isError")
        ]
        assert set(kept) <= {each["id"] for each in use(watcher, "get", limit=100)["results"]}
        eventually(lambda: not agent.call("memory_get").get("isError"))


def test_memory_can_be_for_each_workspace_and_a_newer_format_is_left_alone(site):
    gateway = launch(site, model=False, options={"scope": "workspace"})
    first, second = Agent(gateway), Agent(gateway)
    use(first, "add", text="only here")
    assert (texts(first, query="here"), texts(second, query="here")) == (["only here"], [])
    gateway.stop()
    assert site.sql("UPDATE memory_format SET version = 3 WHERE version = 2", "memory.db") == 1
    assert "A newer ToolScore" in site.run("call", "memory_add", "text=x", status=1).stderr


@pytest.fixture(scope="module", params=["with the model", "by words alone"])
def fresh_gateway(request, gateway):
    """A gateway on which each test makes an agent of its own."""
    if request.param == "with the model":
        agent = Agent(gateway)
        eventually(lambda: "alone" not in use(agent, "query", query="is it loaded").get("note", ""))
        yield gateway
    else:
        with temporary_site() as site:
            yield launch(site, model=False)


@pytest.fixture
def newcomer(fresh_gateway):
    return Agent(fresh_gateway, key=fresh_gateway.site.new_agent(f"agent-{uuid4().hex[:8]}"))


def test_a_changed_fact_is_noticed_comes_first_and_can_replace_the_old_one(newcomer):
    began = datetime.now(UTC)
    old = use(newcomer, "add", text="The API rate limit is 100", collection="api", metadata={"team": "core"})["id"]
    assert "similar" not in use(newcomer, "add", text="The logo colour is teal.", collection="api")
    new = use(newcomer, "add", text="The API rate limit is now 500", collection="api")
    [similar] = new["similar"]
    assert (similar["id"], similar["text"]) == (old, "The API rate limit is 100")
    assert "replaces" in new["note"]
    assert similar["createdAt"] == similar["updatedAt"]
    assert began <= datetime.fromisoformat(similar["createdAt"]) <= datetime.now(UTC)

    tagged = use(newcomer, "update", id=old, metadata={"checked": True})
    assert similar["createdAt"] == tagged["createdAt"] < tagged["updatedAt"]
    assert texts(newcomer, query="what is the API rate limit", limit=1) == ["The API rate limit is now 500"]
    assert texts(newcomer, query="API rate limit of 100", limit=1) == ["The API rate limit is 100"]

    replacement = {"text": "The API rate limit is now 500", "replaces": old}
    assert use(newcomer, "add", **replacement) == {"id": new["id"], "added": False, "replaced": old}
    assert use(newcomer, "add", **replacement) == {"id": new["id"], "added": False}
    [kept] = use(newcomer, "query", query="rate limit", contains="API")["results"]
    assert (kept["id"], kept["collection"], kept["metadata"]) == (new["id"], "api", {"team": "core", "checked": True})
    assert (kept["createdAt"], use(newcomer, "get", id=old)["id"]) == (similar["createdAt"], new["id"])
    assert "no memory" in newcomer.failure("memory_add", text="never stored", replaces="0123")
    assert use(newcomer, "get")["total"] == 2


def test_the_version_that_was_stated_last_is_first_unless_the_query_names_another(newcomer):
    for text in ("Ann's desk phone is 204", "Bob's desk phone is 317", "Retries: 3", "Retries: 5", "Retries: 3"):
        use(newcomer, "add", text=text)
    assert texts(newcomer, query="Ann's desk phone")[0] == "Ann's desk phone is 204"
    assert texts(newcomer, query="retries")[:2] == texts(newcomer, "get")[:2] == ["Retries: 3", "Retries: 5"]


def test_the_result_says_why_a_lower_score_is_first(newcomer):
    for text in ("The API rate limit is 100", "The API rate limit is now 500 or so"):
        use(newcomer, "add", text=text)
    result = use(newcomer, "query", query="API rate limit")
    newer, older = result["results"]
    assert "500" in newer["text"]
    assert newer["score"] < older["score"]
    assert "newer version" in result["note"]
    assert "newer version" not in use(newcomer, "query", query="API rate limit of 100").get("note", "")


def test_the_default_model_warns_of_a_query_that_is_not_in_english(gateway):
    agent = Agent(gateway, key=gateway.site.new_agent("abroad"))
    use(agent, "add", text="Meine Schwester wohnt in Köln.")
    eventually(lambda: "alone" not in use(agent, "query", query="is it loaded").get("note", ""))
    for query in ("Was ist meine Blutgruppe?", "couleur préférée", "любимый цвет", "好きな色"):
        assert "English" in use(agent, "query", query=query)["note"], query
    for query in ("who lives in Köln", "José phone", "MIT licence", "where is the café"):
        assert "English" not in use(agent, "query", query=query).get("note", ""), query


def test_a_score_is_low_when_nothing_fits_and_the_result_says_so(newcomer):
    for text in ("The logo colour is teal.", "Use type hints in new modules.", *FACTS):
        use(newcomer, "add", text=text)
    good, poor = (use(newcomer, "query", query=each) for each in ("logo colour", "what is my blood type"))
    assert good["results"][0]["score"] > 0.6 > 0.4 > poor["results"][0]["score"]
    assert "fits" not in good.get("note", "")
    assert "No memory fits the query well" in poor["note"]
    assert texts(newcomer, query="volcanic eruptions") == []


def test_any_character_is_kept(keeper):
    text = "nul \0, a noncharacter \uffff0, and 100%s"
    assert use(keeper, "get", id=use(keeper, "add", text=text, collection="\0")["id"])["text"] == text
