"""`toolscore tasks synthesize`."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from filelock import FileLock, Timeout

from toolscore.cli.commands.tasks.shared import MaxSteps, ModelName, Planner, ProfileName, open_models, open_toolbox
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count, did_you_mean, shorten
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.tasks.strategies import Strategy, TaskSource


@in_event_loop
async def synthesize(
    pool: Annotated[
        Path, typer.Option(metavar="FILE", help="Add the new tasks to this JSON Lines file, which is made if needed.")
    ],
    manifests: Manifests = None,
    limit: Annotated[int, typer.Option(min=1, help="Try at most this many candidates.")] = 50,
    depth: Annotated[
        int, typer.Option(min=0, help="Derive tasks from other tasks for at most this many generations.")
    ] = 1,
    strategy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Use only this strategy: goal, fact, chain, subquestion, vary or merge."),
    ] = None,
    profile: ProfileName = None,
    model: ModelName = None,
    planner: Planner = None,
    max_steps: MaxSteps = None,
    as_json: AsJson = False,
) -> None:
    """Have a model write new tasks from the recorded runs, and keep those that pass every test.

    Run it again to continue where it stopped.
    """
    from toolscore.tasks.evaluation import Evaluator
    from toolscore.tasks.synthesis import Synthesizer

    strategies = _strategies_named(strategy)
    numbers = itertools.count(1)

    def print_outcome(source: "TaskSource", outcome: str, detail: str) -> None:
        warn(f"[{next(numbers)}] {source.key}: {outcome}: {shorten(' '.join(detail.split()), 160)}")

    with _locked(pool):
        async with open_models(manifests, profile, model=model, planner=planner, max_steps=max_steps) as model_for:
            model_for(None)  # so that a wrong profile is reported before anything is started
            async with open_toolbox(manifests) as toolbox:
                evaluator = Evaluator(toolbox, model_for, purpose="synthesis")
                report = await Synthesizer(evaluator, pool, strategies, depth, print_outcome).grow(limit)
    if as_json:
        print_json(report)
    elif report["kept"] or report["rejected"]:
        reasons = ", ".join(f"{times} {reason}" for reason, times in report["rejected"].items())
        say(f"Kept {count(report['kept'], 'task')}, so {pool} has {report['pool']:,}. Rejected: {reasons or 'none'}.")
    else:
        say(f"There is nothing new to try. {pool} has {count(report['pool'], 'task')}; more come from new runs.")
    if report["leadsLeft"]:
        warn(f"Run it again to try {count(report['leadsLeft'], 'more candidate')}.")


def _strategies_named(flags: list[str] | None) -> list["Strategy"]:
    """Each flag may hold several names, with commas between them."""
    from toolscore.tasks.strategies import STRATEGIES

    known = {strategy.name: strategy for strategy in STRATEGIES}
    names = [name.strip() for flag in flags or known for name in flag.split(",")]
    for name in names:
        if name not in known:
            raise UsageError(
                f'There is no strategy "{name}".{did_you_mean(name, known)} There are: {", ".join(known)}.'
            )
    return [known[name] for name in names]


@contextmanager
def _locked(pool: Path) -> Iterator[None]:
    name = hashlib.sha256(bytes(pool.resolve())).hexdigest()[:16]
    try:
        lock = FileLock(Home.locate().folder("locks") / name).acquire(timeout=0)
    except Timeout:
        raise Failure(f"Another command is adding to {pool}. Wait for it to end.") from None
    with lock:
        yield
