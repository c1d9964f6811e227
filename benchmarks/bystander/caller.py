"""The bystander: a process that makes small calls at a fixed rate, however slowly they are answered."""

import asyncio
import contextlib
import gc
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import uvloop

from benchmarks.load import Client, WrongAnswer

CALLS_A_SECOND = 200
Sample = tuple[float, float]  # when a call was due, and how long after that it was answered


@contextlib.contextmanager
def calling(port: int, key: str) -> Iterator[list[Sample]]:
    """The list is filled when the block ends. A call that failed took infinitely long."""
    context, samples = multiprocessing.get_context("spawn"), []
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(port, key, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield samples
        ours.send("stop")
        samples += ours.recv()
    finally:
        process.kill()
        process.join()


def _main(port: int, key: str, pipe: Connection) -> None:
    gc.disable()
    uvloop.run(_call_until_told(port, key, pipe))


async def _call_until_told(port: int, key: str, pipe: Connection) -> None:
    idle: list[Client] = []

    async def call(due: float) -> Sample:
        try:
            if not (client := idle.pop() if idle else None) or client.is_closed:
                client = Client("stateless", port, key)
                await client.reconnect()
            result = await client.request("tools/call", {"name": "small_add", "arguments": {"a": 1, "b": 2}})
        except (WrongAnswer, OSError):
            return due, float("inf")
        idle.append(client)
        return due, time.monotonic() - due if result["content"][0]["text"] == "3" else float("inf")

    await call(time.monotonic())
    pipe.send("ready")
    calls, due = [], time.monotonic()
    while not pipe.poll():
        due += 1 / CALLS_A_SECOND
        await asyncio.sleep(max(due - time.monotonic(), 0))
        calls.append(asyncio.create_task(call(due)))
    pipe.send(await asyncio.gather(*calls))
