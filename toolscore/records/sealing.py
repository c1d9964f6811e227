"""Making records fit to store. All but the weighing runs in a thread, off the call path."""

import hashlib
import re
import zlib
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from toolscore.kit.scrubbing import Scrubber, encoded
from toolscore.kit.text import printable, shorten
from toolscore.protocol.messages import JsonObject, texts_of
from toolscore.registry.shelf import Table
from toolscore.store.record import NOT_FAILED, Record

ROW_BYTES = 300  # about what a call takes in the store beside its payloads, indexes included
LONGEST_ERROR = 300
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(:|$)")


class Listed(msgspec.Struct, rename="camel", omit_defaults=True):
    name: str  # on /mcp
    server: str
    definition: JsonObject  # as /mcp/<server> lists it
    is_registry: bool = False


class Toolset(msgspec.Struct):
    tools: list[Listed] = []
    instructions: dict[str, str] = {}  # by server


class Sealer:
    def __init__(self, scrubber: Scrubber, *, keeps_payloads: bool) -> None:
        self.scrubber = scrubber
        self.keeps_payloads = keeps_payloads
        self._described: WeakKeyDictionary[Table, tuple[str, bytes]] = WeakKeyDictionary()

    def weigh(self, record: Record) -> int:
        """About how many bytes it will store. The arguments stay encoded, so that this is done once."""
        if not self.keeps_payloads:
            return 0
        size = 0
        with suppress(RecursionError):  # the thread's stack has more room
            record.arguments = encoded(record.arguments)
            size += len(record.arguments)
            for value in (record.whole or record.result or {}).values():
                size += len(value if isinstance(value, msgspec.Raw) else encoded(value))
        return size

    def seal(self, record: Record, toolsets: dict[str, bytes]) -> None:
        digest, toolsets[digest] = self._described.get(record.toolset) or self._describe(record.toolset)
        record.toolset, size = digest, ROW_BYTES
        if record.server is None:  # a name that the caller made up
            record.tool = shorten(printable(self.scrubber.text(record.tool)), 200)
        if self.keeps_payloads:
            if record.outcome not in NOT_FAILED and record.result is not None:
                said = record.error or (
                    record.result["message"] if record.raised else "\n".join(texts_of(record.result))
                )
                record.error = _gist(self.scrubber.text(said))
            scrubbed = self.scrubber.json
            record.arguments = scrubbed(record.arguments)
            record.result = None if record.result is None else scrubbed(record.result)
            record.whole = None if record.whole is None else scrubbed(record.whole)
            size += len(record.arguments) + len(record.result or b"") + len(record.whole or b"")
        else:
            record.arguments = record.result = record.whole = record.error = None
        record.size = size

    def _describe(self, table: Table) -> tuple[str, bytes]:
        tools = [tool for tool in table.values() if not tool.withheld]
        definitions = msgspec.json.decode(self.scrubber.json([tool.definition for tool in tools]))
        offers = {tool.server.label: tool.server.listing.offer for tool in tools}
        toolset = Toolset(
            [
                Listed(
                    tool.name,
                    tool.server.label,
                    {**definition, "name": tool.definition["name"]},
                    tool.server.is_registry,
                )
                for tool, definition in zip(tools, definitions, strict=True)
            ],
            {
                name: self.scrubber.text(each.instructions)
                for name, each in offers.items()
                if each and each.instructions
            },
        )
        data = msgspec.json.encode(toolset)
        self._described[table] = described = hashlib.sha256(data).hexdigest()[:32], zlib.compress(data)
        return described


def read_toolset(compressed: bytes) -> Toolset:
    return msgspec.json.decode(zlib.decompress(compressed), type=Toolset)


def _gist(text: str) -> str | None:
    """The line that says most: the first, or of a traceback the last that names an exception."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if any("Traceback (most recent call last)" in line for line in lines):
        lines = [line for line in reversed(lines) if _EXCEPTION.match(line)] or lines[-1:]
    return shorten(printable(lines[0][: 2 * LONGEST_ERROR]), LONGEST_ERROR) if lines else None
