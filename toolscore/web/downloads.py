"""A streamed response that does not wait for ever for its client to read."""

import asyncio
import contextlib
from collections.abc import Mapping

from fastapi.responses import StreamingResponse
from starlette.types import Message, Send

from toolscore.sandbox.workspaces.transfers import FileDownload


class DownloadResponse(StreamingResponse):
    """Streams a download out of a workspace. If the client stops reading, it ends early and frees the workspace."""

    def __init__(self, download: FileDownload, headers: Mapping[str, str], media_type: str) -> None:
        super().__init__(download.chunks, headers=headers, media_type=media_type)
        self._timeout = download.stall_timeout

    async def stream_response(self, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(self._timeout):
                await send(message)

        with contextlib.suppress(TimeoutError):  # the server closes the connection of an unfinished response
            await super().stream_response(send_in_time)
