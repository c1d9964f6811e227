"""`launch --replay`: serving an exported run, with no real server behind it."""

from pathlib import Path

from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call, Handler
from toolscore.gateway.identity import Identity
from toolscore.gateway.in_process_server import InProcessServer
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import ManifestProblem
from toolscore.manifest.loader import Manifest
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.schema.agents import AgentSettings
from toolscore.manifest.schema.gateway import GatewaySettings
from toolscore.manifest.schema.server import ServerSettings
from toolscore.manifest.trust import WritablePathTrust
from toolscore.protocol.messages import Result, tool_failure
from toolscore.records.encoder import RecordedTool
from toolscore.records.export.reader import RecordedRun
from toolscore.records.replay import Replay
from toolscore.store.record import Record
from toolscore.upstream.log import ServerLog


class RecordedSettings(ServerSettings):
    """The settings of a server in a recording. No manifest can name this kind."""

    kind = "replay"


class RecordedServer(InProcessServer):
    """Lists the tools that one server had when the run was recorded, under the names that they had then."""

    def __init__(
        self,
        entry: ServerEntry,
        log: ServerLog,
        tools: dict[str, RecordedTool],
        instructions: str | None,
        answer: Handler,
    ) -> None:
        definitions = ServerDefinitions(
            "",
            instructions=instructions,
            capabilities={"tools": {}},
            tools=[each.definition for each in tools.values()],
        )
        super().__init__(entry, log, definitions)
        self.fixed_names = {own_name: each.name for own_name, each in tools.items()}
        self._answer = answer

    async def answer(self, call: Call) -> Result:
        return await self._answer(call)


class Replayer:
    """Takes the place of the manifest, the servers and the middleware, and answers every call from a recording."""

    def __init__(self, path: Path, runs: list[RecordedRun]) -> None:
        self._path = path
        self._replay = Replay(runs)
        self._instructions: dict[str, str] = {}  # by server
        self._tools: dict[str, dict[str, RecordedTool]] = {}  # by server, and then by the tool's own name
        for run in runs:
            self._instructions.update(run.instructions)
            for tool in run.tools:
                self._tools.setdefault(tool.server, {})[str(tool.definition.get("name"))] = tool

    def manifest(self, home: Path) -> Manifest:
        servers = {name: ServerEntry(name, RecordedSettings(), self._path.parent) for name in self._tools}
        notes = [ManifestProblem(str(self._path), None, (), gap) for run in self._replay.runs for gap in run.gaps]
        allow_all = GatewaySettings(agents={"*": AgentSettings(allow=["*"])})  # a recording has no effects
        return Manifest(WritablePathTrust(home), servers, allow_all, notes=notes)

    def make_server(self, entry: ServerEntry, log: ServerLog) -> RecordedServer:
        instructions = self._instructions.get(entry.name)
        return RecordedServer(entry, log, self._tools[entry.name], instructions, self.answer)

    def reject(self, record: Record) -> None:
        """If the recorded agent called this unknown tool too, this raises the error that it got."""
        owner = Identity(record.agent, record.workspace).owner
        self._replay.answer(owner, record.run, record.tool, record.arguments)

    async def answer(self, call: Call) -> Result:
        run, tool = call.record.run, call.tool.name
        result = self._replay.answer(call.view.owner, run, tool, call.arguments)
        if result is None:
            return tool_failure(await in_turn(call.view.agent, self._replay.explain_miss, run, tool, call.arguments))
        return result
