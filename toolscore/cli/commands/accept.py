"""`accept`."""

import contextlib
import difflib
import sys
from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.options import Manifests, refuse_if_remote, sources_of
from toolscore.cli.output import say
from toolscore.cli.prompts import confirm
from toolscore.common.encodings import decode_text
from toolscore.common.errors import Failure, UsageError
from toolscore.manifest.errors import NotAccepted
from toolscore.manifest.sources import absolute
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home


def accept(
    path: Annotated[
        Path | None,
        typer.Argument(
            help="A file; or a folder that agents no longer use, to trust all in it. Default: the manifest."
        ),
    ] = None,
    manifests: Manifests = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
) -> None:
    """Review and accept a changed manifest in a folder that agents can write to."""
    from toolscore.manifest.loader import load
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    home = Home.locate()
    exposure = WritablePathTrust(home.path)
    if path and path.is_dir():
        _release(path.resolve(), home, exposure, yes)
        return
    if path:
        with contextlib.suppress(NotAccepted):
            exposure.read_text(absolute(path))
    else:
        sources = sources_of(manifests, home)
        manifest = load(sources, SERVER_SCHEMA, home.path, lambda _: "", lenient=True)
        with contextlib.suppress(UsageError):
            manifest.read_lock(sources.lock_path)
        exposure = manifest.trust
    for waiting, content in exposure.unaccepted.items():
        say(_changes(waiting, content, exposure))
        _confirm(f"Accept {waiting}?", yes)
        exposure.accept(waiting, content, keep_copy=waiting.suffix != "" and ".env" not in waiting.name)
        say(f"Accepted {waiting}.")
    if not exposure.unaccepted:
        say("Nothing is waiting to be accepted.")


def _changes(path: Path, content: bytes | None, exposure: WritablePathTrust) -> str:
    def lines(data: bytes) -> list[str]:
        return decode_text(data, errors="backslashreplace").text.splitlines()

    if content is None:
        return f"{path} has been deleted."
    earlier = copy.read_bytes() if (copy := exposure.copy_of(path)).exists() else b""
    name = f"{path}, a link to {path.resolve()}" if path.is_symlink() else str(path)
    diff = difflib.unified_diff(lines(earlier), lines(content), "as accepted", name, lineterm="")
    return "\n".join(diff) or f"{name}: only its encoding or line ends have changed."


def _release(folder: Path, home: Home, exposure: WritablePathTrust, yes: bool) -> None:
    from toolscore.client.discovery import running_gateways

    if folder not in exposure.recorded:
        known = ", ".join(map(str, exposure.recorded)) or "none"
        raise Failure(f"{folder} is not a folder that agents were given. Those that were: {known}.")
    if any(str(folder) in each.flags for each in running_gateways(home)):
        raise Failure(f"A gateway still has {folder} as its workspace. Stop it first.")
    _confirm(f"Trust all that is in {folder}, so that its manifests and Python files run on this machine?", yes)
    exposure.release(folder)
    say(f"{folder} is yours alone again, until it is next given to agents.")


def _confirm(question: str, yes: bool) -> None:
    if not (yes or sys.stdin.isatty()):
        raise Failure("Nothing was accepted: there is no terminal to ask on. If you mean it, add --yes.")
    if not (yes or confirm(question, default=False)):
        raise Failure("Nothing was accepted.")
