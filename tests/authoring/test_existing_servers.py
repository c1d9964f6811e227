"""A `python` server whose file was written with FastMCP or the MCP SDK runs unchanged."""

import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support import externals
from tests.support.site import VENV_PYTHON, WINDOWS, eventually

pytestmark = pytest.mark.slow

IMPORTS = {
    "sdk2": "from mcp.server import MCPServer as Server",
    "sdk1": "from mcp.server.fastmcp import FastMCP as Server",
    "fastmcp": "from fastmcp import FastMCP as Server",
}
HELLO = """
mcp = Server("mine")

@mcp.tool()
def hello() -> str:
    return "hi"
"""
MAIN = '\nif __name__ == "__main__":\n    '


@pytest.fixture(params=IMPORTS)
def library(request):
    return request.param


def write(site, text, library="sdk2", target="server.py", **keys):
    site.write("server.py", f"{IMPORTS[library]}\n{textwrap.dedent(text)}")
    if library != "sdk2":  # which is in the gateway's own environment
        keys["interpreter"] = str(externals.python_environment(library) / "python")
    site.env["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    site.manifest({"s": {"python": target, **keys}})


def ports_of(gateway):
    if WINDOWS:
        pytest.skip("psutil cannot list sockets under Wine.")
    children = psutil.Process(gateway.process.pid).children(recursive=True)
    return [each.laddr for child in children for each in child.net_connections() if each.status == "LISTEN"]


def failure(site):
    return site.run("tools", status=1).stderr


def test_tools_resources_and_prompts_are_served_and_a_neighbours_change_reloads_them(site, library):
    site.write("words.py", "WORD = 'first'")
    text = """
        import contextlib, os, words
        print("loading")
        started = []

        @contextlib.asynccontextmanager
        async def lifespan(server):
            started.append(1)
            yield {}

        mcp = Server("mine", lifespan=lifespan)

        @mcp.tool()
        def word() -> str:
            print("no line break", end="")
            os.system("printf child")
            return f"{words.WORD} {len(started)}"

        @mcp.resource("notes://{name}")
        def note(name: str) -> str:
            return name.upper()

        @mcp.prompt()
        def review(code: str) -> str:
            return f"Review {code}"
        """
    write(site, text, library)
    gateway = site.launch()
    for era in ("handshake", "stateless"):
        client = gateway.connect(era, route="/mcp/s")
        assert client.text("word") == "first 1"
        assert client.request("resources/read", {"uri": "notes://a"})["contents"][0]["text"] == "A"
        [message] = client.request("prompts/get", {"name": "review", "arguments": {"code": "x"}})["messages"]
        assert message["content"]["text"] == "Review x"
    site.write("words.py", "WORD = 'second'")
    eventually(lambda: client.text("word") == "second 1")


@pytest.mark.parametrize("start", [MAIN + "mcp.run(transport='sse')", "mcp.run(transport='streamable-http')"])
def test_a_server_that_asks_for_a_port_opens_none(site, library, start):
    write(site, HELLO + start, library)
    gateway = site.launch()
    assert gateway.connect().text("s_hello") == "hi"
    assert ports_of(gateway) == []


@pytest.mark.parametrize(
    "start",
    ["", MAIN + "uvicorn.run('server:app', reload=True)", "uvicorn.Server(uvicorn.Config(app)).run()"],
)
def test_a_server_in_a_web_application_runs_within_its_lifespan(site, start):
    text = """
        import contextlib, uvicorn
        from starlette.applications import Starlette
        from starlette.routing import Mount
        events = []

        @contextlib.asynccontextmanager
        async def own_lifespan(server):
            events.append("server")
            yield

        mcp = Server("mine", lifespan=own_lifespan)

        @mcp.tool()
        def history() -> str:
            return " ".join(events)

        @contextlib.asynccontextmanager
        async def lifespan(app):
            events.append("app")
            async with mcp.session_manager.run():
                yield

        app = Starlette(routes=[Mount("/", mcp.streamable_http_app())], lifespan=lifespan)
        """
    write(site, textwrap.dedent(text) + start)
    gateway = site.launch()
    assert gateway.connect().text("s_history") == "app server"
    assert ports_of(gateway) == []


def test_the_main_block_runs_once_with_the_entrys_arguments_unless_the_server_is_named(site):
    text = """
        import sys
        open("imports", "a").write("x")
        mcp = Server("mine")
        mcp.tool(name="always")(lambda: "")
        if __name__ == "__main__":
            mcp.tool(name=sys.argv[1])(lambda: "")
            mcp.run()
        """
    write(site, text, args=["extra"])
    assert [each["name"] for each in site.json("tools")] == ["s_always", "s_extra"]
    assert (site.folder / "imports").read_text() == "x"
    write(site, text)
    assert all(words in failure(site) for words in ("server.py:8: IndexError", 'server.py:mcp"'))
    assert [each["name"] for each in site.json("tools", "-c", "server.py:mcp")] == ["server_always"]


@pytest.mark.parametrize(
    ("head", "tail", "target"),
    [
        ("def create_server():", "    return mcp", "server.py"),
        ("async def other():", "    return mcp", "server.py:other"),
        ("import click\n@click.command()\ndef main():", "    mcp.run()" + MAIN + "main()", "server.py"),
        ("def main():", "    mcp.run()", "server.py"),
    ],
)
def test_a_server_that_a_function_makes_is_found(site, head, tail, target):
    write(site, head + textwrap.indent(HELLO, "    ") + tail, target=target)
    assert site.run("call", "s_hello").stdout == "hi\n"


def test_a_main_block_that_only_tries_the_server_is_followed_by_serving_it(site):
    trial = """
        from starlette.testclient import TestClient
        with TestClient(mcp.streamable_http_app()) as client:
            client.get("/mcp")
        """
    write(site, HELLO + MAIN + textwrap.indent(textwrap.dedent(trial), "    "))
    assert site.run("call", "s_hello").stdout == "hi\n"


LOW_LEVEL = """
from mcp import types
from mcp.server.lowlevel import Server
low = Server("low")

@low.list_tools()
async def tools():
    return [types.Tool(name="low", inputSchema={"type": "object"})]
"""


def test_a_low_level_server_is_served(site):
    write(site, LOW_LEVEL, "sdk1")
    assert [each["name"] for each in site.json("tools")] == ["s_low"]


def test_the_first_sdk_is_never_sent_the_probe_at_which_its_early_releases_crash(site):
    write(site, HELLO, "sdk1")
    assert site.run("call", "s_hello").stdout == "hi\n"
    assert "server/discover" not in site.run("logs", "s").stdout


def test_a_server_may_ask_the_user_a_question(site):
    text = """
        from mcp.server.mcpserver import Context
        from pydantic import BaseModel
        mcp = Server("mine")

        class Answer(BaseModel):
            size: str

        @mcp.tool()
        async def order(ctx: Context) -> str:
            return (await ctx.elicit("Which size?", Answer)).data.size
        """
    write(site, text)
    client = site.launch().connect(capabilities={"elicitation": {}})
    request = client.start_call("s_order")
    question = client.expect("elicitation/create")
    client.send({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": {"size": "big"}}})
    assert client.result_of(request)["content"][0]["text"] == "big"


def test_of_mounted_servers_the_outer_one_is_served(site):
    write(site, HELLO + "outer = Server('outer')\nouter.mount(mcp, 'inner')", "fastmcp")
    gateway = site.launch()
    assert gateway.connect().text("s_inner_hello") == "hi"
    assert gateway.status("s")["warnings"] == []


def test_of_separate_servers_none_is_left_out_silently(site):
    write(site, HELLO + "other = Server('other')")
    assert 'server.py:other"' in site.run("doctor", status=1).stdout
    write(site, "one, two = Server('1'), Server('2')")
    assert all(f'server.py:{name}"' in failure(site) for name in ("one", "two"))
    write(site, HELLO, target="server.py:mpc")
    assert "nothing named `mpc`. Its servers are: mcp." in failure(site)


def test_a_file_with_both_kinds_says_which_is_left_out(site):
    both = HELLO + "from toolscore import tool\n@tool\ndef ours(): return 'ours'\n"
    write(site, both)
    assert site.run("call", "s_ours").stdout == "ours\n"
    assert 'server.py:mcp"' in site.run("doctor", status=1).stdout
    write(site, both, target="server.py:mcp")
    assert site.run("call", "s_hello").stdout == "hi\n"
    write(site, both + "mcp.run()")
    assert "decorators is not served" in site.run("doctor", status=1).stdout


def test_authentication_that_no_longer_applies_is_pointed_out(site):
    text = "from fastmcp.server.auth import StaticTokenVerifier\nmcp = Server(auth=StaticTokenVerifier({}))"
    write(site, text, "fastmcp")
    assert "own authentication does not apply" in site.run("doctor", status=1).stdout


def test_a_lifespan_that_fails_is_named_by_its_line(site, library):
    text = """
        import contextlib
        @contextlib.asynccontextmanager
        async def lifespan(server):
            raise OSError("no database")
            yield
        mcp = Server("mine", lifespan=lifespan)
        """
    write(site, text, library)
    assert "server.py:6: OSError: no database" in failure(site)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (IMPORTS["fastmcp"], '["fastmcp"]'),
        (IMPORTS["sdk1"], '["mcp<2"]'),
        (LOW_LEVEL, '["mcp<2"]'),
        (IMPORTS["sdk2"] + "\nimport nowhere_to_be_found", '["mcp>=2", "nowhere_to_be_found"]'),
        ("def main():\n    import fastmcp" + MAIN + "main()", '["fastmcp"]'),
    ],
)
def test_a_missing_library_is_reported_with_the_line_that_adds_it(site, text, line):
    site.write("server.py", text)
    added = site.run("add", "server.py", status=1)
    assert "Added" not in added.stdout
    assert "does not load" in added.stdout
    assert f"# dependencies = {line}\n" in added.stderr


def test_another_interpreter_never_gets_the_gateways_library(site):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "env"], check=True)
    write(site, HELLO, interpreter=VENV_PYTHON)
    assert '# dependencies = ["mcp>=2"]' in failure(site)


def test_a_script_that_has_nothing_to_do_with_mcp_is_not_run(site):
    site.write("script.py", MAIN + "open('ran', 'w')")
    assert "has no tools" in site.run("tools", "-c", "script.py", status=1).stderr
    assert not (site.folder / "ran").exists()


def test_in_a_folder_only_the_servers_main_block_runs(site):
    site.write("app/server.py", IMPORTS["sdk2"] + HELLO)
    site.write("app/seed.py", "from server import mcp" + MAIN + "open('ran', 'w')")
    assert site.run("call", "app_hello", "-c", "app").stdout == "hi\n"
    site.write("app/start.py", "from server import mcp" + MAIN + "mcp.tool(name='late')(lambda: ''); mcp.run()")
    assert [each["name"] for each in site.json("tools", "-c", "app")] == ["app_hello", "app_late"]
    assert not (site.folder / "ran").exists()


def test_it_runs_in_the_sandbox(site, library):
    externals.bubblewrap()
    write(site, HELLO + MAIN + "mcp.run(transport='sse')", library, sandbox=True)
    assert site.run("call", "s_hello").stdout == "hi\n"
