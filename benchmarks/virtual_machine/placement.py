"""Run in the guest. Says where a sandbox's cgroup would go, and checks its memory cap, without starting a gateway.

Any arguments are a command, which then runs in that cgroup.
"""

import subprocess
import sys

from toolscore.sandbox.backends.bubblewrap.cgroups import Cgroups
from toolscore.sandbox.backends.bubblewrap.delegation import how_to_delegate

HOG = "dd if=/dev/zero of=/dev/null bs=600M count=1000"

if __name__ == "__main__":
    if cgroups := Cgroups.find():
        cgroup = cgroups.make(32, 64, 1)
        status = subprocess.run(cgroup.wrap_command(HOG.split()), check=False).returncode
        print(f"{cgroup.folders['']} caps CPU: {cgroups.caps_cpu}, status: {status}", flush=True)
        if sys.argv[1:]:
            subprocess.run(cgroup.wrap_command(sys.argv[1:]), check=False)
        cgroup.remove()
        cgroups.close()
    else:
        print(f"no cgroup: {how_to_delegate()}")
