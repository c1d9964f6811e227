"""What `files_read` loses from a folder of documents, compared with what LibreOffice and poppler draw.

It needs `soffice`, `pdftotext` and `pdfimages` on the PATH. LibreOffice turns each office document into a PDF, and
poppler gives the PDF's words. Numbers are listed apart from other words, because a rendering has many that are not
in the document, such as page numbers and the scale of a chart's axis.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import unicodedata
from pathlib import Path

from servers._shared.documents import is_document
from toolscore import Gateway

RENDER_SECONDS = 30
MORE_LINES = re.compile(r"\[There is more: go on with offset=(\d+)")
MORE_COLUMNS = re.compile(r" \[cut at [\d,]+ of [\d,]+ characters: offset=(\d+), limit=1, column=(\d+)]$")
MENTIONS_A_PICTURE = re.compile(r"\[[^]]*(picture|left out|no text|chart)")


def render(document: Path, folder: Path) -> Path | None:
    """The document as a PDF, which is kept in `folder` for the next run. None if LibreOffice cannot open it."""
    if document.suffix.lower() == ".pdf":
        return document
    pdf = folder / document.name / f"{document.stem}.pdf"
    if not pdf.exists():
        profile = f"-env:UserInstallation={(folder / 'profile').resolve().as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", "pdf", "--outdir", pdf.parent, document]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, start_new_session=True, **quiet) as process:
            try:
                process.wait(RENDER_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # soffice is a script that starts the real program.
    return pdf if pdf.exists() else None


def output_of(*command) -> str:
    return subprocess.run(command, capture_output=True, timeout=120, check=False).stdout.decode(errors="replace")


def words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKC", text).casefold())


def lost_words(drawn: str, read: str) -> list[str]:
    """A rendering breaks and joins words at the edges of lines and cells, so letters may match across spaces."""
    found = words(read)
    whole, joined = set(found), "".join(found)
    missing = (word for word in dict.fromkeys(words(drawn)) if word not in whole)
    return [word for word in missing if word.isdigit() or word not in joined]


async def call(gateway: Gateway, tool: str, **arguments) -> str:
    result = await gateway.call(tool, arguments)
    text = result["content"][0]["text"]
    if result.get("isError"):
        raise ValueError(text)
    return text


async def read_whole(gateway: Gateway, path: str) -> str:
    """Follow each of the tool's notes on how to go on, and drop its line numbers."""
    lines, offset = [], 1
    while offset:
        page = await call(gateway, "files_read", path=path, offset=offset)
        for line in page.split("\n"):
            while cut := MORE_COLUMNS.search(line):
                rest = await call(gateway, "files_read", path=path, offset=int(cut[1]), limit=1, column=int(cut[2]))
                line = line[: cut.start()] + rest.split("\n")[0].partition("\t")[2]
            if not MORE_LINES.match(line):
                lines.append(re.sub(r"^\d+\t", "", line))
        offset = int(more[1]) if (more := MORE_LINES.search(page)) else 0
    return "\n".join(lines)


async def compare(gateway: Gateway, document: Path, renderings: Path) -> tuple[str, str]:
    """The verdict on one document, and its details."""
    try:
        read = await read_whole(gateway, f"documents/{document.name}")
    except ValueError as error:
        return "refused", str(error)
    if not (pdf := render(document, renderings)):
        return "not rendered", ""
    drawn = output_of("pdftotext", pdf, "-")
    if re.match(r"\.(xl|ods)", document.suffix):
        drawn = re.sub(r"\bPage \d+", "", drawn)  # LibreOffice's default footer
    lost = lost_words(drawn, read)
    has_pictures = len(output_of("pdfimages", "-list", pdf).splitlines()) > 2
    if has_pictures and not MENTIONS_A_PICTURE.search(read):
        lost.insert(0, "(a picture)")
    if not lost:
        return "whole", ""
    lost.sort(key=str.isdigit)
    return "lost numbers" if lost[0].isdigit() else "lost words", f"{len(lost)}: {' '.join(lost[:30])}"


async def measure(folder: Path, renderings: Path, scratch: Path) -> dict[str, int]:
    os.environ["TOOLSCORE_HOME"] = str(scratch)
    manifest = scratch / "mcp_servers.json"
    manifest.write_text(json.dumps({"mcpServers": {"files": {"builtin": "files"}}}))
    counts: dict[str, int] = {}
    async with Gateway(manifest) as gateway:
        await call(gateway, "files_write", path="documents/.marker", content="")
        inside = next(scratch.rglob("documents/.marker")).parent
        for document in sorted(each for each in folder.iterdir() if is_document(each.suffix)):
            shutil.copy(document, inside)
            verdict, details = await compare(gateway, document, renderings)
            counts[verdict] = counts.get(verdict, 0) + 1
            if verdict != "whole":
                print(f"{document.name}: {verdict} {details}", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of documents")
    parser.add_argument("--renderings", type=Path, help="a folder that keeps LibreOffice's PDFs between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        renderings = options.renderings or Path(scratch) / "renderings"
        print(json.dumps(asyncio.run(measure(options.folder, renderings, Path(scratch)))))


if __name__ == "__main__":
    main()
