"""Checking the sandbox, and describing its state to a person."""

import asyncio
import os
import sys
from dataclasses import dataclass, field

from toolscore.common.errors import Failure
from toolscore.common.fonts import has_cjk_font
from toolscore.sandbox.backends.base import Backend, SandboxUnavailable
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.package_builder import has_packages, run_python
from toolscore.sandbox.package_folder import subfolder


@dataclass
class SandboxCheck:
    """The result of starting a sandbox to see whether it works."""

    text: str
    works: bool = False
    is_safe: bool = False
    warnings: list[str] = field(default_factory=list)


async def describe_sandbox(factory: SandboxFactory) -> str:
    try:
        backend = await factory.backends.choose(factory.spec)
    except SandboxUnavailable as error:
        return f"code and shell will refuse to run. {error}"
    settings = factory.manifest.sandbox
    project = factory.manifest.project
    if backend.confines:
        caps = [f"{settings.disk_mb} MB of disk"] if settings.disk_mb and not backend.is_remote else []
        if cpus := backend.cpus(factory.spec):
            caps.append(f"{cpus:g} CPU{'' if cpus == 1 else 's'}")
        caps.append(f"{settings.memory_mb} MB and {settings.max_processes} processes a workspace")
        text = f"{backend.name}; network: {settings.network}; {', '.join(caps)}, held by {backend.limiter}"
        text = "; ".join([text, *backend.warnings])
    else:
        text = (
            "none, as chosen. Agents' code runs on this machine with your privileges, and no cap or network rule holds"
        )
    return f"{text}. The default workspace is {project}" if project else text


async def package_warning(factory: SandboxFactory) -> str | None:
    """Says if the shared environment is not built. This starts no sandbox, so it cannot see into a pod's image."""
    try:
        backend = await factory.backends.choose(factory.spec)
    except SandboxUnavailable:
        return None
    folder = factory.spec.packages
    if (
        folder is None
        or backend.is_remote
        or (folder / subfolder(shares_host_system=backend.shares_host_system)).exists()
    ):
        return None
    return _describe_missing_packages(backend, factory.manifest.sandbox.packages)


def _describe_missing_packages(backend: Backend, packages: list[str]) -> str:
    remedy = "Run `toolscore setup`."
    if backend.is_remote:
        remedy = f'Build sandbox.image with `--build-arg PYTHON_PACKAGES="{" ".join(packages)}"`.'
    return f"the shared environment of sandbox.packages ({', '.join(packages)}) is not built. {remedy}"


async def check_sandbox(factory: SandboxFactory) -> SandboxCheck:
    """Start a sandbox, and run in it the Python that agents' code would use."""
    try:
        backend = await factory.backends.choose(factory.spec)
        sandbox = await factory.start(backend, factory.spec, None)
    except Failure as error:
        return SandboxCheck(str(error))
    python = factory.spec.python or backend.runtime.python
    packages = factory.manifest.sandbox.packages
    try:
        status, output = await asyncio.wait_for(run_python(sandbox, "-c", ""), 60)
        lacks_packages = factory.spec.packages and not status and not await has_packages(sandbox, packages)
    except TimeoutError:
        status, output = 1, "it did not end within 60 s"
    finally:
        await factory.release(sandbox)
    if status:
        reason = output[-500:]
        return SandboxCheck(
            f"{python} does not run in it ({reason}). Check sandbox.python, or add what it needs to sandbox.mounts."
        )
    warnings = [
        f"the password in {name} is not given to sandboxes. If packages need it, set {name} in sandbox.env."
        for name in sorted(factory.indexes.with_passwords)
        if name not in factory.spec.environment
    ]
    if lacks_packages:
        warnings.append(_describe_missing_packages(backend, packages))
    if factory.spec.packages and backend.shares_host_system and not has_cjk_font():
        warnings.append(
            "there is no font for Chinese, Japanese and Korean, so plots show boxes. Run `toolscore setup`."
        )
    if "browser" in factory.manifest.builtins and backend.shares_host_system and not factory.spec.chromium:
        warnings.append("Chromium is not installed, so the browser will not start. Run `toolscore setup`.")
    if sys.platform == "linux" and os.geteuid() == 0 and not backend.is_remote:
        warnings.append("the gateway runs as root, so what agents write is root's. Run it as an ordinary user.")
    return SandboxCheck(await describe_sandbox(factory), works=True, is_safe=backend.confines, warnings=warnings)
