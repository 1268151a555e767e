import re
import shutil
from itertools import combinations

import pytest


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        # The second flag sends a made-up site to loopback, as DNS rebinding would, and resolves no other.
        rules = "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = driver.chromium.launch(
            executable_path=path,
            args=["--disable-gpu", "--disable-background-networking", f"--host-resolver-rules={rules}"],
        )
        yield chromium
        chromium.close()


@pytest.fixture
def tab(browser):
    context = browser.new_context(viewport={"width": 1240, "height": 900})
    context.set_default_timeout(90_000)
    yield context.new_page()
    context.close()


@pytest.fixture
def visit(tab):
    """Opens a page. The test fails if it logs an error, opens a dialog or asks for anything elsewhere."""
    trouble = []

    def go(url):
        own = (url, "data:", "blob:")
        tab.on("console", lambda said: said.type in ("error", "warning") and trouble.append(said.text))
        tab.on("pageerror", lambda error: trouble.append(str(error)))
        tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        tab.goto(url)
        return tab

    yield go
    assert trouble == []


@pytest.fixture
def open_report(visit):
    def drawn(folder):
        page = visit((folder / "report.html").as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    return drawn


@pytest.fixture
def on_a_phone(tab):
    """Narrows the tab. The function that it gives checks the page, and returns the names on its maps."""
    tab.set_viewport_size({"width": 390, "height": 800})

    def check():
        boxes = tab.locator(".textpoint text:not([style*='255, 255']), #network text").evaluate_all(
            """all => all.filter(one => one.checkVisibility({visibilityProperty: true}))
                .map(one => ({name: one.textContent, ...one.getBoundingClientRect().toJSON()}))"""
        )
        for one, other in combinations(boxes, 2):
            shared = [
                min(one[end], other[end]) - max(one[start], other[start])
                for start, end in (("left", "right"), ("top", "bottom"))
            ]
            assert shared[0] < 0.5 or shared[1] < 4.5, (one, other)  # a box is taller than its letters
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        assert tab.locator("figure:visible").count() == tab.locator(".plot-container:visible").count() > 0
        assert not re.search(r"\b(nan|NaN|None(?![ .])|undefined|null)\b|\de\+0|-400", tab.inner_text("main"))
        return [one["name"] for one in boxes]

    return check
