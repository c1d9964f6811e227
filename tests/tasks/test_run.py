"""`tasks run`: a scripted model at work with the real tools."""

import json
import os
import pty
import signal
import sys
import time

import pytest

from tests.support import externals
from tests.support.chat import MODEL_KEY, Chat, call, raw_call, refusal
from tests.support.control import in_background, manage, pending
from tests.support.forking import start
from tests.support.records import Lab, admin, bearer
from tests.support.sandboxes import BUILTINS, Agent
from tests.support.site import TOOLSCORE, eventually, puppet
from tests.support.wire import PATIENCE

ACT = call("act")
PROFILES = {
    "french": {
        "instructions": "Réponds en français.",
        "model": "gallic",
        "fallbackModel": "spare",
        "parameters": {"temperature": 0},
    }
}


@pytest.fixture(scope="module")
def chat(shared_site):
    return Chat(shared_site)


@pytest.fixture(scope="module")
def gateway(shared_site, chat):
    externals.bubblewrap()
    site = shared_site
    servers = {
        **BUILTINS,
        "human": {"builtin": "human"},
        "lab": Lab(site, "lab").entry,
        "p": puppet("--journal", site.journal()),
    }
    tasks = {"profiles": {**PROFILES, "small": {"contextTokens": 4000, "tools": 1}}}
    site.manifest(
        servers, tasks=tasks, sandbox={"spares": 0}, agents={"default": {"ask": "lab_pay"}}, approvals={"wait": 0}
    )
    return site.launch()


def run(gateway, *arguments, **options):
    return gateway.site.json("tasks", "run", *arguments, **options)


@pytest.mark.slow
def test_a_simple_task_is_acted_on_directly_with_the_tools_that_search_finds(site):
    externals.bubblewrap()
    site.manifest(BUILTINS, sandbox={"spares": 0})
    (chat := Chat(site)).will(
        ACT, call("code_run", code="sum(map(int, open('data/n.txt')))"), lambda asked: f"It is {asked.seen[0]}."
    )
    site.write("data/n.txt", "40\n2\n")
    done = site.run("tasks", "run", "What is the total?", "--upload", "data")
    assert done.stdout == "It is 42.\n"
    assert "code_run" in chat.asked[1].tools
    assert "data/n.txt" in chat.asked[1].brief
    for line in ('> code_run {"code": "sum(', "\n  42\n", "Done after 3 steps and 300 tokens."):
        assert line in done.stderr
    [task], [recorded] = site.json("tasks", "list"), site.json("runs")
    in_tokyo = time.strftime("%m-%d %H:%M", time.gmtime(task["created"] + 9 * 3600))
    assert in_tokyo in site.run("tasks", "list", env={"TZ": "JST-9"}).stdout
    assert recorded["metadata"].items() >= {"task": task["id"], "answer": "It is 42.", "success": True}.items()
    assert site.run("tasks", "show", task["id"]).stdout.endswith("Done: It is 42.\n")


@pytest.mark.slow
def test_a_plan_is_revised_after_a_failure(gateway, chat):
    def revise(asked):
        assert 'The subtask "Read the file city.txt" failed: It is missing.' in asked.brief
        assert "Get the weather forecast" in asked.brief
        return call("plan", subtasks=[{"goal": "Write the file city.txt"}, weather])

    weather = {"goal": "Get the weather forecast", "milestones": ["the sky is known"]}
    chat.will(
        call("plan", subtasks=[{"goal": "Read the file city.txt"}, weather]),
        call("files_read", path="city.txt"),
        call("finish", answer="It is missing.", success=False),
        revise,
        call("files_write", path="city.txt", content="Oslo"),
        "Written.",
        "Carry on.",
        call("lab_forecast", city="Oslo"),
        lambda asked: call("finish", answer=asked.seen[0]),
        lambda asked: call("finish", answer=asked.brief.partition('forecast" is done: ')[2].partition("\n")[0]),
    )
    outcome = run(gateway, "Find the weather.")
    assert (outcome["state"], outcome["answer"], outcome["steps"]) == ("done", "Oslo: sunny", 10)
    assert chat.asked[2].seen[0].startswith("Error: ")
    assert (chat.asked[1].tools[0], chat.asked[7].tools[0]) == ("files_read", "lab_forecast")
    assert "the sky is known" in chat.asked[7].brief
    assert Agent(gateway, outcome["workspace"]).get("city.txt") == b"Oslo"


def test_malformed_and_parallel_calls_and_throttling_cost_only_a_turn(gateway, chat):
    twins = [{**call("p_echo", n=n), "id": "same"} for n in (1, 2)]
    chat.will(
        refusal(429, "Rate limit reached"),
        call("plan", subtasks="first this"),
        ACT,
        [
            raw_call("p_echo", '{"n": '),
            call("p_ecko"),
            call("lab_forecast", city=[]),
            *twins,
            call("finish", answer="early"),
        ],
        refusal(500, "Try again"),
        "",
        [
            call("discover", query="draw the next number"),
            call("../workspaces/x"),
            raw_call("p_echo", '{"t": "\\ud800"}'),
        ],
        call("finish", answer=42),
    )
    outcome = run(gateway, "Echo.")
    assert (outcome["answer"], outcome["steps"]) == ("42", 6)
    assert "Invalid arguments for plan: subtasks" in chat.asked[2].seen[0]
    beginnings = [
        "The arguments are not a JSON object",
        'Error: There is no tool "p_ecko". Did you mean "p_echo"?',
        "Error: Invalid arguments",
    ]
    beginnings += [
        '{"n": 1}',
        '{"n": 2}',
        "Call finish by itself",
        "lab_ticket",
        "Error: There is no tool",
        '{"t": "?"}',
    ]
    assert [seen[: len(start)] for seen, start in zip(chat.asked[-1].seen, beginnings, strict=True)] == beginnings
    assert "lab_ticket" in chat.asked[-1].tools


def test_a_profile_sets_instructions_and_model_and_falls_back(gateway, chat):
    chat.will()
    chat.always = lambda asked: refusal(404, "No such model") if asked.model == "gallic" else "Voilà."
    assert run(gateway, "Say it.", "--profile", "french")["answer"] == "Voilà."
    assert [each.model for each in chat.asked] == ["gallic", "spare"] * 2
    assert (chat.asked[-1].instructions[-20:], chat.asked[-1].body["temperature"]) == ("Réponds en français.", 0)
    assert 'Did you mean "french"?' in gateway.site.run("tasks", "run", "x", "--profile", "frensh", status=2).stderr


def test_old_observations_are_shortened_to_fit_and_more_when_the_model_says_so(gateway, chat):
    chat.will(
        ACT, *(call("p_big", size=6000) for _ in range(3)), refusal(400, "maximum context length exceeded"), "Done."
    )
    run(gateway, "Big.", "--profile", "small")
    *_, fitting, halved = chat.asked
    assert [len(each) == 6000 for each in fitting.seen] == [False, False, True]
    assert "characters left out" in fitting.seen[0]
    assert len(json.dumps(halved.body)) < 4000 * 3 / 2 + 500 < len(json.dumps(fitting.body)) < 4000 * 3 + 500


@pytest.mark.parametrize(
    ("flag", "value", "reason"), [("--max-steps", 2, "2 steps"), ("--max-tokens", 150, "150 tokens")]
)
def test_a_budget_stops_a_task_and_a_larger_one_lets_it_go_on(gateway, chat, flag, value, reason):
    chat.will(ACT, call("lab_ticket"), lambda asked: asked.seen[0])
    stopped = run(gateway, "Draw.", flag, value, status=1)
    assert (stopped["state"], stopped["reason"]) == ("stopped", f"The budget of {reason} is used up.")
    assert run(gateway, "--resume", stopped["id"])["answer"].isdigit()
    assert len(admin(gateway, "calls", run=stopped["run"])) == 1


@pytest.mark.slow
def test_the_time_budget_ends_a_call(gateway, chat):
    chat.will(ACT, call("p_hold"))
    stopped = run(gateway, "Wait.", "--max-seconds", 3, status=1)
    assert stopped["reason"] == "The budget of 3 seconds is used up."
    eventually(lambda: [each["outcome"] for each in admin(gateway, "calls", run=stopped["run"])] == ["cancelled"])


@pytest.mark.slow
@pytest.mark.stores
def test_after_a_kill_no_finished_call_is_repeated_and_the_interrupted_one_is_of_unknown_outcome(site):
    site.manifest({"p": puppet("--journal", journal := site.journal())})
    (chat := Chat(site)).will(ACT, [call("p_echo", once=True), call("p_hold"), call("p_echo", later=True)], "Checked.")
    first = site.start([*TOOLSCORE, "tasks", "run", "Echo and hold."])
    journal.await_call("hold")
    first.process.kill()
    first.finish()
    assert site.json("tasks", "run", "--resume")["answer"] == "Checked."
    assert [each["params"]["name"] for each in journal.received("tools/call")] == ["echo", "hold", "echo"]
    assert [each.role for each in chat.asked] == ["planner", "actor", "actor"]
    once, unknown, later = chat.asked[-1].seen
    assert (once, "outcome is unknown" in unknown, later) == ('{"once": true}', True, '{"later": true}')
    assert "no unfinished task" in site.run("tasks", "run", "--resume", status=1).stderr


@pytest.mark.slow
def test_of_two_that_run_one_task_only_one_acts(gateway, chat):
    def overtake(asked):
        assert run(gateway, "--resume")["answer"] == "Second."
        return call("p_echo", twice=True)

    chat.will(ACT, overtake, "Second.")
    assert "being run elsewhere" in gateway.site.run("tasks", "run", "Race.", status=1).stderr
    assert "twice" not in str(gateway.site.journal().received("tools/call"))


@pytest.mark.slow
def test_it_asks_a_person_and_waits_for_approvals(gateway, chat):
    chat.will(
        ACT,
        call("ask", question="How much?"),
        lambda asked: call("lab_pay", amount=int(asked.seen[0])),
        lambda asked: asked.seen[1],
    )
    running = in_background(run, gateway, "Pay.")
    [question] = pending(gateway)
    assert question["arguments"] == {"question": "How much?"}
    manage(gateway, f"approvals/{question['id']}/answer", answer="7")
    [approval] = pending(gateway)
    manage(gateway, f"approvals/{approval['id']}/approve")
    assert running.result()["answer"] == "paid 7"


def test_on_a_terminal_it_asks_there_and_shows_the_models_text_as_text(gateway, chat):
    chat.will(ACT, call("ask", question="Which\x1b]0;owned\a?"), lambda asked: asked.seen[0])
    screen, terminal = pty.openpty()
    with start(
        [*TOOLSCORE, "tasks", "run", "Choose."], gateway.site.env, gateway.site.folder, terminal, -1, -1
    ) as process:
        os.write(screen, b"The blue one\n")
        answer, progress = process.communicate(timeout=PATIENCE)
    os.close(screen), os.close(terminal)
    assert (answer, b"\x1b" in progress) == (b"The blue one\n", False)


@pytest.mark.slow
def test_what_is_lacking_is_named(gateway, chat):
    def said(*arguments, status=2, **env):
        return gateway.site.run("tasks", "run", *arguments, status=status, env=env).stderr

    assert "Set OPENAI_MODEL" in said("x", OPENAI_MODEL=None, OPENAI_BASE_URL=None, OPENAI_API_KEY=None)
    assert "no file or folder" in said("x", "--upload", "absent.csv")
    assert "Say what is to be done" in said(" ")
    assert "no task" in said("--resume", "absent", status=1)
    refused = said("x", status=1, OPENAI_API_KEY="sk-a-wrong-key")
    assert ("Incorrect API key" in refused, "sk-a-wrong-key" in refused) == (True, False)
    chat.will((200, {}, "<html>"))
    assert "no chat completion" in said("x", status=1)
    without = "import sys; sys.modules['openai'] = None; from toolscore.cli.main import main; main()"
    gateway.site.start([sys.executable, "-c", without, "tasks", "run", "x"]).says(r"uv tool install '\.\[tasks\]'")


def test_the_models_key_is_stored_nowhere(gateway, chat):
    chat.will(ACT, call("p_echo", key=MODEL_KEY), MODEL_KEY)
    stored = gateway.http.get(f"/api/v1/tasks/{run(gateway, f'Use {MODEL_KEY}')['id']}", headers=bearer())
    assert (MODEL_KEY in stored.text, stored.json()["steps"][-1]["output"]) == (False, "[secret]")


def test_a_file_that_the_settings_name_is_watched_and_its_secret_masked(site):
    site.write("word.txt", "the-first-password")
    site.manifest({"p": puppet()}, tasks={"apiKey": "${file:word.txt}"})
    client = site.launch().connect()

    def is_masked(word):
        client.call("p_echo", word=word)
        return site.json("calls")[-1]["arguments"] == {"word": "[secret]"}

    assert is_masked("the-first-password")
    site.write("word.txt", "the-second-password")
    eventually(lambda: is_masked("the-second-password"))


def test_ctrl_c_leaves_it_stopped_and_says_how_to_go_on(gateway, chat):
    chat.will(ACT, call("p_block", until="never"))
    program = gateway.site.start([*TOOLSCORE, "tasks", "run", "Block."])
    program.says("> p_block")
    program.process.send_signal(signal.SIGINT)
    id = program.says(r"To go on: toolscore tasks run --resume (\w+)")[1]
    assert (program.finish(), admin(gateway, f"tasks/{id}")["state"]) == (130, "stopped")


def test_without_the_planner_the_prompt_is_short_and_only_grows_at_its_end(gateway, chat):
    chat.will(call("shell_run", command="echo 42"), call("discover", query="draw the next number"), "42")
    stopped = run(gateway, "Write 42 to a file.", "--no-planner", "--max-steps", 1, status=1)
    assert run(gateway, "--resume", stopped["id"])["answer"] == "42"  # it goes on as it began
    first, second, third = chat.asked
    assert (first.role, len(first.tools)) == ("actor", 8)
    assert "additionalProperties" not in json.dumps(first.body)
    assert (second.messages[:2], second.body["tools"]) == (first.messages, first.body["tools"])
    assert (third.messages[:4], third.tools[: len(first.tools)]) == (second.messages, first.tools)
    assert "lab_ticket" in third.tools
