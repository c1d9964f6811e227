"""The dashboard's pages for a workspace, in real Chromium."""

import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import externals
from tests.support.previews import serve_in
from tests.support.sandboxes import Agent, Backend

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(shared_site):
    externals.bubblewrap()
    project = shared_site.write("own/notes.txt", "one\n").parent
    return Backend({"backend": "bubblewrap", "spares": 0}, {}).launch(shared_site, "--workspace-dir", project)


@pytest.fixture
def agent(gateway):
    return Agent(gateway)


def open_workspace(page, agent):
    page.get_by_role("navigation").get_by_role("link", name="Workspaces").click()
    follow(page, agent.workspace)


def open_history(page, agent):
    open_workspace(page, agent)
    page.get_by_role("navigation", name="This workspace").get_by_role("link", name="History").click()
    expect(page.get_by_role("button", name="Keep the present files")).to_be_visible()


def item(page, text):
    return page.locator(".timeline > li").filter(has_text=text)


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def result_of_restore(page):
    return page.get_by_role("region", name="The result of the restore")


def follow(page, name):
    page.get_by_role("table").get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def test_names_that_are_not_utf8_or_have_a_newline_are_listed_and_opened(page, agent):
    agent.rest("PUT", "/files/caf%E9%F0%9F%92%A9/two%0Alines%C3%A9%80", b"inside")
    open_workspace(page, agent)
    follow(page, "caf\\xE9💩")
    follow(page, "two\\nlinesé\\x80")
    page.reload()
    expect(page.locator("pre")).to_have_text("inside")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == b"inside"


def test_a_large_folder_is_paged_and_filtered_and_shows_new_files(page, agent):
    agent.sh("touch $(seq -f file%g 1200)")
    open_workspace(page, agent)
    expect(page.get_by_role("status")).to_have_text("1 to 100 of 1,200 items")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("file101")
    page.get_by_role("searchbox").fill("FILE120")
    expect(page.get_by_role("table").get_by_role("link")).to_have_text(["file120", "file1200"])
    agent.put("file120-new", b"")
    expect(page.get_by_role("status")).to_have_text("3 items")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_tall_picture_is_zoomed(page, agent):
    Image.new("RGB", (800, 8000), "teal").save(picture := io.BytesIO(), "png")
    agent.put("tall.png", picture.getvalue())
    open_workspace(page, agent)
    follow(page, "tall.png")
    shown = page.get_by_alt_text("tall.png")
    assert shown.bounding_box()["height"] < 500
    page.get_by_role("button", name="Zoom in").click()
    expect(shown).to_have_js_property("width", 800)
    page.get_by_role("button", name="Zoom out").click()
    assert shown.bounding_box()["height"] < 500


def test_the_history_shows_diffs_restores_a_path_or_everything_and_undoes_that(page, agent):
    agent.sh("mkdir src; echo one > src/a; echo '<b>' > $(printf 'caf\\351')")
    open_history(page, agent)
    agent.sh("rm -r src; echo two >> caf*")
    wrecked, made = item(page, "rm -r src"), item(page, "mkdir src")
    expect(wrecked.get_by_role("heading")).to_have_text("After shell_run rm -r src; echo two >> caf*")
    expect(wrecked.locator(".paths .name")).to_have_text(["caf\\xe9", "src/ 1 file"])
    wrecked.get_by_text("Diff").click()
    expect(wrecked.locator("pre")).to_contain_text(" <b>\n+two\n--- a/src/a")

    press(wrecked.get_by_role("listitem").filter(has_text="caf"), "Restore to before this")
    expect(result_of_restore(page)).to_contain_text("modified caf\\xe9")
    assert agent.sh("cat *") == "<b>"
    press(made, "Restore to this point")
    expect(result_of_restore(page)).to_contain_text(re.compile(r"added src/.*covers files only", re.DOTALL))
    assert agent.get("src/a") == b"one\n"
    press(page, "Undo this restore")
    expect(result_of_restore(page)).to_contain_text("deleted src/")
    expect(item(page, "After a restore")).to_have_count(3)
    expect(wrecked.locator("pre")).to_be_visible()  # what was open stays open

    press(made, "Compare with the present")
    expect(made.locator("pre")).to_contain_text("-one")
    press(made, "Restore one path…")
    page.get_by_label("Path").fill("src/a")
    page.keyboard.press("Enter")
    expect(result_of_restore(page)).to_contain_text("added src/")
    press(made, "Restore to before this change")
    expect(result_of_restore(page)).to_contain_text("deleted caf")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_checkpoint_is_kept_forked_and_deleted(page, agent):
    agent.put("a", b"kept")
    open_history(page, agent)
    page.get_by_label("Label").fill("tests pass")
    press(page, "Keep the present files")
    kept = item(page, "tests pass")
    press(kept, "Fork…")
    agent.put("a", b"later")
    page.get_by_label("Name of the fork").fill(agent.workspace)
    press(kept, "Create the fork")
    expect(kept.get_by_role("alert")).to_contain_text("already is a workspace")
    page.get_by_label("Name of the fork").fill("second-try")
    press(kept, "Create the fork")
    kept.get_by_role("link", name="second-try").click()
    follow(page, "a")
    expect(page.locator("pre")).to_have_text("kept")
    open_history(page, agent)
    page.once("dialog", lambda dialog: dialog.accept())
    press(kept, "Delete")
    expect(kept).to_have_count(0)


def test_a_call_in_a_run_shows_its_changes_and_restoring_before_it_spares_the_persons_edits(page, gateway):
    project, client = gateway.site.folder / "own", gateway.connect(route="/mcp?run=tidy")
    client.text("files_read", path="notes.txt")
    client.text("shell_run", command="true")
    page.goto(f"{gateway.url}/#/runs/default/tidy")
    client.text("files_delete", path="notes.txt")
    (project / "mine.txt").write_text("the person's")
    deletion = item(page, "files_delete")
    expect(deletion.locator(".paths")).to_contain_text("deletednotes.txt")
    expect(item(page, "shell_run")).to_contain_text("No change to the files")
    expect(item(page, "files_read").get_by_role("button")).to_have_count(0)
    press(deletion, "Restore to before this call")
    expect(result_of_restore(page)).to_contain_text("outside any call: mine.txt.")
    assert sorted(each.name for each in project.glob("*.txt")) == ["mine.txt", "notes.txt"]
    press(page, "Restore with force")
    expect(result_of_restore(page)).to_contain_text("deleted mine.txt")
    press(page, "Undo this restore")
    expect(result_of_restore(page)).to_contain_text("added mine.txt")
    assert (project / "mine.txt").read_text() == "the person's"


def test_a_run_whose_workspace_was_removed_offers_no_restore(page, gateway):
    gateway.connect(route="/mcp?run=gone&workspace=gone").text("files_write", path="a", content="")
    Agent(gateway, "gone").rest("DELETE")
    page.goto(f"{gateway.url}/#/runs/default/gone")
    expect(item(page, "files_write")).to_contain_text("The checkpoint from before this call has been deleted.")


def test_a_preview_link_opens_in_a_tab_that_cannot_reach_the_dashboard(page, agent):
    serve_in(agent)
    open_workspace(page, agent)
    page.get_by_label("Port to preview").fill("8000")
    press(page, "Make a preview link")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=".localhost").click()
    expect(opened.value.locator("body")).to_contain_text('"Host": "localhost:8000"')
    assert opened.value.evaluate("window.opener") is None
