"""The cells that a workspace has run, kept across restarts, and the notebook that they make."""

import base64
import contextlib
import json
from pathlib import Path
from typing import Any, BinaryIO

from .cell import Cell

RESTART = "*The kernel was restarted here.*"
_METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


class CellHistory:
    """A log of the cells that were run, with one notebook cell as JSON on each line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._path.exists() and self._path.stat().st_size)

    def add(self, cell: Cell) -> None:
        text = cell.output.everything()
        outputs: list[dict[str, Any]] = [{"output_type": "stream", "name": "stdout", "text": text}] if text else []
        outputs += [
            {
                "output_type": "display_data",
                "metadata": {},
                "data": {each.mime_type: base64.b64encode(each.data).decode()},
            }
            for each in cell.images
        ]
        metadata = {"tags": ["raises-exception"]} if cell.has_failed else {}  # so that "Run All" gets past it
        self._append(
            cell_type="code", source=cell.code, outputs=outputs, execution_count=cell.number, metadata=metadata
        )

    def add_note(self, text: str) -> None:
        self._append(cell_type="markdown", source=text, metadata={})

    def add_command(self, source: str) -> None:
        self._append(cell_type="code", source=source, outputs=[], execution_count=None, metadata={})

    def notebook(self) -> dict[str, Any]:
        cells: list[dict[str, Any]] = []
        for line in [] if self.is_empty else self._path.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # cut short by a kill
                cells.append({"id": f"cell-{len(cells) + 1}", **json.loads(line)})
        return {"nbformat": 4, "nbformat_minor": 5, "metadata": _METADATA, "cells": cells}

    def _append(self, **cell: object) -> None:
        with contextlib.suppress(OSError):  # a full disk should not also cost the result
            if self._file is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._path.open("ab", buffering=0)
            self._file.write(b"\n" + json.dumps(cell).encode())
