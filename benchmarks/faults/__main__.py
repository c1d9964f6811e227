"""Calls and other work under faults, and then under kills of the gateway. The exit status is 1 if a check fails."""

import argparse
import contextlib
import json
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.faults.campaign import Campaign
from benchmarks.faults.disk import Disk, enter_mount_namespace
from benchmarks.faults.gateway import Gateway
from tests.support.sandboxes import small_disk
from tests.support.site import Site

DISK_SIZE = "600m"

parser = argparse.ArgumentParser(prog="scripts/benchmark faults", description=__doc__)
parser.add_argument("--calls", type=int, default=100_000, help="the least number of small calls")
parser.add_argument("--kills", type=int, default=20)
parser.add_argument("--agents", type=int, default=50)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--episode-timeout", type=float, default=30, help="the seconds until an abandoned episode expires")
parser.add_argument("--json", action="store_true", help="print the results as JSON, and not as a table")
options = parser.parse_args()
no_disk_reason = enter_mount_namespace()
signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the gateway and its servers are stopped too
with contextlib.ExitStack() as stack:
    site, disk = Site(Path(stack.enter_context(tempfile.TemporaryDirectory()))), None
    if no_disk_reason:
        print(f"The full disk is skipped, because {no_disk_reason}.", file=sys.stderr)
    else:
        site.home.mkdir()
        stack.enter_context(small_disk(site.home, DISK_SIZE))
        disk = Disk(site.home)
    stack.callback(site.close)
    campaign = Campaign(Gateway(site, options.episode_timeout), disk, options.agents, options.calls, options.seed)
    results = campaign.results
    try:
        uvloop.run(campaign.run(options.kills))
    finally:
        summary = {"counts": results.counts, "breaches": results.breaches, "skipped": no_disk_reason}
        print(json.dumps(summary) if options.json else "\n".join([results.table(), *results.breaches]), flush=True)
sys.exit(bool(results.breaches))
