"""The dashboard's pages for a workspace, in real Chromium."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import externals
from tests.support.sandboxes import Agent, Backend

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(shared_site):
    externals.bubblewrap()
    return Backend({"backend": "bubblewrap", "spares": 0}, {}).launch(shared_site)


@pytest.fixture
def agent(gateway):
    return Agent(gateway)


def open_workspace(page, agent):
    page.get_by_role("navigation").get_by_role("link", name="Workspaces").click()
    follow(page, agent.workspace)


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
