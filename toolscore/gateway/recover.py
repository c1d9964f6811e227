"""The layer that makes the best of a failure: the tool's fallbacks, or else the names of tools that work."""

import time
from dataclasses import replace

from toolscore.gateway.call import Call, Handler
from toolscore.protocol import stamps
from toolscore.protocol.messages import Result, RpcError, field, texts_of
from toolscore.registry.evidence import UNTRIED
from toolscore.store.record import FAILURES, NOT_FAILED, Outcome

ALTERNATIVES_SHOWN = 3
_RECOVERABLE = FAILURES | {Outcome.UNAVAILABLE}
_UNTRIED_SCORE = round(100 * UNTRIED)


async def recover(forward: Handler, call: Call) -> Result:
    record = call.record
    try:
        result = await forward(call)
    except RpcError as error:
        if record.outcome in _RECOVERABLE and (instead := await _fall_back(call, error.message, [])):
            return instead
        raise
    if record.outcome not in _RECOVERABLE or call.tool.server.is_inner:
        return result
    notes: list[str] = []
    if instead := await _fall_back(call, "\n".join(texts_of(result)), notes):
        return instead
    if alternatives := await _working_alternatives(call):
        notes.append(f"These tools look like alternatives: {', '.join(alternatives)}.")
    if notes and isinstance(blocks := field(result, "content") or [], list):
        result["content"] = [*blocks, {"type": "text", "text": "\n".join(notes), "_meta": {stamps.ADVICE: True}}]
    return result


async def _fall_back(call: Call, error: str, notes: list[str]) -> Result | None:
    """Each is a call of its own, under every rule. `notes` gets why none answered."""
    tool, record, view = call.tool, call.record, call.view.whole
    if not tool.fallbacks:
        return None
    if call.fault and call.fault.was_sent and not tool.is_repeatable:
        notes.append(
            "Its fallback was not tried, because this call may have had its effect. Check before repeating it."
        )
        return None
    record.seconds, record.error = time.time() - record.started, error
    for written in tool.fallbacks:
        sibling = view.hub.catalog.shelves[tool.server.name].tools.get(written) if not tool.server.retired else None
        name = sibling.name if sibling and written not in view.table else written
        if name in call.tried:
            continue
        # Answers to the first tool's questions are not for this one.
        request = replace(call.request, params={"name": name, "arguments": call.arguments})
        try:
            result = await view.call_tool(request, call)
        except RpcError as refusal:
            notes.append(f"Its fallback {name} failed too: {refusal.message}")
            continue
        assert call.child
        if not (call.child.outcome in NOT_FAILED or call.child.fallback):
            notes.append(f"Its fallback {name} failed too: {next(iter(texts_of(result)), '')[:300]}")
            continue
        record.fallback = call.child.fallback or name
        meta = field(result, "_meta")
        return {**result, "_meta": {**(meta if isinstance(meta, dict) else {}), stamps.FALLBACK: record.fallback}}
    return None


async def _working_alternatives(call: Call) -> list[str]:
    table, scores = call.view.table, call.hub.recorder.scores
    alike = await call.hub.alternatives.like(call.tool, table)
    is_down = call.fault is not None
    names = [
        name
        for name in alike
        if table[name].name not in call.tried
        and not table[name].server.fault
        and not (is_down and table[name].server is call.tool.server)
    ]
    if not names:
        return []
    await scores.refresh()
    own, *others = scores.of([call.tool, *(table[name] for name in names)], call.view.principal)
    # A tool's own error is passed on as it is, unless another is known to do better or this one keeps failing.
    least = _UNTRIED_SCORE if is_down or own < 50 else _UNTRIED_SCORE + 1
    working = sorted(((name, score) for name, score in zip(names, others, strict=True)), key=lambda each: -each[1])
    return [f"{name} (score {score})" for name, score in working[:ALTERNATIVES_SHOWN] if score >= least]
