"""The fault campaign, in short. `scripts/benchmark faults` runs all of it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from benchmarks.faults.kills import kill_repeatedly
from benchmarks.faults.storm import Storm
from tests.support.records import admin
from tests.support.site import eventually, puppet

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


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc needs asking")
def test_memory_is_handed_back_after_a_burst_of_large_calls(site):
    def resident_mb():
        return psutil.Process(gateway.process.pid).memory_info().rss / 2**20

    def echo(size):
        assert gateway.post({"text": "x" * size}, "/api/v1/tools/p_echo").status_code == 200

    site.manifest({"p": puppet()})
    gateway = site.launch()
    echo(1)
    admin(gateway, "records")
    before = resident_mb()
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(echo, [size for _ in range(100) for size in (10, 5000, 2**20)]))
    eventually(lambda: resident_mb() < before + 64)  # the burst takes about twice that
