"""Mending Ubuntu's restriction of user namespaces, as far as Debian's kernel can show it.

The restriction is a patch of Ubuntu's, so two things stand in for it. A plain file takes the place of its setting. A
profile named `bwrap` takes all capabilities from bubblewrap, as Ubuntu's `unprivileged_userns` does. The profile that
`setup` loads has the same name, and so replaces it. That profile, and AppArmor's enforcement of it, are real.
"""

import shlex

from benchmarks.virtual_machine.gateways import USER, Gateway
from benchmarks.virtual_machine.guest import Guest, expect

PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
PACKAGED_PROFILE = "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
CONFINED = "unpriv_bwrap (enforce)"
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


def apparmor(guest: Guest) -> None:
    """`launch` gives the commands, `setup` runs them after asking, and the same gateway's tools then work."""
    guest.write("/run/with-setting", WITH_SETTING)
    guest.write("/run/restricting-profile", RESTRICTING_PROFILE)
    guest.write(f"/etc/sudoers.d/{USER}", f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    guest.run("apparmor_parser -r /run/restricting-profile")
    gateway = Gateway(guest, "/var/lib/session-home")
    gateway.make_home(USER, ("code", "shell"), memoryMb=2048, maxProcesses=512, cpus=2)
    try:
        guest.run(f"{_as_on_ubuntu(gateway.launch_command())} &")
        expect(f"sudo apparmor_parser -r {PROFILE}`", gateway.wait_for_sandbox())
        on_terminal = f"script --quiet --return --command {shlex.quote(gateway.command('setup'))} /dev/null"
        expect("The sandbox is ready: bubblewrap", guest.run(_as_on_ubuntu(f"echo y | {on_terminal}")))
        _check_tools(gateway)
    finally:
        guest.attempt(
            f"pkill -9 --uid {USER}; apparmor_parser -R {PROFILE} || apparmor_parser -R /run/restricting-profile"
        )
        guest.run(f"rm -f {PROFILE}")


def _check_tools(gateway: Gateway) -> None:
    expect(CONFINED, gateway.shell("cat /proc/self/attr/current"))
    expect(CONFINED, gateway.call("code_run", code="print(open('/proc/self/attr/current').read())", timeout=300))


def chromium(guest: Guest) -> None:
    """Without the `browser` server, which gives a page less time than it needs under emulation."""
    guest.write("/run/page.html", "<script>document.write(6 * 7007)</script>")
    sandbox = "bwrap --unshare-all --cap-drop ALL --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp --setenv HOME /tmp"
    browser = "chromium --headless --no-sandbox --disable-gpu --dump-dom /run/page.html 2>/dev/null"
    guest.run(f"apparmor_parser -r {PACKAGED_PROFILE}")
    try:
        output = guest.run(f"runuser -u {USER} -- {sandbox} sh -c 'cat /proc/self/attr/current; {browser}'")
    finally:
        guest.run(f"apparmor_parser -R {PACKAGED_PROFILE}")
    expect(CONFINED, output)
    expect("42042", output)


CHECKS = (apparmor, chromium)
