"""Building the image of the Docker back end.

The host's pip fetches the libraries, so its index, proxy and certificates work and none of them enters the image.
"""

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
_LIBRARIES = (
    *("charset-normalizer", "docstring-parser", "html-to-markdown", "ipykernel", "jupyter-client", "mammoth"),
    *("msgspec", "pathspec", "pillow", "pip", "psutil", "pydantic", "pypdfium2", "python-calamine", "regex", "wcmatch"),
    *("lxml", "numpy", "onnxruntime", "playwright", "pystemmer", "tokenizers"),
    "ptyprocess",  # needed by pexpect, which a Windows host does not have to ask
)
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "extra": ""}
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PROBE = "import platform as p; print(p.python_version(), p.machine(), p.libc_ver()[1] or 'musl')"


@cache
def _requirements() -> list[str]:
    """The libraries with all that they need on Linux, at the versions that the host has."""
    pins: dict[str, str] = {}
    pending = list(_LIBRARIES)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in pins:
            try:
                installed = metadata.distribution(name)
            except metadata.PackageNotFoundError:
                pins[name] = name
                continue
            pins[name] = f"{name}=={installed.version}"
            needs = map(Requirement, installed.requires or ())
            pending += [each.name for each in needs if each.marker is None or each.marker.evaluate(_LINUX)]
    return sorted(pins.values())


def name_for(base: str) -> str:
    recipe = "\n".join([base, *_requirements(), _DOCKERFILE.read_text(encoding="utf-8")])
    return f"toolscore-sandbox:{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def build(engine: APIClient, base: str) -> None:
    pull_if_missing(engine, base)
    arguments = {"BASE": base, **{name: os.environ[name] for name in _PROXIES if name in os.environ}}
    with tempfile.TemporaryDirectory() as context, translate_errors(f"build the sandbox's image from {base}"):
        _fetch_libraries(Path(context, "libraries"), *_python_of(engine, base))
        shutil.copy(_DOCKERFILE, context)
        said: list[str] = []
        for event in engine.build(
            context, name_for(base), buildargs=arguments, network_mode="host", forcerm=True, decode=True
        ):
            if "error" in event:
                raise DockerException("\n".join([*said[-5:], event["error"]]))
            said += filter(str.strip, event.get("stream", "").splitlines())


def _python_of(engine: APIClient, base: str) -> tuple[str, list[str]]:
    """Its version, and the kinds of wheel that it can load."""
    container = engine.create_container(base, entrypoint=["python3", "-c", _PROBE], network_disabled=True)["Id"]
    try:
        engine.start(container)
        engine.wait(container)
        said = engine.logs(container).decode(errors="replace")
    except APIError:
        said = ""
    finally:
        engine.remove_container(container, force=True, v=True)
    if not (found := re.search(r"(?m)^3\.((\d+)\.\d+)\S* (\w+) (?:2\.(\d+)|musl)", said)) or int(found[2]) < 11:
        raise Failure(f"the image {base} has no python3 of 3.11 or later (name another in sandbox.image)")
    glibc = [f"manylinux_2_{minor}" for minor in range(int(found[4] or 0), 16, -1)]
    systems = [*glibc, "manylinux2014"] if glibc else ["musllinux_1_2", "musllinux_1_1"]
    return f"3.{found[1]}", [f"{system}_{found[3]}" for system in systems]


def _fetch_libraries(folder: Path, version: str, platforms: list[str]) -> None:
    pip = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input", "--no-compile", f"--target={folder}"]
    pip += ["--only-binary=:all:", f"--python-version={version}", *(f"--platform={each}" for each in platforms)]
    no_newer = [each.replace("==", "<=") for each in _requirements() if each.partition("=")[0] in _LIBRARIES]
    for wanted in (["--no-deps", *_requirements()], no_newer):  # the image's Python may be too old for the host's
        if not (
            done := subprocess.run([*pip, *wanted], cwd=folder.parent, capture_output=True, check=False)
        ).returncode:
            return
    reason = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
    raise Failure(f"pip could not fetch the libraries for the sandbox's image ({' '.join(reason)})")
