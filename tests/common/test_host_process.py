"""Starting a child of the gateway, at the moments that a whole gateway seldom meets."""

import asyncio
import contextlib
import os
import sys

import pytest

from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has its own way to start a child.")


@pytest.fixture(scope="module")
def reaper():
    with contextlib.closing(Reaper()) as started:
        yield started


@pytest.mark.parametrize("has_pidfd", [True, False])
async def test_a_child_that_ends_at_once_is_heard_only_after_its_start(reaper, monkeypatch, has_pidfd):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    events = []
    process = HostProcess(reaper, events.append, events.append)
    await process.start(["/bin/sh", "-c", "printf hello; exit 3"], "/", {})
    events.append("started")
    await process.stdout_closed
    assert (await process.wait(), events) == (3, ["started", b"hello"])
    await process.stop()


async def test_a_start_that_is_cancelled_leaves_a_child_that_can_be_stopped(reaper):
    process = HostProcess(reaper, print, print)
    starting = asyncio.create_task(process.start(["/bin/cat"], "/", {}))
    await asyncio.sleep(0)
    starting.cancel()
    await asyncio.wait([starting])
    await process.stop()
    assert starting.cancelled()
    assert process.exited.result() == 0


async def test_a_start_that_fails_leaves_no_descriptor_open(reaper):
    before = set(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with pytest.raises(FileNotFoundError):
        await HostProcess(reaper, print, print).start(["/no/such/program"], "/", {})
    assert set(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
