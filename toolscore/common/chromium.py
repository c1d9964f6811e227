"""Finding a Chromium that can run in a sandbox."""

import os
import shutil
from pathlib import Path

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


def find_chromium(search_path: str) -> str | None:
    """The path of the system's Chromium, or else of the newest one that Playwright has downloaded."""
    for name in _NAMES:
        if (found := shutil.which(name, path=search_path)) and not _is_snap(Path(found)):
            return os.path.realpath(found)
    caches = [os.environ.get("PLAYWRIGHT_BROWSERS_PATH"), "~/.cache/ms-playwright", "~/Library/Caches/ms-playwright"]
    caches.append("~/AppData/Local/ms-playwright")
    programs = ("chrome-linux*/chrome", "chrome-mac*/*.app/Contents/MacOS/*", "chrome-win*/chrome.exe")
    patterns = [f"chromium-*/{each}" for each in programs]
    downloaded = [
        path for each in caches if each for pattern in patterns for path in Path(each).expanduser().glob(pattern)
    ]
    return str(max(downloaded)) if downloaded else None


def _is_snap(program: Path) -> bool:
    """Ubuntu's Chromium is a snap, and a snap cannot start inside another sandbox."""
    with program.open("rb") as file:
        return program.resolve().name == "snap" or b"/snap/bin/" in file.read(4096)
