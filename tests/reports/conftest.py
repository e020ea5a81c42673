import shutil
from contextlib import contextmanager

import pytest

WIDTHS = {"desktop": 1280, "phone": 390}
EVENTS = ("console", "pageerror", "dialog", "request")


@pytest.fixture(scope="module")  # not the session: Playwright's event loop would break other modules' asyncio.run
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic", "--disable-gpu"])


@pytest.fixture(params=WIDTHS)
def width(request):
    return WIDTHS[request.param]


@pytest.fixture(scope="module")
def idle_tabs():
    """To open a tab costs more than most tests do."""
    return []


@pytest.fixture
def browse(chromium, idle_tabs):
    """Opens a report, and fails on any console message, error, dialog or request, or if it is wider than the window."""

    @contextmanager
    def page_at(path, width=WIDTHS["desktop"], address=""):
        page = idle_tabs.pop() if idle_tabs else chromium.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        events = []

        def note(event):
            events.append(getattr(event, "url", event))

        for kind in EVENTS:
            page.on(kind, note)
        page.goto(path.as_uri() + address)
        yield page
        assert set(events) == {path.as_uri()}
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for kind in EVENTS:
            page.remove_listener(kind, note)
        page.goto("about:blank")
        idle_tabs.append(page)

    return page_at
