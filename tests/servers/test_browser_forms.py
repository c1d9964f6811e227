"""Forms in the `browser` server, what it shows of their fields, and a real Django admin."""

import contextlib
import re
import socket
import sqlite3
import subprocess

import pytest

from tests.support import externals, web
from tests.support.browsing import Visitor, launch, ref
from tests.support.sandboxes import Backend
from tests.support.site import eventually

pytestmark = pytest.mark.slow

FORM = """<form id=form onsubmit="event.preventDefault(); this.after('Sent')">
    <p><label>Name: <input name=who></label><p><label>Notes <textarea name=notes></textarea></label>
    <p><label>Country <select name=country><option>Peru<option value=pl>Poland</select></label>
    <p><label>Tags <select name=tags multiple><option selected>a<option>b<option>c</select></label>
    <p><label><input type=checkbox name=news checked> News</label>
    <label><input type=checkbox name=ok hidden>Agree</label>
    <fieldset><legend>Size</legend><label><input type=radio name=size value=s> Small</label>
    <label><input type=radio name=size value=l> Large</label></fieldset>
    <p><label>Day <input type=date name=day></label><p><label>Amount <input type=number name=count></label>
    <p><label>Photo <input type=file name=photo></label><div id=bio contenteditable aria-label=Bio><br></div>
    <button>Send</button></form>"""
SENT = "[...new FormData(form)].map(([name, value]) => `${name}=${value.name ?? value}`).join('&')"


@pytest.fixture(scope="module")
def visitor(shared_site):
    externals.bubblewrap()
    admin_port = web.free_port()
    visitor = Visitor(*launch(shared_site, Backend({"spares": 0}, {}), [f"127.0.0.1:{admin_port}"]))
    visitor.admin_port = admin_port
    return visitor


@pytest.fixture
def admin_database(visitor, tmp_path):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", visitor.admin_port)) == 0

    program = externals.ROOT / "tests" / "support" / "django_site.py"
    command = [externals.python_environment("django") / "python", "-I", program, str(visitor.admin_port), "site.db"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            eventually(is_listening)
            yield tmp_path / "site.db"
        finally:
            process.kill()


def test_a_record_is_created_in_djangos_admin_in_four_calls(visitor, admin_database):
    login = visitor.text("browser_navigate", url=f"127.0.0.1:{visitor.admin_port}/admin/")
    index = visitor.text(
        "browser_fill", fields={ref(login, '"Username'): "ada", ref(login, '"Password'): "lovelace"}, submit=True
    )
    form = visitor.text("browser_click", ref=re.search(r'"Books".*?"Add" \[(e\d+)]', index)[1])
    book = {"Title": "Notes", "Author": "Ada Lovelace", "Summary": "On the\nengine", "Published": "1843-09-01"}
    book |= {"Pages": 66, "Binding": "Paperback", "In print": True, "Translator": "Luigi Menabrea"}
    saved = visitor.text("browser_fill", fields=book, submit=True)
    assert "was added successfully" in saved
    with contextlib.closing(sqlite3.connect(admin_database)) as database:
        rows = database.execute("SELECT * FROM library_book").fetchall()
    assert rows == [(1, "Notes", 2, "On the\r\nengine", "1843-09-01", 66, "p", 1, 1)]

    assert 'Not repeated, same refs as before: banner, navigation "Sidebar"' in saved
    assert "Log out" not in form + saved
    assert "Groups" not in saved
    assert "Select group to change" in visitor.click(form, '"Groups"')
    assert ref(visitor.text("browser_snapshot"), "Log out") == ref(index, "Log out")
    assert "Logged out" in visitor.click(index, "Log out")


def test_every_kind_of_field_is_filled_in_one_call(visitor):
    shown = visitor.open(FORM)
    values = {"Name": "Ada", "Notes": "one\n  two", "Country": "pl", "Tags": ["b", "c"], "News": False, "Agree": "yes"}
    values |= {"Large": True, "Day": "2026-12-31", "Amount": 3, "Photo": visitor.put("me.png", b"png"), "Bio": "a\nb"}
    fields = {ref(shown, f'"{label}'): value for label, value in values.items()}
    said = visitor.text("browser_fill", fields=fields)
    assert said.startswith(f"Attached me.png (3 bytes).\nFilled {', '.join(fields)}.\n")
    assert "changed it" not in said
    assert all(each in said for each in (r'= "one\n  two"', r'= "a\nb"', '= "me.png"'))
    assert visitor.value(SENT) == (
        "who=Ada&notes=one\n  two&country=pl&tags=b&tags=c&ok=on&size=l&day=2026-12-31&count=3&photo=me.png"
    )
    assert "one\n  two" in visitor.text("browser_read", whole=True)

    listed = [{"ref": ref(shown, '"Name'), "name": "Whoever", "value": "Grace"}, {"label": "Size", "value": "small"}]
    assert "Sent" in visitor.text("browser_fill", fields=[*listed, ["Amount", None], {"Tags": []}], submit=True)
    assert re.match(r"who=Grace&.*pl&ok=on&size=s&.*count=&", visitor.value(SENT), re.S)
    visitor.text("browser_fill", fields={ref(shown, '"Small'): "Large"})
    assert "size=l" in visitor.value(SENT)


def test_fill_says_what_was_not_filled_and_what_the_page_changed(visitor):
    visitor.server.pages["/cities"] = "<option>Lima<option>Cusco"
    visitor.open("""<form onsubmit="sent = true"><input aria-label=Code maxlength=3><input aria-label=Off disabled>
        <input aria-label=Upper onchange="value = value.toUpperCase()"><input aria-label=Day type=date>
        <input aria-label=Twin><input aria-label=Twin><input type=password aria-label=Pin maxlength=4>
        <select aria-label=Country onchange="fetch('/cities').then(it => it.text()).then(it => city.innerHTML = it)">
        <option>Chile<option>Peru</select><select id=city aria-label=City></select>
        <input aria-label=Loud oninput="alert('Hey')"></form><script>sent = false</script>""")
    fields = {"Code": "abcdef", "Off": "x", "Day": "31/12/2026", "Twin": "x", "e999999": "x", "Pin": "987654"}
    fields |= {"Country": "Peru", "City": "Cusco", "Upper": "abc"}
    assert visitor.failure("browser_fill", fields=fields, submit=True).split("\n")[:9] == [
        "Filled Code, Pin, Country, City, Upper.",
        'Code: the page changed it to "abc".',
        "Pin: the page changed it to another value.",
        'Upper: the page reformatted it as "ABC".',
        "Not filled: Off. It is disabled.",
        "Not filled: Day. Nothing was typed: a date field takes text such as 2026-12-31.",
        "Not filled: Twin. 2 fields have that label. Use a ref.",
        "Not filled: e999999. It is not on the page now.",
        "The form was not submitted, because it does not hold what you gave.",
    ]
    assert visitor.value("sent") is False
    assert "It has: Chile | Peru" in visitor.failure("browser_fill", fields={"Country": "Mars"})
    assert "needs a ref and a value" in visitor.failure("browser_fill", fields=[{"ref": "e1"}])
    interrupted = visitor.text("browser_fill", fields={"Code": "a", "Loud": "b", "Upper": "c"})
    assert re.match(r"Filled Code.\nStopped while filling Loud.*\nNot filled: Upper.\nA dialog", interrupted)
    visitor.text("browser_dialog")


def test_lists_that_the_page_draws_and_options_with_one_label_are_chosen_rightly(visitor):
    visitor.open("""<select id=twin aria-label=Twin><option value=1>Same<option value=2>Same</select>
        <select id=other multiple><option>Pear</select>
        <div role=combobox aria-label=Fruit id=fruit onclick="list.hidden = false">None</div>
        <div id=list hidden onclick="fruit.innerText = event.target.innerText; hidden = true">
        <p role=option>Plum<p role=option>Pear</div>
        <div role=listbox aria-label=Tone onclick="event.target.ariaSelected = true">
        <p role=option id=low>Low<p role=option id=mid>Mid<p role=option id=high>High</div>
        <label style="position: relative"><input type=checkbox id=styled style="position: absolute; z-index: -1">
        <b style="padding: 20px">Styled</b></label>""")
    said = visitor.text("browser_fill", fields={"Twin": "2", "Fruit": "Pear", "Tone": "High", "Styled": True})
    assert "changed it" not in said
    chosen = "[twin.value, other.value, fruit.innerText, mid.ariaSelected, high.ariaSelected, styled.checked]"
    assert visitor.value(chosen) == ["2", "", "Pear", None, "true", True]


def test_an_upload_names_its_files(visitor):
    shown = visitor.open("""<input type=file aria-label=One><label>Many <input type=file multiple hidden></label>
        <input id=unseen type=file hidden><button onclick="unseen.click()">Attach</button>
        <div ondragover="return false"
          ondrop="this.append(' got ' + event.dataTransfer.files[0].name); return false">Zone</div>""")
    a, b = visitor.put("a.txt", b"aa"), visitor.put("b.txt", b"bbb")

    def upload(label, *paths, call=visitor.text):
        return call("browser_upload", ref=ref(shown, label), paths=list(paths))

    assert re.match(r'Attached a.txt \(2 bytes\).\n\+ button "One" file \[e\d+] = "a.txt"', upload("One", a))
    assert '= "a.txt, b.txt"' in upload("Many", a, b)
    assert upload("Attach", b) == "Attached b.txt (3 bytes)."
    assert "only one file" in upload("One", a, b, call=visitor.failure)
    assert "got a.txt" in upload("Zone", a)


def test_a_password_is_never_shown(visitor):
    shown = visitor.open("""<form><input name=user aria-label=User value=admin>
        <input name=password type=password aria-label=Secret oninput="setAttribute('value', value)"></form>
        <div role=button>Key <input type=password value=hunter1></div><div id=host></div>
        <label><input type=checkbox> Lock with <input type=password value=hunter0></label>
        <iframe srcdoc="<input type=password value=hunter2>"></iframe>
        <input style="-webkit-text-security: disc" value=hunter3><input type=password value=hunter4 disabled>
        <script>host.attachShadow({mode: "open"}).innerHTML = "<input type=password value=hunter5>"</script>""")
    assert shown.count('= "********"') == 6
    said = [shown, visitor.text("browser_type", ref=ref(shown, "Secret"), text="hunter6")]
    said += [visitor.text("browser_snapshot"), visitor.text("browser_read", whole=True)]
    assert visitor.text("browser_snapshot", find="hunter").startswith("Nothing on the page")
    assert '= "admin"' in visitor.text("browser_fill", fields={"Secret": "admin"}) + visitor.text("browser_snapshot")
    visitor.text("browser_type", ref=ref(shown, "Secret"), text="hunter7")
    said.append(visitor.text("browser_evaluate", script="document.forms[0].submit()"))
    eventually(lambda: "?user=admin&password=********>" in visitor.text("browser_snapshot"))
    said += [visitor.text("browser_tabs"), visitor.text("browser_logs", kind="network")]
    assert "hunter" not in "\n".join(said)


def test_a_menu_is_left_out_only_while_it_is_the_same(visitor):
    def page(title, last="/terms"):
        links = "".join(f"<li><a href=/login?{each}>Section {each}</a>" for each in range(200))
        footer = f"<footer>{'Small print. ' * 10}<a href={last}>Next</a></footer>"
        return f"{footer}<div><ul>{links}</ul></div><h1>{title}</h1><button>Delete</button>"

    first = visitor.open(page("First"))
    assert "First" not in first  # the menu has used up the budget
    second = visitor.open(page("Second"))
    assert re.fullmatch(
        r'\[Not repeated.*contentinfo, the links from "Section 0".*\n# Second\nbutton "Delete".*', second
    )
    third = visitor.open(page("Third", last="/other"))
    assert ref(third, "Next") != ref(first, "Next")
    assert "is not on the page now" in visitor.failure("browser_click", ref=ref(second, "Delete"))
    assert ref(visitor.text("browser_navigate", url="reload"), '"Section 7"')
    latest = visitor.text("browser_snapshot")
    visitor.open(page("Fourth"))
    assert "/login?7>" in visitor.click(latest, '"Section 7"')


def test_a_cell_gets_a_page_and_a_scripts_value_whole(visitor):
    visitor.open("".join(f"<p id=p{n}>Paragraph {n}" for n in range(3000)))
    cell = """
print(tools.browser.read().text.count("Paragraph"))
print(tools.browser.evaluate("[...document.querySelectorAll('p')].map(each => ({id: each.id}))").value[-1])"""
    assert visitor.python(cell, timeout=120) == "3000\n{'id': 'p2999'}"
    assert "drag(from_: " in visitor.python("help(tools.browser.drag)")
    assert "Invalid arguments" not in visitor.failure("code_run", code="tools.browser.drag(from_='e998', to='e999')")
