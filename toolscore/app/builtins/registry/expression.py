"""A JMESPath expression that is checked before it is used, and evaluated within limits of time and size."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from toolscore.app.builtins.registry import exact_json
from toolscore.common.errors import Failure
from toolscore.common.text import did_you_mean, shorten
from toolscore.protocol.messages import JsonObject

MAX_LENGTH = 1000
MAX_SECONDS = 3.0
MAX_GROWTH = 4  # A value may be this many times as large as the whole result,
EXTRA_SIZE = 100_000  # plus this many characters.
MAX_TOTAL_GROWTH = 10  # All the strings that functions make may together be this many times that.

# Kinds of node. These evaluate only their first child on their own input, and the others on what that gives:
_CHAINS = {
    "subexpression",
    "index_expression",
    "pipe",
    "flatten",
    "projection",
    "filter_projection",
    "value_projection",
}
# These give a part of their input, or what one of their children gave:
_NEVER_GROW = {"field", "index", "current", "identity", "subexpression", "index_expression", "pipe", "key_val_pair"}


class Selected(NamedTuple):
    """What an expression gave."""

    text: str  # as JSON
    is_match: bool  # false if it is null or empty, unless the data has that very value
    absent_keys: list[str]  # those that the expression looked for, and never found


class Expression:
    """A valid JMESPath expression. The constructor raises a `Failure` for any other text."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise Failure(f"select: it has more than {MAX_LENGTH:,} characters.")
        try:
            self._tree: Any = jmespath.compile(text).parsed
            for node in _nodes(self._tree):
                _check(node)
        except JMESPathError as error:
            example = "Write it as in items[?state=='open'].{id: id, title: title}, with no leading $ or dot."
            raise Failure(f"select is not JMESPath. {error}\n{example}") from None
        except (RecursionError, ValueError):
            raise Failure("select: it nests too deeply, or has a number that is too long.") from None

    def starts_with_key(self, key: str) -> bool:
        """Whether it looks up this key in the value that it is given."""
        return _starts_with_key(self._tree, key)

    def select(self, value: Any, size: int) -> Selected:
        """This blocks. `size` is the length of `value` as JSON."""
        interpreter = _LimitedInterpreter(MAX_GROWTH * size + EXTRA_SIZE)
        try:
            found = interpreter.visit(self._tree, value)
            is_match = found is interpreter.last_looked_up or not _is_empty(found)
            return Selected(exact_json.dumps(found), is_match, sorted(interpreter.absent_keys - interpreter.found_keys))
        except JMESPathTypeError as error:  # Its own message quotes the whole value.
            wanted = " or ".join(error.expected_types)
            raise Failure(f"{error.function_name}() takes {wanted}, and got {error.actual_type}") from None
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Failure(shorten(str(error), 200)) from None


class _LimitedInterpreter(TreeInterpreter):
    """Stops an expression that runs too long or builds too much, and notes which keys it looks up.

    `[@, @]` doubles a value without copying it. So sizes count each part as often as it would be written out.
    """

    def __init__(self, max_size: int) -> None:
        super().__init__()
        self.found_keys: set[str] = set()
        self.absent_keys: set[str] = set()
        self.last_looked_up: Any = NotImplemented
        self._deadline = time.monotonic() + MAX_SECONDS
        self._max_size = max_size
        self._room = MAX_TOTAL_GROWTH * max_size
        self._sizes: dict[int, tuple[int, object]] = {}  # by id, with the value, so that no other gets that id
        self._builtins = Functions()

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_time()
        value = super().visit(node, *args, **kwargs)
        if node["type"] not in _NEVER_GROW:
            self._check_size(self._size(value))
        return value

    def visit_field(self, node: Any, value: Any) -> Any:
        if isinstance(value, dict) and node["value"] in value:
            self.found_keys.add(node["value"])
            self.last_looked_up = value[node["value"]]
            return self.last_looked_up
        self.absent_keys.add(node["value"])
        self.last_looked_up = NotImplemented
        return None

    def visit_function_expression(self, node: Any, value: Any) -> Any:
        name, arguments = node["value"], [self.visit(child, value) for child in node["children"]]
        if name == "join" and isinstance(arguments[0], str) and isinstance(arguments[1], list):
            self._check_size(len(arguments[0]) * len(arguments[1]))
        if name == "to_string" and not isinstance(arguments[0], str):
            self._check_size(self._size(arguments[0]))
            made = exact_json.dumps(arguments[0])
        else:
            made = self._builtins.call_function(name, arguments)
        self._room -= len(made) if isinstance(made, str) else 0
        return made

    def _size(self, value: Any) -> int:
        """No more than its length as JSON."""
        if isinstance(value, str):
            return len(value) + 2
        if not isinstance(value, list | dict):
            return value.bit_length() // 4 + 1 if isinstance(value, int) else 1
        if id(value) not in self._sizes:
            self._check_time()
            self._room -= len(value)
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            self._sizes[id(value)] = 2 + sum(map(self._size, parts)), value
        return self._sizes[id(value)][0]

    def _check_size(self, size: int) -> None:
        if size > self._max_size or self._room < 0:
            raise Failure("it builds far more than the result holds")

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise Failure(f"it took more than {MAX_SECONDS:g} s")


def _children(node: JsonObject) -> list[JsonObject]:
    return [child for child in node["children"] if isinstance(child, dict)]  # those of a slice are numbers


def _nodes(node: JsonObject) -> Iterator[JsonObject]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _check(node: JsonObject) -> None:
    """The library finds these mistakes only when it evaluates the node."""
    if node["type"] == "slice" and node["children"][2] == 0:
        raise Failure("select: a slice cannot have a step of 0.")
    if node["type"] != "function_expression":
        return
    name, given = node["value"], len(node["children"])
    if name not in Functions.FUNCTION_TABLE:
        raise Failure(f"select: JMESPath has no function {name}().{did_you_mean(name, Functions.FUNCTION_TABLE)}")
    parameters = Functions.FUNCTION_TABLE[name]["signature"]
    if given < len(parameters) or (given > len(parameters) and not parameters[-1].get("variadic")):
        raise Failure(f"select: {name}() takes {len(parameters)} argument(s), and was given {given}.")


def _starts_with_key(node: JsonObject, key: str) -> bool:
    if node["type"] == "field":
        return bool(node["value"] == key)
    children = [] if node["type"] == "expref" else _children(node)
    if node["type"] in _CHAINS and children:
        is_on_input = children[0]["type"] == "current" and node["type"] in ("subexpression", "pipe")  # `@.a` is `a`
        children = children[1:2] if is_on_input else children[:1]
    return any(_starts_with_key(child, key) for child in children)


def _is_empty(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_empty, value.values() if isinstance(value, dict) else value))
    return value is None
