"""What a cell gets from the built-ins: whole values, help, and calls side by side."""

import pytest

from tests.support import web


def error_of(agent, code):
    return agent.python(f"try:\n    {code}\nexcept ToolError as error:\n    print(error)")


def test_a_commands_output_is_whole_and_its_streams_are_apart(agent):
    cell = """
done = tools.shell.run(r"seq 100000; printf 'a\\r\\n\\e[1m\\0' >&2")
print(done.stdout == "".join(f"{n}\\n" for n in range(1, 100_001)), repr(done.stderr), done.exit_code)"""
    assert agent.python(cell) == r"True 'a\r\n\x1b[1m\x00' 0"


def test_the_string_is_still_what_a_model_sees(agent):
    cell = """
import json, pickle
done = tools.shell.run("echo one")
print(json.dumps(done.splitlines()) == json.dumps(["one", f"[job {done.job}: exit status 0]"]))
print(type(pickle.loads(pickle.dumps(done))))"""
    assert agent.python(cell) == "True\n<class 'str'>"
    assert agent.call("shell_run", command="echo one").keys() <= {"content", "resultType"}


def test_a_tools_whole_name_and_a_field_in_brackets_work_too(agent):
    assert agent.python('done = tools.shell_run("echo one"); done["stdout"], done[:2]') == r"('one\n', 'on')"
    assert "tools.SERVER.TOOL" in error_of(agent, "tools.shell()")


def test_a_cell_that_uses_only_a_cut_string_is_told_so(agent):
    said = agent.python('print("50000" in tools.shell.run("seq 100000"))')
    assert said.startswith("False\n[The string from tools.shell.run was cut short. Use its fields: .stdout, ")
    assert agent.python("1") == "1"


def test_a_failed_commands_error_has_the_fields(agent):
    cell = """
for command in ("echo out; echo err >&2; exit 3", "kill -9 $$"):
    try:
        tools.shell.run(command)
    except ToolError as error:
        print((error.stdout, error.stderr, error.exit_code))"""
    assert agent.python(cell) == "('out\\n', 'err\\n', 3)\n('', '', 137)"


def test_output_that_is_not_whole_is_an_error(agent):
    agent.python('job = tools.shell.run("echo first; read line; echo $line", background=True)')
    assert "still running" in error_of(agent, "job.stdout")
    agent.python(r'tools.shell.write(job.job, "second\n")')
    assert agent.python("job.exit_code, tools.shell.read(job.job, 60).stdout") == r"(None, 'first\nsecond\n')"
    agent.python('huge = tools.shell.run("yes | head -c 17000000; echo small >&2"); print(huge.stderr)')
    assert "more than 16,000,000 characters" in error_of(agent, "huge.stdout")
    assert "has no .returncode. Its fields are .stderr, " in agent.failure("code_run", code="huge.returncode")


def test_a_file_is_whole_without_line_numbers(agent):
    content = "".join(f"{n} é\r\n" for n in range(5000)) + "x" * 40_000
    agent.put("whole.txt", content.encode())
    cell = 'print(tools.files.read("whole.txt").text == open("whole.txt", newline="").read())'
    assert agent.python(cell) == "True"
    assert agent.python('tools.files.read("whole.txt", 3, 2).text') == r"'2 é\r\n3 é\r\n'"
    assert agent.python('print(tools.files.read("whole.txt", 3, 1))') == "3\t2 é\n[There is more: go on with offset=4]"
    agent.put("whole.pdf", web.pdf(*(f"Sheet {n}" for n in range(600))))
    assert agent.python('tools.files.read("whole.pdf").text.count("Sheet")') == "600"
    agent.sh("yes | head -c 17000000 > large.txt")
    assert "Give a limit" in error_of(agent, 'tools.files.read("large.txt").text')


def test_a_guessed_encoding_is_reported_when_a_field_is_read(agent):
    agent.put("guessed.csv", "miasto;ulica\r\nŁódź;Świętokrzyska\r\nGdańsk;Długa\r\n".encode("cp1250"))
    for value in ('files.read("guessed.csv").text', 'shell.run("cat guessed.csv").stdout'):
        assert agent.python(f"print('Łódź' in tools.{value})").startswith("True\n[")
        assert agent.python(f"_ = tools.{value}").endswith("shown as cp1250, which is a guess]")


def test_searches_give_every_result(agent):
    agent.sh("mkdir -p every/sub; cd every; seq 1000 > sub/numbers; seq -w 300 | xargs touch")
    cell = 'found = tools.files.grep("7", "every", context=1).matches; print(len(found), found[0])'
    assert agent.python(cell) == "271 {'path': 'every/sub/numbers', 'line': 7, 'text': '7'}"
    assert agent.python('len(tools.files.glob("[0-9]*", "every").paths)') == "300"
    assert agent.python('tools.files.list("every").paths[299:]') == "['every/300', 'every/sub/', 'every/sub/numbers']"


def test_help_shows_the_signature_the_description_and_the_fields(agent):
    shown = agent.python("help(tools.files.grep)")
    assert "grep(pattern: str, path: str = '.', glob: str = '', context: int = 0," in shown
    assert "Find lines by regular expression" in shown
    assert ".matches, a list of" in shown
    assert '"old":{"type":"string"}' in agent.python("help(tools.files.edit)")
    assert "kill: End a job and all that it started." in agent.python("help(tools.shell)")
    assert ".aio(" in agent.python("help(tools)")
    assert "No such tool" in agent.python("help(tools.files.nothing)")


def test_calls_run_side_by_side(agent):
    cell = """
import asyncio
tools.shell.run("rm -f meeting; mkfifo meeting")
reader, writer = await asyncio.gather(tools.shell.run.aio("cat meeting"), tools.shell.run.aio("echo met > meeting"))
print(reader.stdout, end="")
many = await asyncio.gather(*(tools.shell.run.aio(f"echo {n}") for n in range(40)))
print(sum(int(each.stdout) for each in many))"""
    assert agent.python(cell, timeout=120).startswith("met\n780")


def test_awaiting_a_plain_call_works_and_names_the_better_way(agent):
    cell = """
import asyncio
print([each.stdout for each in await asyncio.gather(tools.shell.run("echo a"), tools.shell.run("echo b"))])"""
    said = agent.python(cell)
    assert said.startswith("['a\\n', 'b\\n']\n")
    assert "await tools.shell.run.aio(...)" in said


@pytest.mark.slow
def test_interrupting_a_cell_cancels_the_calls_that_it_awaits(agent):
    assert "still running" in agent.python(
        'await tools.shell.run.aio("touch began; sleep 987", timeout=999)', timeout=0.1
    )
    agent.sh("until [ -e began ]; do sleep 0.05; done")
    agent.call("code_interrupt")
    assert agent.sh("while pgrep -xf 'sleep 987' > /dev/null; do sleep 0.05; done; echo gone") == "gone"
