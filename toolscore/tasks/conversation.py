"""A model calling tools, turn by turn, until it concludes."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import jsonschema_rs

from toolscore.common.text import did_you_mean, shorten
from toolscore.protocol.messages import JsonObject
from toolscore.tasks import prompts
from toolscore.tasks.context_window import head_and_tail
from toolscore.tasks.journal import Journal
from toolscore.tasks.model import ChatModel
from toolscore.tasks.steps import Step
from toolscore.tasks.toolbox import Observation

Ask: TypeAlias = Callable[[str], Awaitable[str | None]]

MAX_OBSERVATION_LENGTH = 100_000
MAX_TOOLS = 100  # offered at once; OpenAI's API takes 128
HUMAN_ASK = "human_ask"
NO_ANSWER = "Nobody can answer. Decide for yourself, and say what you assumed."


class Conclusion(NamedTuple):
    tool: str | None  # None if it only spoke
    arguments: JsonObject


@dataclass
class Conversation:
    journal: Journal
    model: ChatModel
    role: str
    instructions: str
    brief: str
    endings: list[JsonObject]  # the tools by which it concludes
    ask: Ask | None = None
    _tools: dict[str, JsonObject] | None = None  # the gateway's; None if it may use none
    _said: list[JsonObject] = field(default_factory=list)

    async def load_tools(self, query: str) -> None:
        await self._find_tools(query, self.journal.profile.always_tools)

    async def _find_tools(self, query: str, also: Sequence[str] = ()) -> str:
        async def search(step: Step) -> None:
            toolbox = self.journal.toolbox
            found = await toolbox.search(query, self.journal.profile.tools)
            found += [each for name in also for each in await toolbox.search(name, 3) if each["name"] == name]
            # `ask` stands in for that one, and also reaches a terminal.
            tools = {each["name"]: each for each in found if each["name"] != HUMAN_ASK}
            step.output, step.details = ", ".join(tools) or "No tool was found.", {"tools": list(tools.values())}

        step = await self.journal.run_step(Step("search", shorten(query, 200)), search)
        known = {**(self._tools or {}), **{each["name"]: each for each in step.details["tools"]}}
        self._tools = dict(list(known.items())[-MAX_TOOLS:])
        return step.output

    async def run(self) -> Conclusion:
        while True:
            turn = await self.journal.run_step(Step("turn", self.role), self._take_turn)
            calls, conclusion = turn.details["calls"], None
            if not calls and turn.output.strip():
                return Conclusion(None, {"answer": turn.output.strip()})
            if not calls:
                self._said.append({"role": "user", "content": "You said nothing. Go on, or conclude."})
                continue
            self._said.append({"role": "assistant", "content": turn.output or None, "tool_calls": [*map(_echo, calls)]})
            for call in calls:  # in order, since one may need what another does
                outcome = await self._perform(call["function"]["name"], call["function"]["arguments"], len(calls))
                if isinstance(outcome, Conclusion):
                    conclusion = outcome
                else:
                    self._said.append({"role": "tool", "tool_call_id": call["id"], "content": outcome})
            if conclusion:
                return conclusion

    @property
    def _own_tools(self) -> dict[str, JsonObject]:
        own = [*self.endings, *[prompts.DISCOVER] * (self._tools is not None), *[prompts.ASK] * bool(self.ask)]
        return {each["name"]: each for each in own}

    async def _take_turn(self, step: Step) -> None:
        brief = "\n\n".join([self.brief, *(f"The user adds: {each}" for each in self.journal.user_remarks)])
        opening = [{"role": "system", "content": self.instructions}, {"role": "user", "content": brief}]
        # Not every server can take a lone surrogate, even as an escape.
        messages = json.loads(json.dumps([*opening, *self._said], ensure_ascii=False).encode(errors="replace"))
        turn = await self.model.turn(messages, [*(self._tools or {}).values(), *self._own_tools.values()])
        ids = [each.get("id") for each in turn.calls]
        calls = [
            each
            if each.get("id") and ids.count(each["id"]) == 1
            else {**each, "id": f"c{len(self._said):05}{index:03}"}
            for index, each in enumerate(turn.calls)
        ]
        step.output, step.tokens, step.details = turn.text, turn.tokens, {"model": turn.model, "calls": calls}
        step.details |= {"trouble": turn.fallback_reason} if turn.fallback_reason else {}

    async def _perform(self, name: str, written: str, calls_in_turn: int) -> str | Conclusion:
        try:
            arguments = self._checked(name, written, calls_in_turn)
        except ValueError as mistake:
            refused = Step("call", name, str(mistake), {"arguments": written, "isMalformed": True}, has_failed=True)
            return (await self.journal.run_step(refused)).output
        if name not in self._own_tools:
            return await self._call(name, arguments)
        if name == "discover":
            return await self._find_tools(arguments["query"])
        return await self._ask(arguments["question"]) if name == "ask" else Conclusion(name, arguments)

    def _checked(self, name: str, written: str, calls_in_turn: int) -> JsonObject:
        if (arguments := _parsed(written)) is None:
            raise ValueError(f"The arguments are not a JSON object, so {name} was not called: {shorten(written, 300)}")
        if (own := self._own_tools.get(name)) is None:
            if self._tools is None:
                raise ValueError(f"You have no tool {name}. Yours: {', '.join(self._own_tools) or 'none'}.")
            return arguments
        if own in self.endings and calls_in_turn > 1:
            raise ValueError(f"Call {name} by itself, once you have seen the other results.")
        if name == "finish" and not isinstance(arguments.get("answer", ""), str):
            arguments["answer"] = json.dumps(arguments["answer"])
        if error := next(jsonschema_rs.iter_errors(own["inputSchema"], arguments), None):
            place = ".".join(map(str, error.instance_path))
            raise ValueError(
                f"Invalid arguments for {name}: {f'{place}: ' if place else ''}{shorten(error.message, 300)}"
            )
        return arguments

    async def _call(self, name: str, arguments: JsonObject) -> str:
        async def call(step: Step) -> None:
            task, hint = self.journal.task, did_you_mean(name, self._tools or ()) or " `discover` finds tools."
            seen = await self.journal.toolbox.call(name, arguments, task.workspace, task.run)
            text, step.has_failed = seen or Observation(f'There is no tool "{name}".{hint}', True)
            step.output = head_and_tail(text, MAX_OBSERVATION_LENGTH)

        step = await self.journal.run_step(Step("call", name, details={"arguments": arguments}), call)
        return f"Error: {step.output}" if step.has_failed else step.output

    async def _ask(self, question: str) -> str:
        async def wait(step: Step) -> None:
            step.output = (self.ask and await self.ask(question)) or NO_ANSWER

        await self.journal.run_step(Step("question", output=question))
        return (await self.journal.run_step(Step("answer"), wait)).output


def _parsed(written: str) -> JsonObject | None:
    try:
        arguments = json.loads(written.encode(errors="replace"))
        arguments = json.loads(json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _echo(call: JsonObject) -> JsonObject:
    """Some servers refuse a history that holds arguments which they cannot parse."""
    function = call["function"]
    return {**call, "function": {**function, "arguments": "{}"}} if _parsed(function["arguments"]) is None else call
