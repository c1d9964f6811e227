"""Episodes, of which one is always open when the gateway is killed."""

import time
from dataclasses import dataclass, field

from benchmarks.faults.work.base import Refused, Setting, Work, expect, succeeded
from tests.support.episodes import Episode, command

WEIGHTS = 10_000  # Each episode splits them between its two checks in its own way, so that its reward is its own.


@dataclass
class OpenEpisode:
    """An episode, with the reward that its work so far has earned."""

    episode: Episode
    reward: float
    used: float = field(default_factory=time.monotonic)


class Episodes(Work):
    """Each episode must get its own reward, which must stay in its run. The leak checks look for what they leave."""

    name = "episodes"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._open: list[OpenEpisode] = []
        self._rewards: dict[str, float] = {}  # by run, since the last `verify`

    def step(self) -> None:
        self._open.append(self._start())
        while len(self._open) > 1:
            self._finish(self._open.pop(0))

    def verify(self) -> None:
        rewards, self._rewards = self._rewards, {}
        for run, reward in rewards.items():
            found = succeeded(self.request("GET", "runs", params={"pattern": run})).json()
            expect([each["metadata"].get("reward") for each in found], [reward], f"the stored reward of {run}")
        if self._open:
            self._finish(self._open.pop(0), "finished after a fault")

    def finish(self) -> None:
        self.verify()

    def _start(self) -> OpenEpisode:
        token, weight, began = self.unique(), self.dice.randrange(1, WEIGHTS), time.monotonic()
        checks = [
            command(f"grep -qx {token} given && cmp given copy", weight=weight),
            {"type": "file_exists", "path": "never-made", "weight": WEIGHTS - weight},
        ]
        task = {"files": {"given": f"{token}\n"}, "checks": checks}
        if self.dice.random() < 0.2:
            task["setup"] = ["touch built"]
        episode = Episode(self.gateway, task, self.key)
        self.count("started")
        is_solved = self.dice.random() < 0.8
        written = episode.post("files_write", path="copy", content=f"{token if is_solved else 'wrong'}\n")
        if succeeded(written).json().get("isError"):
            raise Refused(written.text)
        return OpenEpisode(episode, is_solved * weight / WEIGHTS, began)

    def _finish(self, opened: OpenEpisode, label: str = "finished") -> None:
        """One whose finish is cut short is abandoned, and must expire."""
        answer = opened.episode.try_to_finish()
        # Its lease is renewed four times in each period, so a kill can take a quarter of the period away.
        if answer.status_code == 404 and time.monotonic() > opened.used + self.gateway.episode_timeout * 0.7:
            self.count("expired")
            return
        outcome = succeeded(answer).json()
        expect(round(outcome["reward"], 4), opened.reward, f"the reward for {outcome['checks']}")
        self._rewards[opened.episode.run] = outcome["reward"]
        self.count(label)
