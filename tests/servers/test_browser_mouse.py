"""The mouse and keyboard of the `browser` server, on real widgets and at points of screenshots."""

import base64
import io
import re

import pytest
from PIL import Image

from tests.support import externals
from tests.support.browsing import Visitor, launch, ref
from tests.support.sandboxes import Backend
from tests.support.site import eventually

pytestmark = pytest.mark.slow

LIBRARIES = {
    "/sortable.js": "sortablejs/Sortable.js",
    "/jquery.js": "jquery/dist/jquery.js",
    "/jquery-ui.js": "jquery-ui-dist/jquery-ui.js",
    "/slider.js": "nouislider/dist/nouislider.js",
}
FRUIT = ("Apple", "Banana", "Cherry", "Date")


@pytest.fixture(scope="module")
def visitor(shared_site):
    externals.bubblewrap()
    modules = externals.node_modules("widgets")
    visitor = Visitor(*launch(shared_site, Backend({"spares": 0}, {})))
    visitor.serve_widgets(LIBRARIES)
    visitor.slider_style = (modules / "nouislider/dist/nouislider.css").read_text()
    return visitor


def red_point(visitor, **options):
    """The middle of the red spot in a screenshot, as a model would read it."""
    data = visitor.call("browser_screenshot", **options)["content"][1]["data"]
    red, green, _ = Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB").split()
    left, top, right, bottom = green.point(lambda level: 255 * (level < 60)).getbbox()
    middle = (left + right) // 2, (top + bottom) // 2
    assert red.getpixel(middle) > 200
    return {"x": middle[0], "y": middle[1]}


@pytest.mark.parametrize(
    "setup",
    [
        "Sortable.create(list, {animation: 150})",
        "Sortable.create(list, {onEnd: event => event.item.animate({translate: ['0', '90px']}, 60000)})",
        "Sortable.create(list, {forceFallback: true, handle: 'b', delay: 100})",
        "$(list).sortable()",
    ],
)
def test_a_sortable_list_is_reordered_in_both_directions(visitor, setup):
    items = "".join(f"<li><b>::</b> {each}" for each in FRUIT)
    scripts = "".join(f"<script src={each}></script>" for each in LIBRARIES)
    shown = visitor.open(f"<ul id=list>{items}</ul>{scripts}<script>{setup}</script>")
    assert 'draggable ":: Apple" [e' in shown
    visitor.text("browser_drag", **{"from": ref(shown, "Apple"), "to": ref(shown, "Cherry")})
    said = visitor.text("browser_drag", **{"from": ref(shown, "Date"), "to": ref(shown, "Banana")})
    assert visitor.value("list.innerText.match(/\\w+/g)") == ["Date", "Banana", "Cherry", "Apple"]
    assert re.findall(r":: (\w+)", said)[-4:] == ["Date", "Banana", "Cherry", "Apple"]


def test_an_item_with_no_ref_is_dragged_by_its_text_and_the_result_says_where_it_went(visitor):
    items = "".join(f"<li>{each}" for each in FRUIT)
    shown = visitor.open(f"""<ul style="user-select: none">{items}</ul><script>
        onmousedown = event => {{ window.held = event.target }};
        onmouseup = event => event.target.after(held)</script>""")
    assert shown.split() == list(FRUIT)
    assert visitor.text("browser_drag", **{"from": "Apple", "to": "Cherry"}) == "+ Apple (moved, now after: Cherry)"


def test_a_drag_reaches_a_drop_zone_out_of_sight_and_a_bad_one_does_nothing(visitor):
    shown = visitor.open("""<span draggable=true ondragstart="event.dataTransfer.setData('text', 'card')">Card</span>
        <div style="height: 3000px"></div><div id=bin style="height: 50px"></div><script>
        bin.addEventListener("dragover", event => event.preventDefault());
        bin.addEventListener("drop", event =>
          bin.append(`Got ${event.dataTransfer.getData("text")} ${event.shiftKey}`));
        presses = 0; onmousedown = () => { presses++ }</script>""")
    card, bin_ref = ref(shown, "Card"), ref(shown, "dropzone")
    assert "is not on the page now" in visitor.failure("browser_drag", **{"from": card, "to": "e999999"})
    assert "outside the window" in visitor.failure("browser_drag", **{"from": card, "to": [5000, 1]})
    assert "is not a place" in visitor.failure("browser_drag", **{"from": card, "to": {"x": 1}})
    assert visitor.value("presses") == 0
    assert "Got card true" in visitor.text("browser_drag", **{"from": card, "to": bin_ref}, modifiers=["Shift"])


def test_a_canvas_has_a_ref_and_is_drawn_on_with_any_spelling_of_a_point(visitor):
    shown = visitor.open("""<canvas id=pad width=400 height=300 style="position: absolute; left: 100px; top: 50px">
        </canvas><script>const pen = pad.getContext("2d"); pen.lineWidth = 4; strokes = [];
        pad.onpointerdown = event => { pen.moveTo(event.offsetX, event.offsetY); strokes.push([event.offsetX]) };
        pad.onpointermove = event => { if (event.buttons) { pen.lineTo(event.offsetX, event.offsetY); pen.stroke() } };
        pad.onpointerup = event => strokes.at(-1).push(event.offsetX)</script>""")
    pad = re.fullmatch(r"canvas 400x300 \[(e\d+)]", shown)[1]
    corners = [{"ref": pad, "x": x, "y": y} for x, y in ((10, 10), (200, 10), (200, 200))]
    assert "a screenshot shows" in visitor.text("browser_drag", **{"from": corners[0], "to": corners[1:]})
    inked = "[[100, 10], [200, 100], [100, 100]].map(at => pen.getImageData(...at, 1, 1).data[3] > 0)"
    assert visitor.value(inked) == [True, True, False]
    for start, end in (([120, 300], {"x": 150, "y": 300}), ("130,300", "(160, 300)"), ("x=140, y=300", pad)):
        visitor.text("browser_drag", **{"from": start, "to": end})
    assert visitor.value("strokes") == [[10, 200], [20, 50], [30, 60], [40, 200]]
    assert "which is 400x300" in visitor.failure("browser_click", ref=pad, x=450, y=10)


def test_a_point_of_a_canvas_is_found_in_a_frame_that_is_out_of_sight(visitor):
    visitor.server.pages["/framed"] = """<canvas onclick="this.after(`At ${event.offsetX},${event.offsetY}`)">"""
    shown = visitor.open("""<div style="height: 2000px"></div>
        <iframe sandbox=allow-scripts src=/framed style="margin: 50px; border: 10px solid"></iframe>""")
    assert "At 20,30" in visitor.text("browser_click", ref=ref(shown, "canvas"), x=20, y=30)


def test_sliders_are_dragged_and_filled(visitor):
    shown = visitor.open(f"""<style>{visitor.slider_style} body {{margin: 0}}</style><script src=/slider.js></script>
        <input type=range aria-label=Volume style="width: 400px"><div id=price style="width: 400px; margin: 50px"></div>
        <script>noUiSlider.create(price, {{start: 20, step: 10, range: {{min: 0, max: 100}},
          handleAttributes: [{{"aria-label": "Price"}}]}})</script>""")
    volume, price = ref(shown, "Volume"), ref(shown, "Price")
    assert '= "100"' in visitor.text("browser_drag", **{"from": volume, "to": [600, 10]})
    assert '= "70.00"' in visitor.text("browser_drag", **{"from": price, "to": [330, 80]})
    assert 'Price: the page changed it to "30.0"' in visitor.failure("browser_fill", fields={"Price": 33})


def test_context_menus_open_on_whatever_listens_for_them(visitor):
    shown = visitor.open("""<p>See <span id=one>report.txt</span></p><table id=rows><tr><td>notes.md<td>2 KB</table>
        <ul><li class=file>plan.pdf</ul><button oncontextmenu="show(event)">old.zip</button>
        <div id=menu role=menu hidden>
        <button role=menuitem onclick="this.after(`Renamed ${chosen}`)">Rename</button></div>
        <script src=/jquery.js></script><script>
        function show(event) { event.preventDefault(); menu.hidden = false; chosen = event.target.innerText }
        for (const each of [one, rows]) each.addEventListener("contextmenu", show);
        $(document).on("contextmenu", ".file", show)</script>""")
    assert 'has-menu "report.txt"' in shown
    menu = visitor.text("browser_click", ref=ref(shown, "report.txt"), button="right")
    assert "Renamed report.txt" in visitor.click(menu, "Rename")
    for name in ("plan.pdf", "old.zip", "notes.md"):
        visitor.text("browser_click", ref=ref(shown, name), button="right")
        assert visitor.value("chosen") == name


def test_a_point_lands_where_the_last_screenshot_shows_it(visitor):
    shown = visitor.open("""<body style="margin: 0"><div style="height: 1500px"></div>
        <div role=region aria-label=Board style="height: 2200px; position: relative; margin: 40px; cursor: pointer">
        <div onclick="hits++" style="position: absolute; left: 900px; top: 1900px; width: 9px; height: 9px;
          background: red"></div></div><script>hits = 0</script>""")
    visitor.text("browser_click", **red_point(visitor, full=True))
    point = red_point(visitor)
    visitor.text("browser_scroll", direction="top")
    assert "Scrolled back" in visitor.text("browser_click", **point)
    visitor.text("browser_scroll", direction="top")
    point = red_point(visitor, ref=(board := ref(shown, "Board")))
    visitor.text("browser_click", **point)
    visitor.text("browser_click", ref=board, **point)
    assert visitor.value("hits") == 4
    assert "outside the last screenshot" in visitor.failure("browser_click", x=1200, y=10)
    assert "both x and y" in visitor.failure("browser_click", x=10)
    assert "Give a ref" in visitor.failure("browser_click")
    visitor.open("Another")
    assert "was of another page" in visitor.text("browser_click", x=10, y=10)


def test_buttons_modifiers_the_wheel_and_keys_reach_the_page(visitor):
    shown = visitor.open("""<a href=/login>Away</a><button>Here</button><input aria-label=Words><script>seen = [];
        const keys = event => ["ctrl", "shift", "alt"].filter(each => event[`${each}Key`]);
        onclick = ondblclick = onauxclick = event => { seen.push([event.type, ...keys(event)].join(" ")) };
        onwheel = event => { window.wheel = [event.deltaY, event.x, event.y, ...keys(event)] };
        onmousemove = event => { window.at = [event.x, event.y] }</script>""")
    here = ref(shown, "Here")
    visitor.text("browser_click", ref=here, modifiers=["ctrl", "Shift"])
    assert "is not a key" in visitor.failure("browser_press", key="Control+Nonsense")
    assert "is not a modifier" in visitor.failure("browser_click", ref=here, modifiers=["Hyper"])
    visitor.text("browser_click", x=600, y=400, double=True)
    visitor.text("browser_click", ref="Here", modifiers="alt", hold=0.1)
    assert visitor.value("seen") == ["click ctrl shift", "click", "click", "dblclick", "click alt"]
    visitor.text("browser_scroll", direction="up", x=300, y=200, wheel=1, modifiers=["Shift", "Alt"])
    eventually(lambda: visitor.value("window.wheel ?? 0") == [-100, 300, 200, "shift", "alt"])
    visitor.text("browser_hover", x=44, y=55)
    assert visitor.value("at") == [44, 55]
    visitor.text("browser_type", ref=ref(shown, "Words"), text="old")
    visitor.text("browser_press", key="ctrl+a backspace é plus left")
    assert '= "énew+"' in visitor.text("browser_type", text="new")
    assert "A new tab opened" in visitor.text("browser_click", ref=ref(shown, "Away"), button="middle")
