"""The benchmark runs, and notices a wrong answer. Its speeds are not tested."""

import contextlib
import json
import subprocess
import sys

import pytest

from benchmarks.browser import definition_bytes
from benchmarks.load import Client, WrongAnswer, apply_load
from benchmarks.third_party.observation import differences
from benchmarks.tool_search import run_set
from tests.support.externals import ROOT, bubblewrap
from tests.support.site import KEY, puppet


@pytest.mark.slow
def test_it_reports_every_figure_for_both_eras():
    options = ["--only", "toolscore", "--rounds", "1", "--seconds", "0.5", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.relay", *options], cwd=ROOT, capture_output=True, check=True
    )
    rows = json.loads(done.stdout)
    assert [row["era"] for row in rows] == ["handshake", "stateless"]
    assert all(
        row[name] > 0 for row in rows for name in ("cpu_us", "calls_per_second", "p50_ms", "p99_ms", "memory_mb")
    )


async def test_it_refuses_a_wrong_answer(site):
    site.manifest({"p": puppet()})  # whose first tool echoes, and does not add
    client = Client("stateless", int(site.launch().url.rpartition(":")[2]), KEY)
    await client.open()
    with contextlib.closing(client), pytest.raises(WrongAnswer, match=r"\+ 7 gave"):
        await apply_load([client], 60)


@pytest.mark.slow
def test_the_sandbox_benchmark_reports_its_figures_and_finds_nothing_left():
    bubblewrap()
    options = ["--turns", "1", "--workspaces", "2", "--rounds", "5", "--idle-workspaces", "2", "--idle-seconds", "1"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.sandbox", *options], cwd=ROOT, capture_output=True, check=True
    )
    figures = json.loads(done.stdout)
    assert (
        min(figures["warm"]["ratio"], figures["first"]["ratio"], figures["new"]["cpu_ms"], figures["live"]["pss_mb"])
        > 0
    )
    assert [figures["churn"][name] for name in ("processes", "files", "cgroups")] == [0, 0, 0]


def test_the_search_benchmark_counts_hits_and_misses(tmp_path):
    tools = [{"server": "s", "name": name, "inputSchema": {"type": "object"}} for name in ("red.fox", "red_red", "owl")]
    wanted = [("owl", "s/owl"), ("red", "s/red.fox"), ("fox", "s/red.fox"), ("fox", "s/owl")]
    queries = [{"query": query, "relevant": [label]} for query, label in wanted]
    for name, rows in (("tools", tools), ("queries", queries)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (row,) = run_set(tmp_path, ["toolscore, words alone"])
    assert (row["hit@1"], row["hit@5"], row["p95_ms"] > 0) == (50, 75, True)


def test_our_definitions_are_at_most_half_the_size_of_the_peers(site):
    site.manifest({name: {"builtin": name} for name in ("browser", "files")}, sandbox={"spares": 0})
    client = site.launch().connect()
    assert 0 < definition_bytes(client, "browser_") <= 18_504 / 2
    assert 0 < definition_bytes(client, "files_") <= 7_987 / 2


def test_the_comparison_of_servers_overlooks_only_what_a_server_itself_varies():
    def places(first, again, relayed):
        return [place for place, *_ in differences({"call": first}, {"call": again}, {"call": relayed})]

    assert places({"at": "12:01", "rows": 1}, {"at": "12:03", "rows": 1}, {"at": "12:02", "rows": 1}) == []
    assert places({"at": "12:01", "rows": 1}, {"at": "12:03", "rows": 1}, {"at": "12:02", "rows": 2}) == ["call.rows"]
    assert places({"at": "12:01"}, {"at": "12:03"}, {"at": "never", "more": None}) == ["call.at", "call.more"]
    assert places([{"name": "a"}], [{"name": "a"}], [{"name": "a"}, {"name": "b"}]) == ["call.b"]
