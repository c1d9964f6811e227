"""Storing what a run's model was sent and what it said, and reading it back as conversations."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from toolscore.chat.completions import logprob_entries, split_reply
from toolscore.common.text import iso_time
from toolscore.common.threads import in_turn
from toolscore.protocol.messages import JsonObject
from toolscore.records.masking import SecretMasker
from toolscore.records.recorder import Recorder
from toolscore.store.trajectories import StoredTrajectory, TrajectoryStore

# The numbers of parts. Each pair is the first of some consecutive numbers, and how many they are.
Spans: TypeAlias = list[tuple[int, int]]

WHOLE_CONVERSATION = 0  # the number of its entry. The entries of single turns count from 1
NOT_STORED = 'The messages were not stored, because the manifest has "records": {"payloads": false}.'
_IDS_IN_A_PART = 256  # each prompt's token ids start with those of the one before, so most of these parts repeat
_FORMAT_WORDS = (
    *("role", "system", "developer", "user", "assistant", "tool", "content", "type", "text", "image_url", "url"),
    *("tool_calls", "tool_call_id", "id", "function", "name", "arguments", "description", "parameters"),
)


@dataclass
class Conversation:
    """Messages in which each reply of the model was made from exactly the messages before it, and these tools.

    `turns` has an object for each such reply, with the index of its `message` and its measurements. An assistant's
    message that it does not list was only context.
    """

    messages: list[JsonObject]
    tools: list[JsonObject] | None  # None if the loop did not say
    turns: list[JsonObject] = field(default_factory=list)
    role: str | None = None  # such as the planner


class _Entry(msgspec.Struct, rename="camel"):
    messages: Spans
    tools: Spans | None
    turns: list[JsonObject]  # in which `prompt_token_ids` is spans
    role: str | None = None


class Trajectories:
    """Stores the messages of runs, with secrets masked. Nothing is stored if the records keep no payloads."""

    def __init__(self, store: TrajectoryStore, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder

    async def put(self, agent: str, run: str, number: int, conversation: Conversation) -> bool:
        """Returns whether it was stored.

        With the number of a turn, the last message is the model's reply. The whole conversation replaces all turns.
        """
        if not self._recorder.keeps_payloads:
            return False
        self._recorder.schedule_cleanup(await in_turn(agent, self._put, agent, run, number, conversation))
        return True

    def _put(self, agent: str, run: str, number: int, given: Conversation) -> int:
        masker = self._recorder.masker.for_agent(agent)
        masked_tools = [_masked(each, masker) for each in given.tools or ()]
        tools = [msgspec.json.encode(each) for each in masked_tools]
        has_secret = masked_tools != (given.tools or [])
        messages: list[bytes] = []
        turns: list[JsonObject] = []
        for index, each in enumerate(given.messages):
            message, measured = split_reply(each) if each["role"] == "assistant" else (each, None)
            masked = _masked(message, masker)
            messages.append(msgspec.json.encode(masked))
            is_masked = masked != message
            if measured is not None and (number == WHOLE_CONVERSATION or index == len(given.messages) - 1):
                turn = _masked_turn(measured, masker, prompt_has_secret=has_secret, reply_has_secret=is_masked)
                turns.append({"message": index, **({"timestamp": iso_time(time.time())} if number else {}), **turn})
            has_secret |= is_masked
        prompts = [_in_parts(each.get("prompt_token_ids", [])) for each in turns]

        def entry(numbers: Mapping[bytes, int]) -> bytes:
            def spans(parts: list[bytes]) -> Spans:
                return _spans(numbers[each] for each in parts)

            stored = [
                turn | ({"prompt_token_ids": spans(ids)} if ids else {})
                for turn, ids in zip(turns, prompts, strict=True)
            ]
            role = given.role and masker.text(given.role)
            return msgspec.json.encode(
                _Entry(spans(messages), None if given.tools is None else spans(tools), stored, role)
            )

        parts = [*tools, *messages, *(part for each in prompts for part in each)]
        source, is_whole = self._recorder.source, number == WHOLE_CONVERSATION
        return self._store.put(source, agent, run, number, parts, entry, replaces_all=is_whole)


def _masked(value: Any, masker: SecretMasker) -> Any:
    """The format's own words are kept, because a secret could equal one, such as a placeholder for a key."""
    masked = masker.masked(value)
    if masked is value or not isinstance(value, dict | list):
        return masked
    if isinstance(value, list):
        return [_masked(each, masker) for each in value]
    return {
        key if key in _FORMAT_WORDS else masker.text(key): (
            each if key in ("role", "type") and each in _FORMAT_WORDS else _masked(each, masker)
        )
        for key, each in value.items()
    }


def _masked_turn(
    measured: JsonObject, masker: SecretMasker, *, prompt_has_secret: bool, reply_has_secret: bool
) -> JsonObject:
    """Tokens spell a secret in pieces, which cannot be masked. So they are left out, and `withheld` names them."""
    entries = logprob_entries(measured.get("logprobs"))
    spelled = "".join(str(each.get("token")) for each in entries if isinstance(each, dict))
    reply_has_secret = reply_has_secret or masker.text(spelled) != spelled
    spells_secret = {"logprobs": reply_has_secret, "token_ids": reply_has_secret, "prompt_token_ids": prompt_has_secret}
    withheld = [key for key in measured if spells_secret.get(key)]
    kept = {
        key: each if key.endswith("_ids") else masker.masked(each)
        for key, each in measured.items()
        if key not in withheld
    }
    return {**kept, "withheld": withheld} if withheld else kept


def _in_parts(ids: list[int]) -> list[bytes]:
    return [msgspec.json.encode(ids[start : start + _IDS_IN_A_PART]) for start in range(0, len(ids), _IDS_IN_A_PART)]


def _spans(numbers: Iterable[int]) -> Spans:
    spans: Spans = []
    for number in numbers:
        if spans and sum(spans[-1]) == number:
            spans[-1] = (spans[-1][0], spans[-1][1] + 1)
        else:
            spans.append((number, 1))
    return spans


def conversations_in(stored: StoredTrajectory) -> Iterator[Conversation]:
    """A turn joins the conversation before it if its request began with that, and offered the same tools."""
    parts = {number: msgspec.json.decode(each) for number, each in stored.parts.items()}

    def expanded(spans: Spans) -> list[Any]:
        return [parts[number] for first, length in spans for number in range(first, first + length)]

    last: Conversation | None = None
    for number in sorted(stored.entries):
        entry = msgspec.json.decode(stored.entries[number], type=_Entry)
        for turn in entry.turns:
            if "prompt_token_ids" in turn:
                turn["prompt_token_ids"] = [id for part in expanded(turn["prompt_token_ids"]) for id in part]
        tools = None if entry.tools is None else expanded(entry.tools)
        this = Conversation(expanded(entry.messages), tools, entry.turns, entry.role)
        if last and continues(this, last) and (this.tools, this.role) == (last.tools, last.role):
            this.turns = [*last.turns, *this.turns]
        elif last:
            yield last
        last = this
    if last:
        yield last


def continues(later: Conversation, earlier: Conversation) -> bool:
    length = len(earlier.messages)
    return len(later.messages) > length and later.messages[:length] == earlier.messages
