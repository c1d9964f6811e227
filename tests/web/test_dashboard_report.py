"""The dashboard's front page, in real Chromium, among 5,000 tools and 100,000 calls."""

import re
import time
from datetime import datetime

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from tests.support.control import add_agent
from tests.support.dashboard import HOSTILE, PHONE, fits_its_window, rows
from tests.support.records import Lab, admin, bearer
from tests.support.site import ALLOW_ALL, puppet
from toolscore.store.tables import calls

pytestmark = pytest.mark.slow

TOOLS, CALLS, HOUR = 5000, 100_000, 3600
BEGAN = int(time.time()) - 5 * HOUR


@pytest.fixture(scope="module")
def gateway(shared_site):
    site, lab = shared_site, Lab(shared_site, "lab")
    many = [{"name": f"t{number}", "inputSchema": {"type": "object"}} for number in range(TOOLS)]
    site.manifest({"big": puppet("--tools", site.write("big.json", many)), "lab": lab.entry}, agents=ALLOW_ALL)
    gateway = site.launch()
    gateway.connect().call("big_t0")
    admin(gateway, "records")
    store_a_busy_week(site)

    # The calls that the tests look for are real. Only their times are changed.
    client = gateway.connect()
    for mode in ["fail"] * 40 + [""] * 25:  # an earlier and longer outage, which is over
        lab.make(mode)
        client.call("lab_pay", amount=1)
    for mode in [""] * 30 + ["fail"] * 12:
        lab.make(mode)
        client.call("lab_forecast", city="Oslo")
    lab.make("")
    spread(gateway, "lab_pay", BEGAN - 48 * HOUR)
    spread(gateway, "lab_forecast", BEGAN - 30 * 600)

    ann = bearer(add_agent(gateway, "ann"))
    for _ in range(2):
        gateway.http.post("/api/v1/tools/lab_forecast", json={"city": "Atlantis"}, headers=ann)
        gateway.http.post("/api/v1/tools/lab_pay", json={"amount": 1, HOSTILE: 1}, headers=ann)
        gateway.http.post("/api/v1/tools/lab_refund", json={}, headers=ann)
    return gateway


def store_a_busy_week(site):
    """Copies the one stored call, for every tool of `big`. One call in 101 fails, so some tools' last call has."""
    with site.database() as connection:
        model = dict(connection.execute(calls.select()).one()._mapping)
        del model["position"]
        start, step = time.time() - 6 * 24 * HOUR, 6 * 24 * HOUR / CALLS
        failure = {"outcome": "tool_error", "error": "A passing glitch.", "shape": "glitch"}
        copies = [
            model
            | {"id": f"{number:024}", "tool": f"big_t{number % TOOLS}", "started": start + number * step}
            | (failure if number % 101 == 0 else {})
            for number in range(CALLS)
        ]
        connection.execute(calls.insert(), copies)


def spread(gateway, tool, start):
    """Moves the tool's calls to every ten minutes from `start`."""
    positions = [each["position"] for each in admin(gateway, "calls", tool=tool)]
    with gateway.site.database() as connection:
        for number, position in enumerate(positions):
            connection.execute(
                sa.update(calls).where(calls.c.position == position).values(started=start + number * 600)
            )


def findings(page, section):
    return page.get_by_role("region", name=section).get_by_role("listitem")


def time_in(element):
    return datetime.fromisoformat(element.locator("time").first.get_attribute("datetime")).timestamp()


def test_a_tool_that_began_failing_is_found_with_its_cause_and_start_in_at_most_three_clicks(page, gateway):
    assert admin(gateway, "tools")["total"] > TOOLS
    assert gateway.site.sql("SELECT count(*) FROM calls") > CALLS

    finding = findings(page, "Failing now").first  # no click yet
    expect(finding).to_be_in_viewport()
    expect(finding).to_contain_text(re.compile("^lab_forecast.*12 of 12 calls failed.*The back end refused request"))
    expect(finding.locator("code").first).to_have_text("toolscore logs lab")
    assert time_in(finding) == BEGAN

    finding.get_by_role("link", name="12 of 12 calls failed").click()
    expect(rows(page)).to_have_count(12)
    assert time_in(rows(page).last) == BEGAN

    rows(page).last.get_by_role("link", name="lab_forecast").click()
    first_failure = page.locator("[data-target]")
    expect(first_failure).to_be_in_viewport()
    expect(first_failure.locator("pre")).to_have_text(['city: "Oslo"', re.compile("^The back end refused request")])


def test_an_agents_mistakes_each_lead_to_their_calls_and_back(page):
    page.get_by_label("Agent").select_option("ann")
    expect(page.get_by_role("definition").first).to_have_text("6")
    for section, text in [
        ("Callers' commonest mistakes", "There is no such city."),
        ("Calls of tools that do not exist", "lab_refund"),
        ("Arguments that the tool does not have", HOSTILE),
    ]:
        finding = findings(page, section).filter(has_text=text)
        expect(finding).to_contain_text("Next: ")
        finding.get_by_role("link", name="2 calls").click()
        expect(page.get_by_role("status")).to_have_text("2 calls, newest first.")
        page.go_back()
        expect(page.get_by_label("Agent")).to_have_value("ann")


def test_the_period_server_and_tool_are_kept_in_the_address_and_a_bar_leads_to_its_own_period(page):
    total = page.get_by_role("definition").first
    page.get_by_label("Server").select_option("lab")
    expect(findings(page, "Failed, and worked again")).to_have_text([re.compile("^lab_pay")])
    expect(findings(page, "Tools that were not used")).to_have_text([re.compile("^lab1 tool,")])
    page.get_by_label("Tool", exact=True).fill("*cast")
    page.get_by_label("Period").select_option("Last 24 hours")
    expect(total).to_have_text("44")
    page.reload()
    expect(total).to_have_text("44")

    bars = page.get_by_role("img", name="Failures and mistakes").locator("a:has(.bad)")
    bars.first.click()
    expect(page.get_by_label("Until")).to_be_visible()
    assert time_in(findings(page, "Failing at the end of the period")) == BEGAN
    assert int(total.inner_text()) < 44


def test_what_is_left_out_can_be_shown_and_the_page_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    costs = page.get_by_role("region", name="What tools cost")
    expect(costs).to_contain_text(re.compile(r"4,9\d\d more are not shown"))
    costs.get_by_role("button", name="Show more").click()
    expect(rows(costs)).to_have_count(30)
    assert fits_its_window(page)
