"""What the commands do where Ubuntu's AppArmor forbids bubblewrap.

Everything of AppArmor's is a stand-in here, in a mount namespace. `scripts/benchmark virtual-machine` has the real one.
"""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support import externals
from tests.support.externals import Unavailable
from tests.support.site import TOOLSCORE

PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
COMMANDS = [
    "apt-get update",
    "apt-get install -y apparmor-profiles",
    f"install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict {PROFILE}",
    f"apparmor_parser -r {PROFILE}",
]
PRINTED = " && ".join(f"sudo {each}" for each in COMMANDS)
# The kernel lets a sandbox mount /proc only if an uncovered one is mounted somewhere.
AS_ON_UBUNTU = """
    mkdir -p proc; mount -t proc proc proc
    mount -t tmpfs none /proc/sys/kernel; cp proc/sys/kernel/overflow?id /proc/sys/kernel
    echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
    mount -t tmpfs none /sys/kernel; [ "$IN_CONTAINER" ] || mkdir -p /sys/kernel/security/apparmor
    for each in /etc/apparmor.d /usr/share/apparmor; do [ ! -d $each ] || mount -t tmpfs none $each; done
    mount --bind bin/forbidden /usr/bin/bwrap
    PATH=$PWD/bin:/usr/bin exec "$@"
"""


class Ubuntu:
    """A system whose bubblewrap fails until `apparmor_parser` has run."""

    def __init__(self, site):
        self._site, self._log = site, site.write("commands.log", "")
        for name in ("apt-get", "install", "apparmor_parser"):
            self.add_program(name, f'echo {name} "$@" >> {self._log}')
        real = shutil.copy("/usr/bin/bwrap", site.folder / "real-bwrap")
        refusal = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
        self.add_program("forbidden", f'grep -q ^apparmor_parser {self._log} && exec {real} "$@"; {refusal}')
        site.manifest({"shell": {"builtin": "shell"}}, sandbox={"backend": "bubblewrap", "packages": []})

    def add_program(self, name, script):
        self._site.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def commands_run(self):
        return self._log.read_text().splitlines()

    def run(self, *arguments, stdin=subprocess.DEVNULL, **env):
        command = ["unshare", "--mount", "sh", "-ec", AS_ON_UBUNTU, "sh", *TOOLSCORE, *arguments]
        options = {"env": {**self._site.env, **env}, "cwd": self._site.folder, "text": True}
        done = subprocess.run(command, stdin=stdin, capture_output=True, check=False, **options)
        return done.returncode, done.stdout + done.stderr


@pytest.fixture
def ubuntu(site):
    externals.bubblewrap()
    if os.geteuid() or not shutil.which("/usr/bin/bwrap"):
        raise Unavailable("This takes root, and the system's own bubblewrap.")
    return Ubuntu(site)


@pytest.mark.parametrize("arguments", [["setup"], ["doctor"], ["call", "shell_run", "command=true"]], ids=str)
def test_without_a_terminal_the_commands_are_printed_and_not_run(ubuntu, arguments):
    status, output = ubuntu.run(*arguments)
    assert f"`{PRINTED}`" in output
    assert (status, ubuntu.commands_run()) == (1, [])


@pytest.mark.parametrize(("answer", "expected"), [(b"n\n", (1, [])), (b"y\n", (0, COMMANDS))])
def test_setup_asks_before_it_loads_the_profile(ubuntu, answer, expected):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    status, output = ubuntu.run("setup", stdin=theirs)
    os.close(ours), os.close(theirs)
    assert "Load the profile that allows it" in output
    assert (status, ubuntu.commands_run()) == expected


def test_the_systems_bubblewrap_replaces_one_that_the_profile_does_not_cover(ubuntu):
    ubuntu.add_program("bwrap", "exit 1")
    status, output = ubuntu.run("setup", "--yes")
    assert "The sandbox is ready: bubblewrap." in output
    assert (status, ubuntu.commands_run()) == (0, COMMANDS)


def test_a_container_is_not_told_to_load_a_profile(ubuntu):
    status, output = ubuntu.run("setup", "--yes", IN_CONTAINER="yes")
    assert "this system does not let it work" in output
    assert (status, ubuntu.commands_run()) == (1, [])
