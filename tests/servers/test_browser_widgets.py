"""`fill` on real input masks, pickers and calendars."""

import pytest
from toolscore_servers.browser.formatting import is_same_but_for_format

from tests.support import externals
from tests.support.browsing import Visitor, launch, ref
from tests.support.sandboxes import Backend

LIBRARIES = {
    "/imask.js": "imask/dist/imask.js",
    "/tom-select.js": "tom-select/dist/js/tom-select.complete.js",
    "/tom-select.css": "tom-select/dist/css/tom-select.css",
    "/choices.js": "choices.js/public/assets/scripts/choices.js",
    "/choices.css": "choices.js/public/assets/styles/choices.css",
    "/jquery.js": "jquery/dist/jquery.js",
    "/select2.js": "select2/dist/js/select2.js",
    "/select2.css": "select2/dist/css/select2.css",
    "/flatpickr.js": "flatpickr/dist/flatpickr.js",
    "/flatpickr.css": "flatpickr/dist/flatpickr.css",
}
FORM = """<script>sent = null</script>
    <form onsubmit="event.preventDefault(); sent = [...new FormData(this)].map(each => each.join('='))">"""


@pytest.fixture(scope="module")
def visitor(shared_site):
    externals.bubblewrap()
    visitor = Visitor(*launch(shared_site, Backend({"spares": 0}, {})))
    visitor.serve_widgets(LIBRARIES)
    return visitor


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        *(("5551234567", "(555) 123-4567"), ("555-123-4567", "555.123.4567"), ("4111 1111", "41111111")),
        *(("1234.5", "$1,234.50"), ("1234.5", "1.234,50 €"), ("1234", "1,234"), ("sw1a1aa", "SW1A 1AA")),
        *(("31122026", "31/12/2026"), ("31-12-2026", "31/12/2026"), (" Ada ", "ADA"), ("0612345678", "06 12 34 56 78")),
    ],
)
def test_a_value_can_be_the_same_in_another_format(given, shown):
    assert is_same_but_for_format(given, shown)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        *(("1234", "12.34"), ("1.5", "15"), ("-5", "5"), ("1.234", "1,234"), ("0.5", "05"), ("01234", "1234")),
        *(("1/12/2026", "11/22/026"), ("2026-12-31", "20/26/1231"), ("555123", "(555) 123-____"), ("€5", "$5")),
        *(("a-1@x.org", "a1@x.org"), ("Jo-Ann", "JoAnn"), ("+48123", "48123"), ("12345", "1234"), ("x", "")),
        *(("12.50", "12 50"), ("0125", "01.25")),
    ],
)
def test_a_value_with_another_meaning_is_not_the_same(given, shown):
    assert not is_same_but_for_format(given, shown)


@pytest.mark.slow
def test_a_mask_that_reformats_is_reported_and_one_that_changes_the_value_is_an_error(visitor):
    visitor.open(f"""{FORM}<input id=phone name=phone aria-label=Phone><input id=sum name=sum aria-label=Sum>
        <button>Send</button></form><script src=/imask.js></script><script>IMask(phone, {{mask: "(000) 000-0000"}});
        IMask(sum, {{mask: Number, radix: ".", thousandsSeparator: ",", padFractionalZeros: true}})</script>""")
    for submit in (False, True):
        refusal = visitor.failure("browser_fill", fields={"Phone": "555123456789"}, submit=submit)
        assert 'Phone: the page changed it to "(555) 123-4567".' in refusal
    assert visitor.value("sent") is None
    said = visitor.text("browser_fill", fields={"Phone": "5559876543", "Sum": 1234.5}, submit=True)
    assert 'Phone: the page reformatted it as "(555) 987-6543".\nSum: the page reformatted it as "1,234.50".' in said
    assert visitor.value("sent") == ["phone=(555) 987-6543", "sum=1,234.50"]


@pytest.mark.slow
def test_tom_select_is_filled_with_one_option_or_several(visitor):
    shown = visitor.open(f"""<link rel=stylesheet href=/tom-select.css>{FORM}
        <label for=tags>Tags</label><select id=tags name=tags multiple><option selected>Go<option>JavaScript
        <option>Java<option value=py>Python</select>
        <label for=land>Land</label><select id=land name=land><option>Peru<option>Poland</select>
        <label for=words>Words</label><input id=words name=words>
        <button>Send</button></form><script src=/tom-select.js></script>
        <script>new TomSelect(tags); new TomSelect(land, {{render: {{option: each => `<p>${{each.text}} (3)</p>`}}}});
        new TomSelect(words, {{create: true}})</script>""")
    fields = {"Tags": ["java", "py"], "Land": "Poland", "Words": ["new", "newer"]}
    visitor.text("browser_fill", fields=fields, submit=True)
    assert visitor.value("sent") == ["tags=Java", "tags=py", "land=Poland", "words=new,newer"]
    refusal = visitor.failure("browser_fill", fields={"Tags": ["Java", "Rust"]})
    assert 'It showed no option "Rust", and now holds Java.' in refusal
    visitor.text("browser_fill", fields={"Tags": [], ref(shown, "Land combobox"): "Peru"}, submit=True)
    assert visitor.value("sent") == ["land=Peru", "words=new,newer"]
    assert visitor.value("land.nextSibling.innerText.trim()") == "Peru"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "setup"), [("choices", "new Choices(tags)"), ("select2", "$(tags).select2()")])
def test_other_pickers_take_a_list_too(visitor, name, setup):
    visitor.open(f"""<link rel=stylesheet href=/{name}.css>{FORM}<label for=tags>Tags</label>
        <select id=tags name=tags multiple style="width: 300px"><option selected>Go<option>JavaScript<option>Java
        </select><button>Send</button></form>
        <script src=/jquery.js></script><script src=/{name}.js></script><script>{setup}</script>""")
    visitor.text("browser_fill", fields={"Tags": ["Java", "JavaScript"]}, submit=True)
    assert sorted(visitor.value("sent")) == ["tags=Java", "tags=JavaScript"]


@pytest.mark.slow
def test_the_error_for_a_read_only_calendar_gives_a_step_that_works(visitor):
    shown = visitor.open("""<link rel=stylesheet href=/flatpickr.css><input id=day aria-label=Day value=2026-03-01>
        <script src=/flatpickr.js></script><script>flatpickr(day)</script>""")
    step = "click it, and then click your choice"
    assert step in visitor.failure("browser_fill", fields={"Day": "2026-03-17"})
    assert step in visitor.failure("browser_type", ref=ref(shown, "Day"), text="2026-03-17")
    assert '= "2026-03-17"' in visitor.click(visitor.click(shown, "Day"), "March 17, 2026")
