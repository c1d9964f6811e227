"""A run's trajectory, from which both training formats are written."""

from dataclasses import dataclass

from toolscore.common.text import count
from toolscore.protocol.messages import JsonObject
from toolscore.records.export.from_calls import conversation_from_calls, recorded_tools
from toolscore.records.export.jsonl import describe_run, encode_line, read_again, run_lines
from toolscore.records.export.reader import RecordedRun, parse_recording
from toolscore.records.trajectories import WHOLE_CONVERSATION, Conversation, conversations_in
from toolscore.store.history import CallHistory, Row
from toolscore.store.trajectories import TrajectoryStore

_NO_PROMPT = "It has no prompt. Hand in its messages, or put `prompt` in its metadata."
_NO_REWARD = "It has no reward. Leave it out if it ended in an error, or else put `reward` in its metadata."
_NO_MESSAGES = "Its task's turns are not stored, so it lacks the system prompt and the model's own words."
_WITHHELD = "Some of its logprobs or token ids are left out, because they spelled a secret."


@dataclass
class Trajectory:
    """The conversations of one run, and what a person who trains on them should know."""

    metadata: JsonObject  # the run's, with its label and its agent
    source: str  # "turns", "messages" or "calls"
    conversations: list[Conversation]
    warnings: list[str]


def read_trajectory(
    history: CallHistory, store: TrajectoryStore, run: Row, *, has_pictures_in_results: bool
) -> Trajectory:
    """If the run has no messages, they are made from its calls. `has_pictures_in_results` applies to those."""
    stored = store.get(run.agent, run.label)
    metadata = {
        **describe_run(read_again(history, run))["metadata"],
        "run": run.label,
        "agent": run.agent,
        "trimmed": run.trimmed,
    }
    warnings = []
    if stored.entries:
        source = "messages" if WHOLE_CONVERSATION in stored.entries else "turns"
        conversations = list(conversations_in(stored))
        if without_tools := [each for each in conversations if each.tools is None]:
            tools = recorded_tools(_recorded(history, run))
            for each in without_tools:
                each.tools = tools
        if missing := max(stored.entries) - len(stored.entries.keys() - {WHOLE_CONVERSATION}):
            warnings.append(f"It lacks {count(missing, 'turn')} of its model.")
        if any("withheld" in turn for each in conversations for turn in each.turns):
            warnings.append(_WITHHELD)
    else:
        source = "calls"
        conversations = [
            conversation_from_calls(_recorded(history, run), has_pictures_in_results=has_pictures_in_results)
        ]
        if {"task", "purpose"} <= metadata.keys():
            warnings.append(_NO_MESSAGES)
        if run.trimmed:
            warnings.append(f"Retention has removed its first {count(run.trimmed, 'call')}.")
    if not any(message["role"] == "user" for each in conversations for message in each.messages) or (
        source == "calls" and metadata.get("prompt") is None
    ):
        warnings.append(_NO_PROMPT)
    if metadata.get("reward") is None:
        warnings.append(_NO_REWARD)
    return Trajectory(metadata, source, conversations, warnings)


def _recorded(history: CallHistory, run: Row) -> RecordedRun:
    return parse_recording((encode_line(each).decode() for each in run_lines(history, run)), run.label)[0]
