"""Checking arguments against the tool's schema, and correcting a model's usual slips."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, Validator

from toolscore.common.text import nearest, nearest_name, shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.call import Call, Handler
from toolscore.protocol.messages import Result, is_large, nests_too_deep, tool_failure
from toolscore.registry.schemas import properties_of
from toolscore.store.record import Outcome

REPAIR_ROUNDS = 4
MAX_ERRORS = 200
ERRORS_SHOWN = 5
_REPAIRABLE_KEYWORDS = ("type", "enum", "const", "anyOf", "oneOf")


class ValidateMiddleware:
    """Refuses arguments that break the tool's schema, unless they can be corrected in only one way, as "5" to 5."""

    async def handle(self, call_next: Handler, call: Call) -> Result:
        if isinstance(call.arguments, str):
            call.arguments = _parsed(call.arguments)
        if not isinstance(call.arguments, dict):
            return _refuse(call, f"Invalid arguments for {call.name}: they must be a JSON object.")
        if call.tool.former_names:
            call.arguments = _with_current_names(call.arguments, call.tool.former_names)
        known = call.tool.argument_names
        if known is not None and not known.issuperset(call.arguments):  # Many servers ignore these without a word.
            call.record.unknown_arguments = "\n".join(sorted(call.arguments.keys() - known)[:ERRORS_SHOWN])
        validator = call.tool.validator
        if validator is not None and not validator.is_valid(call.arguments):
            if is_large(call.arguments):
                problem = await in_turn(call.view.agent, _repair_or_explain, call, validator)
            else:
                problem = _repair_or_explain(call, validator)
            if problem:
                return _refuse(call, problem)
        return await call_next(call)


def _repair_or_explain(call: Call, validator: Validator) -> str | None:
    repaired = _repair(call.arguments, validator)
    if not validator.is_valid(repaired):
        return _explain(call, repaired, validator)
    call.arguments = repaired
    return None


def _with_current_names(arguments: dict[str, Any], former_names: dict[str, str]) -> dict[str, Any]:
    """An argument that is given under both names keeps both, for its server to refuse."""
    renamed = {former: name for former, name in former_names.items() if name not in arguments}
    return {renamed.get(name, name): value for name, value in arguments.items()}


def _refuse(call: Call, text: str) -> Result:
    call.record.outcome = Outcome.BAD_ARGUMENTS
    return tool_failure(text)


def _repair(arguments: dict[str, Any], validator: Validator) -> dict[str, Any]:
    """Only values that the schema refuses are touched, and only where one other reading exists."""
    repaired = copy.deepcopy(arguments)
    for _ in range(REPAIR_ROUNDS):
        # Where alternatives failed, the value as a whole is tried before its parts.
        outer = _errors(validator, repaired)
        if not (_repair_at(outer, repaired) or _repair_at(_inside_alternatives(outer), repaired)):
            break
    return arguments if nests_too_deep(repaired) else repaired


def _errors(validator: Validator, arguments: dict[str, Any]) -> list[ValidationError]:
    return list(islice(validator.iter_errors(arguments), MAX_ERRORS))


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


def _repair_at(errors: Iterable[ValidationError], arguments: dict[str, Any]) -> bool:
    changed = False
    for error in errors:
        if not (error.instance_path and error.schema_path and error.schema_path[-1] in _REPAIRABLE_KEYWORDS):
            continue
        *parents, key = error.instance_path
        try:
            container: Any = arguments
            for part in parents:
                container = container[str(part) if isinstance(container, dict) else part]
            key = str(key) if isinstance(container, dict) else key
            value = container[key]
        except (KeyError, IndexError, TypeError):
            continue  # repaired already, for another error
        if value is None and isinstance(container, dict):
            del container[key]  # a model's way of leaving an argument out
            changed = True
        elif isinstance(value, str) and not isinstance(parsed := _parsed(value), str):
            container[key], changed = parsed, True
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
    causes = [next(_inside_alternatives([error]), error) for error in errors[:ERRORS_SHOWN]]
    reasons = [*map(_reason, causes)]
    if len(errors) > ERRORS_SHOWN:
        reasons.append("and more")
    text = f"Invalid arguments for {call.name}: {'; '.join(reasons)}."
    text += _suggestion(arguments, known, call.tool.definition["inputSchema"].get("required"))
    if known and not all(len(each.instance_path) > 1 for each in causes):  # Inside an argument, they would mislead.
        text += f" It takes: {shorten(', '.join(known), 300)}."
    return text


def _suggestion(arguments: dict[str, Any], known: list[str], required: object) -> str:
    """Name the argument that an unknown one stands for. A required one that is absent is by far the likeliest."""
    unknown = [name for name in list(arguments)[:20] if name not in known]
    absent = [name for name in known if name not in arguments]
    needed = [name for name in absent if isinstance(required, list) and name in required]
    meant: dict[str, str] = {}
    for name in unknown:
        if match := nearest_name(name, absent) or nearest(name, needed):
            meant[name] = match
    unexplained = [name for name in unknown if name not in meant]
    still_needed = [name for name in needed if name not in meant.values()]
    if len(unexplained) == len(still_needed) == 1:
        meant[unexplained[0]] = still_needed[0]
    if not meant:
        return ""
    if len(unknown) == 1:
        return f' Did you mean "{meant[unknown[0]]}"?'
    pairs = [f'"{match}" for "{shorten(name, 100)}"' for name, match in meant.items()]
    return f" Did you mean {', and '.join(pairs)}?"


def _reason(error: ValidationError) -> str:
    message = error.message if len(error.message) < 300 else f"{error.message[:80]}...{error.message[-200:]}"
    if branches := getattr(error.kind, "context", None):
        wanted = [each.message.rpartition(" is not ")[2] for branch in branches for each in branch[:1]]
        message = f"{message.partition(' is not valid')[0]} is not {shorten(' or '.join(wanted), 300)}"
    if options := getattr(error.kind, "options", None):  # The library's own message names only three.
        listed = ", ".join(msgspec.json.encode(each).decode() for each in options[:50])
        message = f"{shorten(error.message.partition(' is not one of')[0], 100)} is not one of {shorten(listed, 600)}"
    path = ".".join(map(str, error.instance_path))
    return f"{path}: {message}" if path else message
