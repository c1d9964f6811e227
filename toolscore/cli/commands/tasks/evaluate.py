"""`tasks eval` and `tasks synthesize`."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.commands.tasks.run import MaxSeconds, MaxSteps, MaxTokens, ModelName, ProfileName
from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, print_table, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count, did_you_mean, shorten
from toolscore.protocol.messages import JsonObject

if TYPE_CHECKING:
    from toolscore.tasks.evaluation import Verdict
    from toolscore.tasks.strategies import Source


def evaluate(
    file: Annotated[Path, typer.Argument(help="JSON Lines: a task with its files and checks on each.")],
    manifests: Manifests = None,
    jobs: Annotated[int, typer.Option("-j", "--jobs", min=1, help="How many run side by side.")] = 4,
    fail_under: Annotated[
        float | None, typer.Option(min=0, max=100, metavar="PERCENT", help="Exit with 1 if fewer pass.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the workspaces.")] = False,
    profile: ProfileName = None,
    model: ModelName = None,
    max_steps: MaxSteps = None,
    max_tokens: MaxTokens = None,
    max_seconds: MaxSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Run a file's tasks in fresh workspaces, and judge each by its checks."""
    from toolscore.cli.task_access import open_models, open_toolbox
    from toolscore.tasks import evaluation
    from toolscore.tasks.pool import read_tasks

    if fail_under and fail_under <= 1:
        raise UsageError(f"--fail-under takes a percentage. Did you mean {fail_under * 100:g}?")
    if not (problems := read_tasks(file)):
        raise UsageError(f'{file} has no task. Each line is like {{"task": "...", "checks": [...]}}.')
    numbers = itertools.count(1)

    def announce(verdict: "Verdict") -> None:
        outcome = "passed" if verdict.has_passed else f"failed: {verdict.error or '; '.join(verdict.objections)}"
        warn(f"[{next(numbers)}/{len(problems)}] {verdict.task.id} {outcome}")

    async def work() -> JsonObject:
        budgets = {"max_steps": max_steps, "max_tokens": max_tokens, "max_seconds": max_seconds}
        async with open_models(manifests, profile, model=model, **budgets) as model_for:
            for each in problems:
                model_for(each.profile)  # before anything is started
            async with open_toolbox(manifests) as toolbox:
                return await evaluation.evaluate(
                    evaluation.Evaluator(toolbox, model_for, "eval", keep), problems, jobs, announce
                )

    report = run(work())
    (print_json if as_json else _print_report)(report)
    if report["errors"]:
        raise Failure(f"{count(report['errors'], 'task')} could not be judged, so the pass rate is too low.")
    if fail_under and report["passed"] * 100 < fail_under * report["total"]:
        raise Failure(f"Fewer than {fail_under:g}% passed.")


def _print_report(report: JsonObject) -> None:
    rows = [
        (
            row["id"],
            "passed" if row["passed"] else "failed",
            row["steps"],
            row["tokens"],
            row.get("task"),
            row["error"] or "; ".join(row["objections"]),
        )
        for row in report["tasks"]
    ]
    print_table(("id", "result", "steps", "tokens", "task", "why"), rows)
    used = f"{count(report['steps'], 'step')} and {count(report['tokens'], 'token')}"
    say(f"\n{report['passed']} of {report['total']} passed ({report['passRate']:.0%}), in {used}.")
    if failing := report["failingTools"]:
        say(
            "Tools that failed most: "
            + ", ".join(f"{each['tool']} ({each['failures']} of {each['calls']})" for each in failing)
        )


def synthesize(
    pool: Annotated[Path, typer.Option(metavar="FILE", help="The JSON Lines file to add to. It is made if need be.")],
    manifests: Manifests = None,
    limit: Annotated[int, typer.Option(min=1, help="The most candidates to try this time.")] = 50,
    depth: Annotated[int, typer.Option(min=0, help="How many strategies may lie between a seed and a task.")] = 1,
    strategy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these: goal, fact, chain, subquestion, vary, merge.")
    ] = None,
    profile: ProfileName = None,
    model: ModelName = None,
    max_steps: MaxSteps = None,
    as_json: AsJson = False,
) -> None:
    """Grow a pool of verified tasks from the runs recorded since last time. Run it again to go on."""
    import hashlib

    from filelock import FileLock, Timeout

    from toolscore.cli.task_access import open_models, open_toolbox
    from toolscore.store.home import Home
    from toolscore.tasks.evaluation import Evaluator
    from toolscore.tasks.strategies import STRATEGIES
    from toolscore.tasks.synthesis import Synthesizer

    known, numbers = {each.name: each for each in STRATEGIES}, itertools.count(1)
    names = [name.strip() for each in strategy or known for name in each.split(",")]
    for name in set(names) - known.keys():
        raise UsageError(f'There is no strategy "{name}".{did_you_mean(name, known)} There are: {", ".join(known)}.')

    def announce(lead: "Source", outcome: str, detail: str) -> None:
        warn(f"[{next(numbers)}] {lead.key}: {outcome}: {shorten(' '.join(detail.split()), 160)}")

    async def work() -> JsonObject:
        async with open_models(manifests, profile, model=model, max_steps=max_steps) as model_for:
            model_for(None)  # before anything is started
            async with open_toolbox(manifests) as toolbox:
                bench = Evaluator(toolbox, model_for, "synthesis")
                return await Synthesizer(bench, pool, [known[each] for each in names], depth, announce).grow(limit)

    try:
        with FileLock(
            Home.locate().folder("locks") / hashlib.sha256(bytes(pool.resolve())).hexdigest()[:16], timeout=0
        ):
            report = run(work())
    except Timeout:
        raise Failure(f"Another command is adding to {pool}. Wait for it to end.") from None
    if as_json:
        print_json(report)
    elif report["kept"] or report["rejected"]:
        reasons = ", ".join(f"{times} {reason}" for reason, times in report["rejected"].items())
        say(f"Kept {count(report['kept'], 'task')}, so {pool} has {report['pool']:,}. Rejected: {reasons or 'none'}.")
    else:
        say(f"There is nothing new to try. {pool} has {count(report['pool'], 'task')}; more come from new runs.")
    if report["leadsLeft"]:
        warn(f"There are {count(report['leadsLeft'], 'more lead')}. Run it again to go on.")
