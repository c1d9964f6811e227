"""The registry server: finding and calling any tool through three, and reading oversized results."""

import json
import re

import pytest
from mcp import Client as SdkClient

from tests.support import externals
from tests.support.records import Lab, admin, found
from tests.support.site import eventually, puppet
from tests.support.wire import ALL_CAPABILITIES, RpcFailure, text_of
from toolscore import Gateway

DESCRIBED = {
    "sendMail": "Deliver a message to somebody's inbox.",
    "list_dir": "Show the files in a folder.",
    "exchange": "Convert an amount from one currency to another.",
}


def definitions(described):
    return [{"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in described.items()]


def result_id(result):
    return re.search(r'id "(\w+)"', text_of(result))[1]


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    few = site.write("few.json", [*definitions(DESCRIBED), {"name": "mail", "inputSchema": {"$ref": "#/nowhere"}}])
    servers = {"p": puppet(), "new": puppet("--era", "stateless"), "office": puppet("--tools", few)}
    servers["cut"] = puppet(maxResultChars=1000, env={"API_KEY": "hidden-away"})
    site.manifest({**servers, "registry": {"builtin": "registry"}})
    return site.launch(env={"TOOLSCORE_MODEL_DIR": externals.model()})


def test_search_finds_by_words_and_by_meaning_and_never_a_withheld_tool(gateway):
    registry = gateway.connect(route="/mcp/registry")
    result = registry.call("search", query="how many euros is 5 dollars", limit=2)
    assert json.loads(text_of(result)) == result["structuredContent"]
    assert result["structuredContent"]["tools"][0] == {
        **definitions(DESCRIBED)[2],
        "name": "office_exchange",
        "server": "office",
        "score": 80,
        "untried": True,
    }
    assert (
        found(registry, "send mail")[0] == gateway.site.json("search", "send", "mail")[0]["name"] == "office_sendMail"
    )
    assert not {"office_mail", "registry_search"} & {*found(registry, "mail search tools", limit=1000)}
    assert found(registry, 'c++ "AND" (* 文件 list_dir')[0] == "office_list_dir"
    assert "empty" in registry.failure("search", query=" ")


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize("server", ["p", "new"])
def test_call_hands_on_results_errors_progress_and_questions_unchanged(gateway, era, server):
    registry = gateway.connect(era, "/mcp/registry", capabilities=ALL_CAPABILITIES)
    odd = {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}], "structuredContent": {"n": 10**30}}
    arguments = {"result": json.dumps({**odd, "_meta": {"a/b": 1}, "unknown": [None]})}
    direct = gateway.connect(era).call(f"{server}_verbatim", **arguments)
    assert registry.call("call", name=f"{server}_verbatim", arguments=arguments) == direct
    assert registry.call("call", name=f"{server}_verbatim", arguments=json.dumps(arguments)) == direct
    with pytest.raises(RpcFailure, match=r"^No$"):
        registry.call("call", name=f"{server}_fail", arguments={"error": {"code": 7, "message": "No"}})
    wanted = {"name": f"{server}_progress", "arguments": {"steps": 2}}
    registry.request("tools/call", {"name": "call", "arguments": wanted, "_meta": {"progressToken": "t"}})
    assert [each["progress"] for each in registry.heard("notifications/progress")] == [0, 1]
    reply = {"action": "accept", "content": {}}
    assert json.loads(text_of(registry.call_answering("call", {"name": f"{server}_ask"}, lambda _: reply))) == [reply]
    child, parent = admin(gateway, "calls")[-2:]
    assert (child["tool"], child["parent"], parent["tool"]) == (f"{server}_ask", parent["id"], "registry_call")


def test_call_keeps_the_rules_of_the_call_path(gateway):
    registry = gateway.connect(route="/mcp/registry")
    assert "withheld" in registry.failure("call", name="office_mail")
    assert 'Did you mean "office_exchange"' in registry.failure("call", name="office_exchang")
    assert '"name" is a required' in registry.failure("call", tool="p_echo")


def test_an_oversized_result_comes_as_head_and_tail_and_can_be_paged_and_grepped_by_its_owner(gateway):
    client = gateway.connect()
    whole = "".join(f"line {n} é\n" for n in range(3000)) + "z" * 5000 + "needle" + "z" * 5000 + "hidden-away, the end"
    picture = {"type": "image", "data": "A" * 5000, "mimeType": "image/png"}
    answer = {"content": [{"type": "text", "text": whole}, picture], "structuredContent": {"result": whole}}
    result = client.call("cut_verbatim", result=json.dumps(answer))
    shown, whole = text_of(result), whole.replace("hidden-away", "[secret]")
    assert 900 < len(shown) <= 1000
    assert (shown[:8], shown[-7:], result["content"][1:]) == ("line 0 é", "the end", [picture])
    assert "structuredContent" not in result
    assert "registry_read_result" in shown

    def read(**arguments):
        return client.text("registry_read_result", id=result_id(result), **arguments)

    pages = [read(offset=offset, limit=20_000).rpartition("\n[")[0] for offset in range(0, len(whole), 20_000)]
    assert "".join(pages) == whole
    assert read(offset=-7).startswith("the end\n")
    assert read(pattern=r"^line 299\d") == "\n".join(
        f"{whole.index(f'line {n} ')}: line {n} é" for n in range(2990, 3000)
    )
    assert "needle" in (near := read(pattern="needle"))
    assert len(near) < 500
    assert "Go on with offset" in read(pattern="line", limit=100)
    assert read(pattern="(") == "[No match. It is no regular expression, so it was taken as plain text.]"
    assert "Start from 0" in client.failure("registry_read_result", id=result_id(result), offset=10**30)
    stranger = gateway.connect(key=gateway.site.new_agent("stranger"))
    assert "No shortened result" in stranger.failure("registry_read_result", id=result_id(result))
    for size, is_whole in ((1000, True), (1001, False)):
        assert (client.text("cut_big", size=size) == "x" * size) is is_whole
    assert len(client.text("p_big", size=100_000)) == 100_000


async def test_a_shortened_result_suits_the_sdk_and_outlives_its_gateway_with_no_registry_in_the_manifest(site):
    site.write("rows.py", "from toolscore import tool\n@tool\ndef rows() -> list[int]: return list(range(5000))")
    site.manifest({"db": {"python": "rows.py", "maxResultChars": 400}})
    gateway = site.launch("--no-auth")
    async with SdkClient(f"{gateway.url}/mcp") as sdk:
        assert [tool.name for tool in (await sdk.list_tools()).tools] == ["db_rows", "registry_read_result"]
        shown = (await sdk.call_tool("db_rows", {})).content[0].text
    gateway.stop()
    rest = site.run("call", "registry_read_result", "offset=-10", "id=" + re.search(r'id "(\w+)"', shown)[1]).stdout
    assert rest.startswith("4998,4999]\n")
    assert [each["name"] for each in site.json("status")] == ["db"]


def test_thousands_of_tools_are_reached_through_under_4_kb_and_searched_by_words_without_the_model(site):
    many = {f"tool_{n}": f"Handle topic{n} for the team." for n in range(3000)}
    site.manifest({"big": puppet("--tools", site.write("many.json", definitions(many)))})
    gateway = site.launch()
    registry = gateway.connect("stateless", "/mcp/registry?run=small")
    assert list(registry.tools()) == ["search", "call", "read_result"]
    assert len(json.dumps(registry.tools())) < 4096
    result = registry.call("search", query="topic2718")["structuredContent"]
    assert (result["tools"][0]["name"], "toolscore setup" in result["note"]) == ("big_tool_2718", True)
    assert registry.value("call", name="big_tool_2718")["name"] == "tool_2718"
    run = json.loads(site.run("export", "small").stdout.partition("\n")[0])
    assert len(run["tools"]) == 4


@pytest.mark.slow
def test_search_follows_changes_and_a_later_command_finds_the_vectors_cached(site):
    site.env["TOOLSCORE_MODEL_DIR"] = str(externals.model())
    many = {f"tool_{n}": f"Handle topic{n}." for n in range(320)}
    big = puppet("--tools", site.write("many.json", definitions(many)))
    site.manifest({"big": big, "lab": Lab(site, "lab").entry, "registry": {"builtin": "registry"}})
    gateway = site.launch()
    registry = gateway.connect(route="/mcp/registry")
    eventually(lambda: "note" not in registry.call("search", query="rain")["structuredContent"])
    assert found(registry, "will it rain")[0] == "lab_forecast"
    changed = Lab(site, "lab", tools={"forecast": {"disabled": True}, "pay": {"description": "Predict rain or sun."}})
    site.manifest({"big": big, "lab": changed.entry})
    gateway.says("Reloaded")
    first, *rest = registry.call("search", query="weather")["structuredContent"]["tools"]
    assert (first["name"], first["description"]) == ("lab_pay", "Predict rain or sun.")
    assert "lab_forecast" not in [each["name"] for each in rest]
    gateway.stop()
    cached = site.run("search", "weather", "-n", 1)
    assert ("lab_pay" in cached.stdout, cached.stderr) == (True, "")
    next(site.home.glob("cache/vectors*")).write_bytes(b"not a database" * 100)
    assert "Indexing the meaning of 322 tools" in site.run("search", "weather").stderr


async def test_an_embedded_gateway_records_and_searches_too(site, monkeypatch):
    monkeypatch.setenv("TOOLSCORE_HOME", str(site.home))
    async with Gateway({"mcpServers": {"p": puppet(), "tools": {"builtin": "registry"}}}) as gateway:
        hits = await gateway.call("tools_search", {"query": "echo"}, run="inside")
        await gateway.call("p_echo", {"word": "é"}, run="inside")
    assert hits["structuredContent"]["tools"][0]["name"] == "p_echo"
    assert [each["tool"] for each in site.json("calls", "--run", "inside")] == ["tools_search", "p_echo"]
