"""An exported run is served again without its servers, or checked against them."""

import codecs
import json
import shutil

import psutil
import pytest

from tests.support import externals
from tests.support.records import LAB, Lab, lines_of
from tests.support.site import Site, puppet
from tests.support.wire import RpcFailure, text_of


def heard(client, tool, arguments):
    try:
        return client.request("tools/call", {"name": tool, "arguments": arguments})
    except RpcFailure as error:
        return error.code, error.message


CALLS = [
    ("lab_ticket", {}),
    ("lab_forecast", {"city": "Oslo"}),
    ("lab_ticket", {}),
    ("lab_pay", {"amount": "7"}),
    ("lab_pay", {}),
    ("p_fail", {"error": {"code": 7, "message": "No"}}),
    ("lab_tickt", {}),
    ("p_verbatim", {"result": '{"content": []}', "encoding": "utf-8"}),
    ("p_big", {"size": 5000}),
    ("registry_search", {"query": "weather"}),
    ("registry_call", {"name": "lab_forecast", "arguments": {"city": "Zürich"}}),
]


@pytest.fixture(scope="module")
def recorded(shared_site):
    """The site, with run.jsonl in its folder; what the agent was listed; and what it was answered."""
    site = shared_site
    site.run("secrets", "set", "token", input=b"very-secret")
    servers = {"lab": Lab(site, "lab").entry, "p": puppet(env={"T": "${secret:token}"}, maxResultChars=2000)}
    site.manifest({**servers, "registry": {"builtin": "registry"}})
    gateway = site.launch()
    client = gateway.connect(route="/mcp?run=one")
    listed, answers = client.tools(), [heard(client, *call) for call in CALLS]
    client.call("p_request", header="Bearer very-secret", n=1)
    gateway.connect(route="/mcp?run=two").call("lab_ticket")
    site.run("export", "one", "-o", "run.jsonl")
    site.run("export", "*", "-o", "both.jsonl")
    gateway.stop()
    return site, listed, answers


@pytest.fixture(scope="module")
def replaying(recorded, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("elsewhere"))
    site.manifest({"p": puppet(env={"T": "${secret:absent}"})})
    yield site.launch("--replay", recorded[0].folder / "both.jsonl")
    site.close()


@pytest.mark.slow
def test_a_replay_lists_and_answers_as_the_run_did_with_no_server_or_secret(recorded, replaying):
    _, listed, answers = recorded
    client = replaying.connect(route="/mcp?run=again")
    assert list(client.tools().items()) == list(listed.items())
    assert "Be kind to puppet" in client.greeting["instructions"]
    assert [heard(client, *call) for call in CALLS] == answers
    assert "Bearer [secret]" in client.text("p_request", n=1.0, header="Bearer whatever-it-is-now")
    assert psutil.Process(replaying.process.pid).children() == []
    assert replaying.site.json("calls") == []


def test_repeated_calls_get_their_answers_in_order_and_each_label_starts_over(replaying):
    client = replaying.connect("stateless", "/mcp/lab?run=mine")
    assert [client.value("ticket") for _ in range(3)] == [1, 2, 3]
    assert "only 3 times" in client.failure("ticket")
    assert replaying.connect(route="/mcp?run=another").value("lab_ticket") == 1
    assert replaying.connect(route="/mcp?run=two").value("lab_ticket") == 3  # a recorded label chooses its run


def test_a_call_that_is_not_in_the_run_gets_the_nearest_and_so_does_one_that_only_another_call_made(replaying):
    client = replaying.connect()
    assert client.failure("lab_forecast", city="Zürich").split("\n") == [
        'This call of lab_forecast is not in the recording. The nearest one is lab_forecast {"city": "Oslo"}',
        *("(- recorded, + this call)", '-city: "Oslo"', '+city: "Zürich"'),
    ]
    assert "The nearest one is p_" in client.failure("p_echo", size=5000)
    assert "not in the recording" in client.failure("p_request", n=2, header="Bearer x")


def test_commands_say_when_they_use_a_replay_and_verify_never_does(recorded, replaying):
    done = replaying.site.run("call", "lab_forecast", "city=Oslo")
    assert (done.stdout, "replays" in done.stderr) == ("Oslo: sunny\n", True)
    assert "secret" in replaying.site.run("verify", recorded[0].folder / "run.jsonl", status=2).stderr


def test_a_file_as_people_save_it_replays_over_stdio_from_its_start_for_each_client(site, recorded):
    text = "// for CI\n\n" + (recorded[0].folder / "run.jsonl").read_text()
    site.write("saved.jsonl", codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"))
    for client in [site.stdio("--replay", "saved.jsonl").open() for _ in range(2)]:
        assert client.text("registry_call", name="lab_forecast", arguments={"city": "Zürich"}) == "Zürich: sunny"


@pytest.mark.slow
def test_a_file_that_is_no_recording_is_refused_with_its_line_and_the_next_step(site, recorded):
    text = (recorded[0].folder / "run.jsonl").read_text()
    for content, reason in (
        ("", "holds no run"),
        (text[:-50], f":{text.count(chr(10))}: This is not one whole JSON object"),
        (text.replace('"version":1', '"version":2', 1), ":1: A newer ToolScore"),
        (text.replace('"tool":"lab_ticket"', '"tool":5', 1), ":2: Expected `str`"),
        ('{"mcpServers": {}}', ":1: This is not a line of an exported run"),
        (recorded[0].run("export", "one", "--format", "chat").stdout, "without --format chat"),
    ):
        site.write("bad.jsonl", content.encode())
        assert reason in site.run("launch", "--replay", "bad.jsonl", status=2).stderr
    assert "cannot be read" in site.run("verify", "absent.jsonl", status=2).stderr


@pytest.mark.slow
def test_verify_shows_what_changed_and_sends_only_read_only_calls_unless_told(site, recorded):
    shutil.copy(recorded[0].folder / "run.jsonl", site.folder)
    lab = Lab(site, "lab")
    site.manifest({"lab": lab.entry, "p": puppet(maxResultChars=2000), "registry": {"builtin": "registry"}})
    said = site.run("verify", "run.jsonl").stdout
    assert "2 same, 0 changed, 10 skipped" in said
    assert "Skipped 2 calls of lab_pay: not marked read-only" in said
    assert lab.calls == 2
    statuses = {each["tool"]: each["status"] for each in site.json("verify", "run.jsonl", "--all")}
    assert {tool for tool in statuses if statuses[tool] != "same"} == {"lab_tickt", "registry_search", "p_request"}

    site.write("lab.py", LAB.replace("for a city", "for a town"))
    site.manifest({"lab": Lab(site, "lab", "cloudy").entry})
    site.launch()
    said = site.run("verify", "run.jsonl", status=1).stdout
    assert '-content[0].text: "Oslo: sunny"\n    +content[0].text: "Oslo: cloudy"' in said
    assert '+description: "Get the weather forecast for a town."' in said
    assert "p_big {" in site.run("verify", "run.jsonl", "--all", status=1).stdout

    run, *calls = lines_of((site.folder / "run.jsonl").read_text())
    for tool in run["tools"]:
        tool["definition"]["annotations"] = {"readOnlyHint": True}
    site.write("edited.jsonl", "\n".join(map(json.dumps, [run, calls[3]])))
    assert "0 same, 0 changed, 1 skipped" in site.run("verify", "edited.jsonl").stdout


@pytest.mark.slow
def test_a_run_that_used_code_files_and_a_third_party_server_replays_identically_with_an_empty_manifest(site):
    externals.bubblewrap()
    command, *arguments = externals.node_program("mcp-server-everything")
    servers = {
        "code": {"builtin": "code"},
        "files": {"builtin": "files"},
        "all": {"command": command, "args": arguments},
    }
    site.manifest(servers, sandbox={"spares": 0})
    calls = [
        ("files_write", {"path": "a.txt", "content": "1 2 3"}),
        *[("code_run", {"code": "import random; open('a.txt', 'a').write(str(random.random()))"})] * 2,
        ("files_read", {"path": "a.txt"}),
        ("code_run", {"code": "1 / 0"}),
        ("all_get-tiny-image", {}),
        ("all_get-structured-content", {"location": "Chicago"}),
    ]
    gateway = site.launch()
    client = gateway.connect("stateless", "/mcp?run=real")
    listed, answers = client.tools(), [heard(client, *call) for call in calls]
    assert "1 2 30." in text_of(answers[3])
    assert "structuredContent" in answers[-1]
    site.run("export", "real", "-o", "run.jsonl")
    gateway.stop()
    site.manifest({})
    again = site.launch("--replay", "run.jsonl", env={"TOOLSCORE_HOME": site.user_home / "new"}).connect("stateless")
    assert again.tools() == listed
    assert [heard(again, *call) for call in calls] == answers


@pytest.mark.slow
def test_the_demo_flips_the_ranking_and_replays_its_run_leaving_nothing_behind(site):
    scratch = site.folder / "scratch"
    scratch.mkdir()
    said = site.run("demo", env={"TMPDIR": scratch, "TOOLSCORE_URL": "http://127.0.0.1:1", "PATH": ""}).stdout
    first = [
        line.split()[0]
        for before, line in zip(said.split("\n"), said.split("\n")[1:], strict=False)
        if "DESCRIPTION" in before
    ]
    assert first == ["north_convert", "south_convert", "north_convert"]
    assert "141 of 141 answers are identical" in said
    assert (list(scratch.iterdir()), site.json("calls")) == ([], [])


@pytest.mark.slow
def test_verify_sees_through_a_fallback_and_says_when_a_file_is_cut_short(site):
    east, west = Lab(site, "east", tools={"forecast": {"fallback": "west_forecast"}}), Lab(site, "west")
    site.manifest({"east": east.entry, "west": west.entry})
    for _ in range(2):
        site.run("call", "east_forecast", "city=Oslo", "--run", "r")
    site.write("cut.jsonl", "\n".join(site.run("export", "r").stdout.splitlines()[:-1]))
    assert "had 2 calls, and the file has 1 of them" in site.run("verify", "cut.jsonl").stderr
    east.make("fail")
    assert 'answeredByFallback: "west_forecast"' in site.run("verify", "cut.jsonl", status=1).stdout
