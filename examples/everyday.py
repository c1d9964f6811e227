"""Things that a model gets wrong on its own: the time, dates, arithmetic and counting.

Serve it with `toolscore launch examples/everyday.py`.
"""

import ast
import datetime as dt
import difflib
import math
import operator
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from toolscore import ToolError, tool

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
FUNCTIONS = {"sqrt": math.sqrt, "log": math.log, "sin": math.sin, "cos": math.cos, "abs": abs, "round": round}
CONSTANTS = {"pi": math.pi, "e": math.e}
LARGEST_POWER_BITS = 10_000


@tool(read_only=True)
def now(timezone: str = "UTC") -> str:
    """The current date, time and weekday.

    Args:
        timezone: An IANA name, such as Europe/Paris.
    """
    try:
        zone = dt.UTC if timezone == "UTC" else ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(f"Unknown time zone {timezone!r}. Use an IANA name, such as Asia/Tokyo.") from None
    moment = dt.datetime.now(zone)
    return f"{moment:%A} {moment.isoformat(timespec='seconds')}"


@tool(read_only=True)
def days_between(start: dt.date, end: dt.date) -> int:
    """Count the days from one date to another; negative if the end comes first."""
    return (end - start).days


@tool(read_only=True)
def calculate(expression: str) -> int | float:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers with + - * / // % **, parentheses, pi, e, sqrt, log, sin, cos, abs and round.
    """
    try:
        value = evaluate(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ArithmeticError, ValueError, TypeError) as error:
        raise ToolError(f"Cannot work out {expression!r}: {error}.") from None
    if not (isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))):
        raise ToolError(f"{expression!r} is not a finite real number.")
    return value


def evaluate(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            first, second = evaluate(left), evaluate(right)
            if isinstance(op, ast.Pow) and abs(second) * math.log2(max(abs(first), 1)) > LARGEST_POWER_BITS:
                raise OverflowError("the result is too large")
            return OPERATORS[type(op)](first, second)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](*map(evaluate, arguments))
    raise ValueError(f"{ast.unparse(node)} is not arithmetic")


@dataclass
class Counts:
    characters: int
    words: int
    lines: int


@tool(read_only=True)
def count_text(text: str) -> Counts:
    """Count the characters, words and lines of a text."""
    return Counts(len(text), len(text.split()), len(text.splitlines()))


@tool(read_only=True)
def compare_texts(old: str, new: str) -> str:
    """Show how two texts differ, as a unified diff."""
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), "old", "new", lineterm="")
    return "\n".join(lines) or "Their lines are the same."
