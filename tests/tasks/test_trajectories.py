"""Trajectories: what a task's model or an outside loop's was sent and said, stored and exported."""

import asyncio
import json

import pytest
from openai.types.chat import ChatCompletion

from tests.support import externals
from tests.support.chat import MODEL_KEY, Chat, call, completion, refusal
from tests.support.episodes import Episode, command
from tests.support.records import bearer, lines_of
from tests.support.sandboxes import BUILTINS
from tests.support.site import KEY, eventually, puppet
from tests.support.trajectories import PNG, PNG_URL, exported, picture_result, requests_in, turns_in
from toolscore import Gateway

HELLO = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
ECHO = {"id": "c1", "type": "function", "function": {"name": "p_echo", "arguments": '{"n": 1}'}}


@pytest.fixture(scope="module")
def chat(shared_site):
    return Chat(shared_site)


@pytest.fixture(scope="module")
def gateway(shared_site, chat):
    externals.bubblewrap()
    small = {"contextTokens": 4000, "tools": 1, "alwaysTools": [], "fallbackModel": "spare"}
    shared_site.manifest({**BUILTINS, "p": puppet()}, tasks={"profiles": {"small": small}}, sandbox={"spares": 0})
    return shared_site.launch()


def put(gateway, run, messages, route="messages", **more):
    return gateway.http.put(f"/api/v1/runs/{run}/{route}", json={"messages": messages, **more}, headers=bearer())


def test_an_evaluation_is_exported_as_the_model_saw_it_and_without_its_checks(gateway, chat):
    site = gateway.site
    task = {"id": "plot", "task": "Plot it.", "setup": ["touch made-by-setup"], "checks": [command("true the-grader")]}
    site.write("tasks.jsonl", json.dumps(task))
    logprobs = {"content": [{"token": "Plot", "logprob": -0.5}, {"token": ".", "logprob": float("-inf")}]}
    status, headers, answer = completion(
        [call("p_verbatim", result=picture_result()), call("p_ecko")],
        message={"content": "Plot.", "reasoning_content": "A plot is wanted."},
        choice={"logprobs": logprobs, "token_ids": [7, 8]},
        prompt_token_ids=list(range(600)),
    )
    chat.will(call("act"), (status, headers, json.dumps(answer)), call("finish", answer="Red."))
    run = "task-" + site.json("tasks", "eval", "tasks.jsonl")["tasks"][0]["task"]
    done = site.run("export", "t*", "--format", "chat")
    planner, actor = lines = [each for each in lines_of(done.stdout) if each["metadata"]["run"] == run]
    assert requests_in(lines) == [each.body for each in chat.asked]
    assert [each["metadata"]["trajectory"]["role"] for each in lines] == ["planner", "actor"]
    assert planner["metadata"].items() >= {"taskId": "plot", "reward": 1}.items()
    assert actor["messages"][5]["content"][1] == {"type": "image_url", "image_url": {"url": PNG_URL}}
    assert not any(each in done.stdout for each in ("the-grader", "made-by-setup", "[image"))
    assert run not in done.stderr

    [atif] = exported(gateway, run, "atif")
    sources = ["system", "user", "agent", "system", "system", "user", "agent", "user", "agent"]
    assert ([each["source"] for each in atif["steps"]], atif["extra"]["reward"]) == (sources, 1)
    step = atif["steps"][6]
    assert (step["message"], step["reasoning_content"]) == ("Plot.", "A plot is wanted.")
    tokens = {"prompt_token_ids": list(range(600)), "completion_token_ids": [7, 8], "logprobs": [-0.5, -9999]}
    assert step["metrics"] == {"prompt_tokens": 90, "completion_tokens": 10, **tokens}
    assert [each["content"] for each in step["observation"]["results"]] == chat.asked[-1].seen
    assert step["extra"]["tool_definitions"] == actor["tools"]
    assert atif["final_metrics"]["total_prompt_tokens"] == 270
    for format in ("chat", "atif"):
        assert "Only runs of tasks' set-ups" in site.run("export", "toolscore-*", "--format", format, status=1).stderr


def test_the_export_equals_the_requests_through_new_tools_a_cut_context_a_fallback_and_a_resume(gateway, chat):
    big = [call("p_big", size=5000 + n) for n in range(3)]
    plot = call("p_verbatim", result=picture_result())
    chat.will(call("discover", query="read a file"), refusal(404, "No such model"), *big, plot, "", "Done.")
    options = ("--profile", "small", "--no-planner")
    stopped = gateway.site.json("tasks", "run", "Echo.", *options, "--max-steps", 5, status=1)
    gateway.site.run("tasks", "run", "--resume", stopped["id"])
    del chat.asked[1]
    lines = exported(gateway, stopped["run"])
    assert requests_in(lines) == [each.body for each in chat.asked]
    assert [each["model"] for each in turns_in(lines)][:3] == ["main", "spare", "main"]
    assert lines[0]["tools"] != lines[1]["tools"]
    assert ("characters left out" in str(lines[-1]), PNG in str(lines[-1])) == (True, True)
    steps = exported(gateway, stopped["run"], "atif")[0]["steps"]
    own = [each for each in steps if each["source"] == "agent" and not each.get("is_copied_context")]
    assert [len(each.get("observation", {}).get("results", ())) for each in own] == [1, 1, 1, 1, 1, 0, 0]
    assert {"context_management": {"type": "pruning", "boundary": "replace"}} in [each.get("extra") for each in steps]


def test_a_loop_hands_in_its_sdks_objects_and_a_wrong_message_leaves_the_episode_open(gateway):
    answer = completion(ECHO, model="mine", message={"reasoning_content": "Echo."})[2]
    answer["choices"][0]["logprobs"] = {"content": [{"token": "a", "logprob": -1.0, "top_logprobs": []}]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "1"}
    done = ChatCompletion.model_validate(completion("Done.", model="mine")[2]).choices[0].message

    async def attempt():
        task = {"id": "echo", "task": "Echo.", "allow": ["p_echo"], "checks": [command("true")]}
        async with Gateway.connect(gateway.url, KEY) as client, client.episode(task) as episode:
            with pytest.raises(ValueError, match=r'messages\[1\] is not valid: it answers the call "c1"'):
                await episode.finish(messages=[HELLO[0], result])
            with pytest.raises(ValueError, match="type object"):
                await episode.finish(messages=[object()])
            assert not (await episode.call("p_echo", {"n": 1})).get("isError")
            messages = [HELLO[0], ChatCompletion.model_validate(answer), result, done]
            assert (await episode.finish("Done.", messages)).reward == 1
            return episode.run

    [line] = exported(gateway, asyncio.run(attempt()))
    reply = {"role": "assistant", "tool_calls": [ECHO], "reasoning_content": "Echo."}
    assert line["messages"] == [HELLO[0], reply, result, {"role": "assistant", "content": "Done."}]
    assert [each["function"]["name"] for each in line["tools"]] == ["p_echo"]
    first, second = turns_in([line])
    assert (first["model"], first["usage"]["total_tokens"], second) == ("mine", 100, {"message": 3})
    assert first["logprobs"] == answer["choices"][0]["logprobs"]
    assert (line["metadata"]["taskId"], line["metadata"]["trajectory"]["warnings"]) == ("echo", [])


def test_messages_are_kept_when_the_checks_cannot_run_and_the_tools_default_to_the_episodes(gateway):
    episode = Episode(gateway, {"allow": ["p_echo", "p_big"], "checks": [command("true")]})
    episode.text("p_echo")
    settings = json.loads((manifest := gateway.site.folder / "mcp_servers.json").read_text())
    try:
        gateway.site.write(manifest.name, {**settings, "agents": {"default": {"deny": ["shell_*"]}}})
        eventually(lambda: "shell_run" not in gateway.http.get("/api/v1/tools", headers=bearer()).text.split('"'))
        assert episode.try_to_finish(messages=HELLO).status_code == 503
    finally:
        gateway.site.write(manifest.name, settings)
        eventually(lambda: "shell_run" in gateway.http.get("/api/v1/tools", headers=bearer()).text.split('"'))
    [line] = exported(gateway, episode.run)
    assert (line["messages"], {each["function"]["name"] for each in line["tools"]}) == (HELLO, {"p_echo", "p_big"})
    assert episode.finish()["reward"] == 1
    assert exported(gateway, episode.run)[0]["messages"] == HELLO


ANTHROPIC = [
    {"role": "user", "content": "Plot."},
    {
        "role": "assistant",
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 2},
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
            {"type": "tool_use", "id": "c1", "name": "p_echo", "input": {"n": 1}},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "c1",
                "content": [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}],
            }
        ],
    },
    {"role": "assistant", "content": "Red."},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "Plot."}]},
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "function_call", "call_id": "c1", **ECHO["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_image", "image_url": PNG_URL}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Red."}]},
]
TRANSFORMERS = [
    {"role": "user", "content": "Plot."},
    {"role": "assistant", "reasoning": "Hm.", "tool_calls": [{"function": {"name": "p_echo", "arguments": {"n": 1}}}]},
    {"role": "tool", "name": "p_echo", "content": [{"type": "image_url", "image_url": {"url": PNG_URL}}]},
    {"role": "assistant", "content": "Red.", "logprobs": [-0.1], "token_ids": [3]},
]


@pytest.mark.parametrize(
    ("messages", "schema_key"), [(ANTHROPIC, "input_schema"), (RESPONSES, "parameters"), (TRANSFORMERS, "inputSchema")]
)
def test_other_formats_are_converted(gateway, messages, schema_key):
    assert put(gateway, "other", messages, tools=[{"name": "p_echo", schema_key: {"type": "object"}}]).json()["stored"]
    [line], [atif] = exported(gateway, "other"), exported(gateway, "other", "atif")
    assert [each["role"] for each in line["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert line["tools"][0]["function"] == {"name": "p_echo", "description": "", "parameters": {"type": "object"}}
    asked, plotted, answered = atif["steps"]
    assert (asked["message"], plotted["reasoning_content"], answered["message"]) == ("Plot.", "Hm.", "Red.")
    assert plotted["tool_calls"][0]["arguments"] == {"n": 1}
    picture = {"type": "image", "source": {"media_type": "image/png", "path": PNG_URL}}
    assert plotted["observation"]["results"][0]["content"] == [picture]
    assert plotted.get("metrics", {}).get("prompt_tokens") == (9 if messages is ANTHROPIC else None)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({}, "it has no `role`"),
        ({"role": "robot", "content": "x"}, 'its role is "robot"'),
        ({"role": "user"}, "it has no `content`"),
        ({"role": "user", "content": 5}, "must be text, or a list of parts"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "`image_url.url`"),
        ({"role": "assistant", "tool_calls": [{"name": "x"}]}, "needs a `function` with a `name`"),
        ({"role": "assistant", "token_ids": ["a"]}, "`token_ids` has the wrong type"),
        ({"role": "assistant", "content": [{"type": "tool_use", "id": "c"}]}, "`name` is missing"),
        ({"role": "model", "parts": []}, "Gemini's format"),
        ({"type": "human", "content": "x"}, "convert_to_openai_messages"),
        ({"type": "web_search_call"}, 'an item of type "web_search_call"'),
        ({"choices": [{}, {}]}, "exactly one choice"),
    ],
)
def test_a_message_that_is_not_valid_is_refused_with_its_place_and_the_reason(gateway, message, reason):
    answer = put(gateway, "refused", [HELLO[0], message])
    assert answer.status_code == 400
    assert answer.json()["detail"].startswith("messages[1] is not valid")
    assert reason in answer.json()["detail"]


def test_a_run_without_messages_is_exported_from_its_calls_with_pictures_and_warnings(gateway):
    client = gateway.connect(route="/mcp?run=bare-1")
    client.call("p_verbatim", result=picture_result())
    client.call("p_verbatim", result=picture_result("PHN2Zy8+", "image/svg+xml"))
    client.call("p_verbatim", result='{"isError": true, "content": []}')
    gateway.http.put("/api/v1/runs/bare-2", json={"reward": 0}, headers=bearer())
    done = gateway.site.run("export", "bare-*", "--format", "chat")
    assert lines_of(done.stdout)[0]["messages"][2]["content"][1]["image_url"]["url"] == PNG_URL
    assert 'The run "bare-1", and 1 other likewise: It has no prompt.' in done.stderr
    assert 'The run "bare-1": It has no reward.' in done.stderr
    with_calls, empty = exported(gateway, "bare-*", "atif")
    png, svg, _ = (each["observation"]["results"][0] for each in with_calls["steps"])
    assert (png["content"][1]["source"]["path"], "PHN2Zy8+" in str(svg["extra"])) == (PNG_URL, True)
    assert (len(empty["steps"]), "[image" in done.stdout + str(with_calls)) == (1, False)


def test_a_secret_is_masked_and_so_are_the_tokens_that_spell_it(gateway):
    tokens = {"token_ids": [1], "prompt_token_ids": [2], "logprobs": {"content": [{"token": "sk", "logprob": 0}]}}
    replies = [{"role": "assistant", "content": said, **tokens} for said in ("Hi.", MODEL_KEY, "Bye.")]
    put(gateway, "secret", [HELLO[0], *replies])
    [line] = exported(gateway, "secret")
    assert line["messages"][2] == {"role": "assistant", "content": "[secret]"}
    withheld = [each.get("withheld") for each in turns_in([line])]
    assert withheld == [None, ["logprobs", "token_ids"], ["prompt_token_ids"]]
    assert "spelled a secret" in line["metadata"]["trajectory"]["warnings"][0]


@pytest.mark.stores
def test_turns_take_room_once_and_go_by_the_records_limits(site):
    def stored_size():
        return site.sql("SELECT coalesce(sum(size), 0) FROM trajectories")

    def labels():
        with site.database() as connection:
            return list(connection.exec_driver_sql("SELECT DISTINCT run FROM trajectory_parts").scalars())

    site.manifest({}, records={"maxSizeMb": 1}, tasks={"apiKey": "assistant"})  # a secret that is also a role
    gateway = site.launch()
    messages = []
    for number in range(1, 41):
        messages += [{"role": "user", "content": f"{number:04}" * 1000}, {"role": "assistant", "content": str(number)}]
        reply = {**messages[-1], "prompt_token_ids": list(range(number * 500))}
        if number != 7:
            assert put(gateway, "long", [*messages[:-1], reply], f"turns/{number}", tools=[]).is_success
    assert stored_size() < 400_000  # the requests had over 5 MB
    [line] = exported(gateway, "long")
    assert (line["messages"], turns_in([line])[-1]["prompt_token_ids"]) == (messages, list(range(20_000)))
    assert "It lacks 1 turn of its model." in line["metadata"]["trajectory"]["warnings"]
    assert put(gateway, "long", HELLO[:1], "turns/41").status_code == 400

    put(gateway, "newer", [{"role": "user", "content": "x" * 900_000}])
    eventually(lambda: labels() == ["newer"])
    put(gateway, "newer", HELLO)
    assert stored_size() < 1000
    gateway.stop()
    site.manifest({}, records={"maxAgeDays": 1e-9, "payloads": False})
    answer = put(site.launch(), "private", HELLO).json()
    assert (answer["stored"], '"payloads": false' in answer["notes"][0]) == (False, True)
    eventually(lambda: (labels(), stored_size()) == ([], 0))
