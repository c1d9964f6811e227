"""Tools called from a cell."""

import json
import subprocess
import sys

import pytest

from tests.support import externals
from tests.support.control import add_agent, in_background, manage, pending
from tests.support.records import admin
from tests.support.sandboxes import BUILTINS, Agent
from tests.support.site import ADMIN_TOKEN, KEY, Site, eventually, puppet
from tests.support.wire import PATIENCE

TOOLS = """
from toolscore import Context, ToolError, tool

@tool
def add(a: int, b: int = 0) -> int:
    return a + b

@tool(name="look.up")
def look_up(ctx: Context) -> dict:
    return {"agent": ctx.agent, "workspace": ctx.workspace, "list": [1.5, None, 10**30]}

@tool
def repeat(text: str, times: int) -> str:
    return text * times

@tool
def untyped(which: int):
    return [3, None, ["a"], "3"][which]

@tool
def forbidden() -> str:
    return "reached"

@tool
def pay() -> str:
    return "paid"

@tool
def fail() -> str:
    raise ToolError("Out of stock.")
"""


@pytest.fixture(scope="module")
def gateway(backend, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("cells"))
    site.env.update(backend.env)
    site.write("my_tools.py", TOOLS)
    servers = {"my_tools": {"python": "my_tools.py", "maxResultChars": 500}, "p": puppet("--journal", site.journal())}
    agents = {
        "*": {"allow": "*", "deny": "my-tools_forbidden", "ask": "my-tools_pay"},
        "slow": {"allow": "*", "callsPerMinute": 4, "maxConcurrentCalls": 1},
    }
    settings = {"sandbox": {**backend.settings, "network": "none"}, "agents": agents, "approvals": {"wait": 0}}
    site.manifest({**BUILTINS, **servers, "registry": {"builtin": "registry"}}, **settings)
    try:
        yield site.launch()
    finally:
        site.close()


@pytest.fixture(scope="module")
def ann(gateway):
    gateway.anns_key = add_agent(gateway, "ann")
    return Agent(gateway, "desk", gateway.anns_key)


def test_one_cell_makes_200_calls_each_recorded_under_it(gateway, ann):
    assert ann.python("sum(tools.my_tools.add(a=n, b=1) for n in range(200))") == str(sum(range(1, 201)))
    calls = admin(gateway, "calls", agent="ann", limit=201)
    [cell] = [each for each in calls if each["tool"] == "code_run"]
    inner = [each for each in calls if each is not cell]
    assert sorted(each["arguments"]["a"] for each in inner) == list(range(200))
    assert {(each["tool"], each["parent"], each["run"], each["outcome"]) for each in inner} == {
        ("my-tools_add", cell["id"], cell["run"], "ok")
    }


def test_a_result_is_a_python_value_or_else_text_and_is_never_shortened(ann):
    assert ann.python("print(tools.my_tools.look_up())") == repr(
        {"agent": "ann", "workspace": "desk", "list": [1.5, None, 10**30]}
    )
    assert ann.python("len(tools['my-tools'].repeat('é' * 10**6, 3))") == "3000000"
    assert ann.python("tools.files.write('a.txt', 'hello'); print(open('a.txt').read())").startswith("hello\n")
    assert ann.python("tools.registry.call('my-tools_add', {'a': 1}) + 1") == "2"
    assert ann.python("tools('my-tools_add', {'a': 1})['structuredContent']") == "{'result': 1}"
    assert (
        ann.python("'my_tools' in dir(tools), 'add' in dir(tools.my_tools), 'forbidden' in dir(tools.my_tools)")
        == "(True, True, False)"
    )
    side_by_side = (
        "from concurrent.futures import ThreadPoolExecutor as P\nsum(P(40).map(tools.my_tools.add, range(80)))"
    )
    assert ann.python(side_by_side) == str(sum(range(80)))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("tools.my_tools.forbidden()", "your policy does not allow"),
        ("tools.registry.call('my-tools_forbidden')", "your policy does not allow"),
        ("tools.my_tools.ad(1)", 'Did you mean "my-tools_add"'),
        ("tools.my_tools.fail()", "Out of stock."),
        ("tools.my_tools.add(a='x')", "Invalid arguments"),
        ("tools.my_tools.add(1, a=2)", "takes these, each once: a, b"),
        ("tools.my_tools.add(object())", "only what JSON has"),
        ("tools.code.run('1')", "A cell cannot call code_run"),
    ],
)
def test_a_refusal_or_a_failure_raises_in_the_cell(ann, call, said):
    assert said in ann.python(f"try:\n    {call}\nexcept ToolError as error:\n    print(error)")


def test_a_denial_is_recorded_and_its_traceback_shows_only_the_cell(gateway, ann):
    said = ann.failure("code_run", code="tools.my_tools.forbidden()")
    assert "ToolError: Unknown tool" in said
    assert "socket" not in said
    assert {each["outcome"] for each in admin(gateway, "calls", tool="my-tools_forbidden")} == {"denied"}


def test_a_cell_waits_for_an_approval(gateway, ann):
    cell = in_background(ann.python, "tools.my_tools.pay()")
    manage(gateway, f"approvals/{pending(gateway)[0]['id']}/approve")
    assert cell.result(PATIENCE) == "'paid'"


def test_interrupting_the_cell_cancels_its_call(gateway, ann):
    assert "still running" in ann.python("tools.p.hold()", timeout=0.1)
    held = gateway.site.journal().await_call("hold")
    ann.call("code_interrupt")
    cancelled = eventually(lambda: gateway.site.journal().received("notifications/cancelled"))
    assert cancelled[0]["params"]["requestId"] == held["id"]


def test_the_sandbox_holds_no_key(gateway, ann):
    ann.python("tools.my_tools.add(1)")
    everything = ann.attempt("cat /proc/*/environ /proc/*/cmdline 2>/dev/null | tr '\\0' '\\n' | sort -u | cut -c-200")
    assert "TOOLSCORE_TOOLS_SOCKET" in everything
    assert not any(key in everything for key in (KEY, ADMIN_TOKEN, gateway.anns_key))


def test_a_cells_calls_count_towards_the_rate_limit(gateway):
    cell = (
        "done = 0\ntry:\n    while True: done += tools.my_tools.add(1)\nexcept ToolError as error: print(done, error)"
    )
    assert Agent(gateway, key=add_agent(gateway, "slow")).python(cell).startswith("3 Rate limit")


def test_a_revoked_agents_cell_can_call_nothing_more(gateway):
    eve = Agent(gateway, "loop", add_agent(gateway, "eve"))
    cell = "try:\n    while True: tools.p.echo()\nexcept ToolError as error: open('end', 'w').write(str(error))"
    assert "still running" in eve.python(cell, timeout=0.1)
    eventually(lambda: admin(gateway, "calls", agent="eve", tool="p_echo"))
    manage(gateway, "agents/eve", "DELETE")
    assert "no longer" in eventually(
        lambda: manage(gateway, "agents/eve/workspaces/loop/files/end", "GET").text.partition("may")[2]
    )


@pytest.mark.slow
def test_the_example(site):
    externals.bubblewrap()
    command = [sys.executable, externals.ROOT / "examples" / "code_mode.py"]
    done = subprocess.run(command, env=site.env, capture_output=True, check=True)
    assert json.loads(done.stdout) == sum(n**3 for n in range(1, 100, 2))


def test_a_function_without_a_return_annotation_gives_its_value_too(gateway):
    agent = Agent(gateway, "untyped")
    assert agent.python("[tools.my_tools.untyped(n) for n in range(4)]") == "[3, None, ['a'], '3']"
    assert agent.call("my-tools_untyped", which=0).keys().isdisjoint({"structuredContent", "_meta"})
