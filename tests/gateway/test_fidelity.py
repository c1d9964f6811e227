"""What passes through unchanged, what is mended, and what is refused."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.site import eventually, puppet
from tests.support.wire import RpcFailure, text_of

ERAS = ("handshake", "stateless")
RICH = {
    "content": [
        {"type": "text", "text": "é\u2028\n", "annotations": {"audience": ["user"], "priority": 0.5}, "future": [None]},
        {"type": "image", "data": "AAAA", "mimeType": "image/png", "_meta": {"a/b": 1}},
        {"type": "audio", "data": "BBBB", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "ui://widget/1", "name": "w"},
        {"type": "hologram", "depth": 3},
    ],
    "structuredContent": {"huge": 10**40, "nothing": None},
    "_meta": {"ui": {"resourceUri": "ui://widget/1"}},
    "unknown": {"kept": True},
}


def schema(**properties):
    return {"type": "object", "properties": properties}


INTEGER = {"type": "integer"}
AWKWARD_NAMES = ["a.b", "a:b", "a b", "a_b", "ünï", "x" * 80, "x" * 81, "1st"]
SCHEMAS = {
    "typed": {
        **schema(
            n=INTEGER,
            flag={"type": "boolean"},
            word={"type": "string"},
            maybe={"anyOf": [INTEGER, {"type": "null"}]},
            either={"type": ["string", "integer"]},
            numbers={"type": "array", "items": {"type": "number"}},
            inner={"anyOf": [schema(n=INTEGER), {"type": "null"}]},
        ),
        "additionalProperties": False,
    },
    "needy": {**schema(n=INTEGER), "required": ["n"]},
    "dangling": schema(a={"$ref": "#/$defs/gone"}),
    "remote": schema(a={"$ref": "http://127.0.0.1:1/schema.json"}),
    "circular": {**schema(a={"$ref": "#/$defs/a"}), "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}},
    "looping": {"type": "object", "allOf": [{"$ref": "#"}]},
    "recursive": schema(child={"$ref": "#"}, n=INTEGER),
    "itemless": schema(a={"type": "array", "default": {"type": "array"}}),
    "draft7": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **schema(pair={"type": "array", "items": [INTEGER, {"$ref": "#/definitions/word"}]}),
        "definitions": {"word": {"type": "string"}},
    },
    "draft3": schema(a={"type": "string", "required": True}),
    "untyped": {"properties": {}},
    "routed": schema(region={"type": "string", "x-mcp-header": "Region"}),
}


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    definitions = [{"name": name, "inputSchema": each} for name, each in SCHEMAS.items()]
    definitions += [{"name": name, "inputSchema": schema()} for name in AWKWARD_NAMES]
    definitions += [{"name": "listy", "inputSchema": schema(), "outputSchema": {"type": "array"}, "future": [1]}]
    definitions += [{"name": "boolean", "inputSchema": schema(anything=True, nothing=False)}]
    definitions += [{"description": "nameless"}, "nonsense"]
    tools = site.write("tools.json", definitions)
    web = site.remote_puppet("--era", "stateless", "--tools", tools, "--journal", site.journal("web"))
    site.manifest(
        {
            "old": puppet("--journal", site.journal()),
            "new": puppet("--era", "stateless"),
            "sse": {"url": site.remote_puppet().url},
            "s": puppet("--tools", tools),
            "s.2": puppet("--tools", tools, validate=False),
            "web": {"url": web.url},
        }
    )
    return site.launch(env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})


@pytest.fixture(scope="module")
def client(gateway):
    return gateway.connect()


@pytest.mark.parametrize("server", ["old", "new", "sse"])
@pytest.mark.parametrize("era", ERAS)
def test_a_result_arrives_unchanged(gateway, era, server):
    result = gateway.connect(era).call(f"{server}_verbatim", result=json.dumps(RICH, ensure_ascii=False))
    assert result == ({**RICH, "resultType": "complete"} if era == "stateless" else RICH)


def test_numbers_keep_their_spelling(gateway):
    inner = '{"a": 1.10, "b":1e400, "c": 0.1234567890123456789012345, "d": "\\u00e9"}'
    params = {"name": "old_verbatim", "arguments": {"result": f'{{"content":[],"structuredContent":{inner}}}'}}
    assert inner in gateway.post({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).text


def test_a_pretty_printed_result_is_one_line_on_stdio(gateway):
    assert gateway.site.stdio().open().call("sse_verbatim", result=json.dumps(RICH, indent=2)) == RICH


def test_text_that_is_not_valid_unicode_is_mended_and_invalid_json_fails_its_call_at_once(client):
    assert (
        client.text("old_verbatim", result='{"content":[{"type":"text","text":"\\ud83d \\\\ud83d"}]}')
        == "\ufffd \\ud83d"
    )
    assert (
        client.text("old_verbatim", result='{"content":[{"type":"text","text":"é"}]}', encoding="latin-1") == "\ufffd"
    )
    assert "unreadable answer" in client.failure("old_verbatim", result='{"content":[],"x":NaN}')
    assert "unreadable answer" in client.failure("old_verbatim", result='"not an object"')


def test_results_are_fitted_to_older_revisions(gateway):
    def kinds(version):
        result = gateway.connect(version=version).call("new_verbatim", result=json.dumps(RICH))
        return [block["type"] for block in result["content"]][2:4]

    assert kinds("2025-06-18") == ["audio", "resource_link"]
    assert kinds("2025-03-26") == ["audio", "text"]
    assert kinds("2024-11-05") == ["resource", "text"]

    listed = json.dumps({"content": [], "structuredContent": [1]})
    old, new = gateway.connect(), gateway.connect("stateless")
    assert old.call("new_verbatim", result=listed) == {
        "content": [{"type": "text", "text": "[1]"}],
        "structuredContent": {"result": [1]},
    }
    assert new.call("new_verbatim", result=listed)["structuredContent"] == [1]
    assert old.tools()["s_listy"] == {"name": "s_listy", "inputSchema": schema(), "future": [1]}
    assert old.tools()["s_boolean"]["inputSchema"] == schema(anything={}, nothing={"not": {}})
    assert new.tools()["s_boolean"]["inputSchema"] == schema(anything=True, nothing=False)
    null = json.dumps({"resultType": "complete", "content": [], "structuredContent": None})
    assert old.call("new_verbatim", result=null)["structuredContent"] == {"result": None}
    assert new.tools()["s_listy"]["outputSchema"] == {"type": "array"}


@pytest.mark.parametrize("server", ["old", "sse"])
def test_many_megabytes_of_any_script_pass_both_ways(gateway, server):
    text = "日本語😀é" * 400_000
    assert gateway.site.stdio().open().value(f"{server}_echo", text=text) == {"text": text}


def test_concurrent_requests_with_the_same_id_each_get_their_own_answer(gateway, client):
    def call(number):
        params = {"name": "old_echo", "arguments": {"n": number}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        answer = gateway.post(message, mcp_session_id=client.headers["mcp-session-id"]).json()
        return answer["id"], text_of(answer["result"])

    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(call, range(128)))
    assert answers == [(1, json.dumps({"n": number})) for number in range(128)]


def test_the_server_gets_one_frame_holding_exactly_what_was_checked(gateway):
    smuggled = '{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"die"}}'
    body = f"""{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{
        "name": "old_die", "name": "old_echo", "arguments": {{"twice": "first", "twice": 2, "inner":\r
{smuggled}\n}}}}}}"""
    assert json.loads(text_of(gateway.post(body).json()["result"])) == {"twice": 2, "inner": json.loads(smuggled)}
    [line] = [event["line"] for event in gateway.site.journal().events("line") if "twice" in event["line"]]
    assert line.count("twice") == 1
    assert "die" not in [each["params"]["name"] for each in gateway.site.journal().received("tools/call")]


def test_awkward_names_become_valid_distinct_and_reach_their_own_tool(client):
    names = [name for name in client.tools() if name.startswith(("s_", "s-2_"))]
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", name) for name in names)
    reached = [client.value(name)["name"] for name in names if name.startswith("s-2_")]
    assert set(AWKWARD_NAMES) < set(reached)
    assert client.value("s_a_b")["name"] == "a_b"


def test_a_tool_with_an_unusable_schema_is_withheld_everywhere_and_the_rest_are_served(gateway, client):
    for name, reason in (("dangling", "dangling"), ("remote", "never fetched"), ("circular", "circular")):
        for wire, spelled in ((client, f"s_{name}"), (gateway.connect(route="/mcp/s"), name)):
            assert spelled not in wire.tools()
            with pytest.raises(RpcFailure, match=reason):
                wire.call(spelled)
        assert any(name in each and reason in each for each in gateway.status("s")["warnings"])
    assert "s_dangling" not in gateway.site.run("tools").stdout


def test_other_odd_schemas_are_mended_or_kept_and_still_checked(client):
    tools = client.tools()
    assert tools["s_itemless"]["inputSchema"] == schema(a={"type": "array", "default": {"type": "array"}, "items": {}})
    assert tools["s_untyped"]["inputSchema"] == schema()
    assert all(tools[f"s_{name}"]["inputSchema"] == SCHEMAS[name] for name in ("recursive", "draft7", "draft3"))
    assert "child.child.n" in client.failure("s_recursive", child={"child": {"n": "x"}})
    assert "pair.1" in client.failure("s_draft7", pair=[1, 2])
    assert client.value("s_draft3", a=5)["arguments"] == {"a": 5}
    assert client.value("s_looping", a=5)["arguments"] == {"a": 5}


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({"n": "5", "flag": "true", "maybe": "7"}, {"n": 5, "flag": True, "maybe": 7}),
        ({"numbers": '["1.5", 2]', "inner": '{"n": "3"}'}, {"numbers": [1.5, 2], "inner": {"n": 3}}),
        ({"n": "5", "word": "5", "either": "5", "maybe": None}, {"n": 5, "word": "5", "either": "5", "maybe": None}),
        ({"n": None}, {}),
        ('{"n": 5}', {"n": 5}),
    ],
)
def test_a_models_slips_are_mended_where_the_schema_leaves_no_doubt(client, sent, received):
    result = client.request("tools/call", {"name": "s_typed", "arguments": sent})
    assert json.loads(text_of(result))["arguments"] == received


@pytest.mark.parametrize(
    ("tool", "sent", "words"),
    [
        ("typed", {"n": "five"}, 'n: "five" is not of type "integer"'),
        ("typed", {"n": "5.5"}, "n: "),
        ("typed", {"word": 5}, "word: "),
        ("typed", {"maybe": "x"}, 'maybe: "x" is not of type "integer" or of type "null"'),
        ("typed", {"inner": {"n": "x"}}, "inner.n: "),
        ("typed", {"wrod": "x"}, 'Did you mean "word"'),
        ("typed", {"n": "x" * 100_000}, "n: "),
        ("needy", {"n": None}, '"n" is a required property'),
    ],
)
def test_other_bad_arguments_get_a_short_error_that_names_the_field(client, tool, sent, words):
    message = client.failure(f"s_{tool}", **sent)
    assert words in message
    assert len(message) < 600
    assert client.value(f"s-2_{tool}", **sent)["arguments"] == sent


def test_mirrored_headers_are_checked_coming_in_and_made_anew_going_out(gateway, client):
    client.call("web_routed", region=" é")
    sent = gateway.site.journal("web").events("headers")[-1]["headers"]
    assert (sent["mcp-name"], sent["mcp-param-region"]) == ("routed", "=?base64?IMOp?=")
    with pytest.raises(RpcFailure, match="Mcp-Param-Region"):
        gateway.connect("stateless", headers={"mcp-param-region": "west"}).call("web_routed", region="east")
    assert gateway.connect("stateless", headers={"mcp-param-region": "east"}).value("web_routed", region="east")


def test_long_lists_are_paged_and_a_cursor_that_never_advances_is_left(site):
    many = site.write("many.json", [{"name": f"t{number}"} for number in range(1500)])
    site.manifest({"many": puppet("--tools", many, "--page", 400), "stuck": puppet("--page", 1, "--stuck-cursor")})
    gateway = site.launch()
    client = gateway.connect(route="/mcp/many")
    first = client.request("tools/list")
    second = client.request("tools/list", {"cursor": first["nextCursor"]})
    assert (len(first["tools"]), len(second["tools"]), "nextCursor" in second) == (1000, 500, False)
    with pytest.raises(RpcFailure, match="cursor"):
        client.request("tools/list", {"cursor": "nonsense"})
    stuck = gateway.connect(route="/mcp/stuck")
    assert list(stuck.tools()) == ["echo", "whoami"]
    assert len(stuck.request("resources/list")["resources"]) == 2


@pytest.mark.slow
def test_progress_keeps_a_call_alive_up_to_a_cap(site):
    journal = site.journal()
    site.manifest({"p": puppet("--journal", journal, timeout=1.5)})
    client = site.launch().connect()
    assert client.text("p_progress", steps=60, pause=0.05) == "done"
    assert "still reporting progress after 15 s" in client.failure("p_progress", steps=10_000, pause=0.05)
    eventually(lambda: journal.received("notifications/cancelled"))
