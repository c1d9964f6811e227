"""Long lists come in pages or as streams, and an export is whole or plainly broken."""

import json
import re
from pathlib import Path

import httpx2
import pytest

from tests.support.records import admin, bearer, lines_of
from tests.support.site import ADMIN_TOKEN, KEY, puppet
from tests.support.stored_rows import add_runs
from toolscore.client.address import Address
from toolscore.client.gateway_client import GatewayClient
from toolscore.common.errors import Failure

pytestmark = pytest.mark.slow

MIB = 2**20


def launch(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    gateway.connect(route="/mcp?run=model").call("p_echo")
    admin(gateway, "records")
    return gateway


@pytest.fixture(scope="module")
def gateway(shared_site):
    return launch(shared_site)


def pages(gateway, route, key=KEY):
    url = httpx2.URL(gateway.url).join(f"/api/v1/{route}")
    while url:
        page = gateway.http.get(url, headers=bearer(key)).raise_for_status()
        yield page
        url = "next" in page.links and url.join(page.links["next"]["url"])


def trim(site, label):
    """What retention does to all of a run's calls but one."""
    kept = site.sql(f"SELECT max(position) FROM calls WHERE run = '{label}'")
    lost = site.sql(f"DELETE FROM calls WHERE run = '{label}' AND position < {kept}")
    site.sql(f"UPDATE runs SET trimmed = trimmed + {lost} WHERE label = '{label}'")


@pytest.mark.stores
def test_runs_come_in_bounded_pages_which_the_command_follows(site):
    gateway, labels = launch(site), [f"big {number:03}" for number in range(200)]
    ids = add_runs(site, labels, calls=2, metadata_bytes=50_000)
    found = list(pages(gateway, "runs?pattern=big*"))
    assert max(len(each.content) for each in found) < 5 * MIB
    assert [run["label"] for page in reversed(found) for run in page.json()] == labels
    assert [len(each.json()) for each in pages(gateway, "runs?pattern=big 00?&limit=4")] == [4, 4, 2]
    assert [each["id"] for each in admin(gateway, "calls", run="big*", limit=399)] == ids[1:]
    assert len(admin(gateway, "runs", latest=150)) == 150
    assert gateway.http.get("/api/v1/runs?before=zz", headers=bearer()).status_code == 400
    listed = site.json("runs", "big*")
    assert sorted(each["label"] for each in listed) == labels
    assert [each["startedAt"] for each in listed] == sorted(each["startedAt"] for each in listed)
    assert {len(each["metadata"]["notes"]) for each in listed} == {50_000}


def test_a_long_list_of_calls_takes_little_memory(gateway):
    ids = add_runs(gateway.site, ["long"], calls=3000, result_bytes=20_000)
    process = Path(f"/proc/{gateway.process.pid}")

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])

    (process / "clear_refs").write_text("5")
    before = peak()
    answer = gateway.http.get("/api/v1/calls?limit=100000&run=long", headers=bearer())
    assert [each["id"] for each in answer.json()] == ids
    assert peak() - before < len(answer.content) / 2
    assert ids[-1] in gateway.site.run("calls", "--run", "long", "-n", "1").stdout


@pytest.mark.parametrize("format", ["jsonl", "chat", "atif"])
async def test_an_export_that_retention_overtakes_is_an_error(gateway, format):
    labels = [f"{format}-{number}" for number in range(8)]
    add_runs(gateway.site, labels, calls=100, result_bytes=30_000)

    class File:
        lines = 0

        def write(self, data):
            if not self.lines:
                trim(gateway.site, labels[-1])
            self.lines += 1

    async with GatewayClient(Address(gateway.url, KEY)) as client:
        with pytest.raises(Failure, match=f'Retention removed a part of the run "{labels[-1]}"'):
            await client.rest.download(f"runs/{format}-*", File(), format=format)
    last = lines_of(gateway.http.get(f"/api/v1/runs/{labels[-1]}", headers=bearer()).text)
    assert (last[0]["calls"], last[0]["trimmed"], len(last)) == (1, 99, 2)


def test_no_client_can_take_an_export_that_lost_calls_for_whole(gateway):
    site = gateway.site
    add_runs(site, ["old"], calls=800, result_bytes=30_000)
    body = bytearray()
    with gateway.http.stream("GET", "/api/v1/runs/old", headers=bearer()) as export:
        trim(site, "old")
        with pytest.raises(httpx2.RemoteProtocolError):  # noqa: PT012
            for data in export.iter_bytes():
                body += data
    assert json.loads(body.splitlines()[-1])["type"] == "error"
    assert "broke off" in site.run("verify", site.write("old.jsonl", bytes(body)), status=2).stderr


def test_a_failed_export_leaves_the_earlier_file(gateway):
    site, client = gateway.site, gateway.connect(route="/mcp?run=filed")
    for _ in range(3):
        client.call("p_big", size=MIB)
    last = admin(gateway, "calls", run="filed", payloads=False)[-1]["id"]
    next(site.home.rglob(f"{last}.*")).unlink()
    earlier = site.write("filed.jsonl", "earlier")
    assert last in site.run("export", "filed", "-o", earlier, status=1).stderr
    assert earlier.read_text() == "earlier"


def test_tasks_and_their_steps_come_in_pages(gateway):
    ids = [gateway.post({"input": f"task {number}"}, "/api/v1/tasks").json()["id"] for number in range(5)]
    assert [[task["id"] for task in page.json()] for page in pages(gateway, "tasks?limit=3")] == [
        ids[:1:-1],
        ids[1::-1],
    ]
    assert [page.json()["hasMore"] for page in pages(gateway, "admin/tasks?limit=3", ADMIN_TOKEN)] == [True, False]
    for number in range(1, 6):
        step = {"kind": "call", "output": str(number), "details": {"pictures": ["data:," + "p" * MIB]}}
        gateway.http.put(f"/api/v1/tasks/{ids[0]}/steps/{number}", json=step, headers=bearer()).raise_for_status()
    assert [len(each["details"]["pictures"]) for each in admin(gateway, f"tasks/{ids[0]}")["steps"]] == [1] * 5
    brief = list(pages(gateway, f"tasks/{ids[0]}?pictures=false&offset=1&limit=3"))
    assert [[step["output"] for step in page.json()["steps"]] for page in brief] == [["2", "3", "4"], ["5"]]
    assert len(brief[0].content) < 2000
    second = gateway.http.get(f"/ap/v1/agent/tasks/{ids[0]}/steps?page_size=2&current_page=2", headers=bearer()).json()
    assert [each["step_id"] for each in second["steps"]] == [f"{ids[0]}-3", f"{ids[0]}-4"]
    assert second["pagination"]["total_items"] == 5


@pytest.mark.parametrize("route", ["admin/agents", "admin/admins"])
def test_short_lists_are_whole_unless_a_page_is_asked_for(gateway, route):
    for number in range(3):
        gateway.post(
            {"name": f"n{number}"}, f"/api/v1/{route}", authorization=f"Bearer {ADMIN_TOKEN}"
        ).raise_for_status()
    [whole], paged = pages(gateway, route, ADMIN_TOKEN), list(pages(gateway, f"{route}?limit=2", ADMIN_TOKEN))
    assert (len(paged), [each for page in paged for each in page.json()]) == (2, whole.json())
