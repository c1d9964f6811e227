"""The `browser` server: real Chromium in the sandbox, against sites on loopback."""

import re

import pytest

from tests.support import externals, web
from tests.support.browsing import Visitor, launch, ref
from tests.support.sandboxes import Agent, Backend
from tests.support.site import eventually
from tests.support.wire import text_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def visitor(shared_site):
    externals.bubblewrap()
    return Visitor(*launch(shared_site, Backend({"spares": 0}, {})))


def test_an_agent_logs_in_orders_in_a_frame_confirms_and_reads_its_download(site, backend):
    gateway, server = launch(site, backend)
    agent = Visitor(gateway, server)
    login = agent.text("browser_navigate", url=f"{server.url}/account")
    assert agent.text("browser_type", ref=ref(login, "User"), text="ada").count("\n") == 0
    account = agent.text("browser_type", ref=ref(login, "Password"), text="lovelace", submit=True)
    assert "Welcome, Ada." in account
    assert '= "lamp"' in agent.text("browser_select", ref=ref(account, "combobox"), values=["lamp"])
    agent.text("browser_type", ref=ref(account, "textbox"), text="3")
    assert "A dialog (confirm) is open: Place this order?" in agent.click(account, "Order")
    ordered = agent.text("browser_dialog", accept=True)
    assert "+ Ordered 3 of lamp." in ordered
    assert "Welcome" not in ordered
    assert agent.click(ordered, "Invoice") == "Downloaded downloads/invoice.csv (21 bytes); files_read opens it."
    assert agent.text("files_read", path="downloads/invoice.csv") == "1\titem,quantity\n2\tlamp,3"

    gateway.stop()
    gateway = site.launch()
    assert "Welcome, Ada." in Visitor(gateway, server, agent.workspace).text(
        "browser_navigate", url=f"{server.url}/account"
    )
    if backend.name == "bubblewrap":
        assert "# Sign in" in Visitor(gateway, server).text("browser_navigate", url=f"{server.url}/account")


def test_frames_shadow_roots_and_clickable_divs_are_in_one_tree(visitor):
    shown = visitor.open("""<h2>All</h2><p>Some <b>bold</b> and a <a href=#x>link</a>.</p>
        <div onclick="this.textContent = 'plain done'">Plain div</div><div id=host></div><p hidden>Unseen</p>
        <div style="cursor: pointer" onclick="this.remove()"><span>Card</span> <span>two</span></div>
        <table><tr><th>A<th>B<tr><td>1<td><input type=checkbox aria-label=Tick></table>
        <iframe srcdoc="<button onclick='this.disabled = true'>Framed</button>"></iframe>
        <script>host.attachShadow({mode: 'open'})
            .innerHTML = '<button onclick="this.append(1)">Shadow</button>'</script>""")
    assert re.sub(r"e\d+", "e", shown).split("\n") == [
        *(
            "## All",
            'Some bold and a link "link" [e].',
            "Plain div [e]",
            'button "Shadow" [e] clickable "Card two" [e]',
        ),
        *("table:", " A | B", ' 1 | checkbox "Tick" [e]', 'iframe: button "Framed" [e]'),
    ]
    assert "+ plain done" in visitor.click(shown, "Plain div")
    assert '+ button "Shadow1"' in visitor.click(shown, "Shadow")
    assert re.fullmatch(r'\+ 1 \| checkbox "Tick" checked \[e\d+]', visitor.click(shown, "Tick"))
    assert "disabled" in visitor.click(shown, "Framed")
    assert "Card two" in visitor.click(shown, "Card").partition("\n+")[0]
    read = visitor.text("browser_read")
    assert all(each in read for each in ("## All", "Some **bold** and a link.", "Shadow1", "| A | B |", "Framed"))
    assert "Unseen" not in read


def test_a_huge_page_has_a_budget_paging_and_find_and_an_action_shows_only_its_change(visitor):
    rows = "".join(
        f"<p>{'filler words ' * 20}<button onclick='this.after(` took {n}`)'>Take {n}</button>" for n in range(2000)
    )
    shown = visitor.open(f"<nav><a href=/elsewhere>Menu</a></nav><main>{rows}</main>")
    assert len(shown) < 3200
    offset = int(re.search(r"snapshot with offset=(\d+)", shown)[1])
    following = visitor.text("browser_snapshot", offset=offset)
    assert len(following) < 8300
    assert int(re.search(r"Take (\d+)", following)[1]) == int(re.findall(r"Take (\d+)", shown)[-1]) + 1
    changed = visitor.click(visitor.text("browser_snapshot", find="take 1999"), "Take 1999")
    assert re.fullmatch(r"\+ filler.*took 1999", changed)
    first = visitor.text("browser_read")
    assert first.startswith("filler")
    assert len(first) < 16_200
    later = visitor.text("browser_read", offset=int(re.search(r"offset=(\d+)", first)[1]))
    assert int(re.search(r"Take (\d+)", later)[1]) == int(re.findall(r"Take (\d+)", first)[-1]) + 1
    assert visitor.text("browser_read", whole=True, links=True).startswith(f"[Menu]({visitor.server.url}/elsewhere)")


def test_a_stale_or_covered_ref_fails_with_fresh_refs_and_never_hits_another_element(visitor):
    page = "<button onclick='console.log(`pressed`, this.textContent)'>{}</button>"
    first, second = visitor.open(page.format("Keep")), visitor.open(page.format("Delete"))
    stale = visitor.failure("browser_click", ref=ref(first, "Keep"))
    assert "nothing was done" in stale
    assert ref(stale, "Delete") == ref(second, "Delete")
    visitor.text(
        "browser_evaluate", script="setTimeout(() => document.querySelector('button').textContent = 'Buy', 700)"
    )
    eventually(lambda: "Buy" in visitor.text("browser_read"))
    assert 'button "Buy"' in visitor.failure("browser_click", ref=ref(second, "Delete"))
    covered = visitor.open(
        page.format("Under") + "<div id=veil style='position: fixed; inset: 0'><a href=#>Agree</a></div>"
    )
    refusal = visitor.failure("browser_click", ref=ref(covered, "Under"))
    assert re.search(r'covered by .*<div id="veil".*link "Agree"', refusal, re.S)
    assert "pressed" not in visitor.text("browser_logs")


def test_styled_controls_formats_and_refused_forms_are_made_plain(visitor):
    shown = visitor.open("""<details><summary>More</summary>Inside</details>
        <div contenteditable aria-label=Editor><br></div>
        <label><input type=checkbox hidden>Agree</label><p>10<sup>3</sup></p>
        <input type=date aria-label=Day value=2020-01-01>
        <input aria-label=City onkeyup="this.after('Suggesting ' + this.value)">
        <form><label>Mail <input required></label><button>Send</button></form>""")
    assert "Inside" in visitor.click(shown, "More")
    assert "typed" in visitor.text("browser_type", ref=ref(shown, "Editor"), text="typed")
    assert '"Agree" checked' in visitor.click(shown, "Agree")
    assert "such as 2026-12-31" in visitor.failure("browser_type", ref=ref(shown, "Day"), text="12/25/2026")
    assert "Suggesting Ber" in visitor.text("browser_type", ref=ref(shown, "City"), text="Ber")
    assert visitor.click(shown, "Send").startswith("The form was not sent. Mail: ")
    assert "10^3" in visitor.text("browser_read")
    hang = "const call = new XMLHttpRequest(); call.open('GET', '/hanging', false); call.send(); while (true);"
    visitor.call("browser_evaluate", script=f"setTimeout(() => {{ {hang} }}, 2000)")
    eventually(lambda: visitor.server.requests[-1][1] == "/hanging")
    assert "Free" in visitor.open("Free")


def test_dialogs_are_reported_at_once_and_never_freeze_it(visitor):
    shown = visitor.open("""<button onclick="this.after(prompt('Name?'))">Ask</button><a href=/login>Leave</a>
        <button onclick="setTimeout(() => document.title = confirm('Late?'), 1500)">Later</button>
        <script>onbeforeunload = event => event.preventDefault()</script>""")
    assert "(prompt) is open: Name?" in visitor.click(shown, "Ask")
    assert "Name?" in visitor.failure("browser_snapshot")
    assert "Grace" in visitor.text("browser_dialog", text="Grace")
    said = visitor.click(shown, "Later")
    assert "Late?" in said + text_of(visitor.call("browser_wait", text="never", seconds=100))
    assert visitor.text("browser_dialog", accept=False).startswith("false <")
    assert "beforeunload" in visitor.click(shown, "Leave")
    assert "Sign in" not in visitor.text("browser_dialog", accept=False)
    assert "beforeunload" in visitor.text("browser_navigate", url=f"{visitor.server.url}/login")
    assert "# Sign in" in visitor.text("browser_dialog")
    assert "No dialog" in visitor.failure("browser_dialog")


def test_pop_ups_are_tabs_and_pdfs_are_readable(visitor):
    visitor.server.pages["/paper.pdf"] = 200, {"content-type": "application/pdf"}, web.pdf("Findings")
    shown = visitor.open("<title>Start</title><a href=/login target=_blank>Pop</a> <a href=/paper.pdf>Paper</a>")
    popped = visitor.click(shown, "Pop")
    assert re.match(r"A new tab opened.*tab \d+\.\nSign in <", popped)
    assert re.fullmatch(r"\d+ Start <.*>\n\d+\* Sign in <.*>", visitor.text("browser_tabs"))
    assert re.fullmatch(r"\d+\* Start <.*>", visitor.text("browser_tabs", action="close"))
    assert "Downloaded downloads/paper.pdf" in visitor.click(shown, "Paper")
    assert "downloads/paper-2.pdf" in visitor.text("browser_navigate", url=f"{visitor.server.url}/paper.pdf")
    assert "Findings" in visitor.text("files_read", path="downloads/paper.pdf")
    assert "no tab 999" in visitor.failure("browser_tabs", action="select", tab=999)


def test_keys_hover_scroll_upload_wait_screenshots_and_logs(visitor):
    shown = visitor.open("""<style>#tip {display: none} button:hover + #tip {display: block}</style>
        <button>Hint</button><p id=tip>Shown on hover</p><select><option>one</select>
        <input id=file type=file hidden onchange="files[0].text().then(text => document.body.prepend(text))">
        <button onclick="file.click()">Attach</button><div style="height: 3000px"></div>
        <script>onscroll = () => { onscroll = null; setTimeout(() => document.body.append("Loaded more"), 500) }
        onkeydown = event => { console.warn("key", event.key); fetch("/missing"); undefinedName }</script>""")
    assert visitor.text("browser_hover", ref=ref(shown, "Hint")).count("Shown on hover") == 1
    assert "It has: one" in visitor.failure("browser_select", ref=ref(shown, "combobox"), values=["two"])
    uploaded = visitor.text("browser_upload", ref=ref(shown, "Attach"), paths=[visitor.put("up.txt", b"Sent along")])
    assert "Sent along" in uploaded
    assert "outside the workspace" in visitor.failure("browser_upload", ref=ref(shown, "Attach"), paths=["/etc/passwd"])
    assert "Loaded more" in visitor.text("browser_scroll", direction="bottom") + visitor.text(
        "browser_wait", text="Loaded more", seconds=60
    )
    assert "is not there after 0.1 s" in visitor.failure("browser_wait", text="absent", seconds=0.1)
    visitor.text("browser_press", key="Escape")
    assert re.search("warning: key Escape\nerror: uncaught undefinedName", visitor.text("browser_logs"))
    assert visitor.text("browser_logs", kind="network", find="missing") == f"404 GET {visitor.server.url}/missing"
    assert visitor.text("browser_evaluate", script="each => [each.tagName]", ref=ref(shown, "Hint")) == '["BUTTON"]'
    assert "ReferenceError" in visitor.failure("browser_evaluate", script="nope")
    result = visitor.call("browser_screenshot", path="shot.png")
    assert (text_of(result)[:8], result["content"][1]["type"], visitor.get("shot.png")[1:4]) == (
        "1280x800",
        "image",
        b"PNG",
    )


def test_it_reaches_the_workspace_and_its_loopback_and_nothing_that_is_not_allowed(visitor):
    closed = web.serve(visitor.gateway.site, {"/": "secret"})
    visitor.put(
        "site/index.html", b"<h1>Mine</h1><iframe src=file:///etc/passwd></iframe><a href=file:///etc/passwd>Out</a>"
    )
    shown = visitor.text("browser_navigate", url="site/index.html")
    assert "# Mine" in shown
    assert "nobody" not in shown + visitor.click(shown, "Out")
    visitor.sh("ln -s /etc/passwd planted.txt")
    for url in (
        "file:///etc/passwd",
        "file:///workspace/planted.txt",
        "file:///workspace/../etc/passwd",
        "/etc/passwd",
    ):
        assert "only the workspace" in visitor.failure("browser_navigate", url=url)
    assert "cannot be opened" in visitor.failure("browser_navigate", url="view-source:file:///etc/passwd")
    assert "workspace's own" in visitor.failure("browser_navigate", url=closed.url)
    assert "not in sandbox.allowHosts" in visitor.text("browser_navigate", url=f"http://0.0.0.1:{closed.port}/")
    assert "egress guard" in visitor.failure("browser_navigate", url=f"https://0.0.0.1:{closed.port}/")
    assert closed.requests == []
    visitor.job("python -m http.server -b 127.0.0.1 -d site 8000", until="Serving")
    assert "# Mine" in visitor.text("browser_navigate", url="localhost:8000")


@pytest.mark.parametrize("victim", ["chromium", "node", "-f type=rendere[r]"])
def test_after_a_crash_it_starts_again_and_says_so(visitor, victim):
    shown = visitor.open("<button>Before</button>")
    visitor.sh(f"pkill -9 {victim}; while pgrep {victim} >/dev/null; do sleep 0.05; done")
    assert "crashed" in text_of(visitor.call("browser_click", ref=ref(shown, "Before")))
    assert "After" in visitor.open("<button>After</button>")


@pytest.mark.backends("bubblewrap")
def test_after_a_restart_the_next_result_names_the_pages_that_were_lost(site, backend):
    gateway, server = launch(site, backend)
    Visitor(gateway, server, "web").text("browser_navigate", url=f"{server.url}/login")
    beside = site.launch()
    assert Agent(beside, "web").failure("browser_dialog", accept=True) == "No dialog is open."  # nothing is lost yet
    for each in (beside, gateway):
        each.stop()
    gateway = site.launch()
    agent = Visitor(gateway, server, "web")
    assert f"its pages were lost: {server.url}/login. Logins are kept" in agent.text("browser_snapshot")
    assert "lost" not in agent.text("browser_snapshot")
    gateway.stop()
    assert Agent(site.launch(), "web").failure("browser_dialog", accept=True) == "No dialog is open."
