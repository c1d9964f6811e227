"""The package away from its checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.site import Launched

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def checkout(tmp_path):
    """The working tree as a repository of its own, with nothing installed."""
    copy = tmp_path / "checkout"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "-m", "Copy", cwd=copy)
    return copy


def test_a_fresh_checkout_runs_by_its_script_and_installs_from_a_wheel_or_from_git(site, tmp_path, checkout):
    """One test, because installing the dependencies takes a minute."""
    check_the_run_script(site, checkout)
    environment = checkout / ".venv"
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=checkout)
    pip = [environment / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall"]
    run(*pip, *tmp_path.glob("*.whl"))
    from_wheel = sorted(environment.glob("lib/*/site-packages/toolscore*/**/*.py"))
    run(*pip, f"git+file://{checkout}")
    assert sorted(environment.glob("lib/*/site-packages/toolscore*/**/*.py")) == from_wheel
    for folder in ("toolscore", "servers", "scripts"):
        shutil.rmtree(checkout / folder)

    site.write("my_tools.py", "import toolscore\n@toolscore.tool\ndef where() -> str: return toolscore.__file__\n")
    new_home = {"TOOLSCORE_HOME": tmp_path / "new home"}
    gateway = site.launch("my_tools.py", "--builtins", command=[environment / "bin" / "toolscore"], env=new_home)
    assert gateway.connect("stateless").text("my-tools_where").startswith(str(environment))
    assert gateway.http.get("/static/app.js").is_success
    shipped = next(environment.glob("lib/*/site-packages/toolscore/manifest/builtin_tools.json"))
    assert shipped.read_text() == (ROOT / "mcp_tools.json").read_text()
    assert not list(environment.glob("lib/*/site-packages/servers"))
    assert list(environment.glob("lib/*/site-packages/toolscore/sandbox/Dockerfile"))
    externals.bubblewrap()
    assert gateway.connect().text("code_run", code="6 * 7") == "42"


def check_the_run_script(site, checkout):
    # By itself first, since it may take longer than a launch is given.
    run(checkout / "scripts" / "setup", env={**os.environ, "PIP_COMPILE": "false"})
    externals.chromium()
    site.env["TOOLSCORE_MODEL_DIR"] = str(externals.model())
    site.env |= externals.shared_packages()
    gateway = Launched(site, [checkout / "scripts" / "run", "--port", 0], env=site.env, cwd=checkout)
    client = gateway.connect()
    assert client.text("files_list") == "[empty folder]"
    assert client.value("everyday_calculate", expression="2 ** 10 + sqrt(4)") == 1026
    assert client.value("everyday_days_between", start="2024-02-28", end="2024-03-01") == 2
    assert client.value("everyday_count_text", text="one two\nthree") == {"characters": 13, "words": 3, "lines": 2}
    assert "+b" in client.text("everyday_compare_texts", old="a", new="b")
    assert client.text("everyday_now").endswith("+00:00")
    assert "not arithmetic" in client.failure("everyday_calculate", expression="__import__('os')")
    gateway.stop()
