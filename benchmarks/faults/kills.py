"""`kill -9` of a gateway in the middle of writes. What it had acknowledged must be there afterwards."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil

from tests.support.control import add_agent, manage
from tests.support.records import admin, bearer
from tests.support.site import Site, eventually, is_alive, puppet


def _call(gateway, tool: str, **arguments: object) -> dict:
    return gateway.http.post(f"/api/v1/tools/{tool}", json=arguments, headers=bearer()).json()


def _remember(gateway, name: str) -> str | None:
    return _call(gateway, "memory_add", text=f"Remember {name}.").get("structuredContent", {}).get("id")


def _approve(gateway, name: str) -> str:
    request = _call(gateway, "p_echo", name=name)["_meta"]["toolscore/pending"]
    return manage(gateway, f"approvals/{request}/approve").json()["id"]


WRITES = {"memories": _remember, "keys": add_agent, "approvals": _approve}


def _lost(gateway, kept: dict[str, list[str]]) -> list[str]:
    memories: list[dict] = []
    while page := _call(gateway, "memory_get", limit=100, offset=len(memories))["structuredContent"]["results"]:
        memories += page
    found = {
        "memories": {each["id"] for each in memories},
        "keys": {key for key in kept["keys"] if gateway.http.get("/api/v1/runs", headers=bearer(key)).is_success},
        "approvals": {each["id"] for each in admin(gateway, "approvals", all=True) if each["state"] == "approved"},
    }
    return [f"{len(lost)} {kind} were lost" for kind, own in kept.items() if (lost := set(own) - found[kind])]


def kill_repeatedly(site: Site, rounds: int, seed: int) -> dict:
    servers, asking = {"memory": {"builtin": "memory"}, "p": puppet()}, {"default": {"ask": "p_echo"}}
    site.manifest(servers, agents=asking, approvals={"wait": 0, "timeout": 86400})
    dice, names, breaches = random.Random(seed), (f"name-{number}" for number in itertools.count()), []
    kept: dict[str, list[str]] = {kind: [] for kind in WRITES}

    def write(gateway, kind: str, prefix: str) -> None:
        with contextlib.suppress(httpx2.TransportError):
            for number in itertools.count():
                kept[kind] += filter(None, [WRITES[kind](gateway, f"{prefix}-{number}")])

    def kill_amid_writes(gateway) -> None:
        wanted = {kind: len(own) + dice.randint(1, 8) for kind, own in kept.items()}
        with ThreadPoolExecutor(len(WRITES)) as pool:
            writers = [pool.submit(write, gateway, kind, next(names)) for kind in WRITES]
            try:
                eventually(lambda: all(len(kept[kind]) >= least for kind, least in wanted.items()))
                family = psutil.Process(gateway.process.pid).children(recursive=True)
            finally:
                gateway.process.kill()
        for each in writers:
            each.result()
        eventually(lambda: not any(is_alive(each.pid) for each in family))

    for _ in range(rounds):
        breaches += _lost(gateway := site.launch(), kept)
        kill_amid_writes(gateway)
        breaches += [
            said for file in ("toolscore.db", "memory.db") if (said := site.sql("PRAGMA integrity_check", file)) != "ok"
        ]
    breaches += _lost(site.launch(), kept)
    return {"rounds": rounds, "acknowledged": {kind: len(own) for kind, own in kept.items()}, "breaches": breaches}
