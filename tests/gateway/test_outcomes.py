"""Telling apart a success, the caller's mistake and the tool's failure."""

import json
import subprocess

import pytest

from tests.support import externals
from tests.support.records import admin, score_of
from tests.support.site import eventually, puppet
from tests.support.wire import RpcFailure
from toolscore.records.error_summary import error_summary

OK, CALLER, TOOL = "ok", "caller_error", "tool_error"

# A server whose tools give whatever answer is in a file, so that the answer is not among the arguments.
SERVER = """
import json, pathlib, sys

NAMES = "act", "look", "spare", "read_file", "fetch", "get_logs", "run_command", "validate_config", "query", "hgetall"
for line in sys.stdin:
    request = json.loads(line)
    method, answer = request["method"], {"error": {"code": -32601, "message": "Method not found"}}
    if method == "initialize":
        info = {"name": "replies", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
        tools[1]["annotations"] = {"readOnlyHint": True}
        answer = {"result": {"tools": tools}}
    elif method == "tools/call" and request["params"]["name"] == "spare":
        answer = {"result": {"content": [{"type": "text", "text": "from the spare"}]}}
    elif method == "tools/call":
        answer = json.loads(pathlib.Path("answer.json").read_text())
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


class Replies:
    def __init__(self, site, **settings):
        self.site = site
        site.write("replies.py", SERVER)
        self.configure(**settings)
        self.gateway = site.launch()
        self.client = self.gateway.connect()

    def configure(self, **settings):
        self.site.manifest({"r": {**puppet(**settings), "args": ["replies.py"]}})

    def call(self, answer, tool="act", **arguments):
        self.site.write("answer.json", json.dumps(answer))
        try:
            return self.client.call(f"r_{tool}", **arguments)
        except RpcFailure as failure:
            return failure

    def record(self, answer, tool="act", **arguments):
        self.call(answer, tool, **arguments)
        return admin(self.gateway, "calls", limit=1)[-1]

    def outcome(self, answer, tool="act", **arguments):
        return self.record(answer, tool, **arguments)["outcome"]


def said(text, **more):
    text = text if isinstance(text, str) else json.dumps(text, indent=2)
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def raised(message, code=-32603, **more):
    return {"error": {"code": code, "message": message, **more}}


@pytest.fixture(scope="module")
def replies(shared_site):
    return Replies(shared_site)


@pytest.mark.parametrize(
    ("message", "arguments", "outcome"),
    [
        ("Database error: no such table: timeouts", {}, CALLER),
        ("Database error: database is locked", {}, TOOL),
        ("Error: ENOENT: no such file or directory, open '/d/timed out.txt'", {"path": "timed out.txt"}, CALLER),
        ("Error: ENOENT: no such file or directory, open '/var/own/state.db'", {"title": "Plan"}, TOOL),
        ("Error: Access denied - path outside allowed directories", {}, CALLER),
        ("Error: EACCES: permission denied", {}, TOOL),
        ("Ticket 'A-7' not found", {}, CALLER),
        ("No deck is loaded. Open one first.", {}, CALLER),
        ("❌ The size must be between 1 and 500", {}, CALLER),
        ("Failed to list boards: connect ECONNREFUSED 127.0.0.1:404", {}, TOOL),
        ("Request failed with status code 404", {}, CALLER),
        ("Request failed with status code 429", {}, TOOL),
        ("API error (422): the connection timeout is too long", {}, CALLER),
        ("Error: 500 Internal Server Error: template not found", {}, TOOL),
        ("HTTP 400: API key not valid", {}, TOOL),
        ("Error: SHOP_KEY environment variable is required", {}, TOOL),
        ("TypeError: Cannot read properties of undefined (reading 'id')", {}, TOOL),
        ("Error: division by zero", {"a": 1, "b": 0}, CALLER),
        ("Error: division by zero", {"a": 1}, TOOL),
        ("Error: exit code 7: connection refused", {"command": "make"}, CALLER),
        ("KeyError: 'Oslo'", {"city": "Oslo"}, CALLER),
        ("KeyError: 'temperature'", {"city": "Oslo"}, TOOL),
        ("Error: it went badly", {}, TOOL),
        ("查询失败: 城市不存在", {}, CALLER),
        ({"error": "Unknown city"}, {}, CALLER),
        ({"error": "Unknown city", "id": 7}, {"id": 7}, CALLER),
        ({"error": {"code": 503, "message": "Later"}}, {}, TOOL),
        ({"success": False, "message": "The name is already taken", "name": "x", "a": 1, "b": 2}, {}, CALLER),
        ({"ok": False, "error": "invalid_auth"}, {}, TOOL),
        ({"status": "error", "message": "Rate limit reached"}, {}, TOOL),
        ({"data": None, "errors": [{"message": "Syntax Error: Expected Name"}]}, {}, CALLER),
        ({"message": "Try another text", "status": "not_found", "a": 1, "b": 2, "c": 3}, {}, CALLER),
        ([{"error": "No such paper"}], {}, CALLER),
        ("Error executing tool find_missing: it went badly", {}, TOOL),
        ({"result": "Error: the sheet does not exist"}, {}, CALLER),
    ],
)
def test_a_failure_is_blamed_alike_however_the_server_reports_it(replies, message, arguments, outcome):
    text = message if isinstance(message, str) else json.dumps(message)
    found = [replies.outcome(each, **arguments) for each in (said(message), said(message, isError=True), raised(text))]
    assert found == [outcome, outcome, "server_fault" if outcome == TOOL else outcome]


@pytest.mark.parametrize(
    ("tool", "arguments", "text"),
    [
        ("act", {}, "No results found"),
        ("act", {}, "Errors: 0\nWarnings: 2"),
        ("act", {}, "Standard error: 1.5"),
        ("act", {}, "Error handling in Go\n\nErrors are values."),
        ("act", {}, "Found 2 issues:\nError: cannot log in\nFailed to save"),
        ("act", {}, "Created the issue 'Error: not found'"),
        ("act", {}, "diff --git a/x b/x\n+Error: connection refused"),
        ("act", {"title": "Error: it crashed"}, "Error: it crashed"),
        ("act", {}, {"error": None, "count": 3}),
        ("act", {}, {"error": 0.25}),
        ("act", {"job": 7}, {"job_id": 7, "status": "failed", "error": "Out of memory"}),
        ("act", {}, {"data": {"a": 1}, "errors": [{"message": "b is not available"}]}),
        ("query", {"sql": "SELECT * FROM faults"}, [{"error": "disk full"}]),
        ("run_command", {"command": ["grep", "locked", "app.log"]}, "ERROR: database is locked"),
        ("get_logs", {"filter": "locked"}, "ERROR: database is locked"),
        ("hgetall", {"name": "job"}, {"error": "It did not start"}),
        ("query", {}, {"id": 3, "error": "disk full"}),
        ("read_file", {"path": "crash.txt"}, "Error: connection refused"),
        ("read_file", {"path": "crash.txt"}, "Error: ENOENT: no such file or directory, open 'conf/app.json'"),
        ("read_file", {"path": "app.log"}, "Failed to read app.log\n"),
        ("read_file", {"path": "reply.json"}, {"success": False, "error": "Invalid API key"}),
        ("fetch", {"url": "http://example.com/e"}, {"error": "Too many connections", "status": 503}),
        ("get_logs", {}, "ERROR: database is locked"),
        ("run_command", {"command": "cat a"}, "Traceback (most recent call last):\nKeyError: 7\n"),
        ("run_command", {"command": "make"}, "error: none of note\nExit code: 0"),
        ("validate_config", {}, "Invalid port on line 3"),
        pytest.param("act", {}, "Error: " + "x" * 10**6, id="a long result"),
    ],
)
def test_a_result_that_only_mentions_or_relays_an_error_is_a_success(replies, tool, arguments, text):
    assert replies.outcome(said(text), tool, **arguments) == OK


@pytest.mark.parametrize(
    ("tool", "arguments", "text", "outcome"),
    [
        ("read_file", {"path": "docs/plan.txt"}, "Error: plan.txt does not exist", CALLER),
        ("read_file", {"path": "plan.txt"}, {"error": "File not found"}, CALLER),
        ("fetch", {"url": "http://example.com/e"}, "Error: HTTP 503", TOOL),
        ("run_command", {"command": "make"}, "connection refused\nExit code: 2", CALLER),
        ("run_command", {"command": "make"}, "Security violation: that flag is not allowed", CALLER),
        ("get_logs", {}, "Error getting logs: connection refused", TOOL),
        ("validate_config", {}, "Error: connection refused", TOOL),
    ],
)
def test_a_reading_tool_still_fails_when_it_cannot_read(replies, tool, arguments, text, outcome):
    assert replies.outcome(said(text), tool, **arguments) == outcome


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (raised("No.", -32602), "bad_arguments"),
        (raised("connect ECONNREFUSED", -32602), TOOL),
        (raised("Internal error", data={"message": "No such board"}), CALLER),
        (raised("No.", -32000), TOOL),
        ({"result": {"content": [], "structuredContent": {"error": "No such board"}}}, CALLER),
        ({"result": {"content": [7, None], "structuredContent": 7}}, OK),
        ({"result": {"content": "Error: no", "isError": True}}, TOOL),
        ({"result": {}}, OK),
        (said({"request": {"url": "/a"}, "response": {"statusCode": 500, "statusText": "Oops"}, "took": 3}), TOOL),
        (said({"request": {"url": "/a"}, "response": {"statusCode": 404}}), CALLER),
        (said({"request": {"url": "/a"}, "response": {"statusCode": 200, "body": {"error": "none"}}}), OK),
    ],
)
def test_codes_and_odd_answers(replies, answer, outcome):
    assert replies.outcome(answer) == outcome


def test_a_guessed_failure_is_relayed_unchanged_and_falls_back_only_from_a_read_only_tool(site):
    replies = Replies(site, tools={name: {"fallback": "spare"} for name in ("act", "look")})
    answer = said("Error: connection refused")
    assert replies.call(answer) == answer["result"]
    assert [(each["tool"], each["outcome"], each["attempts"]) for each in admin(replies.gateway, "calls")] == [
        ("r_act", TOOL, 1)
    ]
    assert replies.call(answer, "look")["content"][0]["text"] == "from the spare"


def test_a_fallback_that_may_have_worked_is_not_followed_by_another(site):
    replies = Replies(site, tools={"look": {"fallback": ["act", "spare"]}})
    assert replies.call(said("Error: connection refused"), "look")["_meta"] == {"toolscore/fallback": "r_act"}


def test_the_manifest_overrules_the_judgement_without_a_restart(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    client = gateway.connect()

    def outcome(text, **more):
        client.call("p_verbatim", result=json.dumps(said(text, **more)["result"]))
        return admin(gateway, "calls", limit=1)[-1]["outcome"]

    pid = client.value("p_whoami")["pid"]
    assert outcome("E17", isError=True) == TOOL
    rules = [("^E17", CALLER), ("(?i)^sold out", TOOL), ("^E", OK)]
    for_another_tool = {"match": ".", "outcome": "server_fault", "tool": "whoami"}
    written = [for_another_tool, *({"match": match, "outcome": each} for match, each in rules)]
    site.manifest({"p": puppet(outcomes=written)})
    eventually(lambda: outcome("E17", isError=True) == CALLER)
    assert [outcome("Sold out"), outcome("Sold out " + "😀\n" * 10**5), outcome("E5", isError=True)] == [TOOL, TOOL, OK]
    assert client.value("p_whoami")["pid"] == pid
    assert admin(gateway, "calls", limit=1)[-1]["outcome"] == "server_fault"


def test_a_pattern_that_takes_too_long_is_given_up(site):
    replies = Replies(site, outcomes=[{"match": "^(a|aa)+$", "outcome": OK}, {"match": "!", "outcome": CALLER}])
    assert [replies.outcome(said("a" * 200 + "!")) for _ in range(3)] == [CALLER] * 3
    replies.gateway.says("takes too long, so r_act skips it from now on")


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"match": "(", "outcome": OK}, "Is not a regular expression"),
        ({"match": "((a{999}){999}){999}", "outcome": OK}, "more than 10000 times"),
        ({"match": "a", "outcome": "denied"}, 'Expected "ok", "caller_error"'),
        ({"match": "a"}, "This key is needed"),
    ],
)
def test_a_bad_rule_is_explained(site, rule, complaint):
    site.manifest({"p": puppet(outcomes=[rule])})
    assert complaint in site.run("sync", status=2).stderr


def test_a_function_keeps_its_score_when_callers_name_missing_files(site):
    source = """
        from pathlib import Path
        from toolscore import tool

        @tool
        def count(path: str) -> int:
            "Count a file's lines."
            return len(Path(path).read_text().splitlines())

        @tool
        def settings() -> str:
            "Show the settings."
            return Path("settings.ini").read_text()

        @tool
        def stock() -> dict:
            "Say what is in stock."
            return {"error": "The warehouse timed out"}
    """
    site.write("mine.py", source)
    site.manifest({"mine": {"python": "mine.py"}})
    gateway = site.launch()
    client = gateway.connect()
    for _ in range(3):
        client.failure("mine_count", path="nowhere.txt")
    client.failure("mine_settings")
    client.call("mine_stock")
    assert [each["outcome"] for each in admin(gateway, "calls")] == [CALLER] * 3 + [TOOL] * 2
    assert score_of(gateway, "mine_count")["toolErrors"] == 0


@pytest.mark.slow
@pytest.mark.posix("git, and servers that are installed for Linux")
def test_real_servers_are_not_blamed_for_their_callers_mistakes(site):
    for name in ("inside", "outside"):
        subprocess.run(["git", "init", "--quiet", site.folder / name], check=True)
    git = {"command": str(externals.python_environment("git") / "mcp-server-git"), "args": ["--repository", "inside"]}
    sqlite = {"command": str(externals.python_environment("sqlite") / "mcp-server-sqlite"), "args": ["--db-path", "db"]}
    site.manifest({"git": git, "db": sqlite})
    gateway = site.launch()
    client = gateway.connect()
    client.call("git_git_status", repo_path=str(site.folder / "inside"))
    client.call("git_git_status", repo_path=str(site.folder / "outside"))
    client.call("db_read_query", query="SELECT 'Database error: none' AS error")
    assert not client.call("db_read_query", query="SELECT * FROM nothing").get("isError")
    site.write("db", "This is no longer a database. " * 10)
    client.call("db_list_tables")
    assert [each["outcome"] for each in admin(gateway, "calls")] == [OK, CALLER, OK, CALLER, TOOL]


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("........ [ 3%]\n\n2 failed, 9 passed\n[job 4: exit status 1]", "exit status 1: 2 failed, 9 passed"),
        ("[job 4: exit status 2]", "exit status 2"),
        ('{\n  "error": {\n    "message": "No such board"\n  }\n}', "No such board"),
        ('{"status": 503, "message": "Later"}', "503: Later"),
        ('{\n  "success": false\n}', '{"success":false}'),
        ('HTTP 404 Not Found.\nLink: <a>\n{\n "detail": "No pet 7"\n}', "HTTP 404 Not Found. No pet 7"),
        ('API error: {"errors": [{"message": "Too late"}]}', "API error: Too late"),
        ("The query failed:\n  no such table\n  more", "The query failed: no such table"),
        ("Traceback (most recent call last):\n  File x\nKeyError: 7\nnote", "KeyError: 7"),
        ('Bad {"json\nsecond line', 'Bad {"json'),
        (" \n", None),
    ],
)
def test_the_stored_error_is_the_line_that_says_most(text, summary):
    assert error_summary(text) == summary


def test_a_long_error_keeps_its_end_where_the_cause_is():
    summary = error_summary(f"Query failed: {'while retrying, ' * 40}Connection refused")
    assert (len(summary), summary[:13], summary[-18:]) == (300, "Query failed:", "Connection refused")


def test_a_call_without_arguments_is_judged(replies):
    replies.site.write("answer.json", json.dumps(said("Error: no such board")))
    replies.client.request("tools/call", {"name": "r_act"})
    assert admin(replies.gateway, "calls", limit=1)[-1]["outcome"] == CALLER


def test_the_record_has_that_line(replies):
    assert replies.record(said({"error": "No such board", "code": 7}))["error"] == "No such board"
