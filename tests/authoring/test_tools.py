"""Functions marked `@tool`, as a client meets them."""

import base64
import json
import sys

import pytest

from tests.support.site import ALLOW_ALL, SERVERS, WINDOWS, eventually, is_alive
from tests.support.wire import ALL_CAPABILITIES, StdioWire, text_of
from toolscore import Context, Image, ToolError, tool

ERAS = ("handshake", "stateless")


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.manifest(
        {"mine": {"python": str(SERVERS / "decorated.py"), "options": {"unit": "${UNIT}"}}}, agents=ALLOW_ALL
    )
    return shared_site.launch(env={"UNIT": "metres"})


@pytest.fixture(scope="module")
def client(gateway):
    return gateway.connect(route="/mcp/mine")


@pytest.fixture(scope="module")
def tools(client):
    return client.tools()


def test_a_google_docstring_describes_the_tool_and_its_arguments(tools):
    assert tools["convert"]["description"] == "Convert US dollars to another currency."
    assert tools["convert"]["inputSchema"] == {
        "type": "object",
        "properties": {
            "amount": {"type": "number", "description": "Dollars to convert."},
            "currency": {"type": "string", "default": "EUR", "description": "ISO 4217 code."},
        },
        "required": ["amount"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("name", "summary", "argument", "note"),
    [("numpy_style", "Count up.", "count", "How far."), ("sphinx", "Shout.", "word", "What to shout.")],
)
def test_numpy_and_sphinx_docstrings_do_too(tools, name, summary, argument, note):
    assert tools[name]["description"] == summary
    assert tools[name]["inputSchema"]["properties"][argument]["description"] == note


def test_the_decorators_arguments_become_annotations(tools):
    assert tools["sphinx"]["annotations"] == {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False}
    assert tools["everything"]["description"] == "Take one of everything."


def test_schemas_are_flat_and_fully_typed(tools):
    schema = tools["everything"]["inputSchema"]
    properties = schema["properties"]
    assert "$ref" not in json.dumps(schema)
    assert all(each.keys() & {"type", "anyOf"} for each in properties.values())
    assert properties["order"]["properties"]["item"] == {"type": "string", "description": "What is ordered."}
    assert properties["movie"]["required"] == ["title"]
    assert properties["colour"] == {"type": "string", "enum": ["red", "blue"]}
    assert properties["level"] == {"type": "integer", "minimum": 1, "maximum": 5, "description": "How hard."}
    assert properties["note"]["description"] == "A remark."
    assert properties["only"] == {"type": "string", "enum": ["one"], "default": "one"}
    assert properties["pair"]["items"] == {"type": "integer"}
    assert "format" not in properties["place"]


def test_arguments_arrive_as_the_types_that_were_declared(client):
    arguments = {"order": {"item": "tea"}, "point": {"x": 1}, "movie": {"title": "Up"}, "colour": "red"}
    arguments |= {"mode": "fast", "level": 2, "either": ["a"], "day": "2020-02-29", "pair": [1, 2], "place": "x"}
    assert client.call("everything", **arguments)["structuredContent"] == {
        "order": "Order",
        "point": "Point",
        "movie": "dict",
        "colour": "Colour",
        "mode": "str",
        "level": "int",
        "either": "list",
        "day": "date",
        "note": "NoneType",
        "only": "str",
        "pair": "tuple",
        "place": "WindowsPath" if WINDOWS else "PosixPath",
        "anything": "NoneType",
    }
    assert "day" in client.failure("everything", **{**arguments, "day": "2021-02-29"})


def test_a_recursive_model_works(client):
    assert client.value("depth", tree={"children": [{"children": [{}]}]}) == 3


def test_a_parameter_may_have_any_name_and_kind(client):
    assert client.value("awkward_names", schema="s", _private=1, more=2) == ["s", 1, False, "t", {"more": 2}]


def test_results_are_structured_and_always_have_text(client, tools):
    assert tools["mirror"]["outputSchema"]["properties"].keys() == {"x", "y"}
    result = client.call("mirror", point={"x": 1, "y": 2})
    assert result["structuredContent"] == json.loads(text_of(result)) == {"x": 2, "y": 1}
    assert tools["convert"]["outputSchema"]["properties"] == {"result": {"type": "number"}}
    assert client.call("convert", amount=3) == {
        "content": [{"type": "text", "text": "1.5"}],
        "structuredContent": {"result": 1.5},
    }
    assert client.call("sphinx", word="é") == {"content": [{"type": "text", "text": "É"}]}
    assert client.text("nothing") == "Done."


def test_a_result_that_breaks_its_annotation_is_reported(client):
    assert "does not match its return annotation" in client.failure("liar")


def test_pictures_come_back_as_images(client):
    [image] = client.call("picture")["content"]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
    assert [block["type"] for block in client.call("picture", captioned=True)["content"]] == ["text", "image"]


def test_methods_are_bound_to_the_files_instance(client, tools):
    assert tools["bump"]["inputSchema"]["properties"].keys() == {"by"}
    assert client.value("bump", by=2) == client.value("peek") > 100
    assert client.value("zero") == 0


def test_errors_reach_the_model_and_tracebacks_the_log(client, gateway):
    pid = client.value("about")["pid"]
    assert client.failure("fail", how="politely") == "There is no such city. Try its English name."
    assert client.failure("fail", how="oddly").startswith("fail failed: KeyError: 'oddly' (decorated.py:")
    assert "SystemExit" in client.failure("fail", how="exit")
    assert client.value("about")["pid"] == pid
    assert "raise KeyError(how)" in gateway.site.run("logs", "mine").stdout


def test_printing_and_reading_never_touch_the_protocol(client, gateway):
    assert client.text("noisy") == "read ''"
    log = gateway.site.run("logs", "mine").stdout
    assert "from a child" in log
    assert "this goes to the log" in log


def test_a_tool_that_crashes_its_process_costs_only_its_own_call(client):
    for _ in range(6):
        assert "exited with status 9" in client.failure("fail", how="crash")
    assert client.value("convert", amount=2) == 1


def test_slow_calls_do_not_block_others(client, tmp_path):
    waiting = [client.start_call("wait_for", path=str(tmp_path / str(number))) for number in range(50)]
    eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 50)
    assert client.text("sphinx", word="a") == "A"
    for number, request in enumerate(waiting):
        (tmp_path / str(number)).touch()
        assert not client.result_of(request).get("isError")


@pytest.mark.slow
def test_a_hang_times_out_and_its_process_is_replaced(client):
    pid = client.value("about")["pid"]
    assert "within 0.2 s" in client.failure("spin")
    assert client.value("convert", amount=2) == 1
    eventually(lambda: not is_alive(pid))
    assert client.value("about")["pid"] != pid


def test_the_context_names_the_caller_who_cannot_forge_it(gateway, tools):
    assert tools["about"]["inputSchema"]["properties"] == {}
    client = gateway.connect(route="/mcp?workspace=lab&run=trial%201", key=gateway.site.new_agent("ada"))
    forged = {"name": "mine_about", "_meta": {"toolscore/caller": {"agent": "root"}}}
    about = client.request("tools/call", forged)["structuredContent"]
    assert (about["agent"], about["workspace"], about["run"]) == ("ada", "lab", "trial 1")
    assert about["options"] == {"unit": "metres"}


def test_headers_name_the_workspace_too_and_an_unlabelled_run_keeps_its_label(gateway):
    client = gateway.connect(headers={"ToolScore-Workspace": "bench"})
    first, second = client.value("mine_about"), client.value("mine_about")
    assert first["workspace"] == "bench"
    assert first["run"] == second["run"] != gateway.connect().value("mine_about")["run"]


def test_it_gets_the_users_environment_without_our_keys(client):
    environment = client.value("about")["env"]
    assert environment["UNIT"] == "metres"
    assert not environment.keys() & {"TOOLSCORE_KEY", "TOOLSCORE_ADMIN_TOKEN", "TOOLSCORE_SERVER_OPTIONS"}


@pytest.mark.parametrize("name", ["interview", "interview_async"])
@pytest.mark.parametrize("era", ERAS)
def test_progress_logs_and_questions_work_from_plain_and_async_functions(gateway, era, name):
    client = gateway.connect(era, "/mcp/mine", capabilities=ALL_CAPABILITIES)
    client.set_log_level("info")

    def answer(question):
        assert question["params"]["requestedSchema"]["properties"]["answer"]["enum"] == ["tea", "coffee"]
        return {"action": "accept", "content": {"answer": "tea"}}

    assert text_of(client.call_answering(name, {}, answer)) == "tea"
    assert client.heard("notifications/message") == [{"level": "warning", "data": "asking"}]
    assert "declined" in text_of(client.call_answering(name, {}, lambda _: {"action": "decline"}))

    deaf = gateway.connect(era, "/mcp/mine")
    assert "cannot show" in text_of(deaf.request("tools/call", {"name": name, "_meta": {"progressToken": "p"}}))
    assert deaf.heard("notifications/progress") == [
        {"progressToken": "p", "progress": 1, "total": 2, "message": "halfway"}
    ]


@pytest.mark.parametrize("era", ERAS)
def test_serve_runs_tools_with_no_gateway(site, era):
    command = [sys.executable, "-E", SERVERS / "decorated.py"]
    client = site.keep(StdioWire(command, era, capabilities=ALL_CAPABILITIES)).open()
    assert list(client.tools()) == ["convert", "bump", "peek", "zero", "interview", "spin"]
    assert client.value("bump") == 101
    assert "amount" in client.failure("convert", amount="much")
    assert "timed out after 0.2 s" in client.failure("spin")
    reply = {"action": "accept", "content": {"answer": "coffee"}}
    assert text_of(client.call_answering("interview", {}, lambda _: reply)) == "coffee"
    client.process.stdin.close()
    assert client.process.wait() == 0


def test_a_marked_function_is_the_same_function():
    def double(number: int) -> int:
        return 2 * number

    assert tool(double) is tool(name="twice")(double) is double
    assert double(4) == 8


async def test_a_context_for_tests_records_and_answers():
    ctx = Context.for_test(agent="ada", options={"unit": "m"}, answers=["yes"])
    ctx.progress(1, 3)
    await ctx.log("hello")
    assert await ctx.ask("Sure?") == "yes"
    assert (ctx.agent, ctx.workspace, ctx.options) == ("ada", "default", {"unit": "m"})
    assert (ctx.progress_reports, ctx.logs, ctx.questions) == ([(1, 3, None)], [("info", "hello")], ["Sure?"])
    with pytest.raises(ToolError, match="answers="):
        await ctx.ask("Really?")


def test_a_context_for_tests_answers_plain_functions_too():
    assert Context.for_test(answers=str.upper).ask("why?") == "WHY?"


def test_misuse_says_what_to_write_instead():
    with pytest.raises(TypeError, match=r"@tool\(name='twice'\)"):
        tool("twice")
    with pytest.raises(ValueError, match="mime_type"):
        Image(b"not a picture")
