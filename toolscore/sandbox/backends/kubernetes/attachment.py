"""The gateway's end of the connection to a pod."""

import asyncio
import contextlib

from toolscore.common.errors import Failure
from toolscore.process.base import Sink
from toolscore.sandbox.backends.kubernetes import status
from toolscore.sandbox.backends.kubernetes.api import KubernetesApi
from toolscore.sandbox.pod_connection import PodConnection

REASON_SECONDS = 3.0  # for the kubelet to report why a pod has ended


class PodAttachment(PodConnection):
    """A connection to a pod's supervisor that behaves as a `Process`. It exits when the connection is lost."""

    pid: int | None = None

    def __init__(self, api: KubernetesApi, name: str, on_data: Sink) -> None:
        super().__init__(on_data)
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.stdout_closed = self.lost
        self.cause: str | None = None
        self._api = api
        self._name = name

    async def wait(self) -> int:
        await asyncio.shield(self.lost)
        self.cause = "could no longer be reached. Its pod may still have its state"
        with contextlib.suppress(Failure, TimeoutError):
            async with asyncio.timeout(REASON_SECONDS):
                while not (reason := status.termination_reason(await self._api.get("pod", self._name))):
                    await asyncio.sleep(0.2)
                self.cause = (
                    f"was lost with its pod ({reason[:60]}). Variables, jobs and pages are gone; files are kept"
                )
        self.exited.set_result(1)
        return 1

    async def stop(self) -> None:
        """Disconnect. The pod keeps running."""
        self.transport.abort()

    async def delete_pod(self) -> None:
        await self._api.delete("pod", self._name)
