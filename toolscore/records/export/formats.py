"""The bytes of an export, in any format."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from toolscore.common.errors import Failure
from toolscore.common.grader_runs import is_grader_run
from toolscore.protocol.messages import JsonObject
from toolscore.records.export.atif import as_atif
from toolscore.records.export.chat import as_chat
from toolscore.records.export.jsonl import RunTrimmed, UnknownRun, encode_line, run_lines
from toolscore.records.export.trajectory import read_trajectory
from toolscore.store.history import CallHistory, Row
from toolscore.store.trajectories import TrajectoryStore

Format: TypeAlias = Literal["jsonl", "chat", "atif"]


class NoPayloads(Failure):
    """A run that was recorded without arguments and results, and so has no trajectory."""


def export(history: CallHistory, trajectories: TrajectoryStore, runs: list[Row], kind: Format) -> Iterator[bytes]:
    """This blocks, and so does the iterator. The iterator raises `RunTrimmed` if retention overtakes it."""
    if kind == "jsonl":
        return (encode_line(line) for run in runs for line in run_lines(history, run))
    by_models = [run for run in runs if not is_grader_run(run.label)]
    if not by_models:
        raise UnknownRun(
            f'Only runs of tasks\' set-ups and checks match, such as "{runs[0].label}". No model made those calls, '
            "so they are in no trajectory. The format jsonl has them."
        )
    has_messages = [trajectories.has(run.agent, run.label) for run in by_models]
    for run, has_them in zip(by_models, has_messages, strict=True):
        if not has_them and history.lacks_payloads(run):
            raise NoPayloads(
                f'The run "{run.label}" was recorded without payloads, so it has no messages. Leave it out.'
            )

    def lines(run: Row, had_messages: bool) -> Iterator[JsonObject]:
        trajectory = read_trajectory(history, trajectories, run, has_pictures_in_results=kind == "atif")
        if had_messages and trajectory.source == "calls":
            raise RunTrimmed(run.label)
        return iter([as_atif(trajectory)]) if kind == "atif" else as_chat(trajectory)

    return (encode_line(line) for each in zip(by_models, has_messages, strict=True) for line in lines(*each))
