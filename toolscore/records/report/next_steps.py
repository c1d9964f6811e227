"""What to do about each kind of finding. Commands and manifest keys stand between backticks."""

import re

from toolscore.common import shell_words
from toolscore.store.record import Outcome

LARGE_RESULT_TOKENS = 2500
LARGE_DEFINITION_TOKENS = 1000
SLOW_SECONDS = 10.0

_NEW_DESCRIPTION = "`tools.NAME.description` in the manifest sets a new one, which starts the tool's score afresh."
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
    (
        r"time[ds]? ?out|did not answer",
        "If it needs more time, raise its `timeout`, in the manifest or in its own code.",
    ),
    (
        r"connect|econn|enotfound|unreachable|unavailable|socket|network|fetch failed|request failed|\b5\d\d\b",
        "Check that the service behind it is running, and that its address is right.",
    ),
)


def for_failures(server: str | None, outcome: str, error: str) -> str:
    if server is None:
        return "Its server could not be started. `toolscore status` says why."
    logs = f"`toolscore logs {shell_words.quote(server)}` shows what the server wrote."
    if advice := next((text for pattern, text in _ADVICE_BY_ERROR if re.search(pattern, error, re.IGNORECASE)), None):
        return f"{advice} {logs}"
    if outcome != Outcome.TOOL_ERROR:
        return f"The server broke down, or had an internal error. {logs}"
    return f"{logs} If the callers are at fault, say so in the server's `outcomes`."


def for_recovery(server: str | None) -> str:
    logs = f" If it happens again, see `toolscore logs {shell_words.quote(server)}`." if server else ""
    return f"It works now.{logs}"


def for_mistake(outcome: str, *, runs_callers_code: bool) -> str:
    if runs_callers_code and outcome == Outcome.CALLER_ERROR:
        return "Most likely the caller's own command or code failed. If it lacked a program or package, install that."
    what = "give an example of a right call" if outcome == Outcome.BAD_ARGUMENTS else "say how to avoid this error"
    return f"Have the tool's description {what}. {_NEW_DESCRIPTION}"


def suggestion_in(error: str, argument: str = "") -> str | None:
    """The name that the gateway suggested to the caller, for a tool or for this argument."""
    found = re.search(rf'"([^"]+)" for "{re.escape(argument)}"|Did you mean "([^"]+)"(?:\?| or )', error)
    return (found[1] or found[2]) if found else None


def for_missing_tool(error: str, *, exists: bool) -> str:
    if exists:
        return "It exists now. If callers still miss it, check that they use the right route."
    if meant := suggestion_in(error):
        return f"Callers may mean `{meant}`. If so, give it the name that they expect. If not, add this tool."
    return "Add a tool that does this, or tell callers which tool to use in its place."


def for_missing_argument(meant: str | None, *, was_ignored: bool) -> str:
    ignored = "Calls with it succeeded, so callers may wrongly think that it worked. " if was_ignored else ""
    if meant:
        return f"{ignored}Callers may mean `{meant}`. Name that in the tool's description, or accept both."
    return f"{ignored}Add this argument, or say in the tool's description that there is none."


def for_cost(mean_seconds: float, mean_tokens: float, definition_tokens: int) -> str | None:
    if mean_tokens >= LARGE_RESULT_TOKENS:
        return "Its results are long. Set the server's `maxResultChars`, or have callers use `select`."
    if definition_tokens >= LARGE_DEFINITION_TOKENS:
        return f"Its definition is long, so shorten its description. {_NEW_DESCRIPTION}"
    if mean_seconds >= SLOW_SECONDS:
        return "It is slow. Look at its calls to see which arguments make it so."
    return None


def for_unused(*, is_whole_server: bool) -> str:
    step = (
        "Remove or disable the server"
        if is_whole_server
        else "Hide them, by listing the tools that are used in the server's `onlyTools`"
    )
    return f"{step}. Or connect agents to /mcp/registry, where they find tools by searching."
