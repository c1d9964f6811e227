"""The egress guard: its rules as a pure function, and real connections to servers on loopback."""

import ipaddress
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import externals, web
from tests.support.sandboxes import BUILTINS, Agent
from tests.support.site import TOOLSCORE, eventually
from toolscore.common.addresses import parse_host_pattern
from toolscore.common.egress.rules import EgressRules
from toolscore.sandbox.package_indexes import read_indexes

NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192
    168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001:0:808:808::
""".split()  # noqa: SIM905
PUBLIC = ["93.184.215.14", "172.32.0.1", "2606:2800:21f::1", "::ffff:93.184.215.14", "64:ff9b::5db8:d70e"]
THROUGH_GUARD = 'curl -sS --noproxy "" --proxy $http_proxy'


def refusal(address, host="a.example", port=443, network="public", allow=(), **more):
    rules = EgressRules(network, tuple(map(parse_host_pattern, allow)), **more)
    return rules.refusal(host, port, address and ipaddress.ip_address(address))


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_a_private_address_is_refused_unless_its_host_and_port_are_allowed(address):
    assert "private or local" in refusal(address)
    assert refusal(address, allow=["a.example:444", "b.example:443", "*.example:443"])
    assert refusal(address, allow=["A.Example.:443"]) is None


@pytest.mark.parametrize("address", PUBLIC)
def test_a_public_address_depends_on_the_mode(address):
    assert refusal(address) is None
    assert "no network" in refusal(address, network="none", allow=["a.example"])
    assert "not in sandbox.allowHosts" in refusal(address, network="allowlist", allow=["example", "a.example:80"])
    for entry in ("a.example", "a.example:443", "a.example:*", "*.example"):
        assert refusal(address, network="allowlist", allow=[entry]) is None
    assert refusal(address, host="badexample", network="allowlist", allow=["*.example"])


def test_a_name_that_is_not_allowed_is_not_even_looked_up():
    assert refusal(None, network="allowlist")
    assert refusal(None, network="none")
    assert refusal(None) is None


def test_this_machine_counts_as_local_and_the_gateway_is_never_allowed():
    own = {"own_addresses": frozenset([ipaddress.ip_address(PUBLIC[0])]), "gateway_ports": frozenset([8765])}
    assert "private or local" in refusal(PUBLIC[0], **own)
    for address in (PUBLIC[0], "127.0.0.2", "0.0.0.0", "::1", "::ffff:127.0.0.1"):
        assert "gateway itself" in refusal(address, port=8765, allow=["a.example:*"], **own)
    assert refusal(PUBLIC[1], port=8765, **own) is None


def test_the_hosts_index_may_be_private_and_an_allowlist_must_still_name_it():
    index = {"indexes": (parse_host_pattern("a.example:443"),)}
    assert refusal("10.0.0.1", **index) is None
    assert refusal("10.0.0.1", network="allowlist", **index)


@pytest.mark.parametrize(
    ("table", "opening"),
    [
        ("node_modules/@npmcli/config/lib/definitions/definitions.js", "registry: new Definition"),
        ("lib/utils/config/definitions.js", "define"),  # npm 9, as Debian has it
    ],
)
def test_npms_default_registry_is_one_of_the_hosts_indexes(site, table, opening):
    npm = site.write("npm/bin/npm", "")
    npm.chmod(0o755)
    site.write(f"npm/{table}", f"{opening}('registry', {{\n  default: 'https://a.example/',\n}})")
    assert refusal("10.0.0.1", indexes=tuple(read_indexes(str(npm.parent)).hosts)) is None


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_the_same_inside_ipv6(address):
    disguises = [f"::ffff:{address}", f"64:ff9b::{address}", ipaddress.IPv6Address(0x2002 << 112 | int(address) << 80)]
    assert {bool(refusal(str(each))) for each in disguises} == {bool(refusal(str(address)))}


def test_only_allowed_servers_are_reached_and_only_through_the_guard(site, backend):
    certificate, body = web.make_certificate(site.folder), b"0123456789" * 500_000
    allowed, secure = web.serve(site, {"/a?b": b"plain", "/big": body}), web.serve(site, {"/": body}, certificate)
    closed, port = web.serve(site, {"/": b"secret"}), web.free_port()
    hosts = [allowed.place, secure.place, f"127.0.0.1:{port}"]
    gateway = backend.launch(site, "--port", port, allowHosts=hosts, env={"CURL_CA_BUNDLE": certificate})
    agent = Agent(gateway)

    assert agent.sh(f"{THROUGH_GUARD} -H 'Host: elsewhere' '{allowed.url}/a?b'") == "plain"
    assert allowed.requests[0][2]["host"] == allowed.place
    assert agent.sh(f"curl -sS '{allowed.url}/a?b'") == "plain"  # as on the host, with no proxy to name
    agent.sh(f"{THROUGH_GUARD} {allowed.url}/big -o one; {THROUGH_GUARD} {secure.url} -o two")
    agent.sh(f"{THROUGH_GUARD} {allowed.url} --data-binary @one -o three")
    assert agent.get("one") == agent.get("two") == agent.get("three") == body

    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "0.0.0.0"):
        assert "not in sandbox.allowHosts" in agent.attempt(f"{THROUGH_GUARD} -g http://{host}:{closed.port}")
    assert "403" in agent.attempt(f"{THROUGH_GUARD} --proxytunnel {closed.url}")
    assert "connect" in agent.failure("shell_run", command=f"curl -sS --noproxy '*' {closed.url}")
    assert "the gateway itself" in agent.attempt(f"{THROUGH_GUARD} {gateway.url}/healthz")
    agent.failure("shell_run", command=f"curl -sS {gateway.url}/healthz")
    assert agent.sh("awk 'NR > 1' /proc/net/route") == ""

    second = f"GET {closed.url}/ HTTP/1.1\r\nHost: {closed.place}\r\n\r\n"
    raw = "exec 3<>/dev/tcp/127.0.0.1/3128; cat >&3; cat <&3"
    assert agent.sh(raw, stdin=f"GET {allowed.url}/a?b HTTP/1.1\r\nHost: x\r\n\r\n{second}").count("HTTP/1.1") == 1
    assert "403" in agent.sh(raw, stdin=f"CONNECT 2130706433:{closed.port} HTTP/1.1\r\nHost: x\r\n\r\n")
    assert "400" in agent.sh(raw, stdin="GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    assert closed.requests == []

    agent.python("kept = 1")
    for network, expected in (("allowlist", "plain"), ("none", "has no network")):
        backend.manifest(site, allowHosts=hosts, network=network)
        assert expected in agent.eventually(f"{THROUGH_GUARD} '{allowed.url}/a?b'", expected)
    agent.failure("shell_run", command=f"curl -sS '{allowed.url}/a?b'")
    assert agent.python("kept") == "1"


OPEN_TUNNELS = """
import socket
held, refusal = [], ""
for _ in range(256):
    tunnel = socket.create_connection(("127.0.0.1", 3128))
    tunnel.sendall(b"CONNECT %s HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
    if b" 200 " in (answer := tunnel.recv(999)):
        held.append(tunnel)
    else:
        refusal = answer.decode()
        tunnel.close()
print(len(held), refusal)
"""


@pytest.mark.slow
def test_sandboxes_that_open_many_connections_leave_descriptors_for_the_store_and_for_others(site):
    externals.bubblewrap()
    silent = site.cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
    place, pages = f"127.0.0.1:{silent.getsockname()[1]}", web.serve(site, {"/": b"reached"})
    site.manifest(BUILTINS, sandbox={"spares": 0, "allowHosts": [place, pages.place]})
    key = site.new_agent("other")
    gateway = site.launch(command=["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", *TOOLSCORE])
    greedy = [Agent(gateway) for _ in range(4)]
    outcomes = [each.python(OPEN_TUNNELS % place) for each in greedy]
    assert [int(each.split()[0]) for each in outcomes] == [96, 48, 24, 12]
    assert "503 From the sandbox's egress guard: this workspace has 96 connections open" in outcomes[0]
    for bystander in (Agent(gateway, key=key), Agent(gateway)):
        assert bystander.sh(f"{THROUGH_GUARD} {pages.url}") == "reached"
    assert site.json("agents", "list")

    silent.close()  # which resets the connections that it never accepted
    eventually(lambda: "open" not in greedy[0].attempt(f"{THROUGH_GUARD} {pages.url}"))


def test_each_workspace_has_a_loopback_of_its_own(toolbox):
    port, agents = web.free_port(), [Agent(toolbox), Agent(toolbox)]
    for agent in agents:
        agent.put("index.html", agent.workspace.encode())
        agent.job(f"python -m http.server -b 127.0.0.1 {port}", until="Serving")
    assert [agent.sh(f"curl -s localhost:{port}") for agent in agents] == [agent.workspace for agent in agents]


def test_the_hosts_proxy_is_used_and_its_password_stays_outside(site, backend):
    # The name is never dialled or looked up on a network: it is this machine's address, and only the mock is asked.
    proxy = web.serve(site, {"http://127.1:81/page": b"by proxy", "127.1:444": b""})
    variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://user:hunter2@{proxy.place}")
    agent = Agent(backend.launch(site, allowHosts=["127.1:81", "127.1:444"], env={**variables, "no_proxy": ""}))
    raw = "exec 3<>/dev/tcp/127.0.0.1/3128; cat >&3; head -n {} <&3"
    assert agent.sh(raw.format(99), stdin="GET http://127.1:81/page HTTP/1.1\r\nHost: x\r\n\r\n").endswith("by proxy")
    assert "200" in agent.sh(raw.format(1), stdin="CONNECT 127.1:444 HTTP/1.1\r\nHost: x\r\n\r\n")
    assert "403" in agent.sh(raw.format(1), stdin="CONNECT 127.1:445 HTTP/1.1\r\nHost: x\r\n\r\n")
    assert [(verb, headers["proxy-authorization"]) for verb, _, headers in proxy.requests] == [
        (verb, "Basic dXNlcjpodW50ZXIy") for verb in ("GET", "CONNECT")
    ]
    assert "hunter2" not in agent.attempt("env; cat /proc/*/environ")
