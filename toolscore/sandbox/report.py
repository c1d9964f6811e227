"""Checking the sandbox, and describing its state to a person."""

import asyncio
import os
import sys
from dataclasses import dataclass, field

from toolscore.common.errors import Failure
from toolscore.process.base import Program
from toolscore.sandbox.backends.base import SandboxUnavailable
from toolscore.sandbox.factory import SandboxFactory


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
        caps = f"{settings.memory_mb} MB and {settings.max_processes} processes a workspace, held by {backend.limiter}"
        text = f"{backend.name}; network: {settings.network}; {caps}"
    else:
        text = (
            "none, as chosen. Agents' code runs on this machine with your privileges, and no cap or network rule holds"
        )
    return f"{text}. The default workspace is {project}" if project else text


async def check_sandbox(factory: SandboxFactory) -> SandboxCheck:
    """Start a sandbox, and run in it the Python that agents' code would use."""
    output = bytearray()
    try:
        backend = await factory.backends.choose(factory.spec)
        sandbox = await factory.start(backend, factory.spec, None)
    except Failure as error:
        return SandboxCheck(str(error))
    python = factory.spec.python or backend.runtime.python
    try:
        process = await sandbox.run(Program([python, "-c", ""], sandbox.root, {}), output.extend, output.extend)
        status = await asyncio.wait_for(process.wait(), 60)
    except OSError as error:
        status = 1
        output = bytearray(str(error).encode())
    finally:
        await factory.release(sandbox)
    if status:
        reason = output.decode(errors="replace").strip()[-500:]
        return SandboxCheck(
            f"{python} does not run in it ({reason}). Check sandbox.python, or add what it needs to sandbox.mounts."
        )
    warnings = [
        f"the password in {name} is not given to sandboxes. If packages need it, set {name} in sandbox.env."
        for name in sorted(factory.indexes.with_passwords)
        if name not in factory.spec.environment
    ]
    if "browser" in factory.manifest.builtins and backend.shares_host_system and not factory.spec.chromium:
        warnings.append("Chromium is not installed, so the browser will not start. Run `toolscore setup`.")
    if sys.platform == "linux" and os.geteuid() == 0 and not backend.is_remote:
        warnings.append("the gateway runs as root, so what agents write is root's. Run it as an ordinary user.")
    return SandboxCheck(await describe_sandbox(factory), works=True, is_safe=backend.confines, warnings=warnings)
