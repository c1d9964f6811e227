"""A new kind of server takes one new file, and one line in the list of kinds."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import toolscore
from tests.support.externals import ROOT
from tests.support.site import SERVERS

MANUAL = (ROOT / "docs/internals/extending.md").read_text()
SCRIPT_KIND = MANUAL.split("## Add a kind of server")[1].split("```python\n")[1].split("```")[0]


@pytest.fixture
def with_script_kind(tmp_path):
    """The environment in which commands run a copy of the package that has the new kind."""
    package = shutil.copytree(Path(toolscore.__file__).parent, tmp_path / "copy" / "toolscore")
    (package / "upstream/kinds/script.py").write_text(SCRIPT_KIND)
    listing = package / "upstream/kinds/__init__.py"
    before, after = listing.read_text().split("\nCONNECTORS: ")
    imported = "from toolscore.upstream.kinds.script import ScriptConnector\n"
    listing.write_text(f"{before}{imported}\nCONNECTORS: " + after.replace("\n]\n", "\n    ScriptConnector,\n]\n", 1))
    return {"PYTHONPATH": package.parent, "SERVERS": SERVERS}


@pytest.mark.slow
def test_a_new_kind_is_called_shown_and_pinned_like_any_other(site, with_script_kind):
    def fingerprint():
        site.run("sync", env=with_script_kind)
        return json.loads((site.folder / "mcp_tools.json").read_text())["servers"]["toy"]["fingerprint"]

    entry = {"script": "${SERVERS}/puppet.py", "env": {"WORD": "hello"}}
    site.manifest({"toy": entry})
    assert json.loads(site.run("call", "toy_whoami", env=with_script_kind).stdout)["env"]["WORD"] == "hello"
    assert [(each["name"], each["kind"]) for each in site.json("status", env=with_script_kind)] == [("toy", "script")]
    first = fingerprint()
    site.manifest({"toy": {**entry, "scriptFlags": ["--journal", str(site.journal())]}})
    assert fingerprint() != first
    assert site.journal().starts == 1


def test_a_new_kinds_keys_are_checked_like_any_others(site, with_script_kind):
    site.manifest(
        {
            "misspelt": {"script": "a.py", "scriptFlag": []},
            "misplaced": {"command": sys.executable, "scriptFlags": ["-x"]},
            "both": {"command": sys.executable, "script": "a.py"},
        }
    )
    errors = site.run("sync", status=2, env=with_script_kind).stderr
    assert 'misspelt.scriptFlag: Unknown key. Did you mean "scriptFlags"?' in errors
    assert 'misplaced.scriptFlags: Only a server with "script" takes this, and this has "command".' in errors
    assert 'both.script: A server has either "command" or "script".' in errors


def test_checking_an_entry_loads_no_library_that_only_running_a_server_needs():
    code = "import sys, toolscore.upstream.kinds; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"sqlalchemy", "httpx2", "docker", "mcp", "yaml"} & set(loaded) == set()
