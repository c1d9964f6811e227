"""Queries that no description fits: tasks for a general tool, typos and nonsense."""

import pytest

from tests.support import externals
from tests.support.records import found
from tests.support.site import puppet

pytestmark = pytest.mark.slow

BUILTINS = ("code", "shell", "files", "browser", "workspace", "search", "memory", "human")
SPECIAL = {
    "shop": {"stock": "How many of an item are left.", "order": "Place an order.", "main": "Show the main page."},
    "git": {"git_commit": "Records changes to the repository.", "git_log": "Shows the commit logs."},
    "private": {"payroll": "List the salaries."},
}


def launch(site, servers, **env):
    entries = {name: {"builtin": name} for name in BUILTINS}
    for server in servers:
        tools = [{"name": n, "description": d, "inputSchema": {"type": "object"}} for n, d in SPECIAL[server].items()]
        entries[server] = puppet("--tools", site.write(f"{server}.json", tools))
    site.manifest(entries, agents={"reader": {"allow": ["files_*", "shop_*"]}})
    return site.launch(env=env)


@pytest.fixture(scope="module")
def gateway(shared_site):
    return launch(shared_site, ["shop", "private"], TOOLSCORE_MODEL_DIR=externals.model())


@pytest.fixture(scope="module")
def registry(gateway):
    return gateway.connect(route="/mcp/registry")


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("analyze csv data with pandas", "code_run"),
        ("draw a bar chart of sales", "code_run"),
        ("make a git commit", "shell_run"),
        ("start a dev server", "shell_run"),
        ("install npm packages", "shell_run"),
        ("kill a background job", "shell_kill"),
        ("take a screenshot", "browser_screenshot"),
        ("undo my last change", "workspace_restore"),
        ("remember my name", "memory_add"),
        ("install a python package", "code_install"),
    ],
)
def test_a_general_tool_leads_only_if_no_special_one_fits(registry, query, first):
    assert found(registry, query)[0] == first


def test_a_general_tool_is_the_last_resort_of_an_agent_that_may_use_it(gateway, registry):
    assert {"code_run", "shell_run"} & {*found(registry, "transliterate a poem", limit=2)}
    reader = gateway.connect(route="/mcp/registry", key=gateway.site.new_agent("reader"))
    assert not {"code_run", "shell_run"} & {*found(reader, "make a git commit", limit=50)}
    assert "payroll" not in reader.text("search", query="payrol")
    assert found(registry, "payrol")[0] == "private_payroll"


def test_a_special_tool_keeps_the_lead(site):
    registry = launch(site, ["git"], TOOLSCORE_MODEL_DIR=externals.model()).connect(route="/mcp/registry")
    assert found(registry, "make a git commit")[0] == "git_git_commit"


@pytest.mark.parametrize("query", ["zzqqxx", "qwertyuiop", "flurble gnarp", "???"])
def test_nonsense_finds_nothing(registry, query):
    answer = registry.value("search", query=query)
    assert (answer["tools"], answer["note"]) == ([], "No tool matches. Try other words.")


def test_a_typo_is_corrected_openly_and_a_real_word_is_not(registry):
    answer = registry.value("search", query="stok")
    assert (answer["tools"][0]["name"], answer["note"]) == ("shop_stock", '"stok" was read as "stock".')
    assert found(registry, "take a Screenhsot")[0] == "browser_screenshot"
    assert "read as" not in registry.value("search", query="mail").get("note", "")


def test_words_alone_also_find_typos_and_general_tools(site):
    registry = launch(site, ["shop"]).connect(route="/mcp/registry")
    assert found(registry, "zzqqxx") == []
    for query, first in {"stok": "shop_stock", "make a git commit": "shell_run", "read a file": "files_read"}.items():
        assert found(registry, query)[0] == first


def test_a_tool_is_shown_as_untried_until_it_is_called(gateway):
    site = gateway.site
    assert "untried" in site.run("search", "place an order", "-n", 1).stdout
    assert site.json("search", "place an order")[0].items() >= {"score": 80, "untried": True}.items()
    gateway.connect().call("shop_order")
    assert "untried" not in site.run("search", "place an order", "-n", 1).stdout
