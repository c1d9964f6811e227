"""What `search_documents` and `files_search` say about what they did not find or could not read."""

import pytest

from tests.support import externals, web
from tests.support.sandboxes import Agent
from tests.support.site import eventually

BINARY = bytes(range(256)) * 4


def searcher(site, env=None):
    site.manifest({"search": {"builtin": "search", "options": {"folders": ["docs"]}}})
    agent = Agent(site.launch(env=env))

    def search(query):
        answer = agent.mcp.value("search_documents", query=query)
        return "still" not in answer.get("note", "").lower() and answer

    return lambda query: eventually(lambda: search(query))


@pytest.mark.parametrize("has_model", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_search_warns_when_nothing_fits(site, has_model):
    site.write("docs/style.md", "Use type hints in new modules.")
    site.write("docs/brand.md", "The logo colour is teal.")
    search = searcher(site, {"TOOLSCORE_MODEL_DIR": externals.model()} if has_model else None)
    assert "fits" not in search("logo colour").get("note", "")
    assert "No passage fits the query well" in search("what is my blood type")["note"]
    assert search("volcanic eruptions")["results"] == []


@pytest.mark.slow
def test_skipped_files_are_named_with_their_causes(site):
    files = {
        "a/old.pages": BINARY,
        "big.log": "a line\n" * 700_000,
        "blank.html": "<script>draw()</script>",
        "broken.docx": "not a zip",
        "empty.txt": "",
        ".hidden.txt": "quarterly figures",
        **{f"photos/{number:02}.bin": BINARY for number in range(9)},
    }
    for name, content in files.items():
        site.write(f"docs/{name}", content)
    search = searcher(site)
    note = search("quarterly figures")["note"]
    assert "Not searched: broken.docx (unreadable: " in note
    assert "a/old.pages (unsupported), big.log (too large: over 4.0 MB), blank.html (no text), photos/00.bin" in note
    assert note.endswith(
        "photos/05.bin (binary), and 3 more files (binary: 3). "
        "Hidden files, and those that git ignores, are not searched."
    )
    site.write("docs/big.log", "quarterly figures")
    answer = search("quarterly figures")
    assert (answer["results"][0]["passage"], "big.log" in answer["note"]) == ("quarterly figures", False)


@pytest.mark.slow
def test_a_pdfs_pages_without_text_are_named_and_the_rest_is_searched(site):
    site.write("docs/report.pdf", web.pdf("Glaciers retreat", ""))
    answer = searcher(site)("glaciers")
    assert answer["results"][0]["page"] == 1
    assert "report.pdf (no text: only page 2; the rest was searched)" in answer["note"]


@pytest.mark.slow
def test_files_search_names_only_what_it_skipped_under_the_path(site, backend):
    agent = Agent(backend.launch(site))
    for name in ("here/a.bin", "there/b.bin"):
        agent.put(name, BINARY)
    said = agent.text("files_search", query="anything", path="here")
    assert said.startswith("Nothing matches.")
    assert said.endswith("[Not searched: here/a.bin (binary).]")


@pytest.mark.slow
def test_documents_is_offered_only_once_there_is_a_folder(site):
    site.manifest({"search": {"builtin": "search", "tools": {"documents": {"timeout": 60}}}})
    gateway = site.launch()
    client = gateway.connect()

    def names():
        return {each["name"] for each in client.request("tools/list")["tools"]}

    assert names() == {"search_web", "search_fetch"}
    assert '"folders"' in site.run("call", "search_documents", "query=tea", status=1).stderr
    site.write("docs/menu.txt", "tea")
    site.manifest({"search": {"builtin": "search", "options": {"folders": ["docs"]}}})
    eventually(lambda: "search_documents" in names())
    assert client.value("search_documents", query="tea")["results"][0]["passage"] == "tea"
