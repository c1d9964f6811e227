"""What can be checked on Linux of the other systems. docs/reference/platforms.md says what that leaves out."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.wine import windows_path, wine

pytestmark = pytest.mark.slow

OLDEST_MACOS = "14.0"
ALL_UNDER_WINE = ["tests/windows", "tests/gateway", "tests/authoring", "tests/manifest"]
# Each command takes seconds under Wine, so by default only these run. They cover what differs on Windows.
CHOSEN_UNDER_WINE = ["tests/windows"]


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("system", ["aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"])
def test_every_dependency_has_a_wheel(system, python):
    command = [externals.python_environment("uv") / "uv", "pip", "compile", "pyproject.toml", "--all-extras"]
    command += ["--constraint", "constraints.txt", "--only-binary", ":all:", "--python", sys.executable]
    command += ["--python-platform", system, "--python-version", python]
    variables = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("onnxruntime==" in done.stdout) == ((system, python) != ("x86_64-apple-darwin", "3.14"))
    assert ("uvloop==" in done.stdout) != ("pywin32==" in done.stdout)


@pytest.mark.timeout(7200 if os.environ.get("WINE_TESTS") else 1200)
def test_under_wine(tmp_path):
    """WINE_TESTS=all runs the whole of those folders. WINE_TESTS may also name files."""
    wanted = os.environ.get("WINE_TESTS", "").split()
    tests = ALL_UNDER_WINE if wanted == ["all"] else wanted or CHOSEN_UNDER_WINE
    report, output = tmp_path / "report.xml", tmp_path / "output"
    with wine().running() as windows:
        options = ["--quiet", "-p", "no:cacheprovider", "--junit-xml", windows_path(report)]
        command = windows.command(windows.python, "-m", "pytest", *options, *tests)
        with output.open("wb") as file:  # a service of Wine's that starts meanwhile would hold a pipe open
            streams = {"input": b"", "stdout": file, "stderr": file}
            done = subprocess.run(command, cwd=ROOT, env=windows.environment, check=False, **streams)
    print(output.read_text(errors="replace"))
    assert done.returncode == 0
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert wanted or counts["skipped"] == "0"
