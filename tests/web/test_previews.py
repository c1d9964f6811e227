"""Preview links: a person opens a port that is served in a workspace."""

import contextlib
import os
import re
import sys

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support import externals
from tests.support.control import add_agent, manage
from tests.support.previews import WEB_APP, Visitor, ask_for_link, echo, link_to, read_to_end, serve_in
from tests.support.sandboxes import BUILTINS, Agent
from tests.support.site import ALLOW_ALL, eventually
from tests.support.web import free_port, serve

on_bubblewrap = pytest.mark.backends("bubblewrap")


@pytest.fixture(scope="module")
def visitor(toolbox, agent):
    serve_in(agent)
    return Visitor(toolbox.site, link_to(agent))


def test_the_server_sees_its_own_address_and_the_browser_sees_the_link(visitor):
    assert re.fullmatch(r"http://p-[0-9a-f]{32}\.localhost:\d+", visitor.origin)
    sent = {"origin": visitor.origin, "referer": f"{visitor.origin}/from", "x-forwarded-host": visitor.host}
    answer = visitor.get("/healthz/a%2Fb?q=%20", headers=sent)
    seen = answer.json()
    assert (seen["path"], seen["Host"]) == ("/healthz/a%2Fb?q=%20", "localhost:8000")
    assert (seen["Origin"], seen["Referer"]) == ("http://localhost:8000", "http://localhost:8000/from")
    assert "X-Forwarded-Host" not in seen
    assert answer.headers["referrer-policy"] == "same-origin"
    assert visitor.get("/mcp", headers={"origin": "https://other.example"}).json()["Origin"] == "https://other.example"
    redirect = visitor.get("/redirect").headers
    assert (redirect["location"], redirect["set-cookie"]) == (f"{visitor.origin}/next?a=1", "id=1; Path=/")
    assert "x-accel-redirect" not in redirect
    with visitor.http.stream("GET", "/page") as page:
        visitor.get("/proceed")
        assert page.read().decode() == (
            f'<a href="{visitor.origin}/a">http://localhost:8000</a> "http://localhost:80000" "'
        )


def test_uploads_streams_and_upgraded_connections_pass_through(visitor):
    content = os.urandom(3_000_000)
    answer = visitor.http.post("/", content=content)
    assert (answer.status_code, answer.content == content) == (201, True)
    with visitor.http.stream("GET", "/stream") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "first"
        visitor.get("/proceed")
        assert list(lines) == ["second"]
    connection = visitor.upgrade()
    assert [echo(connection, each) for each in (b"one", content[:50_000])] == [b"one", content[:50_000]]


def test_a_broken_answer_is_never_passed_on_as_a_whole_one(visitor):
    for path in ("/garbage", "/silent", "/status"):
        answer = visitor.get(path)
        assert (answer.status_code, "did not answer in plain HTTP" in answer.text) == (502, True)
    with pytest.raises(httpx2.TransportError):
        visitor.get("/short")
    answer = visitor.get("/control")
    assert (answer.text, answer.headers["x-odd"]) == ("fine", "a b")


def test_a_link_says_that_nothing_listens_yet_and_then_reaches_an_ipv6_server(toolbox, agent, backend):
    link = ask_for_link(agent, 8001).json()
    assert link["listening"] is False
    assert "Nothing is listening on port 8001" in link["notes"][0]
    visitor = Visitor(toolbox.site, link["url"])
    answer = visitor.get("/")
    assert (answer.status_code, "Nothing is listening on port 8001" in answer.text) == (502, True)
    serve_in(agent, 8001, "::1" if backend.name == "bubblewrap" else "0.0.0.0")  # a container may have no IPv6
    assert visitor.get("/").json()["Host"] == "localhost:8001"


@pytest.mark.slow
@on_bubblewrap
def test_an_agent_asks_for_a_link_with_a_tool(site, backend):
    agent = Agent(backend.launch(site, servers={"workspace": {"builtin": "workspace"}}))
    assert "Nothing is listening on port 8000" in agent.text("workspace_preview", port=8000)
    assert "Serve on another port" in agent.failure("workspace_preview", port=3128)
    serve_in(agent)
    url, *advice = agent.text("workspace_preview", port=8000).splitlines()
    assert Visitor(site, url).get("/").status_code == 200
    assert advice[-1].startswith("The link opens only on the machine where the gateway runs.")


def test_bad_requests_for_a_link_and_wrong_links_are_refused(toolbox, agent, visitor):
    assert [ask_for_link(agent, each).status_code for each in (0, 65536, "80", True, None)] == [422] * 5
    assert ask_for_link(Agent(toolbox, "missing")).status_code == 404
    answer = ask_for_link(agent, 3128)
    assert (answer.status_code, "belongs to the sandbox itself" in answer.text) == (400, True)
    for host in (re.sub("p-.{32}", "p-" + "0" * 32, visitor.host), visitor.host.replace("localhost", "example.net")):
        answer = visitor.get("/healthz", headers={"host": host})
        assert (answer.status_code, "preview link is unknown" in answer.text) == (404, True)


@pytest.mark.slow
@on_bubblewrap
def test_many_stalled_connections_leave_the_workspaces_tools_working(toolbox):
    agent = Agent(toolbox)
    serve_in(agent)
    visitor = Visitor(toolbox.site, link_to(agent))
    held = [visitor.upgrade() for _ in range(127)]
    held.append(visitor.request("/endless"))
    assert held[-1].readline().startswith(b"HTTP/1.1 200 ")
    waiting = [visitor.request("/endless") for _ in range(200)]
    assert agent.get(agent.put("note", b"still here")) == b"still here"
    assert agent.python("1 + 1") == "2"
    assert all(b"have 128 connections open" in each.read() for each in waiting)
    held.pop().close()
    assert visitor.get("/").status_code == 200


@pytest.mark.slow
@pytest.mark.stores
@on_bubblewrap
def test_a_link_ends_with_its_agents_key_its_workspace_and_its_time(site, backend):
    def configure(**previews):
        site.manifest(BUILTINS, agents=ALLOW_ALL, sandbox={**backend.settings, "previews": previews})

    def open_link(agent):
        visitor = Visitor(site, link_to(agent))
        return visitor, visitor.upgrade()

    configure()
    gateway = site.launch()
    ann = Agent(gateway, "web", add_agent(gateway, "ann"))
    serve_in(ann)
    assert ask_for_link(Agent(gateway, "web")).status_code == 404  # the name is Ann's alone
    visitor, connection = open_link(ann)
    site.run("agents", "revoke", "ann")
    read_to_end(connection)
    ann = Agent(gateway, "web", add_agent(gateway, "ann"))
    assert visitor.get("/").status_code == 404

    visitor, connection = open_link(ann)
    assert ann.rest("DELETE").status_code == 204
    read_to_end(connection)
    serve_in(ann)
    assert visitor.get("/").status_code == 404

    lasting = Visitor(site, manage(gateway, "agents/ann/workspaces/web/preview", port=8000).json()["url"])
    configure(expiresAfter=2, url="http://*.previews.example.net:8080")
    url = eventually(lambda: "example.net" in (url := link_to(ann)) and url)
    assert re.fullmatch(r"http://p-\w{32}\.previews\.example\.net:8080/", url)
    visitor = Visitor(site, url, gateway)
    read_to_end(visitor.upgrade())
    assert (visitor.get("/").status_code, lasting.get("/").status_code) == (404, 200)

    configure(enabled=False)
    eventually(lambda: lasting.get("/").status_code == 404)
    assert "Previews are turned off" in ask_for_link(ann).text


@pytest.mark.slow
@on_bubblewrap
def test_a_forgotten_page_keeps_neither_a_workspace_nor_the_gateway_running(site, backend):
    gateway = backend.launch(site, "--drain", 600, idleTimeout=2, workTimeout=0)
    agent = Agent(gateway)
    serve_in(agent)
    visitor = Visitor(site, link_to(agent))
    connection = visitor.upgrade()

    def has_stopped():
        with contextlib.suppress(httpx2.RemoteProtocolError):  # it may stop in the middle of an answer
            return visitor.get("/", headers={"sec-fetch-mode": "cors"}).status_code == 502

    eventually(has_stopped)
    read_to_end(connection)
    assert "the workspace has stopped" in visitor.get("/").text
    eventually(lambda: agent.rest("GET").json()["state"] == "stopped")
    serve_in(agent)
    visitor.upgrade()
    assert visitor.request("/endless").readline().startswith(b"HTTP/1.1 200 ")
    assert gateway.stop() == 0


@pytest.mark.slow
@on_bubblewrap
def test_a_port_that_is_forwarded_out_of_the_sandbox_is_never_previewed(site, backend):
    outside = serve(site, {"/": "private"})
    gateway = backend.launch(site)
    agent = Agent(gateway)
    agent.sh("true")
    visitor = Visitor(site, link_to(agent, outside.port))
    backend.manifest(site, allowHosts=[f"localhost:{outside.port}"])
    eventually(lambda: "is forwarded out of it" in visitor.get("/").text)
    assert ask_for_link(agent, outside.port).status_code == 400
    assert outside.requests == []


@pytest.mark.slow
def test_without_a_sandbox_only_the_workspaces_own_servers_are_previewed(site):
    outside, port = serve(site, {"/": "private"}), free_port()
    site.manifest(BUILTINS)
    agent = Agent(site.launch("--sandbox", "none"))
    serve_in(agent, port)
    assert Visitor(site, link_to(agent, port)).get("/").json()["Host"] == f"localhost:{port}"
    answer = Visitor(site, link_to(agent, outside.port)).get("/")
    assert (answer.status_code, "Without a sandbox" in answer.text, outside.requests) == (502, True, [])


@pytest.mark.slow
@on_bubblewrap
def test_the_command_prints_a_link_that_outlives_a_restart_and_needs_a_running_gateway(site, backend):
    backend.manifest(site)
    site.run("workspaces", "create", "web")
    assert "toolscore launch" in site.run("workspaces", "preview", "web", "8000", status=1).stderr
    gateway = site.launch()
    done = site.run("workspaces", "preview", "web", "8000")
    assert "Nothing is listening on port 8000" in done.stderr
    gateway.stop()
    gateway = site.launch()
    serve_in(Agent(gateway, "web"))
    assert Visitor(site, done.stdout.strip(), gateway).get("/").status_code == 200
    backend.manifest(site, previews={"url": "https://previews.example.net"})
    assert 'whose host starts with "*."' in site.run("sync", status=2).stderr


@pytest.mark.slow
@on_bubblewrap
def test_a_gateway_inside_a_program_opens_a_port_for_its_links(site, backend):
    backend.manifest(site)
    script = """
        import asyncio, sys, httpx2
        from pathlib import Path
        from toolscore import Gateway

        async def main():
            async with Gateway(auth=False) as gateway:
                await gateway.call("files_write", {"path": "app.py", "content": Path(sys.argv[1]).read_text()})
                await gateway.call("shell_run", {"command": "python3 app.py 0.0.0.0 8000", "background": True})
                url = "http://localhost:1/api/v1/workspaces/default/preview"
                async with httpx2.AsyncClient(transport=httpx2.ASGITransport(gateway.app)) as http:
                    answer = await http.post(url, json={"port": 8000})
                print(answer.json()["url"], flush=True)
                while not Path("done").exists():
                    await asyncio.sleep(0.05)

        asyncio.run(main())
    """
    program = site.start([sys.executable, site.write("program.py", script), WEB_APP])
    visitor = Visitor(site, program.says(r"(http://\S+)\n")[1])
    eventually(lambda: visitor.get("/").status_code == 200)
    assert visitor.get("/", headers={"host": "localhost"}).status_code == 404
    connection = visitor.upgrade()
    site.write("done", "")
    read_to_end(connection)
    assert (program.finish(), program.output) == (0, f"{visitor.origin}/\n")


@pytest.mark.slow
@on_bubblewrap
def test_an_agents_page_cannot_call_the_gateway_or_see_the_dashboards_login(site, backend, browser):
    gateway = backend.launch(site, "--no-auth")
    agent = Agent(gateway)
    serve_in(agent)
    link, by_name = link_to(agent), gateway.url.replace("127.0.0.1", "localhost")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(site.run("dashboard").stdout.strip().replace(gateway.url, by_name))
        expect(page.get_by_role("heading", name="Report", exact=True)).to_be_visible()
        assert "Cookie" not in page.goto(f"{link}api/v1/admin/servers").json()
        page.goto(f"{link}blank")
        assert page.evaluate("localStorage.length") == 0
        network = context.new_cdp_session(page)  # which also shows the responses that the page may not read
        statuses = []
        network.on("Network.responseReceivedExtraInfo", lambda event: statuses.append(event["statusCode"]))
        network.send("Network.enable")
        for base in (gateway.url, by_name):
            for method in ("GET", "POST"):
                statuses.clear()
                script = "([url, method]) => fetch(url, {method, mode: 'no-cors'}).then(() => {}, () => {})"
                page.evaluate(script, [f"{base}/api/v1/workspaces/planted", method])
                eventually(lambda: page.title() and statuses)
                assert statuses == [403]
    assert Agent(gateway, "planted").rest("GET").status_code == 404


@pytest.mark.slow
@on_bubblewrap
def test_a_real_vite_server_hot_reloads_through_its_link(site, backend, browser):
    modules, node = externals.node_modules("vite"), externals.node().resolve()
    mounts = [str(modules)] + [str(node.parents[1])] * (not node.is_relative_to("/usr"))
    agent = Agent(backend.launch(site, mounts=mounts))
    agent.put("index.html", b'<h1></h1><input><script type="module" src="/src/main.js"></script>')
    script = "document.querySelector('h1').textContent = 'Before'; import.meta.hot.accept()"
    agent.put("src/main.js", script.encode())
    agent.job(f"{node} {modules}/vite/bin/vite.js", "5173")
    with browser.new_context() as context:
        page = context.new_page()
        with page.expect_console_message(lambda said: "[vite] connected" in said.text):
            page.goto(link_to(agent, 5173))
        expect(page.get_by_role("heading")).to_have_text("Before")
        page.get_by_role("textbox").fill("kept")
        agent.sh("sed -i s/Before/After/ src/main.js")
        expect(page.get_by_role("heading")).to_have_text("After")
        expect(page.get_by_role("textbox")).to_have_value("kept")  # so the page was not loaded again
