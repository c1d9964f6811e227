"""The gateway's side of taking a checkpoint: asking the sandbox for a scan, and storing what it sends."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import PurePosixPath

import msgspec

from toolscore.common.errors import Failure
from toolscore.common.threads import in_thread
from toolscore.common.workspace import OWN_FOLDER
from toolscore.manifest.schema.sandbox import CheckpointSettings
from toolscore.sandbox.checkpoints import retention
from toolscore.sandbox.checkpoints.changes import compare, summarize
from toolscore.sandbox.checkpoints.left_out import notes_on_left_out
from toolscore.sandbox.mounts import WORKSPACE
from toolscore.sandbox.multiplexer import ChannelClosed, Message
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.trees import decode_tree, digest_of, framed, read_frames
from toolscore.store.checkpoints import Cause, Checkpoint, CheckpointStore, StoreChanged

ENTRIES_PER_MB = 250  # of the sandbox's memory, in which the scanner keeps the status of every file
_BATCH_BYTES = 4 * 2**20
_BATCH_OBJECTS = 2000
_TREE_BYTES_PER_ENTRY = 400


class CheckpointWriter:
    """Takes the checkpoints of one running sandbox. Only one of its methods may be running at a time."""

    def __init__(self, sandbox: Sandbox, store: CheckpointStore, settings: Callable[[], CheckpointSettings]) -> None:
        self.sandbox = sandbox
        self.store = store
        self.notes: list[str] = []  # for the next result
        self.overlaps_calls = False  # set this when a call starts without waiting for the checkpoint being taken
        self.is_whole = False  # the last scan left nothing out
        self.running_work: set[str] = set()  # the cells and jobs that were running at the last scan
        self._settings = settings
        self._excluded = [OWN_FOLDER, *_mounts_in_workspace(sandbox)]
        self._is_current = False  # whether the three fields below have been read from the store
        self._latest: Checkpoint | None = None
        self._generation = 0
        self._room = 0  # the most bytes that one checkpoint may have, given the disk's free space
        self._may_be_over_limits = True

    def take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    def forget_latest(self) -> None:
        """Read the newest checkpoint from the store next time, in case another gateway has taken one."""
        self._is_current = False

    async def take(self, cause: Cause, *, may_skip: bool = False) -> Checkpoint:
        """The checkpoint of the files as they are. A new one is made only if they have changed.

        With `may_skip`, the sandbox need not look at the files if it has heard of no change.
        """
        try:
            with contextlib.suppress(StoreChanged):
                return await self._take(cause, may_skip)
            self.forget_latest()
            return await self._take(cause, may_skip)
        except BaseException:
            self.forget_latest()
            raise
        finally:
            self.overlaps_calls = False

    async def prune_if_needed(self) -> None:
        def prune() -> None:
            if retention.is_over_limits(self.store, self._settings()):
                self.forget_latest()
                retention.prune(self.store, self._settings())

        if self._may_be_over_limits:
            self._may_be_over_limits = False
            with contextlib.suppress(Failure):  # the next checkpoint tries again
                await in_thread(prune)

    async def _take(self, cause: Cause, may_skip: bool) -> Checkpoint:
        if not self._is_current:
            await in_thread(self._read_store)
        outcome, objects = await self._scan(may_skip)
        if self._latest and outcome.get("needs_base"):
            await self._send_base(self._latest)
            outcome, objects = await self._scan(may_skip)
        root, scanned_ns = outcome.get("root"), outcome.get("scanned_ns")
        if not (isinstance(root, str) and isinstance(scanned_ns, int) and 0 <= scanned_ns < 2**63):
            raise Failure(f"The workspace could not be scanned: {str(outcome.get('error'))[:300].rstrip('.')}.")
        self.is_whole = outcome.get("is_whole") is True
        work = outcome.get("work")
        self.running_work = set(map(str, work)) if isinstance(work, list) else set()
        if self._latest is None or root != self._latest.root:
            new = Checkpoint(root, scanned_ns, time.time(), cause, overlaps_calls=self.overlaps_calls)
            self._latest = await in_thread(self._commit, new, objects)
            self._may_be_over_limits = True
        return self._latest

    def _read_store(self) -> None:
        self._latest, self._generation = self.store.latest()
        self._room = self.store.room()
        self._is_current = True

    async def _scan(self, may_skip: bool) -> tuple[Message, list[bytes]]:
        """Returns the sandbox's answer, and the last objects that it sent. The others have been stored."""
        settings = self._settings()
        # Half of the limit, so that there is always room for the checkpoints before and after a change.
        max_bytes = min(settings.max_bytes // 2, self._room)
        max_entries = ENTRIES_PER_MB * self.sandbox.spec.memory_mb
        allowance = max_bytes + _TREE_BYTES_PER_ENTRY * max_entries
        batch: list[bytes] = []
        batch_bytes = 0
        with self.sandbox.multiplexer.open(
            do="scan",
            base=self._latest and self._latest.root,
            may_skip=may_skip,
            excluded=self._excluded,
            max_bytes=max_bytes,
            max_file_bytes=settings.max_file_bytes,
            max_entries=max_entries,
        ) as channel:
            try:
                async for data in read_frames(channel):
                    allowance -= max(len(data), _TREE_BYTES_PER_ENTRY // 4)
                    if allowance < 0:
                        raise ValueError("it sent more than the limit")
                    batch.append(data)
                    batch_bytes += len(data)
                    if batch_bytes > _BATCH_BYTES or len(batch) > _BATCH_OBJECTS:
                        self._may_be_over_limits = True
                        await in_thread(self._store_objects, batch)
                        batch, batch_bytes = [], 0
            except ValueError as error:
                raise Failure(f"The workspace could not be scanned: {error}.") from None
            return await asyncio.shield(channel.closed), batch

    async def _send_base(self, base: Checkpoint) -> None:
        def read_level(digests: set[str]) -> tuple[bytes, set[str]]:
            trees = self.store.read_objects(digests).values()
            inner = {each.tree for data in trees for each in decode_tree(data).values() if each.tree}
            return b"".join(map(framed, trees)), inner

        with self.sandbox.multiplexer.open(do="load", base=base.root, scanned_ns=base.scanned_ns) as channel:
            with contextlib.suppress(ChannelClosed):  # the scan that follows reports it
                level, sent = {base.root}, {base.root}
                while level:
                    data, inner = await in_thread(read_level, level)
                    await channel.send(data)
                    level = inner - sent
                    sent |= inner
                channel.end()
            await asyncio.shield(channel.closed)

    def _store_objects(self, objects: list[bytes]) -> None:
        """The digests are computed here, so that a sandbox cannot replace what an earlier checkpoint has."""
        if objects:
            self.store.add_objects({digest_of(data): data for data in objects})

    def _commit(self, new: Checkpoint, objects: list[bytes]) -> Checkpoint:
        self._store_objects(objects)
        latest = self._latest
        while True:
            try:
                checkpoint = self._commit_after(latest, new)
            except StoreChanged:
                latest, generation = self.store.latest()
                if generation != self._generation:  # objects that the scan relied on may be gone
                    raise
                if latest and latest.scanned_ns > new.scanned_ns:
                    return latest
            else:
                self._room = self.store.room()
                return checkpoint

    def _commit_after(self, latest: Checkpoint | None, new: Checkpoint) -> Checkpoint:
        changes = compare(self.store, latest.root if latest else None, new.root)
        if latest and not changes:  # only times differ, which the next scan will want to know
            updated = msgspec.structs.replace(latest, root=new.root, scanned_ns=new.scanned_ns)
            self.store.replace_latest(updated, self._generation)
            return updated
        if latest:
            new.previous = latest.id
        else:
            new.cause = Cause("first")
        new.changes = summarize(changes)
        self.store.add(new, self._generation)
        self.notes += notes_on_left_out(changes, by_agent=new.cause.kind != "outside")
        return new


def _mounts_in_workspace(sandbox: Sandbox) -> list[str]:
    """These are the user's folders, which other workspaces share."""
    roots = [WORKSPACE, sandbox.folders.files.as_posix()]
    targets = [PurePosixPath(each.target) for each in sandbox.spec.user_mounts] if sandbox.backend.confines else []
    return [str(target.relative_to(root)) for target in targets for root in roots if target.is_relative_to(root)]
