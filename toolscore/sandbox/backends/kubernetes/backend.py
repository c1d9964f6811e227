"""Finding or making a workspace's pod, and attaching to it."""

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator

from toolscore.common.errors import Failure
from toolscore.manifest.schema.sandbox import DEFAULT_IMAGE
from toolscore.process.base import Process, Sink
from toolscore.sandbox.backends.base import Backend, PythonRuntime, SandboxUnavailable
from toolscore.sandbox.backends.kubernetes import objects, status
from toolscore.sandbox.backends.kubernetes.api import ApiObject, KubernetesApi, is_being_deleted
from toolscore.sandbox.backends.kubernetes.attachment import PodAttachment
from toolscore.sandbox.backends.kubernetes.storage import ClusterStorage
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.multiplexer import Message, Multiplexer
from toolscore.sandbox.pod_connection import POD_PORT
from toolscore.sandbox.spec import DEFAULT_CPUS, SandboxSpec
from toolscore.sandbox.storage.base import Storage
from toolscore.store.certificates import CertificateAuthority
from toolscore.store.home import Home

START_SECONDS = 120.0  # for a pod to start once it has a node
CONNECT_SECONDS = 3.0
UNRESPONSIVE_SECONDS = 20.0  # for a running pod to accept a connection
RETIRE_SECONDS = 2.0
POD_REPLACED = (
    "[This workspace's pod was lost, and has been replaced. Variables, shell jobs, browser pages and /tmp are gone; "
    "files and installed packages are kept.]"
)


class KubernetesBackend(Backend):
    """Runs each sandbox in a pod. A workspace's pod outlives the gateway, and every replica can attach to it."""

    name = "kubernetes"
    limiter = "each pod's limits"
    is_remote = True

    def __init__(self, spec: SandboxSpec, home: Home) -> None:
        if spec.image == DEFAULT_IMAGE:
            raise SandboxUnavailable(
                "sandbox.image does not name the image that pods run, which ToolScore's Dockerfile builds"
            )
        self.runtime = PythonRuntime.of_image()
        self._api = KubernetesApi(spec.pod.namespace)
        self._authority = CertificateAuthority(home)

    def cpus(self, spec: SandboxSpec) -> float:
        return spec.cpus or DEFAULT_CPUS

    def storage(self, spec: SandboxSpec, disk: Storage) -> ClusterStorage:
        return ClusterStorage(self._api, spec)

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        if owner := folders.owner:
            await ClusterStorage(self._api, spec).ensure_claim(owner)
        name = objects.name_of(owner) if owner else f"server-{os.urandom(12).hex()}"
        starter = _PodStarter(self._api, self._authority, objects.pod_for(name, owner, spec, self._authority), spec)
        while (attachment := await starter.poll(on_stdout)) is None:
            await asyncio.sleep(min(0.1 + starter.elapsed / 20, 2))
        return attachment

    def start_notice(self, greeting: Message) -> str | None:
        return POD_REPLACED if greeting.get("replaced") else None

    def detach(self, folders: SandboxFolders, multiplexer: Multiplexer) -> None:
        if folders.owner:
            multiplexer.end({"error": "the gateway was stopped. The work goes on in the workspace's pod"})

    @contextlib.asynccontextmanager
    async def releasing(self, process: Process, multiplexer: Multiplexer) -> AsyncIterator[None]:
        """Ask the pod to end, and delete it if it agrees. It refuses while another gateway is attached."""
        assert isinstance(process, PodAttachment)
        with multiplexer.open(do="retire") as channel:
            await asyncio.wait([channel.closed], timeout=RETIRE_SECONDS)
            is_retired = channel.closed.done() and channel.closed.result().get("retired") is True
        yield
        if is_retired:
            with contextlib.suppress(Failure):  # a later sweep deletes it
                await process.delete_pod()

    async def close(self) -> None:
        await self._api.close()


class _PodStarter:
    """Brings one pod to the point where the gateway can attach to it, one poll at a time."""

    def __init__(
        self, api: KubernetesApi, authority: CertificateAuthority, wanted: ApiObject, spec: SandboxSpec
    ) -> None:
        self._api = api
        self._authority = authority
        self._wanted = wanted
        self._spec = spec
        self._name: str = wanted["metadata"]["name"]
        self._started_at = time.monotonic()
        self._unresponsive_since: float | None = None
        self._is_new = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started_at

    async def poll(self, on_data: Sink) -> PodAttachment | None:
        """Take the next step that the pod's state calls for. Returns None until it is attached."""
        pod = await self._api.get("pod", self._name)
        if self.elapsed > self._spec.pod.schedule_timeout + START_SECONDS:
            raise Failure(f"The workspace's pod has not started yet ({status.waiting_reason(pod)}). Try again later.")
        if pod is None:
            self._is_new = await self._api.create("pod", self._wanted)
            self._unresponsive_since = None
        elif status.phase(pod) == "Running" and not is_being_deleted(pod):
            return await self._attach(pod, on_data)
        elif not is_being_deleted(pod):
            await self._check_not_running(pod)
        elif self.elapsed > UNRESPONSIVE_SECONDS and status.has_lost_its_node(pod):
            await self._api.delete("pod", self._name, grace=0)
        return None

    async def _check_not_running(self, pod: ApiObject) -> None:
        """Delete a pod that has ended or is outdated, and raise `Failure` for one that cannot start."""
        is_outdated = objects.spec_hash(pod) != objects.spec_hash(self._wanted)
        failure = status.fatal_reason(pod) or (self._is_new and status.termination_reason(pod))
        if failure and not is_outdated:
            await self._api.delete("pod", self._name)
            raise Failure(
                f"The workspace's pod cannot start ({failure}). Whoever runs the gateway should check sandbox.image."
            )
        if status.has_ended(pod) or is_outdated:
            await self._api.delete("pod", self._name)
            return
        reason = status.unschedulable_reason(pod)
        if reason is not None and self.elapsed > self._spec.pod.schedule_timeout:
            # A workspace's pod is kept, because the cluster may add a node for it. A server's would never be used.
            if not self._wanted["metadata"]["annotations"].get(objects.OWNER):
                await self._api.delete("pod", self._name)
            raise Failure(
                f"No node can take the workspace's pod: {reason} Try again later, or have whoever runs the gateway add "
                "a node, or check sandbox.requests, nodeSelector and storageClassName."
            )

    async def _attach(self, pod: ApiObject, on_data: Sink) -> PodAttachment | None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, attachment = await asyncio.get_running_loop().create_connection(
                    lambda: PodAttachment(self._api, self._name, on_data),
                    pod["status"]["podIP"],
                    POD_PORT,
                    ssl=self._authority.client_context,
                    server_hostname=self._name,
                )
            return attachment
        except ssl.SSLCertVerificationError:  # the secret key has changed, or another pod has its address
            await self._api.delete("pod", self._name)
        except (OSError, KeyError):
            self._unresponsive_since = self._unresponsive_since or time.monotonic()
            if time.monotonic() < self._unresponsive_since + UNRESPONSIVE_SECONDS:
                return None
            if not status.has_lost_its_node(pod):
                raise Failure(
                    f"The pod {self._api.namespace}/{self._name} runs, but does not answer on port {POD_PORT}. "
                    "The gateway must be on the pods' network, and no NetworkPolicy in the way."
                ) from None
            await self._api.delete("pod", self._name, grace=0)
        return None
