"""A lock file that release 0.1.0 wrote still pins, for every kind of server.

The fixture has a manifest, the files that it names, and what 0.1.0 computed for it. Only the server "live" can run;
its lock entry came from `toolscore sync`. Each of the others is locked with one tool, under 0.1.0's fingerprint.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.releases.keep import HERE
from tests.support.site import SERVERS
from toolscore.manifest.loader import load
from toolscore.manifest.sources import Sources
from toolscore.upstream.kinds import SERVER_SCHEMA

RELEASED = json.loads((HERE / "0.1.0-locked.json").read_text())
# 0.1.0 ignored this key on a server that is no API. It is now refused there, and was never in the fingerprint.
del RELEASED["manifest"]["mcpServers"]["command-empty-keys"]["slashesInPaths"]
LOCKED = RELEASED["lock"]["servers"]
VARIABLES = {"PYTHON": sys.executable, "PUPPET": str(SERVERS / "puppet.py"), "TOKEN": "a-token-of-some-length"}


@pytest.fixture
def entries(site, monkeypatch):
    for name, text in RELEASED["files"].items():
        site.write(name, text.encode())
    site.write("mcp_tools.json", RELEASED["lock"])
    manifest = site.write("mcp_servers.json", RELEASED["manifest"])
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    return load(Sources((manifest,)), SERVER_SCHEMA, site.home, lambda _: None).checked().servers


def test_every_kind_keeps_its_fingerprint(entries):
    assert {entry.kind for entry in entries.values()} >= {"command", "url", "python", "pypi", "image", "openapi"}
    assert {name: entries[name].fingerprint for name in LOCKED} == {
        name: locked["fingerprint"] for name, locked in LOCKED.items()
    }


@pytest.mark.posix("the path that the names were made from")
def test_every_kind_keeps_the_name_of_its_file_in_the_cache(entries):
    keys = {name: replace(entries[name], folder=Path("/project")).launch_key for name in RELEASED["launchKeys"]}
    assert keys == RELEASED["launchKeys"]


def test_a_tool_that_has_changed_since_is_withheld(site, entries):
    site.manifest({"live": RELEASED["manifest"]["mcpServers"]["live"]})
    add, other = json.loads(RELEASED["files"]["tools.json"])
    site.write("tools.json", [{**add, "description": "Add, and more."}, other, {**add, "name": "new"}])
    gateway = site.launch(env=VARIABLES)
    client = gateway.connect()
    assert client.tools()["live_add"]["description"] == "Add."
    assert "withheld" in client.failure("live_add")
    assert client.value("live_other")["name"] == "other"
    # A new tool counts as a change only if the fingerprint is the same.
    assert list(gateway.status("live")["changes"]) == ["add", "new"]
