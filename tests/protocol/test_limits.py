"""Malformed messages and the stated limits: each gets a quick, clear refusal, and harms nothing."""

import asyncio
import contextlib
import json
import re
import resource
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from tests.support.site import ALLOW_ALL, KEY, SERVERS, TOOLSCORE, eventually, puppet
from tests.support.wire import ALL_CAPABILITIES, META, RpcFailure, text_of
from toolscore import Gateway
from toolscore.app import web_app
from toolscore.protocol import limits
from toolscore.protocol.server.reply import HttpReply
from toolscore.sandbox.backends.bubblewrap.cgroups import Cgroups

pytestmark = pytest.mark.slow

MIB = 2**20
MEMORY_CAP_MB = 768
PING = {"jsonrpc": "2.0", "id": 7, "method": "ping"}
MALFORMED = [
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping"', -32700, None),
    (b"\xff\xfe nonsense", -32700, None),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping", "params": {"a": NaN}}', -32700, None),
    (b"42", -32600, None),
    (b"[]", -32600, None),
    (b'{"id": 7, "method": "ping"}', -32600, 7),
    (b'{"jsonrpc": "1.0", "id": 7, "method": "ping"}', -32600, 7),
    (b'{"jsonrpc": "2.0", "id": 7}', -32600, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": 5}', -32600, 7),
    (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600, None),
    (b'{"jsonrpc": "2.0", "id": true, "method": "ping"}', -32600, None),
    (b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}', -32600, None),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping", "params": "x"}', -32600, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping", "params": {"a": ' + b"[" * 100_000 + b"}}", -32600, 7),
    (b'{"jsonrpc": "2.0", "id": "s", "method": "nonsense"}', -32601, "s"),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call"}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": []}}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": {"name": "p_echo", "arguments": [1]}}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/list", "params": {"_meta": 1}}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "logging/setLevel", "params": {"level": "loud"}}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "server/discover"}', -32602, 7),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "completion/complete", "params": {"ref": 1}}', -32602, 7),
]


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    mine = {"python": str(SERVERS / "decorated.py")}
    web = {"url": site.remote_puppet().url}  # as "quiz" it has one agent, whose calls then need not take turns
    servers = {"p": puppet("--journal", site.journal()), "web": web, "quiz": web, "mine": mine}
    site.manifest(servers, agents=ALLOW_ALL)
    if (cgroups := Cgroups.find()) is None:  # the last test still holds its peak to the cap
        return site.launch()
    site.cleanup.callback(cgroups.close)
    site.cleanup.callback((cgroup := cgroups.make(2 * MEMORY_CAP_MB, 8192, 2)).remove)  # as much again for its servers
    return site.launch(command=cgroup.wrap_command(TOOLSCORE))


@pytest.fixture(scope="module")
def stdio(gateway):
    return gateway.site.stdio().open()


@pytest.fixture
def sockets(gateway):
    """Opens connections without a thread for each."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * limits.CONNECTIONS)), hard))
    with contextlib.ExitStack() as stack:

        def open_one(request=b""):
            opened = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), 60))
            opened.sendall(request)
            return opened

        open_one.close_all = stack.close
        yield open_one


@pytest.mark.parametrize(("frame", "code", "request_id"), MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_json_rpc_gets_the_specified_error(gateway, stdio, frame, code, request_id):
    over_http = gateway.post(frame)
    stdio.send(frame)
    for answer in (over_http.json(), stdio.expect(lambda message: "error" in message)):
        assert (answer["error"]["code"], answer["id"]) == (code, request_id)
    assert over_http.status_code == 400 or code not in (-32700, -32600)
    assert stdio.value("p_echo") == {}


def test_stray_answers_and_notifications_are_ignored(gateway, stdio):
    strays = [{"id": 99, "result": {}}, {"method": "notifications/nonsense"}]
    strays += [{"method": "notifications/cancelled", "params": {"requestId": [1]}}]
    stdio.inbox.clear()
    for stray in strays:
        assert gateway.post({"jsonrpc": "2.0", **stray}).status_code == 202
        stdio.send({"jsonrpc": "2.0", **stray})
    assert stdio.request("ping") == {}
    assert not [each for each in stdio.inbox if "error" in each]


def test_batches_are_for_the_one_revision_that_has_them(gateway):
    batch = [PING, {"jsonrpc": "2.0", "method": "notifications/initialized"}, 5]
    old, new = (gateway.connect(version=each).headers["mcp-session-id"] for each in ("2025-03-26", "2025-06-18"))
    assert [each.get("result") for each in gateway.post(batch, mcp_session_id=old).json()] == [{}, None]
    assert gateway.post(batch, mcp_session_id=new).json()["error"]["code"] == -32600
    assert len(gateway.post([PING] * 100).json()) == 100
    assert gateway.post([PING] * 101).status_code == 400


def sized_call(size, tool="p_big"):
    def call(padding):
        params = {"name": tool, "arguments": {"word" if tool == "mine_sphinx" else "size": 1}, "padding": padding}
        return json.dumps({"jsonrpc": "2.0", "id": "big", "method": "tools/call", "params": params}).encode()

    return call("x" * (size - len(call(""))))


def test_a_request_may_have_32_mib_and_no_more(gateway, stdio):
    assert text_of(gateway.post(sized_call(32 * MIB)).json()["result"]) == "x"
    assert "word" in text_of(gateway.post(sized_call(32 * MIB, "mine_sphinx")).json()["result"])
    for body in (sized_call(32 * MIB + 1), iter([sized_call(32 * MIB + 1)])):
        refusal = gateway.post(body)
        assert (refusal.status_code, "32 MiB" in refusal.text) == (413, True)
    stdio.send(sized_call(32 * MIB))
    assert text_of(stdio.result_of("big")) == "x"
    stdio.send(sized_call(32 * MIB + 1))
    assert "32 MiB" in stdio.answer_to("big")["error"]["message"]


@pytest.mark.parametrize("server", ["p", "web"])
def test_a_result_may_have_64_mib_and_no_more(gateway, server):
    client = gateway.connect()
    pid = client.value(f"{server}_whoami")["pid"]
    assert len(client.text(f"{server}_big", size=64 * MIB - 200)) == 64 * MIB - 200
    assert "64 MiB" in client.failure(f"{server}_big", size=64 * MIB)
    assert client.value(f"{server}_whoami")["pid"] == pid


def test_a_request_may_nest_100_levels(stdio):
    def nested(levels):  # params and arguments are the first two
        return json.loads("[" * (levels - 2) + "]" * (levels - 2))

    assert stdio.value("p_echo", a=nested(100)) == {"a": nested(100)}
    with pytest.raises(RpcFailure, match="deeper than 100"):
        stdio.call("p_echo", a=nested(101))


def test_a_result_nested_beyond_reading_fails_only_its_own_call(stdio):
    assert "nests" in stdio.failure("p_verbatim", result='{"content":[],"x":' + "[" * 50_000 + "]" * 50_000 + "}")
    assert stdio.value("p_echo") == {}


def test_one_agents_calls_in_flight_are_capped_and_cost_another_nothing(gateway):
    busy, journal = gateway.site.stdio().open(), gateway.site.journal()
    other = gateway.connect(key=gateway.site.new_agent("other"))
    calls = [busy.start_call("p_hold") for _ in range(limits.CALLS_IN_FLIGHT)]
    journal.await_call("hold", len(calls))
    with pytest.raises(RpcFailure, match="Retry when one has ended") as caught:
        busy.call("p_echo")
    assert caught.value.code == -31001
    busy.cancel(calls[0])
    eventually(lambda: "result" in busy.answer_to(busy.start_call("p_echo")))
    calls[0] = busy.start_call("p_hold")
    journal.await_call("hold", len(calls) + 1)
    assert other.value("p_echo") == {}
    busy.hang_up()
    eventually(lambda: len(journal.received("notifications/cancelled")) >= len(calls))


def test_parked_calls_are_capped(gateway):
    client = gateway.connect("stateless", key=gateway.site.new_agent("asker"), capabilities=ALL_CAPABILITIES)
    parked = [client.call("quiz_ask") for _ in range(limits.SUSPENDED_CALLS)]
    with pytest.raises(RpcFailure, match="Answer some first"):
        client.call("quiz_ask")
    answers = {key: {"action": "decline"} for key in parked[0]["inputRequests"]}
    repeat = {"name": "quiz_ask", "inputResponses": answers, "requestState": parked[0]["requestState"]}
    assert "decline" in text_of(client.request("tools/call", repeat))
    assert client.call("quiz_ask")["resultType"] == "input_required"
    client.hang_up()


def test_sessions_that_are_never_closed_make_room_for_new_ones(gateway):
    key = f"Bearer {gateway.site.new_agent('forgetful')}"
    hello = {**PING, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
    sessions = [gateway.post(hello, authorization=key).headers["mcp-session-id"] for _ in range(limits.SESSIONS + 1)]
    assert [gateway.post(PING, authorization=key, mcp_session_id=each).status_code for each in sessions[:2]] == [
        404,
        200,
    ]
    headers = {"authorization": key, "mcp-session-id": sessions[1]}
    assert gateway.http.delete("/mcp", headers=headers).status_code == 200
    assert gateway.post(PING, authorization=key, mcp_session_id=sessions[1]).status_code == 404


def test_subscriptions_streams_and_headers_are_capped(gateway, sockets):
    (client := gateway.connect("stateless", "/mcp/p")).listen(*(f"puppet://{n}" for n in range(256)))
    assert len(client.acknowledged["resourceSubscriptions"]) == 256
    client.hang_up()
    with pytest.raises(RpcFailure, match="At most 256"):
        gateway.connect("stateless").request(
            "subscriptions/listen", {"notifications": {"resourceSubscriptions": [f"a://{n}" for n in range(257)]}}
        )
    head = f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {gateway.site.new_agent('streamer')}\r\n"
    attach = f"{head}content-type: application/jsonl\r\ntransfer-encoding: chunked\r\n\r\n".encode()
    assert {sockets(attach).recv(12) for _ in range(limits.STREAMS)} == {b"HTTP/1.1 200"}
    assert sockets(attach).recv(12) == b"HTTP/1.1 429"
    probe = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nx: "
    assert sockets(probe.ljust(limits.HEAD_BYTES - 4, b"x") + b"\r\n\r\n").recv(12) == b"HTTP/1.1 200"
    assert sockets(probe.ljust(limits.HEAD_BYTES + 1, b"x")).recv(12) == b"HTTP/1.1 431"


def test_idle_connections_make_room_and_those_in_use_go_on(gateway, stdio, sockets):
    probe = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
    opened = []
    for _ in range(limits.CONNECTIONS + 1):
        opened.append(sockets(probe))
        assert opened[-1].recv(1000).startswith(b"HTTP/1.1 200")
    ports = [each.laddr.port for each in psutil.Process(gateway.process.pid).net_connections() if each.raddr]
    assert ports.count(urlsplit(gateway.url).port) <= limits.CONNECTIONS
    while opened[0].recv(1000):  # the oldest has been closed
        pass
    assert stdio.value("p_echo") == {}


def test_a_stateless_server_may_ask_a_handshake_client_in_all_but_its_last_round(site):
    site.manifest({"p": puppet("--era", "stateless")})
    client = site.launch().connect(capabilities=ALL_CAPABILITIES)
    below, above = (client.call_answering("p_ask", {"rounds": n}, lambda _: {"action": "decline"}) for n in (15, 16))
    assert (text_of(below).count("decline"), "after 16 rounds" in text_of(above)) == (15, True)


async def test_notifications_wait_for_a_client_up_to_8_mib():
    async def send(message):
        received.append(message.get("body", b""))

    reply, received = HttpReply(send), []
    for frame in (b"x" * (8 * MIB - 1 - len(b"event: message\ndata: \n\n")), b"y", b"z"):
        reply.push_if_room(frame)
    await reply.finish(b"the answer")
    assert [each[:10] for each in re.findall(rb"data: (.*)", b"".join(received))] == [b"x" * 10, b"y", b"the answer"]


def test_all_of_that_stayed_under_the_memory_cap(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < MEMORY_CAP_MB * 1024
    assert gateway.status("p")["restarts"] == 0


async def test_idle_sessions_and_unanswered_questions_expire(site, monkeypatch):
    for module, name in (
        (limits, "SESSION_IDLE_SECONDS"),
        (limits, "QUESTION_SECONDS"),
        (web_app, "SESSION_SWEEP_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.05)
    monkeypatch.setenv("TOOLSCORE_HOME", str(site.home))
    monkeypatch.setenv("TOOLSCORE_KEY", KEY)
    journal = site.journal()
    async with Gateway({"mcpServers": {"p": puppet("--journal", journal)}}) as embedded:
        transport, headers = httpx2.ASGITransport(embedded.app), {"authorization": f"Bearer {KEY}"}
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as http:
            hello = {**PING, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
            session = (await http.post("/mcp", json=hello)).headers["mcp-session-id"]
            meta = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": ALL_CAPABILITIES}
            routing = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "p_ask"}
            ask = {**PING, "method": "tools/call", "params": {"name": "p_ask", "_meta": meta}}
            assert "input_required" in (await http.post("/mcp", json=ask, headers=routing)).text
            await asyncio.to_thread(eventually, lambda: journal.received("notifications/cancelled"))
            await asyncio.to_thread(eventually, lambda: [each for each in journal.received(None) if "error" in each])
            # Any use would count as activity, so the session is watched from outside.
            by_caller = embedded._web_app._endpoint.sessions._by_agent
            await asyncio.to_thread(eventually, lambda: not any(by_caller.values()))
            assert (await http.post("/mcp", json=PING, headers={"mcp-session-id": session})).status_code == 404
