"""A task's steps as lines in the terminal, and its questions there."""

import json
import sys
from contextlib import suppress

from toolscore.authoring.workers import WorkerThreads
from toolscore.cli.output import warn
from toolscore.common.text import shorten
from toolscore.tasks.steps import Step

WIDTH = 160


def lines_of(step: Step) -> list[str]:
    output = _one_line(step.output)
    if step.kind == "turn":
        plans = [each["function"]["arguments"] for each in step.details["calls"] if each["function"]["name"] == "plan"]
        trouble = (
            [f"{step.details['model']} stands in for {step.details['trouble']}"] if "trouble" in step.details else []
        )
        said = [f"{step.name}: {output or 'said nothing'}"] if output or not step.details["calls"] else []
        return [*trouble, *said, *(line for each in plans for line in _plan(each))]
    if step.kind == "call" and step.is_open:
        return [f"> {call_of(step)}"]
    if step.kind == "call":
        return [f"  {f'{step.name} failed: ' * step.has_failed}{output}"]
    lead = {
        "search": f"Tools for {json.dumps(shorten(step.name, 60), ensure_ascii=False)}",
        "question": "Question",
        "answer": "Answer",
    }
    return [f"{lead[step.kind]}: {step.output if step.kind == 'question' else output}"] if step.kind in lead else []


def call_of(step: Step) -> str:
    return _one_line(f"{step.name} {json.dumps(step.details.get('arguments'), ensure_ascii=False)}")


def show_progress(step: Step) -> None:
    for line in lines_of(step):
        warn(line)
    if step.kind == "question" and not sys.stdin.isatty():
        warn("Answer it in the dashboard, or with `toolscore approvals list` and `toolscore approvals answer`.")


async def ask_on_terminal(question: str) -> str | None:
    def read() -> str:
        print("Your answer: ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip()

    return str(await WorkerThreads().run(read)) or None


def _plan(arguments: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):  # the model is told what is wrong with it
        goals = [each["goal"] for each in json.loads(arguments)["subtasks"]]
        return ["Plan:", *(f"  {number}. {_one_line(str(goal))}" for number, goal in enumerate(goals, 1))]
    return []


def _one_line(text: str) -> str:
    return shorten(" ".join(text[: 10 * WIDTH].split()), WIDTH)
