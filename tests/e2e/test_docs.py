"""The README and the manual: their examples run, their links lead somewhere, and the references are current."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import externals, reference
from tests.support.chat import Chat, call
from tests.support.externals import ROOT
from tests.support.site import puppet
from toolscore.manifest import jsonc
from toolscore.manifest.schema.gateway import GatewaySettings
from toolscore.manifest.schema.sandbox import SandboxSettings
from toolscore.tasks.pool import read_tasks
from toolscore.upstream.kinds import SERVER_SCHEMA

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def commands_in(page):
    """The words after `toolscore`."""
    for line in "".join(examples(page, "sh")).replace("\\\n", " ").splitlines():
        for found in re.findall(
            r"(?:^|=\S+ |\| |-- |gateway )toolscore ((?:'[^']*'|[^|>;&])*)", line.partition(" #")[0]
        ):
            yield shlex.split(found)


@pytest.mark.slow
def test_the_readme_can_be_followed_from_top_to_bottom(site):
    """Left out: the commands that would reach other people's servers."""
    externals.bubblewrap()
    site.write("my_tools.py", examples("README.md")[0])
    site.write("sales.csv", "month,sold\nMay,3\n")
    site.write(site.user_home / ".cursor" / "mcp.json", {"mcpServers": {"theirs": puppet()}})
    Chat(site).always = lambda asked: (
        call("propose", task="What is the sum?", answer="45") if asked.role == "author" else _scholar(asked)
    )
    gateway, said = None, {}
    for words in commands_in("README.md"):
        if words[0] == "install" or {"npx", "https://example.com/mcp"} & set(words):
            continue
        words = [site.json("runs")[0]["label"] if word == "LABEL" else word for word in words]
        if gateway and words[0] in ("launch", "verify"):
            gateway.stop()
        if words[0] == "launch":
            gateway = site.launch(*words[1:])
        else:
            said[" ".join(words[:2])] = site.run(*words).stdout
    assert (said["call code_run"], said["call my-tools_convert"]) == ("45\n", "92.0\n")
    assert (site.folder / "default.tar.gz").exists()
    assert "files_read" in said["search read a file"]
    assert "1 of 1 passed" in said["tasks eval"]


def _scholar(asked):
    return (
        call("code_run", code="sum(range(10))")
        if asked.role == "actor" and not asked.seen
        else "".join(asked.seen) or "?"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_manifests_are_valid_and_its_links_lead_somewhere(page, tmp_path):
    known = dict(reference.commands())
    for words in commands_in(page):
        length = 2 if f"toolscore {' '.join(words[:2])}" in known else 1
        known[f"toolscore {' '.join(words[:length])}"].make_context("toolscore", words[length:])
    for text in examples(page, "jsonc"):
        _check_manifest(text)
    for text in examples(page, "jsonl") if page.name == "tasks.md" else ():
        (tmp_path / "tasks").write_text(text)
        assert read_tasks(tmp_path / "tasks")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert target.exists()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
            anchor
        )
    assert not re.search(r"(install|uvx|pipx run) +['\"]?toolscore", page.read_text()), "The package is not published."


def _check_manifest(text):
    """All of one, or some of its top-level keys, or some servers."""
    given = jsonc.parse(text if re.match(r"(//.*\n)*\{", text) else f"{{{text}\n}}").value
    if not given.keys() & {"mcpServers", "sandbox", *GatewaySettings.keys()}:
        given = {"mcpServers": given}
    for each in given.pop("mcpServers", {}).values():
        problems = []
        assert SERVER_SCHEMA.check(each, problems), problems
    SandboxSettings.model_validate(given.pop("sandbox", {}))
    GatewaySettings.model_validate(given)


def test_the_references_are_current_and_the_manual_explains_every_key():
    for path, page in reference.PAGES.items():
        assert path.read_text() == page(), "Run scripts/reference."
    prose = "".join(page.read_text() for page in PAGES if page not in reference.PAGES)
    names = {key.rpartition(".")[2] for key, _, _ in reference.manifest_keys()}
    assert {name for name in names if not re.search(rf"[`\"{{ ]{name}\b", prose)} == set()


def test_the_manuals_examples_work(site):
    forecast, order, embedding = examples("docs/python.md")
    site.write("weather.py", forecast)
    result = site.json("call", "weather_forecast", "city=Lisbon", "-c", "weather.py")
    assert result["structuredContent"] == {"degrees": 21.5, "sky": "clear"}
    subprocess.run([sys.executable, "-c", f"{order}\ntest_order()"], check=True)
    done = subprocess.run([sys.executable, "-c", embedding], cwd=ROOT, env=site.env, capture_output=True, check=True)
    assert done.stdout.endswith(b"]\n42\n")
