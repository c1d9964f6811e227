"""What can be checked on Linux of the other systems. docs/reference/platforms.md says what that leaves out."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.site import Program
from tests.support.wine import windows_path, wine

pytestmark = pytest.mark.slow

OLDEST_MACOS = "14.0"
# On Windows these calls are made only in a container, where the system is Linux.
USES_POSIX_CALLS = (
    "toolscore/sandbox/backends/bubblewrap/",
    "toolscore/sandbox/inside/",
    *(f"servers/{name}/" for name in ("code", "shell", "browser")),
    *(f"servers/_shared/{name}.py" for name in ("jobs", "processes", "resource_limits", "workspace_python")),
)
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


def type_errors(platform):
    command = [sys.executable, "-m", "mypy", "--platform", platform, "--cache-dir", f".mypy_cache/{platform}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert "source files" in done.stdout, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if ": error: " in line]


@pytest.mark.timeout(600)
def test_the_source_type_checks_for_macos():
    assert type_errors("darwin") == []


@pytest.mark.timeout(600)
def test_what_runs_on_windows_type_checks_for_it():
    def is_allowed(error):
        return error.startswith(USES_POSIX_CALLS) and error.endswith(("[attr-defined]", "[no-any-return]"))

    assert [error for error in type_errors("win32") if not is_allowed(error)] == []


@pytest.mark.timeout(7200 if os.environ.get("WINE_TESTS") else 1200)
def test_under_wine(tmp_path):
    """WINE_TESTS=all runs the whole of those folders. WINE_TESTS may also name files."""
    wanted = os.environ.get("WINE_TESTS", "").split()
    tests = ALL_UNDER_WINE if wanted == ["all"] else wanted or CHOSEN_UNDER_WINE
    report = tmp_path / "report.xml"
    with wine().running() as windows:
        options = ["--quiet", "-p", "no:cacheprovider", "--junit-xml", windows_path(report)]
        command = windows.command(windows.python, "-m", "pytest", *options, *tests)
        program = Program(command, env=windows.environment, cwd=ROOT)
        program.process.wait()  # and not for the end of its output, which a service of Wine's may hold open
    status = program.finish()
    print(program.output)
    assert status == 0
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert wanted or counts["skipped"] == "0"
