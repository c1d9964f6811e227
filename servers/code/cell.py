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
_BARE_REPR = re.compile(r"<[\w.]+( object)?( at 0x[0-9a-f]+)?>")


class Cell:
    """One run of code, and its output. It is created early, to hold what earlier cells' threads print."""

    def __init__(self, root: Path, number: int) -> None:
        self.number = number
        self.code = ""
        self.is_open = False  # it has begun, and its last output has not been collected
        self.began = 0.0
        self.output = OutputCapture(root, f"cell-{number}")
        self.images: deque[Image] = deque(maxlen=50)
        self.notes: list[str] = []
        self.has_failed = self.was_reported = False
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._root = root
        self._unshown: deque[Image] = deque()

    def begin(self, code: str) -> None:
        self.code = code
        self.is_open = True
        self.began = time.monotonic()

    def end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def take_images(self) -> list[Image]:
        images = list(self._unshown)
        self._unshown.clear()
        return images

    def on_message(self, message: dict[str, Any]) -> None:
        if message["kind"] == "display":
            self._display(message["data"])
        elif message["kind"] == "error":
            lines = [each for each in message["traceback"] if each.strip("-\x1b[0139m;")]
            self._add_block("\n".join(lines) or message["name"])
            if message["name"] == "StdinNotImplementedError":
                self._add_block("Nobody can type here. Put the value in the code.")
            elif message["name"] == "ModuleNotFoundError":
                self._add_block("The install tool adds packages.")
        elif message["kind"] == "done":
            self.has_failed = self.has_failed or message["has_failed"]
            self.end()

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
