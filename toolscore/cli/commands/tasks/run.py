"""`tasks run`, `list` and `show`."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, print_table, say, warn, when
from toolscore.common.encodings import decode_text
from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import chunks_of
from toolscore.common.text import count

if TYPE_CHECKING:
    from toolscore.tasks.journal import Journal
    from toolscore.tasks.steps import Step, Task

app = typer.Typer(help="Have a model work on tasks, check its work, and grow new tasks.", no_args_is_help=True)

ProfileName = Annotated[
    str | None, typer.Option("--profile", metavar="NAME", help="One of the manifest's tasks.profiles.")
]
ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME", help="In place of the profile's.")]
MaxSteps = Annotated[int | None, typer.Option(min=1, help="The most turns of the model for a task.")]
MaxTokens = Annotated[int | None, typer.Option(min=1, help="The most tokens for a task.")]
MaxSeconds = Annotated[float | None, typer.Option(min=0.001, help="The most time for a task.")]


@app.command("run")
def run_task(
    text: Annotated[
        str | None, typer.Argument(metavar="TASK", help="What is to be done; - reads it from stdin.")
    ] = None,
    manifests: Manifests = None,
    upload: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file or folder for its workspace.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the task whose id is given, or else the latest unfinished one.")
    ] = False,
    workspace: Annotated[str | None, typer.Option(metavar="NAME", help="In place of a new one.")] = None,
    profile: ProfileName = None,
    model: ModelName = None,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_seconds: MaxSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Have the model do a task with the tools. Its answer goes to standard output."""
    from toolscore.cli.commands.tasks.progress import ask_on_terminal, show_progress
    from toolscore.cli.task_access import open_models, open_toolbox
    from toolscore.tasks.agent import TaskAgent, ask_through_human_server
    from toolscore.tasks.journal import Journal
    from toolscore.tasks.steps import Task

    text = (
        (decode_text(sys.stdin.buffer.read(), errors="replace").text if text == "-" else text or "")
        .encode(errors="replace")
        .decode()
        .strip()
    )
    if not (text or resume):
        raise UsageError('Say what is to be done, as in `toolscore tasks run "Sum the sales." --upload sales.csv`.')
    if resume and (upload or workspace):
        raise UsageError("A resumed task keeps its workspace and files. Leave out --upload and --workspace.")
    files = _files_in(upload or [])

    async def work() -> Journal:
        budgets = {"max_steps": max_steps, "max_tokens": max_tokens, "max_seconds": max_seconds}
        async with open_models(manifests, None, model=model, **budgets) as model_for:
            if not resume:
                model_for(profile)  # before anything is started
            async with open_toolbox(manifests) as toolbox:
                if resume:
                    task, steps = await toolbox.task(_to_resume(text, await toolbox.tasks()))
                else:
                    task, steps = await toolbox.create_task(Task(text, profile, "run", workspace, list(files))), []
                    await toolbox.upload(task.workspace, {name: chunks_of(path) for name, path in files.items()})
                chosen = model_for(profile or task.profile)
                warn(f"Task {task.id}, in the workspace {task.workspace}. If it is cut short, --resume goes on.")
                journal = Journal(toolbox, task, chosen.profile, steps, show_progress)
                try:
                    await TaskAgent(
                        journal, chosen, ask_on_terminal if sys.stdin.isatty() else ask_through_human_server(journal)
                    ).run()
                except asyncio.CancelledError:  # Ctrl-C
                    warn(f"Interrupted. To go on: toolscore tasks run --resume {task.id}")
                    with suppress(Failure):
                        await journal.stop("It was interrupted.")
                    raise
                return journal

    _report(run(work()), as_json)


@app.command("list")
def list_tasks(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """List the latest tasks."""
    import msgspec

    from toolscore.cli.task_access import open_toolbox

    async def fetch() -> list["Task"]:
        async with open_toolbox(manifests) as toolbox:
            return (await toolbox.tasks())[::-1]

    tasks = run(fetch())
    if as_json:
        print_json(msgspec.to_builtins(tasks))
    elif tasks:
        print_table(
            ("id", "started", "state", "task"),
            [(each.id, when(each.created), each.state, each.input[:300]) for each in tasks],
        )
    else:
        say('There are no tasks yet. `toolscore tasks run "..."` starts one.')


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="The task's id.")], manifests: Manifests = None, as_json: AsJson = False
) -> None:
    """Show a task's steps; with --json, whole."""
    import msgspec

    from toolscore.cli.commands.tasks.progress import call_of, lines_of
    from toolscore.cli.task_access import open_toolbox

    async def fetch() -> tuple["Task", list["Step"]]:
        async with open_toolbox(manifests) as toolbox:
            return await toolbox.task(id)

    task, steps = run(fetch())
    if as_json:
        print_json({**msgspec.to_builtins(task), "steps": msgspec.to_builtins(steps)})
        return
    say(f"Task: {task.input}")
    for step in steps:
        begun = [f"> {call_of(step)}"] if step.kind == "call" and not step.is_open else []
        for line in [f"{step.state.capitalize()}: {step.output}"] if step.is_last else [*begun, *lines_of(step)]:
            say(line)


def _to_resume(given: str, tasks: list["Task"]) -> str:
    """By its id, or its text, or else the latest."""
    unfinished = [each for each in tasks if each.purpose == "run" and each.state not in ("done", "failed")]
    if found := next((each for each in unfinished if given in ("", each.input)), None):
        return found.id
    if not given:
        raise Failure("There is no unfinished task. `toolscore tasks list` shows them all.")
    return given


def _report(journal: "Journal", as_json: bool) -> None:
    task, last = journal.task, journal.steps[-1]
    if as_json:
        outcome = {"state": last.state, "answer" if last.kind == "end" else "reason": last.output}
        places = {"id": task.id, "workspace": task.workspace, "run": task.run}
        print_json({**places, **outcome, "steps": journal.turns, "tokens": journal.tokens})
    elif last.kind == "end":
        say(last.output)
    if last.kind == "stop":
        warn(f"{last.output} To go on, --resume {task.id} with more --max-steps, --max-tokens or --max-seconds.")
    warn(f"{last.state.capitalize()} after {count(journal.turns, 'step')} and {count(journal.tokens, 'token')}.")
    if last.has_failed:
        raise typer.Exit(1)


def _files_in(paths: list[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for given in paths:
        if not (given.is_file() or given.is_dir()):
            raise UsageError(f"--upload: there is no file or folder {given}.")
        for path in sorted(filter(Path.is_file, given.rglob("*"))) if given.is_dir() else [given]:
            name = Path(given.resolve().name, path.relative_to(given)).as_posix() if given.is_dir() else given.name
            if files.setdefault(name, path) != path:
                raise UsageError(f"--upload: {path} and {files[name]} would both be {name}. Rename one.")
    return files
