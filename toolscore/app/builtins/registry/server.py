"""The registry server, and its tools that find, call and read the results of all the others."""

from dataclasses import replace

from toolscore.app.builtins.registry.additions import AdditionTools
from toolscore.app.builtins.registry.definitions import ADDITION_TOOLS, ENTRY_POINTS, READ_RESULT, TRAITS
from toolscore.app.builtins.registry.selection import ResultSelector
from toolscore.common.errors import Failure
from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call, Handler
from toolscore.gateway.extensions.skills import read_skill_file
from toolscore.gateway.in_process_server import InProcessServer, answer_or_explain
from toolscore.gateway.pipeline import Pipeline
from toolscore.gateway.resources import ResourceRouter
from toolscore.gateway.tool_search import DEFAULT_RESULTS, MAX_RESULTS, ToolSearch
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.loader import Manifest
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.messages import Result, RpcError, structured, tool_failure
from toolscore.records.truncated_results import TruncatedResults, grep, page
from toolscore.store.record import Outcome
from toolscore.upstream.kinds.builtin import BuiltinSettings
from toolscore.upstream.log import ServerLog

NAME = "registry"
RESULT_READER = f"{READ_RESULT} on /mcp/{NAME}"  # which works with any manifest
DEFAULT_PAGE_CHARS = 10_000
MAX_PAGE_CHARS = 100_000
_SKILLS_NOTE = (
    "A skill is a server's instructions for a job. To read it or one of its files, `call` the URI as the name."
)


class RegistryServer(InProcessServer):
    """The `registry` built-in. Through its few tools an agent reaches all the others, without listing them."""

    tool_traits = TRAITS

    def __init__(
        self,
        entry: ServerEntry,
        log: ServerLog,
        pipeline: Pipeline,
        tool_search: ToolSearch,
        truncated_results: TruncatedResults,
        additions: AdditionTools,
        resources: ResourceRouter,
    ) -> None:
        tools = ENTRY_POINTS + ADDITION_TOOLS if entry.implied is None else ENTRY_POINTS
        super().__init__(entry, log, ServerDefinitions(entry.fingerprint, capabilities={"tools": {}}, tools=tools))
        self._pipeline = pipeline
        self._resources = resources
        self._tool_search = tool_search
        self._truncated_results = truncated_results
        self._selector = ResultSelector(truncated_results)
        self._handlers: dict[str, Handler] = {
            "search": self._search,
            "call": self._call,
            READ_RESULT: self._read_result,
            "find_servers": additions.find_servers,
            "install": additions.install,
            "create": additions.create,
            "remove": additions.remove,
        }

    async def answer(self, call: Call) -> Result:
        return await answer_or_explain(self._handlers[call.tool.upstream_name], call)

    async def _search(self, call: Call) -> Result:
        query = call.arguments["query"].strip()
        if not query:
            raise Failure("The query is empty. Say what you want done.")
        limit = min(int(call.arguments.get("limit", DEFAULT_RESULTS)), MAX_RESULTS)
        found = await self._tool_search.search(call.view.with_all_servers(), query, limit)
        if "skills" in found:
            found["note"] = f"{_SKILLS_NOTE} {found.get('note', '')}".strip()
        elif not found["tools"]:
            found["note"] = f"No tool matches. Try other words. {found.get('note', '')}".strip()
        return structured(found)

    async def _call(self, call: Call) -> Result:
        call.record.version = None  # the other tool's outcome must not count towards this tool's score
        if "://" in call.arguments["name"]:
            return await read_skill_file(self._resources, call, call.arguments["name"])
        expression = await self._selector.parse(call)  # first, so that a mistake in it costs no call
        result = await self._forward(call)
        has_succeeded = call.record.outcome is Outcome.OK or (call.record.fallback and "content" in result)
        return await self._selector.from_call(expression, call, result) if expression and has_succeeded else result

    async def _forward(self, call: Call) -> Result:
        target = {"name": call.arguments["name"], "arguments": call.arguments.get("arguments")}
        request = replace(call.request, params=call.request.params | target)
        try:
            return await self._pipeline.call_tool(call.view.with_all_servers(), request, call)
        except RpcError as error:
            if call.child and call.child.outcome in (Outcome.UNKNOWN_TOOL, Outcome.DENIED, Outcome.UNAVAILABLE):
                return tool_failure(error.message)  # the name is an argument here, so the model must see the error
            raise
        finally:
            if call.child:
                call.record.outcome, call.record.fallback = call.child.outcome, call.child.fallback

    async def _read_result(self, call: Call) -> Result:
        arguments = call.arguments
        expression = await self._selector.parse(call)
        kept = await self._truncated_results.find(call.view.identity.state_owner, arguments["id"].strip())
        if kept is None:
            raise Failure("No shortened result of yours has this id, or it is no longer kept. Call the tool again.")
        text = await self._selector.from_kept(expression, call, kept) if expression else kept.text
        offset = int(arguments.get("offset", 0))
        default_limit = self.entry.settings.max_result_chars or DEFAULT_PAGE_CHARS
        limit = min(int(arguments.get("limit", default_limit)), MAX_PAGE_CHARS)
        if pattern := arguments.get("pattern"):
            shown = await in_turn(call.view.agent, grep, text, pattern, offset, limit)
        elif expression and offset == 0 and len(text) <= limit:
            shown = text  # with no footer, so that it is JSON
        else:
            shown = page(text, offset, limit)
        return {"content": [{"type": "text", "text": shown}]}


def implied_registry(manifest: Manifest) -> dict[str, ServerEntry]:
    """The entry that makes /mcp/registry work when the manifest does not name the registry.

    /mcp then gains only `read_result`, and only if some server has a `maxResultChars`.
    """
    entries = manifest.servers.values()
    if any(each.settings.builtin_name == NAME or server_prefix(each.name) == NAME for each in entries):
        return {}
    listed = (READ_RESULT,) if any(each.settings.max_result_chars for each in entries) else ()
    settings = BuiltinSettings(builtin="registry")
    return {NAME: ServerEntry(NAME, settings, manifest.trust.home, fingerprint=str(listed), implied=listed)}
