"""The report says what is failing, what callers get wrong and what tools cost, and leads to the calls."""

import base64
import shlex
import time
from contextlib import suppress
from datetime import datetime

import pytest

from tests.support.records import Lab, admin, bearer, score_of
from tests.support.site import ADMIN_TOKEN, ALLOW_ALL
from tests.support.wire import RpcFailure
from toolscore.common.error_shapes import shape_of

SHOP = '''
    import base64, os
    from toolscore import Image, ToolError, tool

    @tool
    def fail(error: str = "", fault: bool = False) -> str:
        """Fail with the error that is given in Base64, so that it does not look like an argument's value."""
        if error:
            raise ToolError(base64.b64decode(error).decode(), callers_fault=fault)
        return "fine"

    @tool
    def text(length: int) -> str:
        """Return a long text."""
        return "x" * length

    @tool
    def picture() -> Image:
        """Return a large picture."""
        return Image(b"\\x89PNG\\r\\n\\x1a\\n" + os.urandom(300_000))

    @tool
    def idle() -> str:
        """Nobody calls this."""
        return ""
'''


@pytest.fixture
def gateway(site):
    site.write("shop.py", SHOP)
    site.manifest({"shop": {"python": "shop.py"}, "registry": {"builtin": "registry"}}, agents=ALLOW_ALL)
    return site.launch()


def fail(client, error, times=1, **more):
    for number in range(times):
        client.call("shop_fail", error=base64.b64encode(error.format(number).encode()).decode(), **more)


def shape(error, arguments):
    return shape_of(error, "jira_add_comment", arguments)


def calls_behind(gateway, finding):
    return admin(gateway, "calls", **finding["filter"])


@pytest.mark.stores
def test_the_current_error_is_named_with_its_start_and_not_an_older_and_commoner_one(site, gateway):
    client = gateway.connect()
    fail(client, "The disk /dev/sd{} is full.", 30)
    fail(client, "", 25)
    fail(client, "Request r-{}f failed with status code 429", 12)
    fail(client, "Request r-{}f failed with status code 500", 1)

    [finding] = admin(gateway, "report")["failing"]
    assert (finding["tool"], finding["failures"], finding["calls"]) == ("shop_fail", 13, 13)
    main, other = finding["errors"]
    assert (main["error"], main["count"], other["count"]) == ("Request r-11f failed with status code 429", 12, 1)
    behind = calls_behind(gateway, main)
    assert (len(behind), behind[0]["startedAt"]) == (12, finding["since"])
    last_moments = admin(gateway, "report", since=datetime.fromisoformat(other["since"]).timestamp() - 0.001)
    assert last_moments["failing"] == [finding]
    assert "quota" in finding["nextStep"]
    current = score_of(gateway, "shop_fail")["currentError"]
    assert current == {"text": main["error"], "since": finding["since"], "count": 12}

    fail(client, "", 5)
    report = admin(gateway, "report")
    assert (report["failing"], report["recovered"][0]["failures"]) == ([], 13)
    assert score_of(gateway, "shop_fail").items() >= {"isFailing": False, "currentError": None}.items()
    assert report["totals"].items() >= {"calls": 73, "failures": 43, "mistakes": 0}.items()
    assert sum(point["failures"] for point in report["series"]["points"]) == 43


def test_a_crashed_servers_error_has_its_message_and_not_its_stack(site):
    frames = "".join(f"    at start (file:///app/index.js:{line}:9)\n" for line in range(12))
    site.write("stderr.txt", f"Error: USE_PIPELINE was removed\n{frames}\nNode.js v20\n")
    site.manifest({"node": {"command": "sh", "args": ["-c", "cat stderr.txt >&2; exit 1"]}})
    [down] = admin(site.launch(), "report", wait=True)["serverErrors"]
    assert "USE_PIPELINE was removed" in down["error"]


def test_a_tool_that_fails_half_the_time_is_failing_even_after_a_success(gateway):
    client = gateway.connect()
    for _ in range(10):
        fail(client, "Broken.")
        fail(client, "")
    [finding] = admin(gateway, "report")["failing"]
    assert (finding["failures"], finding["calls"], finding["successesSince"]) == (10, 20, 1)


@pytest.mark.stores
def test_mistakes_and_what_was_asked_for_in_vain_are_grouped_and_counted_once(site, gateway):
    client = gateway.connect()
    other = gateway.connect(key=site.new_agent("other"))
    fail(client, "There is no order 'A-{}'.", 3, fault=True)
    fail(other, "There is no order 'B-{}'.", 2, fault=True)
    client.call("registry_call", name="shop_text", arguments={"length": 1, "colour": "red"})
    client.call("shop_text", length=2, colour="red", font="a")
    client.call("registry_call", name="shop_texts")
    with suppress(RpcFailure):
        other.call("shop_texts")

    report = admin(gateway, "report", server="shop")
    mistake = report["mistakes"][0]
    assert (mistake["error"], mistake["count"], mistake["agents"]) == ("There is no order 'B-1'.", 5, 2)
    [tool] = report["missingTools"]
    assert (tool["tool"], tool["count"]) == ("shop_texts", 2)
    assert "`shop_text`" in tool["nextStep"]
    assert [(each["argument"], each["count"]) for each in report["missingArguments"]] == [("colour", 2), ("font", 1)]
    for finding in (*report["mistakes"], tool, *report["missingArguments"]):
        assert len(calls_behind(gateway, finding)) == finding["count"]
    assert admin(gateway, "report")["totals"].items() >= {"calls": 9, "mistakes": 9, "failures": 0}.items()
    assert admin(gateway, "report", agent="other")["mistakes"][0]["count"] == 2
    assert admin(gateway, "report", limit=1)["omitted"].items() >= {"missingArguments": 1, "mistakes": 2}.items()


def test_costs_count_text_and_not_base64_and_unused_tools_are_named(gateway):
    client = gateway.connect()
    client.call("shop_text", length=40_000)
    client.call("shop_picture")
    report = admin(gateway, "report", server="shop")
    costs = {each["tool"]: each for each in report["costs"]}
    assert costs["shop_text"]["resultTokens"] == pytest.approx(10_000, rel=0.01)
    assert "maxResultChars" in costs["shop_text"]["nextStep"]
    assert costs["shop_picture"]["resultTokens"] == pytest.approx(1500, rel=0.05)
    [unused] = report["unused"]
    assert unused["tools"] == ["shop_fail", "shop_idle"]
    used_tokens = sum(each["definitionTokens"] for each in costs.values())
    assert unused["definitionTokens"] + used_tokens == report["totals"]["definitionTokens"]


def test_a_findings_filter_lists_failures_of_every_kind_and_no_mistakes(site):
    lab = Lab(site, "east")
    site.manifest({"east": lab.entry})
    gateway = site.launch()
    for mode, city in (("fail", "Oslo"), ("", "Atlantis"), ("crash", "Oslo")):
        lab.make(mode)
        gateway.connect().call("east_forecast", city=city)
    [finding] = admin(gateway, "report")["failing"]
    assert [each["outcome"] for each in calls_behind(gateway, finding)] == ["tool_error", "server_fault"]


def test_a_period_holds_only_its_own_calls(gateway):
    client = gateway.connect()
    fail(client, "Broken.", 2)
    between = time.time()
    fail(client, "", 6)
    assert admin(gateway, "report", until=between)["failing"][0]["failures"] == 2
    later = admin(gateway, "report", since=between)
    assert (later["totals"]["calls"], later["failing"], later["recovered"]) == (6, [], [])
    for query in ("since=9&until=1", "since=nan", "since=-1"):
        assert gateway.http.get(f"/api/v1/admin/report?{query}", headers=bearer(ADMIN_TOKEN)).status_code == 422
    assert gateway.http.get("/api/v1/admin/report", headers=bearer()).status_code in (401, 403)


@pytest.mark.slow
def test_the_command_prints_findings_with_commands_that_list_their_calls(site):
    lab = Lab(site, "east")
    site.manifest({"east": lab.entry, "gone": {"command": "no-such-program"}})
    gateway = site.launch()
    client = gateway.connect()
    client.call("east_forecast", city="Atlantis")
    lab.make("fail")
    for _ in range(3):
        client.call("east_forecast", city="Oslo")
    gateway.stop()

    printed = site.run("report", "--since", "1h").stdout
    assert "east_forecast: 3 of 3 calls failed since" in printed
    assert "The back end refused request 3." in printed
    assert "gone " in printed.partition("SERVERS THAT ARE DOWN")[2]
    commands = [shlex.split(line)[2:] for line in printed.splitlines() if line.strip().startswith("Calls: ")]
    assert [len(site.json(*command)) for command in commands] == [3, 1]
    assert site.json("report", "east")["totals"]["tools"] == 3
    assert site.json("report", "east_pay")["totals"].items() >= {"calls": 0, "tools": 1}.items()
    assert 'Did you mean "east_forecast"?' in site.run("report", "east_forcast", status=2).stderr


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            ("no such table: users", {"query": "select * from users"}),
            ("no such table: t", {"query": "select 1 from t"}),
        ),
        (("Error adding comment", {"body": "comment"}), ("Error adding comment", {"body": "Error"})),
        (("Item q must be reserved", {"item": "q"}), ("Item zz must be reserved", {"item": "zz"})),
        (("City New York not found", {"city": "New York"}), ("City Oslo not found", {"city": "Oslo"})),
        (("ENOENT: open '/a/b c.txt'", {"path": "/a/b c.txt"}), ("ENOENT: open '/x/y'", {"path": "/x/y"})),
        (("GET https://a.test/1?x=2 took 1.5s", {}), ("GET https://b.test/u took 30s", {})),
        (
            ("lock 550e8400-e29b-41d4 at 2026-01-02T03:04:05Z", {}),
            ("lock abcdef12-aaaa-bbbb at 2027-11-12T13:14:15Z", {}),
        ),
        (("ids 1, 2, 3 of user 'ann' are gone", {}), ("ids 7 of user 'bo' are gone", {})),
    ],
)
def test_errors_that_differ_only_in_their_particulars_have_one_shape(one, other):
    assert shape(*one) == shape(*other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("Authentication failed (401).", {}), ("Authentication failed (403).", {})),
        (("HTTP 429 from the API", {}), ("HTTP 500 from the API", {})),
        (("No file aa", {"source": "aa", "target": "bb"}), ("No file bb", {"source": "aa", "target": "bb"})),
        (('Error: {"message": "Bad credentials"}', {}), ('Error: {"message": "Rate limit reached"}', {})),
        (("Request failed: timeout", {}), ("Request failed: refused", {})),
    ],
)
def test_different_errors_have_different_shapes(one, other):
    assert shape(*one) != shape(*other)
