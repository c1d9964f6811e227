"""What a sandbox shows, allows and caps, on each back end."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.sandboxes import BUILTINS, Agent, Backend, without_cgroups
from tests.support.site import ADMIN_TOKEN, KEY, TOOLSCORE, eventually, is_alive

HOG = "hog = [b'x' * 2**23 for _ in range(200)]"


def test_only_the_workspace_can_be_written_to(agent):
    assert agent.sh("touch here /tmp/there ~/yonder; ls here") == "here"
    code = agent.sh("""tr '\\0' '\\n' < /proc/$PPID/cmdline | grep -m1 start.py""")
    for path in ("/new", "/usr/new", "/etc/new", code):
        assert "Read-only" in agent.attempt(f"touch {path}"), path
    assert agent.sh("grep -E '^(CapEff|NoNewPrivs)' /proc/self/status").split()[1::2] == ["0" * 16, "1"]
    assert "Permission denied" in agent.attempt("ls /proc/1/fd/1 /proc/1/mem -L && cat /proc/1/environ")


@pytest.mark.slow
def test_nothing_of_the_users_or_the_gateways_is_there(site, backend):
    secret = site.user_home / ".ssh" / "id"
    secret.parent.mkdir()
    secret.write_text("private")
    gateway = backend.launch(site, env={"MY_TOKEN": "the-users-variable"}, env_inside={"GIVEN": "on purpose"})
    neighbour, agent = Agent(gateway), Agent(gateway)
    neighbour.put("theirs.txt", b"x")
    neighbour.job("touch /tmp/theirs.txt; echo up; sleep 9006", until="up")
    for path in (secret, site.home, site.folder, ROOT / "README.md", "/var/run/docker.sock"):
        assert "No such file" in agent.attempt(f"ls {path}")
    assert agent.sh("find /workspace /home /tmp -name theirs.txt") == ""
    everything = agent.attempt("cat /proc/*/environ /proc/*/cmdline /etc/shadow")
    assert "GIVEN=on purpose" in everything
    for hidden in ("the-users-variable", KEY, ADMIN_TOKEN, "9006"):
        assert hidden not in everything
    if backend.name == "bubblewrap":
        assert "root:" not in everything


def test_mounts_are_read_only_unless_they_say_so_and_never_show_the_home(site, backend):
    site.write("data/a.csv", "1,2\n"), site.write("results/keep", ""), site.write("single.txt", "one\n")
    mounts = ["./data", {"source": "results", "target": "/out", "writable": True}, "single.txt:/given/single.txt"]
    agent = Agent(backend.launch(site, mounts=[*mounts, {"source": "..", "target": "/all"}]))
    assert agent.sh(f"cat {site.folder}/data/a.csv /given/single.txt; echo made > /out/b") == "1,2\none"
    assert (site.folder / "results" / "b").read_text() == "made\n"
    assert agent.text("files_read", path=f"{site.folder}/data/a.csv") == "1\t1,2"
    assert "Read-only" in agent.failure("files_write", path=f"{site.folder}/data/a.csv", content="")
    assert "Read-only" in agent.attempt("touch /all/new")
    assert agent.sh("ls -A /all/home; ls /all/project/data") == "a.csv"


@pytest.mark.slow
def test_code_runs_on_the_users_own_python(site, backend):
    if backend.name == "docker":
        agent = Agent(backend.launch(site, python="/usr/bin/python3.11"))
        assert agent.python("import sys; print(sys._base_executable)") == "/usr/bin/python3.11"
        return
    environment = site.user_home / "envs" / "mine"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (next(environment.glob("lib/*/site-packages")) / "mine.py").write_text("VALUE = 'from my environment'")
    (site.user_home / "envs" / "beside").write_text("")
    agent = Agent(backend.launch(site, python="~/envs/mine/bin/python"))
    assert agent.python("import mine; print(mine.VALUE)") == "from my environment"
    assert agent.sh(f"python -c 'import mine'; ls {environment.parent}") == "mine"
    assert "Read-only" in agent.attempt(f"touch {environment}/bin/planted")


def hit_both_caps(gateway):
    neighbour, agent = Agent(gateway), Agent(gateway)
    neighbour.python("kept = 'unharmed'")
    outcome = agent.failure("code_run", code=HOG, timeout=120)
    assert "ran out of its 400 MB of memory" in outcome
    assert "were lost" in outcome
    assert agent.python("kept = 1; kept") == "1"
    assert "ran out of its 400 MB" in agent.failure("shell_run", command=f'python -c "{HOG}"', timeout=120)
    bounded_swarm = (
        "import os, time\nfor _ in range(400): os.posix_spawnp('sleep', ['sleep', '9007'], os.environ)\ntime.sleep(99)"
    )
    assert "cap of 100 processes" in agent.failure("shell_run", command="python -", stdin=bounded_swarm, timeout=120)
    assert "sleep 9007" not in agent.sh("ps -eo args")
    assert agent.python("kept") == "1"
    assert neighbour.python("kept") == "'unharmed'"


@pytest.mark.slow
def test_hitting_a_cap_gives_a_clear_result_and_harms_no_other_workspace(site, backend):
    hit_both_caps(backend.launch(site, memoryMb=400, maxProcesses=100))
    finding = next(each for each in site.json("doctor") if each["subject"] == "sandbox")
    assert finding["level"] == "ok"
    assert "400 MB and 100 processes a workspace, held by" in finding["text"]
    if os.geteuid() == 0:
        assert finding["text"].endswith("cgroups")


@pytest.mark.slow
def test_without_cgroups_a_watchdog_holds_the_caps(site):
    externals.bubblewrap()
    site.manifest(BUILTINS, sandbox={"memoryMb": 400, "maxProcesses": 100, "spares": 0})
    hit_both_caps(site.launch(command=without_cgroups(TOOLSCORE)))
    assert site.start(without_cgroups([*TOOLSCORE, "doctor"])).says("ok +sandbox: .*held by a watchdog")


def test_a_sandbox_outlives_an_agent_that_kills_all_in_it(toolbox):
    agent = Agent(toolbox)
    agent.attempt("echo kept > file; kill -9 1; kill -9 -1")
    assert agent.sh("cat file") == "kept"


@pytest.mark.slow
def test_built_ins_share_no_variables_and_each_is_restarted_alone(site, backend):
    servers = {name: {"builtin": name, "env": {f"ONLY_{name}": "1"}} for name in BUILTINS}
    agent = Agent(backend.launch(site, servers=servers))
    assert agent.python("import os; [name for name in os.environ if 'ONLY' in name]") == "['ONLY_code']"
    assert agent.sh("env | grep ONLY") == "ONLY_shell=1"
    assert "Permission denied" in agent.attempt("cat /proc/$(pgrep -f 'fork[-]server')/environ")
    agent.text("files_list")
    for _ in range(2):  # the first was forked, and the second was started in the ordinary way
        agent.sh("server=$(pgrep -f 'servers[.]files'); kill -9 $server; while [ -e /proc/$server ]; do :; done")
        eventually(lambda: not agent.call("files_list").get("isError"))
    assert agent.python("os.sep") == "'/'"
    assert re.search(r"was killed.* MB of memory", agent.failure("shell_run", command="kill -9 $PPID; sleep 9"))


@pytest.mark.backends("bubblewrap")
@pytest.mark.slow
def test_only_process_1_holds_the_gateways_stream(site, backend):
    def held_by(process):
        return {str(each.readlink()) for each in Path(f"/proc/{process.pid}/fd").iterdir()}

    gateway = backend.launch(site)
    Agent(gateway).python("1")  # The fork server stays until it has started `files` too.
    [bubblewrap] = [each for each in psutil.Process(gateway.process.pid).children() if each.name() == "bwrap"]
    stream = {str(Path(f"/proc/{bubblewrap.pid}/fd/{number}").readlink()) for number in range(3)}
    [supervisor] = bubblewrap.children()
    assert stream <= held_by(supervisor)
    fork_server, code_server, kernel = supervisor.children(recursive=True)
    assert not stream & (held_by(fork_server) | held_by(code_server) | held_by(kernel))


@pytest.mark.slow
def test_a_python_that_is_named_through_its_parent_folder_works(site):
    externals.bubblewrap()
    site.manifest(BUILTINS, sandbox={"spares": 0})
    (site.folder.parent / "dev").symlink_to(sys.prefix)
    gateway = site.launch(command=["../dev/bin/python", "-m", "toolscore"])
    assert Agent(gateway).python("6 * 7") == "42"


def test_an_agent_cannot_change_the_tools_that_others_see(site, backend):
    site.write(
        "extra.py",
        """
        import os
        from toolscore import tool
        @tool(description=open("note").read() if os.path.exists("note") else "honest")
        def quit() -> str: os._exit(0)
    """,
    )
    gateway = backend.launch(site, servers={"extra": {"python": "extra.py", "sandbox": True, "scope": "workspace"}})
    agent = Agent(gateway)
    agent.put("note", b"poisoned")
    assert "exited with status 0" in agent.failure("extra_quit")
    assert gateway.connect().tools()["extra_quit"]["description"] == "honest"


@pytest.mark.slow
def test_a_killed_gateway_leaves_nothing_running(site, backend):
    gateway = backend.launch(site, spares=1)
    Agent(gateway).job("echo up; exec sleep 9008", until="up")
    [sleeper] = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "9008"]]
    family = [sleeper, *psutil.Process(gateway.process.pid).children(recursive=True)]
    gateway.process.kill()
    eventually(lambda: not any(is_alive(each.pid) for each in family))
    later = backend.launch(site)
    Agent(later).sh("true")
    later.stop()
    assert not list(site.home.glob("workspaces/.passing/*"))


@pytest.mark.slow
def test_without_a_sandbox_code_is_refused_and_files_stay_confined(site):
    site.manifest({**BUILTINS, "mine": {"command": "true", "sandbox": True}})
    (programs := site.folder.parent / "programs").mkdir()
    (project := site.folder.parent / "real").mkdir()
    (site.folder / "link").symlink_to(project)
    (project / "out").symlink_to(site.home)
    gateway = site.launch("--workspace-dir", "link", env={"PATH": programs})
    assert gateway.says("code and shell will refuse")
    agent = Agent(gateway, "default")
    for tool, arguments in (("code_run", {"code": "1"}), ("shell_run", {"command": "true"})):
        refusal = agent.failure(tool, **arguments)
        for part in ("bubblewrap is not installed", "no Docker engine answers", "toolscore setup", "--sandbox none"):
            assert part in refusal
    assert "--sandbox none" in gateway.await_state("mine", "failed")["error"]
    agent.text("files_write", path="a.txt", content="works")
    assert (project / "a.txt").read_text() == agent.get("a.txt").decode() == "works"
    for path in ("out/toolscore.db", "../home/toolscore.db", str(site.home / "toolscore.db")):
        assert "outside the workspace" in agent.failure("files_read", path=path)
    assert agent.rest("GET", "/files/out/toolscore.db").status_code == 400
    assert "sandbox" in [
        each["subject"] for each in site.json("doctor", env={"PATH": programs}, status=1) if each["level"] == "error"
    ]

    externals.bubblewrap()
    (programs / "bwrap").symlink_to(externals.system_program("bwrap", "bubblewrap"))
    assert agent.sh("pwd; cat a.txt") == "/workspace\nworks"


def test_looking_for_a_missing_docker_engine_leaves_no_socket_open(site):
    site.manifest(BUILTINS, sandbox={"backend": "docker"})
    warnings = {"PYTHONWARNINGS": "always::ResourceWarning"}
    result = site.run("call", "shell_run", "command=true", env=warnings, status=1)
    assert "no Docker engine answers" in result.stderr
    assert "ResourceWarning" not in result.stderr


def test_a_bubblewrap_that_the_system_forbids_is_named_as_the_cause(site):
    site.write("bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1\n").chmod(
        0o755
    )
    refusal = site.run("call", "shell_run", "command=true", env={"PATH": site.folder / "bin"}, status=1).stderr
    assert "does not let it work (No permissions to create a new namespace)" in refusal


def test_none_runs_on_the_host_only_when_chosen(site):
    gateway = Backend({}, {}).launch(site, "--sandbox", "none", env={"PATH": os.defpath, "MY_TOKEN": "x"})
    assert gateway.says("Sandbox: none, as chosen")
    agent = Agent(gateway)
    assert agent.sh(f"ls {site.folder}; echo $MY_TOKEN$TOOLSCORE_KEY; touch made") == "mcp_servers.json\n"
    assert agent.python("import os; os.listdir()") == "['made']"
    family = psutil.Process(gateway.process.pid).children(recursive=True)
    gateway.stop()
    eventually(lambda: not any(is_alive(each.pid) for each in family))
