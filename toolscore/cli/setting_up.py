"""`setup`."""

import os
import shlex
import shutil
import subprocess
import sys
from typing import Annotated

import typer

from toolscore.cli.options import Backend, Manifests, agreed, sources_of
from toolscore.cli.output import say
from toolscore.kit.errors import Failure
from toolscore.store.home import Home

_INSTALLERS = {
    "apt-get": [["update", "-qq"], ["install", "-y", "-qq", "bubblewrap"]],
    "dnf": [["install", "-y", "bubblewrap"]],
    "zypper": [["--non-interactive", "install", "bubblewrap"]],
    "pacman": [["-S", "--noconfirm", "bubblewrap"]],
    "apk": [["add", "bubblewrap"]],
}


def setup(
    manifests: Manifests = None,
    sandbox: Backend = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
) -> None:
    """Install or build what the sandbox needs. On a terminal it asks first."""
    from toolscore.manifest.loading import load
    from toolscore.sandbox.backends import candidates, explain_lack, open_backend
    from toolscore.sandbox.plan import NotBuilt, NotInstalled
    from toolscore.sandbox.process import Reaper

    home = Home.locate()
    manifest = load(sources_of(manifests, home), home.path, lambda _: "", lenient=True)  # launch reports its mistakes
    settings, search_path = manifest.sandbox, manifest.exposure.search_path(os.environ.get("PATH", os.defpath))
    causes: dict[str, Failure] = {}
    for name in candidates(sandbox or settings.backend):
        try:
            try:
                backend = open_backend(name, settings.image, Reaper(), search_path)
            except (NotInstalled, NotBuilt) as lack:
                if isinstance(lack, NotInstalled):
                    _install_bubblewrap(search_path, yes)
                else:
                    _build_image(settings.image, yes)
                backend = open_backend(name, settings.image, Reaper(), search_path)
        except Failure as cause:
            causes[name] = cause
        else:
            say(
                f"The sandbox is ready: {backend.name}." if backend.confines else "No sandbox is wanted: nothing to do."
            )
            return
    raise explain_lack(causes)


def _install_bubblewrap(search_path: str, yes: bool) -> None:
    from toolscore.sandbox.plan import NotInstalled

    found = {name: path for name in (*_INSTALLERS, "sudo") if (path := shutil.which(name, path=search_path))}
    if not (installer := next((name for name in _INSTALLERS if name in found), None)):
        raise NotInstalled("bubblewrap is not installed, and no known package manager is here")
    as_root = [] if os.geteuid() == 0 else [found.get("sudo", "sudo"), *([] if sys.stdin.isatty() else ["-n"])]
    commands = [[*as_root, found[installer], *arguments] for arguments in _INSTALLERS[installer]]
    if sys.stdin.isatty() and not (yes or agreed(f"Install bubblewrap, with `{shlex.join(commands[-1])}`?")):
        raise NotInstalled("bubblewrap is not installed")
    say("Installing bubblewrap ...")
    try:
        # Only the last counts: a stale list of packages may do.
        statuses = [subprocess.run(each, stdin=subprocess.DEVNULL, check=False).returncode for each in commands]
    except OSError:
        statuses = [1]
    if statuses[-1]:
        raise NotInstalled(f"bubblewrap could not be installed (`{shlex.join(commands[-1])}` failed)")


def _build_image(base: str, yes: bool) -> None:
    from toolscore.sandbox import containers, image
    from toolscore.sandbox.plan import NotBuilt

    if sys.stdin.isatty() and not (yes or agreed(f"Build the sandbox's Docker image, from {base}?")):
        raise NotBuilt("the sandbox's Docker image is not built yet")
    say(f"Building the sandbox's image from {base}, which takes a minute or two ...")
    with containers.connect() as engine:
        image.build(engine, base)
