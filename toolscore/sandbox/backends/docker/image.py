"""Building the image of the Docker back end.

The image holds the libraries of the `sandbox` extra in pyproject.toml. The host's pip fetches them, so the host's
index, proxy and certificates work, and none of those enters the image.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, DockerException
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolscore.common.errors import Failure
from toolscore.sandbox.backends.docker.containers import pull_if_missing, translate_errors

_DOCKERFILE = Path(__file__).parents[2] / "Dockerfile"
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PROBE = "import platform as p; print(p.python_version(), p.machine(), p.libc_ver()[1] or 'musl')"
_PROBE_OUTPUT = re.compile(r"(?m)^(?P<version>3\.(?P<minor>\d+)\.\d+)\S* (?P<machine>\w+) (?:2\.(?P<glibc>\d+)|musl)")


def _linux_requirements(distribution: metadata.Distribution, extra: str = "") -> set[Requirement]:
    """What a distribution needs on Linux, when it is installed with this `extra`."""
    environment = {**_LINUX, "extra": extra}
    requirements = map(Requirement, distribution.requires or ())
    return {each for each in requirements if each.marker is None or each.marker.evaluate(environment)}


def _names(requirements: set[Requirement]) -> set[str]:
    return {canonicalize_name(each.name) for each in requirements}


@cache
def _libraries() -> set[str]:
    """The libraries that code in a sandbox imports."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        toolscore = metadata.distribution("toolscore")
        if in_extra := _linux_requirements(toolscore, extra="sandbox") - _linux_requirements(toolscore):
            return _names(in_extra)
    raise Failure("ToolScore's package metadata is missing or out of date (in ToolScore's folder: pip install .)")


@cache
def pinned_requirements() -> list[str]:
    """The libraries and all that they need on Linux, at the versions that the host has."""
    pins: dict[str, str] = {}
    pending = set(_libraries())
    while pending:
        name = pending.pop()
        try:
            installed = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            pins[name] = name
            continue
        pins[name] = f"{name}=={installed.version}"
        pending |= _names(_linux_requirements(installed)) - pins.keys()
    return sorted(pins.values())


def name_for(base: str) -> str:
    """The tag changes with anything that goes into the image, so an outdated image is never used."""
    recipe = "\n".join([base, *pinned_requirements(), _DOCKERFILE.read_text(encoding="utf-8")])
    return f"toolscore-sandbox:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def build(engine: APIClient, base: str) -> None:
    pull_if_missing(engine, base)
    arguments = {"BASE": base, **{name: os.environ[name] for name in _PROXIES if name in os.environ}}
    with tempfile.TemporaryDirectory() as context, translate_errors(f"build the sandbox's image from {base}"):
        _fetch_libraries(Path(context, "libraries"), *_inspect_python(engine, base))
        shutil.copy(_DOCKERFILE, context)
        output: list[str] = []
        for event in engine.build(
            context, name_for(base), buildargs=arguments, network_mode="host", forcerm=True, decode=True
        ):
            if "error" in event:
                raise DockerException("\n".join([*output[-5:], event["error"]]))
            output += filter(str.strip, event.get("stream", "").splitlines())


def _inspect_python(engine: APIClient, base: str) -> tuple[str, list[str]]:
    """The version of the base image's Python, and the platform tags of the wheels that it can load."""
    container = engine.create_container(base, entrypoint=["python3", "-c", _PROBE], network_disabled=True)["Id"]
    try:
        engine.start(container)
        engine.wait(container)
        output = engine.logs(container).decode(errors="replace")
    except APIError:
        output = ""
    finally:
        engine.remove_container(container, force=True, v=True)
    found = _PROBE_OUTPUT.search(output)
    if not found or int(found["minor"]) < 11:
        raise Failure(f"the image {base} has no python3 of 3.11 or later (name another in sandbox.image)")
    glibc = [f"manylinux_2_{minor}" for minor in range(int(found["glibc"] or 0), 16, -1)]
    systems = [*glibc, "manylinux2014"] if glibc else ["musllinux_1_2", "musllinux_1_1"]
    return found["version"], [f"{system}_{found['machine']}" for system in systems]


def _fetch_libraries(folder: Path, version: str, platforms: list[str]) -> None:
    pip = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input", "--no-compile", f"--target={folder}"]
    pip += ["--only-binary=:all:", f"--python-version={version}", *(f"--platform={each}" for each in platforms)]
    pins = pinned_requirements()
    same_as_host = ["--no-deps", *pins]
    # The image's Python may be too old for the versions that the host has.
    no_newer_than_host = [pin.replace("==", "<=") for pin in pins if pin.partition("=")[0] in _libraries()]
    for wanted in (same_as_host, no_newer_than_host):
        result = subprocess.run([*pip, *wanted], cwd=folder.parent, capture_output=True, check=False)
        if result.returncode == 0:
            return
    last_line = result.stderr.decode(errors="replace").strip().splitlines()[-1:]
    raise Failure(f"pip could not fetch the libraries for the sandbox's image ({' '.join(last_line)})")
