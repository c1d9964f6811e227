"""LangChain's and smolagents' tools in a `python` server."""

import pytest

from tests.support import externals
from tests.support.site import SERVERS
from toolscore import from_langchain

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(shared_site):
    python = externals.python_environment("frameworks") / "python"
    shared_site.manifest({"f": {"python": str(SERVERS / "foreign.py"), "interpreter": str(python)}})
    return shared_site.launch()


def test_each_is_found_once_with_its_descriptions(gateway):
    tools = gateway.connect(route="/mcp/f").tools()
    assert sorted(tools) == ["greet", "plan", "reverse", "scale", "shout", "swatch"]

    def described(name):
        return {key: each.get("description") for key, each in tools[name]["inputSchema"]["properties"].items()}

    assert tools["greet"]["description"] == "Greet somebody."
    assert described("greet") == {"name": "Whom to greet.", "times": "How often."}
    assert described("scale") == {"value": "The number.", "factor": "By how much."}
    assert [tools[name]["inputSchema"]["required"] for name in ("greet", "scale")] == [["name"], ["value"]]
    stops = tools["plan"]["inputSchema"]["properties"]["stops"]
    assert (stops["description"], stops["items"]["properties"]["city"]["description"]) == (
        "In order.",
        "Its English name.",
    )
    [warning] = gateway.status("f")["warnings"]
    assert "caption cannot be a tool: picture is an image" in warning


def test_each_is_called_and_its_errors_reach_the_model(gateway):
    client = gateway.connect(route="/mcp/f")
    assert client.text("greet", name="Ann", times=2) == "Hello, Ann! Hello, Ann! nobody"
    assert "root" not in client.call("greet", name="Ann", user="root")["content"][0]["text"]
    assert client.failure("greet", name="Mallory") == "Not her."
    assert client.call("plan", stops=[{"city": "Oslo"}])["structuredContent"] == {"route": ["Oslo"]}
    assert "stops.0.city: Value error, write it with a capital" in client.failure("plan", stops=[{"city": "oslo"}])
    assert (client.text("shout", words="hi"), client.text("reverse", tool_input="ab")) == ("HI", "ba")
    assert client.text("scale", value=1.5) == "3.0"
    assert client.call("swatch", colour="red")["content"][0]["mimeType"] == "image/png"


def test_from_langchain_says_what_it_takes():
    with pytest.raises(TypeError, match="On a plain function, use @tool"):
        from_langchain(print)


def test_the_example(site):
    pinned = {"PIP_CONSTRAINT": externals.RECIPES / "frameworks" / "constraints.txt", "PIP_COMPILE": "false"}
    example = externals.ROOT / "examples" / "langchain_tools.py"
    assert site.run("call", "langchain-tools_initials", "name=ada king", "-c", example, env=pinned).stdout == "A.K.\n"
