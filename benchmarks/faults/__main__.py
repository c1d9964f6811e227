"""Calls under faults, and then kills of the gateway itself. The exit status is 1 if anything broke."""

import argparse
import json
import sys

import uvloop

from benchmarks.faults.kills import kill_repeatedly
from benchmarks.faults.storm import Storm
from tests.support.site import temporary_site

parser = argparse.ArgumentParser(prog="scripts/benchmark faults", description=__doc__)
parser.add_argument("--calls", type=int, default=100_000)
parser.add_argument("--agents", type=int, default=50)
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
with temporary_site() as site:
    storm = uvloop.run(Storm(site, options.agents, options.seed).run(options.calls))
with temporary_site() as site:
    kills = kill_repeatedly(site, options.kills, options.seed)
print(json.dumps({"storm": storm, "kills": kills}, indent=2))
sys.exit(bool(storm["breaches"] or kills["breaches"]))
