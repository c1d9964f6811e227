"""The JSON object that describes a run, with its prompt and its reward for example."""

import asyncio

import msgspec

from toolscore.common.errors import Failure
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.store.history import CallHistory

MAX_METADATA_BYTES = 2**20


class MetadataTooLarge(Failure):
    """A run's metadata would be over its limit."""


class RunMetadata:
    """Changes the metadata of runs, with secrets masked."""

    def __init__(self, history: CallHistory, recorder: Recorder) -> None:
        self._history = history
        self._recorder = recorder

    async def has_run(self, agent: str, label: str) -> bool:
        await self._recorder.flush()
        return await asyncio.to_thread(self._history.has_run, agent, label)

    async def update(self, agent: str, label: str, changes: JsonObject) -> bytes:
        """Add these keys, or remove those that are None. Returns the whole object as JSON."""

        def merge(stored: bytes | None) -> bytes:
            merged = {**msgspec.json.decode(stored or b"{}"), **changes}
            data = self._recorder.masker.json({key: value for key, value in merged.items() if value is not None})
            if len(data) > MAX_METADATA_BYTES:
                raise MetadataTooLarge("A run's metadata has at most 1 MiB. Keep larger things in the workspace.")
            return data

        stored = await asyncio.to_thread(self._history.describe_run, self._recorder.source.id, agent, label, merge)
        self._recorder.schedule_cleanup(len(stored))
        return stored
