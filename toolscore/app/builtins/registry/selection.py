"""The `select` argument, which returns only a part of a JSON result."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from toolscore.app.builtins.registry import exact_json
from toolscore.app.builtins.registry.definitions import READ_RESULT
from toolscore.common.errors import Failure
from toolscore.common.json_redaction import encoded
from toolscore.common.text import count, shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import JsonObject, Result, field, text_in
from toolscore.records.masking import SecretMasker
from toolscore.records.truncated_results import KeptResult, TruncatedResults, text_of

if TYPE_CHECKING:
    from toolscore.app.builtins.registry.expression import Expression

SHORT_RESULT = 2000  # characters; if `select` fails on a longer result, that is kept and not shown
KEYS_SHOWN = 30
OUTLINE_DEPTH = 3
NOTE_LENGTH = 200


class _Document(NamedTuple):
    """JSON that a result holds."""

    value: Any
    size: int
    other_blocks: list[Any]  # the blocks of content that it does not stand for


class _Selection(NamedTuple):
    """What came of `select`. `problem` says why there is no `text`, or why that is empty."""

    text: str | None
    other_blocks: Sequence[Any] = ()
    problem: str | None = None
    is_json: bool = True


class ResultSelector:
    """Applies `select` to a tool's result, or to one that was kept."""

    def __init__(self, truncated_results: TruncatedResults) -> None:
        self._truncated_results = truncated_results
        self._masker = truncated_results.masker

    async def parse(self, call: Call) -> "Expression | None":
        """The call's `select`, if it has one."""
        text = call.arguments.get("select", "").strip()
        try:
            return await in_turn(call.view.agent, _parse, text) if text else None
        except Failure as failure:
            raise Failure(
                f"{failure} Nothing was called." if call.tool.traits.forwards_call else str(failure)
            ) from None

    async def from_kept(self, expression: "Expression", call: Call, kept: KeptResult) -> str:
        selection = await in_turn(call.view.agent, _select, expression, kept.result, self._masker)
        if selection.problem or selection.text is None:
            raise Failure(f"{selection.problem} Without select, you can page or grep it.")
        return selection.text

    async def from_call(self, expression: "Expression", call: Call, result: Result) -> Result:
        """The call has had its effect. So a `select` that fails is not an error, and the result is never lost."""
        whole = call.whole_of_child
        # What a shortened result hides stays hidden.
        selection = await in_turn(
            call.view.agent, _select, expression, whole or result, self._masker if whole else None
        )
        selected = [] if selection.text is None else [_text_block(selection.text)]
        if selection.problem:
            content = [*selected, *await self._explain(selection, call, result)]
        else:
            content = [*self._within_limit(call, selection.text or ""), *selection.other_blocks]
        meta = field(result, "_meta")
        meta = {key: each for key, each in meta.items() if key not in _CELL_KEYS} if isinstance(meta, dict) else {}
        if call.view.is_in_cell and selection.text and not selection.problem:
            meta[meta_keys.VALUE] = json.loads(selection.text)
        other_fields = {key: each for key, each in result.items() if key not in ("structuredContent", "_meta")}
        return {**other_fields, "content": content, **({"_meta": meta} if meta else {})}

    async def _explain(self, selection: _Selection, call: Call, result: Result) -> list[Any]:
        """A note on the problem, and either the result as it would have come, or the id under which it is kept."""
        text = await in_turn(call.view.agent, text_of, result)
        pictures = [block for block in _blocks(result) if text_in(block) is None]
        is_shortened_anyway = call.whole_of_child or call.tool.server.entry.settings.max_result_chars
        if len(text) <= SHORT_RESULT or is_shortened_anyway or not selection.is_json:
            note = _note(f"{selection.problem} The call succeeded, and its result follows.")
            return [note, _text_block(text), *pictures] if text else [note, *pictures]
        self._keep(call, result, await in_turn(call.view.agent, self._masker.text, text))
        advice = f'The call succeeded, so do not repeat it. Select again with {READ_RESULT}: id "{call.record.id}".'
        return [_note(f"{selection.problem} {advice}"), *pictures]

    def _within_limit(self, call: Call, text: str) -> list[JsonObject]:
        """The `maxResultChars` of the tool's server applies to what was selected. The registry's is applied later."""
        assert call.child
        tool = call.view.with_all_servers().tools.get(call.child.fallback or call.child.tool)
        limit = tool.server.entry.settings.max_result_chars if tool and not call.view.is_in_cell else None
        own_limit = call.tool.server.entry.settings.max_result_chars
        if limit is None or len(text) <= limit or (own_limit and own_limit <= limit):
            return [_text_block(text)]
        text, shown = self._masker.text(text), max(limit - NOTE_LENGTH, 0)
        self._keep(call, {"content": [_text_block(text)]}, text)
        left_out = f"{len(text) - shown:,} of {len(text):,} selected characters are left out"
        advice = f'Page or grep them with {READ_RESULT}: id "{call.record.id}", offset {shown}'
        return [_text_block(f"{text[:shown]}\n[{left_out}. {advice}.]")]

    def _keep(self, call: Call, result: Result, masked_text: str) -> None:
        call.record.whole = result
        self._truncated_results.keep(call.view.identity.state_owner, call.record.id, KeptResult(result, masked_text))


_CELL_KEYS = (meta_keys.VALUE, meta_keys.FIELDS)  # They describe the whole result to a cell.


def _parse(text: str) -> "Expression":
    from toolscore.app.builtins.registry.expression import Expression  # Most gateways never need jmespath.

    return Expression(text)


def _select(expression: "Expression", result: Result, masker: SecretMasker | None) -> _Selection:
    """From the structured content, and if that gives nothing, from the JSON in the text."""
    first_miss = None
    for read in (_structured_document, _text_document):
        if (document := read(result, masker)) is None:
            continue
        value = _unwrapped(document.value, expression) if read is _structured_document else document.value
        if isinstance(value, str) and value is not document.value:
            continue  # plain text, which an SDK has wrapped
        try:
            selected = expression.select(value, document.size)
        except Failure as failure:
            text, reason = None, f"select failed: {failure}."
        else:
            if selected.is_match:
                return _Selection(selected.text, document.other_blocks)
            absent = ", ".join(f'"{key}"' for key in selected.absent_keys)
            text = "[]" if selected.text == "[]" else None  # a filter's honest answer
            reason = f"select matched nothing: it found no key {absent}." if absent else "select matched nothing."
        first_miss = first_miss or _Selection(text, problem=f"{reason} The result is {shorten(_outline(value), 800)}.")
    return first_miss or _Selection(None, problem="select was not applied: the result is not JSON.", is_json=False)


def _structured_document(result: Result, masker: SecretMasker | None) -> _Document | None:
    text = encoded(result.get("structuredContent")).decode()
    with suppress(ValueError):
        if (value := _read(text, masker)) is not None:
            # The text is taken to say the same.
            others = [block for block in _blocks(result) if text_in(block) is None or _is_note(block)]
            return _Document(value, len(text), others)
    return None


def _text_document(result: Result, masker: SecretMasker | None) -> _Document | None:
    """Several blocks of JSON make an array, as SDKs send a list with one block for each item."""
    values, size, others = [], 0, []
    for block in _blocks(result):
        text = "" if _is_note(block) else text_in(block) or ""
        try:
            values.append(_read(text, masker))
            size += len(text)
        except ValueError:
            others.append(block)
    return _Document(values[0] if len(values) == 1 else values, size, others) if values else None


def _read(text: str, masker: SecretMasker | None) -> Any:
    return exact_json.loads(masker.json(text.encode()).decode() if masker else text)


def _unwrapped(value: Any, expression: "Expression") -> Any:
    """Structured content is often `{"result": value}`, or one key whose value is JSON in a string.

    An expression may name that key, or leave it out.
    """
    if not (isinstance(value, dict) and len(value) == 1):
        return value
    [(key, inner)] = value.items()
    if isinstance(inner, str) and inner.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            parsed = exact_json.loads(inner)
            is_in_both = isinstance(parsed, dict) and key in parsed
            return {key: parsed} if expression.starts_with_key(key) and not is_in_both else parsed
    return inner if key == "result" and not expression.starts_with_key(key) else value


def _outline(value: Any, depth: int = OUTLINE_DEPTH) -> str:
    """Its keys without its values, as in `{total, items: [2 items like {id, name}]}`."""
    if isinstance(value, list):
        is_nested = depth and value and isinstance(value[0], dict | list)
        return f"[{count(len(value), 'item')}{f' like {_outline(value[0], depth - 1)}' if is_nested else ''}]"
    if not isinstance(value, dict):
        return "a single value"
    keys = [
        f"{key}: {_outline(each, depth - 1)}" if depth and isinstance(each, dict | list) else key
        for key, each in list(value.items())[:KEYS_SHOWN]
    ]
    more = f", and {len(value) - KEYS_SHOWN:,} more" if len(value) > KEYS_SHOWN else ""
    return "{" + ", ".join(keys).encode(errors="replace").decode() + more + "}"


def _blocks(result: Result) -> list[Any]:
    blocks = field(result, "content")
    return blocks if isinstance(blocks, list) else []


def _is_note(block: Any) -> bool:
    """Whether the gateway added it."""
    return isinstance(block, dict) and isinstance(meta := block.get("_meta"), dict) and meta_keys.ADVICE in meta


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _note(text: str) -> JsonObject:
    return {**_text_block(f"[{text}]"), "_meta": {meta_keys.ADVICE: True}}
