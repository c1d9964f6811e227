"""`setup`."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.options import Manifests, SandboxChoice, refuse_if_remote, sources_of
from toolscore.cli.output import say
from toolscore.cli.prompts import confirm
from toolscore.common.errors import Failure
from toolscore.store.home import Home

_INSTALLERS = {
    "apt-get": [["update", "-qq"], ["install", "-y", "-qq", "--no-install-recommends"]],
    "dnf": [["install", "-y"]],
    "zypper": [["--non-interactive", "install"]],
    "pacman": [["-S", "--noconfirm"]],
    "apk": [["add"]],
}


def setup(
    manifests: Manifests = None,
    sandbox: SandboxChoice = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
) -> None:
    """Install or build what the manifest's built-ins need. On a terminal it asks first."""
    from toolscore.manifest.loader import load
    from toolscore.manifest.schema.sandbox import IMAGE_BACKENDS
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    home = Home.locate()
    manifest = load(
        sources_of(manifests, home), SERVER_SCHEMA, home.path, lambda _: "-", lenient=True
    )  # launch reports its mistakes
    settings, search_path = manifest.sandbox, manifest.trust.search_path(os.environ.get("PATH", os.defpath))
    failures, backend = [], None
    try:
        backend = _set_up_sandbox(sandbox or settings.backend, settings.image, home, search_path, yes)
    except Failure as failure:
        failures.append(str(failure))
    parts = {
        partial(_set_up_chromium, search_path, yes): "browser" in manifest.builtins
        and backend not in (None, *IMAGE_BACKENDS),
        partial(_set_up_model, yes): bool(manifest.builtins & {"files", "search", "memory", "registry"}),
    }
    for part in filter(parts.get, parts):
        try:
            part()
        except Failure as failure:
            failures.append(str(failure))
    if failures:
        raise Failure("\n".join(failures))


def _set_up_sandbox(choice: str, image: str, home: Home, search_path: str, yes: bool) -> str:
    from toolscore.process.reaper import Reaper
    from toolscore.sandbox.backends.base import BubblewrapNotInstalled, ImageNotBuilt
    from toolscore.sandbox.backends.selector import candidates, explain_unavailable, open_backend
    from toolscore.sandbox.spec import SandboxSpec

    plan = SandboxSpec(choice, image)
    causes: dict[str, Failure] = {}
    for name in candidates(choice):
        try:
            try:
                backend = open_backend(name, plan, home, Reaper(), search_path)
            except (BubblewrapNotInstalled, ImageNotBuilt) as lack:
                if isinstance(lack, ImageNotBuilt):
                    _build_image(image, yes)
                elif reason := _install("bubblewrap", ["bubblewrap"], search_path, yes):
                    raise BubblewrapNotInstalled(reason) from None
                backend = open_backend(name, plan, home, Reaper(), search_path)
        except Failure as cause:
            causes[name] = cause
        else:
            say(f"The sandbox is ready: {name}." if backend.confines else "No sandbox is wanted: nothing to do.")
            return name
    raise explain_unavailable(causes)


def _set_up_chromium(search_path: str, yes: bool) -> None:
    from toolscore.common.chromium import find_chromium

    is_debian = Path("/etc/debian_version").exists() and "Ubuntu" not in Path("/etc/os-release").read_text()
    reason = None
    if not find_chromium(search_path) and (
        is_debian or not shutil.which("apt-get", path=search_path)
    ):  # Ubuntu's is a snap
        reason = _install(
            "Chromium", ["chromium", *(["fonts-dejavu-core", "libatomic1"] if is_debian else [])], search_path, yes
        )
    if not find_chromium(search_path) and reason != "Chromium is not installed":
        download = [sys.executable, "-P", "-m", "playwright", "install", "--with-deps", "--no-shell", "chromium"]
        if _may(f"Download Playwright's Chromium, with `{shlex.join(download)}`?", yes):
            subprocess.run(download, stdin=subprocess.DEVNULL, check=False)
    if not (found := find_chromium(search_path)):
        raise Failure(f"The browser will not start: {reason or 'there is no Chromium'}. Install it or Google Chrome.")
    say(f"The browser is ready: {found}.")


def _set_up_model(yes: bool) -> None:
    from toolscore.common.ranking import model_files

    try:
        if model_files.missing_files(folder := model_files.model_folder()):
            if not _may(f"Download the embedding model {model_files.REPOSITORY} (23 MB) to {folder}?", yes):
                raise Failure("the embedding model is not installed")
            model_files.download(folder)
    except (Failure, OSError) as failure:
        raise Failure(f"Searches will rank by words alone: {failure}. Run `toolscore setup` to try again.") from None
    say("The embedding model is ready.")


def _may(question: str, yes: bool) -> bool:
    return yes or not sys.stdin.isatty() or confirm(question)


def _install(title: str, packages: list[str], search_path: str, yes: bool) -> str | None:
    """With the system's package manager. Returns why not, if not."""
    found = {name: path for name in (*_INSTALLERS, "sudo") if (path := shutil.which(name, path=search_path))}
    if not (installer := next((name for name in _INSTALLERS if name in found), None)):
        return f"{title} is not installed, and no known package manager is here"
    as_root = [] if os.geteuid() == 0 else [found.get("sudo", "sudo"), *([] if sys.stdin.isatty() else ["-n"])]
    *first, last = [[*as_root, found[installer], *arguments] for arguments in _INSTALLERS[installer]]
    if not _may(f"Install {title}, with `{shlex.join(last := [*last, *packages])}`?", yes):
        return f"{title} is not installed"
    say(f"Installing {title} ...")
    with contextlib.suppress(OSError):
        for command in first:  # a stale list of packages may do
            subprocess.run(command, stdin=subprocess.DEVNULL, check=False)
        if subprocess.run(last, stdin=subprocess.DEVNULL, check=False).returncode == 0:
            return None
    return f"{title} could not be installed (`{shlex.join(last)}` failed)"


def _build_image(base: str, yes: bool) -> None:
    from toolscore.sandbox.backends.base import ImageNotBuilt
    from toolscore.sandbox.backends.docker import containers, image

    if not _may(f"Build the sandbox's Docker image, from {base}?", yes):
        raise ImageNotBuilt("the sandbox's Docker image is not built yet")
    say(f"Building the sandbox's image from {base}, which takes a few minutes ...")
    with containers.connect() as engine:
        image.build(engine, base)
