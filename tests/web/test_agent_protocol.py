"""Tasks that the gateway runs: over the Agent Protocol, and for the admin."""

import json

import pytest

from tests.support import externals
from tests.support.chat import Chat, call, refusal
from tests.support.control import add_agent, in_background, manage
from tests.support.records import admin, bearer
from tests.support.replicas import Balancer, launch_replicas
from tests.support.sandboxes import BUILTINS
from tests.support.site import KEY, eventually, puppet

TASKS = "/ap/v1/agent/tasks"
ACT = call("act")
SHOUT = call("shell_run", command="tr a-z A-Z < in/note.txt > loud.txt")


def prepare(site):
    externals.bubblewrap()
    agents = {"*": {"allow": "*"}, "modest": {"allow": "files_*"}}
    site.manifest({**BUILTINS, "p": puppet("--journal", site.journal())}, agents=agents, sandbox={"spares": 0})
    return Chat(site)


@pytest.fixture(scope="module")
def chat(shared_site):
    return prepare(shared_site)


@pytest.fixture(scope="module")
def gateway(shared_site, chat):
    return shared_site.launch()


class Task:
    def __init__(self, gateway, key=KEY, **body):
        self._http, self._key = gateway.http, key
        self.id = gateway.http.post(TASKS, json=body, headers=bearer(key)).json()["task_id"]

    def request(self, method, route="", key=None, **options):
        return self._http.request(method, f"{TASKS}/{self.id}{route}", headers=bearer(key or self._key), **options)

    def step(self, **body):
        return self.request("POST", "/steps", json=body).json()

    def until(self, kind):
        while (step := self.step())["additional_output"]["kind"] != kind:
            assert not step["is_last"], step
        return step


@pytest.mark.slow
def test_the_published_client_performs_all_nine_operations(gateway, chat):
    chat.will(ACT, SHOUT, "Shouted.")
    python = externals.python_environment("agent-protocol") / "python"
    client, note = externals.ROOT / "tests/fixtures/clients/agent_protocol.py", gateway.site.write("note.txt", "hello")
    seen = json.loads(externals.run(python, "-P", client, gateway.url, add_agent(gateway, "client"), note))
    steps = seen["steps"]
    assert [each["name"].split()[0] for each in steps] == ["turn", "search", "turn", "call", "turn", "end"]
    assert (steps[-1]["output"], steps[3]["artifacts"][0]["file_name"]) == ("Shouted.", "loud.txt")
    assert seen["files"] == {"note.txt": "hello", "loud.txt": "HELLO"}
    assert seen["task"]["artifacts"] == [seen["uploaded"], *steps[3]["artifacts"]]
    assert [(each["agent_created"], each["relative_path"]) for each in seen["task"]["artifacts"]] == [
        (False, "in"),
        (True, ""),
    ]
    assert (seen["one"], seen["listed"]["steps"], seen["tasks"]["tasks"]) == (steps[0], steps[2:4], [seen["task"]])
    assert seen["listed"]["pagination"] == {"total_items": 6, "total_pages": 3, "current_page": 2, "page_size": 2}
    assert seen["task"]["additional_input"] == {"mode": "test"}


def test_forges_spellings_are_taken(gateway):
    key = add_agent(gateway, "forge")
    *_, task = (Task(gateway, key, input=f"number {n}") for n in range(3))
    assert gateway.http.get("/ap/v1/heartbeat").status_code == 200
    page = gateway.http.get(f"{TASKS}?page=2&pageSize=2", headers=bearer(key)).json()
    assert [each["input"] for each in page["tasks"]] == ["number 2"]
    for place, wanted in (("a/b", "a/b"), ("c/x.txt", "c"), ("", "")):
        answer = task.request("POST", "/artifacts", params={"relative_path": place}, files={"file": ("x.txt", b"1")})
        assert answer.json()["relative_path"] == wanted
    for place in ("../out", "/etc", "a\0"):
        assert (
            task.request("POST", "/artifacts", data={"relative_path": place}, files={"file": ("x", b"")}).status_code
            == 422
        )
    assert task.request("POST", "/artifacts", json={}).status_code == 422


def test_a_task_is_its_agents_alone_and_has_only_that_agents_tools(gateway, chat):
    chat.will(ACT, call("p_echo"), lambda asked: asked.seen[0])
    task = Task(gateway, add_agent(gateway, "modest"), input="Echo.")
    artifact = task.request("POST", "/artifacts", files={"file": ("mine", b"1")}).json()["artifact_id"]
    assert 'There is no tool "p_echo"' in task.until("end")["output"]
    assert task.request("POST", "/steps", json={"input": "And more."}).status_code == 409
    assert task.step() == task.request("GET", "/steps").json()["steps"][-1]
    for method, route in (("GET", ""), ("POST", "/steps"), ("GET", "/steps"), ("GET", f"/artifacts/{artifact}")):
        assert task.request(method, route, KEY).json()["message"].startswith("There is no task")
        assert task.request(method, route, "for:modest:forged").status_code == 401
    assert (
        gateway.http.put(f"/api/v1/tasks/{task.id}/steps/9", json={"kind": "end"}, headers=bearer()).status_code == 404
    )
    for route in ("/steps/absent", "/artifacts/absent", "/artifacts/YWJzZW50"):
        assert task.request("GET", route).status_code == 404


def test_a_steps_input_is_the_task_a_remark_or_an_answer(gateway, chat):
    chat.will(ACT, call("ask", question="Which colour?"), lambda asked: asked.seen[0])
    task = Task(gateway)
    assert task.request("POST", "/steps").status_code == 422
    task.step(input="Paint it.")
    assert task.step(input="Be quick.", additional_input={"n": 1})["additional_input"] == {"n": 1}
    assert task.until("question")["output"] == "Which colour?"
    task.step(input="Blue")
    assert task.until("end")["output"] == "Blue"
    assert chat.asked[-1].brief == "The task: Paint it.\n\nThe user adds: Be quick."


def test_a_key_is_masked_in_input_that_comes_with_the_first_step(gateway, chat):
    chat.will(ACT)
    task = Task(gateway)
    task.step(input=f"Log in with {KEY}.")
    assert "Log in with" in (stored := task.request("GET").json()["input"])
    assert KEY not in stored


def test_a_models_failure_is_a_last_step_from_which_the_task_can_go_on(gateway, chat):
    chat.will(refusal(400, "Out of credit"), ACT, "Done.")
    failed = (task := Task(gateway, input="Try.")).step()
    assert (failed["is_last"], "Out of credit" in failed["output"]) == (True, True)
    assert task.until("end")["output"] == "Done."


def test_one_step_runs_at_a_time_and_revoking_its_agent_ends_it(gateway, chat):
    chat.will(ACT, call("p_hold"))
    task = Task(gateway, add_agent(gateway, "leaver"), input="Hold.")
    for _ in range(3):
        task.step()
    holding = in_background(task.request, "POST", "/steps")
    eventually(lambda: task.request("GET", "/steps").json()["steps"][-1]["status"] == "running")
    assert task.request("POST", "/steps").status_code == 409
    manage(gateway, "agents/leaver", "DELETE")
    assert "revoked" in holding.result().text


@pytest.mark.slow
def test_the_admin_starts_stops_and_resumes_one_and_a_gateway_that_stops_says_so(site):
    chat, go = prepare(site), site.folder / "go"
    chat.will(ACT, call("p_block", until=str(go)), call("p_hold"), "Done.")
    id = manage(gateway := site.launch(), "tasks", input="Wait.").json()["id"]
    site.journal().await_call("block")
    manage(gateway, f"tasks/{id}/stop")
    go.touch()
    gateway.says("was stopped, or is being run elsewhere")
    assert admin(gateway, f"tasks/{id}")["state"] == "stopped"
    chat.will(call("p_hold"), "Done.")
    eventually(lambda: manage(gateway, f"tasks/{id}/resume").is_success)
    site.journal().await_call("hold")
    gateway.stop()
    assert site.run("tasks", "show", id).stdout.endswith("Stopped: The gateway was stopped.\n")
    assert site.json("tasks", "run", "--resume", id)["answer"] == "Done."


def test_a_stop_right_after_a_resume_holds(gateway, chat):
    def stop_meanwhile(asked):
        manage(gateway, f"tasks/{id}/stop")
        return call("p_echo", too="late")

    chat.will(ACT, refusal(400, "Not now."), stop_meanwhile)
    id = manage(gateway, "tasks", input="Echo.").json()["id"]
    eventually(lambda: admin(gateway, f"tasks/{id}")["state"] == "stopped")
    eventually(lambda: manage(gateway, f"tasks/{id}/resume").is_success)
    gateway.says(f"{id} was stopped, or is being run elsewhere")
    assert [each["kind"] for each in admin(gateway, f"tasks/{id}")["steps"]] == ["turn", "search", "stop", "stop"]


def test_a_task_that_another_takes_over_is_left_to_it(gateway, chat):
    def overtake(asked):
        id = admin(gateway, "tasks")["tasks"][0]["id"]
        assert gateway.site.json("tasks", "run", "--resume", id)["answer"] == "Second."
        return "First."

    chat.will(ACT, overtake, "Second.")
    id = manage(gateway, "tasks", input="Race.").json()["id"]
    gateway.says(f"{id} was stopped, or is being run elsewhere")
    eventually(lambda: admin(gateway, f"tasks/{id}")["state"] == "done")  # the first may notice before the second ends


def test_without_a_model_a_step_says_what_to_set(site):
    site.manifest({})
    gateway = site.launch(env={"OPENAI_MODEL": None})
    assert "Set OPENAI_MODEL" in Task(gateway, input="Try.").step()["message"]
    assert "Set OPENAI_MODEL" in admin(gateway, "tasks")["lack"]


@pytest.mark.stores("postgres")
def test_its_requests_may_come_to_any_replica(site):
    prepare(site).will(ACT, SHOUT, "Shouted.")
    task = Task(Balancer(site, [each.url for each in launch_replicas(site, "--drain-notice", 0)]), input="Shout.")
    task.request("POST", "/artifacts?relative_path=in", files={"file": ("note.txt", b"hello")})
    [loud] = task.until("call")["artifacts"]
    assert [task.request("GET", f"/artifacts/{loud['artifact_id']}").content for _ in range(2)] == [b"HELLO"] * 2
