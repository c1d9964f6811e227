"""The dashboard, in real Chromium."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import externals
from tests.support.chat import Chat, call
from tests.support.control import add_agent, manage
from tests.support.dashboard import HOSTILE, go
from tests.support.records import Lab, admin, bearer
from tests.support.site import ADMIN_TOKEN, puppet
from tests.support.web import serve
from tests.support.wire import PATIENCE, text_of

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PAGES = ["Servers", "Calls", "Runs", "Tasks", "Waiting", "Workspaces", "Audit", "Connect", "Tools", "Report"]
TYPED = {
    "type": "object",
    "properties": {
        "words": {"type": "string", "description": HOSTILE},
        "times": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "loud": {"type": "boolean"},
        "tone": {"$ref": "#/$defs/tone"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "unused": {"type": "string"},
    },
    "required": ["words"],
    "$defs": {"tone": {"enum": ["warm", "cold"]}},
}


@pytest.fixture(scope="module")
def gateway(shared_site):
    site = shared_site
    many = [
        {"name": f"t{n}", "description": f"Handle topic{n}.", "inputSchema": {"type": "object"}} for n in range(5000)
    ]
    typed = [{"name": "say", "description": HOSTILE, "inputSchema": TYPED}]
    servers = {"lab": Lab(site, "lab").entry, "p": puppet(), "human": {"builtin": "human"}}
    servers |= {
        name: puppet("--tools", site.write(f"{name}.json", tools)) for name, tools in (("big", many), ("typed", typed))
    }
    site.manifest(servers, agents={"ann": {"allow": "*", "ask": "lab_pay"}}, approvals={"wait": PATIENCE})
    site.chat = Chat(site)
    gateway = site.launch()
    gateway.connect().tools()
    return gateway


@pytest.mark.slow
def test_a_tool_is_found_among_thousands_and_tried_through_a_form_made_from_its_schema(page):
    go(page, "Tools")
    expect(page.get_by_role("row")).to_have_count(51)
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_contain_text("51 to 100 of 5,0")
    page.get_by_role("searchbox").fill("topic4321")
    expect(page.get_by_role("row").nth(1)).to_contain_text("big_t4321")
    page.get_by_role("searchbox").fill("typed_s")
    page.get_by_role("link", name="typed_say").click()
    expect(page.get_by_text(HOSTILE)).to_have_count(2)
    page.get_by_label("words").fill("two\nlines")
    page.get_by_label("times").fill("12345678901234567890")
    page.get_by_label("loud").select_option("false")
    page.get_by_label("tone").select_option("cold")
    page.get_by_label("tags").fill("[a]")
    page.get_by_role("button", name="Call").click()
    expect(page.get_by_role("alert")).to_contain_text("tags is not JSON")
    page.get_by_label("tags").fill('["a"]')
    page.get_by_label("times").press("Enter")
    received = json.loads(page.locator("[aria-live] pre").inner_text())["arguments"]
    assert received == {
        "words": "two\nlines",
        "times": 12345678901234567890,
        "loud": False,
        "tone": "cold",
        "tags": ["a"],
    }
    expect(page.get_by_role("definition").first).to_have_text("87?")


@pytest.mark.slow
def test_a_call_is_approved_a_question_answered_and_the_run_read_with_its_picture(page, gateway):
    key = add_agent(gateway, "ann")
    ann = gateway.connect(route="/mcp?run=errand%20%3Cb%3E", key=key)
    gateway.http.put("/api/v1/runs/errand <b>", json={"prompt": HOSTILE}, headers=bearer(key))
    go(page, "Waiting")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    payment = ann.start_call("lab_pay", amount=10**20)
    expect(page.locator("pre")).to_contain_text(f'"amount": {10**20}')
    page.get_by_role("button", name="Approve").press("Enter")
    assert text_of(ann.result_of(payment)) == f"paid {10**20}"
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    question = ann.start_call("human_ask", question=HOSTILE)
    expect(page.get_by_text(HOSTILE)).to_be_visible()
    page.get_by_role("textbox", name="Answer").press_sequentially("Tomorrow at nine", delay=50)  # across a refresh
    page.keyboard.press("Enter")
    assert text_of(ann.result_of(question)) == "Tomorrow at nine"

    go(page, "Calls")
    blocks = [{"type": "image", "data": PIXEL, "mimeType": "image/png"}, {"type": "text", "text": HOSTILE}]
    blocks.append({"type": "image", "data": base64.b64encode(HOSTILE.encode()).decode(), "mimeType": "text/html"})
    ann.call("p_verbatim", result=json.dumps({"content": blocks}))
    expect(page.get_by_role("row").nth(1)).to_contain_text("p_verbatim")
    page.get_by_role("link", name="errand <b>").first.click()
    expect(page.locator(".timeline h2")).to_have_text(["lab_pay", "human_ask", "p_verbatim"])
    expect(page.locator(".timeline")).to_contain_text(f"amount: {10**20}")
    expect(page.get_by_alt_text("A picture from the tool")).to_have_js_property("naturalWidth", 1)
    ann.call("lab_forecast", city="Poison")
    expect(page.get_by_role("listitem").last).to_contain_text("cannot parse")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert len(download.value.path().read_text().splitlines()) == 5


@pytest.mark.slow
def test_a_server_is_read_and_restarted_and_a_workspaces_html_stays_text(page, gateway):
    externals.bubblewrap()
    before = gateway.connect().value("p_whoami")["pid"]
    gateway.connect().call("p_babble", stdout=f"{HOSTILE}\n")
    go(page, "Servers")
    page.get_by_role("link", name="p", exact=True).click()
    expect(page.get_by_label("Log")).to_contain_text(HOSTILE)
    page.get_by_role("button", name="Restart").click()
    expect(page.get_by_label("Log")).to_contain_text(re.compile("restarted by hand.*started", re.DOTALL))
    assert gateway.connect().value("p_whoami")["pid"] != before
    gateway.http.put("/api/v1/workspaces/default/files/site/a%20%231.html", content=HOSTILE, headers=bearer())
    go(page, "Workspaces")
    for name in ("default", "site", "a #1.html"):
        page.get_by_role("table").get_by_role("link", name=name).click()
    expect(page.locator("pre")).to_have_text(HOSTILE)


@pytest.mark.slow
def test_a_task_is_started_and_followed(page, gateway):
    go_on = gateway.site.folder / "go-on"
    gateway.site.chat.will(
        call("plan", subtasks=[{"goal": HOSTILE}]), call("p_block", until=str(go_on)), "It went on.", HOSTILE
    )
    go(page, "Tasks")
    page.get_by_role("textbox", name="Task").fill("Wait for the sign.")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("listitem").filter(has=page.get_by_role("heading", name="p_block"))).to_contain_text(
        "running"
    )
    go_on.touch()
    expect(page.get_by_role("listitem").last).to_have_text(f"Result{HOSTILE}")
    go(page, "Tasks")
    expect(page.get_by_role("row").filter(has_text="Wait for the sign.")).to_contain_text("done")


@pytest.mark.slow
def test_a_task_page_fetches_no_picture_and_each_step_once_and_older_tasks_have_a_page(page, gateway):
    oldest, *_ = (gateway.post({"input": f"Task {number}."}, "/api/v1/tasks").json()["id"] for number in range(101))

    def store_step(number):
        step = {"kind": "call", "name": f"step{number}", "details": {"pictures": ["data:," + "p" * 100_000]}}
        gateway.http.put(f"/api/v1/tasks/{oldest}/steps/{number}", json=step, headers=bearer()).raise_for_status()

    store_step(1)
    go(page, "Tasks")
    page.get_by_role("button", name="Older").click()
    with page.expect_response(lambda response: f"tasks/{oldest}" in response.url) as first:
        page.get_by_role("link", name="Task 0.").click()
    assert len(first.value.body()) < 2000
    with page.expect_response(lambda response: f"tasks/{oldest}?offset=2" in response.url):
        store_step(2)
    expect(page.get_by_role("listitem")).to_have_text(["step1", "step2"])


@pytest.mark.slow
def test_every_page_fits_a_phone_is_reached_by_keyboard_and_has_a_dark_form(page):
    page.set_viewport_size({"width": 360, "height": 740})
    for title in PAGES:
        page.get_by_role("navigation").get_by_role("link", name=title).press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.get_by_role("main")).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, title
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 24)")
    page.get_by_role("link", name="API").click()
    page.get_by_role("searchbox").fill("lab_pay")
    page.get_by_text("/api/v1/tools/lab_pay").click()
    expect(page.get_by_text("Transfer money to an account.")).to_be_visible()


@pytest.mark.slow
def test_a_login_is_of_no_use_to_another_page_and_ends_when_told(page, gateway):
    attack = f"""<script>
        const options = {{method: "POST", credentials: "include", mode: "no-cors"}};
        fetch("{gateway.url}/api/v1/admin/agents/default/tools/lab_ticket", options)
            .then(() => document.title = "sent");
    </script>"""
    with page.context.new_page() as other:
        other.goto(serve(gateway.site, {"/": attack}).url)
        expect(other).to_have_title("sent")
    assert admin(gateway, "calls", tool="lab_ticket") == []
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    stolen = {"cookie": f"{cookie['name']}={cookie['value']}"}
    assert gateway.http.get("/api/v1/admin/servers", headers=stolen).status_code == 403

    stolen["x-toolscore-proof"] = page.evaluate("localStorage.getItem('toolscore-proof /')")
    assert gateway.http.get("/api/v1/admin/servers", headers=stolen).status_code == 200
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()
    assert gateway.http.post("/api/v1/admin/login-link", headers=stolen).status_code == 401
    for token, outcome in (("wrong", page.get_by_role("alert")), (ADMIN_TOKEN, page.get_by_role("navigation"))):
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        expect(outcome).to_be_visible()
    link = manage(gateway, "login-link").json()["path"]
    for forged in (link.replace("ticket=", "ticket=f"), f"/login?ticket={cookie['value']}", "/login"):
        assert "set-cookie" not in gateway.http.get(forged).headers
    assert ["set-cookie" in gateway.http.get(link).headers for _ in range(2)] == [True, False]
    gateway.http.cookies.clear()
    assert "ticket" not in gateway.output
