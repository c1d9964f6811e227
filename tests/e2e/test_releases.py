"""What a release offered still works, and what its users stored still opens."""

import shutil
import tarfile

import pytest

from tests.releases.keep import HERE
from tests.support import externals, reference
from tests.support.chat import Chat
from tests.support.checkpoints import UndoingAgent
from tests.support.records import lines_of
from tests.support.sandboxes import Agent
from tests.support.wire import text_of
from toolscore.common.error_shapes import shape_of

VERSIONS = sorted(path.name.removesuffix("-home.tar.xz") for path in HERE.glob("*-home.tar.xz"))


def test_the_public_surface_only_grows():
    surface, pinned = reference.surface(), reference.pinned()
    assert reference.withdrawn(surface) == set(), "Programs depend on these. Put them back."
    assert surface - pinned == set(), "These are new. If they are to be public for good, run scripts/reference."


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_home_opens_whole(site, version):
    externals.bubblewrap()
    shutil.rmtree(site.home)
    with tarfile.open(HERE / f"{version}-home.tar.xz") as archive:
        archive.extractall(site.home.parent, filter="tar")
    assert (
        site.run("export", "kept").stdout.splitlines()[1:]
        == (HERE / f"{version}-run.jsonl").read_text().splitlines()[1:]
    )
    assert [each["reply"] for each in site.json("approvals", "list", "--all")] == ["Keep it."]
    assert site.json("runs", "kept")[0]["metadata"] == {"prompt": "Greet.", "reward": 1}
    [mistake] = site.json("calls", "--outcome", "bad_arguments")
    shape = shape_of(mistake["error"], mistake["tool"], mistake["arguments"], keeps_names=True)
    assert site.json("calls", "--shape", shape) == [mistake]  # so the report groups it with new ones
    Chat(site).will(lambda asked: asked.seen[0])
    gateway, key = site.launch(), (site.folder / "anns-key").read_text()
    ann = Agent(gateway, "Desk", key)
    assert ann.text("mine_greet", name="you") == "Hello, you (15)"  # the length of the stored secret
    [memory] = ann.mcp.value("memory_query", query="key")["results"]
    assert (memory["text"], memory["metadata"]) == ("The key is under the mat.", {"room": "hall"})
    assert version != "0.1.0" or memory["createdAt"] is memory["updatedAt"] is None  # It stored no dates.
    assert ann.mcp.value("memory_add", text="The key is under the pot.")["similar"][0]["id"] == memory["id"]
    assert ann.mcp.value("memory_query", query="key")["results"][1]["id"] == memory["id"]
    assert ann.text("math_double", n=21) == "42"
    assert ann.get("notes/a.txt") == b"kept"
    resumed = site.json("tasks", "run", "--resume")
    assert resumed["answer"] == "Hello, task (15)"
    exported = site.run("export", resumed["run"], "--format", "chat")
    assert lines_of(exported.stdout)[-1]["messages"][-1]["content"] == resumed["answer"]
    assert version != "0.1.0" or "It lacks 2 turns of its model." in exported.stderr  # It stored no trajectory.
    if version != "0.1.0":
        check_what_came_after_the_first_release(site, gateway, key)


def check_what_came_after_the_first_release(site, gateway, key):
    assert gateway.connect(key=key).text("own_length") == str(len("Ann's own secret"))
    assert text_of(site.json("calls", "--run", "large")[0]["result"]) == "Hello, a file (15)" * 20_000
    drafts = UndoingAgent(gateway, "Drafts", key)
    assert drafts.get("draft.txt") == b"second"
    drafts.post("/restore", checkpoint=(site.folder / "checkpoint").read_text())
    assert drafts.get("draft.txt") == b"first"
    entries = site.json(
        "audit", "--target", "bo", env={"TOOLSCORE_ADMIN_TOKEN": (site.folder / "bos-token").read_text()}
    )
    assert [each["action"] for each in entries] == ["admin.add"]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(HERE.glob("*-run-with-files.jsonl")), ids=lambda path: path.name)
def test_an_export_with_files_resumes(site, path):
    externals.bubblewrap()
    _, edit, _ = [each for each in lines_of(path.read_text()) if each["type"] == "call"]
    client = site.launch("--replay", path, "--from", edit["id"]).connect()
    assert "first" in client.text("files_read", path="draft.txt")


@pytest.mark.parametrize("version", VERSIONS)
def test_an_exported_run_replays(site, version):
    _, *calls = lines_of((path := HERE / f"{version}-run.jsonl").read_text())
    client = site.launch("--replay", path).connect()
    assert [text_of(client.call(each["tool"], **each["arguments"])) for each in calls] == [
        text_of(each["result"]) for each in calls
    ]
    assert text_of(calls[0]["result"]) == "Hello, Zoë (15)"
