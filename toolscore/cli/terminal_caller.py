"""The person at the terminal as a tool's caller: they see its progress and logs, and answer its questions."""

import sys

from toolscore.authoring.workers import WorkerThreads
from toolscore.cli.output import warn
from toolscore.cli.values import value_from_text
from toolscore.common.text import printable
from toolscore.protocol import eras
from toolscore.protocol.calls import Caller, cannot_answer
from toolscore.protocol.messages import JsonObject, Result


class TerminalCaller(Caller):
    def __init__(self) -> None:
        super().__init__("terminal")
        self.log_level = "info"
        if sys.stdin.isatty() and sys.stderr.isatty():
            self.capabilities = {"elicitation": {"form": {}, "url": {}}}

    def progress(self, params: JsonObject) -> None:
        if sys.stderr.isatty():
            amount = "/".join(
                f"{params[key]:g}" for key in ("progress", "total") if type(params.get(key)) in (int, float)
            )
            warn(f"[{amount}] {params.get('message') or ''}")

    def notify(self, method: str, params: JsonObject) -> None:
        if method == eras.LOG:
            warn(f"[{params.get('level')}] {params.get('data')}")

    async def ask(self, method: str, params: JsonObject) -> Result:
        if not self.can_answer(method):
            raise cannot_answer(method)
        answer: Result = await WorkerThreads().run(lambda: _fill_in(params))
        return answer


def _fill_in(params: JsonObject) -> Result:
    warn(str(params.get("message", "")))
    try:
        if params.get("mode") == "url":
            _prompt(f"Open {params.get('url')}, then press Enter")
            return {"action": "accept"}
        content = {}
        for name, schema in params.get("requestedSchema", {}).get("properties", {}).items():
            choices = f" ({' / '.join(map(str, schema['enum']))})" if "enum" in schema else ""
            text = _prompt(label := f"{schema.get('title', name)}{choices}")
            while choices and text not in map(str, schema["enum"]):
                text = _prompt(f"Type one of the choices, or Ctrl-D to decline. {label}")
            if text:
                content[name] = value_from_text(text, schema)
    except EOFError:
        return {"action": "cancel"}
    return {"action": "accept", "content": content}


def _prompt(label: str) -> str:
    print(printable(label), end=": ", file=sys.stderr, flush=True)
    return input().strip()
