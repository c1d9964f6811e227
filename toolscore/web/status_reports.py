"""The admin reports that `toolscore status` and `toolscore tools` read.

They are made without FastAPI. Importing it and building its routes would nearly double the time that these commands
take when no gateway is running.
"""

import json
from collections.abc import Awaitable, Callable

from toolscore.common.threads import in_turn
from toolscore.common.version import __version__
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.status import StatusReport
from toolscore.records.recorder import Recorder


class StatusReports:
    """Makes the JSON bodies of three admin routes. `by_path` has the method for each route."""

    def __init__(
        self,
        status: StatusReport,
        recorder: Recorder,
        keys: KeyChecker,
        flush_records: Callable[[], Awaitable[None]],
        stdio_entry: Callable[[], tuple[list[str], dict[str, str]]],  # a command, and its variables
    ) -> None:
        self.by_path = {
            "/api/v1/admin/servers": self.servers,
            "/api/v1/admin/manifest": self.manifest,
            "/api/v1/admin/records": self.records,
        }
        self._status = status
        self._recorder = recorder
        self._keys = keys
        self._flush_records = flush_records
        self._stdio_entry = stdio_entry

    async def servers(self) -> bytes:
        return self._recorder.masker.json(self._status.servers())

    async def manifest(self) -> bytes:
        command, variables = self._stdio_entry()
        state = {
            "version": __version__,
            "stdio": command,
            "stdioEnv": variables,
            "jwt": self._keys.jwt is not None,
            "rejectedEdit": [str(problem) for problem in self._status.rejected_edit],
            "warnings": await in_turn("the manifest", self._status.manifest_warnings),
        }
        return json.dumps(state).encode()

    async def records(self) -> bytes:
        await self._flush_records()
        return json.dumps(self._recorder.state).encode()
