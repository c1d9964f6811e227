"""Batches that the store would not take before a gateway stopped, kept as files for the next one to store."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from toolscore.common.files import write_atomically
from toolscore.registry.scores.scoreboard import update_stats
from toolscore.store.batches import Batch
from toolscore.store.home import Home
from toolscore.store.store import Store

_FOLDER, _SUFFIX = "unsaved", ".v1.msgpack"


def write_batch(home: Home, batch: Batch) -> Path:
    path = home.folder(_FOLDER) / f"{batch.records[0].id}-{os.getpid()}{_SUFFIX}"
    write_atomically(path, msgspec.msgpack.encode(batch), private=True)
    return path


def has_batches(home: Home) -> bool:
    return any((home.path / _FOLDER).glob(f"*{_SUFFIX}"))


def store_batches(store: Store) -> None:
    if not has_batches(home := store.home):
        return
    with suppress(Timeout), FileLock(home.folder("locks") / _FOLDER, timeout=0):
        for path in sorted((home.path / _FOLDER).glob(f"*{_SUFFIX}")):
            try:
                batch = msgspec.msgpack.decode(path.read_bytes(), type=Batch)
            except msgspec.DecodeError:
                path.rename(path.with_suffix(".damaged"))
                continue
            store.batches.save(batch, update_stats, timeout=1, is_repeat=True)
            path.unlink()
