"""`launch --replay`: the recorded tools as servers without a process, and a call path that only looks up answers."""

import asyncio
from pathlib import Path

from toolscore.gateway.call import Call
from toolscore.gateway.inner import InnerServer
from toolscore.manifest.agents import AgentSettings
from toolscore.manifest.entries import Entry
from toolscore.manifest.errors import Problem
from toolscore.manifest.exposure import Exposure
from toolscore.manifest.loading import Manifest
from toolscore.manifest.lock import Offer
from toolscore.manifest.settings import GatewaySettings, ServerSettings
from toolscore.protocol.messages import Result, tool_failure
from toolscore.records.recording import read_recording
from toolscore.records.replaying import Replay
from toolscore.records.sealing import Listed
from toolscore.store.record import Record
from toolscore.upstream.server import Facilities


class Replayer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._replay = Replay(runs := read_recording(path))
        self._instructions = {server: text for run in runs for server, text in run.instructions.items()}
        self._tools: dict[str, dict[str, Listed]] = {}
        for tool in (tool for run in runs for tool in run.tools):
            self._tools.setdefault(tool.server, {})[str(tool.definition.get("name"))] = tool

    def manifest(self, home: Path) -> Manifest:
        servers = {name: Entry(name, ServerSettings(), self._path.parent) for name in self._tools}
        notes = [Problem(str(self._path), None, (), gap) for run in self._replay.runs for gap in run.gaps]
        for_all = GatewaySettings(agents={"*": AgentSettings(allow=["*"])})  # a recording has no effects
        return Manifest(Exposure(home), servers, for_all, notes=notes)

    def server(self, entry: Entry, facilities: Facilities) -> InnerServer:
        tools = self._tools[entry.name]
        definitions = [each.definition for each in tools.values()]
        offer = Offer("", {}, self._instructions.get(entry.name), {"tools": {}}, definitions)
        return InnerServer(entry, facilities, offer, self.answer, {own: each.name for own, each in tools.items()})

    def refuse(self, record: Record) -> None:
        """If the recorded agent called this unknown tool too, it is refused in the same words."""
        self._replay.answer(f"{record.agent}/{record.workspace}", record.run, record.tool, record.arguments)

    async def answer(self, call: Call) -> Result:
        asked = call.record.run, call.tool.name, call.arguments
        if (result := self._replay.answer(call.view.owner, *asked)) is not None:
            return result
        return tool_failure(await asyncio.to_thread(self._replay.explain_miss, *asked))
