"""Mending Ubuntu's restriction of user namespaces, as far as Debian's kernel can show it.

The restriction is a patch of Ubuntu's, so two things stand in for it. A plain file takes the place of its setting. A
profile named `bwrap` takes all capabilities from bubblewrap, as Ubuntu's `unprivileged_userns` does. The profile that
`setup` loads has the same name, and so replaces it. That profile, and AppArmor's enforcement of it, are real.
"""

import re
import shlex

from benchmarks.virtual_machine.gateways import USER, Gateway
from benchmarks.virtual_machine.guest import Guest

PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
RESTRICTING_PROFILE = """\
abi <abi/4.0>,
profile bwrap /usr/bin/bwrap flags=(attach_disconnected) {
  file, network, unix, signal, ptrace, userns, mount, umount, pivot_root,
  deny capability,
}
"""
# The kernel lets a sandbox mount /proc only if an uncovered one is mounted somewhere.
WITH_SETTING = """\
mkdir -p /run/proc; mount -t proc proc /run/proc
mount -t tmpfs none /proc/sys/kernel; cp /run/proc/sys/kernel/overflow?id /proc/sys/kernel
echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
exec runuser -u "$@"
"""


def _as_on_ubuntu(command: str) -> str:
    return f"cd /; unshare --mount sh -e /run/with-setting {USER} -- sh -c {shlex.quote(command)}"


def _restrict(guest: Guest) -> None:
    guest.run(f"rm -f {PROFILE}; apparmor_parser -r /run/restricting-profile")


def apparmor(guest: Guest) -> None:
    """`doctor`, `launch` and `setup` give commands that work, and `setup` runs them only if it is told to."""
    guest.write("/run/with-setting", WITH_SETTING)
    guest.write("/run/restricting-profile", RESTRICTING_PROFILE)
    guest.write(f"/etc/sudoers.d/{USER}", f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    gateway = Gateway(guest, "/var/lib/session-home")
    gateway.make_home(USER)
    _restrict(guest)
    try:
        _check_printed_commands(gateway)
        _restrict(guest)
        _check_setup_on_a_terminal(gateway)
        _check_tools(gateway)
    finally:
        guest.attempt(
            f"pkill --uid {USER}; apparmor_parser -R {PROFILE} || apparmor_parser -R /run/restricting-profile"
        )
        guest.run(f"rm -f {PROFILE}")


def _commands_in(output: str) -> str:
    found = re.search(r"`(sudo [^`]*apparmor_parser[^`]*)`", output)
    assert found, output
    return found[1]


def _check_printed_commands(gateway: Gateway) -> None:
    guest = gateway.guest
    commands = _commands_in(guest.attempt(_as_on_ubuntu(gateway.command("doctor")))[1])
    status, output = guest.attempt(_as_on_ubuntu(gateway.command("setup")))  # which has no terminal to ask on
    assert (status, _commands_in(output)) == (1, commands), output
    guest.run(f"test ! -e {PROFILE}; {_as_on_ubuntu(gateway.launch_command())} &")
    assert _commands_in(gateway.wait_for_sandbox()) == commands
    guest.run(_as_on_ubuntu(commands))
    output = gateway.shell("cat /proc/self/attr/current")  # the gateway needs no relaunch
    assert "unpriv_bwrap (enforce)" in output, output
    guest.run(f"kill {gateway.pid()}")
    guest.wait_until(f"! pgrep --uid {USER}")


def _check_setup_on_a_terminal(gateway: Gateway) -> None:
    on_terminal = f"script --quiet --return --command {shlex.quote(gateway.command('setup'))} /dev/null"
    status, output = gateway.guest.attempt(_as_on_ubuntu(f"echo n | {on_terminal}"))
    assert status == 1, output
    gateway.guest.run(f"test ! -e {PROFILE}")
    output = gateway.guest.run(_as_on_ubuntu(f"echo y | {on_terminal}"))
    assert "The sandbox is ready: bubblewrap" in output, output


def _check_tools(gateway: Gateway) -> None:
    gateway.make_home(USER, ("code", "shell", "browser"), memoryMb=2048, maxProcesses=512, cpus=2)
    gateway.guest.run(f"{_as_on_ubuntu(gateway.launch_command())} &")
    gateway.wait_for_sandbox()
    output = gateway.call("code_run", code="print(open('/proc/self/attr/current').read())", timeout=300)
    assert "unpriv_bwrap (enforce)" in output, output
    gateway.shell("echo '<script>document.write(6 * 7007)</script>' >page.html")
    output = gateway.call("browser_navigate", url="page.html")
    assert "42042" in output, output


CHECKS = (apparmor,)
