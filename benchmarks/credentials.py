"""Many people call an OAuth server and a stdio server, each with their own credential, through two replicas.

Meanwhile tokens expire or are revoked, secrets are changed and removed, servers crash and replicas restart. Each answer
names the credential that its call came with. The exit status is 1 if that was ever not the caller's current one.
"""

import argparse
import contextlib
import json
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.support.people import LINK, Person, Provider, RemotePersonalServer, personal_server
from tests.support.postgres import Postgres
from tests.support.records import bearer
from tests.support.replicas import launch_replica
from tests.support.site import ALLOW_ALL, Site, eventually, temporary_site
from tests.support.wire import META, STATELESS_VERSION, text_of

TOKEN_SECONDS = 20
REVOCATIONS = 2  # of every access token. After more in a row, the SDK takes refreshing to be futile for a minute
ROUND_WEIGHTS = {"both": 88, "change": 6, "remove": 2, "crash": 2, "log in": 2}
# What a call may fail with. Anything else is a breach.
EXCUSES = {
    "processes in use": "at the cap",
    "replica is gone": "replica restarting",
    "was just changed": "replica restarting",
}


class Campaign:
    """One run of the campaign, on a site whose store is PostgreSQL."""

    def __init__(self, site: Site, people: int, seed: int) -> None:
        self.site, self.seed = site, seed
        self.provider = Provider(site, TOKEN_SECONDS)
        self.remote = RemotePersonalServer(site, self.provider)
        servers = {
            "drive": {"url": self.remote.url, "oauth": {"perAgent": True}},
            "notes": personal_server(maxProcesses=people * 4 // 5),  # so that people take each other's places
        }
        site.manifest(servers, agents=ALLOW_ALL)
        self.replicas = [launch_replica(site, home) for home in "ab"]
        self.people = [Person(self.replicas[0], f"person{number}") for number in range(people)]
        self.counts: Counter[str] = Counter()
        self.breaches: list[str] = []
        self._processes: set[int] = set()
        self._lock = threading.Lock()
        self._calls_left = 0
        self._up = [0, 1]  # the replicas that a balancer would send to
        self._changes_of_credentials = [0, 0]  # under way on each replica; a restart lets them end

    def run(self, calls: int, restarts: int) -> dict[str, object]:
        for person in self.people:
            person.log_in("drive", via=self.replicas[1])  # begun on one replica, and finished on the other
            person.set_secret(version=0)
        self._calls_left, began = calls, time.monotonic()
        with ThreadPoolExecutor(len(self.people) + 2) as pool:
            work = [pool.submit(self._act_as, person) for person in self.people]
            work.append(
                pool.submit(self._now_and_then, calls, REVOCATIONS, lambda _: self.provider.expire_access_tokens())
            )
            work.append(pool.submit(self._now_and_then, calls, restarts, self._restart))
            for each in work:
                each.result()
        if self.remote.crossed_sessions:
            self.breaches.append(f"{self.remote.crossed_sessions} requests came in another person's session")
        if self.provider.counts["refused"]:
            self.breaches.append(f"{self.provider.counts['refused']} refresh tokens were used twice")
        return {
            "people": len(self.people),
            "seconds": round(time.monotonic() - began),
            "refreshes": self.provider.counts["refresh_token"],
            "processes": len(self._processes),
            **dict(sorted(self.counts.items())),
            "breaches": self.breaches[:20],
        }

    def _now_and_then(self, calls, times, act) -> None:
        for number in range(1, times + 1):
            while self._calls_left > calls * (1 - number / (times + 1)):
                time.sleep(0.02)
            act(number)

    def _restart(self, number: int) -> None:
        index = number % 2
        with self._lock:
            self._up = [1 - index]
        eventually(lambda: not self._changes_of_credentials[index])
        self.replicas[index].stop()
        self.replicas[index] = launch_replica(self.site, "ab"[index])
        self._up = [0, 1]
        self._count("restarts")

    @contextlib.contextmanager
    def _steady_replica(self, chance: random.Random):
        with self._lock:
            index = chance.choice(self._up)
            self._changes_of_credentials[index] += 1
        try:
            yield self.replicas[index]
        finally:
            with self._lock:
                self._changes_of_credentials[index] -= 1

    def _act_as(self, person: Person) -> None:
        chance, version = random.Random(f"{self.seed} {person.name}"), 0
        with ThreadPoolExecutor(2) as pool:
            while self._calls_left > 0:
                (round_,) = chance.choices(list(ROUND_WEIGHTS), list(ROUND_WEIGHTS.values()))
                if round_ == "crash":
                    self._call(person, chance.choice(self._up), "notes_crash", f"{person.name} {version} crashed")
                elif round_ != "both":
                    version = self._change_credential(person, round_, version, chance)
                # The OAuth server is called on both replicas at once, so that they race to refresh the token.
                for each in [pool.submit(self._call, person, index, "drive_whoami", person.name) for index in self._up]:
                    each.result()
                for _ in range(2):
                    self._call(person, chance.choice(self._up), "notes_whoami", f"{person.name} {version}")

    def _change_credential(self, person: Person, how: str, version: int, chance: random.Random) -> int:
        with self._steady_replica(chance) as replica:
            if how == "log in":
                person.gateway = replica
                person.log_in("drive")
                self._count("newLogins")
                return version
            if how == "remove":
                assert person.api("DELETE", "secrets/notes", via=replica).status_code == 204
                self._call(person, chance.choice(self._up), "notes_whoami", None)
            person.set_secret(version=version + 1, via=replica)
        self._count("secretChanges")
        return version + 1

    def _call(self, person: Person, index: int, tool: str, expected: str | None) -> None:
        """`expected` is what the answer must name, or None if the person has no credential."""
        with self._lock:
            if self._calls_left <= 0:
                return
            self._calls_left -= 1
            self.counts["calls"] += 1
        said, has_failed = call_tool(self.replicas[index], person.key, tool)
        excuse = next((name for words, name in EXCUSES.items() if words in said), None)
        if "token-of-" in said:
            self.breaches.append(f"{person.name} was shown a token: {said}")
        elif not has_failed:
            self._check_answer(person, tool, json.loads(said), expected)
        elif expected is None and LINK.search(said):
            self._count("refusedWithLink")
        elif tool == "notes_crash" and expected in said:
            self._count("crashedAsAsked")
        elif excuse and (excuse == "at the cap" or index not in self._up):
            self._count(f"failed, {excuse}")
        else:
            self.breaches.append(f"{person.name} got from {tool}: {said}")

    def _check_answer(self, person: Person, tool: str, answer: dict, expected: str | None) -> None:
        self._count("answered")
        if answer["owner"] != expected:
            self.breaches.append(f"{tool} ran as {answer['owner']}, and not as {expected}, for {person.name}")
        if tool == "notes_whoami":
            self._processes.add(answer["pid"])

    def _count(self, name: str) -> None:
        with self._lock:
            self.counts[name] += 1


def call_tool(replica, key: str, tool: str) -> tuple[str, bool]:
    """What the call said, and whether it failed."""
    meta = {META + "protocolVersion": STATELESS_VERSION, META + "clientCapabilities": {}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": meta}}
    headers = {"mcp-protocol-version": STATELESS_VERSION, "mcp-method": "tools/call", "mcp-name": tool}
    try:
        response = replica.http.post(
            "/mcp", json=request, headers={**headers, **bearer(key), "accept": "application/json"}
        )
    except httpx2.TransportError:
        return "The replica is gone.", True
    answer = response.json()
    if "error" in answer:
        return answer["error"]["message"], True
    return text_of(answer["result"]), bool(answer["result"].get("isError"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark credentials", description=__doc__)
    parser.add_argument("--people", type=int, default=50)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--restarts", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with contextlib.closing(Postgres()) as postgres, temporary_site() as site:
        site.env["TOOLSCORE_DATABASE_URL"] = postgres.new_database()
        found = Campaign(site, options.people, options.seed).run(options.calls, options.restarts)
    print(json.dumps(found, indent=2))
    sys.exit(bool(found["breaches"]))


if __name__ == "__main__":
    main()
