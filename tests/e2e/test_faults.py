"""The fault campaign, in short. `scripts/benchmark faults` runs all of it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import externals
from tests.support.records import admin
from tests.support.site import eventually, puppet

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SHORT = ["--calls=2400", "--kills=2", "--agents=6", "--episode-timeout=4"]
FAULTS = {"server killed", "server hung", "server flooding", "manifest edited", "reader stalled", "sender stalled"}
WORK = {  # each kind, and a count which shows that it was checked
    "calls": "succeeded on a troubled server",
    "checkpoints": "restores",
    "credentials": "answers checked",
    "disk cap": "filled and emptied",
    "episodes": "started",
    "forks": "made",
    "large calls": "read back",
    "records": "compared with their agents",
    "sign-in": "tokens that worked after a fault",
    "small writes": "approvals",
}


@pytest.fixture(scope="module")
def campaign():
    """In a process of its own, because it enters a mount namespace."""
    externals.bubblewrap()
    command = [sys.executable, "-m", "benchmarks.faults", "--json", *SHORT]
    with subprocess.Popen(command, cwd=externals.ROOT, stdout=subprocess.PIPE) as process:
        try:
            printed, _ = process.communicate()
        finally:
            process.terminate()  # It then stops its gateway, which a kill would leave running.
    assert process.returncode == 0, printed
    return json.loads(printed)


def test_under_faults_and_kills_nothing_is_lost_crossed_or_leaked(campaign):
    counts = campaign["counts"]
    assert campaign["breaches"] == []
    assert counts["faults"].keys() >= FAULTS
    assert counts["faults"]["gateway killed"] == 2
    assert [kind for kind, proof in WORK.items() if not counts[kind].get(proof)] == []


def test_the_campaign_filled_the_disk(campaign):
    if reason := campaign["skipped"]:
        pytest.skip(reason)
    assert campaign["counts"]["faults"]["disk full"] == 2
    assert any("refused on a full disk" in each for each in campaign["counts"].values())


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
