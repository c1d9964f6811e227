"""Stores what this version's users would have, for every later version to open: `python -m tests.releases.keep`.

Run it once for a release that changes a format. Its folder is fixed, since the store notes where its manifest was.
"""

import contextlib
import shutil
import tarfile
from pathlib import Path

from tests.support.chat import Chat, call
from tests.support.control import manage, pending
from tests.support.records import bearer
from tests.support.sandboxes import Agent
from tests.support.site import Site
from toolscore import __version__

HERE, PLACE = Path(__file__).parent, Path("/tmp/toolscore-release")
TOOLS = """
from toolscore import Context, tool

@tool
def greet(ctx: Context, name: str, times: int = 1) -> str:
    "Greet somebody."
    return f"Hello, {name} ({len(ctx.options['token'])})" * times
"""
OWN = "import os, toolscore\n@toolscore.tool\ndef length() -> int:\n    return len(os.environ['TOKEN'])\n"
CREATED = "from toolscore import tool\n@tool\ndef double(n: int) -> int:\n    return n * 2\n"
_REBUILT = ("cache", "logs", "locks", "run", "environments", "python", ".passing")


def use(site):
    site.run("secrets", "set", "token", "a stored secret")
    site.write("mine.py", TOOLS)
    site.write("own.py", OWN)
    servers = {name: {"builtin": name} for name in ("files", "memory", "registry")}
    servers["mine"] = {"python": "mine.py", "options": {"token": "${secret:token}"}}
    servers["own"] = {"python": "own.py", "env": {"TOKEN": "${agentSecret:own}"}}
    agents = {"ann": {"allow": "*", "ask": "files_delete"}}
    for_good = {"maxAgeDays": 10**6}
    site.manifest(servers, agents=agents, approvals={"wait": 0, "timeout": 10**7}, records=for_good, audit=for_good)
    site.write("anns-key", key := site.new_agent("ann"))
    site.run("secrets", "set", "own", "Ann's own secret", "--agent", "ann")
    site.run("sync")
    site.write("bos-token", site.run("admins", "add", "bo").stdout.strip())
    Chat(site).will(call("act"), call("mine_greet", name="task"), call("mine_greet", name="again"))
    client = (gateway := site.launch()).connect(route="/mcp?run=kept", key=key)
    client.text("mine_greet", name="Zoë")
    client.text("mine_greet", name="a large result", times=500)
    client.failure("mine_greet")
    gateway.http.put("/api/v1/runs/kept", json={"prompt": "Greet.", "reward": 1}, headers=bearer(key))
    ann = Agent(gateway, "Desk", key)
    ann.text("memory_add", text="The key is under the mat.", metadata={"room": "hall"})
    ann.text("registry_create", name="math", source=CREATED)
    ann.put("notes/a.txt", b"kept")
    ann.failure("files_delete", path="notes/a.txt")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/deny", reason="Keep it.")
    gateway.connect(route="/mcp?run=large", key=key).text("mine_greet", name="a file", times=20_000)
    editor = gateway.connect(route="/mcp?run=edits&workspace=Drafts", key=key)
    editor.text("files_write", path="draft.txt", content="first")
    site.write("checkpoint", Agent(gateway, "Drafts", key).rest("POST", "/checkpoints").json()["id"])
    editor.text("files_edit", path="draft.txt", old="first", new="second")
    editor.text("files_read", path="draft.txt")
    site.run("export", "edits", "--files", "-o", HERE / f"{__version__}-run-with-files.jsonl")
    site.run("tasks", "run", "Greet.", "--max-steps", 2, status=1)
    site.run("export", "kept", "-o", HERE / f"{__version__}-run.jsonl")


def portable(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if {*Path(member.name).parts} & {*_REBUILT, "__pycache__"} else member


if __name__ == "__main__":
    PLACE.mkdir()
    try:
        with contextlib.closing(Site(PLACE)) as site:
            use(site)
        with tarfile.open(HERE / f"{__version__}-home.tar.xz", "w:xz") as archive:
            for name in ("home", "project"):
                archive.add(PLACE / name, name, filter=portable)
    finally:
        shutil.rmtree(PLACE)
