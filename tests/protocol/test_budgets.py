"""Clients that stop reading, stop sending or take too much. The gateway here has small budgets and short deadlines."""

import contextlib
import http.client
import json
import select
import socket
import time
from urllib.parse import urlsplit

import pytest

from tests.support.mcp_tasks import start_task, task_client
from tests.support.site import ALLOW_ALL, KEY, eventually, puppet, with_limits
from tests.support.wire import ALL_CAPABILITIES, PATIENCE, RpcFailure

pytestmark = pytest.mark.slow

MIB = 2**20
BUDGETS = {
    "AGENT_UNREAD_BYTES": 16 * MIB,
    "ALL_UNREAD_BYTES": 48 * MIB,
    "AGENT_REQUEST_BYTES": 4 * MIB,
    "CONNECTIONS": 64,
    "STALL_SECONDS": 600,
}
DEADLINES = {"STALL_SECONDS": 1, "HEAD_SECONDS": 1, "IDLE_SECONDS": 1}


@pytest.fixture(scope="module")
def site_with_server(shared_site):
    servers = {"p": puppet("--journal", shared_site.journal()), "quiz": puppet()}  # only one agent uses the second
    shared_site.manifest(servers, agents=ALLOW_ALL, records={"payloads": False})
    shared_site.other_key = shared_site.new_agent("other")
    return shared_site


@pytest.fixture(scope="module")
def gateway(site_with_server):
    return site_with_server.launch(command=with_limits(BUDGETS))


@pytest.fixture(scope="module")
def impatient(site_with_server):
    return site_with_server.launch(command=with_limits(DEADLINES))


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def open_one(gateway, request=b""):
            opened = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), PATIENCE))
            opened.sendall(request)
            return opened

        yield open_one


def call(tool, id=1, **arguments):
    params = {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode()


def post(body, route="/mcp", key=KEY, length=None):
    head = f"POST {route} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n"
    return f"{head}content-type: application/json\r\ncontent-length: {length or len(body)}\r\n\r\n".encode() + body


def as_stdio_client(*messages):
    head = f"POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n"
    head += "content-type: application/jsonl\r\ntransfer-encoding: chunked\r\n\r\n"
    return head.encode() + b"".join(b"%x\r\n%b\n\r\n" % (len(each) + 1, each) for each in messages)


def is_closed(connection):
    """Without reading anything from it."""
    watcher = select.poll()
    watcher.register(connection, select.POLLRDHUP)
    return bool(watcher.poll(0))


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def is_answered(connection, size):
    try:
        with response_on(connection) as response:
            return b"x" * size in response.read()
    except (OSError, http.client.HTTPException):
        return False


@pytest.mark.parametrize("ask", [post(call("p_big", size=5 * MIB)), post(b'{"size": 5242880}', "/api/v1/tools/p_big")])
def test_answers_that_one_agent_leaves_unread_cost_only_that_agent(gateway, connect, ask):
    bystander = connect(gateway, post(call("p_big", size=8 * MIB), key=gateway.site.other_key))
    assert bystander.recv(1, socket.MSG_PEEK)
    stalled = [connect(gateway, ask) for _ in range(20)]
    eventually(lambda: sum(not is_closed(each) for each in stalled) <= 3)
    assert is_answered(bystander, 8 * MIB)
    assert sum(is_answered(each, 5 * MIB) for each in stalled) in (1, 2, 3)
    gateway.says("Closed .* of default: too much was left unread")


def test_answers_that_wait_for_a_stdio_client_count_toward_the_budget(gateway, connect):
    stalled = connect(gateway, as_stdio_client(*(call("p_big", number, size=5 * MIB) for number in range(6))))
    eventually(lambda: is_closed(stalled))


def test_large_requests_have_a_budget_that_is_given_back(gateway, connect):
    large = {"text": "x" * (2 * MIB)}
    stdio, journal = gateway.site.stdio(env={"TOOLSCORE_URL": gateway.url}).open(), gateway.site.journal()
    held = stdio.start_call("p_hold", text="x" * (3 * MIB))
    journal.await_call("hold")
    for refused in (gateway.post(call("p_echo", **large)), gateway.post(large, "/api/v1/tools/p_echo")):
        assert (refused.status_code, refused.headers["retry-after"], "4 MiB" in refused.text) == (429, "1", True)
    with pytest.raises(RpcFailure, match="more than 4 MiB"):
        stdio.call("p_echo", **large)
    assert stdio.value("p_echo") == {}
    assert gateway.post(call("p_echo", **large), authorization=f"Bearer {gateway.site.other_key}").status_code == 200

    stdio.cancel(held)
    eventually(lambda: gateway.post(call("p_echo", **large)).status_code == 200)
    unfinished = connect(gateway, post(b" " * (3 * MIB), length=4 * MIB))
    eventually(
        lambda: select.select([unfinished], [], [], 0)[0] or gateway.post(large, "/api/v1/tools/p_echo").is_error
    )
    unfinished.close()
    eventually(lambda: gateway.post(large, "/api/v1/tools/p_echo").status_code == 200)
    assert [stdio.value("p_echo", **large) for _ in range(3)] == [large] * 3


def test_a_call_that_goes_on_after_its_answer_keeps_its_share_of_the_budget(gateway):
    large, key = "x" * (3 * MIB), gateway.site.new_agent("asker")

    def has_room():
        return gateway.post(call("p_echo", text=large), authorization=f"Bearer {key}").status_code == 200

    client = task_client(gateway, "handshake", key=key)
    task = start_task(client, "p_hold", text=large)
    assert not has_room()
    client.request("tasks/cancel", {"taskId": task["taskId"]})
    eventually(has_room)

    client = gateway.connect("stateless", key=key, capabilities=ALL_CAPABILITIES)
    question = {"message": large[: 3 * MIB // 2], "requestedSchema": {"type": "object", "properties": {}}}
    assert client.call("quiz_ask", params=question)["resultType"] == "input_required"
    assert not has_room()


def test_a_session_keeps_little_of_what_its_client_sends(gateway):
    with pytest.raises(RpcFailure, match="larger than 256 KiB"):
        gateway.connect(capabilities={"experimental": {"x": "x" * MIB}})
    with pytest.raises(RpcFailure, match="more than 8192 characters"):
        gateway.connect().listen("puppet://" + "x" * 8192)


@pytest.mark.parametrize("route", ["admin/agents", "admin/approvals/1/deny", "workspaces/w/preview"])
def test_little_of_a_body_is_read_before_its_key_is_checked(gateway, route):
    assert gateway.post(b" " * MIB, f"/api/v1/{route}", authorization=None).status_code == 413


def test_one_agent_cannot_take_all_the_connections(gateway, connect):
    statuses = [connect(gateway, as_stdio_client()).recv(12) for _ in range(64)]
    assert 40 < statuses.count(b"HTTP/1.1 200") <= 48
    assert statuses[-1] == b"HTTP/1.1 429"
    for _ in range(100):  # nor can clients that show no key
        connect(gateway, b"GET /healthz HTTP/1.1\r\n")
    assert is_answered(connect(gateway, post(call("p_big", size=9), key=gateway.site.other_key)), 9)


def test_every_connection_that_makes_no_progress_is_closed(impatient, connect):
    probe = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"
    quiet_stdio_client = connect(impatient, as_stdio_client())
    slow_call = connect(impatient, post(b"{}", "/api/v1/tools/p_hold"))
    requests = {
        "nothing": b"",
        "half a head": probe[:20],
        "no second request": probe,
        "half a second head": probe + probe[:20],
        "half a body": post(b"{", length=9),
        "half a REST body": post(b"{", "/api/v1/tools/p_echo", length=9),
        "half a refused body": post(b"{", key="wrong", length=9),
        "an unread answer": post(call("p_big", size=8 * MIB)),
        "unread pipelined answers": post(call("p_big", size=8 * MIB)) * 3,
        "an unread stdio client": as_stdio_client(call("p_big", size=8 * MIB)),
    }
    stalled = {name: connect(impatient, request) for name, request in requests.items()}
    trickling = connect(impatient, probe + b"GET /")

    def is_trickle_cut_off():
        with contextlib.suppress(OSError):
            trickling.send(b"x")
        return is_closed(trickling)

    eventually(is_trickle_cut_off)
    eventually(lambda: all(map(is_closed, stalled.values())))
    assert stalled["half a body"].recv(12) == b"HTTP/1.1 408"
    assert not is_answered(stalled["an unread answer"], 8 * MIB)
    assert not is_closed(quiet_stdio_client)
    assert not is_closed(slow_call)


def test_a_slow_client_that_keeps_going_is_served(impatient, connect):
    reading = response_on(connect(impatient, post(call("p_big", size=8 * MIB))))
    body, received = call("p_big", size=9).ljust(200), b""
    sending = connect(impatient, post(b"", length=len(body)))
    for start in range(0, len(body), 5):  # for four times the deadline
        sending.sendall(body[start : start + 5])
        received += reading.read(32 * 1024)
        time.sleep(0.1)
    with reading:
        assert b"x" * (8 * MIB) in received + reading.read()
    assert is_answered(sending, 9)
