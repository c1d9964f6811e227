"""What is kept of one call."""

from enum import StrEnum
from typing import Any

import msgspec


class Outcome(StrEnum):
    """How a call ended."""

    OK = "ok"
    TOOL_ERROR = "tool_error"
    SERVER_FAULT = "server_fault"
    BAD_ARGUMENTS = "bad_arguments"
    UNKNOWN_TOOL = "unknown_tool"
    CALLER_ERROR = "caller_error"
    DENIED = "denied"
    LIMITED = "limited"
    PENDING = "pending"  # it waits for a person, and the caller is to repeat it
    CANCELLED = "cancelled"
    UNAVAILABLE = "unavailable"  # the gateway itself held the call back, or ended it
    ASKED = "asked"  # answered with a question; the caller's repeat is a call of its own


FAILURES = frozenset({Outcome.TOOL_ERROR, Outcome.SERVER_FAULT})
MISTAKES = frozenset({Outcome.BAD_ARGUMENTS, Outcome.CALLER_ERROR})
NOT_FAILED = frozenset({Outcome.OK, Outcome.ASKED})


class Correction(msgspec.Struct, omit_defaults=True):
    """How a call that worked differed from the caller's mistaken call before it. The lists hold names."""

    shape: str  # of the mistake's error
    changed: list[str] = []
    added: list[str] = []
    removed: list[str] = []
    called_first: list[str] = []  # the tools that were called between the two


class Record(msgspec.Struct):
    """The record of one call. The spool writes this to disk, so only fields with a default may be added.

    The call path fills it with live values. Encoding it later, off that path, turns the payloads into JSON bytes.
    """

    id: str  # sorts by start
    started: float
    agent: str
    workspace: str
    run: str
    run_is_automatic: bool
    route: str | None  # the server, for a call on /mcp/<server>
    parent: str | None
    tool: str  # its name on /mcp
    arguments: Any  # as the caller sent them
    toolset: Any  # the tools that the caller could see; once encoded, their digest
    server: str | None = None
    version: str | None = None  # the hash of the tool's definition, if the call counts toward its score
    outcome: Outcome = Outcome.OK
    seconds: float = 0
    waited: float = 0  # the part of `seconds` spent waiting for a person, in a queue or for checkpoints
    attempts: int = 1
    fallback: str | None = None  # the tool that answered instead
    error: str | None = None
    result: Any = None  # as the caller got it
    raised: bool = False  # `result` is a JSON-RPC error
    whole: Any = None  # the result before it was shortened
    size: int = 0  # its bytes in the store; 0 until it is encoded
    checkpoint: str | None = None  # of the files that the call started from, if it could change them
    shape: str | None = None  # of its error
    unknown_arguments: str | None = None  # the names that the tool's schema lacks, one to a line
    tokens: int | None = None  # an estimate, for its result
    correction: Correction | None = None
