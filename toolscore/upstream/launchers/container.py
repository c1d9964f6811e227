"""Starting a server's process as a Docker container."""

from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

from docker.errors import DockerException
from docker.types import Ulimit

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.threads import in_thread
from toolscore.manifest.entry import ServerEntry
from toolscore.process.base import Process, Sink
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import SandboxUnavailable
from toolscore.sandbox.backends.docker import containers
from toolscore.sandbox.backends.docker.backend import DockerBackend
from toolscore.sandbox.mounts import arrange_mounts, order_mounts
from toolscore.sandbox.spec import SandboxSpec, as_mounts, masked_paths, server_spec
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.upstream.errors import CannotStart
from toolscore.upstream.launchers.process import Launcher


async def as_container(
    entry: ServerEntry, image: str, arguments: list[str], workspaces: Workspaces, reaper: Reaper, *, owner: str
) -> Launcher:
    """Pulls the image if it is missing. The container shares the files of the workspace `owner`, if there is one."""

    def pull() -> None:
        with containers.connect() as engine:
            containers.pull_if_missing(engine, image)

    async def start(stack: AsyncExitStack, on_stdout: Sink, on_stderr: Sink) -> Process:
        engine = stack.enter_context(await in_thread(containers.connect))
        container = containers.Container(engine, reaper, on_stdout, on_stderr)
        settings: dict[str, Any] = {"command": arguments or None, "environment": entry.settings.env}
        if entry.settings.sandbox:
            host = await _confine(entry, container, settings, owner, workspaces, stack)
        else:
            host = _ordinary_host(entry, workspaces.sandboxes.spec)
        await container.start(image, host, **settings)
        return container

    try:
        await in_thread(pull)  # this is done first, since it may take longer than "startTimeout"
    except SandboxUnavailable as reason:
        raise CannotStart(f'cannot start: "image" servers run in Docker, and {reason}. Install or start it.') from None
    except Failure as error:
        raise CannotStart(f"cannot start: {error}") from None
    return start


def is_pulled(image: str) -> bool:
    with suppress(Failure, DockerException), containers.connect() as engine:
        return containers.has_image(engine, image)
    return False


def remove_image(image: str) -> None:
    with suppress(Failure, DockerException), containers.connect() as engine:
        engine.remove_image(image)


def _ordinary_host(entry: ServerEntry, spec: SandboxSpec) -> dict[str, Any]:
    """The host configuration of a container that is not sandboxed. It gets only its entry's own mounts."""
    mounts = order_mounts(as_mounts(entry.mounts))
    return {
        "security_opt": ["no-new-privileges"],
        "mounts": containers.bind_mounts(mounts),
        "tmpfs": dict.fromkeys(masked_paths(spec, mounts), "ro"),
    }


async def _confine(
    entry: ServerEntry,
    container: containers.Container,
    settings: dict[str, Any],
    owner: str,
    workspaces: Workspaces,
    stack: AsyncExitStack,
) -> dict[str, Any]:
    """Adds to `settings`, and returns the host configuration.

    The container joins the network of a Docker sandbox made for it, so the egress guard is its only way out.
    """
    factory = workspaces.sandboxes
    if owner and factory.workspaces_are_remote:
        raise Failure('A container cannot share the files of a pod. Give this server "scope": "shared".')
    spec = replace(server_spec(factory.manifest, factory.indexes, entry), backend="docker")
    backend = await factory.backends.choose(spec)
    assert isinstance(backend, DockerBackend)
    sandbox = await factory.start(backend, spec, None)
    stack.push_async_callback(factory.release, sandbox)
    _stop_with(sandbox.process, container, stack, "its sandbox")
    folders = sandbox.folders
    if owner:
        async with workspaces.use(owner) as workspace:
            folders = replace(folders, files=workspace.folders.files, is_project=workspace.folders.is_project)
            _stop_with(workspace.process, container, stack, "its workspace")
    mounts = arrange_mounts(folders, [*spec.file_mounts, *spec.user_mounts])
    settings.update(environment={**sandbox.environment, **settings["environment"]}, user=backend.user)
    file_bytes = spec.disk_mb * 2**20  # the sandbox's supervisor cannot limit another container's files
    network = f"container:{getattr(sandbox.process, 'id', '')}"
    return {
        **backend.restrictions(spec, mounts),
        "ulimits": [Ulimit(name="fsize", soft=file_bytes, hard=file_bytes)] if file_bytes else None,
        "network_mode": network,
        "tmpfs": dict.fromkeys(masked_paths(spec, mounts), "ro"),
    }


def _stop_with(leader: Process, container: containers.Container, stack: AsyncExitStack, leader_name: str) -> None:
    async def follow() -> None:
        await leader.wait()
        await container.stop(f"ended, because {leader_name} was stopped")

    background = Background()
    stack.push_async_callback(background.close)
    background.spawn(follow())
