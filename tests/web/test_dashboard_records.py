"""The dashboard's pages for calls and runs, in real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import HOSTILE, PHONE, fits_its_window, go, rows
from tests.support.records import Lab, admin, bearer
from tests.support.site import puppet

pytestmark = pytest.mark.slow

LONG_ERROR = f"Überlastet: the back end refused this request, and gave a long reason for it, {HOSTILE} 100%"


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.manifest({"lab": Lab(shared_site, "lab").entry, "p": puppet()})
    gateway = shared_site.launch()
    client = gateway.connect(route="/mcp?run=long")
    for number in range(1, 251):
        if number in (130, 240):
            fail(client)
        else:
            client.call("lab_pay", amount=number)
    return gateway


def fail(client):
    client.call("p_verbatim", result=json.dumps({"isError": True, "content": [{"type": "text", "text": LONG_ERROR}]}))


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_calls_are_paged_in_both_directions(page, gateway):
    page.goto(f"{gateway.url}/#/calls?run=long")
    newest = [each["position"] for each in admin(gateway, "calls", run="long")][::-1]

    def shows(start, size):
        expect(rows(page).first.get_by_role("link").first).to_have_attribute("href", re.compile(f"/{newest[start]}$"))
        expect(rows(page)).to_have_count(size)

    shows(0, 100)
    expect(page.get_by_role("status")).to_contain_text("There are older ones.")
    follow(page, "Older")
    shows(100, 100)
    follow(page, "Older")
    shows(200, 50)
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    follow(page, "Newer")
    shows(100, 100)
    follow(page, "Newest")
    shows(0, 100)


def test_filters_work_in_any_case_and_while_paused_and_survive_back_and_a_reload(page, gateway):
    go(page, "Calls")
    page.get_by_label("Pause").check()
    page.get_by_label("Run", exact=True).fill("lon*")
    for text, found in (("P_VERB", 2), ("p%m", 0), ("überlastet", 2)):
        page.get_by_label("Search the calls").fill(text)
        expect(rows(page)).to_have_count(found)
    rows(page).first.get_by_role("link", name="p_verbatim").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("long")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Search the calls")).to_have_value("überlastet")
        expect(rows(page)).to_have_count(2)

    page.set_viewport_size(PHONE)
    error = rows(page).first.get_by_text(LONG_ERROR)
    expect(error).to_be_visible()
    assert fits_its_window(page)
    assert error.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

    page.get_by_label("Period").select_option("Another period")
    page.get_by_label("Until").fill("2001-02-03T04:05")
    expect(page.get_by_text("No call matches.")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Until")).to_have_value(re.compile("^2001-02-03T04:05"))
    page.get_by_label("Period").select_option("Last hour")
    expect(rows(page)).to_have_count(2)


def test_a_wrong_filter_in_the_address_is_named(page, gateway):
    for query, complaint in (("since=yesterday", "since: "), ("period=1y", "The period must be one of")):
        page.goto(f"{gateway.url}/#/calls?{query}")
        expect(page.get_by_role("alert")).to_contain_text(complaint)


def test_a_long_run_counts_its_failures_and_jumps_from_one_to_the_next(page):
    go(page, "Runs")
    page.get_by_label("Label").fill("LON")
    expect(rows(page).get_by_role("cell").nth(4)).to_have_text("2")
    follow(page, "long")
    expect(page.locator(".timeline > li")).to_have_count(50)
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    target = page.locator("[data-target]")
    for step, amount_before in (("First failure", 129), ("Next failure", 239), ("Previous failure", 129)):
        follow(page, step)
        expect(page.locator("li:has(+ [data-target]) .gist")).to_have_text(f"amount: {amount_before}")
        expect(target.locator("pre").last).to_have_text(LONG_ERROR)
        expect(target).to_be_in_viewport()
    follow(page, "List them")
    expect(rows(page)).to_have_count(2)


def test_later_calls_are_offered_only_when_there_are_some(page, gateway):
    client = gateway.connect(route="/mcp?run=fifty")
    for _ in range(50):
        client.call("lab_ticket")
    page.goto(f"{gateway.url}/#/runs/default/fifty")
    later = page.get_by_role("button", name="Show later calls")
    expect(page.locator(".timeline > li")).to_have_count(50)
    expect(later).to_have_count(0)
    client.call("lab_ticket")
    later.click()
    expect(page.locator(".timeline > li")).to_have_count(51)
    expect(later).to_have_count(0)


@pytest.mark.parametrize("label", [".", "..", "a?b=*"])
def test_a_run_of_any_label_is_exported_and_its_texts_differ_from_its_numbers(page, gateway, label):
    arguments = {"text": "123", "number": 123}
    gateway.http.post("/api/v1/tools/p_request", params={"run": label}, json=arguments, headers=bearer())
    go(page, "Runs")
    follow(page, label)
    expect(page.locator(".timeline pre").first).to_have_text('text: "123"\nnumber: 123')
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    run, call = map(json.loads, download.value.path().read_text().splitlines())
    assert (run["label"], call["arguments"]) == (label, arguments)


def test_every_run_can_be_reached(page, gateway):
    for number in range(210):
        gateway.http.put(f"/api/v1/runs/batch-{number}", json={}, headers=bearer())
    page.goto(f"{gateway.url}/#/runs?search=batch-&offset=150")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("201 to 210 of 210 runs")
    expect(rows(page).last).to_contain_text("batch-0")
