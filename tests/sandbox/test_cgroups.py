"""Where sandboxes' cgroups go, in this machine's version. `scripts/benchmark virtual-machine` checks under systemd."""

from pathlib import Path

import psutil

from tests.support import externals
from tests.support.externals import Unavailable
from tests.support.sandboxes import Agent
from tests.support.site import eventually
from toolscore.sandbox.backends.bubblewrap.delegation import ROOT

QUARTER = {"cpu.shares": 256, "cpu.weight": 25}  # of the default, in versions 1 and 2


def cpu_cgroup(process):
    lines = [line.split(":", 2) for line in Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()]
    paths = {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    return ROOT / "cpu" / paths["cpu"] if "cpu" in paths else ROOT / paths[""]


def launch_with_sandboxes(site, count):
    """The gateway, and the CPU cgroup of each sandbox."""
    externals.bubblewrap()
    site.manifest({"shell": {"builtin": "shell"}}, sandbox={"cpus": 0.5, "spares": 0})
    gateway = site.launch()
    if gateway.says(r"Sandbox: .*, (\S+) CPU")[1] != "0.5":
        raise Unavailable("This user cannot make a cgroup that caps CPU.")
    for _ in range(count):
        Agent(gateway).sh("true")
    family = psutil.Process(gateway.process.pid).children(recursive=True)
    return gateway, {cpu_cgroup(each) for each in family if each.name() == "bwrap"}


def test_sandboxes_share_one_parent_with_a_quarter_of_the_gateways_weight(site):
    gateway, cgroups = launch_with_sandboxes(site, 2)
    (parent,) = {each.parent for each in cgroups}
    assert len(cgroups) == 2
    assert not cpu_cgroup(gateway.process).is_relative_to(parent)
    weights = {each.name: int(each.read_text()) for each in parent.iterdir() if each.name in QUARTER}
    assert weights.items() & QUARTER.items()
    gateway.stop()
    eventually(lambda: not parent.exists())


def test_the_next_gateway_removes_the_cgroups_of_one_that_was_killed(site):
    gateway, (cgroup,) = launch_with_sandboxes(site, 1)
    gateway.process.kill()
    gateway.finish()
    eventually(lambda: not cgroup.exists() or not (cgroup / "cgroup.procs").read_text())
    site.run("call", "shell_run", "command=true")
    assert not cgroup.parent.exists()
