"""Opening the checkpoints of a workspace that is not running."""

import asyncio
import contextlib
import shutil

import pytest

from toolscore.sandbox.checkpoints.stores import CheckpointStores
from toolscore.store.checkpoints import CheckpointStore


class OneFolder:
    """Stands for the factory and for its storage."""

    def __init__(self, folder):
        self.folder = folder

    async def workspace_storage(self):
        return self

    def local_folder(self, owner):
        return self.folder


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_workspace_that_is_removed_while_its_store_is_being_opened_is_not_made_again(
    tmp_path, monkeypatch, is_removed
):
    folder, open_store = tmp_path / "work %20?#", CheckpointStore.in_folder
    with contextlib.closing(open_store(folder / "checkpoints")) as store:
        assert store.newest_first() == []

    def remove_and_open(*arguments, **options):
        if is_removed:
            shutil.rmtree(folder)
        return open_store(*arguments, **options)

    async def history():
        async with CheckpointStores(OneFolder(folder), None).open_existing("default/work") as store:
            return store and store.newest_first()

    monkeypatch.setattr(CheckpointStore, "in_folder", remove_and_open)
    assert asyncio.run(history()) == (None if is_removed else [])
    assert list(tmp_path.iterdir()) == ([] if is_removed else [folder])
