"""An "image" server: a Docker container that speaks MCP on its standard streams.

The Docker client is slow to import, so it is imported only when such a server starts.
"""

from contextlib import AsyncExitStack

from toolscore.common.threads import in_thread
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.manifest.schema.server import (
    Expanded,
    Identifying,
    ServerSettings,
    find_secrets,
)
from toolscore.upstream.kinds.connector import ConnectOptions, ProcessConnector
from toolscore.upstream.launchers.process import Launcher


class ImageSettings(ServerSettings):
    """The keys of an "image" server."""

    kind = "image"
    can_use_sandbox = True

    image: Identifying[Expanded[NonEmpty]]
    args: Identifying[Expanded[list[Text]]] = []

    def literal_secrets(self) -> list[str]:
        return find_secrets(self.env, self.args)

    def why_no_mounts(self) -> None:
        """A container is always the server's own."""


class ImageConnector(ProcessConnector[ImageSettings]):
    """Pulls the image, and runs it as a container."""

    settings_model = ImageSettings

    @property
    def runs_code_in_workspace(self) -> bool:
        return False  # the container shares the workspace's files, but Docker confines it

    async def prepare_dry_run(self, undo: AsyncExitStack) -> None:
        from toolscore.upstream.launchers.container import is_pulled, remove_image

        if not await in_thread(is_pulled, self.settings.image):
            undo.push_async_callback(in_thread, remove_image, self.settings.image)

    async def _launcher(self, options: ConnectOptions) -> Launcher:
        from toolscore.upstream.launchers.container import as_container

        return await as_container(
            self.entry, self.settings.image, self.settings.args, self._workspaces, self._reaper, owner=options.owner
        )
