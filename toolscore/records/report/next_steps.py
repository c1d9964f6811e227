"""What to do about each kind of finding. Commands and manifest keys stand between backticks."""

import re
import shlex
from collections.abc import Collection

from toolscore.common.text import nearest_name
from toolscore.store.record import Outcome

LARGE_RESULT_TOKENS = 2500
LARGE_DEFINITION_TOKENS = 1000
SLOW_SECONDS = 10.0

# The first pattern that an error matches gives the advice.
_ADVICE_BY_ERROR = (
    (
        r"\b429\b|rate.?limit|quota|too many requests",
        "Its back end is limiting it: raise the quota, or call it less often.",
    ),
    (
        r"\b40[13]\b|unauthori[sz]ed|forbidden|credential|api.?key|\btoken\b|log ?in",
        "Check the server's key or login, which may have expired.",
    ),
    (r"time[ds]? ?out|did not answer", "If it needs more time, raise the server's `timeout`."),
    (
        r"connect|econn|enotfound|unreachable|unavailable|\b50[234]\b",
        "Check that the service behind it is running, and that its address is right.",
    ),
)


def for_failures(server: str | None, outcome: str, error: str) -> str:
    if server is None:
        return "Its server could not be started. `toolscore status` says why."
    logs = f"`toolscore logs {shlex.quote(server)}` shows what the server wrote."
    if advice := next((text for pattern, text in _ADVICE_BY_ERROR if re.search(pattern, error, re.IGNORECASE)), None):
        return f"{advice} {logs}"
    if outcome != Outcome.TOOL_ERROR:
        return f"The server did not answer. {logs}"
    return f"{logs} If the callers are at fault, say so in the server's `outcomes`."


def for_recovery(server: str | None) -> str:
    logs = f" If it happens again, see `toolscore logs {shlex.quote(server)}`." if server else ""
    return f"It works now.{logs}"


def for_mistake(outcome: str) -> str:
    if outcome == Outcome.BAD_ARGUMENTS:
        return "Give an example of a right call in the tool's description. The server's `tools` key can replace that."
    return "Say in the tool's description what must exist, or be called first. The server's `tools` key can replace it."


def for_missing_tool(name: str, tools: Collection[str]) -> str:
    if name in tools:
        return "It exists now. If callers still miss it, check that they use the right route."
    prefix, _, rest = name.partition("_")
    siblings = [each.removeprefix(f"{prefix}_") for each in tools if each.startswith(f"{prefix}_")]
    if near := nearest_name(rest, siblings[:1000]):
        return f"Callers may mean `{prefix}_{near}`. Rename that in the server's `tools` key, or add this tool."
    return "Add a tool that does this, or tell callers which tool to use in its place."


def for_missing_argument(name: str, arguments: Collection[str], *, was_ignored: bool) -> str:
    ignored = "Calls with it succeeded, so callers may wrongly think that it worked. " if was_ignored else ""
    if near := nearest_name(name, arguments):
        return f"{ignored}Callers may mean `{near}`. Name that in the tool's description, or accept both."
    return f"{ignored}Add this argument, or say in the tool's description that there is none."


def for_cost(mean_seconds: float, mean_tokens: float, definition_tokens: int) -> str | None:
    if mean_tokens >= LARGE_RESULT_TOKENS:
        return "Its results are long. Set the server's `maxResultChars`, or have callers use `select`."
    if definition_tokens >= LARGE_DEFINITION_TOKENS:
        return "Its definition is long. Give it a shorter description in the server's `tools` key."
    if mean_seconds >= SLOW_SECONDS:
        return "It is slow. Look at its calls to see which arguments make it so."
    return None


def for_unused(*, is_whole_server: bool) -> str:
    step = "Remove or disable the server" if is_whole_server else "List the others in the server's `onlyTools`"
    return f"{step}, or connect agents to /mcp/registry, where they find tools by searching."
