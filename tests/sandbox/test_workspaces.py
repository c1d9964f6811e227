"""Workspaces: whose they are, their files over REST and the commands, and when their sandboxes run."""

import contextlib
import io
import os
import shutil
import socket
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, unquote

import psutil
import pytest

from tests.support import externals, web
from tests.support.sandboxes import BUILTINS, Agent, small_disk
from tests.support.site import ADMIN_TOKEN, KEY, eventually
from tests.support.wire import text_of

MB = 2**20


def tarred(*members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, None if isinstance(content, str) else io.BytesIO(content))
    return data.getvalue()


def state(agent):
    return agent.rest("GET").json()["state"]


def test_code_shell_files_and_rest_share_one_workspace(toolbox):
    agent = Agent(toolbox)
    assert agent.rest("GET").status_code == 404
    agent.text("files_write", path="a", content="files ")
    agent.sh("printf 'shell ' >> a")
    agent.python("open('a', 'a').write('code')")
    assert agent.get("a") == b"files shell code"
    assert agent.rest("GET").json() == {
        "name": agent.workspace,
        "agent": "default",
        "state": "running",
        "project": False,
    }


@pytest.mark.parametrize("encoded", ["caf%E9", "two%0Alines", "end%0A", "%FF%EF%BF%BD%C3%A9%25"])
def test_a_name_with_any_bytes_is_written_listed_read_and_deleted(agent, encoded):
    name, path = unquote(encoded, errors="surrogateescape"), f"/files/odd%E9/{encoded}"
    assert agent.rest("PUT", path, b"inside").json() == {"path": f"odd\udce9/{name}", "size": 6}
    (entry,) = agent.rest("GET", "/files/odd%E9").json()
    assert (entry["name"], entry.get("encodedName") or quote(entry["name"])) == (name, encoded)
    assert agent.sh("cat odd$(printf '\\351')/*") == "inside"
    assert agent.rest("GET", path).content == b"inside"
    assert [agent.rest(method, path).status_code for method in ("DELETE", "GET")] == [204, 404]


def test_a_workspace_belongs_to_one_agent(toolbox):
    mine = Agent(toolbox, "Shared")
    theirs, near = Agent(toolbox, "Shared", toolbox.site.new_agent("Default")), Agent(toolbox, "shared")
    mine.put("secret", b"mine")
    for method, route in (("GET", "/files/secret"), ("GET", "/export"), ("DELETE", "")):
        assert theirs.rest(method, route).status_code == 404
    assert theirs.sh("ls") == near.sh("ls") == ""
    assert [each["agent"] for each in theirs.rest("GET", "/../../workspaces").json()] == ["Default"]
    for key in ("wrong", ADMIN_TOKEN):
        assert mine.rest("GET", "/files/secret", authorization=f"Bearer {key}").status_code == 401
    managed = "/api/v1/admin/agents/default/workspaces/Shared/files/secret"
    assert toolbox.http.get(managed, headers={"authorization": f"Bearer {KEY}"}).status_code == 401
    assert toolbox.http.get(managed, headers={"authorization": f"Bearer {ADMIN_TOKEN}"}).content == b"mine"


def test_files_go_in_and_out_whole(toolbox):
    agent, content = Agent(toolbox), os.urandom(30_000_000)
    assert agent.rest("PUT", "/files/deep/ü %3F.html", content).status_code == 201
    answer = agent.rest("GET", "/files/deep/ü %3F.html")
    assert answer.content == content
    assert (answer.headers["content-type"], answer.headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert agent.rest("GET", "/files/deep").json() == [{"name": "ü ?.html", "type": "file", "size": len(content)}]
    assert agent.rest("PUT", "/files/deep", b"x").status_code == 400
    assert agent.rest("DELETE", "/files/deep").status_code == 204
    assert agent.rest("GET", "/files/deep").status_code == 404
    assert agent.rest("GET", "/files").json() == []
    assert agent.rest("DELETE", "/files/").status_code == 400


def begin_request(agent, gateway, method, route, sent_bytes=0):
    """A connection on which so much of a body has been sent that the gateway must have begun to store it."""
    connection = socket.create_connection(("127.0.0.1", gateway.http.base_url.port))
    head = f"{method} /api/v1/workspaces/{agent.workspace}{route} HTTP/1.1\r\nhost: localhost\r\n"
    head += f"content-length: {2 * sent_bytes}\r\nauthorization: Bearer {KEY}\r\n\r\n"
    connection.sendall(head.encode() + bytes(sent_bytes))
    return connection


def test_an_upload_that_is_cut_short_keeps_the_old_file(toolbox):
    agent = Agent(toolbox)
    agent.put("a", b"old")
    with begin_request(agent, toolbox, "PUT", "/files/a", 30 * MB) as connection:
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
    eventually(lambda: len(agent.rest("GET", "/files").json()) == 1)
    assert agent.get("a") == b"old"


@pytest.mark.slow
def test_a_kill_leaves_no_half_made_workspace_and_no_half_uploaded_file(site, backend):
    def listed():
        """A cluster has other tests' workspaces too."""
        return [
            each["name"] for each in site.json("workspaces", "list") if each["name"] in ("old", "retried", "reused")
        ]

    gateway = backend.launch(site)
    old, retried, reused = (Agent(gateway, name) for name in ("old", "retried", "reused"))
    old.put("a", b"old")
    with contextlib.ExitStack() as stack:
        for agent, route in ((old, "/files/a"), (retried, ""), (reused, "")):
            stack.enter_context(begin_request(agent, gateway, "PUT", route, 30 * MB))
        assert listed() == ["old"]
        gateway.process.kill()
        gateway.finish()
    assert [each.name for each in site.home.rglob("*") if each.is_file() and each.stat().st_size > 10 * MB] == []
    gateway = site.launch()
    old, retried, reused = (Agent(gateway, name) for name in ("old", "retried", "reused"))
    assert listed() == ["old"]
    assert (old.sh("ls -A; cat a"), reused.sh("ls -A | wc -l")) == ("a\nold", "0")
    assert retried.rest("PUT", "", tarred(("given", b"x"))).status_code == 201
    assert listed() == ["old", "retried", "reused"]


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_a_kill_in_the_middle_of_unpacking_leaves_nothing(site, backend):
    gateway = backend.launch(site)
    archive = tarred(*((f"d{each // 100}/{each}", b"x") for each in range(5000)))
    with begin_request(Agent(gateway, "big"), gateway, "GET", "") as connection:
        head = f"PUT /api/v1/workspaces/big HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n"
        connection.sendall(f"{head}content-length: {len(archive)}\r\n\r\n".encode() + archive)
        eventually((site.home / "workspaces/default/big/files/d1").exists)
        gateway.process.kill()
        gateway.finish()
    assert site.json("workspaces", "list") == []
    site.launch()
    eventually(lambda: not any((site.home / "workspaces/default").iterdir()))


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_stalled_transfer_does_not_keep_its_place(site, backend, method):
    gateway = backend.launch(site, maxWorkspaces=1, transferTimeout=0.5)
    stalling, other = Agent(gateway), Agent(gateway)
    stalling.put("large", bytes(40 * MB))
    with begin_request(stalling, gateway, method, "/files/large", 30 * MB if method == "PUT" else 0) as connection:
        status = connection.recv(12)
        assert other.sh("echo served") == "served"
    assert status == (b"HTTP/1.1 400" if method == "PUT" else b"HTTP/1.1 200")


@pytest.mark.slow
@pytest.mark.backends("bubblewrap")
def test_a_workspace_is_not_stopped_between_two_calls_that_come_close_together(site, backend):
    gateway = backend.launch(site, maxWorkspaces=2, minIdleTime=3)

    def work(number):
        agent = Agent(gateway)
        agent.python(f"mine = {number}")
        assert agent.rest("GET", "/files").is_success  # a moment in which no call is running
        return agent.python("mine")

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(work, range(5))) == list("01234")


@pytest.mark.slow
@pytest.mark.parametrize("running", [True, False])
def test_a_workspace_can_be_removed_from_a_full_disk(site, running):
    externals.bubblewrap()
    with small_disk(site.home, "40m"):
        site.manifest(BUILTINS, sandbox={"spares": 0})
        site.run("workspaces", "create", "stopped")
        site.run("call", "shell_run", "command=head -c 5M /dev/urandom > data", "--workspace", "stopped")
        gateway = site.launch() if running else None
        with contextlib.suppress(OSError), (site.home / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        if gateway:
            Agent(gateway, "stopped").call("shell_run", command="ls")  # which may fail, but must leave no lock behind
        site.run("workspaces", "remove", "stopped")
        assert shutil.disk_usage(site.home).free > 5 * MB
        assert site.json("workspaces", "list") == []
        site.cleanup.close()


def test_a_planted_link_leads_the_gateway_nowhere(toolbox):
    agent, secret = Agent(toolbox), toolbox.site.write("secret", "the host's")
    agent.sh(f"ln -s {secret} file; ln -s {secret.parent} folder; mkfifo pipe")
    for path in ("file", "folder/secret", "%2e%2e/etc/passwd", "%2fetc/passwd", "pipe"):
        assert agent.rest("GET", f"/files/{path}").status_code == 400
    for path in ("file", "folder/new"):
        assert agent.rest("PUT", f"/files/{path}", b"planted").status_code == 400
    with tarfile.open(fileobj=io.BytesIO(agent.rest("GET", "/export").content)) as archive:
        assert {each.name: each.issym() for each in archive} == {"file": True, "folder": True}
    agent.sh("mkdir -p $(yes d | head -1500 | tr '\\n' /); chmod 0 d/d")
    assert agent.rest("DELETE").status_code == 204
    assert secret.read_text() == "the host's"
    assert not list(toolbox.site.home.glob(f"workspaces/*/{agent.workspace}"))
    assert not list(toolbox.site.home.glob("workspaces/.passing/*"))


def test_a_bad_archive_makes_no_workspace(toolbox):
    agent = Agent(toolbox)
    good = tarred(("a", os.urandom(100_000)))
    for archive, reason in (
        (b"plain text", "not a whole"),
        (good[:50_000], "not a whole"),
        (web.zipped({"../escape": "x"}), "outside"),
        (tarred(("link", "/tmp"), ("link/escape", b"x")), "outside"),
    ):
        answer = agent.rest("PUT", content=archive)
        assert (answer.status_code, reason in answer.text) == (400, True)
        assert agent.rest("GET").status_code == 404
    assert agent.rest("PUT", content=good).status_code == 201
    assert agent.rest("PUT", content=good).status_code == 409


def test_removing_a_workspace_ends_its_calls_and_frees_its_name(toolbox):
    agent = Agent(toolbox)
    request = agent.mcp.start_call("shell_run", command="touch begun; sleep 999", timeout=999)
    eventually(lambda: agent.rest("GET", "/files/begun").is_success)
    assert agent.rest("DELETE").status_code == 204
    assert "removed with its workspace" in text_of(agent.mcp.result_of(request))
    assert agent.rest("GET").status_code == 404
    assert agent.sh("ls -A") == ""


@pytest.mark.slow
@pytest.mark.parametrize("running", [False, True])
def test_the_commands_create_list_export_and_remove(site, running):
    externals.bubblewrap()
    site.manifest(BUILTINS, sandbox={"spares": 0})
    site.new_agent("other")
    if running:
        site.launch()
    site.write("source/bin/run", "#!/bin/sh\n").chmod(0o755)
    (site.folder / "source" / "link").symlink_to("bin/run")
    site.run("workspaces", "create", "one", "source")
    assert "already is" in site.run("workspaces", "create", "one", status=1).stderr
    site.run("workspaces", "export", "one", "one.zip")
    assert zipfile.ZipFile(site.folder / "one.zip").namelist() == ["bin/", "link", "bin/run"]
    site.run("workspaces", "create", "two", "one.zip", "--agent", "other")
    site.run("workspaces", "export", "two", "--agent", "other")
    with tarfile.open(site.folder / "two.tar.gz") as archive:
        assert (archive.getmember("bin/run").mode, archive.getmember("link").linkname) == (0o755, "bin/run")
    assert 'Did you mean "one"?' in site.run("workspaces", "remove", "ones", status=1).stderr
    assert "no agent" in site.run("workspaces", "create", "x", "--agent", "nobody", status=1).stderr
    site.run("workspaces", "create", "../x", status=2)
    site.run("workspaces", "remove", "one")
    assert [(each["agent"], each["name"]) for each in site.json("workspaces", "list")] == [("other", "two")]


@pytest.mark.slow
def test_idle_processes_stop_and_the_files_stay(site, backend):
    agent = Agent(gateway := backend.launch(site, idleTimeout=1))
    agent.python("gone = open('kept', 'w').write('x')")
    eventually(lambda: state(agent) == "stopped")
    assert len(psutil.Process(gateway.process.pid).children(recursive=True)) <= 1  # the reaper
    if backend.name == "kubernetes":
        eventually(lambda: backend.cluster.pod_of(agent.workspace) is None)
    assert (gateway.status("code")["state"], gateway.status("code")["error"]) == ("idle", None)
    said = agent.python("import os; os.listdir(), 'gone' in dir()")
    assert said.startswith("The kernel was restarted")
    assert said.endswith("(['kept'], False)")


@pytest.mark.slow
def test_past_the_limit_idle_workspaces_stop_first_and_then_callers_queue(site, backend):
    gateway = backend.launch(
        site, maxWorkspaces=2, minIdleTime=0, servers={"hasty": {"builtin": "shell", "timeout": 0.5}}
    )
    old, recent, new, last = agents = [Agent(gateway) for _ in range(4)]
    for agent in (old, recent, new):
        agent.put("mark", b"")
    assert [state(agent) for agent in agents[:3]] == ["stopped", "running", "running"]
    hold = "touch held; until [ -e go ]; do sleep 0.02; done"
    holding = [agent.mcp.start_call("shell_run", command=hold, timeout=99) for agent in (recent, new)]
    eventually(lambda: all(agent.rest("GET", "/files/held").is_success for agent in (recent, new)))
    queued = old.mcp.start_call("shell_run", command="ls")
    assert "raise sandbox.maxWorkspaces" in last.failure("hasty_list")
    assert not old.mcp.inbox
    recent.put("go", b"")
    assert text_of(old.mcp.result_of(queued)).startswith("mark")
    assert not recent.mcp.result_of(holding[0]).get("isError")
    assert [state(agent) for agent in agents[:3]] == ["running", "stopped", "running"]
    new.put("go", b"")


@pytest.mark.slow
def test_a_workspace_with_work_that_nobody_waits_for_is_not_idle(site, backend):
    gateway = backend.launch(
        site, maxWorkspaces=1, minIdleTime=0, idleTimeout=0.5, servers={"hasty": {"builtin": "shell", "timeout": 2}}
    )
    busy, other = Agent(gateway), Agent(gateway)
    busy.python("import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nopen('done', 'w')", timeout=0)
    assert "raise sandbox.maxWorkspaces" in other.failure("hasty_list")
    busy.put("go", b"")
    job = other.job("echo up; sleep 999", until="up")
    assert "raise sandbox.maxWorkspaces" in busy.failure("hasty_list")
    backend.manifest(site, maxWorkspaces=1, minIdleTime=0, workTimeout=0.5)
    assert busy.get("done") == b""
    other.sh("true")
    assert f"no job {job}" in other.failure("shell_read", job=job)


@pytest.mark.slow
def test_a_new_workspace_takes_the_spare_which_is_never_used_again(site):
    def kernels():
        family = psutil.Process(gateway.process.pid).children(recursive=True)
        return {
            each.pid for each in psutil.process_iter(["cmdline"]) if each in family and "kernel_main" in str(each.info)
        }

    externals.bubblewrap()
    gateway, seen = site.launch(), set()
    for name in ("one", "two"):
        [spare] = eventually(kernels)
        assert spare not in seen
        seen.add(spare)
        agent = Agent(gateway, name)
        assert agent.python("import os; print('mark' in dir(), os.listdir())") == "False []"
        agent.python("mark = open('mark', 'w')")
        assert "mark" in [each.readlink().name for each in Path(f"/proc/{spare}/fd").iterdir()]
        assert agent.rest("DELETE").status_code == 204
    gateway.stop()
    assert [path.name for path in site.home.glob("workspaces/*/*")] == []


@pytest.mark.slow
def test_a_workspace_that_another_gateway_uses_is_not_removed(site):
    externals.bubblewrap()
    site.write("other.json", {"mcpServers": {}})
    agent = Agent(site.launch("--builtins", "-c", "other.json"))
    agent.text("files_write", path="a", content="kept")
    assert (
        "Another gateway" in site.run("workspaces", "remove", agent.workspace, "-c", site.manifest({}), status=1).stderr
    )
    assert agent.get("a") == b"kept"
