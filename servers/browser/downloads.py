"""Saving the browser's downloads."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable
from pathlib import Path

from playwright.async_api import Download, Error

from toolscore.common.tasks import Background
from toolscore.common.text import file_size

WAIT_SECONDS = 10.0


class Downloads:
    """Saves each download in the workspace's `downloads` folder, and announces it in a later result."""

    def __init__(self, root: Path, announce: Callable[[str], None]) -> None:
        self.begun_at = 0.0
        self._root = root
        self._announce = announce
        self._saving = Background()
        self._unawaited: dict[asyncio.Task[None], str] = {}

    def save(self, download: Download) -> None:
        self.begun_at = time.monotonic()
        self._unawaited[self._saving.spawn(self._save(download))] = download.suggested_filename

    async def wait(self) -> None:
        """Wait briefly for the downloads that have begun since the last call."""
        if begun := self._unawaited:
            self._unawaited = {}
            for task in (await asyncio.wait(begun, timeout=WAIT_SECONDS))[1]:
                self._announce(f"Still downloading {begun[task]}. A later result will say when it is saved.")

    async def _save(self, download: Download) -> None:
        try:
            await download.path()
            path = self._free_path(download.suggested_filename)
            await download.save_as(path)
            await download.delete()
            name = path.relative_to(self._root).as_posix()
            self._announce(f"Downloaded {name} ({file_size(path.stat().st_size)}); files_read opens it.")
        except (Error, OSError) as error:
            self._announce(f"The download of {download.suggested_filename} failed: {str(error).splitlines()[0]}")

    def _free_path(self, suggested: str) -> Path:
        name = Path(re.sub(r"[\x00-\x1f/\\]", "_", suggested).lstrip(". ") or "download")
        folder = self._root / "downloads"
        folder.mkdir(exist_ok=True)
        stem = name.stem.encode(errors="replace")[:150].decode(errors="ignore")
        for number in itertools.count(1):
            counter = f"-{number}" if number > 1 else ""
            path = folder / f"{stem}{counter}{name.suffix[:20]}"
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                continue
            break
        return path
