"""Turning one set of entries into another: planning the steps, and having a sandbox carry them out."""

import asyncio
import contextlib
import json
import stat
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from toolscore.common.errors import Failure
from toolscore.common.threads import in_thread
from toolscore.sandbox.checkpoints.changes import is_same
from toolscore.sandbox.checkpoints.goal import Entries
from toolscore.sandbox.checkpoints.paths import PathFilter, on_one_line
from toolscore.sandbox.inside.disk_usage import ENTRY_BYTES
from toolscore.sandbox.multiplexer import ChannelClosed
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.trees import CHUNK_BYTES, TOP, Entry, framed
from toolscore.store.checkpoints import CheckpointStore

_BATCH_BYTES = 4 * 2**20
_BATCH_FRAMES = 1000


class RestoreStep(NamedTuple):
    """One thing for `inside/restorer.py` to do."""

    action: Literal["remove", "write", "hard_link"]
    path: str
    entry: Entry  # what is removed, or what is made
    replaces: Entry | None  # what must still be at the path
    source: str | None = None  # the path that a hard link shares its file with


class StepsOutcome(NamedTuple):
    """What a sandbox reports once it has carried out the steps."""

    failures: list[str]  # each has a path and a reason
    still_open: list[str]  # the replaced or removed files that a process is using


def plan_steps(current: Entries, goal: Entries, path: PathFilter) -> list[RestoreStep]:
    """Removals come first, from the inside out. This blocks."""
    steps = []
    remaining = dict(current)
    for each in sorted(current.keys() - {TOP}, reverse=True):
        if each not in goal or goal[each].is_folder != current[each].is_folder:
            steps.append(RestoreStep("remove", each, current[each], remaining.pop(each)))

    current_links, goal_links = _hard_links(current), _hard_links(goal)
    to_write = {each for each, entry in goal.items() if not is_same(remaining.get(each), entry)}
    relinked = {each for each in current_links.keys() | goal_links.keys() if each in goal and path.matches(each)}
    to_write |= {each for each in relinked if current_links.get(each) != goal_links.get(each)}
    for each in sorted(to_write):
        # Of the paths that share a file, the first is written, and the others are linked to it.
        first = goal_links.get(each, [each])[0]
        if first == each:
            steps.append(RestoreStep("write", each, goal[each], remaining.get(each)))
        else:
            steps.append(RestoreStep("hard_link", each, goal[each], remaining.get(each), first))
    return steps


def _hard_links(entries: Entries) -> dict[str, list[str]]:
    """For each path that shares its file with others, all of those paths in order."""
    by_file = defaultdict(list)
    for path, entry in entries.items():
        if entry.hard_links > 1 and stat.S_ISREG(entry.mode) and not entry.is_left_out:
            by_file[entry.inode, entry.mode, entry.content].append(path)
    groups = [sorted(paths) for paths in by_file.values() if len(paths) > 1]
    return {path: paths for paths in groups for path in paths}


async def run_steps(
    sandbox: Sandbox, store: CheckpointStore, steps: list[RestoreStep], *, keeps_times: bool = False
) -> StepsOutcome:
    """Without `keeps_times`, each file that is written gets the present time."""
    async with sandbox.transfer() as reserve:
        if (growth := await in_thread(_growth, steps)) > 0:
            await reserve(growth)
        return await _send_steps(sandbox, _encode(store, steps), keeps_times=keeps_times)


def _growth(steps: list[RestoreStep]) -> int:
    written = sum(max(step.entry.size, ENTRY_BYTES) for step in steps if step.action == "write")
    return written - sum(max(step.replaces.size, ENTRY_BYTES) for step in steps if step.replaces)


async def _send_steps(sandbox: Sandbox, batches: Iterator[bytes], *, keeps_times: bool) -> StepsOutcome:
    with sandbox.multiplexer.open(do="restore", keeps_times=keeps_times) as channel:
        with contextlib.suppress(ChannelClosed):  # the channel's outcome says why
            while data := await in_thread(next, batches, b""):
                await channel.send(data)
            channel.end()
        outcome = await asyncio.shield(channel.closed)
    failures, total = outcome.get("failures"), outcome.get("failure_count")
    if not (isinstance(failures, list) and isinstance(total, int)):
        raise Failure(f"The files were only partly written: {str(outcome.get('error'))[:300]}. Try again.")
    named = [on_one_line(str(each)) for each in failures]
    if total > len(named):
        named.append(f"{total - len(named):,} more")
    still_open = outcome.get("still_open")
    return StepsOutcome(named, [on_one_line(str(each)) for each in still_open] if isinstance(still_open, list) else [])


def _encode(store: CheckpointStore, steps: list[RestoreStep]) -> Iterator[bytes]:
    """The steps and their content as frames, a few megabytes at a time."""
    batch: list[bytes | str] = []  # each is a step, or the digest of a chunk
    size = 0
    for step in steps:
        chunks = step.entry.chunks if step.action == "write" else []
        items: list[bytes | str] = [_encode_step(step, len(chunks)), *chunks]
        for item in items:
            batch.append(item)
            size += len(item) if isinstance(item, bytes) else min(step.entry.size, CHUNK_BYTES)
            if size > _BATCH_BYTES or len(batch) > _BATCH_FRAMES:
                yield _with_content(store, batch)
                batch, size = [], 0
    yield _with_content(store, batch)


def _encode_step(step: RestoreStep, chunks: int) -> bytes:
    expected = step.replaces and [step.replaces.size, step.replaces.mtime_ns]
    fields = {"action": step.action, "path": step.path, "mode": step.entry.mode, "source": step.source}
    return json.dumps({**fields, "mtime_ns": step.entry.mtime_ns, "expected": expected, "chunks": chunks}).encode()


def _with_content(store: CheckpointStore, batch: list[bytes | str]) -> bytes:
    chunks = store.read_objects({each for each in batch if isinstance(each, str)})
    return b"".join(framed(chunks[each] if isinstance(each, str) else each) for each in batch)
