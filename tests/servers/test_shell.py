"""The `shell` server, on each back end."""

import re

import pytest

from tests.support.sandboxes import Agent
from tests.support.site import eventually


def test_a_command_gives_its_output_and_exit_status(agent):
    assert re.fullmatch(
        r"out\nerr\n\[job \d+: exit status 0]", agent.text("shell_run", command="echo out; echo err >&2")
    )
    assert agent.failure("shell_run", command="echo no; exit 3").endswith("exit status 3]")
    assert "killed by SIGSEGV" in agent.failure("shell_run", command="kill -SEGV $$")
    assert agent.sh("mkdir -p sub; pwd") == "/workspace"
    assert agent.sh("pwd", cwd="sub") == "/workspace/sub"
    assert "no folder nowhere" in agent.failure("shell_run", command="true", cwd="nowhere")
    assert "no folder ~nobody-here" in agent.failure("shell_run", command="true", cwd="~nobody-here")
    assert "could not be started" in agent.failure("shell_run", command="echo \0")


@pytest.mark.backends("bubblewrap")  # the tests' image for Docker has no npm
def test_npm_installs_a_global_program_where_commands_find_it(agent):
    if not agent.sh("command -v npm || true"):
        pytest.skip("This sandbox has no npm.")
    package = '{"name": "greet", "version": "1.0.0", "bin": "greet.sh"}'
    agent.sh(
        f"mkdir /tmp/greet; cd /tmp/greet; echo '{package}' > package.json; printf '#!/bin/sh\\necho hi' > greet.sh"
    )
    agent.sh("npm install -g --offline --no-audit /tmp/greet")
    assert agent.sh("greet") == "hi"


def test_nothing_is_spliced_onto_a_command(agent):
    assert agent.sh("cat <<'END'\n$HOME 'quoted'\nEND") == "$HOME 'quoted'"
    assert agent.sh("echo a # a comment") == "a"
    assert agent.failure("shell_run", command="set -e; false; echo unreached").startswith("[job")
    assert agent.sh("set -e; echo fresh") == "fresh"
    assert agent.sh("wc -c <<'END'\n" + "x" * 300_000 + "\nEND") == "300001"


def test_a_command_returns_when_it_ends_and_nothing_outlives_it(agent):
    command = "sleep 9001 & nohup sleep 9002 >/dev/null 2>&1 & setsid -f sleep 9003; echo done"
    assert agent.sh(command).startswith("done\nWhat it left running was ended (sleep)")
    assert "sleep 900" not in agent.sh("ps -eo args")
    assert "defunct" not in agent.sh("ps -eo args")


def test_input_is_given_or_else_at_its_end(agent):
    assert agent.sh("tr a-z A-Z", stdin="héllo\n" * 50_000).startswith("HéLLO\n")
    assert "EOFError" in agent.failure("shell_run", command="python -c 'input()'")


def test_pagers_and_editors_do_not_wait(agent):
    git = "git -c user.name=a -c user.email=a@example.com"
    agent.sh(f"git init -q repository; cd repository; for n in $(seq 30); do {git} commit -q --allow-empty -m $n; done")
    assert agent.sh("git log", cwd="repository", tty=True).count("Author") == 30
    assert "no editor" in agent.failure("shell_run", command=f"{git} commit --allow-empty", cwd="repository", tty=True)


def test_work_that_outlasts_its_call_can_be_waited_for_and_read_again(agent):
    job = agent.job(
        "echo begun; until [ -e go ]; do sleep 0.02; done; echo finished", until="begun", timeout=0.1, background=False
    )
    assert f"{job}\tstill running" in agent.text("shell_list")
    assert "input is closed" in agent.failure("shell_write", job=job, text="x")
    request = agent.mcp.start(
        "tools/call", {"name": "shell_read", "arguments": {"job": job, "timeout": 60}, "_meta": {"progressToken": 1}}
    )
    assert agent.mcp.expect("notifications/progress")["params"]["message"] == "begun"
    agent.put("go", b"")
    assert agent.mcp.result_of(request)["content"][0]["text"] == f"finished\n[job {job}: exit status 0]"
    assert agent.text("shell_read", job=job) == f"begun\nfinished\n[job {job}: exit status 0]"
    assert "no job 9999" in agent.failure("shell_read", job=9999)


def test_a_background_job_takes_input(agent):
    job = agent.job("echo ready; while read line; do echo got $line; done; echo bye", until="ready")
    assert "got one" in agent.text("shell_write", job=job, text="one\n") + agent.text("shell_read", job=job, timeout=0)
    agent.text("shell_write", job=job, text="two\n", close=True)
    assert "bye" in agent.output_of(job)
    assert "has ended" in agent.failure("shell_write", job=job, text="three\n")


def test_a_terminal_is_there_when_asked_for(agent):
    assert agent.sh("test -t 0 && test -t 1 && stty size </dev/tty", tty=True) == "50 200"
    agent.failure("shell_run", command="test -t 1")
    job = agent.job(
        """python -c 'import getpass; print(len(getpass.getpass("Word: "))); input("More? ")'""", "Word", tty=True
    )
    said = agent.text("shell_write", job=job, text="secret\n")
    eventually(lambda: "More?" in said + agent.text("shell_read", job=job, timeout=0.1))
    agent.call("shell_write", job=job, text="\x03")
    output = agent.output_of(job)
    assert output.startswith("Word: \n6\nMore?")
    assert "KeyboardInterrupt" in output


def test_kill_and_cancel_end_all_of_a_job(agent):
    job = agent.job("trap '' TERM; sleep 9004 & echo armed; wait", until="armed")
    assert "SIGKILL" in agent.text("shell_kill", job=job)
    assert "sleep 9004" not in agent.sh("ps -eo args")
    request = agent.mcp.start_call("shell_run", command="sleep 9005; true", timeout=600)
    eventually(lambda: "\nsleep 9005" in agent.sh("ps -eo args"))
    agent.mcp.cancel(request)
    eventually(lambda: "sleep 9005" not in agent.sh("ps -eo args"))


def test_output_is_bounded_and_clean_with_the_rest_in_a_file(agent):
    output = agent.sh("seq 3000000")
    assert output.startswith("1\n2\n")
    assert output.endswith("2999999\n3000000")
    assert len(output) < 17_000
    path = re.search(r"All of it is in (\S+):", output)[1]
    assert agent.text("files_read", path=path, offset=1_500_000, limit=1).startswith("1500000\t1500000")
    assert agent.sh(f"seq 3000000 | cmp - {path}") == ""
    assert agent.sh(r"printf '\e[1;31mred\e[0m \e]0;title\a\xff\0\n10%%\r100%%\r\n'") == "red \ufffd\n100%"


def test_killing_python_by_name_spares_the_tools(agent):
    agent.attempt("pkill -9 python; pkill -9 python3")
    assert agent.text("shell_list").count("\n") > 1


@pytest.mark.slow
def test_the_next_result_names_the_jobs_that_a_restart_ended(site, backend):
    gateway = backend.launch(site)
    busy, idle = Agent(gateway), Agent(gateway)
    job = busy.job("echo up; sleep 9009", until="up")
    idle.text("shell_kill", job=idle.job("echo up; sleep 9009", until="up"))
    gateway.stop()
    gateway = backend.launch(site)
    busy, idle = Agent(gateway, busy.workspace), Agent(gateway, idle.workspace)
    lost = (
        f"[The shell was restarted, and its running jobs were lost: job {job} (echo up; sleep 9009). Files are kept.]"
    )
    assert busy.text("shell_list") == f"{lost}\nNo jobs."
    assert busy.text("shell_list") == idle.text("shell_list") == "No jobs."


def test_arguments_are_converted_as_for_any_tool(agent):
    job = int(re.search(r"job (\d+)", agent.text("shell_run", command="echo once"))[1])
    assert agent.text("shell_read", job=float(job)).startswith("once\n")
    assert "timeout" in agent.failure("shell_read", job=job, timeout=-1)
