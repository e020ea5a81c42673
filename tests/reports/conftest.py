import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def browse():
    """Opens a report in Chromium, and fails on any console message, error, dialog or request."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on PATH")

    @contextmanager
    def page_at(path):
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
            events = []
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            yield page
            assert events == [path.as_uri()]

    return page_at
