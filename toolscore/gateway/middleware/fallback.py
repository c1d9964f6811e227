"""Making the best of a failed call."""

import time
from dataclasses import replace

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.outcomes.judge import is_flagged
from toolscore.gateway.pipeline import Pipeline
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import Result, RpcError, field, texts_of
from toolscore.registry.catalog import Catalog
from toolscore.registry.scores.scoreboard import Scoreboard
from toolscore.registry.scores.stats import UNTRIED
from toolscore.registry.search.alternatives import Alternatives
from toolscore.registry.tool import Tool
from toolscore.store.record import FAILURES, NOT_FAILED, Outcome

ALTERNATIVES_SHOWN = 3
FAILING_SCORE = 50
_UNTRIED_SCORE = round(100 * UNTRIED)
_RECOVERABLE = FAILURES | {Outcome.UNAVAILABLE}


class FallbackMiddleware:
    """After a failure, tries the fallbacks that the manifest gives the tool. If none works, suggests similar tools."""

    def __init__(self, pipeline: Pipeline, catalog: Catalog, scores: Scoreboard) -> None:
        self._pipeline = pipeline
        self._catalog = catalog
        self._scores = scores
        self._alternatives = Alternatives()

    async def handle(self, call_next: Handler, call: Call) -> Result:
        record = call.record
        try:
            result = await call_next(call)
        except RpcError as error:
            if record.outcome in _RECOVERABLE and (instead := await self._try_fallbacks(call, error.message, [])):
                return instead
            raise
        if record.outcome not in _RECOVERABLE or call.tool.server.is_in_process:
            return result
        if not is_flagged(result):
            # The failure is only a guess. The call may have had its effect, and its result may be the right answer.
            text = "\n".join(texts_of(result)) if call.tool.fallbacks else ""
            return (call.tool.is_read_only and await self._try_fallbacks(call, text, [])) or result
        notes: list[str] = []
        if instead := await self._try_fallbacks(call, "\n".join(texts_of(result)), notes):
            return instead
        if alternatives := await self._working_alternatives(call):
            notes.append(f"These tools look like alternatives: {', '.join(alternatives)}.")
        blocks = field(result, "content") or []
        if notes and isinstance(blocks, list):
            advice = {"type": "text", "text": "\n".join(notes), "_meta": {meta_keys.ADVICE: True}}
            result["content"] = [*blocks, advice]
        return result

    async def _try_fallbacks(self, call: Call, error: str, notes: list[str]) -> Result | None:
        """Each fallback is a call of its own, under every rule. The reasons why none worked are added to `notes`."""
        tool, record = call.tool, call.record
        if not tool.fallbacks:
            return None
        if call.fault and call.fault.was_sent and not tool.is_repeatable:
            notes.append(
                "Its fallback was not tried, because this call may have had its effect. Check before repeating it."
            )
            return None
        record.seconds, record.error = time.time() - record.started, error
        view = call.view.with_all_servers()
        for written in tool.fallbacks:
            name = written if written in view.tools else self._name_on_same_server(tool, written, view.agent)
            if name in call.tools_tried:
                continue
            # New params, because the caller's answers to the first tool's questions are not for this one.
            request = replace(call.request, params={"name": name, "arguments": call.arguments})
            try:
                result = await self._pipeline.call_tool(view, request, call)
            except RpcError as refusal:
                notes.append(f"Its fallback {name} failed too: {refusal.message}")
                continue
            assert call.child
            is_read_only = name in view.tools and view.tools[name].is_read_only
            may_have_worked = not (is_flagged(result) or is_read_only)
            if call.child.outcome in NOT_FAILED or call.child.fallback or may_have_worked:
                record.fallback = call.child.fallback or name
                return _marked_as_fallback(result, record.fallback)
            first_text = next(iter(texts_of(result)), "")
            notes.append(f"Its fallback {name} failed too: {first_text[:300]}")
        return None

    def _name_on_same_server(self, tool: Tool, written: str, agent: str) -> str:
        """A fallback on the tool's own server may be written without the server's prefix."""
        if tool.server.retired:
            return written
        sibling = self._catalog.servers_of(agent)[tool.server.name].tools.get(written)
        return sibling.name if sibling else written

    async def _working_alternatives(self, call: Call) -> list[str]:
        tools, is_server_down = call.view.tools, call.fault is not None
        names = [
            name
            for name in await self._alternatives.similar_to(call.tool, tools, call.view.agent)
            if tools[name].name not in call.tools_tried
            and not tools[name].server.fault
            and (tools[name].seems_read_only or not call.tool.seems_read_only)
            and not (is_server_down and tools[name].server is call.tool.server)
        ]
        if not names:
            return []
        await self._scores.refresh()
        own_score, *scores = await self._scores.of([call.tool, *(tools[name] for name in names)], call.view.agent)
        # An untried tool is suggested only if this one is down or keeps failing. Otherwise it must have worked before.
        min_score = _UNTRIED_SCORE if is_server_down or own_score < FAILING_SCORE else _UNTRIED_SCORE + 1
        best = sorted(zip(names, scores, strict=True), key=lambda each: -each[1])[:ALTERNATIVES_SHOWN]
        return [f"{name} (score {score})" for name, score in best if score >= min_score]


def _marked_as_fallback(result: Result, tool_name: str) -> Result:
    meta = field(result, "_meta")
    if not isinstance(meta, dict):
        meta = {}
    return {**result, "_meta": {**meta, meta_keys.FALLBACK: tool_name}}
