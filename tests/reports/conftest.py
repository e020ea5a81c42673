import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = {"desktop": 1280, "phone": 390}


@pytest.fixture(scope="module")  # not the session: Playwright's event loop would break other modules' asyncio.run
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(params=WIDTHS)
def width(request):
    return WIDTHS[request.param]


@pytest.fixture
def browse(chromium):
    """Opens a report, and fails on any console message, error, dialog or request, or if it is wider than the window."""

    @contextmanager
    def page_at(path, width=WIDTHS["desktop"], address=""):
        with chromium.new_page(viewport={"width": width, "height": 800}) as page:
            events = []
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri() + address)
            yield page
            assert set(events) == {path.as_uri()}
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    return page_at
