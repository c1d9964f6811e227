"""How many bytes a model must read: our browser beside @playwright/mcp, and our files beside server-filesystem."""

import argparse
import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.isolation import isolate
from benchmarks.load import WrongAnswer
from tests.support import externals, shop, web
from tests.support.site import Site
from tests.support.wire import StdioWire, text_of

LONG_PAGES = ("library/stdtypes.html", "tutorial/classes.html")  # a reference, and mostly prose


class Reader:
    """Counts all that a server hands over, in its results and in the snapshot files that they name."""

    def __init__(self, wire, folder: Path) -> None:
        self.bytes = 0
        self._wire, self._folder = wire, folder

    def __call__(self, tool: str, **arguments) -> str:
        said = text_of(result := self._wire.call(tool, **arguments))
        if result.get("isError"):
            raise WrongAnswer(f"{tool} gave {said}")
        said += "".join((self._folder / name).read_text() for name in re.findall(r"\[Snapshot]\((.+?)\)", said))
        self.bytes += len(said.encode())
        return said


def expect(wanted: str, said: str) -> None:
    if wanted not in said:
        raise WrongAnswer(f"{wanted!r} is not in {said[-2000:]}")


def ref(shown: str, label: str) -> str:
    return re.search(rf"{label}[^\n]*?\[(?:ref=)?((?:f\d+)?e\d+)]", shown)[1]


def our_task(call: Reader, url: str) -> None:
    login = call("browser_navigate", url=f"{url}/login")
    call("browser_type", ref=ref(login, 'textbox "User'), text="ada")
    account = call("browser_type", ref=ref(login, 'textbox "Password'), text="lovelace", submit=True)
    call("browser_select", ref=ref(account, "combobox"), values=["lamp"])
    call("browser_type", ref=ref(account, "textbox"), text="3")
    call("browser_click", ref=ref(account, 'button "Order'))
    expect("Ordered 3 of lamp", ordered := call("browser_dialog", accept=True))
    expect("invoice.csv", call("browser_click", ref=ref(ordered, 'link "Invoice')))


def their_task(call: Reader, url: str) -> None:
    def showing(wanted: str, said: str) -> str:
        return said if wanted in said else call("browser_snapshot")  # only where the result alone would not do

    login = call("browser_navigate", url=f"{url}/login")
    call("browser_type", target=ref(login, 'textbox "User'), text="ada")
    account = showing(
        "combobox", call("browser_type", target=ref(login, 'textbox "Password'), text="lovelace", submit=True)
    )
    call("browser_select_option", target=ref(account, "combobox"), values=["lamp"])
    call("browser_type", target=ref(account, "textbox"), text="3")
    call("browser_click", target=ref(account, 'button "Order'))
    expect("Ordered 3 of lamp", ordered := showing("Invoice", call("browser_handle_dialog", accept=True)))
    expect("invoice.csv", call("browser_click", target=ref(ordered, 'link "Invoice')))


def our_reading(call: Reader, url: str) -> None:
    """All of it, to the last part."""
    call("browser_navigate", url=url)
    said = call("browser_read")
    while more := re.search(r"go on with offset=(\d+)]$", said):
        said = call("browser_read", offset=int(more[1]))


def their_reading(call: Reader, url: str) -> None:
    expect("heading", call("browser_navigate", url=url))


def definition_bytes(wire, prefix: str = "") -> int:
    tools = [each for name, each in wire.tools().items() if name.startswith(prefix)]
    kept = [{key: each.get(key) for key in ("name", "description", "inputSchema")} for each in tools]
    return len(json.dumps(kept, separators=(",", ":"), ensure_ascii=False).encode())


def compare(site: Site, playwright: list[str], filesystem: list[str], manual: Path) -> dict[str, dict[str, float]]:
    server = web.serve(site, {**shop.PAGES, **{f"/{name}": (manual / name).read_bytes() for name in LONG_PAGES}})
    builtins = {name: {"builtin": name} for name in ("browser", "files")}
    site.manifest(builtins, sandbox={"network": "allowlist", "allowHosts": [server.place]})
    ours = site.launch().connect()
    theirs, files = (
        site.keep(StdioWire(each, "handshake", site.env, site.folder)).open() for each in (playwright, filesystem)
    )
    sizes = {
        "browser definitions": (definition_bytes(ours, "browser_"), definition_bytes(theirs)),
        "files definitions": (definition_bytes(ours, "files_"), definition_bytes(files)),
    }
    trials = {"task": (our_task, their_task, server.url)}
    trials |= {name: (our_reading, their_reading, f"{server.url}/{name}") for name in LONG_PAGES}
    for name, (our_way, their_way, url) in trials.items():
        readers = Reader(ours, site.folder), Reader(theirs, site.folder)
        our_way(readers[0], url)
        their_way(readers[1], url)
        sizes[name] = readers[0].bytes, readers[1].bytes
    return {
        name: {"ours": each[0], "theirs": each[1], "ratio": round(each[0] / each[1], 3)} for name, each in sizes.items()
    }


def main() -> None:
    argparse.ArgumentParser(prog="scripts/benchmark browser", description=__doc__).parse_args()
    flags = ["--headless", "--isolated", "--no-sandbox", "--executable-path", externals.chromium()]
    playwright = [*externals.node_program("playwright-mcp", "node-peers"), *flags]
    filesystem, manual = [*externals.node_program("mcp-server-filesystem"), "."], externals.python_manual()
    if not isolate():
        sys.exit("This needs a network namespace, to keep the peer's Chromium from calling out.")
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Site(Path(scratch))) as site:
        print(json.dumps(compare(site, playwright, filesystem, manual), indent=2))


if __name__ == "__main__":
    main()
