"""Listing and creating workspaces, and moving files in and out of them.

The supervisor in the sandbox opens every path, never the gateway, because an agent may have made any of them a link.
"""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from dataclasses import dataclass

from toolscore.common.errors import Failure
from toolscore.common.owners import agent_of
from toolscore.common.text import did_you_mean
from toolscore.sandbox.multiplexer import Channel, ChannelClosed, Message
from toolscore.sandbox.workspaces.manager import Workspaces, is_hidden
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE


class NotFound(Failure):
    """There is no such workspace, or no such path in it."""


class InvalidTransfer(Failure):
    """The path or the archive that the caller gave cannot be used."""


@dataclass(frozen=True)
class FileDownload:
    """A file, an archive or a folder's listing, as it streams out of a workspace."""

    size: int | None  # None for a folder, whose content is its list as JSON
    chunks: AsyncIterator[bytes]
    stall_timeout: float  # the seconds after which to give up on a reader that takes nothing


async def list_workspaces(workspaces: Workspaces, agent: str | None = None) -> list[Message]:
    states = sorted((await workspaces.states()).items())
    return [
        _description(workspaces, owner, is_running)
        for owner, is_running in states
        if agent in (None, agent_of(owner)) and not is_hidden(owner)
    ]


async def describe(workspaces: Workspaces, owner: str) -> Message:
    states = await workspaces.states(owner)
    if owner not in states:
        agent, _, name = owner.rpartition("/")
        hint = did_you_mean(name, [each["name"] for each in await list_workspaces(workspaces, agent)])
        if owner == f"{DEFAULT_AGENT}/{DEFAULT_WORKSPACE}":
            hint += " If it was a folder of yours, give --workspace-dir again."
        raise NotFound(f'There is no workspace named "{name}".{hint}')
    return _description(workspaces, owner, states[owner])


def _description(workspaces: Workspaces, owner: str, is_running: bool) -> Message:
    agent, _, name = owner.rpartition("/")
    state = "running" if is_running else "stopped"
    return {"name": name, "agent": agent, "state": state, "project": bool(workspaces.sandboxes.project_of(owner))}


async def require(workspaces: Workspaces, owner: str) -> str:
    """Returns `owner` if the workspace exists, and raises `NotFound` if not."""
    await describe(workspaces, owner)
    return owner


async def create(workspaces: Workspaces, owner: str, archive: AsyncIterable[bytes] | None) -> list[str]:
    """Returns the names in the archive that were skipped. If unpacking fails, there is no workspace."""
    async with workspaces.creating(owner):
        outcome = await _send(workspaces, owner, archive, do="unpack") if archive else {}
    return [str(each) for each in outcome.get("skipped") or ()]


async def upload(workspaces: Workspaces, owner: str, path: str, content: AsyncIterable[bytes]) -> Message:
    return await _send(workspaces, owner, content, do="put", path=path)


async def overwrite(workspaces: Workspaces, owner: str, files: Mapping[str, bytes], root: str = "") -> None:
    """Put each file at exactly its path, whatever file, link or folder is there or on the way.

    `root` is a folder in the sandbox at which the paths start, if that is not the workspace's.
    """

    async def chunks(content: bytes) -> AsyncIterator[bytes]:
        yield content

    async with workspaces.use(owner):
        for path, content in files.items():
            await _send(workspaces, owner, chunks(content), do="overwrite", path=path, root=root)


async def delete(workspaces: Workspaces, owner: str, path: str) -> None:
    await _send(workspaces, owner, None, do="delete", path=path)


@contextlib.asynccontextmanager
async def download(workspaces: Workspaces, owner: str, **request: str) -> AsyncIterator[FileDownload]:
    async def chunks(channel: Channel) -> AsyncIterator[bytes]:
        async for data in channel:
            yield data
        _check_outcome(await asyncio.shield(channel.closed), request)

    await require(workspaces, owner)
    async with workspaces.use(owner) as sandbox:
        with sandbox.multiplexer.open(**request) as channel:
            reply = await asyncio.shield(channel.reply)
            if "type" not in reply:
                _check_outcome(reply, request)
            size = reply.get("size")
            timeout = workspaces.sandboxes.manifest.sandbox.transfer_timeout
            yield FileDownload(size if isinstance(size, int) else None, chunks(channel), timeout)


async def _send(workspaces: Workspaces, owner: str, content: AsyncIterable[bytes] | None, **request: str) -> Message:
    async with workspaces.use(owner) as sandbox, sandbox.transfer() as reserve:
        room = await sandbox.disk_cap.room() if sandbox.disk_cap and request["do"] == "unpack" else None
        with sandbox.multiplexer.open(**request, room=room) as channel:
            with contextlib.suppress(ChannelClosed):  # the channel's outcome says why
                if content:
                    async for data in _without_stalls(content, workspaces.sandboxes.manifest.sandbox.transfer_timeout):
                        if request["do"] != "overwrite":  # an episode's checks must run in a full workspace too
                            await reserve(len(data))
                        await channel.send(data)
                channel.end()
            return _check_outcome(await asyncio.shield(channel.closed), request)


async def _without_stalls(content: AsyncIterable[bytes], timeout: float) -> AsyncIterator[bytes]:
    """A stalled upload would keep its workspace running, and so keep another from starting."""
    chunks = aiter(content)
    while True:
        try:
            async with asyncio.timeout(timeout):
                data = await anext(chunks, None)
        except TimeoutError:
            raise InvalidTransfer(f"The upload sent nothing for {timeout:g} s, so nothing was kept.") from None
        if data is None:
            return
        yield data


def _check_outcome(outcome: Message, request: dict[str, str]) -> Message:
    if outcome.get("done"):
        return outcome
    reason = str(outcome.get("error"))[:1000].rstrip(".")
    number = outcome.get("errno")
    if outcome.get("refused"):
        raise InvalidTransfer(f"{reason}.")
    if number is None or number in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
        raise Failure(f"The transfer failed: {reason}.")
    message = f"{request.get('path') or 'The workspace'}: {reason}."
    if number in (errno.ENOENT, errno.ENOTDIR) and request["do"] in ("get", "delete"):
        raise NotFound(message)
    raise InvalidTransfer(message)
