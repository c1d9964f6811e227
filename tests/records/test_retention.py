"""Whose records are deleted for size, and the files that hold very large payloads."""

import json

import pytest

from tests.support.control import add_agent
from tests.support.records import admin, bearer, lines_of
from tests.support.site import ALLOW_ALL, eventually, puppet
from toolscore.store.retention import AGENTS_AT_ONCE

pytestmark = [pytest.mark.slow, pytest.mark.stores]


def kept_calls(gateway):
    return {each["label"]: each["calls"] for each in admin(gateway, "runs")}


def test_only_the_agents_that_take_the_most_room_lose_records(site):
    site.manifest({"p": puppet()}, agents=ALLOW_ALL, records={"maxSizeMb": 1})
    gateway = site.launch()
    for name, calls in (("modest", 2), ("heavy", 12), ("flood", 30)):
        client = gateway.connect(route=f"/mcp?run={name}", key=site.new_agent(name))
        for _ in range(calls):
            client.call("p_big", size=100_000)
    eventually(lambda: sum(kept_calls(gateway).values()) <= 10)
    assert kept_calls(gateway) == {"modest": 2, "heavy": 4, "flood": 4}


def test_more_agents_than_one_transaction_takes_are_all_trimmed(site):
    site.manifest({"p": puppet()}, agents=ALLOW_ALL)
    gateway, names = site.launch(), [f"agent{number}" for number in range(AGENTS_AT_ONCE + 10)]
    for name in names:
        headers = bearer(add_agent(gateway, name))
        for _ in range(3):
            gateway.http.post(f"/api/v1/tools/p_big?run={name}", json={"size": 10_000}, headers=headers)
    gateway.stop()
    assert site.sql("SELECT count(*) FROM calls") == 3 * len(names)
    site.manifest({"p": puppet()}, agents=ALLOW_ALL, records={"maxSizeMb": len(names) * 11_000 / 2**20})
    site.launch()
    eventually(lambda: site.sql("SELECT count(*) FROM calls") == len(names))
    assert site.sql("SELECT count(DISTINCT agent) FROM calls") == len(names)


def test_the_metadata_of_runs_counts_toward_the_size(site):
    site.manifest({"p": puppet()}, agents=ALLOW_ALL, records={"maxSizeMb": 1})
    gateway = site.launch()
    gateway.http.put("/api/v1/runs/other", json={"reward": 1}, headers=bearer(site.new_agent("other")))
    for number in range(60):
        gateway.http.put(f"/api/v1/runs/{number}", json={"notes": "x" * 60_000}, headers=bearer()).raise_for_status()
    eventually(lambda: site.sql("SELECT count(*) FROM runs") == 18)
    assert set(kept_calls(gateway)) == {"other", *map(str, range(43, 60))}


@pytest.mark.stores("sqlite")
def test_a_very_large_call_is_in_a_private_file_that_goes_with_its_record(site):
    site.manifest({"p": puppet(env={"TOKEN": "the-secret-value"})}, records={"maxSizeMb": 1})
    gateway = site.launch()
    client, folder = gateway.connect(route="/mcp?run=large"), site.home / "payloads"
    texts = [f"{number} the-secret-value\n\r\u2028\u00e9" + "x" * 200_000 for number in range(4)]
    for text in texts:
        client.call("p_echo", text=text)
    eventually(lambda: kept_calls(gateway) == {"large": 2} and len(list(folder.iterdir())) == 2)
    _, *calls = lines_of(site.run("export", "large").stdout)
    masked = [text.replace("the-secret-value", "[secret]") for text in texts[2:]]
    assert [each["arguments"]["text"] for each in calls] == masked
    assert [json.loads(each["result"]["content"][0]["text"])["text"] for each in calls] == masked
    assert [each["result"] for each in admin(gateway, "calls")] == [each["result"] for each in calls]
    older, newer = sorted(folder.iterdir())
    assert (older.stat().st_mode & 0o777, b"the-secret-value" in older.read_bytes()) == (0o600, False)

    gateway.stop()
    (orphan := folder / "0123.jsonl").write_text("a crash came before this call's commit")
    older.write_bytes(older.read_bytes()[:-2])
    gateway = site.launch()
    eventually(lambda: not orphan.exists())
    assert sorted(folder.iterdir()) == [older, newer]
    assert f"are missing from {folder}" in site.run("export", "large", status=1).stderr
    older.unlink()
    assert ["arguments" in each for each in admin(gateway, "calls")] == [False, True]


def test_a_huge_call_reaches_its_server_its_caller_and_its_record_unchanged(site):
    site.manifest({"p": puppet(env={"TOKEN": "the-secret-value"})})
    gateway = site.launch()
    text = 'a "quoted" \\ line\n\u00e9\U0001f600' * 200_000
    rows = [{"row": number, "cells": [[], {}, None, 0.5]} for number in range(2500)]
    arguments = {"text": text, "rows": rows, "deep": {"a": [{"b": [{"c": [rows[:3], text[:9]]}]}]}, "empty": {}}
    result = gateway.connect(route="/mcp?run=huge").call("p_echo", **arguments, key="the-secret-value")
    assert json.loads(result["content"][0]["text"]) == {**arguments, "key": "the-secret-value"}
    _, call = lines_of(site.run("export", "huge").stdout)
    assert call["arguments"] == json.loads(call["result"]["content"][0]["text"]) == {**arguments, "key": "[secret]"}
