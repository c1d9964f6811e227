"""Workspaces as pods, and the shipped manifests, on a real cluster."""

import contextlib
import json
import socket
import ssl

import pytest

from tests.gateway import test_code_mode
from tests.sandbox import test_checkpoints, test_forks, test_workspaces
from tests.servers import test_workspace_python
from tests.support.cluster import NODE, WORKSPACES
from tests.support.externals import ROOT
from tests.support.postgres import Postgres
from tests.support.previews import Visitor, ask_for_link, echo, link_to, serve_in
from tests.support.records import admin
from tests.support.replicas import SECRET_KEY, Balancer, Reachable
from tests.support.sandboxes import Agent
from tests.support.site import ADMIN_TOKEN, KEY, eventually
from tests.support.wire import PATIENCE, text_of

pytestmark = [pytest.mark.backends("kubernetes"), pytest.mark.timeout(420)]  # the first waits for the cluster

# The workspaces' suite. It is run from here, so that one process of the tests has the one cluster.
globals().update(
    (name, test)
    for name, test in vars(test_workspaces).items()
    if name.startswith("test_") and {"toolbox", "backend"} & {*test.__code__.co_varnames[: test.__code__.co_argcount]}
    if all(mark.name != "backends" for mark in getattr(test, "pytestmark", ()))
)
test_any_change_is_undone = test_checkpoints.test_a_change_by_any_tool_or_an_upload_is_undone_by_one_call
test_a_restore_is_exact = test_checkpoints.test_a_restore_is_exact_and_can_itself_be_undone
test_checkpoints_are_private = (
    test_checkpoints.test_checkpoints_are_private_out_of_reach_and_deleted_with_their_workspace
)
test_a_fork_is_apart = test_forks.test_a_fork_has_the_files_and_packages_and_neither_side_sees_the_others_changes
test_the_image_has_the_shared_environment = (
    test_workspace_python.test_a_first_analysis_needs_no_install_and_has_readable_labels
)


def test_a_pod_is_confined_and_serves_only_gateways(agent, backend):
    assert agent.sh("id -u") != "0"
    facts = "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status; ls /var/run/secrets; touch /usr/x; env; ulimit -u"
    said = agent.attempt(facts)
    for fact in ("CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "No such file", "Read-only", "\n512\n"):
        assert fact in said
    assert "PRIVATE KEY" not in said
    assert agent.sh("cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/*y.limit_in_bytes").endswith(str(2**31))
    mine = backend.cluster.pod_of(agent.workspace)
    identity, _ = json.loads(mine["spec"]["containers"][0]["env"][0]["value"])
    (own := backend.cluster.folder / "identity.pem").write_text(identity)
    for certificate in (None, own):  # not even with a pod's own
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            context.load_cert_chain(certificate)
        with context.wrap_socket(socket.create_connection((mine["status"]["podIP"], 8770))) as connection:
            request = b'{"do": "working"}'
            with contextlib.suppress(OSError):
                connection.sendall(b"\0\0\0\1\0" + len(request).to_bytes(4) + request)
                assert connection.recv(100) == b""


def test_a_cell_calls_tools_and_the_browser_runs_in_a_pod(site, backend):
    site.write("my_tools.py", test_code_mode.TOOLS)
    agent = Agent(backend.launch(site, servers={"mine": {"python": "my_tools.py"}, "browser": {"builtin": "browser"}}))
    assert agent.python("sum(tools.mine.add(n, 1) for n in range(10))") == "55"
    agent.put("page.html", b"<h1>In a pod</h1>")
    agent.job("python -m http.server 8000", until="Serving")
    assert "In a pod" in agent.text("browser_navigate", url="http://localhost:8000/page.html")


def test_a_lost_pod_is_replaced_and_the_agent_told_what_went_with_it(toolbox, backend):
    agent = Agent(toolbox)
    agent.python("gone = open('kept', 'w').write('x')")
    request = agent.mcp.start_call("shell_run", command="touch begun; sleep 999", timeout=999)
    eventually(lambda: agent.rest("GET", "/files/begun").is_success)
    backend.cluster.kubectl(
        "delete", "pod", backend.cluster.pod_of(agent.workspace)["metadata"]["name"], "-n", WORKSPACES
    )
    assert "was lost with its pod (it was deleted)" in text_of(agent.mcp.result_of(request))
    said = agent.attempt("ls")
    assert "kept" in said
    assert "Variables, shell jobs, browser pages and /tmp are gone" in said
    assert agent.python("'gone' in dir()").endswith("files and installed packages are kept.\nFalse")


def test_a_preview_reaches_a_pod_that_has_outlived_its_gateway_but_never_its_supervisor(site, backend):
    gateway = backend.launch(site)
    agent = Agent(gateway)
    serve_in(agent)
    assert ask_for_link(agent, 8770).status_code == 400
    link = link_to(agent)
    gateway.stop()
    visitor = Visitor(site, link, site.launch())
    assert echo(visitor.upgrade(), b"still here") == b"still here"
    assert visitor.http.post("/", content=bytes(2_000_000)).content == bytes(2_000_000)


def test_a_pod_outlives_its_gateway_with_its_work_until_it_is_idle(site, backend):
    agent = Agent(gateway := backend.launch(site, idleTimeout=6))
    agent.python("import os, time; n = 41")
    agent.python("while not os.path.exists('go'): time.sleep(0.02)\nn += 1; print('went')", timeout=0)
    gateway.stop()
    agent = Agent(gateway := site.launch(), agent.workspace)
    agent.put("go", b"")
    assert "went" in agent.text("code_wait")
    assert agent.python("n") == "42"
    gateway.process.kill()
    agent = Agent(site.launch(), agent.workspace)  # it does not use the pod, and only clears it away
    eventually(lambda: backend.cluster.pod_of(agent.workspace) is None)
    assert agent.rest("GET").json()["state"] == "stopped"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"nodeSelector": {"pool": "absent"}, "scheduleTimeout": 2}, "No node can take the workspace's pod: 0/1 nodes"),
        ({"runtimeClassName": "gvisor"}, 'RuntimeClass "gvisor" not found'),
        ({"image": "Not An Image"}, "InvalidImageName"),
        ({"namespace": "default"}, "forbidden"),
        ({"mounts": ["mcp_servers.json:/data"]}, "cannot see this machine's folders"),
    ],
)
def test_a_pod_that_cannot_be_had_says_why(site, backend, settings, reason):
    assert reason in Agent(backend.launch(site, **settings)).failure("shell_run", command="true")


def test_a_waiting_pod_is_replaced_once_the_settings_are_mended(site, backend):
    agent = Agent(gateway := backend.launch(site, nodeSelector={"pool": "absent"}, scheduleTimeout=1))
    assert "No node" in agent.failure("shell_run", command="true")
    assert backend.cluster.pod_of(agent.workspace)["status"]["phase"] == "Pending"
    gateway.stop()
    assert Agent(backend.launch(site), agent.workspace).sh("echo here") == "here"


def test_a_servers_pod_that_no_node_takes_is_not_left_waiting(site, backend):
    servers = {"held": {"command": "cat", "sandbox": True}}
    gateway = backend.launch(site, servers=servers, nodeSelector={"pool": "absent"}, scheduleTimeout=1)
    eventually(lambda: "No node can take" in str(gateway.status("held")))
    eventually(lambda: not [each for each in backend.cluster.listed("pods") if "server-" in each["metadata"]["name"]])


def test_a_full_quota_is_named_and_the_pod_comes_once_there_is_room(site, backend):
    cluster, quota = backend.cluster, ("quota", "full", "-n", WORKSPACES)
    cluster.kubectl("create", *quota, "--hard=pods=0")
    site.cleanup.callback(cluster.kubectl, "delete", *quota, "--ignore-not-found")
    eventually(lambda: cluster.kubectl("get", *quota, "-o", "jsonpath={.status.used.pods}"))
    agent = Agent(backend.launch(site))
    assert "exceeded quota: full" in agent.failure("shell_run", command="true")
    cluster.kubectl("delete", *quota)
    eventually(lambda: "here" in agent.attempt("echo here"))


def test_the_shipped_manifests_deploy_and_no_replica_takes_a_kernel_with_it(site, backend):
    def replicas():
        slices = cluster.listed("endpointslices", "toolscore")
        ready = [each for one in slices for each in one.get("endpoints") or () if each["conditions"]["ready"]]
        return len(ready) == 2 and {each["targetRef"]["name"]: f"http://{each['addresses'][0]}:8765" for each in ready}

    cluster = backend.cluster
    database = site.cleanup.enter_context(contextlib.closing(Postgres(NODE)))
    keys = {"database-url": database.new_database(), "secret-key": SECRET_KEY, "key": KEY, "admin-token": ADMIN_TOKEN}
    cluster.kubectl(
        "create",
        "secret",
        "generic",
        "toolscore",
        "-n",
        "toolscore",
        *(f"--from-literal={name}={value}" for name, value in keys.items()),
    )
    cluster.kubectl("apply", "--kustomize", ROOT / "deploy" / "kubernetes")
    site.cleanup.callback(cluster.kubectl, "delete", "deployment", "gateway", "-n", "toolscore", "--wait=false")
    urls = eventually(replicas)
    one, other = (Reachable(site, each) for each in urls.values())
    eventually(lambda: len(admin(one, "replicas")) == len(admin(other, "replicas")) == 2)
    route = "/mcp?workspace=desk"
    one.connect("stateless", route).text("code_run", code="n = 0")  # so that it is this one's
    client = Balancer(site, urls.values()).connect("handshake", route)
    assert [client.text("code_run", code="n += 1; n") for _ in range(2)] == ["1", "2"]
    client.text("files_write", path="notes", content="kept")
    client.text("files_delete", path="notes")

    [victim] = cluster.processes_of(next(iter(urls)))
    victim.kill()
    victim.wait(PATIENCE)
    assert [client.text("code_run", code="n += 1; n") for _ in range(2)] == ["3", "4"]
    client.text("workspace_restore")  # the checkpoints are in the database, so they outlive the replica
    assert Agent(other, "desk").get("notes") == b"kept"

    eventually(lambda: cluster.processes_of(next(iter(urls))) and replicas())
    running = client.start_call(
        "code_run",
        code="import os, time\nopen('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\nn",
        timeout=99,
    )
    eventually(lambda: Agent(other, "desk").rest("GET", "/files/begun").is_success)
    cluster.kubectl("delete", "pod", list(urls)[1], "-n", "toolscore", "--wait=false")
    eventually(lambda: "stopping" in [each["state"] for each in admin(one, "replicas")])
    Agent(one, "desk").put("go", b"")
    assert text_of(client.result_of(running)).startswith("4\n")
    assert one.connect("stateless", route).text("code_run", code="n + 1") == "5"

    for verb, thing, namespace in (
        ("get", "secrets", WORKSPACES),
        ("create", "pods/exec", WORKSPACES),
        ("create", "pods", "toolscore"),
    ):
        kind, _, part = thing.partition("/")
        asked = {"verb": verb, "resource": kind, "subresource": part, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": "system:serviceaccount:toolscore:gateway", "resourceAttributes": asked},
        }
        assert cluster.kubectl("create", "-f-", "-o", "jsonpath={.status.allowed}", input=json.dumps(review)) == "false"
