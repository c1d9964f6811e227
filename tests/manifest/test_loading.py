"""Reading `mcp_servers.json`: as people save it, and with the mistakes that they make."""

import json

import pytest

from tests.support.sandboxes import DEFAULT_SERVERS
from tests.support.site import WINDOWS, puppet

MISTAKES = [
    ('{\n"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}', 3, "A comma is missing"),
    ('{\n"mcpServers": {\n"a": {"command": "x"}}', 3, "Add the } that closes line 1"),
    ("{\n'mcpServers': {}}", 2, "straight double quotes"),
    ('{"mcpServers": {"a":\n{"command": "C:\\Users\\x"}}}', 2, "each backslash twice"),
    ('{"mcpServers": {"a": {"url": "http://x"},\n"a": {}}}', 2, '"a" is given twice, first on line 1'),
    ('{"mcpServers": {"a": {"disabled":\nTrue}}}', 2, "Write true"),
    ("", 1, "The file is empty"),
    ("[]", 1, "Expected an object"),
    ('{\n"mcpservers": {}}', 2, 'Did you mean "mcpServers"'),
    ('{"a": {"command": "x"}}', 1, 'Servers belong under "mcpServers"'),
    ('{"mcpServers": {},\n"maxNameLenght": 40}', 2, 'Did you mean "maxNameLength"'),
    ('{"mcpServers": {},\n"maxNameLength": 4}', 2, "maxNameLength: Expected greater than or equal to 16"),
    ('{"mcpServers": {"a": {\n"comand": "x"}}}', 2, 'mcpServers.a.comand: Unknown key. Did you mean "command"'),
    ('{"mcpServers": {\n"a": {}}}', 2, 'Add "command"'),
    ('{"mcpServers": {\n"a": "npx server"}}', 2, "mcpServers.a: Expected an object"),
    ('{"mcpServers": {"a": {"command": "x",\n"url": "http://x"}}}', 2, 'either "command" or "url"'),
    ('{"mcpServers": {"a": {"command": "x",\n"args": "-y server"}}}', 2, "mcpServers.a.args: Expected a list"),
    ('{"mcpServers": {"a": {"command": "x",\n"timeout": "30s"}}}', 2, "number of seconds"),
    ('{"mcpServers": {"a": {"command": "x",\n"scope": "global"}}}', 2, '"shared" or "workspace"'),
    ('{"mcpServers": {"a": {"command": "x", "tools": {"t": {\n"nmae": "u"}}}}}', 2, 'Did you mean "name"'),
    ('{"mcpServers": {"a": {\n"url": "localhost:80/mcp"}}}', 2, "starts with http://"),
    ('{"mcpServers": {"a": {"url": "http://x", "headers": {\n"K": "a\\r\\nb"}}}}', 2, "line break"),
    (
        '{"mcpServers": {"a": {"command": "x", "args": [\n"${HOMEE}"]}}}',
        2,
        'args[0]: The variable HOMEE is not set. Did you mean "HOME"',
    ),
    ('{"mcpServers": {"a": {\n"python": "./tols.py"}}}', 2, 'Did you mean "tools.py"'),
    ('{"mcpServers": {"a": {"command": "x",\n"cwd": "nowhere"}}}', 2, "There is no folder"),
    ('{"mcpServers": {"a": {"command": "x",\n"envFile": ".env"}}}', 2, "cannot be read"),
    ('{"mcpServers": {"a_b": {"command": "x"},\n"a b": {"command": "x"}}}', 2, "both name their tools a-b_*"),
    ('{"mcpServers": {"a": {"command": "x",\n"baseUrl": "x"}}}', 2, 'Only a server with "openapi"'),
    ('{"mcpServers": {"a": {"url": "http://x",\n"args": ["y"]}}}', 2, 'with "command" takes this, and this has "url"'),
    ('{"mcpServers": {"a": {"url": "http://x",\n"sandbox": true}}}', 2, 'sandbox: Only a server with "command"'),
    ('{"mcpServers": {"a": {"url": "http://x",\n"args": "y"}}}', 2, "mcpServers.a.args: Expected a list"),
    ('{"mcpServers": {"a": {"url": "http://x",\n"type": "stdio"}}}', 2, '"stdio" does not go with "url"'),
    ('{"mcpServers": {"a": {"openapi": "x", "credentials": {\n"baerer": "y"}}}}', 2, 'Did you mean "bearer"'),
    ('{"mcpServers": {},\n"records": {"maxAgeDay": 9}}', 2, 'Did you mean "maxAgeDays"'),
    ('{"mcpServers": {},\n"tasks": {"modle": "m"}}', 2, 'Did you mean "model"'),
    ('{"sandbox": {\n"network": "nine"}}', 2, "sandbox.network"),
    (
        '{"mcpServers": {\n"a": {"builtin": "search", "options": {"folders": ["' + "x" * 300 + '"]}}}}',
        2,
        "There is no folder" if WINDOWS else "name too long",
    ),
]


def test_every_mistake_gets_its_file_line_and_fix_and_exit_2(site):
    site.write("tools.py", "")
    arguments = []
    for number, (text, _, _) in enumerate(MISTAKES):
        # Later files win, so each gets server names of its own.
        arguments += ["-c", site.write(f"{number}.json", text.replace('"a"', f'"a{number}"').encode())]
    said = site.run("launch", *arguments, status=2).stderr.splitlines()
    for number, (_, line, words) in enumerate(MISTAKES):
        words = words.replace(".a.", f".a{number}.").replace(".a:", f".a{number}:").replace('"a"', f'"a{number}"')
        about = [each for each in said if each.startswith(f"{site.folder / str(number)}.json:")]
        assert any(f".json:{line}: " in each and words in each for each in about), (words, about)


def test_a_manifest_that_is_not_there_is_bad_usage(site):
    assert "toolscore init" in site.run("launch", "-c", "absent.json", status=2).stderr
    assert "absent.py" in site.run("launch", "absent.py", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_manifest_works_however_it_was_saved(site, encoding):
    entry = json.dumps(puppet(env={"WORD": "café // kept"}), ensure_ascii=False)
    text = (
        f'// mine\r\n{{ /* all of them */\r\n\t"mcpServers":\u00a0{{"my server": {entry}, // the one\r\n}},\r\n}}\r\n'
    )
    site.write("mcp_servers.json", text.encode(encoding))
    assert json.loads(site.run("call", "my-server_whoami").stdout)["env"]["WORD"] == "café // kept"


def test_variables_are_filled_in_from_the_environment_and_an_env_file(site):
    site.write("config/.env", b'\xef\xbb\xbf# keys\r\nexport FROM_FILE="a b"\r\nBOTH=file\r\n')
    site.write("config/token.txt", "from a file\n")
    written = {
        "PLAIN": "${GIVEN}-${env:GIVEN}",
        "DEFAULT": "${ABSENT:-fallback}${EMPTY:-!}",
        "LITERAL": "$${GIVEN} $GIVEN",
        "NESTED": "${TRICKY}",
        "FILE": "${file:token.txt}, ${FROM_FILE}",
        "PLACES": "${workspaceFolder} ${userHome}",
        "BOTH": "manifest",
        "PORT": 8080,
    }
    off = {"command": "${ABSENT}", "disabled": True}
    path = site.write("config/servers.json", {"mcpServers": {"p": puppet(env=written, envFile=".env"), "off": off}})
    given = {"GIVEN": "g", "EMPTY": "", "TRICKY": "${GIVEN}"}
    about = json.loads(site.run("call", "p_whoami", "-c", path, env=given).stdout)
    assert about["cwd"] == str(path.parent)
    assert {name: about["env"][name] for name in (*written, "FROM_FILE")} == {
        "PLAIN": "g-g",
        "DEFAULT": "fallback!",
        "LITERAL": "${GIVEN} $GIVEN",
        "NESTED": "${GIVEN}",
        "FILE": "from a file, a b",
        "PLACES": f"{path.parent} {site.user_home}",
        "BOTH": "manifest",
        "PORT": "8080",
        "FROM_FILE": "a b",
    }


def test_the_manifest_is_the_one_named_else_this_folders_else_the_homes(site):
    def names(*arguments):
        return [(each["name"], each["state"]) for each in site.json("status", *arguments)]

    assert names() == [
        (name, "running" if name in ("workspace", "registry", "human") else "idle") for name in DEFAULT_SERVERS
    ]
    (site.home / "mcp_servers.json").write_text(json.dumps({"mcpServers": {"home": puppet()}}))
    assert names() == [("home", "idle")]
    site.manifest({"here": puppet(), "both": puppet()})
    assert names() == [("here", "idle"), ("both", "idle")]
    site.write("later.json", {"mcpServers": {"both": puppet(disabled=True)}})
    assert names("-c", "mcp_servers.json", "-c", "later.json") == [("here", "idle"), ("both", "disabled")]


def test_tools_can_be_hidden_renamed_described_and_timed(site):
    changes = {
        "die": {"disabled": True},
        "request": {"name": "inspect", "description": "Shows the request."},
        "block": {"timeout": 0.1},
        "ecko": {"disabled": True},
    }
    site.manifest({"p": puppet(tools=changes), "q": puppet(onlyTools=["echo"])})
    gateway = site.launch()
    for route, prefix in (("/mcp", "p_"), ("/mcp/p", "")):
        client = gateway.connect(route=route)
        tools = client.tools()
        assert tools[f"{prefix}inspect"]["description"] == "Shows the request."
        assert client.value(f"{prefix}inspect")["name"] == "request"
        for gone in ("die", "request"):
            assert prefix + gone not in tools
            assert client.answer_to(client.start_call(prefix + gone))["error"]["code"] == -32602
        assert "within 0.1 s" in client.failure(f"{prefix}block", until="never")
    assert list(gateway.connect(route="/mcp/q").tools()) == ["echo"]
    assert 'Did you mean "echo"' in gateway.status("p")["warnings"][0]
