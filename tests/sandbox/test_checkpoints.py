import io
import json
import os
import random
import re
import signal
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import externals
from tests.support.checkpoints import WORKSPACE, UndoingAgent
from tests.support.records import admin
from tests.support.site import eventually, is_alive, puppet

on_bubblewrap = pytest.mark.backends("bubblewrap")
MB = 2**20


def launch(site, backend, *arguments, servers=None, **checkpoints):
    return backend.launch(site, *arguments, servers={**WORKSPACE, **(servers or {})}, checkpoints=checkpoints)


def stored_bytes(site):
    return sum(each.stat().st_size for each in site.home.glob("workspaces/*/*/checkpoints/*") if each.is_file())


def test_a_change_by_any_tool_or_an_upload_is_undone_by_one_call(undoer):
    undoer.sh("mkdir -p src/.git && echo one > src/a.py && echo ref > src/.git/HEAD")
    before = undoer.listing()
    for change in (
        lambda: undoer.sh("rm -rf src"),
        lambda: undoer.python("open('src/a.py', 'w').write('two')"),
        lambda: undoer.text("files_delete", path="src/.git", recursive=True),
        lambda: undoer.text("files_write", path="src/a.py", content="three"),
        lambda: undoer.put("src/a.py", b"four"),
        lambda: undoer.rest("DELETE", "/files/src"),
    ):
        change()
        assert undoer.listing() != before
        said = undoer.restore()
        assert undoer.listing() == before
    assert "added src/ (2 files)" in said
    assert "covers files only" in said


def test_a_restore_is_exact_and_can_itself_be_undone(undoer):
    undoer.sh(
        r"""mkdir -p empty/deeper locked vendor/lib/.git closed && echo '*.log' > .gitignore && echo ignored > a.log
        printf latin > "$(printf 'caf\351')" && printf x > "$(printf 'two\nlines')" && : > ' spaced  name '
        echo ref > vendor/lib/.git/HEAD && echo run > run.sh && chmod 4751 run.sh && ln run.sh hard
        ln -s /etc/passwd out && ln -s nowhere dangling && ln -s vendor to-folder && mkfifo pipe
        echo in > locked/file && chmod 400 locked/file && chmod 500 locked
        echo hidden > closed/secret && chmod 000 closed/secret closed
        head -c 3000000 /dev/urandom > large"""
    )
    before = undoer.listing()
    undoer.sh("chmod -R u+rwx . && rm -rf ./* .gitignore && mkdir run.sh && echo new > empty && ln -s /tmp vendor")
    wrecked = undoer.listing()
    undoer.restore()
    assert undoer.listing() == before
    assert undoer.sh("ls -A /tmp | grep -c lib || true") == "0"
    undoer.restore()
    assert undoer.listing() == wrecked


def random_command(rng):
    def path():
        names = ["a", "b", "c", ".git", "$(printf 'n\\351')", "x y"]
        return '"./' + "/".join(rng.choices(names, k=rng.choice([1, 1, 2, 2, 3]))) + '"'

    one, other = path(), path()
    return rng.choice(
        [
            *[f"mkdir -p {one}", f"echo {rng.randrange(10)} > {one}"] * 4,
            f"echo {rng.randrange(10)} >> {one}",
            f": > {one}",
            f"rm -rf {one}",
            f"mv -T {one} {other}",
            f"cp -aT {one} {other}",
            f"ln -sfT {rng.choice(['a', '../b', 'gone'])} {one}",
            f"ln -fT {one} {other}",
            f"chmod {rng.choice(['755', '700', '555', '644', '600', '000'])} {one}",
            f"touch {one}",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_random_history_restores_exactly_at_every_point(undoer, seed):
    rng, states = random.Random(seed), []
    for _ in range(12):
        commands = "; ".join(random_command(rng) for _ in range(12))
        undoer.sh(f"({commands}) 2> /dev/null; chmod u+rwx .")
        states.append((undoer.latest(), undoer.listing()))
    assert len({json.dumps(listing) for _, listing in states}) > 8
    rng.shuffle(states)
    for checkpoint, listing in states:
        undoer.restore(checkpoint=checkpoint)
        assert undoer.listing() == listing


@pytest.mark.slow
@on_bubblewrap
def test_in_a_large_workspace_no_change_between_calls_is_missed(site, backend):
    agent = UndoingAgent(launch(site, backend), "w")
    agent.sh("mkdir -p many old/inner; cd many; seq 1100 | xargs touch")
    files = site.home / "workspaces/default/w/files"
    for change, path in (
        ("echo 1 >> many/5", "many/5"),
        ("mkdir -p new/inner", "new/"),
        ("echo 1 > new/inner/a", "new/inner/a"),
        ("mv old moved", "moved/"),
        ("echo 1 > moved/inner/a", "moved/inner/a"),
        ("chmod 700 .", "./"),
    ):
        for _ in range(2):  # the second finds that nothing has happened
            agent.sh("true")
        subprocess.run(change, shell=True, cwd=files, check=True)
        agent.sh("true")
        newest = agent.checkpoints()[0]
        assert (newest["cause"], newest["changes"]["paths"][0]["path"]) == ("outside", path)
    agent.sh("ln many/7 link; echo 1 >> link; rm link")  # for which inotify names no change in many/
    assert agent.checkpoints()[0]["changes"]["description"] == "modified many/7"


def test_edits_that_keep_the_size_and_the_time_are_noticed(undoer):
    for text in "abc":
        undoer.sh(f"printf {text} > same && touch -d 2020-01-01 same")
    undoer.restore()
    assert undoer.get("same") == b"b"


def test_the_history_and_the_diff_say_what_each_call_changed(toolbox, undoer):
    assert "no checkpoints yet" in undoer.text("workspace_history")
    assert "nothing to compare with or to undo" in undoer.failure("workspace_restore")
    undoer.sh("mkdir src && printf 'one\\ntwo\\n' > src/a.py && echo b > src/b.py && printf '\\0\\1' > blob")
    undoer.sh("ls")
    undoer.text("files_read", path="src/a.py")
    undoer.sh("sed -i s/two/2/ src/a.py; chmod +x src/b.py; rm blob; ln -s src link")
    newest, middle, first = undoer.checkpoints()
    assert undoer.text("workspace_history", limit=1).splitlines()[:2] == [
        f"{newest['id']}  just now  after shell_run `sed -i s/two/2/ src/a.py; chmod +x src/b.py; rm blob; ln -s src "
        "link`: deleted blob; modified src/a.py, src/b.py; added link",
        "[There are older ones. Raise the limit to see them.]",
    ]
    assert (first["cause"], middle["changes"]["added"], newest["previous"]) == ("first", 3, middle["id"])
    diff = undoer.text("workspace_diff")
    assert "--- a/src/a.py\n+++ b/src/a.py\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n" in diff
    for line in ("is a link to src]", "[It was a file of 2 bytes, and is absent]", "and is -rwxr-xr-x]"):
        assert line in diff
    one_file = undoer.text("workspace_diff", checkpoint=first["id"], path="/workspace/src/b.py")
    assert one_file == f"Since {first['id']}: added src/b.py.\n--- /dev/null\n+++ b/src/b.py\n@@ -0,0 +1 @@\n+b"
    between = undoer.rest("GET", f"/diff?checkpoint={first['id']}&to={middle['id']}").json()
    assert "+two" in between["diff"]

    calls = [each for each in admin(toolbox, "calls") if each["workspace"] == undoer.workspace]
    started_from = [each["checkpoint"] for each in calls if each["server"] != "workspace"]
    assert started_from == [first["id"], middle["id"], None, middle["id"]]
    assert newest["call"] == [each["id"] for each in calls if each["tool"] == "shell_run"][-1]


def test_one_path_is_restored_from_before_its_own_last_change(undoer):
    undoer.sh("mkdir -p src/deep && echo a > src/deep/a && echo b > src/b && printf x > \"$(printf 'caf\\351')\"")
    undoer.sh("rm -r src caf*; ln -s /tmp src")
    undoer.sh("echo later > other")
    undoer.restore(path="./src/deep/")
    undoer.restore(path="caf\\xe9")
    assert undoer.sh("find . -mindepth 1 | sort | cat -v").split() == [
        *("./cafM-i", "./other", "./src", "./src/deep", "./src/deep/a")
    ]
    assert 'Did you mean "other"?' in undoer.failure("workspace_restore", checkpoint=undoer.latest(), path="othr")
    assert "only the workspace's own files" in undoer.failure("workspace_restore", path="../home")
    assert "Choose one from its history" in undoer.failure("workspace_restore", checkpoint="c1-nope")


def test_a_cell_and_the_calls_that_it_makes_are_undone_together_and_variables_stay(undoer):
    undoer.sh("echo first > a")
    undoer.python("kept = 1; open('a', 'w').write('x'); tools.files.write('b', 'y'); open('c', 'w').write('z')")
    undoer.restore()
    assert (undoer.names(), undoer.get("a"), undoer.python("kept")) == (["a"], b"first\n", "1")


def test_what_a_job_does_between_calls_can_be_undone_and_its_log_hides_no_other_change(undoer):
    undoer.sh("echo kept > a; mkfifo /tmp/go")
    job = undoer.job("echo ready; read < /tmp/go; rm a", "ready")
    undoer.python("import threading; threading.Timer(0.3, lambda: open('/tmp/go', 'w').write('\\n')).start()")
    undoer.output_of(job)
    undoer.restore()
    assert undoer.get("a") == b"kept\n"

    job = undoer.job("echo ready; while :; do echo . >> log; sleep 0.01; done", "ready")

    def log_grows():
        size = len(undoer.rest("GET", "/files/log").content)
        eventually(lambda: len(undoer.get("log")) > size + 20)

    log_grows()
    undoer.sh("rm a")
    log_grows()
    undoer.sh("size=$(wc -c < log); until [ $(wc -c < log) != $size ]; do :; done")  # which is credited with the log
    undoer.call("workspace_restore")
    assert undoer.get("a") == b"kept\n"


def outlast_the_call(agent, folder, first, rest):
    """Run a command to its end. Its second part begins only once the call's checkpoint has been taken."""
    command = f"{first}; echo begun; until [ -e .toolscore/go ]; do sleep 0.02; done; rm .toolscore/go; {rest}"
    job = agent.job(command, "begun", background=False, timeout=0.5)
    (folder / ".toolscore").mkdir(exist_ok=True)  # which checkpoints ignore
    (folder / ".toolscore" / "go").touch()
    agent.output_of(job)


@pytest.mark.slow
@on_bubblewrap
def test_a_command_that_outlasts_its_call_is_undone_as_a_whole(site, backend):
    agent = UndoingAgent(launch(site, backend), "w")
    agent.sh("echo good | tee a b")
    outlast_the_call(agent, site.home / "workspaces/default/w/files", "echo bad > a", "echo bad >> a; echo bad > b")
    assert "outside any call, while shell_run `echo bad > a; " in agent.text("workspace_history").splitlines()[0]
    agent.restore()
    assert agent.sh("cat a b") == "good\ngood"


def test_a_restore_names_the_files_that_a_program_still_has_open_and_keeps_a_sparse_file_sparse(undoer):
    undoer.python("log = open('log', 'w', buffering=1); open('sparse', 'w').truncate(20 * 2**20)")
    undoer.python("import os; log.write('line\\n'); os.remove('sparse')")
    assert "still has the replaced log open" in undoer.restore()
    assert undoer.sh("stat -c '%s %b' sparse") == f"{20 * MB} 0"


@pytest.mark.slow
@on_bubblewrap
def test_a_restore_that_a_kill_cut_short_is_finished_by_the_next(site, backend):
    gateway = launch(site, backend)
    agent = UndoingAgent(gateway, "w")
    agent.sh("mkdir m; cd m; seq 3000 | xargs touch")
    agent.sh("rm -r m")
    agent.mcp.start_call("workspace_restore")
    folder = site.home / "workspaces/default/w/files/m"
    eventually((folder / "1").exists)
    gateway.process.kill()
    gateway.finish()
    agent = UndoingAgent(launch(site, backend), "w")
    assert len(agent.sh("ls m").split()) < 3000
    assert "finished a restore that was cut short" in agent.restore()
    assert agent.sh("ls m | wc -l") == "3000"
    (folder / ".toolscore-draft-left").touch()
    agent.restore(checkpoint="c1")
    assert agent.names() == []


def test_calls_at_the_same_time_all_get_a_checkpoint(toolbox, undoer):
    def write(number):
        return UndoingAgent(toolbox, undoer.workspace).notes("files_write", path=f"{number}", content="x")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write, range(16))) == {""}
    assert sum(each["changes"]["added"] for each in undoer.checkpoints()) == 16
    assert {each["cause"] for each in undoer.checkpoints()} == {"first", "call"}


@pytest.mark.slow
def test_checkpoints_are_private_out_of_reach_and_deleted_with_their_workspace(toolbox, undoer):
    undoer.sh("echo a-needle-$((6 * 7)) > secret")
    checkpoint = undoer.latest()
    undoer.sh("rm secret")
    assert undoer.sh("grep -rlsa a-needle-4[2] /workspace /home/sandbox /tmp /dev/shm | wc -l") == "0"
    other = UndoingAgent(toolbox, undoer.workspace, toolbox.site.new_agent(f"other-{undoer.workspace}"))
    assert other.rest("GET", "/checkpoints").status_code == 404
    other.sh("true")
    other.post("/restore", 404, checkpoint=checkpoint)
    other.post("/fork", 404, name="stolen", checkpoint=checkpoint)
    assert other.rest("DELETE").status_code == undoer.rest("DELETE").status_code == 204
    undoer.sh("true")
    assert [each["cause"] for each in undoer.checkpoints()] == ["first"]
    undoer.post("/restore", 404, checkpoint=checkpoint)


def test_an_archive_is_the_first_checkpoint(undoer):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("given"))
    assert undoer.rest("PUT", "", archive.getvalue()).status_code == 201
    assert [each["description"] for each in undoer.checkpoints()] == ["the first checkpoint: 1 file"]


@pytest.mark.slow
def test_a_deep_tree_is_exported_and_restored_and_one_too_deep_is_named(undoer):
    dig = "import os\nfor _ in range({0}): os.mkdir('{1}'); os.chdir('{1}')\nopen('bottom', 'w').write('x')"
    undoer.sh("python3 -", stdin=dig.format(1200, "d"))
    kept = undoer.post("/checkpoints", 201)["id"]
    exported = undoer.rest("GET", "/export")
    with tarfile.open(fileobj=io.BytesIO(exported.content)) as tar:
        assert "d/" * 1200 + "bottom" in tar.getnames()
    undoer.sh("rm -r d")
    undoer.restore(checkpoint=kept)
    assert undoer.sh("find . -name bottom | wc -c") == str(len("./" + "d/" * 1200 + "bottom\n"))
    undoer.sh("rm -r d")
    undoer.post("/checkpoints", 201)
    assert "nested too deeply" in undoer.notes("shell_run", command="python3 -", stdin=dig.format(20, "n" * 250))
    assert undoer.rest("GET", "/export").status_code == 400


@on_bubblewrap
def test_a_third_party_server_in_the_workspace_is_covered_too(site, backend):
    source = "from toolscore import tool\nimport os\n@tool\ndef wipe() -> None:\n    os.remove('a')\n"
    servers = {"mine": {"python": str(site.write("mine.py", source)), "sandbox": True, "scope": "workspace"}}
    gateway = launch(site, backend, servers={**servers, "registry": {"builtin": "registry"}})
    agent = UndoingAgent(gateway)
    agent.put("a", b"kept")
    agent.call("registry_call", name="mine_wipe")
    assert agent.rest("GET", "/files/a").status_code == 404
    inner, outer = admin(gateway, "calls")
    assert inner["checkpoint"] == outer["checkpoint"]
    agent.post("/restore", checkpoint=outer["checkpoint"])
    assert agent.get("a") == b"kept"
    found = agent.call("registry_search", query="undo, restore a deleted file")["structuredContent"]["tools"]
    assert found[0]["name"] == "workspace_restore"


@on_bubblewrap
def test_what_is_too_large_is_named_at_the_time_and_no_restore_deletes_it(site, backend):
    agent = UndoingAgent(launch(site, backend, maxFileMb=2, maxSizeMb=8))
    agent.sh("echo small > model")
    early = agent.latest()
    said = agent.notes("shell_run", command="mkdir data; head -c 3M /dev/urandom | tee model > data/big; : > data/x")
    assert "cannot keep data/big (3.0 MB, too large), model (3.0 MB, too large)" in said
    assert agent.notes("shell_run", command="echo more >> model") == ""
    with_large = agent.latest()
    assert "no checkpoint can keep them: model (3.0 MB, too large), data/big" in agent.restore(checkpoint=early)
    assert agent.sh("find . -type f -printf '%p %s\\n' | sort") == f"./data/big {3 * MB}\n./model {3 * MB + 5}"
    assert "cannot be undone" in agent.notes("shell_run", command="rm data/big")
    assert "could not keep them: data/big (3.0 MB, too large)" in agent.restore(checkpoint=with_large)
    assert agent.post("/checkpoints", 201)["notes"] == ["It could not keep model (3.0 MB, too large)."]
    assert "lacks model (3.0 MB, too large)" in agent.post("/fork", 201, name="fork")["notes"][0]
    cell = agent.call("code_run", code="print(tools.shell.run('truncate -s 3M by-cell; echo made').splitlines()[::2])")
    assert [each["text"][:32] for each in cell["content"]] == [
        "['made']\nFiles written: by-cell ",
        "[Checkpoints cannot keep by-cell",
    ]
    said = agent.notes("shell_run", command="truncate -s 1500K one two; truncate -s 1501K three")
    assert "cannot keep three (1.5 MB, too large for the room that checkpoints have left)." in said
    assert "cannot keep up" in agent.rest("PUT", "/files/up", bytes(3 * MB)).json()["notes"][0]


@pytest.mark.slow
@on_bubblewrap
def test_the_same_content_is_stored_once_and_the_oldest_checkpoints_make_room(site, backend):
    agent = UndoingAgent(launch(site, backend, maxSizeMb=12))
    agent.sh("head -c 1M /dev/urandom > data; for n in 1 2 3 4; do cp data copy$n; done")
    agent.sh("mv copy1 moved")
    kept = agent.post("/checkpoints", 201, label="the start")["id"]
    start = agent.listing()
    assert site.sql("SELECT size FROM checkpoint_state", next(site.home.rglob("checkpoints.db"))) < 1.1 * MB
    agent.sh("rm copy* moved")
    ids = []
    for _ in range(12):
        agent.sh("head -c 3M /dev/urandom > data")
        ids.append(agent.latest())
    agent.sh("true")
    assert stored_bytes(site) < 13 * MB + 4 * MB  # the second part is SQLite's log
    assert "It may have expired" in agent.failure("workspace_restore", checkpoint=ids[0])
    agent.restore(checkpoint=ids[-2])
    agent.restore(checkpoint=kept)
    assert agent.listing() == start
    assert "kept until deleted: the start" in agent.text("workspace_history")
    assert agent.rest("DELETE", f"/checkpoints/{agent.latest()}").status_code == 400
    assert agent.rest("DELETE", f"/checkpoints/{kept}").status_code == 204
    agent.post("/restore", 404, checkpoint=kept)


@on_bubblewrap
def test_a_checkpoint_expires_only_once_it_has_been_replaced_for_long_enough(site, backend):
    agent = UndoingAgent(launch(site, backend, maxAgeDays=1 / 86400))
    agent.sh("echo old > a")
    kept, old = agent.post("/checkpoints", 201)["id"], agent.latest()

    def has_expired():
        agent.sh("date +%N > a")
        return old not in [each["id"] for each in agent.checkpoints()]

    eventually(has_expired)
    agent.restore(checkpoint=kept)
    assert agent.get("a") == b"old\n"


@on_bubblewrap
def test_checkpoints_can_be_turned_off_and_a_broken_store_does_not_stop_calls(site, backend):
    gateway = launch(site, backend, enabled=False)
    agent = UndoingAgent(gateway, "w")
    agent.sh("echo a > a")
    assert "sandbox.checkpoints.enabled" in agent.failure("workspace_restore")
    assert stored_bytes(site) == 0
    gateway.stop()
    (site.home / "workspaces/default/w/checkpoints").mkdir()
    (site.home / "workspaces/default/w/checkpoints/checkpoints.db").write_bytes(b"not a database" * 100)
    agent = UndoingAgent(launch(site, backend), "w")
    assert "There is no checkpoint from before this change" in agent.notes("shell_run", command="rm a")


@on_bubblewrap
def test_a_mounted_folder_is_neither_checkpointed_nor_restored(site, backend):
    shared = site.write("shared/file", "theirs").parent
    mounts = [{"source": str(shared), "target": "data", "writable": True}]
    agent = UndoingAgent(backend.launch(site, servers=WORKSPACE, mounts=mounts))
    agent.sh("echo changed > data/file; echo new > own")
    agent.restore()
    assert (agent.names(), (shared / "file").read_text()) == (["data"], "changed\n")


@on_bubblewrap
def test_a_secret_in_a_command_is_not_in_the_history(site, backend):
    servers = {"p": puppet(env={"API_TOKEN": "${secret:token}"})}
    site.run("secrets", "set", "token", "a-very-secret-value")
    agent = UndoingAgent(launch(site, backend, servers=servers))
    agent.sh("touch a # a-very-secret-value")
    assert "touch a # " in (history := agent.text("workspace_history"))
    assert "a-very-secret" not in history


@pytest.mark.slow
@on_bubblewrap
def test_a_kill_at_any_moment_leaves_every_checkpoint_whole(site, backend):
    rng, states = random.Random(0), {}
    fill = "rm -rf d; mkdir d; for n in $(seq 40); do head -c 400k /dev/urandom > d/$n; done"
    for round_number in range(5):
        gateway = launch(site, backend)
        agent = UndoingAgent(gateway, "w")
        agent.sh(fill)
        states[agent.latest()] = agent.listing()
        work = [("shell_run", {"command": fill}), ("workspace_restore", {"checkpoint": next(iter(states))})]
        tool, arguments = work[round_number % 2]
        size = stored_bytes(site)
        agent.mcp.start_call(tool, **arguments)
        files = site.home / "workspaces/default/w/files/d"
        written, wanted = (files / "1").stat().st_ino, rng.randrange(1, 8) * MB
        if tool == "shell_run":
            eventually(lambda: stored_bytes(site) > size + wanted)  # noqa: B023
        else:
            eventually(lambda: (files / "1").stat().st_ino != written)  # noqa: B023
        os.kill(gateway.process.pid, signal.SIGKILL)
        eventually(lambda: not is_alive(gateway.process.pid))  # noqa: B023
    agent = UndoingAgent(launch(site, backend), "w")
    for checkpoint, listing in states.items():
        agent.restore(checkpoint=checkpoint)
        assert agent.listing() == listing


@pytest.mark.slow
@on_bubblewrap
def test_a_call_that_cannot_wait_for_the_first_checkpoint_says_so(site, backend):
    gateway = launch(site, backend)
    agent = UndoingAgent(gateway, "w")
    agent.sh("true")
    (site.home / "workspaces/default/w/files/new").write_text("not saved yet")
    with site.database("workspaces/default/w/checkpoints/checkpoints.db") as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # which makes the checkpoint as slow as a huge project would
        assert "still being saved" in agent.notes("shell_run", command="echo a > a")
    assert admin(gateway, "calls")[-1]["checkpoint"] is None
    assert agent.notes("shell_run", command="rm a new") == ""
    agent.restore()
    assert agent.names() == ["a", "new"]


@pytest.mark.slow
@on_bubblewrap
def test_two_gateways_on_one_home_share_one_history(site, backend):
    agents = [UndoingAgent(launch(site, backend), "w") for _ in range(2)]

    def write(number):
        return [agents[number].notes("files_write", path=f"{number}-{each}", content="x") for each in range(15)]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(write, range(2))) == [[""] * 15] * 2
    agents[0].sh("rm ./*")
    agents[1].restore()
    assert len(agents[0].names()) == 30


@pytest.mark.slow
def test_a_real_project_that_is_cloned_and_wrecked_passes_its_own_tests_once_restored(undoer):
    undoer.put("source.tar.gz", externals.real_project().read_bytes())
    undoer.sh("mkdir /tmp/origin; tar xf source.tar.gz --no-same-owner --strip-components 1 -C /tmp/origin; rm source*")
    undoer.sh("cd /tmp/origin && git init -q && git add . && git commit -qm release")
    undoer.sh("git clone -q /tmp/origin project && cd project && git gc -q && echo '# mine' >> README.rst")
    run_tests = "PYTHONPATH=src python -B -m unittest discover -s tests -t . 2>&1 | tail -n 3"
    good, files = undoer.latest(), undoer.listing()
    undoer.sh("find . -name '*.py' | xargs sed -i 's/return/yield/'; git commit -qam wrecked", cwd="project")
    assert "FAILED" in undoer.sh(run_tests, cwd="project", timeout=120)
    undoer.sh("chmod -R a-w tests; mv docs src; rm -rf .git/objects; ln -sf /dev/null LICENSE", cwd="project")
    undoer.restore(checkpoint=good)
    assert undoer.listing() == files
    assert re.fullmatch(r"Ran \d{3} tests in .*\n\nOK.*", undoer.sh(run_tests, cwd="project", timeout=120))
    state = undoer.sh("git fsck && git log --format=%s && git status --short", cwd="project")
    assert state == "release\n M README.rst"


class Project:
    """A git repository in which a person works beside the agent."""

    def __init__(self, site, backend):
        self.folder = site.folder.parent / "work"
        self.folder.mkdir()
        self.person("git init -q . && echo a > a && echo b > b && git add . && git commit -qm first")
        self.gateway = launch(site, backend, "--workspace-dir", self.folder)
        self.agent = UndoingAgent(self.gateway, "default")

    def person(self, command):
        who = {f"GIT_{role}_{part}": "p" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        return subprocess.check_output(command, shell=True, cwd=self.folder, env=os.environ | who, text=True).strip()


@pytest.mark.backends("bubblewrap", "docker")
def test_undoing_a_call_keeps_what_the_person_changed_since(site, backend):
    project = Project(site, backend)
    git_files = "find .git -printf '%p %C@\\n'"
    untouched = project.person(git_files)
    project.agent.sh("echo agent | tee a b new")
    project.person("echo person > b; mkdir notes; echo mine > notes/todo")
    said = project.agent.restore()
    assert project.person("cat a b notes/todo; ls").split() == ["a", "person", "mine", "a", "b", "notes"]
    assert "outside any call: b, notes." in said
    assert project.person(git_files) == untouched

    start = project.agent.checkpoints()[-1]["id"]
    project.agent.sh("rm -rf ./* .git")
    project.agent.restore(checkpoint=start, path=f"{project.folder}/.git")
    assert project.person("git log --format=%s; ls") == "first"
    project.agent.restore(checkpoint=start)
    assert project.person("cat a b notes/todo").split() == ["a", "person", "mine"]
    project.agent.restore(checkpoint=start, force=True)
    assert project.person("git status --porcelain; cat b") == "b"


@on_bubblewrap
def test_git_status_is_no_change_of_the_persons(site, backend):
    project = Project(site, backend)
    project.agent.sh("echo agent > a")
    project.person("touch b; git status")
    index = (project.folder / ".git/index").read_bytes()
    assert "Not restored" not in project.agent.restore()
    assert (project.folder / ".git/index").read_bytes() == index
    project.person("echo mine > b; git commit -qam mine")
    project.agent.sh("git reset -q --hard HEAD~1")
    project.person("touch a; git status")
    project.agent.restore()
    assert project.person("git log --format=%s; git status --porcelain; cat b").split() == ["mine", "first", "mine"]


@pytest.mark.slow
@on_bubblewrap
@pytest.mark.parametrize("ending", ["timeout", "kill"])
def test_in_a_project_a_late_change_never_makes_a_restore_undo_an_earlier_call(site, backend, ending):
    project = Project(site, backend)
    agent = project.agent
    agent.sh("echo good > feature")
    if ending == "timeout":
        outlast_the_call(agent, project.folder, "true", "rm a")
    else:
        agent.mcp.start_call("shell_run", command="rm a; sleep 99")
        eventually(lambda: not (project.folder / "a").exists())
        project.gateway.process.kill()
        project.gateway.finish()
        agent = UndoingAgent(launch(site, backend, "--workspace-dir", project.folder), "default")
    said = agent.restore()
    assert project.person("ls").split() == ["b", "feature"]
    agent.restore(checkpoint=re.search(r"outside any call: a\. .* restore (\S+) with force", said)[1], force=True)
    assert project.person("ls").split() == ["a", "b", "feature"]


@pytest.mark.slow
@on_bubblewrap
def test_a_repository_that_the_person_has_committed_to_is_kept_whole(site, backend):
    project = Project(site, backend)
    project.agent.sh("echo agent > c; git add c; git -c user.name=a -c user.email=a commit -qm agent")
    project.gateway.stop()
    project.person("echo person > b; git commit -qam person")
    said = site.run("workspaces", "restore", "default", "--workspace-dir", project.folder).stdout
    assert "outside any call: .git, b." in said
    assert project.person("git fsck 2>&1; git log --format=%s; ls").split() == ["person", "agent", "first", "a", "b"]


@pytest.mark.slow
@on_bubblewrap
@pytest.mark.parametrize("running", [True, False])
def test_the_commands_show_compare_keep_and_restore(site, backend, running):
    backend.manifest(site)
    if running:
        site.launch()
    site.run("call", "shell_run", "command=echo one > a; echo b > b")
    kept = site.json("workspaces", "checkpoint", "default", "--label", "good")["id"]
    site.run("call", "shell_run", "command=echo two > a; rm b")
    history = site.run("workspaces", "history", "default").stdout
    assert "after shell_run `echo two > a; rm b`: deleted b; modified a" in history
    assert kept in history
    assert "-one\n+two" in site.run("workspaces", "diff", "default").stdout
    assert "added b." in site.run("workspaces", "restore", "default", "--path", "b").stdout
    assert site.json("workspaces", "diff", "default", kept)["changes"]["description"] == "modified a"
    assert "modified a." in site.run("workspaces", "restore", "default", kept).stdout
    assert 'Forked "default"' in site.run("workspaces", "fork", "default", "copy", kept).stdout
    assert "one" in site.run("call", "files_read", "path=a", "--workspace", "copy").stdout
    site.run("workspaces", "checkpoint", "default", "--delete", kept)
    assert "no checkpoint" in site.run("workspaces", "restore", "default", kept, status=1).stderr
    assert "--path is empty" in site.run("workspaces", "restore", "default", "--path", "", status=2).stderr
    assert 'Did you mean "default"' in site.run("workspaces", "history", "defalt", status=1).stderr
