"""Collecting one cell's outputs from the kernel's messages."""

import asyncio
import base64
import contextlib
import re
import time
from collections import deque
from pathlib import Path
from typing import Any

from toolscore import Image, ToolError

from .._shared.images import fit_image
from .._shared.output import OutputCapture, new_output_file

MAX_IMAGES = 6  # in one result; earlier ones go to files
SETTLE_SECONDS = 2.0
_BARE_REPR = re.compile(r"<[\w.]+( object)?( at 0x[0-9a-f]+)?>")


class Cell:
    """One run of code, and its output. It is created early, to hold what earlier cells' threads print."""

    def __init__(self, root: Path, number: int) -> None:
        self.number = number
        self.code = ""
        self.request: str | None = None
        self.began = 0.0
        self.output = OutputCapture(root, f"cell-{number}")
        self.images: deque[Image] = deque(maxlen=50)
        self.notes: list[str] = []
        self.has_failed = self.was_reported = False
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._root = root
        self._unshown: deque[Image] = deque()
        self._awaited = {"execute_reply", "idle"}
        self._settling: asyncio.TimerHandle | None = None

    def begin(self, code: str, request: str) -> None:
        self.code = code
        self.request = request
        self.began = time.monotonic()

    def end(self) -> None:
        if self._settling:
            self._settling.cancel()
        if not self.ended.done():
            self.ended.set_result(None)

    def take_images(self) -> list[Image]:
        images = list(self._unshown)
        self._unshown.clear()
        return images

    def on_message(self, kind: str, parent: str | None, content: dict[str, Any]) -> None:
        if kind == "stream":
            self.output.add(content["text"])
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self._display(content["data"])
        elif kind == "error":
            lines = [each for each in content["traceback"] if each.strip("-\x1b[0139m;")]
            self._add_block("\n".join(lines) or f"{content['ename']}: {content['evalue']}")
            if content["ename"] == "StdinNotImplementedError":
                self._add_block("Nobody can type here. Put the value in the code.")
            elif content["ename"] == "ModuleNotFoundError":
                self._add_block("The install tool adds packages.")
        elif parent == self.request and (event := content.get("execution_state", kind)) in self._awaited:
            self.has_failed = self.has_failed or content.get("status", "ok") != "ok"
            self._awaited.remove(event)
            if not self._awaited:
                self.end()
            else:  # an interrupt or a flood can cost us the other one
                self._settling = asyncio.get_running_loop().call_later(SETTLE_SECONDS, self.end)

    def _display(self, data: dict[str, Any]) -> None:
        text = str(data.get("text/plain", ""))
        if encoded := data.get("image/png") or data.get("image/jpeg") or data.get("image/gif"):
            self._add_image(encoded)
        elif "text/markdown" in data:
            self._add_block(str(data["text/markdown"]))
        elif text and not _BARE_REPR.fullmatch(text):
            self._add_block(text)
        elif "text/html" in data:
            from .._shared.documents import html_as_markdown

            self._add_block(html_as_markdown(str(data["text/html"])))
        elif "image/svg+xml" in data:
            self._save_image(str(data["image/svg+xml"]).encode(errors="replace"), ".svg")
        elif other := next((value for name, value in data.items() if name != "text/plain"), text):
            self._add_block(str(other))

    def _add_image(self, encoded: str) -> None:
        try:
            image, _ = fit_image(base64.b64decode(encoded))
        except (ToolError, ValueError) as error:
            self._add_block(f"[{error}]")
            return
        self.images.append(image)
        self._unshown.append(image)
        if len(self._unshown) > MAX_IMAGES:
            earlier = self._unshown.popleft()
            self._save_image(earlier.data, f".{earlier.mime_type.partition('/')[2]}")

    def _save_image(self, data: bytes, suffix: str) -> None:
        with contextlib.suppress(OSError):
            path = new_output_file(self._root, f"cell-{self.number}", suffix)
            path.write_bytes(data)
            self._add_block(f"[A picture is not shown here. It is in {path.relative_to(self._root).as_posix()}]")

    def _add_block(self, text: str) -> None:
        self.output.add(("" if self.output.is_at_line_start else "\n") + text.rstrip("\n") + "\n")
