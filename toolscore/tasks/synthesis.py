"""Growing a pool of tasks: each lead is tried once, and a candidate is kept only if it passes every test."""

import difflib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import read_text, write_atomically
from toolscore.protocol.messages import JsonObject
from toolscore.tasks import strategies
from toolscore.tasks.checks import CHECKS_SUFFIX, ToolCalled, mentions, normalized
from toolscore.tasks.drafts import depth_of, draft_task
from toolscore.tasks.evaluation import Evaluator, Verdict
from toolscore.tasks.pool import CheckedTask, append_task, read_tasks
from toolscore.tasks.strategies import CandidateRejected, Source, Strategy

FORMAT_VERSION = 1
SIMILARITY_THRESHOLD = 0.85  # of two tasks with the same checks


class SynthesisProgress(msgspec.Struct):
    """Kept beside the pool."""

    version: int = FORMAT_VERSION
    tried: dict[str, str] = {}  # what became of each lead


@dataclass
class Synthesizer:
    bench: Evaluator
    path: Path
    strategies: list[Strategy]
    depth: int  # how far from a seed a task may be
    on_outcome: Callable[[Source, str, str], None]
    pool: list[CheckedTask] = field(default_factory=list)

    async def grow(self, limit: int) -> JsonObject:
        self.pool = read_tasks(self.path) if self.path.exists() else []
        progress, outcomes = self._read_progress(), Counter[str]()
        runs = [each for each in await self.bench.toolbox.runs() if _is_material(each)]

        def untried() -> Iterator[Source]:
            return (each for each in self._leads(runs) if each.key not in progress.tried)

        while outcomes.total() < limit and (source := next(untried(), None)):
            try:
                problem = await draft_task(self.bench, source)
                await self._test(problem)
            except CandidateRejected as rejection:
                outcome, detail = rejection.reason, str(rejection)
            else:
                outcome, detail = "kept", problem.task
                append_task(self.path, problem)
                self.pool.append(problem)
            progress.tried[source.key] = outcome
            write_atomically(self._progress_path, msgspec.json.format(msgspec.json.encode(progress)) + b"\n")
            outcomes[outcome] += 1
            self.on_outcome(source, outcome, detail)
        kept, left = outcomes.pop("kept", 0), sum(1 for _ in untried())
        return {"kept": kept, "rejected": dict(outcomes.most_common()), "pool": len(self.pool), "leadsLeft": left}

    def _leads(self, runs: list[JsonObject]) -> Iterator[Source]:
        """Seeds first. Then each task of the pool, alone or with the one before it."""
        sources = (Source(strategy, run) for run in runs for strategy in self.strategies if not strategy.parents)
        yield from (each for each in sources if each.strategy.suits(each))
        shallow = [each for each in self.pool if depth_of(each) < self.depth]
        for (index, latest), strategy in itertools.product(enumerate(shallow), self.strategies):
            partners = ([each] for each in reversed(shallow[:index]) if _share_no_name(each, latest))
            sources = (
                Source(strategy, None, [*others, latest]) for others in (partners if strategy.parents > 1 else [[]])
            )
            if strategy.parents:
                yield from itertools.islice(filter(strategy.suits, sources), 1)

    async def _test(self, problem: CheckedTask) -> None:
        """The cheap tests first."""
        shown = " ".join([problem.task, *problem.files])
        if leaked := next((each for each in problem.answers if mentions(shown, each)), None):
            raise CandidateRejected(strategies.LEAKED, f'it names "{leaked}"')
        if twin := next((each for each in self.pool if _are_alike(each, problem)), None):
            raise CandidateRejected(strategies.DUPLICATE, f"it is like {twin.id}")
        # That a tool was called would fail any model that has none.
        if not (outcomes := [each for each in problem.checks if not isinstance(each, ToolCalled)]):
            raise CandidateRejected(strategies.MALFORMED, "it checks no outcome")
        if _judged(await self.bench.attempt(problem, [*outcomes], unaided=True)).has_passed:
            raise CandidateRejected(strategies.NEEDS_NO_TOOLS, problem.task)
        verdict = _judged(await self.bench.attempt(problem))
        steps = verdict.journal.steps if verdict.journal else []
        if steps[-1].has_failed:
            raise CandidateRejected(strategies.UNSOLVED, steps[-1].output)
        if not verdict.has_passed:
            raise CandidateRejected(
                strategies.WRONG if problem.answers else strategies.UNSOLVED, "; ".join(verdict.objections)
            )
        if not any(each.kind == "call" and not each.has_failed for each in steps):
            raise CandidateRejected(strategies.NEEDS_NO_TOOLS, problem.task)

    @property
    def _progress_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.progress")

    def _read_progress(self) -> SynthesisProgress:
        if not (path := self._progress_path).exists():
            return SynthesisProgress()
        try:
            progress = msgspec.json.decode(read_text(path).text, type=SynthesisProgress)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise UsageError(
                f"{path} cannot be read ({error}). Restore it, or delete it to try every run again."
            ) from None
        if progress.version > FORMAT_VERSION:
            raise UsageError(f"A newer ToolScore wrote {path}. Upgrade, or name another pool.")
        return progress


def _is_material(run: JsonObject) -> bool:
    is_ours = run["metadata"].get("purpose") in ("eval", "synthesis") or (
        run["label"].startswith("task-") and run["label"].endswith(CHECKS_SUFFIX)
    )
    return bool(run["calls"]) and not is_ours


def _judged(verdict: Verdict) -> Verdict:
    """An outage says nothing about the candidate, which is tried again next time."""
    if verdict.error:
        raise Failure(verdict.error)
    return verdict


def _share_no_name(one: CheckedTask, other: CheckedTask) -> bool:
    """For two different files."""
    return all(other.files.get(path, content) == content for path, content in one.files.items())


def _are_alike(one: CheckedTask, other: CheckedTask) -> bool:
    texts = normalized(one.task), normalized(other.task)
    return texts[0] == texts[1] or (
        one.checks == other.checks and difflib.SequenceMatcher(None, *texts).ratio() > SIMILARITY_THRESHOLD
    )
