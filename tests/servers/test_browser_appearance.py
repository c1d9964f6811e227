"""What a person sees of tables, lists and styled text is in the outline and in `read`."""

import re

import pytest

from tests.support import externals
from tests.support.browsing import Visitor, launch, ref
from tests.support.sandboxes import Backend
from tests.support.site import eventually

pytestmark = pytest.mark.slow

GRID = """<div id=grid style="height: 300px; width: 700px"></div><script src=/ag-grid.js></script><script>
    const extra = Array.from({length: EXTRA}, (_, n) => ({headerName: `Extra ${n}`, valueGetter: () => `x${n}`}));
    agGrid.createGrid(grid, {
      columnDefs: [{field: "price"}, {field: "note"}, {field: "name", pinned: "left"}, ...extra],
      rowData: Array.from({length: 500}, (_, n) => ({name: `Item ${n}`, price: 1000 - n, note: n % 2 ? "odd" : ""})),
      rowSelection: {mode: "singleRow", checkboxes: false, enableClickSelection: true},
    })</script>"""


@pytest.fixture(scope="module")
def visitor(shared_site):
    externals.bubblewrap()
    visitor = Visitor(*launch(shared_site, Backend({"spares": 0}, {})))
    visitor.serve_widgets({"/ag-grid.js": "ag-grid-community/dist/ag-grid-community.min.js"})
    return visitor


def lines(shown):
    return [each.strip() for each in re.sub(r" \[e\d+]", "", shown).split("\n")]


def test_cells_stay_under_their_headings_when_others_are_merged_or_hidden(visitor):
    shown = visitor.open("""<table><caption>Sales</caption>
        <thead><tr><th rowspan=2>Region<th rowspan=2>City<th colspan=2>2026<tr><th>Q1<th>Q2
        <tbody><tr><td rowspan=2>North<td>Oslo<td>1<td rowspan=9>2<tr><td>Bergen<td>3
        <tbody><tr><td colspan=4>Abroad<tr><td>South<td colspan=2>Closed<td>4
        <tr><td>West<td style="visibility: hidden">Secret<td hidden>Gone<td>5<td>6
        <tr style="cursor: pointer"><td>East<td><td>7<td><p>a<p>b<p>c<p>d</table>""")
    rows = [
        "Region | City | 2026 | 2026",
        "Region | City | Q1 | Q2",
        "North | Oslo | 1 | 2",
        "[as above: North] | Bergen | 3 | [as above: 2]",
        "Abroad",
        "South | Closed | [as left] | 4",
        "West | | 5 | 6",
        "East | | 7 | a b c d",
    ]
    assert lines(shown) == ['table "Sales":', "Sales", *rows]
    read = re.sub(r"\\| +(?= )|<br>", "", visitor.text("browser_read"))
    assert [each for each in rows[:-1] if f"| {each} |" not in read] == []
    assert read.count("Sales") == read.count("Oslo") == 1


def test_list_items_have_the_numbers_that_are_drawn(visitor):
    shown = visitor.open("""<style>.steps {counter-reset: step 4; list-style: none}
        .steps li::before {counter-increment: step; content: "Step " counter(step, upper-roman) ": "}</style>
        <ol><li>one<li hidden>none<li><a href=#>two</a><ol type=a start=26><li>zed<li>more</ol></ol>
        <ol start=7><li>seven<li value=20>twenty<li><p>next</ol><ol reversed><li>silver<li>gold</ol>
        <ol type=I start=4><li>four</ol><ol style="list-style: none"><li>bare</ol><ul><li>dot</ul>
        <ol class=steps><li>mix<li>bake</ol>""")
    expected = ["z. zed", "aa. more", "7. seven", "20. twenty", "21. next", "2. silver", "1. gold", "IV. four"]
    expected += ["bare", "dot", "Step V: mix", "Step VI: bake"]
    assert lines(shown) == ["1. one", '2. link "two"', *expected]
    read = [each.strip("-*+ ") for each in visitor.text("browser_read").replace("\\", "").split("\n") if each.strip()]
    assert read == ["1. one", "2. two", *expected]


def test_struck_and_transparent_text_says_so(visitor):
    shown = visitor.open("""<style>.old {text-decoration: line-through} .clear {opacity: 0}
        .slides > * {position: absolute; top: 500px; width: 99px} .has::before {content: "\\2713  "}
        .has::after {content: " " attr(data-unit) "\\e900"}</style>
        <p>Now $15, was <span class=old><span>$</span><span>20</span></span> or <s>$25</s> or <del>$30</del>
        <p><a href=#>Lamp <span class=old>$200</span> $20</a><h2 class=old>Sold</h2>
        <div class=old>Milk <button>Undo</button></div>
        <div id=toast class=clear style="transition: opacity .4s"><p>Saved</p><button>Close</button></div>
        <p><label><input type=checkbox class=clear>Styled</label><p class=has data-unit=GB>Backups: 5
        <p style="visibility: hidden">Unseen<p><button onclick="toast.className = ''">Save</button>
        <ul class=slides><li class=clear>First<li>Second<li class=clear>Third</ul>""")
    assert lines(shown.replace("\ue900", "")) == [
        "Now $15, was ~~$20~~ or ~~$25~~ or ~~$30~~",
        'link "Lamp ~~$200~~ $20"',
        "## ~~Sold~~",
        '~~Milk~~ button "Undo"',
        "[invisible: Saved]",
        'button "Close" invisible',
        'checkbox "Styled" Styled',
        "✓ Backups: 5 GB",
        'button "Save"',
        *("[invisible: First]", "Second", "[invisible: Third]"),
    ]
    read = " ".join(visitor.text("browser_read").replace("\\", "").split())
    wanted = ("was ~~$20~~ or ~~$25~~ or ~~$30~~", "Lamp ~~$200~~ $20", "[invisible: Saved]", "✓ Backups: 5 GB")
    assert [each for each in wanted if each not in read] == []
    assert "Unseen" not in read
    assert "is not there" in visitor.failure("browser_wait", text="Saved", seconds=0)
    assert "+ Saved" in visitor.click(shown, '"Save"')
    visitor.text("browser_wait", text="Saved", seconds=0)


def test_a_virtual_grid_is_in_screen_order_with_its_size_sorting_and_selection(visitor):
    def items(shown):
        return [int(each) for each in re.findall(r"Item (\d+)", shown)]

    visitor.open(GRID.replace("EXTRA", "0"))
    visitor.text("browser_wait", text="Item 3", seconds=60)
    shown = visitor.text("browser_snapshot")
    assert f"only rows 1-{len(items(shown)) + 1} of 501." in shown
    assert {"Item 0 | 1000 |", "Item 1 | 999 | odd"} <= set(lines(shown))
    assert "+ Item 1 | 999 | odd (selected)" in lines(visitor.click(shown, "Item 1 "))
    assert "(sorted ascending)" in visitor.click(shown, "Price")
    shown = visitor.text("browser_snapshot")
    assert items(shown) == list(range(499, 499 - len(items(shown)), -1))
    for direction in ("bottom", "up", "up", "up"):
        visitor.text("browser_scroll", direction=direction, ref=ref(shown, f"Item {items(shown)[5]} "))
        shown = visitor.text("browser_snapshot")
    focused, first, *_, last = items(shown)  # the grid keeps the row that has the focus
    assert items(shown)[1:] == list(range(first, last - 1, -1))
    assert f"only rows 1, {501 - focused}, {501 - first}-{501 - last} of 501." in shown
    read = visitor.text("browser_read")
    assert items(read) == items(shown)
    assert all(each in read for each in ("of 501.", "| Name | Price (sorted ascending) | Note |"))

    visitor.open(GRID.replace("EXTRA", "30"))
    visitor.text("browser_wait", text="Item 3", seconds=60)
    assert re.search(r"and columns 1-\d of 33\.", visitor.text("browser_snapshot"))


def test_split_rows_are_joined_and_a_virtual_list_says_how_long_it_is(visitor):
    def row(index, column, text):
        return f"<div role=row aria-rowindex={index}><div role=gridcell aria-colindex={column}>{text}</div></div>"

    shown = visitor.open(f"""<div role=grid aria-rowcount=-1><div role=rowgroup>{row(2, 1, "b")}{row(1, 1, "a")}</div>
        <div role=rowgroup>{row(1, 2, "1")}{row(2, 2, "2")}</div></div>
        <ul><li aria-setsize=90 aria-posinset=12>Twelve<li aria-setsize=90 aria-posinset=11>Eleven</ul>
        <ul><li aria-setsize=1 aria-posinset=1>Whole</ul>""")
    for text in (shown, visitor.text("browser_read")):
        order = r"rows 1-2 of an unknown number.*a \| 1.*b \| 2.*items 11-12 of 90.*Eleven.*Twelve[^[]*Whole"
        assert re.search(order, text, re.S)


def test_the_outline_says_when_it_could_not_add_the_numbers(visitor):
    moving = """<style>@keyframes away {to {margin-top: 900000px}}</style>
        <ol style="animation: away 600s linear"><li>one</ol>"""
    # A busy browser may be read before the animation's first frame, and then the numbers can be added.
    eventually(lambda: visitor.open(moving).startswith("[The page kept moving, so list numbers"))
    broken = visitor.open("<script>document.getAnimations = null</script><ol><li>one</ol>")
    assert broken.startswith("[The page could not be inspected, so list numbers")
    assert "one" in visitor.text("browser_read")
