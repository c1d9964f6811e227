"""Starting Chromium."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Error, Playwright

from toolscore import ToolError
from toolscore.common.chromium import find_chromium
from toolscore.common.files import write_atomically
from toolscore.common.workspace import WorkspaceEnv

from .certificates import trust_authorities

VIEWPORT = 1280, 800
_PREFERENCES = {"plugins": {"always_open_pdf_externally": True}}  # so a PDF is saved, and can be read as text


class BrowserProfile:
    """The workspace's Chromium profile and cookies, which keep its logins across restarts."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._cookies_file = Path(env.home, "browser", "cookies.json")
        self._cookies: list[Any] = []
        self._folder: Path | None = None

    async def launch(self, playwright: Playwright) -> BrowserContext:
        given = self._env.chromium
        program = given if given and Path(given).exists() else find_chromium(os.environ.get("PATH", ""))
        if not program:
            raise ToolError("Chromium is not installed. The user can run `toolscore setup`, and launch again.")
        arguments = ["--disable-background-networking", "--disable-gpu", "--disable-quic"]
        if self._env.memory_mb and (proxy := os.environ.get("https_proxy")):
            arguments += [f"--proxy-server={proxy}", "--proxy-bypass-list=sandbox;0.0.0.0"]
        folder = self._folder = self._folder or self._claim()
        for stale in folder.glob("Singleton*"):
            stale.unlink()
        if not (preferences := folder / "Default" / "Preferences").exists():
            write_atomically(preferences, json.dumps(_PREFERENCES).encode())
        trust_authorities(preferences.parent, os.environ)
        try:
            context = await playwright.chromium.launch_persistent_context(
                folder,
                executable_path=program,
                args=arguments,
                viewport={"width": VIEWPORT[0], "height": VIEWPORT[1]},
                timeout=50_000,
            )
        except Error as error:
            output_text = (
                list(dict.fromkeys(re.findall(r"\[err] (.*)", error.message)))[-5:] or error.message.splitlines()[:1]
            )
            raise ToolError(
                "\n".join(["Chromium did not start. Tell the user:", *(each[:300] for each in output_text)])
            ) from None
        with contextlib.suppress(OSError, ValueError):
            self._cookies = json.loads(self._cookies_file.read_bytes())
            await context.clear_cookies()
            for cookie in self._cookies:
                with contextlib.suppress(Error):  # one that has expired must not cost the others
                    await context.add_cookies([cookie])
        return context

    async def save_cookies(self, context: BrowserContext) -> None:
        """Save the cookies. Chromium drops session cookies when it ends, and writes the others only twice a minute."""
        with contextlib.suppress(Error, OSError):
            if (cookies := await context.cookies()) != self._cookies:
                write_atomically(self._cookies_file, json.dumps(cookies).encode(), private=True)
                self._cookies = cookies

    def _claim(self) -> Path:
        """Lock the profile, or use a temporary one if another gateway's Chromium has this workspace open."""
        folder = self._cookies_file.with_name("profile")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            import fcntl

            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except ImportError:
            pass
        except OSError:
            return Path(tempfile.mkdtemp())
        return folder
