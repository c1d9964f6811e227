"""What can be checked on Linux of the other systems. docs/reference/platforms.md says what that leaves out."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import externals
from tests.support.externals import ROOT
from tests.support.site import TOOLSCORE, Program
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
CHOSEN_UNDER_WINE = [
    "tests/windows",
    "tests/gateway/test_mcp_routes.py",
    "tests/gateway/test_keys.py::test_a_secret_reaches_its_server_and_is_nowhere_in_the_clear[sqlite]",
    "tests/authoring/test_tools.py",
    "tests/authoring/test_files.py",
    "tests/authoring/test_testing.py",
    "tests/authoring/test_python_servers.py::test_saving_a_file_or_one_that_it_imports_reloads_it",
    "tests/authoring/test_python_servers.py::test_another_interpreter_needs_nothing_of_ours_installed",
    "tests/manifest/test_loading.py::test_every_mistake_gets_its_file_line_and_fix_and_exit_2",
    "tests/manifest/test_loading.py::test_a_manifest_works_however_it_was_saved[utf-16]",
    "tests/manifest/test_loading.py::test_variables_are_filled_in_from_the_environment_and_an_env_file",
    "tests/manifest/test_released_lock_file.py",
]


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


def test_a_command_raises_the_limit_on_open_files_that_macos_sets(site):
    limit = "resource.getrlimit(resource.RLIMIT_NOFILE)[0]"
    site.write("my.py", f"import resource, toolscore\n@toolscore.tool\ndef limit() -> int: return {limit}")
    limited = ["sh", "-c", 'ulimit -S -n 256 && exec "$@"', "sh"]
    program = site.start([*limited, *TOOLSCORE, "call", "my_limit", "-c", "my.py"])
    assert int(program.says(r"(?m)^(\d+)$")[1]) > 256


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
        options = ["--quiet", "-m", "not posix", "-p", "no:cacheprovider", "--junit-xml", windows_path(report)]
        command = windows.command(windows.python, "-m", "pytest", *options, *tests)
        program = Program(command, env=windows.environment, cwd=ROOT)
        program.process.wait()  # and not for the end of its output, which a service of Wine's may hold open
    status = program.finish()
    print(program.output)
    assert status == 0
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert wanted or counts["skipped"] == "0"
