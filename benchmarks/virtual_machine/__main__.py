"""Check the sandbox under cgroups version 2, systemd and AppArmor, in a Debian guest. This takes root."""

import argparse
import compileall
import shutil
import sys
import time
from collections.abc import Callable

from benchmarks.virtual_machine import apparmor, cgroups
from benchmarks.virtual_machine.gateways import prepare, stop_everything
from benchmarks.virtual_machine.guest import Guest, booted
from benchmarks.virtual_machine.image import image_folder
from tests.support.externals import ROOT, Unavailable

CHECKS = {check.__name__.replace("_", "-"): check for check in (*cgroups.CHECKS, *apparmor.CHECKS)}
PROGRAMS = {"qemu-system-x86_64": "qemu-system-x86", "mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs"}
VERSIONS = "dpkg-query --show --showformat='${Package} ${Version}, ' systemd apparmor bubblewrap chromium; uname -r"


def passes(guest: Guest, name: str, check: Callable[[Guest], None]) -> bool:
    started = time.monotonic()
    try:
        check(guest)
    except AssertionError as error:
        print(f"FAILED {name}: {error}", guest.attempt("tail -n 20 /tmp/gateway-*.log")[1], sep="\n", flush=True)
        return False
    finally:
        stop_everything(guest)
    print(f"ok     {name} ({time.monotonic() - started:.0f} s)", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)}. The default is all")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"there is no check named {unknown[0]}")
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        sys.exit(f"Run `apt-get install {' '.join(missing)}` first.")
    for package in ("toolscore", "servers"):  # the guest cannot write bytecode
        compileall.compile_dir(ROOT / package, quiet=1)
    try:
        with booted(image_folder()) as guest:
            print(guest.run(VERSIONS), flush=True)
            prepare(guest)
            results = [passes(guest, name, CHECKS[name]) for name in names]
    except Unavailable as error:
        sys.exit(str(error))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
