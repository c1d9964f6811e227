"""Learning how callers correct their mistakes, and telling the next caller who makes the same one."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolscore.common.error_shapes import shape_of
from toolscore.common.json_redaction import encoded
from toolscore.common.text import printable
from toolscore.gateway.call import Call, Handler
from toolscore.protocol import messages, meta_keys
from toolscore.protocol.messages import Result, RpcError
from toolscore.records.error_summary import error_summary, error_text
from toolscore.registry.scores.corrections import hint_for, usual_correction
from toolscore.registry.scores.scoreboard import Scoreboard
from toolscore.store.record import MISTAKES, Correction, Outcome

MAX_CALLS_BETWEEN = 6  # after more, or after this long, a success is no longer a correction
MAX_SECONDS_BETWEEN = 600
MAX_CALLERS = 1000  # whose mistakes are remembered at one time
MAX_ERROR_CHARS = 20_000
MAX_ARGUMENTS = 50
_KEPT_CHARS = 1000


class _OtherCall(NamedTuple):
    tool: str
    only_reads: bool
    text: str  # the start of its arguments and result, which may hold a value that the correction then uses


@dataclass
class _Mistake:
    shape: str
    arguments: dict[str, int]  # a hash of each value, since the values may be large
    blamed: set[str]  # the arguments whose names or values the error mentions
    ended: float
    calls_since: int = 0
    calls_between: list[_OtherCall] = field(default_factory=list)  # those that worked


class HintMiddleware:
    """Notes in a call's record which mistake it corrected, and adds a hint to the answer to a known mistake."""

    def __init__(self, scores: Scoreboard) -> None:
        self.is_enabled = True
        self._scores = scores
        self._uncorrected: dict[tuple[str, str], dict[str, _Mistake]] = {}  # by workspace and run, then by tool

    async def handle(self, call_next: Handler, call: Call) -> Result:
        record = call.record
        try:
            result = await call_next(call)
        except RpcError as error:
            if record.outcome in MISTAKES and (
                hint := await self._on_mistake(call, error_text(error.to_wire(), raised=True))
            ):
                raise RpcError.from_wire({**error.to_wire(), "message": f"{error.message}\n{hint}"}) from None
            raise
        if record.outcome is Outcome.OK:
            if self._uncorrected:
                self._on_success(call, result)
        elif record.outcome in MISTAKES and (hint := await self._on_mistake(call, error_text(result))):
            blocks = messages.field(result, "content") or []
            is_value_for_code = call.view.is_in_cell and messages.field(result, "isError") is not True
            if isinstance(blocks, list) and not is_value_for_code:
                result["content"] = [*blocks, {"type": "text", "text": hint, "_meta": {meta_keys.ADVICE: True}}]
        return result

    async def _on_mistake(self, call: Call, error: str) -> str | None:
        # What one episode has learned must not help the next.
        if not (self.is_enabled and _is_worth_learning(call)) or call.view.identity.is_in_episode:
            return None
        summary = error_summary(error[:MAX_ERROR_CHARS]) or ""
        shape = shape_of(
            summary, call.tool.name, call.arguments, keeps_names=call.record.outcome is Outcome.BAD_ARGUMENTS
        )
        mistakes = self._uncorrected.setdefault(_caller(call), {})
        _count_call(mistakes, None)
        blamed = {name for name, value in call.arguments.items() if name in summary or str(value)[:200] in summary}
        mistakes[call.tool.name] = _Mistake(shape, _hashed(call.arguments), blamed, time.time())
        if len(self._uncorrected) > MAX_CALLERS:
            del self._uncorrected[next(iter(self._uncorrected))]

        await self._scores.refresh()
        usual = usual_correction(self._scores.corrections(call.tool, shape))
        own_names = {tool.name: name for name, tool in call.view.tools.items()} if usual.called_first else {}
        first_tools = [own_names[name] for name in usual.called_first if name in own_names]
        return hint_for(usual, call.arguments, call.tool.argument_names or (), first_tools)

    def _on_success(self, call: Call, result: Result) -> None:
        mistakes = self._uncorrected.get(_caller(call))
        if mistakes is None or call.tool.traits.is_meta_tool:
            return
        mistake = mistakes.pop(call.tool.name, None)
        # A call that began before the mistake was answered cannot have been a reply to it.
        if mistake and 0 <= call.record.started - mistake.ended < MAX_SECONDS_BETWEEN:
            call.record.correction = None if messages.is_large(call.arguments) else _correction(mistake, call.arguments)
        if mistakes:
            text = b" ".join(encoded(each)[:_KEPT_CHARS] for each in (call.arguments, result.get("content")))
            _count_call(mistakes, _OtherCall(call.tool.name, call.tool.seems_read_only, text.decode(errors="ignore")))
        if not mistakes:
            del self._uncorrected[_caller(call)]


def _caller(call: Call) -> tuple[str, str]:
    return call.view.owner, call.record.run


def _is_worth_learning(call: Call) -> bool:
    """The cure for a failing command or cell is always to change it, which needs no hint."""
    if not isinstance(call.arguments, dict) or len(call.arguments) > MAX_ARGUMENTS or call.tool.traits.is_meta_tool:
        return False
    if messages.is_large(call.arguments):  # comparing them would stall the other callers
        return False
    return call.record.outcome is Outcome.BAD_ARGUMENTS or not call.tool.server.entry.settings.runs_callers_code


def _hashed(arguments: dict[str, Any]) -> dict[str, int]:
    return {printable(name[:100]): hash(repr(value)) for name, value in arguments.items()}


def _count_call(mistakes: dict[str, _Mistake], success: _OtherCall | None) -> None:
    for tool, mistake in list(mistakes.items()):
        mistake.calls_since += 1
        if success:
            mistake.calls_between.append(success)
        if mistake.calls_since > MAX_CALLS_BETWEEN:
            del mistakes[tool]


def _correction(mistake: _Mistake, arguments: dict[str, Any]) -> Correction:
    before, now = mistake.arguments, _hashed(arguments)
    changed = [name for name in now if name in before and now[name] != before[name]]
    added = [name for name in now if name not in before][:MAX_ARGUMENTS]
    removed = [name for name in before if name not in now]

    # Callers do other things between a mistake and its correction, so not every call there was part of the cure.
    between = [each for each in mistake.calls_between if not each.only_reads]
    if now == before:
        between = between or mistake.calls_between
    elif added or removed or mistake.blamed.intersection(changed):
        new_values = [value for name in (*changed, *added) if len(value := str(arguments.get(name))[:200]) > 1]
        between = [each for each in between if any(value in each.text for value in new_values)]
    called_first = list(dict.fromkeys(each.tool for each in between))
    return Correction(mistake.shape, changed, added, removed, called_first)
