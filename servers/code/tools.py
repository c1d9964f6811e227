"""The tools of the `code` server."""

import asyncio
import json
import shlex
import time
from pathlib import Path

from toolscore import Context, Image, ToolError, tool
from toolscore.common.files import write_atomically
from toolscore.common.tasks import Background
from toolscore.common.text import count
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import CallerError, path_within
from .._shared.jobs import Job
from .._shared.output import OutputCapture
from .._shared.progress import MAX_WAIT_SECONDS, Seconds, wait_with_progress
from .._shared.resource_limits import ResourceLimits
from .._shared.workspace_python import WorkspacePython
from .cell import Cell
from .kernel import NoIPython
from .session import STATE_LOST, KernelSession

GRACE_SECONDS = 1.0  # for a cell that nobody waits for, before the next is refused
_SEE_NEW_PACKAGES = (
    "__import__('site').addsitedir(__import__('sysconfig').get_path('purelib'));"
    "__import__('importlib').invalidate_caches()"
)


class Code:
    """The tools that run Python cells in the workspace's kernel, and install packages for it."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._root = Path(env.root)
        self._python = WorkspacePython(env)
        self._session = KernelSession(env, self._python)
        self._limits = ResourceLimits(env)
        self._run_lock = asyncio.Lock()
        self._install_lock = asyncio.Lock()
        self._background = Background()

    @tool
    async def run(self, ctx: Context, code: str, timeout: Seconds = 30) -> list[str | Image]:
        """Run Python in the workspace's IPython kernel. Variables persist. Returns output, plots and new files.

        In it, tools.SERVER.TOOL(**arguments) calls your other tools, and returns their values or raises ToolError.
        Compute on a result's fields, as in tools.shell.run(...).stdout. help(tools.SERVER.TOOL) names them.

        Args:
            timeout: Seconds to wait. The cell then goes on: wait for it, or interrupt it.
        """
        async with self._run_lock:
            self._python.set_git_author(ctx.agent)
            await self._background.wait()
            if (earlier := self._session.running) and not await self._await(earlier, GRACE_SECONDS, ctx):
                raise CallerError(f"This was not run: {_still_running(earlier)}")
            unread = self._session.latest if self._session.latest and not self._session.latest.was_reported else None
            cell = await self._begin(code.encode(errors="replace").decode(), ctx)
            if unread:
                text = "\n".join(filter(None, [unread.output.take().rstrip("\n"), *unread.notes]))
                self._session.notices.insert(0, f"[The cell before this one has ended]\n{text}\n[This cell]")
            try:
                await self._await(cell, timeout, ctx)
            except asyncio.CancelledError:
                self._background.spawn(self._session.interrupt(cell))
                raise
            return self._report(cell)

    @tool(read_only=True)
    async def wait(self, ctx: Context, timeout: Seconds = 30) -> list[str | Image]:
        """Wait up to `timeout` seconds for the running cell, and get its new output."""
        if (cell := self._session.latest) is None:
            raise CallerError("No cell is running. If one was, the workspace has been restarted since: run it again.")
        await self._await(cell, timeout, ctx)
        return self._report(cell)

    @tool(idempotent=True)
    async def interrupt(self) -> list[str | Image]:
        """Stop the running cell, keeping the variables if possible."""
        if (cell := self._session.running) is None:
            return ["No cell is running."]
        if await self._session.interrupt(cell):
            cell.notes.append("Interrupted. Variables are kept.")
        return self._report(cell, is_failure=False)

    @tool(destructive=True, idempotent=True)
    async def reset(self) -> str:
        """Restart the kernel, dropping all variables."""
        if cell := self._session.latest:
            cell.was_reported = cell.was_reported or not self._run_lock.locked()
        self._session.discard()
        self._session.acknowledge_loss()
        return f"The kernel was restarted. {STATE_LOST}"

    @tool(idempotent=True)
    async def install(self, ctx: Context, packages: list[str]) -> str:
        """Install Python packages into the workspace with pip, as in ["pandas", "numpy>=2"]."""
        if not packages or any(each.lstrip().startswith("-") or not each.strip() for each in packages):
            raise CallerError('Name packages, as in ["pandas", "numpy>=2"]. For pip\'s options, use the shell.')
        output_text = await self._pip(packages, ctx)
        self._session.run_silently(_SEE_NEW_PACKAGES)
        self._session.history.add_command(f"%pip install {shlex.join(packages)}")
        installed = next((line for line in output_text.splitlines() if line.startswith("Successfully installed")), None)
        if not installed:
            return "Already installed."
        if "existing installation" in output_text:
            return f"{installed}. A version that was already imported stays in use until a reset."
        return f"{installed}."

    @tool(idempotent=True)
    async def export_notebook(self, path: str = "notebook.ipynb", overwrite: bool = False) -> str:
        """Save the cells run so far, with their output, as a Jupyter notebook."""
        target = path_within(self._env.roots, path)
        notebook = self._session.history.notebook()
        if target.exists() and not (overwrite or _is_earlier_export(target, notebook["cells"])):
            raise CallerError(f"{path} exists and has other content. Choose another path, or set overwrite.")
        write_atomically(target, json.dumps(notebook, indent=1).encode() + b"\n")
        return f"Wrote {path}: {count(len(notebook['cells']), 'cell')}."

    def start_early(self) -> None:
        self._session.start_kernel()

    def close(self) -> None:
        self._session.close()

    async def _begin(self, code: str, ctx: Context) -> Cell:
        began = time.monotonic()

        def report() -> None:
            ctx.progress((time.monotonic() - began) / 1000, message="Starting the kernel")  # below the cell's own

        try:
            return self._session.run(code, report)
        except NoIPython as missing:
            try:
                await self._pip(["ipykernel"], ctx)  # It brings IPython, and what widgets need.
            except ToolError as error:
                raise ToolError(f"{missing} The user can install it in sandbox.python. Here: {error}") from None
            return self._session.run(code, lambda: None)

    async def _pip(self, packages: list[str], ctx: Context) -> str:
        async with self._install_lock:
            pip = [self._python.python(), "-m", "pip", "install", "--progress-bar=off", "--no-warn-conflicts"]
            counts = self._limits.counts()
            output = OutputCapture(self._root, "pip")
            job = Job([*pip, "--retries=1", "--", *packages], self._root, self._python.variables, output)
            job.write("", then_close=True)
            try:
                await wait_with_progress(job.ended, MAX_WAIT_SECONDS, ctx, lambda: output.last_line)
            finally:
                job.kill()
            if await job.ended:
                lines = [line for line in output.everything().splitlines() if "is ignored: it is" not in line]
                raise CallerError("\n".join(["pip failed:", *lines[-15:], *self._limits.hit_since(counts)]))
            return output.everything()

    async def _await(self, cell: Cell, seconds: float, ctx: Context) -> bool:
        return await wait_with_progress(cell.ended, seconds, ctx, lambda: cell.output.last_line)

    def _report(self, cell: Cell, *, is_failure: bool = True) -> list[str | Image]:
        if has_ended := cell.ended.done():
            self._session.finalize(cell)
        output = cell.output.everything() if cell.was_reported else cell.output.take()
        notices = self._session.take_notices()
        cell.was_reported = has_ended
        closing = cell.notes if has_ended else [f"[{_still_running(cell)}]"]
        text = "\n".join(filter(None, [*notices, output.removesuffix("\n"), *closing]))
        images = cell.take_images()
        if has_ended and cell.has_failed and is_failure:
            raise CallerError(text, images=images)
        return [text or ("[picture]" if images else "[no output]"), *images]


def _still_running(cell: Cell) -> str:
    return (
        f"cell {cell.number} is still running after {time.monotonic() - cell.began:.0f} s: wait for it, or interrupt it"
    )


def _is_earlier_export(path: Path, cells: list[object]) -> bool:
    try:
        earlier = json.loads(path.read_bytes())["cells"] if path.is_file() else None
        return isinstance(earlier, list) and earlier == cells[: len(earlier)]
    except (OSError, ValueError, KeyError, TypeError):
        return False
