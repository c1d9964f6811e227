"""The fault campaign, in short. `scripts/benchmark faults` runs all of it."""

import pytest

from benchmarks.faults.kills import kill_repeatedly
from benchmarks.faults.storm import Storm

pytestmark = pytest.mark.slow


async def test_under_faults_every_call_gets_its_own_answer_and_nothing_is_leaked(site):
    report = await Storm(site, agents=8, seed=1).run(calls=3000)
    assert report["breaches"] == []
    assert report["faults"] == dict.fromkeys(("kill", "hang", "flood", "edit", "vanish"), 3)
    assert report["outcomes"]["troubled server, failed"] > 0


def test_what_was_acknowledged_outlasts_a_kill(site):
    report = kill_repeatedly(site, rounds=3, seed=1)
    assert report["breaches"] == []
    assert min(report["acknowledged"].values()) >= 3
