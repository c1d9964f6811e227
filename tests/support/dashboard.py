"""Moving about the dashboard in a Playwright page."""

from playwright.sync_api import expect

HOSTILE = '<img src=x onerror="window.pwned=1"><script>window.pwned=1</script>'
PHONE = {"width": 360, "height": 740}


def go(page, title):
    page.get_by_role("navigation").get_by_role("link", name=title).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(title)


def rows(page):
    return page.locator("tbody tr")


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
