"""Choosing the embedding model with `options.model`."""

import json
import os
import shutil
import signal

import pytest

from tests.support import externals, web
from tests.support.sandboxes import Agent
from tests.support.site import eventually

pytestmark = pytest.mark.slow

MULTILINGUAL, E5 = externals.MULTILINGUAL_MODEL, externals.E5_MODEL
DOCUMENTS = {
    "urlaub.md": "Alle Mitarbeiter haben Anspruch auf 30 Tage bezahlten Urlaub pro Jahr.",
    "parking.md": "Visitors get two days of free parking.",
    "hasla.md": "Hasło musi mieć co najmniej dwanaście znaków.",
}
FACTS = ["The user's dog is called Biscuit.", "The logo colour is teal.", "Deploys need two approvals."]


def servers(model, *names):
    return {name: {"builtin": name, "options": {"model": str(model)} if model else {}} for name in names}


def settled(agent, tool, query):
    """The answer once the model has loaded, and has seen every text."""
    return eventually(lambda: "alone" not in (said := agent.mcp.value(tool, query=query)).get("note", "") and said)


def model_with(site, files):
    """A copy of the default model, with more files in its folder."""
    shutil.copytree(externals.model(), site.folder / "model")
    for name, content in files.items():
        site.write(f"model/{name}", content if isinstance(content, str) else json.dumps(content))
    return "./model"


def test_a_multilingual_model_finds_across_languages(site):
    folder = externals.named_model(MULTILINGUAL)
    for name, text in DOCUMENTS.items():
        site.write(f"docs/{name}", text)
    site.manifest({"search": {"builtin": "search", "options": {"model": MULTILINGUAL, "folders": ["docs"]}}})
    agent = Agent(site.launch(env={"XDG_CACHE_HOME": folder.parents[2]}))
    for query, name in (("how many vacation days do I get", "urlaub.md"), ("密码要多长", "hasla.md")):
        answer = settled(agent, "search_documents", query)
        assert (answer["results"][0]["path"], "note" in answer) == (str(site.folder / "docs" / name), False)


def test_a_workspace_sees_the_model_of_files(site, backend):
    if backend.name == "kubernetes":
        pytest.skip("A pod sees only the models in its image.")
    model = model_with(site, {"sentence_bert_config.json": {"max_seq_length": 64}})
    site.manifest(servers(model, "files"), sandbox={"backend": backend.name})
    agent = Agent(site.launch())
    agent.put("pets.txt", FACTS[0].encode())
    said = eventually(lambda: "alone" not in (text := agent.text("files_search", query="puppy")) and text)
    assert said.startswith("pets.txt, line 1")


def test_a_model_whose_cosines_are_all_high_still_tells_what_fits(site):
    site.manifest(servers(externals.named_model(E5), "memory"))
    agent = Agent(site.launch())
    settled(agent, "memory_query", "is it loaded")
    assert [agent.mcp.value("memory_add", text=each).get("similar") for each in FACTS] == [None] * 3
    good, poor = (settled(agent, "memory_query", each) for each in ("name of my pet", "volcanic eruptions"))
    assert (good["results"][0]["text"], "note" in good) == (FACTS[0], False)
    assert not poor["results"] or "No memory fits" in poor["note"]


@pytest.mark.parametrize(
    "files",
    [
        {"1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}},
        {"README.md": "await extractor(texts, { pooling: 'cls', normalize: true })"},
        {"config_sentence_transformers.json": {"prompts": {"query": "Question: "}}},
        {"README.md": 'Each text should start with "query: " or "passage: ".'},
    ],
)
def test_the_models_own_files_decide_its_pooling_and_prefixes(site, files):
    site.manifest(servers(model_with(site, files), "memory"))
    agent = Agent(site.launch())
    agent.mcp.value("memory_add", text=FACTS[0])
    assert settled(agent, "memory_query", "name of my pet")["results"][0]["text"] == FACTS[0]
    # A copy of the default model that is used in the default way would store no id.
    assert len(site.sql("SELECT model FROM memories", "memory.db")) == 16


@pytest.mark.stores
def test_changing_the_model_embeds_again_and_a_kill_loses_nothing(site):
    site.manifest(servers(None, "memory"))
    gateway = site.launch(env={"TOOLSCORE_MODEL_DIR": externals.model()})
    agent = Agent(gateway)
    for text in (*FACTS, *(f"Parcel {number} has left the depot." for number in range(90))):
        agent.mcp.value("memory_add", text=text)
    before = agent.mcp.value("memory_get", limit=100)
    first_scores = settled(agent, "memory_query", "name of my pet")

    def embedded_again():
        return site.sql("SELECT count(*) FROM memories WHERE model IS NOT NULL", "memory.db")

    site.manifest(servers(externals.named_model(E5), "memory"))
    eventually(lambda: agent.call("memory_query", query="name of my pet") and embedded_again())
    os.kill(gateway.status("memory")["pids"][0], signal.SIGKILL)
    eventually(lambda: not agent.call("memory_get").get("isError"))
    assert settled(agent, "memory_query", "name of my pet")["results"][0]["text"] == FACTS[0]
    assert (embedded_again(), agent.mcp.value("memory_get", limit=100)) == (93, before)

    # Both models give 384 numbers, so only their ids keep the vectors apart.
    site.manifest(servers(None, "memory"))
    eventually(lambda: agent.call("memory_query", query="name of my pet") and not embedded_again())
    assert settled(agent, "memory_query", "name of my pet") == first_scores


def test_the_registry_takes_a_model_and_follows_a_change(site):
    site.manifest({**servers("nobody/nothing", "registry"), **servers(None, "memory")})
    agent = Agent(site.launch())
    assert "nobody/nothing is not installed" in agent.mcp.value("registry_search", query="forget")["note"]
    site.manifest({**servers(externals.named_model(E5), "registry"), **servers(None, "memory")})
    assert settled(agent, "registry_search", "erase a recollection")["tools"][0]["name"] == "memory_delete"


def test_a_wrong_name_or_folder_is_an_error_that_names_it(site):
    site.manifest(servers("./absent", "memory"))
    assert "There is no folder" in site.run("launch", status=2).stderr
    site.manifest(servers("nobody/nothing", "memory"))
    hub = {"HF_ENDPOINT": web.serve(site, {}).url}
    said = site.run("setup", "--sandbox=none", "--yes", status=1, env=hub).stderr
    assert "nobody/nothing could not be downloaded" in said
    agent = Agent(site.launch())
    assert "stored, but queries will fail" in agent.mcp.value("memory_add", text="tea")["note"]
    assert "nobody/nothing is not installed" in agent.failure("memory_query", query="tea")
    assert agent.mcp.value("memory_get", contains="tea")["total"] == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.json": "{}"}, "it has none of onnx/"),
        ({"model.safetensors": ""}, "it has no tokenizer.json"),
        ({"model.safetensors": "", "tokenizer.json": "", "config.json": '{"model_type": "t5"}'}, "optimum-cli export"),
        ({"model.onnx": "", "tokenizer.json": "", "modules.json": "["}, "modules.json is not valid JSON"),
    ],
)
def test_setup_says_why_a_folder_is_no_usable_model(site, files, cause):
    for name, content in files.items():
        site.write(f"model/{name}", content)
    site.manifest(servers("model", "memory"))
    assert cause in site.run("setup", "--sandbox=none", "--yes", status=1).stderr
