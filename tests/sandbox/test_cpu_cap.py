"""`sandbox.cpus`, as cgroups, Docker and the watchdog hold it."""

import os

from tests.support import externals
from tests.support.externals import Unavailable
from tests.support.sandboxes import BUILTINS, Agent, without_cgroups
from tests.support.site import TOOLSCORE, eventually

CPU_FILES = (
    "cd /sys/fs/cgroup; cat cpu.max cpu.stat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us cpu/cpu.stat 2>/dev/null"
)


def test_the_kernel_throttles_a_workspace_at_its_cap(site, backend):
    gateway = backend.launch(site, cpus=0.5)
    if gateway.says(r"Sandbox: .*, (\S+) CPU")[1] != "0.5":
        raise Unavailable("This user cannot make a cgroup that caps CPU.")
    agent = Agent(gateway)
    agent.job("echo up; while :; do :; done", until="up")
    assert agent.attempt(CPU_FILES).split()[:2] == ["50000", "100000"]
    eventually(lambda: "nr_throttled 0" not in agent.attempt(CPU_FILES))


def test_without_cgroups_each_workspace_is_kept_on_cores_of_its_own(site):
    externals.bubblewrap()
    if len(cores := os.sched_getaffinity(0)) < 2:
        raise Unavailable("This takes two cores.")
    site.manifest(BUILTINS, sandbox={"cpus": 0.5, "spares": 0})
    gateway = site.launch(command=without_cgroups(TOOLSCORE))
    assert gateway.says("Sandbox: .* 1 CPU,")
    one, other = Agent(gateway), Agent(gateway)
    own, others = (each.python("import os; os.sched_getaffinity(0)") for each in (one, other))
    assert own != others
    assert one.sh("nproc") == "1"
    one.python(f"os.sched_setaffinity(0, {cores})")
    eventually(lambda: one.python("os.sched_getaffinity(0)") == own)
