"""The Python that runs a `pypi` server, or a `python` one with whatever its files declare inline (PEP 723)."""

import asyncio
import hashlib
import json
import re
import shutil
import sys
import sysconfig
import tomllib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import AsyncFileLock
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from toolscore.authoring.source_files import folder_holding, python_files, source_text
from toolscore.common import environment
from toolscore.manifest.entry import ServerEntry
from toolscore.process.base import Program
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.protocol import meta_keys
from toolscore.store.home import Home
from toolscore.upstream.errors import CannotStart
from toolscore.upstream.launchers.programs import find_program
from toolscore.upstream.log import ServerLog, StderrCapture

INSTALL_SECONDS = 900.0

_PACKAGE = Path(__file__).parents[2]
_OUR_VERSION = sys.version.split()[0].rstrip("+")
_HOST_NEEDS = ["pydantic>=2.12,<3", "msgspec>=0.19", "docstring-parser>=0.17"]
_HOST_IMPORTS = (
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    *("msgspec", "docstring_parser", "itsdangerous"),
)
_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_IDENTIFY = "import platform, sysconfig; print(platform.python_version(), sysconfig.get_config_var('EXT_SUFFIX'))"


@dataclass
class Requirements:
    dependencies: list[str] = field(default_factory=list)
    pythons: SpecifierSet = field(default_factory=SpecifierSet)


def read_declarations(entry: ServerEntry) -> Requirements:
    declared, settings = Requirements(), entry.settings
    if settings.pypi:
        return Requirements([settings.pypi, *settings.requirements])
    for path, text in _sources(entry):
        if not (block := _BLOCK.search(text)):
            continue
        try:
            metadata = tomllib.loads("\n".join(line[2:] for line in block[1].splitlines()))
            if not isinstance(listed := metadata.get("dependencies", []), list):
                raise ValueError("dependencies must be a list")
            declared.dependencies += [each for each in listed if Requirement(each).name != "toolscore"]
            declared.pythons &= metadata.get("requires-python", "")
        except (ValueError, TypeError) as error:
            line = text.count("\n", 0, block.start()) + 1
            raise CannotStart(f"cannot start: {path}:{line}: the `# /// script` block is invalid: {error}") from None
    return declared


def _sources(entry: ServerEntry) -> Iterator[tuple[Path, str]]:
    if entry.addition:
        yield Path(meta_keys.CREATED_FILE), entry.addition.source
    elif (target := Path(entry.settings.python or "")).is_absolute():
        for path in filter(Path.is_file, python_files(target)):
            with suppress(OSError, ValueError):  # the import reports it
                yield path, source_text(path)


def declared_dependencies(entry: ServerEntry) -> list[str]:
    return sorted(set(read_declarations(entry).dependencies))


def sandbox_request(entry: ServerEntry, python: str) -> str:
    """What `sandbox/inside/python_host.py` needs, to do there what `PythonSetup` does here."""
    settings, host = entry.settings, {"host_needs": _HOST_NEEDS, "host_imports": _HOST_IMPORTS}
    program = {"arguments": settings.args} if settings.pypi else {}
    wanted = {
        "target": settings.python or settings.pypi,
        "python": python,
        "dependencies": declared_dependencies(entry),
    }
    return json.dumps({**wanted, **host, **program})


def own_environment_folder(entry: ServerEntry, home: Home) -> Path:
    """Of a server that runs on our own Python."""
    return _folder_for(home, _environment_key(sys.executable, _OUR_VERSION, declared_dependencies(entry)))


def _environment_key(base: str, version: str, dependencies: list[str]) -> list[str]:
    return [str(Path(base).resolve()), version, *dependencies]


def _folder_for(home: Home, key: list[str]) -> Path:
    return home.folder("environments") / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


class PythonSetup:
    def __init__(self, entry: ServerEntry, home: Home, reaper: Reaper, log: ServerLog) -> None:
        self._entry = entry
        self._home = home
        self._reaper = reaper
        self._log = log
        self._environment = environment.for_users_code(entry.settings.env)

    async def program(self) -> Program:
        settings, target = self._entry.settings, self._entry.settings.python or ""
        python = find_program(settings.interpreter, self._environment) if settings.interpreter else sys.executable
        version, binary_tag = await self._identify(python)
        declared = read_declarations(self._entry)
        for wanted in (declared.pythons, SpecifierSet(">=3.11")):
            if not wanted.contains(version, prereleases=True):
                raise CannotStart(
                    f"cannot start: it needs Python {wanted}, and {python} is {version}. "
                    'Set "interpreter" in the manifest to one that fits.'
                )
        borrowed = await self._borrowed_packages(python, binary_tag)
        if declared.dependencies:
            python = await self._own_environment(python, version, sorted(set(declared.dependencies)))
        if settings.pypi:
            command = [
                python,
                "-P",
                str(_PACKAGE / "sandbox" / "inside" / "console_script.py"),
                settings.pypi,
                *settings.args,
            ]
            return Program(command, self._entry.cwd, environment.for_command(settings.env))
        command = [python, "-P", str(_PACKAGE / "authoring" / "bootstrap.py"), target, json.dumps(borrowed)]
        variables = {"PYTHONIOENCODING": "utf-8", meta_keys.OPTIONS_VARIABLE: json.dumps(settings.options)}
        return Program(command, self._entry.cwd, {**self._environment, **variables})

    async def _identify(self, python: str) -> tuple[str, str]:
        if python == sys.executable:
            return _OUR_VERSION, sysconfig.get_config_var("EXT_SUFFIX")
        output_text = await self._run([python, "-I", "-c", _IDENTIFY], f"{python} does not work as a Python")
        if not (match := re.search(r"^(\d+\.\d+[\w.]*)\+? (\S+)", output_text, re.MULTILINE)):
            raise CannotStart(f'cannot start: {python} is not a Python. Check "interpreter" in the manifest.')
        return match[1], match[2]

    async def _borrowed_packages(self, python: str, binary_tag: str) -> dict[str, str]:
        """Where that Python can borrow the host's packages: from us, if it can load our compiled ones."""
        if binary_tag == sysconfig.get_config_var("EXT_SUFFIX"):
            borrowed = {name: folder_holding(name) for name in _HOST_IMPORTS}
        else:

            async def install(folder: Path) -> None:
                await self._install(python, ["--target", str(folder), *_HOST_NEEDS], _HOST_NEEDS)

            borrowed = dict.fromkeys(_HOST_IMPORTS, str(await self._cached([binary_tag, *_HOST_NEEDS], install)))
        return {**borrowed, "toolscore": str(_PACKAGE.parent)}

    async def _own_environment(self, base: str, version: str, dependencies: list[str]) -> str:
        inside = Path("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

        async def install(folder: Path) -> None:
            await self._run([base, "-I", "-m", "venv", "--without-pip", str(folder)], "no environment could be made")
            await self._install(str(folder / inside), dependencies, dependencies)

        return str(await self._cached(_environment_key(base, version, dependencies), install) / inside)

    async def _cached(self, key: list[str], install: Callable[[Path], Awaitable[None]]) -> Path:
        folder = _folder_for(self._home, key)
        complete = folder / ".complete"
        if not complete.exists():
            async with AsyncFileLock(self._home.folder("locks") / folder.name):
                if not complete.exists():
                    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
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
        output, output_text = StderrCapture(self._log, self._entry.redact), bytearray()
        child = HostProcess(self._reaper, output_text.extend, output.feed)
        try:
            async with asyncio.timeout(INSTALL_SECONDS):
                await child.start(command, self._entry.cwd, self._environment)
                if await child.wait() == 0:
                    return output_text.decode(errors="replace")
            reason = output.last_lines(4)
        except OSError as error:
            reason = str(error) or f"It took more than {INSTALL_SECONDS:g} s."
        finally:
            await child.stop()
        raise CannotStart(f"cannot start: {failure}.\n{reason}")
