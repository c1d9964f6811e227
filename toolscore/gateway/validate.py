"""The layer that checks arguments against the tool's schema, and mends a model's usual slips."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, Validator

from toolscore.gateway.call import Call, Handler
from toolscore.kit.text import did_you_mean, shorten
from toolscore.protocol.messages import Result, nests_too_deep, tool_failure
from toolscore.registry.schemas import properties_of
from toolscore.store.record import Outcome

MENDING_ROUNDS = 4
MOST_ERRORS = 200
ERRORS_SHOWN = 5


async def validate(forward: Handler, call: Call) -> Result:
    if not isinstance(call.arguments, dict):
        call.arguments = _parsed(call.arguments) if isinstance(call.arguments, str) else call.arguments
        if not isinstance(call.arguments, dict):
            return _refuse(call, f"Invalid arguments for {call.name}: they must be a JSON object.")
    validator = call.tool.validator
    if validator is not None and not validator.is_valid(call.arguments):
        mended = _mend(call.arguments, validator)
        if not validator.is_valid(mended):
            return _refuse(call, _explain(call, mended, validator))
        call.arguments = mended
    return await forward(call)


def _refuse(call: Call, text: str) -> Result:
    call.record.outcome = Outcome.BAD_ARGUMENTS
    return tool_failure(text)


def _mend(arguments: dict[str, Any], validator: Validator) -> dict[str, Any]:
    """Only values that the schema refuses are touched, and only where one other reading exists."""
    mended = copy.deepcopy(arguments)
    for _ in range(MENDING_ROUNDS):
        # Where alternatives failed, the value as a whole is tried before its parts.
        outer = _errors(validator, mended)
        if not (_mend_at(outer, mended) or _mend_at(_inside_alternatives(outer), mended)):
            break
    return arguments if nests_too_deep(mended) else mended


def _errors(validator: Validator, arguments: dict[str, Any]) -> list[ValidationError]:
    return list(islice(validator.iter_errors(arguments), MOST_ERRORS))


def _inside_alternatives(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        # A branch that wants another type altogether is not the one that was meant.
        branches = [
            branch
            for branch in getattr(error.kind, "context", None) or ()
            if not any(_wants_another_type(each) and each.instance_path == error.instance_path for each in branch)
        ]
        if len(branches) == 1:
            yield from branches[0]
            yield from _inside_alternatives(branches[0])


def _wants_another_type(error: ValidationError) -> bool:
    return error.schema_path[-1:] == ["type"]


def _mend_at(errors: Iterable[ValidationError], arguments: dict[str, Any]) -> bool:
    changed = False
    for error in errors:
        if not error.instance_path or error.schema_path[-1:] not in (
            ["type"],
            ["enum"],
            ["const"],
            ["anyOf"],
            ["oneOf"],
        ):
            continue
        *parents, key = error.instance_path
        try:
            holder: Any = arguments
            for part in parents:
                holder = holder[str(part) if isinstance(holder, dict) else part]
            key = str(key) if isinstance(holder, dict) else key
            value = holder[key]
        except (KeyError, IndexError, TypeError):
            continue  # mended already, for another error
        if value is None and isinstance(holder, dict):
            del holder[key]  # a model's way of leaving an argument out
            changed = True
        elif isinstance(value, str) and not isinstance(parsed := _parsed(value), str):
            holder[key], changed = parsed, True
    return changed


def _parsed(text: str) -> Any:
    try:
        value = msgspec.json.decode({"True": "true", "False": "false"}.get(text, text))
    except (msgspec.DecodeError, RecursionError):
        return text
    return text if value is None or nests_too_deep([value]) else value


def _explain(call: Call, arguments: dict[str, Any], validator: Validator) -> str:
    errors = _errors(validator, arguments)
    known = list(properties_of(call.tool.definition["inputSchema"]))
    reasons = [_reason(next(_inside_alternatives([error]), error)) for error in errors[:ERRORS_SHOWN]]
    if len(errors) > ERRORS_SHOWN:
        reasons.append("and more")
    text = f"Invalid arguments for {call.name}: {'; '.join(reasons)}."
    absent = [name for name in known if name not in arguments]
    hints = (did_you_mean(name, absent) for name in list(arguments)[:20] if name not in known)
    return text + next(filter(None, hints), "") + (f" It takes: {shorten(', '.join(known), 300)}." if known else "")


def _reason(error: ValidationError) -> str:
    message = error.message if len(error.message) < 300 else f"{error.message[:80]}...{error.message[-200:]}"
    if branches := getattr(error.kind, "context", None):
        wanted = [each.message.rpartition(" is not ")[2] for branch in branches for each in branch[:1]]
        message = f"{message.partition(' is not valid')[0]} is not {shorten(' or '.join(wanted), 300)}"
    path = ".".join(map(str, error.instance_path))
    return f"{path}: {message}" if path else message
