"""Deleting what a server has stored in its own sandbox."""

from toolscore.common.errors import UsageError
from toolscore.common.threads import in_thread
from toolscore.sandbox.storage.base import WorkspaceInUse
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.upstream.launchers.process import agents_folders, server_folder
from toolscore.upstream.server import Server
from toolscore.upstream.supervision.supervised_server import SupervisedServer


async def reset_sandbox(server: Server, folders: WorkspaceFolders, *, keep_files: bool) -> None:
    """Stop the server, delete its sandbox's folders, and start it again. With `keep_files`, /workspace stays."""
    entry = server.entry
    if entry.kind == "image":
        raise UsageError(f'"{server.name}" gets a new container at each start, so there is nothing to reset.')
    if entry.in_workspace:
        raise UsageError(
            f'"{server.name}" runs in the sandbox of each workspace, and has none of its own. '
            "`toolscore workspaces remove NAME` deletes a workspace with all that is installed in it."
        )
    if not (entry.settings.sandbox and isinstance(server, SupervisedServer)):
        raise UsageError(f'"{server.name}" does not run in a sandbox, so there is nothing to reset.')

    async def delete() -> None:
        for folder in (server_folder(entry, folders), *agents_folders(entry, folders)):
            if not await in_thread(folders.remove_home if keep_files else folders.remove, folder):
                raise WorkspaceInUse(
                    f"{'Not everything' if entry.is_per_agent else 'Nothing'} was deleted: another gateway on this "
                    f'home, or a new call, is using "{server.name}". Stop that, and try again.'
                )

    await server.restart(while_stopped=delete)
