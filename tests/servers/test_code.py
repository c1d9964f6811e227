"""The `code` server, on each back end."""

import base64
import io
import re

import nbformat
import pytest
from PIL import Image

from tests.support import externals, web
from tests.support.sandboxes import Agent
from tests.support.site import eventually
from tests.support.wire import text_of

SHOW = "from PIL import Image as Picture\n"
UNTIL = "import os, time\nprint('begun')\nwhile not os.path.exists({!r}): time.sleep(0.02)\n"


def pictures(result):
    return [
        Image.open(io.BytesIO(base64.b64decode(each["data"]))) for each in result["content"] if each["type"] == "image"
    ]


def begin(agent, code):
    """Leaves the cell running, once it has printed "begun"."""
    said = agent.python(code, timeout=0)
    eventually(lambda: "begun" in said + agent.text("code_wait", timeout=0.1))


def test_state_is_kept_and_everything_comes_back_in_order(agent):
    assert agent.python("total = 20") == "[no output]"
    code = (
        "import os, sys\nprint('a')\nos.system('echo b')\ndisplay('c')\nprint('d', file=sys.stderr)\n!echo e\ntotal + 1"
    )
    assert agent.python(code) == "a\nb\n'c'\nd\ne\n21"
    assert agent.python("import asyncio\nawait asyncio.sleep(0, 'async')") == "'async'"
    assert "Return the number of items" in agent.python("len?")


def test_tasks_and_context_variables_last_between_cells(agent):
    agent.python(
        "import asyncio, decimal, os\ndecimal.setcontext(decimal.Context(prec=3))\n"
        "async def watch():\n    while not os.path.exists('knock'): await asyncio.sleep(0.01)\n    os.remove('knock')\n"
        "task = asyncio.create_task(watch())"
    )
    agent.put("knock", b"")
    eventually(lambda: agent.rest("GET", "/files/knock").status_code == 404)
    assert agent.python("await task\nprint(decimal.Decimal(1) / 3)") == "0.333"
    agent.call("code_run", code="for each in asyncio.all_tasks(): each.cancel()")
    assert agent.python("await asyncio.sleep(0, 1)") == "1"


def test_a_cell_has_what_a_notebook_has(agent):
    pool = "import multiprocessing\ndef show(n): display(n); return n * 2\n"
    assert agent.python(
        pool + "with multiprocessing.get_context('fork').Pool(1) as p: r = p.map(show, [4])\nr"
    ).endswith("4\n[8]")
    assert agent.python("%%capture shown\ndisplay(1)") == "[no output]"
    assert agent.python("shown.outputs[0].data") == "{'text/plain': '1'}"
    assert agent.python("%store -z\n%clear") == "[no output]"
    assert agent.python("get_ipython().kernel.comm_manager.targets, get_ipython().Completer.use_jedi") == "({}, True)"
    assert agent.python(f"len('{'x' * 1_000_000}')") == "1000000"
    assert "ZeroDivisionError" in agent.failure("code_run", code="class Bad:\n    __repr__ = lambda _: 1 / 0\nBad()")


def test_a_traceback_is_plain_and_keeps_what_came_before(agent):
    result = agent.call("code_run", code=SHOW + "kept = 1\nprint('before')\ndisplay(Picture.new('L', (5, 5)))\n1 / 0")
    assert result["isError"]
    assert re.fullmatch(
        r"before\nZeroDivisionError.*----> 5 1 / 0\s+ZeroDivisionError: division by zero", text_of(result), re.S
    )
    assert len(pictures(result)) == 1
    assert "SyntaxError" in agent.failure("code_run", code="def (")
    assert "not found" in agent.failure("code_run", code="%no_such_magic")
    assert "install" in agent.failure("code_run", code="import no_such_package")
    assert "SystemExit" in agent.failure("code_run", code="exit()\nkept = 2")
    assert agent.python("kept") == "1"


def test_tables_come_as_text(agent):
    code = "from IPython.display import HTML\nHTML('<table><tr><th>city</th></tr><tr><td>Oslo</td></tr></table>')"
    assert re.fullmatch(r"\| city \|\n\| -+ \|\n\| Oslo \|", agent.python(code))


def test_the_files_that_a_cell_made_are_named(agent):
    agent.put("older", b"")
    agent.python("import time; time.sleep(0.02)")
    made = agent.python(
        "import os\nos.makedirs('out')\nopen('out/a.csv', 'w').write('x' * 2048)\nos.system('touch b');"
    )
    assert made == "Files written: b (0 bytes), out/a.csv (2.0 KB)"
    assert agent.python("None") == "[no output]"


@pytest.mark.slow
def test_a_long_cell_reports_progress_and_is_waited_for(agent):
    params = {"name": "code_run", "arguments": {"code": UNTIL.format("go") + "'ended'", "timeout": 2.5}}
    request = agent.mcp.start("tools/call", {**params, "_meta": {"progressToken": 1}})
    agent.mcp.expect(lambda message: message.get("params", {}).get("message") == "begun")
    assert re.fullmatch(r"begun\n\[cell \d+ is still running after .*]", text_of(agent.mcp.result_of(request)))
    assert "was not run" in agent.failure("code_run", code="1")
    agent.put("go", b"")
    assert agent.text("code_wait").startswith("'ended'")
    assert agent.text("code_wait").startswith("begun\n'ended'")


def test_what_an_unwatched_cell_printed_is_not_lost(agent):
    begin(agent, UNTIL.format("later") + "print('unseen')\nos.remove('later')")
    agent.put("later", b"")
    eventually(lambda: agent.rest("GET", "/files/later").status_code == 404)
    assert re.fullmatch(r"\[The cell before.*\nunseen\n\[This cell]\n2", agent.python("1 + 1"))


def test_cells_sent_together_take_turns(agent):
    requests = [agent.mcp.start_call("code_run", code=f"import time; time.sleep(0.05); {n} * 2") for n in range(6)]
    assert [text_of(agent.mcp.result_of(each)) for each in requests] == [str(n * 2) for n in range(6)]


@pytest.mark.parametrize(
    "loop",
    [
        "while True: pass",
        "while True: print('x' * 999)",
        "while True: display('x' * 99_999)",
        "import os; os.system('sleep 999')",
        "import asyncio; await asyncio.sleep(999)",
        "import asyncio; await asyncio.sleep(0)\nwhile True: pass",
        "import asyncio\nasync def spin():\n    while True: pass\nawait asyncio.create_task(spin())",
    ],
)
def test_an_endless_cell_is_interrupted_with_its_state_kept(agent, loop):
    begin(agent, f"precious = 7\nprint('begun')\n{loop}")
    assert "Interrupted. Variables are kept." in agent.text("code_interrupt")
    assert agent.python("precious") == "7"
    assert agent.text("code_interrupt") == "No cell is running."


def test_a_cancelled_call_interrupts_its_cell(agent):
    request = agent.mcp.start_call("code_run", code="open('cancel-me', 'w')\nwhile True: pass", timeout=600)
    eventually(lambda: agent.rest("GET", "/files/cancel-me").is_success)
    agent.mcp.cancel(request)
    assert agent.python("'free'").endswith("'free'")


def test_input_fails_at_once_and_children_never_reach_the_protocol(agent):
    assert "Nobody can type" in agent.failure("code_run", code="input('name? ')")
    assert agent.python("import sys; sys.stdin.read()") == "''"
    frame = '{"jsonrpc":"2.0","id":1,"result":{}}'
    assert agent.python(f"import os; os.system('''cat; echo '{frame}' ''');") == frame


def test_output_is_bounded_and_clean(agent):
    output = agent.python("print('head' + 'x' * 20_000_000 + 'tail')")
    assert re.fullmatch(r"headx+\n\[.* characters left out\. All of it is in \S+: .*]\nx+tail", output)
    assert len(output) < 17_000
    assert len(agent.get(re.search(r"is in (\S+):", output)[1])) == 20_000_009
    odd = "class Odd:\n    __repr__ = lambda self: 'c\\ud800d'\nprint('\\x1b[31ma\\ud800b\\x1b[0m')\nOdd()"
    assert agent.python(odd) == "a\\ud800b\nc\ufffdd"
    [large] = pictures(agent.call("code_run", code=SHOW + "Picture.effect_noise((4000, 2000), 90)"))
    assert large.width <= 1568
    many = agent.call("code_run", code=SHOW + "for n in range(1, 9): display(Picture.new('L', (n, n)))")
    assert [each.width for each in pictures(many)] == [3, 4, 5, 6, 7, 8]
    assert text_of(many).count("It is in .toolscore/output/") == 2


@pytest.mark.slow
def test_a_lost_kernel_is_replaced_and_the_result_says_so(toolbox):
    agent = Agent(toolbox)
    death = agent.failure("code_run", code="gone = 1\nprint('last words')\nimport os; os._exit(3)")
    assert re.fullmatch(r"last words\nThe kernel died \(exit status 3\).*variables and imports were lost.*", death)
    assert agent.python("'gone' in dir()") == "False"
    begin(agent, "import signal\ngone = signal.signal(signal.SIGINT, signal.SIG_IGN)\nprint('begun')\nwhile True: pass")
    assert re.search("ignored the interrupt.*were lost", agent.text("code_interrupt"))
    assert agent.python("'gone' in dir()") == "False"
    agent.python("gone = 1")
    assert "were lost" in agent.text("code_reset")
    assert agent.python("'gone' in dir()") == "False"
    agent.sh("kernel=$(pgrep -f 'kernel_main[.]py'); kill -9 $kernel; while [ -e /proc/$kernel ]; do :; done")
    assert re.fullmatch(r"The kernel died after the last cell.*were lost.*\n5", agent.python("5"))


def test_the_history_is_a_notebook_that_jupyter_takes(toolbox):
    agent = Agent(toolbox)
    agent.python("print('one')")
    agent.failure("code_run", code="1 / 0")
    agent.python(SHOW + "Picture.new('L', (2, 2))")
    assert agent.text("code_export_notebook") == "Wrote notebook.ipynb: 3 cells."
    notebook = nbformat.reads(agent.get("notebook.ipynb").decode(), as_version=4)
    nbformat.validate(notebook)
    first, second, third = notebook.cells
    assert (first.source, first.outputs[0].text, first.execution_count) == ("print('one')", "one\n", 1)
    assert "ZeroDivisionError" in second.outputs[0].text
    assert "image/png" in third.outputs[0].data
    agent.python("4")
    assert "4 cells" in agent.text("code_export_notebook")
    assert "exists" in agent.failure("code_export_notebook", path=agent.put("mine.ipynb", b"{}"))
    assert "outside" in agent.failure("code_export_notebook", path="/tmp/a.ipynb")


@pytest.mark.slow
def test_packages_come_from_the_hosts_index_into_one_workspace(site, backend):
    web.package_index(site, web.wheel("tiny", "ANSWER = 42"), web.make_certificate(site.folder))
    gateway = backend.launch(site)
    agent, other = Agent(gateway), Agent(gateway)
    agent.failure("code_run", code="kept = 1\nimport tiny")
    assert agent.text("code_install", packages=["tiny"]) == "Successfully installed tiny-1.0."
    assert agent.python("import tiny; tiny.ANSWER + kept") == "43"
    assert agent.sh("python -c 'import tiny'; pip freeze --local") == "tiny==1.0"
    assert "No module named 'tiny'" in other.attempt("python -c 'import tiny'")
    assert "No matching distribution" in agent.failure("code_install", packages=["absent"])
    assert "Name packages" in agent.failure("code_install", packages=["--target=/tmp", "tiny"])
    gateway.stop()
    later = Agent(backend.launch(site), agent.workspace)
    assert re.fullmatch("The kernel was restarted.*were lost.*\n42", later.python("import tiny; tiny.ANSWER"))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_agent_analyses_data_from_upload_to_report(site, backend):
    web.package_index(site, {each.name: each.read_bytes() for each in externals.wheels("analysis").iterdir()})
    agent = Agent(backend.launch(site), patience=400)
    rows = "".join(f"{('Oslo', 'Lima', 'Pune')[n % 3]},{n}\n" for n in range(300))
    agent.put("sales.zip", web.zipped({"data/sales.csv": "city,amount\n" + rows}))

    assert "inflating: data/sales.csv" in agent.sh("unzip sales.zip")
    assert "pandas" in agent.text("code_install", packages=["pandas", "matplotlib"])
    table = agent.python(
        "import pandas\ntotals = pandas.read_csv('data/sales.csv').groupby('city').sum()\ntotals", timeout=200
    )
    assert table.split() == ["amount", "city", "Lima", "14950", "Oslo", "14850", "Pune", "15050"]
    plot = agent.call("code_run", code="totals.plot.bar().figure.savefig('totals.png')", timeout=200)
    assert re.search(r"Files written: totals.png \(\d+ KB\)$", text_of(plot))
    assert [len(each.getcolors(10**6)) > 10 for each in pictures(plot)] == [True]
    best = agent.python("print(totals.amount.idxmax())")
    agent.text("files_write", path="report.md", content=f"# Sales\n\n{best} sold most.\n\n![](totals.png)\n")

    assert agent.get("report.md") == b"# Sales\n\nPune sold most.\n\n![](totals.png)\n"
    assert Image.open(io.BytesIO(agent.get("totals.png"))).size == (640, 480)
