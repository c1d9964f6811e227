"""The cells and outputs of a Jupyter notebook."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from toolscore.common.encodings import decode_text
from toolscore.common.text import printable


def read(file: BinaryIO) -> Iterator[str]:
    def joined(text: Any) -> str:
        return text if isinstance(text, str) else "".join(text)

    for number, cell in enumerate(json.loads(decode_text(file.read()).text)["cells"], 1):
        yield f"## Cell {number} ({cell['cell_type']})"
        yield joined(cell["source"])
        for output in cell.get("outputs") or ():
            data = output.get("data") or {}
            error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else None
            picture = "[picture]" if any(kind.startswith("image/") for kind in data) else None
            yield "### Output"
            yield printable(joined(output.get("text") or error or picture or data.get("text/plain") or ""))
