"""The dashboard's pages for a team, in real Chromium: deciding on requests, the audit log, and connecting."""

import json
import os

import pytest
from playwright.sync_api import expect

from tests.support.control import add_agent, manage, pending
from tests.support.dashboard import HOSTILE, PHONE, fits_its_window, go, rows
from tests.support.site import puppet
from tests.support.wire import StdioWire

pytestmark = pytest.mark.slow

TEXT = "".join(f"\tprint('line {number}')\n" for number in range(300))
AGENTS = {name: {"allow": "*", "ask": "p_request"} for name in ("bot", "leaver")}


@pytest.fixture(scope="module")
def gateway(shared_site):
    shared_site.servers = {"p": puppet(), "human": {"builtin": "human"}}
    shared_site.manifest(shared_site.servers, agents=AGENTS, approvals={"wait": 0})
    gateway = shared_site.launch()
    gateway.bot = gateway.connect(key=add_agent(gateway, "bot"))
    return gateway


def overflows(locator):
    return locator.evaluate_all("(all) => all.some((each) => each.scrollWidth > each.clientWidth + 1)")


def test_a_long_text_is_read_in_lines_after_the_short_arguments_and_its_approver_is_remembered(page, gateway):
    edits = [{"new": 'a\n"path": "forged"\u202e', "count": 2}]
    gateway.bot.failure("p_request", content=TEXT, edits=edits, path="notes/plan.py")
    listed = gateway.site.run("approvals", "list").stdout.splitlines()
    assert [each.strip() for each in listed[1:5]] == [
        '"edits"[0]["count"]: 2',
        '"path": "notes/plan.py"',
        '"content": 300 lines',
        "|     print('line 0')",
    ]
    assert listed[-2].strip() == '| "path": "forged"\\u202e'
    assert "notes/plan.py" in listed[-1]

    go(page, "Waiting")
    page.get_by_text("Decided earlier").click()
    approve = page.get_by_role("button", name="Approve")
    page.set_viewport_size(PHONE)
    expect(page.get_by_text('"path": "notes/plan.py"')).to_be_in_viewport(ratio=1)
    expect(approve).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Show all").click()
    assert page.get_by_role("group", name="content").inner_text().strip() == TEXT.strip()
    expect(approve).to_be_in_viewport(ratio=1)
    approve.click()
    expect(rows(page).first).to_contain_text("approvedthe admin tokenbot wanted to call p_request")
    gateway.site.sql("UPDATE approvals SET expires = created")
    expect(rows(page).first).to_contain_text("approved expired unusedthe admin token")
    assert "approved by the admin token at" in (listed := gateway.site.run("approvals", "list", "--all").stdout)
    assert "then expired unused" in listed
    gateway.connect(key=add_agent(gateway, "leaver")).failure("p_request")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/approve")
    manage(gateway, "agents/leaver", "DELETE")
    expect(rows(page).first).to_contain_text("approved withdrawn unusedthe admin token")
    expect(rows(page).first).to_contain_text("Withdrawn by the admin token. The agent was revoked.")


def test_long_choices_and_requests_are_readable_on_a_phone(page, gateway):
    choices = ["Deploy to https://staging.example.com/" + "a" * 80, "Wait for the review, " * 8 + "and then ask."]
    question = "Which of these shall I do? " + "long_" * 30
    gateway.bot.failure("human_ask", question=question, choices=choices)
    page.set_viewport_size(PHONE)
    go(page, "Waiting")
    expect(page.get_by_role("button", name=choices[0])).to_be_visible()
    assert (overflows(page.get_by_role("button")), fits_its_window(page)) == (False, True)
    page.get_by_text("Decided earlier").click()
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/answer", answer=choices[0])
    expect(rows(page).first).to_contain_text(f"{question}Reply: {choices[0]}")
    assert (overflows(page.locator("td, .table")), fits_its_window(page)) == (False, True)


def test_no_buttons_cover_the_title_of_a_request_that_is_only_partly_in_view(page, gateway):
    for number in range(5):
        gateway.bot.failure("p_request", number=number)
    go(page, "Waiting")
    expect(page.get_by_role("button", name="Approve")).to_have_count(5)
    last = page.locator(".card").last
    arguments = last.locator("pre").bounding_box()
    assert last.get_by_role("button", name="Approve").bounding_box()["y"] >= arguments["y"] + arguments["height"]
    for request in pending(gateway, 5):
        manage(gateway, f"approvals/{request['id']}/deny")


def test_a_long_agent_name_fits_a_phone_and_a_revoked_agent_is_shown_as_such(page, gateway):
    name = "release-automation-bot-for-the-platform-team"
    add_agent(gateway, name)
    manage(gateway, f"agents/{name}", "DELETE")
    go(page, "Connect")
    row = rows(page).filter(has_text=name)
    row.get_by_role("cell").first.hover()
    expect(row.get_by_role("cell").first).to_have_attribute("title", name)
    expect(row).to_contain_text("revoked\u2013")
    page.set_viewport_size(PHONE)
    expect(row.get_by_text("revoked")).to_be_visible()
    assert (overflows(page.locator(".table")), fits_its_window(page)) == (False, True)


def test_a_named_administrator_reads_the_log_until_they_are_revoked(page, gateway):
    for number in range(50):
        add_agent(gateway, f"agent{number}")
    token = manage(gateway, "admins", name="ann").json()["token"]
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    go(page, "Audit")
    expect(page.get_by_text("You act as ann (admin).")).to_be_visible()
    expect(rows(page).first).to_contain_text("ann (admin)dashboard.login")
    gateway.site.manifest(gateway.site.servers, agents={**AGENTS, HOSTILE: {"deny": HOSTILE}}, approvals={"wait": 0})
    expect(rows(page).first).to_contain_text(f"+ deny: {json.dumps([HOSTILE])}")
    page.set_viewport_size(PHONE)
    assert (overflows(page.locator("td, .table")), fits_its_window(page)) == (False, True)
    page.get_by_role("link", name="Older").click()
    expect(rows(page).last).to_contain_text("manifest.load")
    page.get_by_label("Agent", exact=True).fill("agent7")
    expect(rows(page)).to_have_count(1)
    page.get_by_label("Agent", exact=True).fill("")
    page.get_by_label("Action").select_option("admin")
    expect(rows(page)).to_have_count(1)
    manage(gateway, "admins/ann", "DELETE")
    expect(page.get_by_text("The login has ended.")).to_be_visible()


def test_the_stdio_snippet_reaches_this_gateway_from_a_desktop_programs_environment(page, gateway):
    go(page, "Connect")
    entry = json.loads(page.locator("pre", has_text="--stdio").inner_text())["mcpServers"]["toolscore"]
    site = gateway.site
    desktop = {"HOME": str(site.user_home), "PATH": os.defpath, **entry["env"]}
    client = site.keep(StdioWire([entry["command"], *entry["args"]], "handshake", desktop, site.user_home)).open()
    assert client.value("p_whoami")["pid"] == gateway.connect().value("p_whoami")["pid"]
    assert list(site.user_home.rglob("toolscore.db")) == []
    assert f"TOOLSCORE_HOME={site.home}" in gateway.output
