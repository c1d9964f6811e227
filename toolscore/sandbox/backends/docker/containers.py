"""Docker containers as processes. The SDK blocks, so each container has a thread that reads and one that writes."""

import asyncio
import contextlib
import queue
import socket
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import docker
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, ImageNotFound
from docker.transport import UnixHTTPAdapter
from docker.types import LogConfig
from docker.types import Mount as DockerMount
from docker.utils.socket import frames_iter

from toolscore.common.errors import Failure
from toolscore.common.reaping import CONTAINER_LABEL
from toolscore.common.threads import in_thread
from toolscore.process.base import Sink
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import SandboxUnavailable
from toolscore.sandbox.mounts import Mount
from toolscore.sandbox.spec import SandboxSpec

STOP_SECONDS = 1.0
_HIGH_WATER_BYTES = 1024 * 1024


def connect() -> docker.APIClient:
    """This blocks."""
    try:
        _check_unix_socket()
        return docker.from_env(max_pool_size=64).api
    except (DockerException, OSError) as error:
        denied = "Permission denied" in str(error)
        reason = "you may not use the Docker engine's socket" if denied else "no Docker engine answers"
        raise SandboxUnavailable(reason) from None


def _check_unix_socket() -> None:
    """Raise `OSError` if the engine's socket refuses a connection. The SDK would leave its own socket open."""
    with docker.from_env(version=DEFAULT_DOCKER_API_VERSION).api as engine:  # given a version, it sends no request
        adapter = engine.get_adapter(engine.base_url)
    if sys.platform != "win32" and isinstance(adapter, UnixHTTPAdapter):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(adapter.socket_path)


def _socket_of(attachment: Any) -> Any:
    if sys.platform == "win32":
        from docker.transport.npipesocket import NpipeSocket

        from toolscore.sandbox.backends.docker.named_pipe import NamedPipe

        if isinstance(attachment, NpipeSocket):
            return NamedPipe(attachment)
    return getattr(attachment, "_sock", attachment)


@contextlib.contextmanager
def translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        raise Failure(f"Docker could not {action}: {reason}") from None


def has_image(engine: docker.APIClient, image: str) -> bool:
    try:
        return bool(engine.inspect_image(image))
    except ImageNotFound:
        return False


def pull_if_missing(engine: docker.APIClient, image: str) -> None:
    with translate_errors(f"pull the image {image}"):
        if not has_image(engine, image):
            for event in engine.pull(image, stream=True, decode=True):
                if "error" in event:
                    raise DockerException(event["error"])


def restrictions(spec: SandboxSpec, mounts: list[Mount], cpus: float | None) -> dict[str, Any]:
    """The host configuration that confines a container to these mounts and to the limits in `spec`."""
    return {
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "mem_limit": spec.memory_mb * 2**20,
        "memswap_limit": spec.memory_mb * 2**20,
        "shm_size": spec.memory_mb * 2**19,
        "nano_cpus": round((cpus or 0) * 10**9),
        "pids_limit": spec.max_processes,
        "mounts": bind_mounts(mounts),
    }


def bind_mounts(mounts: Iterable[Mount]) -> list[DockerMount]:
    return [DockerMount(each.target, str(each.source), "bind", read_only=not each.writable) for each in mounts]


class Container:
    """A `Process` that is a Docker container. The engine removes it when it exits."""

    pid: int | None = None

    def __init__(self, engine: docker.APIClient, reaper: Reaper, on_stdout: Sink, on_stderr: Sink) -> None:
        loop = asyncio.get_running_loop()
        self._loop = loop
        self.exited: asyncio.Future[int] = loop.create_future()
        self.stdout_closed: asyncio.Future[None] = loop.create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        self.cause: str | None = None
        self.id: str | None = None
        self._engine = engine
        self._label = reaper.watch_containers()
        self._sinks = {1: on_stdout, 2: on_stderr}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unsent_bytes = 0
        self._delivery_slots = threading.Semaphore(16)  # limits the output that waits for the event loop
        self._socket: Any = None

    async def start(self, image: str, host: Mapping[str, Any], **settings: Any) -> None:
        creating = asyncio.ensure_future(in_thread(self._create, image, host, settings))
        try:
            await asyncio.shield(creating)
        except BaseException:
            await asyncio.wait([creating])  # otherwise the thread could create it after the removal
            await in_thread(self._remove)
            raise

    def write(self, data: bytes) -> bool:
        if self.exited.done():
            return False
        self._unsent_bytes += len(data)
        if self._unsent_bytes > _HIGH_WATER_BYTES:
            self.writable.clear()
        self._outbox.put(data)
        return True

    async def wait(self) -> int:
        return await asyncio.shield(self.exited)

    async def stop(self, cause: str | None = None) -> None:
        self.cause = cause or self.cause
        self._outbox.put(None)
        await asyncio.wait([self.exited], timeout=STOP_SECONDS)
        await in_thread(self._remove)
        await asyncio.wait([self.exited], timeout=10 * STOP_SECONDS)

    def _create(self, image: str, host: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        engine = self._engine
        with translate_errors(f"start the image {image}"):
            # Logging is off, because it would keep a copy of every call on the engine's disk.
            configuration = engine.create_host_config(auto_remove=True, log_config=LogConfig(type="none"), **host)
            self.id = engine.create_container(
                image,
                stdin_open=True,  # this implies StdinOnce, so its input ends however the gateway exits
                host_config=configuration,
                labels={CONTAINER_LABEL: self._label},
                use_config_proxy=False,
                **settings,
            )["Id"]
            self._attachment = engine.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            self._socket = _socket_of(self._attachment)
            self._socket.settimeout(None)
            # The wait begins before the start, because a container that has been removed has no status to ask for.
            url = f"{engine.base_url}/v{engine.api_version}/containers/{self.id}/wait"
            self._exit_response = engine.post(url, params={"condition": "removed"}, stream=True, timeout=None)
            engine.start(self.id)
        for work in (self._read, self._write):
            threading.Thread(target=work, name="container", daemon=True).start()

    def _remove(self) -> None:
        if self.id and not self.exited.done():
            with contextlib.suppress(DockerException, OSError):
                self._engine.remove_container(self.id, force=True, v=True)

    def _read(self) -> None:
        status = 255
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with contextlib.suppress(OSError, ValueError, KeyError), contextlib.closing(self._exit_response):
                with contextlib.suppress(OSError):
                    for stream, data in frames_iter(self._socket, tty=False):
                        self._delivery_slots.acquire()
                        self._loop.call_soon_threadsafe(self._deliver, stream, data)
                status = self._exit_response.json()["StatusCode"]
            self._outbox.put(None)
            self._attachment.close()
            self._socket.close()
            self._loop.call_soon_threadsafe(self._finish, status)

    def _write(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            while (data := self._outbox.get()) is not None:
                self._socket.sendall(data)
                self._loop.call_soon_threadsafe(self._on_sent, len(data))
            self._socket.shutdown(socket.SHUT_WR)

    def _deliver(self, stream: int, data: bytes) -> None:
        self._delivery_slots.release()
        self._sinks.get(stream, self._sinks[2])(data)

    def _on_sent(self, size: int) -> None:
        self._unsent_bytes -= size
        if self._unsent_bytes <= _HIGH_WATER_BYTES:
            self.writable.set()

    def _finish(self, status: int) -> None:
        self.writable.set()
        self.exited.set_result(status)
        self.stdout_closed.set_result(None)
