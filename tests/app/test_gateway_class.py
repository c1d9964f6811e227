"""`Gateway`, inside another program."""

import httpx2
import pytest
from fastapi import FastAPI

import toolscore
from tests.support.site import KEY, SERVERS, is_alive, puppet
from tests.support.wire import HttpWire
from toolscore import Gateway, ToolError

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "p_echo"}}


@pytest.fixture(autouse=True)
def _inside_the_site(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    for name in ("TOOLSCORE_HOME", "TOOLSCORE_KEY"):
        monkeypatch.setenv(name, site.env[name])


def test_nothing_else_is_public():
    assert toolscore.__all__ == ["Context", "Gateway", "Image", "ToolError", "from_langchain", "serve", "tool"]
    assert all(getattr(toolscore, name).__name__ == name for name in toolscore.__all__)


async def test_tools_are_listed_and_called_and_their_processes_end_with_the_block():
    async with Gateway(SERVERS / "decorated.py") as gateway:
        assert "decorated_convert" in [tool["name"] for tool in await gateway.list_tools()]
        assert await gateway.call("decorated_convert", {"amount": 3}) == {
            "content": [{"type": "text", "text": "1.5"}],
            "structuredContent": {"result": 1.5},
        }
        assert (await gateway.call("decorated_convert", {"amount": "much"}))["isError"]
        with pytest.raises(ToolError, match="Did you mean"):
            await gateway.call("decorated_convrt")
        about = (await gateway.call("decorated_about", workspace="w"))["structuredContent"]
    assert about["workspace"] == "w"
    assert not is_alive(about["pid"])
    with pytest.raises(RuntimeError, match="async with"):
        await gateway.list_tools()


async def test_a_mistake_in_the_manifest_is_raised_on_entering():
    with pytest.raises(ValueError, match='Did you mean "command"'):
        await Gateway({"mcpServers": {"p": {"comand": "x"}}}).__aenter__()


async def test_the_app_can_be_mounted_in_another():
    outer = FastAPI()
    async with Gateway({"mcpServers": {"p": puppet()}}) as gateway:
        outer.mount("/tools", gateway.app)
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(outer), base_url="http://app.example") as http:
            assert (await http.post("/tools/mcp", json=CALL)).status_code == 401
            answer = await http.post("/tools/mcp", json=CALL, headers={"authorization": f"Bearer {KEY}"})
    assert answer.json()["result"]["content"][0]["text"] == "{}"


def test_served_by_itself_the_app_runs_its_own_gateway(site):
    site.manifest({"p": puppet()})
    site.write("web.py", "from toolscore import Gateway\napp = Gateway('mcp_servers.json').app\n")
    server = site.start([puppet()["command"], "-m", "uvicorn", "web:app", "--port", 0])
    url = server.says(r"running on (http://\S+)")[1]
    assert site.keep(HttpWire(f"{url}/mcp", "stateless", KEY)).open().value("p_echo") == {}
