"""Valid input, damaged at random with a fixed seed. `FUZZ=100` runs a hundred times as much."""

import json
import os
import random

import pytest

from tests.support.site import KEY, puppet
from tests.support.wire import META
from toolscore.common.errors import UsageError
from toolscore.manifest.loader import load
from toolscore.manifest.sources import Sources
from toolscore.protocol import framing, messages
from toolscore.tasks.pool import read_tasks
from toolscore.upstream.kinds import SERVER_SCHEMA

TIMES = int(os.environ.get("FUZZ", 1))
pytestmark = pytest.mark.timeout(180 * TIMES)

SPLINTERS = [
    *(bytes([each]) for each in b'{}[]",:\\\n\r\0\xff/#$ '),
    b"\\ud800",
    b"\xef\xbb\xbf",
    b"/*",
    b"${",
    b"1e999",
]
VALUES = [None, True, -1, 0.5, 10**30, "", "\0", "${", "\ud800", "a" * 300, [], [None], [[]], {}, {"": None}, {"a": {}}]
ENVELOPE = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}, META + "logLevel": "info"}
REQUESTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}, "clientInfo": {"name": "a"}},
    "tools/call": {"name": "p_echo", "arguments": {"a": [1, "é"]}, "_meta": {"progressToken": 1}},
    "tools/list": {"cursor": "0"},
    "prompts/get": {"name": "p_greet", "arguments": {"who": "a"}, "requestState": "a.b", "inputResponses": {"q": {}}},
    "resources/read": {"uri": "puppet://note"},
    "resources/subscribe": {"uri": "puppet://note"},
    "completion/complete": {
        "ref": {"type": "ref/resource", "uri": "puppet://note"},
        "argument": {"name": "a", "value": ""},
    },
    "logging/setLevel": {"level": "info"},
    "server/discover": {},
}
MANIFEST = {
    "mcpServers": {
        "a": {
            "command": "sh",
            "args": ["-c", "${X:-y}"],
            "env": {"K": "v"},
            "cwd": ".",
            "tools": {"t": {"fallback": "b_t"}},
        },
        "b": {"url": "https://example.com/mcp", "headers": {"X-Key": "${secret:k}"}, "oauth": {"clientId": "c"}},
        "c": {"builtin": "search", "options": {"providers": [{"provider": "brave", "key": "k"}], "folders": ["."]}},
        "d": {"openapi": "https://example.com/api.json", "credentials": {"key": "k", "header": "X"}, "tags": ["a"]},
        "e": {"python": "json", "scope": "workspace", "sandbox": True},
    },
    "sandbox": {"allowHosts": ["a:1"], "mounts": ["/usr/share:/data:ro"], "env": {"A": "b"}, "requests": {"cpu": "1"}},
    "agents": {"a": {"allow": ["a_*"], "callsPerMinute": 1}},
    "jwt": {"issuer": "https://example.com", "audience": "a"},
    "tasks": {"model": "m", "profiles": {"p": {"apiKey": "${secret:k}"}}},
}
OTHERS = {
    "config.toml": b'[mcp_servers.a]\ncommand = "sh"\nargs = ["-c"]\nenv_vars = ["A"]\n[mcp_servers.a.env]\nK = "v"\n',
    "config.yaml": b"mcpServers:\n  - name: a\n    command: sh\n    args: [-c]\n    env: {K: '${{ secrets.K }}'}\n",
}
CHECKS = [
    {"type": "near", "value": 1},
    {"type": "json_schema", "schema": {"type": "object"}},
    {"type": "file_matches", "path": "a", "pattern": "a"},
]
TASK = {"id": "a", "task": "b", "files": {"c": "d", "e": {"base64": "AA=="}, "f": {"from": "tasks"}}, "checks": CHECKS}


def splintered(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        start, source = dice.randrange(len(data) + 1), dice.randrange(len(data) + 1)
        data[start : start + dice.choice((0, 1, 1, 8))] = dice.choice([*SPLINTERS, b"", data[source : source + 12]])
    return bytes(data)


def swapped(value, dice):
    """With one part, at any depth, replaced."""
    if not (value and isinstance(value, dict | list)) or dice.random() < 0.1:
        return dice.choice(VALUES)
    copy = value.copy()
    place = dice.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[place] = swapped(copy[place], dice)
    return copy


def damaged(value, dice):
    return (
        splintered(json.dumps(value).encode(), dice)
        if dice.random() < 0.4
        else json.dumps(swapped(value, dice)).encode()
    )


def test_a_damaged_request_gets_an_answer_and_never_an_internal_error(site):
    site.manifest({"p": puppet(timeout=5)})
    gateway, dice = site.launch(), random.Random(1)
    session = gateway.connect().headers["mcp-session-id"]
    for _ in range(500 * TIMES):
        method, params = dice.choice([*REQUESTS.items()])
        headers = {"mcp-session-id": session, "accept": "application/json"}
        if dice.random() < 0.5:
            params, name = {**params, "_meta": ENVELOPE}, params.get("name") or params.get("uri")
            headers = {
                "mcp-protocol-version": "2026-07-28",
                "mcp-method": method,
                "mcp-name": name,
                "accept": "application/json",
            }
        answer = gateway.post(
            body := damaged({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, dice), **headers
        )
        assert answer.status_code in (200, 202, 400, 404), body
        assert "Internal error" not in answer.text, body
    assert gateway.connect(key=KEY).value("p_echo") == {}


def test_a_damaged_stream_gives_bounded_frames_that_are_messages_or_refused():
    dice, frame = random.Random(1), messages.encode_result(1, {"content": [{"type": "text", "text": "é"}]})
    for _ in range(2000 * TIMES):
        lines = framing.LineSplitter(100).feed(splintered(framing.line(frame) * 3, dice))
        events = framing.EventParser(100).feed(splintered(framing.event(frame) * 3, dice))
        for each in (*lines, *(event.data for event in events)):
            if not isinstance(each, framing.OversizedFrame):
                assert len(each) <= 100
                try:
                    sent = messages.encode_result(1, messages.decode(each).result or {})
                except messages.MalformedMessage as error:
                    sent = messages.encode_error(error.request_id, error)
                assert json.loads(framing.line(sent))["jsonrpc"] == "2.0"


@pytest.mark.slow
def test_a_damaged_manifest_loads_or_has_problems_that_name_its_file(tmp_path):
    dice, (home, folder) = random.Random(1), (tmp_path / "home", tmp_path / "project")
    folder.mkdir()
    (folder / "mcp_servers.json").write_text(json.dumps(MANIFEST))
    assert load(Sources((folder / "mcp_servers.json",)), SERVER_SCHEMA, home, lambda _: "a secret").problems == []
    for _ in range(600 * TIMES):
        path = folder / dice.choice([*OTHERS, *["mcp_servers.json"] * 4])
        path.write_bytes(splintered(OTHERS[path.name], dice) if path.name in OTHERS else damaged(MANIFEST, dice))
        problems = load(Sources((path,)), SERVER_SCHEMA, home, lambda _: "a secret").problems
        assert all(path.name in str(each) for each in problems), path.read_bytes()


def test_a_damaged_task_is_read_or_refused_with_its_file(tmp_path):
    dice, path = random.Random(1), tmp_path / "tasks"
    for _ in range(500 * TIMES):
        path.write_bytes(damaged(TASK, dice))
        try:
            said = [str(path) for each in read_tasks(path) if json.dumps(each.as_json())]
        except UsageError as error:
            said = [str(error)]
        assert all(each.startswith(str(path)) for each in said)
