"""The caps, the seccomp filter and clean-up, in each place where systemd can put a gateway."""

import re
import sys

from benchmarks.virtual_machine import placement
from benchmarks.virtual_machine.gateways import (
    SERVICE,
    SERVICE_CGROUP,
    USER,
    Gateway,
    in_login_session,
    start_in_session,
    start_service,
)
from benchmarks.virtual_machine.guest import Guest, expect
from benchmarks.virtual_machine.placement import HOG

SWARM = "for each in $(seq 90); do sleep 9007 & done; wait"
BUSY = "while :; do :; done"
USER_SCOPE = "systemd-run --user --scope"
PROBE = f"{sys.executable} {placement.__file__}"
OUR_CGROUPS = "find /sys/fs/cgroup -type d -name 'toolscore-*'"


def check_caps(gateway: Gateway, limiter: str) -> None:
    said = gateway.wait_for_sandbox()
    assert f"held by {limiter}" in said, said
    pid = gateway.pid()
    expect("Seccomp:\t2", gateway.shell("grep Seccomp: /proc/self/status"))
    expect("Operation not permitted", gateway.shell("setarch --addr-compat-layout true"))
    gateway.guest.run("systemctl daemon-reload")  # at which systemd resets the cgroups that it thinks are its own
    expect("ran out of its 256 MB", gateway.shell(HOG))
    expect("cap of 64 processes", gateway.shell(f"sh -c '{SWARM}'"))
    if limiter == "cgroups":
        output = gateway.shell(f"timeout 3 sh -c '{BUSY} & {BUSY}'; cd /sys/fs/cgroup; cat cpu.max cpu.stat")
        expect("90000 100000", output)
        assert "nr_throttled 0" not in output, output
        expect("25", gateway.guest.run(f"cat {_sandbox_cgroup(gateway.guest)}/../cpu.weight"))
    else:
        expect("cores: 1", gateway.shell("echo cores: $(nproc)"))
    assert gateway.pid() == pid, "the gateway was restarted"


def check_nothing_is_left(guest: Guest) -> None:
    guest.wait_until(f'! pgrep -x bwrap && ! pgrep -f sandbox/inside && test -z "$({OUR_CGROUPS})"')


def _cgroup_of(guest: Guest, pid: object) -> str:
    return "/sys/fs/cgroup" + guest.run(f"cat /proc/{pid}/cgroup").removeprefix("0::")


def _sandbox_cgroup(guest: Guest) -> str:
    return _cgroup_of(guest, "$(pgrep --oldest -x bwrap)")


def _check_service(gateway: Gateway, limiter: str) -> None:
    check_caps(gateway, limiter)
    expect(SERVICE_CGROUP, _sandbox_cgroup(gateway.guest))
    gateway.guest.run(f"systemctl stop {SERVICE}; test ! -e {SERVICE_CGROUP}")
    assert gateway.guest.run(f"systemctl show --value -p Result {SERVICE}") == "success"
    check_nothing_is_left(gateway.guest)


def _check_session(gateway: Gateway, limiter: str) -> str:
    """This ends with kill -9. Returns the cgroup that the sandbox had."""
    check_caps(gateway, limiter)
    cgroup = _sandbox_cgroup(gateway.guest)
    gateway.guest.run(f"kill -9 {gateway.pid()}")
    check_nothing_is_left(gateway.guest)
    return cgroup


def delegated_service(guest: Guest) -> None:
    """The shipped unit, which has its own user and Delegate=yes."""
    _check_service(start_service(guest), "cgroups")


def root_service(guest: Guest) -> None:
    """As root with Delegate=yes. A workspace cannot use more than the service's MemoryMax, whatever its own cap."""
    gateway = start_service(guest, "MemoryMax=500M", user="root")
    check_caps(gateway, "cgroups")
    guest.run(f"echo max >{_sandbox_cgroup(guest)}/memory.max")
    expect("a process was killed", gateway.shell(HOG))
    assert "oom 0" not in guest.run(f"cat {SERVICE_CGROUP}/memory.events.local").splitlines()
    expect("alive", gateway.shell("echo alive"))
    guest.run(f"systemctl stop {SERVICE}")
    check_nothing_is_left(guest)


def root_service_without_delegate(guest: Guest) -> None:
    """Its sandboxes stay inside it, and so under its MemoryMax."""
    gateway = start_service(guest, "Delegate=no", "MemoryMax=1G", "OOMPolicy=stop", user="root")
    _check_service(gateway, f"a watchdog (for cgroups, set Delegate=yes in {SERVICE})")


def restart_and_kill(guest: Guest) -> None:
    """The shipped unit gets cgroups again after `systemctl restart` and after kill -9, and its old ones are gone."""
    start_service(guest, "ExecStart=", f"ExecStart={PROBE} sleep 9008")
    sleeper = "$(pgrep -xf 'sleep 9008')"
    for ending in (f"systemctl restart {SERVICE}", f"kill -9 $(systemctl show --value -p MainPID {SERVICE})"):
        guest.wait_until(f'test -n "{sleeper}"')
        cgroup = _cgroup_of(guest, sleeper)
        guest.run(ending)
        guest.wait_until(f"test ! -e {cgroup}")
    guest.wait_until(f'test -n "{sleeper}"')
    expect(f"{SERVICE_CGROUP}/toolscore-", _cgroup_of(guest, sleeper))


def two_gateways(guest: Guest) -> None:
    """They start at once in one delegated service, and one is killed. The other clears up after it when it stops."""
    gateways = [Gateway(guest, f"/var/lib/home-{port}", port) for port in (8771, 8772)]
    for gateway in gateways:
        gateway.make_home("toolscore")
    guest.write("/usr/local/bin/two", "".join(f"{each.launch_command()} &\n" for each in gateways) + "sleep infinity")
    start_service(guest, "ExecStart=", "ExecStart=/bin/sh /usr/local/bin/two", "KillMode=control-group")
    for gateway in gateways:
        expect("held by cgroups", gateway.wait_for_sandbox())
        expect("268435456", gateway.shell("cat /sys/fs/cgroup/memory.max"))
    assert len(guest.run(f"ls -d {SERVICE_CGROUP}/toolscore-*/sandbox-*").split()) == 2
    guest.run("pkill -9 --full 'launch --port 877[1]'")
    expect("ran out of its 256 MB", gateways[1].shell(HOG))
    guest.run("pkill --full 'launch --port 877[2]'")
    check_nothing_is_left(guest)


def login_session(guest: Guest) -> None:
    """An ordinary user, as over SSH."""
    cgroup = _check_session(start_in_session(guest), f"a watchdog (for cgroups, put `{USER_SCOPE}")
    expect("/session-", cgroup)


def user_scope(guest: Guest) -> None:
    """As in a desktop's terminal. The sandboxes get a scope of their own, which goes even after kill -9."""
    expect("/app.slice/toolscore-", _check_session(start_in_session(guest, USER_SCOPE), "cgroups"))


def placements(guest: Guest) -> None:
    """More places, with only the code that makes cgroups, because a gateway takes minutes to start."""
    service = "systemd-run --quiet --collect --unit=mine --wait --pipe"
    capped = r"/toolscore-[^/]*/sandbox-\w+ caps CPU: True, status: -9"
    cases = {
        f"{service} -p User={USER} {PROBE}": "no cgroup: for cgroups, set Delegate=yes in mine.service",
        f"{service} -p MemoryMax=1G {PROBE}": "no cgroup: for cgroups, set Delegate=yes in mine.service",
        _in_session(PROBE): f"no cgroup: for cgroups, put `{USER_SCOPE}",
        _in_session(f"{USER_SCOPE} --unit=mine -p Delegate=yes {PROBE}"): f"/mine.scope{capped}",
        _in_session(f"{USER_SCOPE} -p MemoryMax=1G {PROBE}"): "no cgroup: .*-p Delegate=yes",
        _in_session(PROBE, "root"): f"/user-0.slice/toolscore-[^/]*.scope{capped}",
    }
    for command, pattern in cases.items():
        output = guest.run(command)
        assert re.search(pattern, output), f"`{command}` printed:\n{output}"
    check_nothing_is_left(guest)


def _in_session(command: str, user: str = USER) -> str:
    return in_login_session(command, user, "--wait", "--pipe")


CHECKS = (
    delegated_service,
    root_service,
    root_service_without_delegate,
    restart_and_kill,
    two_gateways,
    login_session,
    user_scope,
    placements,
)
