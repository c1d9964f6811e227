"""The Python environment that a server runs in on the host, with the packages that the server needs."""

import asyncio
import hashlib
import json
import re
import shutil
import sys
import sysconfig
import tomllib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filelock import AsyncFileLock
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from toolscore.authoring.source_files import folder_holding
from toolscore.authoring.wheel import Wheel
from toolscore.common import environment
from toolscore.common.threads import in_thread
from toolscore.manifest.entry import ServerEntry
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.store.home import Home
from toolscore.upstream.errors import CannotStart
from toolscore.upstream.launchers.programs import find_program
from toolscore.upstream.log import ServerLog, StderrCapture

INSTALL_SECONDS = 900.0

_PACKAGE = Path(__file__).parents[2]
_OUR_VERSION = sys.version.split()[0].rstrip("+")
_HOST_NEEDS = ["pydantic>=2.12,<3", "msgspec>=0.19", "docstring-parser>=0.17", "itsdangerous>=2.2"]
_HOST_IMPORTS = (
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    *("msgspec", "docstring_parser", "itsdangerous"),
)
_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_IDENTIFY = "import platform, sysconfig; print(platform.python_version(), sysconfig.get_config_var('EXT_SUFFIX'))"


@dataclass(frozen=True)
class Requirements:
    """The packages that a server needs, in sorted order, and the versions of Python that it runs on."""

    dependencies: list[str]
    python_versions: SpecifierSet = field(default_factory=SpecifierSet)
    wheel: Wheel | None = None  # installed after the dependencies, which include its own


@dataclass(frozen=True)
class PreparedPython:
    """A Python that has a server's dependencies."""

    executable: str
    borrowed: dict[str, str]  # the packages that the `@tool` host needs, each with the folder that holds it

    def tool_host_command(self, target: str, arguments: Sequence[str] = ()) -> list[str]:
        bootstrap = _PACKAGE / "authoring" / "bootstrap.py"
        return [self.executable, str(bootstrap), target, json.dumps(self.borrowed), *arguments]

    def console_script_command(self, package: str, arguments: list[str]) -> list[str]:
        return [self.executable, "-P", str(_PACKAGE / "sandbox" / "inside" / "console_script.py"), package, *arguments]


def read_inline_requirements(sources: Mapping[Path, str]) -> Requirements:
    """What these files declare in their `# /// script` blocks (PEP 723)."""
    dependencies: set[str] = set()
    python_versions = SpecifierSet()
    for path, text in sources.items():
        block = _BLOCK.search(text)
        if not block:
            continue
        try:
            metadata = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))
            listed = metadata.get("dependencies", [])
            if not isinstance(listed, list):
                raise ValueError("dependencies must be a list")
            dependencies.update(without_toolscore(listed))
            python_versions &= metadata.get("requires-python", "")
        except (ValueError, TypeError) as error:
            line = text.count("\n", 0, block.start()) + 1
            raise CannotStart(f"cannot start: {path}:{line}: the `# /// script` block is invalid: {error}") from None
    return Requirements(sorted(dependencies), python_versions)


def read_wheel_requirements(path: Path) -> Requirements:
    """What the wheel's metadata declares, and what its files declare as they would in their source folder."""
    try:
        wheel = Wheel(path)
        inline = read_inline_requirements(wheel.sources())
        dependencies = sorted({*without_toolscore(wheel.dependencies), *inline.dependencies})
        return Requirements(dependencies, inline.python_versions & wheel.python_versions, wheel)
    except (OSError, ValueError) as error:
        raise CannotStart(f"cannot start: {path} cannot be read as a wheel: {error}") from None


def without_toolscore(dependencies: Iterable[str]) -> list[str]:
    """The gateway lends its own ToolScore, so that is never asked of a registry."""
    return [each for each in dependencies if Requirement(each).name.lower() != "toolscore"]


def sandbox_request(
    target: str, python: str, requirements: Requirements, arguments: list[str], *, is_package: bool
) -> str:
    """What `sandbox/inside/python_host.py` needs, to do in a sandbox what `PythonSetup` does on the host."""
    request = {
        "target": target,
        "python": python,
        "dependencies": requirements.dependencies,
        "host_needs": _HOST_NEEDS,
        "host_imports": _HOST_IMPORTS,
        "arguments": arguments,
        "is_package": is_package,
    }
    return json.dumps(request)


def environment_folder(requirements: Requirements, home: Home) -> Path:
    """Where these requirements are installed for the Python that runs the gateway."""
    return _folder_for(home, _environment_key(sys.executable, _OUR_VERSION, requirements.dependencies))


def _environment_key(base: str, version: str, dependencies: list[str]) -> list[str]:
    return [str(Path(base).resolve()), version, *dependencies]


def _folder_for(home: Home, key: list[str]) -> Path:
    return home.folder("environments") / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


class PythonSetup:
    """Checks a server's Python, and installs its dependencies in an environment that is kept in the home."""

    def __init__(self, entry: ServerEntry, home: Home, reaper: Reaper, log: ServerLog) -> None:
        self._entry = entry
        self._home = home
        self._reaper = reaper
        self._log = log
        # Every agent runs what is installed, so no agent's secret may choose where that comes from.
        agents_own = entry.holder.variables if entry.holder else ()
        shared = {name: value for name, value in entry.settings.env.items() if name not in agents_own}
        self._environment = environment.for_users_code(shared)

    async def prepare(self, interpreter: str | None, requirements: Requirements) -> PreparedPython:
        """Without an `interpreter`, the base is the Python that runs the gateway."""
        python = find_program(interpreter, self._environment) if interpreter else sys.executable
        version, binary_tag = await self._identify(python)
        for wanted in (requirements.python_versions, SpecifierSet(">=3.10")):
            if not wanted.contains(version, prereleases=True):
                raise CannotStart(
                    f"cannot start: it needs Python {wanted}, and {python} is {version}. "
                    'Set "interpreter" in the manifest to one that fits.'
                )
        # Python 3.10 runs only existing servers, which borrow nothing.
        borrowed = {} if version.startswith("3.10.") else await self._borrowed_packages(python, binary_tag)
        if requirements.dependencies or requirements.wheel:
            python = await self._own_environment(python, version, requirements)
        return PreparedPython(python, {**borrowed, "toolscore": str(_PACKAGE.parent)})

    async def _identify(self, python: str) -> tuple[str, str]:
        if python == sys.executable:
            return _OUR_VERSION, sysconfig.get_config_var("EXT_SUFFIX")
        stdout = await self._run([python, "-I", "-c", _IDENTIFY], f"{python} does not work as a Python")
        if not (match := re.search(r"^(\d+\.\d+[\w.]*)\+? (\S+)", stdout, re.MULTILINE)):
            raise CannotStart(f'cannot start: {python} is not a Python. Check "interpreter" in the manifest.')
        return match[1], match[2]

    async def _borrowed_packages(self, python: str, binary_tag: str) -> dict[str, str]:
        """Where that Python gets the host's packages: from the gateway's own, if it can load the compiled ones."""
        if binary_tag == sysconfig.get_config_var("EXT_SUFFIX"):
            borrowed = {name: folder_holding(name) for name in _HOST_IMPORTS}
        else:

            async def install(folder: Path) -> None:
                await self._install(python, ["--target", str(folder), *_HOST_NEEDS], _HOST_NEEDS)

            borrowed = dict.fromkeys(_HOST_IMPORTS, str(await self._cached([binary_tag, *_HOST_NEEDS], install)))
        return borrowed

    async def _own_environment(self, base: str, version: str, requirements: Requirements) -> str:
        dependencies, wheel = requirements.dependencies, requirements.wheel
        inside = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

        async def install(folder: Path) -> None:
            await self._run([base, "-I", "-m", "venv", "--without-pip", str(folder)], "no environment could be made")
            if dependencies:
                await self._install(str(folder / inside), dependencies, dependencies)
            if wheel:
                await self._install(str(folder / inside), ["--no-deps", str(wheel.path)], [wheel.path.name])

        key = _environment_key(base, version, dependencies) + ([wheel.digest] if wheel else [])
        return str(await self._cached(key, install) / inside)

    async def _cached(self, key: list[str], install: Callable[[Path], Awaitable[None]]) -> Path:
        folder = _folder_for(self._home, key)
        complete = folder / ".complete"
        if not complete.exists():
            async with AsyncFileLock(self._home.folder("locks") / folder.name):
                if not complete.exists():
                    await in_thread(shutil.rmtree, folder, ignore_errors=True)
                    try:
                        await install(folder)
                    except BaseException:
                        shutil.rmtree(folder, ignore_errors=True)
                        raise
                    complete.touch()
        return folder

    async def _install(self, python: str, arguments: list[str], packages: list[str]) -> None:
        self._log.note(f"installing {', '.join(packages)}")
        pip = [
            sys.executable,
            "-P",
            "-m",
            "pip",
            "--python",
            python,
            "--disable-pip-version-check",
            "--no-input",
        ]
        await self._run([*pip, "install", "--quiet", *arguments], f"{', '.join(packages)} could not be installed")

    async def _run(self, command: Sequence[str], failure: str) -> str:
        stderr = StderrCapture(self._log, self._entry.redact)
        stdout = bytearray()
        child = HostProcess(self._reaper, stdout.extend, stderr.feed)
        try:
            async with asyncio.timeout(INSTALL_SECONDS):
                await child.start(command, self._entry.cwd, self._environment)
                if await child.wait() == 0:
                    return stdout.decode(errors="replace")
            reason = stderr.last_lines(4)
        except OSError as error:
            reason = str(error) or f"It took more than {INSTALL_SECONDS:g} s."
        finally:
            await child.stop()
        raise CannotStart(f"cannot start: {failure}.\n{reason}")
