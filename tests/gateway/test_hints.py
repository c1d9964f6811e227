"""After callers have corrected a mistake twice, the next one who makes it is told what they changed."""

import json

import pytest

from tests.support.site import ALLOW_ALL
from tests.support.wire import text_of

BANK = '''
    from toolscore import ToolError, tool

    opened = set()

    @tool
    def open_account(name: str) -> str:
        """Open an account."""
        opened.add(name)
        return "opened"

    @tool
    def list_accounts() -> list[str]:
        """List the accounts."""
        return sorted(opened)

    @tool
    def balance(name: str) -> str:
        """Read a balance."""
        if name not in opened:
            raise ToolError("That cannot be done.", callers_fault=True)
        return "0"

    @tool
    def pay(note: str, currency: str = "", day: str = "monday", urgent: bool = False) -> str:
        """Pay."""
        if note.startswith("outage"):
            raise ToolError("The back end is down.")
        if not currency:
            raise ToolError("Incomplete.", callers_fault=True)
        if day.istitle():
            raise ToolError(f"Cannot use {day}.", callers_fault=True)
        if urgent:
            raise ToolError("Refused.", callers_fault=True)
        return "paid"
'''


def launch(site, agents=ALLOW_ALL, **registry):
    site.write("bank.py", BANK)
    servers = {"bank": {"python": "bank.py"}, "registry": {"builtin": "registry", "options": registry}}
    site.manifest(servers, agents=agents)
    return site.launch()


def hint_in(result):
    hints = [block["text"] for block in result["content"] if "toolscore/advice" in block.get("_meta", {})]
    return hints[0].partition("once the caller ")[2] if hints else None


@pytest.mark.parametrize(
    ("mistake", "correction", "hint"),
    [
        ({"currency": "secret-1", "day": "Friday"}, {"currency": "secret-1", "day": "friday"}, "changed `day`."),
        ({}, {"currency": "secret-1"}, "added `currency`."),
        ({"currency": "secret-1", "urgent": True}, {"currency": "secret-1"}, "left out `urgent`."),
    ],
)
def test_the_third_mistake_is_told_which_argument_changed_and_no_value(site, mistake, correction, hint):
    gateway = launch(site)
    teacher, learner = gateway.connect(), gateway.connect(key=site.new_agent("learner"))
    for note, next_note in (("secret-a", "secret-a"), ("secret-b", "secret-c")):  # a change by chance is no cause
        assert hint_in(teacher.call("bank_pay", note=note, **mistake)) is None
        assert text_of(teacher.call("bank_pay", note=next_note, **correction)) == "paid"
    own = {name: {"secret-1": "eur", "Friday": "Sunday"}.get(value, value) for name, value in mistake.items()}
    result = learner.call("registry_call", name="bank_pay", arguments={"note": "mine", **own})
    assert hint_in(result) == hint
    assert "secret" not in json.dumps(result)


def teach_the_order(client):
    for name in ("ann", "bo"):
        client.call("bank_balance", name=name)
        client.call("bank_list_accounts")  # which cures nothing
        client.call("registry_call", name="bank_open_account", arguments={"name": name})
        client.call("bank_balance", name=name)


@pytest.mark.stores
@pytest.mark.posix("SIGTERM")
def test_a_missing_step_is_named_after_a_restart_and_only_to_those_who_may_take_it(site):
    gateway = launch(site, agents={**ALLOW_ALL, "reader": {"allow": ["bank_balance"]}})
    teach_the_order(gateway.connect())
    gateway.stop()
    gateway = site.launch()
    assert hint_in(gateway.connect().call("bank_balance", name="cy")) == "called `bank_open_account` first."
    assert hint_in(gateway.connect(route="/mcp/bank").call("balance", name="cy")) == "called `open_account` first."
    assert hint_in(gateway.connect(key=site.new_agent("reader")).call("bank_balance", name="cy")) is None


def test_a_call_between_is_named_only_if_the_correction_used_something_of_it(site):
    client = launch(site).connect()
    for name in ("ann", "bo"):
        client.call("bank_pay", note="rent", currency="eur", day="Friday")
        client.call("bank_open_account", name=name)
        client.call("bank_pay", note="rent", currency="eur", day="friday")
        client.call("bank_pay", note="rent")
        client.call("bank_open_account", name=f"coin-{name}")
        client.call("bank_pay", note="rent", currency=f"coin-{name}")
    assert hint_in(client.call("bank_pay", note="rent", currency="eur", day="Sunday")) == "changed `day`."
    assert hint_in(client.call("bank_pay", note="rent")) == "called `bank_open_account` first, and added `currency`."


def test_the_tools_own_failures_and_other_mistakes_get_no_hint(site):
    client = launch(site).connect()
    for number in range(3):
        assert hint_in(client.call("bank_pay", note=f"outage {number}", currency="eur")) is None
        client.call("bank_pay", note="rent", currency="eur")
        client.call("bank_pay", note="rent")
        client.call("bank_pay", note="rent", currency="eur")
    assert hint_in(client.call("bank_pay", note="rent", currency="eur", urgent=True)) is None


def test_another_agents_success_is_no_correction(site):
    gateway = launch(site)
    one, other = gateway.connect(), gateway.connect(key=site.new_agent("other"))
    for _ in range(3):
        assert hint_in(one.call("bank_pay", note="rent")) is None
        other.call("bank_pay", note="rent", currency="eur")


def test_the_switch_for_scores_turns_hints_off(site):
    client = launch(site, useScores=False).connect()
    teach_the_order(client)
    assert hint_in(client.call("bank_balance", name="cy")) is None
