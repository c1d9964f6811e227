"""Resources, prompts, lifespans, generators, forms and the main thread, behind a gateway and under `serve`."""

import base64
import signal
import sys

import pytest

from tests.support.site import ALLOW_ALL, SERVERS, WINDOWS, eventually
from tests.support.wire import ALL_CAPABILITIES, RpcFailure, StdioWire, text_of

WHOLE = SERVERS / "whole.py"
PROGRESS = "notifications/progress"


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.manifest({"shop": {"python": str(WHOLE), "options": {"unit": "kg"}}}, agents=ALLOW_ALL)
    return shared_site.launch()


@pytest.fixture(scope="module", params=["handshake", "stateless", "serve"])
def client(request, shared_site):
    if request.param != "serve":
        return request.getfixturevalue("gateway").connect(request.param, "/mcp/shop", capabilities=ALL_CAPABILITIES)
    env = shared_site.env | {"TOOLSCORE_SERVER_OPTIONS": '{"unit": "kg"}'}
    wire = StdioWire([sys.executable, WHOLE], "handshake", env, capabilities=ALL_CAPABILITIES)
    return shared_site.keep(wire).open()


def read(client, uri):
    [contents] = client.request("resources/read", {"uri": uri})["contents"]
    assert contents.pop("uri") == uri
    return contents


def test_resources_and_templates_are_listed_apart(client):
    resources = {each["uri"]: each for each in client.request("resources/list")["resources"]}
    assert resources.keys() == {"shop://terms", "shop://orders/latest", "shop://count"}
    assert resources["shop://terms"] == {
        "uri": "shop://terms",
        "name": "terms",
        "description": "The terms of sale.",
        "mimeType": "text/markdown",
    }
    templates = [each["uriTemplate"] for each in client.request("resources/templates/list")["resourceTemplates"]]
    assert templates == ["shop://orders/{number}{?since,tags}", "shop://files/{+path}", "shop://café/{path}"]
    assert client.value("count") == 3


@pytest.mark.parametrize(
    ("uri", "kind", "content"),
    [
        ("terms", "text/markdown", "# Terms"),
        ("count", "application/json", "3"),
        ("orders/latest", "text/plain", "in kg"),
        ("orders/7", "application/json", '{"number":7,"year":null,"tags":""}'),
        ("orders/7?tags=c++%26&since=2024-05-01", "application/json", '{"number":7,"year":2024,"tags":"c++&"}'),
        ("files/a/b%20c.txt", "text/plain", "a/b c.txt"),
        ("files/007", "text/plain", "007"),
        ("caf%C3%A9/a%2Fb", "text/plain", "a/b"),
        ("files/sheet", "text/csv", "a,b\n"),
        ("files/logo", "image/png", b"\x89PNG\r\n\x1a\n"),
        ("files/raw", "application/octet-stream", b"\0\1"),
    ],
)
def test_a_resource_gets_typed_fields_and_gives_typed_content(client, uri, kind, content):
    expected = {"text": content} if isinstance(content, str) else {"blob": base64.b64encode(content).decode()}
    assert read(client, f"shop://{uri}") == {"mimeType": kind, **expected}


@pytest.mark.parametrize(
    ("uri", "said"),
    [
        ("orders/101", "Resource not found"),
        ("nothing", "Resource not found: shop://nothing. This server has shop://terms"),
        ("orders/seven", "number: Input should be a valid integer"),
        ("orders/13", "That order is secret"),
        ("orders/7?snice=2024-05-01", "its query may have since, tags"),
        ("files/a/../../b", "leads out of its folder"),
        ("caf%C3%A9/%2e%2e%2fb", "leads out of its folder"),
        ("caf%c3%a9/%2Fetc", "leads out of its folder"),
    ],
)
def test_a_resource_that_cannot_be_read_says_why(client, uri, said):
    with pytest.raises(RpcFailure, match=said):
        read(client, f"shop://{uri}")


def test_a_prompt_converts_its_texts_and_gives_messages(client):
    [listed] = client.request("prompts/list")["prompts"]
    assert listed["description"] == "Review some code."
    assert listed["arguments"] == [
        {"name": "code", "required": True, "description": "The code."},
        {"name": "depth", "required": False},
        {"name": "tone", "required": False, "description": "One of: kind, blunt."},
        {"name": "areas", "required": False, "description": "A JSON list."},
    ]
    arguments = {"code": "[1]", "depth": "2", "tone": "", "areas": '["speed"]'}
    first, second, third = client.request("prompts/get", {"name": "review", "arguments": arguments})["messages"]
    assert first == {"role": "user", "content": {"type": "text", "text": "'[1]' 3 kind ['speed']"}}
    assert second == {"role": "assistant", "content": {"type": "text", "text": "Gladly."}}
    assert third["content"]["type"] == "image"
    with pytest.raises(RpcFailure, match="code: Field required"):
        client.request("prompts/get", {"name": "review"})


def test_resources_and_prompts_are_on_the_main_route_too(gateway):
    client = gateway.connect()
    assert read(client, "shop://orders/7")["mimeType"] == "application/json"
    assert [each["name"] for each in client.request("prompts/list")["prompts"]] == ["shop_review"]


def test_the_lifespan_runs_once_on_the_importing_thread_and_yields_the_state(client):
    unit, is_on_main_thread, calls = client.value("state")
    assert (unit, is_on_main_thread) == ("kg", True)
    assert client.value("state")[2] == calls + 1


def test_what_was_made_at_import_works_on_the_main_thread_and_the_error_says_so(client):
    assert "main_thread=True" in client.failure("wrong_thread")
    assert client.value("right_thread") == client.value("async_thread") == 1
    assert client.text("own_loop") == "slept"


def test_a_call_on_the_main_thread_holds_up_only_others_like_it(client):
    client.set_log_level("info")
    holding = client.start_call("hold")
    client.expect(lambda each: each.get("method") == "notifications/message")
    waiting = client.start_call("right_thread")
    client.call("release")
    assert text_of(client.result_of(holding)) == "released"
    assert text_of(client.result_of(waiting)) == "1"
    answered = client.call_answering("confirm", {}, lambda _: {"action": "accept", "content": {"answer": "yes"}})
    assert text_of(answered) == "yes"


def test_a_generators_items_are_progress_and_together_the_result(client):
    params = {"name": "rows", "arguments": {"count": 2}, "_meta": {"progressToken": "t"}}
    assert client.request("tools/call", params)["structuredContent"] == {"result": [{"n": 0}, {"n": 1}]}
    reports = client.heard(PROGRESS)
    assert [(each["progress"], each["message"]) for each in reports] == [(1, '{"n":0}'), (2, '{"n":1}')]
    assert client.tools()["words"]["outputSchema"]["properties"]["result"]["items"] == {"type": "string"}
    assert client.value("words") == ["one", "two"]
    assert client.value("steps") == ["working", 7]
    assert client.value("rows", count=0) == []


@pytest.mark.slow
def test_an_endless_generator_is_stopped(gateway):
    assert "more than 100,000 items" in gateway.connect().failure("shop_endless")


def test_a_failure_names_its_file_and_line(client):
    line = next(number for number, text in enumerate(WHOLE.read_text().splitlines(), 1) if "failing line" in text)
    assert client.failure("inverse", number=0).startswith(
        f"inverse failed: ZeroDivisionError: division by zero (whole.py:{line})"
    )
    assert "run `toolscore debug whole.py stop_here`" in client.failure("stop_here")


def test_a_model_is_asked_for_as_a_flat_form(client):
    asked = []

    def fill(**content):
        def answer(question):
            asked.append(question["params"])
            return {"action": "accept", "content": content}

        return text_of(client.call_answering("deliver", {}, answer))

    assert fill(day="2025-01-31", tip="0.10", extras=["ice"], floor="") == (
        "Delivery(day=datetime.date(2025, 1, 31), tip=Decimal('0.10'), size='small', extras=['ice'], floor=None)"
    )
    assert asked[0]["requestedSchema"] == {
        "type": "object",
        "required": ["day", "tip"],
        "properties": {
            "day": {"type": "string", "title": "Day", "format": "date"},
            "tip": {"type": "string", "title": "Tip", "description": "In euros."},
            "size": {"type": "string", "title": "Size", "default": "small", "enum": ["small", "large"]},
            "extras": {
                "type": "array",
                "title": "Extras",
                "default": [],
                "items": {"type": "string", "enum": ["nuts", "ice"]},
            },
            "floor": {"type": "integer", "title": "Floor", "minimum": 0},
        },
    }
    assert "does not fit the form: day: " in fill(day="soon", tip="1")
    assert "a form cannot show the field first" in client.failure("nested_form")


ASYNC_LIFESPAN = """
    import asyncio, os, pathlib
    from toolscore import Context, lifespan, serve, tool

    @lifespan
    async def life():
        async with asyncio.TaskGroup():
            yield asyncio.get_running_loop()
            await asyncio.sleep(0)
        pathlib.Path(os.environ["NOTES"]).write_text("stopped")

    @tool
    async def same_loop(ctx: Context) -> bool:
        return ctx.state is asyncio.get_running_loop()

    @tool(main_thread=MAIN)
    def plain() -> int:
        return 1

    if __name__ == "__main__":
        serve(same_loop, plain)
"""


@pytest.mark.slow
@pytest.mark.parametrize("main_thread", [False, True])
@pytest.mark.parametrize("ending", [None] if WINDOWS else [None, signal.SIGTERM, signal.SIGINT])
def test_an_async_lifespan_shares_the_tools_loop_and_ends_however_the_server_does(site, main_thread, ending):
    notes = site.folder / "notes"
    file = site.write("life.py", ASYNC_LIFESPAN.replace("MAIN", str(main_thread)))
    client = site.keep(StdioWire([sys.executable, file], "handshake", site.env | {"NOTES": str(notes)})).open()
    assert (client.value("same_loop"), client.value("plain"), client.value("same_loop")) == (True, 1, True)
    client.process.send_signal(ending) if ending else client.process.stdin.close()
    assert client.process.wait() == 0
    assert notes.read_text() == "stopped"


@pytest.mark.slow
@pytest.mark.posix("SIGTERM")
def test_the_lifespan_ends_at_a_reload_and_when_the_gateway_stops(site):
    notes = site.folder / "notes"
    site.write("shop.py", WHOLE.read_text())
    gateway = site.launch("shop.py", env={"NOTES": notes})
    assert gateway.connect().value("shop_count") == 3
    site.write("shop.py", WHOLE.read_text().replace("return 3", "return 4"))
    eventually(lambda: gateway.connect().value("shop_count") == 4)
    gateway.stop()
    assert sorted(notes.read_text().split()) == ["started", "started", "stopped", "stopped"]


@pytest.mark.slow
@pytest.mark.posix("a sandbox")
def test_the_lifespan_ends_in_a_sandbox_too(site):
    site.write("shop.py", WHOLE.read_text().replace('note("stopped")', 'print("it stopped")'))
    site.manifest({"shop": {"python": "shop.py", "sandbox": True}}, agents=ALLOW_ALL)
    gateway = site.launch()
    assert gateway.connect().value("shop_right_thread") == 1
    gateway.stop()
    assert "it stopped" in site.run("logs", "shop").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lifespan", "said"),
    [
        ("def life():\n    open('/nowhere/db')\n    yield", "The lifespan failed: FileNotFoundError"),
        ("def life():\n    return 1", "life cannot be a lifespan: it has no `yield`"),
        ("def life(server):\n    yield", "nothing can give it server"),
        ("def one():\n    yield\n@lifespan\ndef two():\n    yield", "a server has one lifespan"),
    ],
)
def test_no_tool_is_served_without_its_lifespan(site, lifespan, said):
    site.write("bad.py", f"from toolscore import *\n@tool\ndef hello(): ...\n@lifespan\n{lifespan}\n")
    assert said in site.run("doctor", "bad.py", status=1).stdout


@pytest.mark.slow
def test_a_bad_resource_or_prompt_is_reported_and_a_server_needs_no_tools(site):
    site.write(
        "parts.py",
        """
        from toolscore import prompt, resource

        @resource("notes")
        def no_scheme(): ...
        @resource("n://{name}")
        def mismatch(title: str): ...
        @resource("n://{a}{b}")
        def adjacent(a, b): ...
        @resource("n://good")
        def good(): return "fine"
        @resource("n://good")
        def twin(): ...
        @prompt
        def empty(): ...
        """,
    )
    gateway = site.launch("parts.py")
    client = gateway.connect()
    assert read(client, "n://good")["text"] == "fine"
    with pytest.raises(RpcFailure, match="the prompt returned None"):
        client.request("prompts/get", {"name": "parts_empty"})
    no_scheme, mismatch, adjacent, twin = gateway.status("parts")["warnings"]
    assert "parts.py:3: no_scheme cannot be a resource: its URI needs a scheme" in no_scheme
    assert "has the field name, and it has no such parameter; title needs a default" in mismatch
    assert "nothing between them" in adjacent
    assert "two resources are named n://good" in twin
