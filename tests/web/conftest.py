import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import externals
from tests.support.wire import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        options = {"executable_path": externals.chromium(), "args": ["--disable-background-networking"]}
        with playwright.chromium.launch(**options) as browser:
            yield browser
