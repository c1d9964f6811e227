"""Turning a live record into what is stored."""

import hashlib
import zlib
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from toolscore.common.error_shapes import shape_of
from toolscore.common.json_redaction import encoded
from toolscore.common.text import printable, shorten
from toolscore.common.threads import with_quick_handover
from toolscore.protocol import limits
from toolscore.protocol.huge_json import encode_in_steps, has_huge_field
from toolscore.protocol.messages import JsonObject, Result
from toolscore.records.error_summary import error_summary, error_text
from toolscore.records.masking import SecretMasker
from toolscore.records.tokens import result_tokens, tokens_in
from toolscore.registry.tool import ToolMap
from toolscore.store.record import NOT_FAILED, Correction, Outcome, Record

ROW_BYTES = 300  # about what a call takes in the store beside its payloads, indexes included
MAX_SHAPING_BYTES = 100_000  # larger arguments are not searched for the values that an error quotes


class RecordedTool(msgspec.Struct, rename="camel", omit_defaults=True):
    """A tool's definition as it was when a call was made."""

    name: str  # on /mcp
    server: str
    definition: JsonObject  # as /mcp/<server> lists it
    is_registry: bool = False
    builtin: str | None = None  # the built-in that serves it
    builtin_tool: str | None = None  # what that built-in calls it, if the manifest has renamed it
    wraps_result: bool = False  # as {"result": value}, which a cell gets unwrapped

    @property
    def own_name(self) -> str:
        return self.builtin_tool or str(self.definition.get("name"))


class Toolset(msgspec.Struct):
    """The tools and instructions that a caller could see when it made a call."""

    tools: list[RecordedTool] = []
    instructions: dict[str, str] = {}  # by server


class RecordEncoder:
    """Masks the secrets in a record and encodes its payloads as JSON. All but `estimate_size` runs in a thread."""

    def __init__(self, masker: SecretMasker, *, keeps_payloads: bool) -> None:
        self._masker = masker
        self.keeps_payloads = keeps_payloads
        self._described: WeakKeyDictionary[ToolMap, tuple[str, bytes]] = WeakKeyDictionary()

    def estimate_size(self, record: Record, request_bytes: int) -> int:
        """About how many bytes it will store. Unless they are huge, the arguments are encoded now, and stay so."""
        if not self.keeps_payloads:
            return 0
        try:
            if request_bytes > limits.HUGE_BYTES:
                size = request_bytes
            else:
                record.arguments = encoded(record.arguments)
                size = len(record.arguments)
            for value in (record.whole or record.result or {}).values():
                size += len(value if type(value) is msgspec.Raw else encoded(value))
        except RecursionError:  # the thread's stack has more room
            return 0
        return size

    def encode(self, record: Record, toolsets: dict[str, bytes]) -> None:
        digest, toolsets[digest] = self._described.get(record.toolset) or with_quick_handover(
            self._describe, record.toolset
        )
        masker = self._masker.for_agent(record.agent)
        record.toolset, size = digest, ROW_BYTES
        if record.server is None:  # a name that the caller made up
            record.tool = shorten(printable(masker.text(record.tool)), 200)
        if record.unknown_arguments:
            record.unknown_arguments = printable(masker.text(record.unknown_arguments))[:300]
        if record.correction:  # A caller can make up any name for an argument.
            record.correction = msgspec.json.decode(masker.json(record.correction), type=Correction)
        if record.result is not None and record.tokens is None:
            with suppress(RecursionError):
                record.tokens = tokens_in(record.result) if record.raised else result_tokens(record.result)
        if self.keeps_payloads:
            if record.outcome not in NOT_FAILED and record.result is not None:
                text = record.error or error_text(record.result, raised=record.raised)
                summary = error_summary(masker.text(text))
                record.error = summary and masker.text(summary)  # decoding JSON may have spelled out a secret
            arguments = record.arguments
            record.arguments = masker.json(arguments) if type(arguments) is bytes else _in_steps(masker, arguments)
            record.shape = _shape(record)
            record.result = _stored_result(masker, record.result)
            record.whole = _stored_result(masker, record.whole)
            size += len(record.arguments) + len(record.result or b"") + len(record.whole or b"")
        else:
            record.arguments = record.result = record.whole = record.error = None
        record.size = size

    def _describe(self, tool_map: ToolMap) -> tuple[str, bytes]:
        tools = [tool for tool in tool_map.values() if tool.is_shown_to_model]
        toolset = Toolset()
        for tool in tools:  # One at a time, because very many at once would hold the GIL for long.
            server, definition = tool.server, msgspec.json.decode(self._masker.json(tool.definition))
            definition["name"] = tool.definition["name"]  # a name is never masked
            builtin = server.entry.settings.builtin_name
            own_name = tool.upstream_name if builtin and tool.upstream_name != definition["name"] else None
            recorded = RecordedTool(
                tool.name, server.label, definition, tool.traits.is_meta_tool, builtin, own_name, tool.wraps_result
            )
            toolset.tools.append(msgspec.Raw(msgspec.json.encode(recorded)))  # type: ignore[arg-type]
        for server in dict.fromkeys(tool.server for tool in tools):
            if server.listing.definitions and (instructions := server.listing.definitions.instructions):
                toolset.instructions[server.label] = self._masker.text(instructions)
        data = msgspec.json.encode(toolset)
        self._described[tool_map] = described = hashlib.sha256(data).hexdigest()[:32], zlib.compress(data)
        return described


def read_toolset(compressed: bytes) -> Toolset:
    return msgspec.json.decode(zlib.decompress(compressed), type=Toolset)


def _stored_result(masker: SecretMasker, result: Result | None) -> bytes | None:
    if result is None:
        return None
    return _in_steps(masker, result) if has_huge_field(result) else masker.json(result)


def _in_steps(masker: SecretMasker, value: object) -> bytes:
    return with_quick_handover(lambda: masker.json(encode_in_steps(value, encoded)))


def _shape(record: Record) -> str | None:
    """`record.arguments` must have been masked, as its error was."""
    if not record.error:
        return None
    arguments = None
    if len(record.arguments) < MAX_SHAPING_BYTES:
        with suppress(msgspec.DecodeError, RecursionError):
            arguments = msgspec.json.decode(record.arguments)
    return shape_of(record.error, record.tool, arguments, keeps_names=record.outcome is Outcome.BAD_ARGUMENTS)
