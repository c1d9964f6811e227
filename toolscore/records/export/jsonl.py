"""Runs as JSON Lines: a line about the run, then a line for each call."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Raw

from toolscore.common.errors import Failure
from toolscore.common.text import count, did_you_mean, iso_time, shorten
from toolscore.protocol.messages import JsonObject
from toolscore.records.encoder import RecordedTool, read_toolset
from toolscore.store.history import CallHistory, Row

FORMAT, FORMAT_VERSION = "toolscore-run", 1


class UnknownRun(Failure):
    """No run has this label."""


class RunTrimmed(Failure):
    """Retention deleted a part of a run that was being exported."""

    def __init__(self, label: str) -> None:
        super().__init__(
            f'Retention removed a part of the run "{label}" during the export, so the export is not whole. '
            "Export again to get what is left."
        )


def read_again(history: CallHistory, run: Row) -> Row:
    """A run that was listed earlier, with its metadata. Raises `RunTrimmed` if it has lost anything since."""
    now = history.run(run.agent, run.label)
    if now is None or (now.started, now.trimmed) != (run.started, run.trimmed) or (run.size and not now.details):
        raise RunTrimmed(run.label)
    return now


def find_runs(history: CallHistory, pattern: str, agent: str | None, manifests: Sequence[str] = ()) -> list[Row]:
    if found := history.runs(pattern, agent, manifests):
        return found
    labels = list(dict.fromkeys(run.label for run in history.runs("*", agent, manifests, latest=1000)))
    hint = did_you_mean(pattern, labels) or (f" The latest: {', '.join(labels[:-6:-1])}." if labels else "")
    raise UnknownRun(f'There is no run "{shorten(pattern, 200)}".{hint or " No call has been recorded yet."}')


def run_lines(history: CallHistory, run: Row) -> Iterator[JsonObject]:
    """Raises `RunTrimmed` in place of giving fewer calls than the first line says."""
    per_tool = history.count_by_tool(run)
    called = {row.tool for row in per_tool}
    tools: dict[str, RecordedTool] = {}
    instructions: dict[str, str] = {}
    for row in history.toolsets_of(run):
        toolset = read_toolset(row.compressed)
        # Behind registry_call the caller saw none of the thousands but those that it called.
        tools |= {each.name: each for each in toolset.tools if row.is_direct or each.name in called}
        instructions |= toolset.instructions if row.is_direct else {}
    remaining = sum(row.calls for row in per_tool)
    yield {
        "type": "run",
        "format": FORMAT,
        "version": FORMAT_VERSION,
        **describe_run(read_again(history, run)),  # last, so that it vouches for what was read before
        "calls": remaining,
        "instructions": instructions,
        "tools": msgspec.to_builtins(list(tools.values())),
    }
    for row in history.calls_of(run, max((row.last for row in per_tool), default=0)):
        yield {"type": "call", **describe_call(row), **({"wholeResult": Raw(row.whole)} if row.whole else {})}
        remaining -= 1
    if remaining:
        raise RunTrimmed(run.label)


def describe_run(run: Row) -> JsonObject:
    return {
        "label": run.label,
        "agent": run.agent,
        "startedAt": iso_time(run.started),
        "calls": run.calls - run.trimmed,
        "trimmed": run.trimmed,
        "metadata": msgspec.json.decode(run.details or b"{}"),
    }


def list_call(row: Row) -> JsonObject:
    return {"position": row.position, **describe_call(row), "checkpoint": row.checkpoint}


def describe_call(row: Row) -> JsonObject:
    """The payloads stay the bytes that they were stored as."""
    payloads = {"arguments": row.arguments, "protocolError" if row.raised else "result": row.result}
    return {
        "id": row.id,
        "parent": row.parent,
        "startedAt": iso_time(row.started),
        "durationMs": round(row.seconds * 1000, 3),
        **{name: getattr(row, name) for name in ("agent", "workspace", "run", "route", "server", "tool", "outcome")},
        "error": row.error,
        "attempts": row.attempts,
        "fallback": row.fallback,
        **({"checkpoint": row.checkpoint} if row.checkpoint else {}),
        **{name: Raw(data) for name, data in payloads.items() if data is not None},
    }


def trimming_note(label: str, trimmed: int) -> str:
    return f'Retention has removed the first {count(trimmed, "call")} of the run "{label}".'


def encode_line(line: JsonObject) -> bytes:
    """Some readers end a line at more than a line feed."""
    data = msgspec.json.encode(line)
    if not data.isascii():
        for separator in "\u2028\u2029\x85":
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return data + b"\n"
