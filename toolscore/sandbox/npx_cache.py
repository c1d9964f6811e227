"""Recovering from an `npx` that was stopped while it was installing.

npx installs each package in a folder of its cache. It takes a half-written folder for a finished one, and then fails
at every start. This runs wherever npx does: in the gateway, or in a sandbox's supervisor.
"""

import contextlib
import hashlib
import itertools
import os
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from toolscore.common.paths import remove_tree
from toolscore.common.threads import in_thread
from toolscore.sandbox.storage import locks

_OPTIONS_WITH_VALUE = ("--registry", "--cache", "--node-options", "--loglevel", "--userconfig", "--prefix", "-c")
_MOVED_ASIDE = ".*-????????"  # where npm keeps a package's old version during an upgrade
_NPM_LOCK = "concurrency.lock"  # npm 11 touches it each second, and waits a minute for one that was left behind
_STALE_SECONDS = 2.5


@contextlib.asynccontextmanager
async def using_npx_cache(command: Sequence[str], environment: Mapping[str, str]) -> AsyncIterator[None]:
    """Run the command in this block. If it is npx, and its earlier install was cut short, that is removed first.

    The folder is locked meanwhile, so that another server's start leaves an install in progress alone.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32" and (folder := _install_folder(command, environment)):
            import fcntl

            with contextlib.suppress(OSError):  # npx itself reports a cache that it cannot use
                await in_thread(_clean_up, folder)
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                await in_thread(fcntl.flock, descriptor, fcntl.LOCK_SH)
        yield


def _install_folder(command: Sequence[str], environment: Mapping[str, str]) -> Path | None:
    """Where npm 7 and later install what this command asks npx for. npx may follow a wrapper, such as `sh -c`."""
    words = [word for each in command for word in each.split()]
    from_npx = list(itertools.dropwhile(lambda word: Path(word).name not in ("npx", "npx-cli.js"), words))
    if not (packages := _packages_in(from_npx[1:])):
        return None
    chosen = next((value for name, value in environment.items() if name.lower() == "npm_config_cache"), None)
    cache = Path(chosen) if chosen else Path(environment.get("HOME", ""), ".npm")
    digest = hashlib.sha512("\n".join(sorted(packages)).encode(errors="replace")).hexdigest()
    return cache / "_npx" / digest[:16] if cache.is_absolute() else None


def _packages_in(arguments: list[str]) -> list[str]:
    packages = []
    words = iter(arguments)
    for word in words:
        option, _, value = word.partition("=")
        if option in ("-p", "--package"):
            packages.append(value or next(words, ""))
        elif word in _OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return packages or [word]
    return packages


def _clean_up(folder: Path) -> None:
    """What npm has downloaded is kept elsewhere, so the next install gets further."""
    folder.mkdir(parents=True, exist_ok=True)
    with locks.try_exclusive_lock(folder) as is_unused:
        if not is_unused or folder.is_symlink() or _is_kept_fresh(folder / _NPM_LOCK):
            return
        for entry in list(folder.glob(_NPM_LOCK) if _is_finished(folder) else folder.iterdir()):
            if entry.is_dir() and not entry.is_symlink():
                remove_tree(entry)
            else:
                entry.unlink()


def _is_kept_fresh(lock: Path) -> bool:
    """Whether an npx that ToolScore did not start, such as the user's own, is at work in the folder."""
    try:
        touched = lock.stat().st_mtime
        time.sleep(min(max(touched + _STALE_SECONDS - time.time(), 0), _STALE_SECONDS))
        return lock.stat().st_mtime != touched
    except FileNotFoundError:
        return False


def _is_finished(folder: Path) -> bool:
    """npm writes package.json last, after it has unpacked everything and run the install scripts."""
    modules = folder / "node_modules"
    is_being_upgraded = any(modules.glob(_MOVED_ASIDE)) or any(modules.glob(f"@*/{_MOVED_ASIDE}"))
    return os.path.isfile(folder / "package.json") and not is_being_upgraded  # noqa: PTH113
