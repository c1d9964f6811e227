"""`sandbox.diskMb`, and the guard on the last of the disk's free space."""

import contextlib
import shutil

import pytest

from tests.support import externals, web
from tests.support.checkpoints import WORKSPACE, UndoingAgent
from tests.support.sandboxes import BUILTINS, Agent, small_disk
from tests.support.site import Site, eventually

MB = 2**20
FULL = "The workspace is full"
FILL = "head -c 200M /dev/zero > big"


@pytest.fixture(scope="module")
def capped(backend, tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("capped"))) as site:
        yield backend.launch(site, servers=WORKSPACE, diskMb=20)


@pytest.fixture
def agent(capped):
    agent = UndoingAgent(capped)
    yield agent
    agent.rest("DELETE")


def told(agent, command):
    """The command's output, and what the gateway added to it."""
    return "\n".join(each["text"] for each in agent.call("shell_run", command=command)["content"])


def test_a_full_workspace_is_told_so_and_goes_on_once_it_has_deleted_files(capped, agent):
    agent.python("kept = 'a variable'")
    agent.put("notes", b"mine")
    outcome = told(agent, FILL)
    assert FULL in outcome
    assert "cap of 20 MB (sandbox.diskMb)" in outcome
    assert int(told(agent, "stat -c %s big").split()[0]) < 21 * MB
    assert "too large" in agent.failure("code_run", code="open('more', 'wb').write(bytes(2**20))")
    assert FULL in agent.notes("files_write", path="more", content="x" * MB)
    refusal = agent.rest("PUT", "/files/more", bytes(MB))
    assert (refusal.status_code, FULL in refusal.text) == (507, True)
    assert Agent(capped).sh("head -c 5M /dev/zero > theirs; stat -c %s theirs") == str(5 * MB)

    assert FULL not in told(agent, "rm big")
    assert agent.sh("head -c 5M /dev/zero > more; cat notes") == "mine"
    assert agent.python("open('again', 'wb').write(bytes(2**20)); kept").startswith("'a variable'")


@pytest.mark.parametrize(
    "command",
    [
        "for each in /workspace ~ /tmp; do head -c 7M /dev/zero > $each/part; done",
        "mkdir many; cd many; seq 5500 | xargs touch",
        "head -c 12M /dev/zero > one; mkdir shut; head -c 12M /dev/zero > shut/two; chmod 0 shut",
        "for _ in $(seq 25); do mkdir $(printf %0200d 0); cd $_; done; head -c 12M /dev/zero | tee one > two",
    ],
    ids=["every folder", "empty files", "an unreadable folder", "a long path"],
)
def test_all_that_takes_space_counts(agent, command):
    assert FULL in told(agent, command)


def test_a_deleted_file_counts_while_it_is_open_and_a_linked_one_counts_once(agent):
    assert FULL not in told(agent, "head -c 12M /dev/zero > one; ln one two; truncate -s 15M sparse")
    holding = "import tempfile; held = tempfile.TemporaryFile(); held.write(bytes(12 * 2**20)); held.flush()"
    assert FULL in agent.notes("code_run", code=holding)
    assert FULL not in agent.notes("code_run", code="held.close()")


def test_space_cannot_be_taken_without_writing_it(agent):
    assert "supported" in agent.attempt("touch taken; fallocate --keep-size -l 100M taken")
    assert "not permitted" in agent.attempt("ulimit -f unlimited")
    agent.python("import os; os.posix_fallocate(os.open('some', os.O_RDWR | os.O_CREAT), 0, 2**20)")
    assert agent.sh("stat -c %s some") == str(MB)


def test_a_workspace_that_keeps_growing_loses_its_jobs_and_then_runs_no_code(agent):
    told(agent, FILL)
    grow = "cd $(mktemp -d -p .); seq 400 | xargs touch"
    job = agent.job("echo up; sleep 9009", until="up")
    assert "its jobs and cells were killed" in told(agent, grow)
    assert "SIGKILL" in agent.output_of(job)
    eventually(lambda: "runs no code" in told(agent, grow))
    agent.text("files_delete", path="big")
    assert agent.sh("echo back > file; cat file") == "back"


def test_uploads_archives_and_restores_that_do_not_fit_change_nothing(capped, agent):
    refusal = agent.rest("PUT", "/files/large", bytes(21 * MB))
    assert (refusal.status_code, "sandbox.diskMb" in refusal.text) == (507, True)
    agent.put("first", bytes(12 * MB))
    checkpoint = agent.latest()
    agent.sh("rm first; head -c 12M /dev/zero > ~/second")
    assert "sandbox.diskMb" in agent.post("/restore", 507, checkpoint=checkpoint)["detail"]
    assert agent.names() == []
    agent.sh("rm ~/second")
    agent.post("/restore", checkpoint=checkpoint)
    assert agent.names() == ["first"]

    new = Agent(capped)
    refusal = new.rest("PUT", content=web.zipped({"one": bytes(15 * MB), "two": bytes(15 * MB)}))
    assert "takes 30 MB when unpacked" in refusal.text
    assert new.rest("GET").status_code == 404


@pytest.mark.backends("bubblewrap")
@pytest.mark.slow
def test_what_was_there_before_the_cap_does_not_count_and_a_restart_forgives_nothing_else(site, backend):
    project, older = site.folder.parent / "large", site.home / "workspaces" / "default" / "older" / "files"
    for folder in (project, older):
        folder.mkdir(parents=True)
        (folder / "data").write_bytes(bytes(30 * MB))
    gateway = backend.launch(site, "--workspace-dir", project, diskMb=10)
    for name in ("default", "older"):
        agent = Agent(gateway, name)
        outcome = told(agent, "echo more >> data && head -c 5M /dev/zero > one")
        assert "exit status 0]" in outcome
        assert FULL not in outcome
        assert FULL in told(agent, "head -c 6M /dev/zero > two")
    gateway.stop()
    gateway = site.launch("--workspace-dir", project)
    assert FULL in told(Agent(gateway, "older"), "true")
    assert FULL not in told(Agent(gateway, "default"), "true")  # its user may have added those files


@pytest.mark.slow
def test_an_agent_with_many_workspaces_leaves_room_for_other_agents(site):
    externals.bubblewrap()
    with small_disk(site.home, "150m"):
        site.manifest(BUILTINS, sandbox={"spares": 0, "diskMb": 40, "maxWorkspaces": 2, "minIdleTime": 0})
        key = site.new_agent("modest")
        gateway = site.launch()
        outcomes = [told(Agent(gateway), FILL) for _ in range(5)]
        assert FULL in outcomes[0]
        assert "more than any other agent's" in outcomes[-1]
        assert shutil.disk_usage(site.home).free > 12 * MB
        assert told(Agent(gateway, key=key), "head -c 4M /dev/zero > mine").endswith("exit status 0]")
        site.cleanup.close()
