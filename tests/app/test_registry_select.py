"""`select` on the registry's `call` and `read_result`."""

import json
import re

import pytest

from tests.support.records import Lab
from tests.support.sandboxes import Agent
from tests.support.site import puppet
from tests.support.wire import text_of

ISSUES = {"total": 2, "next": None, "items": [{"id": 1, "state": "open"}, {"id": 2, "state": "closed"}]}
MANY = {"items": [{"id": n, "body": "x" * 50} for n in range(500)], "key": "hidden-away"}
PICTURE = {"type": "image", "data": "AA==", "mimeType": "image/png"}
DOUBLE = "|[@,@]" * 60


def texts(*values):
    return {"content": [{"type": "text", "text": v if isinstance(v, str) else json.dumps(v)} for v in values]}


def structured(value, *text):
    return {**texts(*text), "structuredContent": value}


@pytest.fixture(scope="module")
def lab(shared_site):
    return Lab(shared_site, "lab")


@pytest.fixture(scope="module")
def registry(shared_site, lab):
    servers = {"p": puppet(), "cut": puppet(maxResultChars=1000, env={"API_KEY": "hidden-away"}), "lab": lab.entry}
    shared_site.write("down.py", "from toolscore import tool\n@tool\ndef get(result: str): raise RuntimeError('down')")
    servers["down"] = {"python": "down.py", "tools": {"get": {"fallback": "cut_verbatim"}}}
    shared_site.manifest(servers)
    return shared_site.launch().connect(route="/mcp/registry")


def select(registry, expression, result, tool="p_verbatim"):
    answer = result if isinstance(result, str) else json.dumps(result)
    return registry.call("call", name=tool, arguments={"result": answer}, select=expression)


def result_id(result):
    return re.search(r'id "(\w+)"', text_of(result))[1]


@pytest.mark.parametrize(
    ("result", "expression", "wanted"),
    [
        (texts(ISSUES), "items[?state=='open'].id", [1]),
        (structured(ISSUES, "Found two issues."), "{n: total}", {"n": 2}),
        (structured({"ok": True}, ISSUES), "total", 2),
        (texts(*ISSUES["items"]), "[].state", ["open", "closed"]),
        (structured({"result": ISSUES["items"]}, *ISSUES["items"]), "[0].id", 1),
        (structured({"result": ISSUES["items"]}), "result[].id", [1, 2]),
        (structured({"result": ISSUES["items"]}), "length(@)", 2),
        (structured({"result": [{"result": "won"}]}), "@[?result=='won'] | length(@)", 1),
        (structured({"result": json.dumps(ISSUES)}, ISSUES), "result.total", 2),
        (structured({"content": json.dumps(ISSUES)}, ISSUES), "{n: total}", {"n": 2}),
        (texts(ISSUES), "next", None),
        (texts(ISSUES), "items[0].state", "open"),
        (texts(ISSUES), " ", ISSUES),
    ],
)
def test_a_part_is_selected_wherever_the_result_has_its_json(registry, result, expression, wanted):
    selected = select(registry, expression, result)
    assert json.loads(text_of(selected)) == wanted
    assert selected.keys() == {"content"}


def test_numbers_keep_their_digits_and_other_blocks_stay(registry):
    numbers = "[123456789012345678901234567890,0.1234567890123456789012,1.10,1e400,2.5]"
    result = f'{{"content": [], "structuredContent": {{"n": {numbers}}}}}'
    assert text_of(select(registry, "n", result)) == numbers
    assert text_of(select(registry, "[min(n), to_string(n[2])]", result)) == '[0.1234567890123456789012,"1.10"]'
    assert text_of(select(registry, "a", texts(r'{"a": "é\ud83d"}'))) == r'"é\ud83d"'
    mixed = {"content": [*texts("Only the first page.", ISSUES)["content"], PICTURE]}
    assert select(registry, "total", mixed)["content"] == [*texts("2", "Only the first page.")["content"], PICTURE]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("$.items", "not JMESPath"),
        ("items[", "not JMESPath"),
        ("lenght(@)", 'Did you mean "length"'),
        ("sort_by(@)", "takes 2"),
        ("[::0]", "step of 0"),
        ("(" * 900, "select"),
        ("a" * 1001, "1,000 characters"),
    ],
)
def test_a_bad_expression_is_refused_before_the_tool_is_called(registry, lab, expression, reason):
    said = registry.failure("call", name="lab_pay", arguments={"amount": 1}, select=expression)
    assert (reason in said, "Nothing was called" in said, lab.calls) == (True, True, 0)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("itmes[0]", 'no key "itmes"'),
        ("items[].{a: nmae}", 'no key "nmae"'),
        ("items[?id=='1']", "matched nothing"),
        ("sum(items)", "sum() takes array-number"),
        ("items[?id>'1']", "select failed"),
        (f"@{DOUBLE}", "builds far more"),
        (f"(@{DOUBLE}) == (@{DOUBLE})", "builds far more"),
        ("[@]" + "|[@,@][]" * 60, "builds far more"),
        ("to_string(@)" + "|join(@,[@,@])" * 60, "builds far more"),
    ],
)
def test_a_selection_that_fails_says_why_shows_the_keys_and_loses_nothing(registry, expression, reason):
    short = select(registry, expression, texts(ISSUES))
    assert not short.get("isError")
    assert reason in text_of(short)
    assert "{total, next, items: [2 items like {id, state}]}" in text_of(short)
    assert json.loads(short["content"][-1]["text"]) == ISSUES


@pytest.mark.parametrize("tool", ["p_verbatim", "cut_verbatim"])
def test_a_long_result_that_a_selection_missed_can_be_selected_from_again(registry, tool):
    missed = select(registry, "rows", structured(MANY, "500 items"), tool)
    assert len(text_of(missed)) < 1500
    kept = result_id(missed)
    assert registry.value("read_result", id=kept, select="items[-1].id") == 499
    assert "{items: [500 items" in registry.failure("read_result", id=kept, select="rows")
    assert "not JMESPath" in registry.failure("read_result", id=kept, select="[")
    assert registry.text("read_result", id=kept, select="items[].id", limit=6).startswith("[0,1,2\n[Characters 0 to 6")
    assert "498,499" in registry.text("read_result", id=kept, select="items[].id", pattern="499")


def test_text_and_errors_pass_unselected(registry):
    for result in (texts("It is sunny."), structured({"result": "It is sunny."}, "It is sunny.")):
        note, text = select(registry, "sky", result)["content"]
        assert ("not JSON" in note["text"], text["text"]) == (True, "It is sunny.")
    failure = select(registry, "code", {**texts({"code": 7, "why": "no"}), "isError": True})
    assert (failure["isError"], json.loads(failure["content"][0]["text"])) == (True, {"code": 7, "why": "no"})


@pytest.mark.parametrize("tool", ["cut_verbatim", "down_get"])
def test_selection_reads_the_whole_result_and_keeps_its_limit_and_its_secrets(registry, tool):
    assert text_of(select(registry, "[items[250].id, key]", texts(MANY), tool)) == '[250,"[secret]"]'
    long = select(registry, "items", texts(MANY), tool)
    assert len(text_of(long)) <= 1000
    assert registry.value("read_result", id=result_id(long), limit=100_000, select="@") == MANY["items"]


@pytest.mark.slow
def test_a_kept_result_can_be_selected_from_after_a_restart(site):
    site.manifest({"p": puppet()})
    gateway = site.launch()
    kept = result_id(select(gateway.connect(route="/mcp/registry"), "rows", texts(MANY)))
    gateway.stop()
    assert site.launch().connect(route="/mcp/registry").value("read_result", id=kept, select="length(items)") == 500


@pytest.mark.slow
def test_a_cell_gets_the_selected_value(site):
    site.manifest({"p": puppet(), "code": {"builtin": "code"}, "registry": {"builtin": "registry"}})
    answer = json.dumps(texts(ISSUES))
    code = f"sum(tools.registry.call('p_verbatim', {{'result': {answer!r}}}, select='items[].id')) * 111"
    assert "333" in Agent(site.launch()).python(code)
