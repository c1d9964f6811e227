"""Answering calls from a recording."""

import difflib
from collections import Counter
from typing import Any

from toolscore.common.comparison import agrees, canonical, difference
from toolscore.common.redaction import MASK
from toolscore.common.text import count, shorten
from toolscore.protocol.messages import Result, RpcError, tool_failure
from toolscore.records.export.reader import RecordedCall, RecordedRun

_COMPARED_CHARACTERS = 2000
_CANDIDATES = 200

Key = tuple[str, str]  # a tool, and its arguments


class _Answers:
    def __init__(self, runs: list[RecordedRun]) -> None:
        self.by_call: dict[Key, list[RecordedCall]] = {}
        for call in (call for run in runs for call in run.top_level):
            self.by_call.setdefault((call.tool, canonical(call.arguments)), []).append(call)
        self._masked = [key for key in self.by_call if MASK in key[1]]

    def key_for(self, tool: str, arguments: Any) -> Key | None:
        if (key := (tool, canonical(arguments))) in self.by_call:
            return key
        matching = (key for key in self._masked if key[0] == tool and agrees(self.by_call[key][0].arguments, arguments))
        return next(matching, None)

    def nearest(self, tool: str, arguments: Any) -> RecordedCall | None:
        keys = [key for key in self.by_call if key[0] == tool] or list(self.by_call)
        matcher = difflib.SequenceMatcher(b=f"{tool} {canonical(arguments)}"[:_COMPARED_CHARACTERS], autojunk=False)

        def against(key: Key) -> difflib.SequenceMatcher[str]:
            matcher.set_seq1(" ".join(key)[:_COMPARED_CHARACTERS])
            return matcher

        likely = sorted(keys, key=lambda key: -against(key).quick_ratio())[:_CANDIDATES]
        return self.by_call[max(likely, key=lambda key: against(key).ratio())][0] if keys else None


class Replay:
    """Looks up the recorded answer to a call. Each workspace and run label gets the answers from the start."""

    def __init__(self, runs: list[RecordedRun]) -> None:
        self.runs = runs
        self._all = _Answers(runs)
        labels = {run.label for run in runs}
        self._by_label = {label: _Answers([run for run in runs if run.label == label]) for label in labels}
        self._times_answered: Counter[tuple[str, str, Key]] = Counter()

    def answer(self, owner: str, label: str, tool: str, arguments: Any) -> Result | None:
        """None if the recording has no such call."""
        answers = self._by_label.get(label, self._all)
        if (key := answers.key_for(tool, arguments)) is None:
            return None
        calls, turn = answers.by_call[key], self._times_answered[owner, label, key]
        if turn == len(calls):
            return tool_failure(
                f"The recording has this call of {tool} only {count(turn, 'time')}, and has given all its answers. "
                "To start over, call under a new run label."
            )
        self._times_answered[owner, label, key] += 1
        if (error := calls[turn].protocol_error) is not None:
            raise RpcError.from_wire(error)
        return calls[turn].answer()

    def explain_miss(self, label: str, tool: str, arguments: Any) -> str:
        """This blocks."""
        text = f"This call of {tool} is not in the recording."
        if (nearest := self._by_label.get(label, self._all).nearest(tool, arguments)) is None:
            return f"{text} It has no calls."
        text += f" The nearest one is {nearest.tool} {shorten(canonical(nearest.arguments), 1000)}"
        if nearest.tool != tool:
            return text
        return "\n".join([text, "(- recorded, + this call)", *difference(nearest.arguments, arguments)])
