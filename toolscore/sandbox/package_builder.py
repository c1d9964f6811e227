"""Building the shared environment, and checking that it is built.

pip runs in a sandbox. So it runs on the very Python that agents' code will use, and no package's code runs on the host.
"""

import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.common.paths import remove_tree
from toolscore.manifest.loader import Manifest
from toolscore.process.base import Program
from toolscore.process.reaper import Reaper
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.package_folder import VARIABLE, subfolder
from toolscore.sandbox.sandbox import Sandbox
from toolscore.store.home import Home

MIN_MEMORY_MB = 2048  # for pip
_READ_PACKAGES = (
    "import importlib.machinery as m, sys;"
    "print(open(f\"{sys.argv[1]}/{m.EXTENSION_SUFFIXES[0].split('.')[1]}/packages.json\").read())"
)


async def has_packages(sandbox: Sandbox, packages: list[str]) -> bool:
    """Whether the sandbox has a shared environment of exactly these packages, and for its own Python."""
    status, output = await run_python(sandbox, "-c", _READ_PACKAGES, sandbox.workspace_env.packages or "")
    with contextlib.suppress(ValueError):
        return status == 0 and sorted(json.loads(output)) == sorted(packages)
    return False


async def run_python(sandbox: Sandbox, *arguments: str) -> tuple[int, str]:
    """Run the Python that agents' code is based on, and return its exit status and its output."""
    python = sandbox.spec.python or sandbox.backend.runtime.python
    output = bytearray()
    try:
        program = Program([python, "-I", *arguments], sandbox.root, sandbox.environment)
        process = await sandbox.run(program, output.extend, output.extend)
    except OSError as error:
        return 1, f"{python}: {error.strerror}"
    status = await process.wait()
    return status, output.decode(errors="replace").strip() or process.cause or ""


class PackageBuilder:
    """Builds the shared environment of a manifest, for one back end on this machine."""

    def __init__(self, home: Home, manifest: Manifest, backend: str) -> None:
        # Installing is the user's own act, so the rules for agents' code do not keep pip from its index.
        memory_mb = max(manifest.sandbox.memory_mb, MIN_MEMORY_MB)
        changes = {"backend": backend, "network": "public", "memory_mb": memory_mb}
        self._manifest = replace(manifest, sandbox=manifest.sandbox.model_copy(update=changes))
        self._packages = manifest.sandbox.packages
        self._home = home

    async def is_built(self) -> bool:
        async with self._factory() as factory, _sandbox(factory, None) as sandbox:
            return await has_packages(sandbox, self._packages)

    async def build(self) -> None:
        """The environment appears whole or not at all."""
        from filelock import AsyncFileLock  # here, because it is slow to import

        async with self._factory() as factory:
            backend = await factory.backends.choose(factory.spec)
            assert factory.spec.packages
            folder = factory.spec.packages / subfolder(shares_host_system=backend.shares_host_system)
            draft = factory.spec.packages.with_suffix(".draft")
            try:
                folder.parent.mkdir(parents=True, exist_ok=True)
                async with AsyncFileLock(draft.with_suffix(".lock")):
                    await self._build_in(draft, folder, factory)
            except OSError as error:
                raise Failure(f"{error}. Set {VARIABLE} to a folder that you can write to") from None

    async def _build_in(self, draft: Path, folder: Path, factory: SandboxFactory) -> None:
        if draft.exists():  # left by a build that was killed
            remove_tree(draft)
        draft.mkdir()
        try:
            async with _sandbox(factory, draft.resolve()) as sandbox:
                runtime = sandbox.backend.runtime
                script = f"{runtime.packages['toolscore']}/sandbox/inside/install_packages.py"
                libraries = ":".join(runtime.libraries)
                status, output = await run_python(sandbox, script, sandbox.root, libraries, *self._packages)
                built = sandbox.folders.files
            if status:
                lines = [line for line in output.splitlines() if "is ignored: it is" not in line]
                raise Failure("\n".join(["pip failed:", *lines[-8:], "Check sandbox.packages"]))
            if folder.exists():
                folder.rename(draft / "outdated")
            built.rename(folder)
        finally:
            remove_tree(draft)

    @contextlib.asynccontextmanager
    async def _factory(self) -> AsyncIterator[SandboxFactory]:
        with contextlib.closing(Reaper()) as reaper:
            factory = SandboxFactory(self._home, reaper, None)
            factory.configure(self._manifest, None)
            try:
                yield factory
            finally:
                await factory.close()


@contextlib.asynccontextmanager
async def _sandbox(factory: SandboxFactory, folder: Path | None) -> AsyncIterator[Sandbox]:
    spec = replace(factory.spec, disk_mb=0)  # the shared environment is no workspace's
    sandbox = await factory.start(await factory.backends.choose(spec), spec, folder)
    try:
        yield sandbox
    finally:
        await factory.release(sandbox)
