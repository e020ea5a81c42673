"""Notices the tests that --lf leaves out, so that a baseline doesn't take them for gone.

-k, -m and --sw report what they drop to `pytest_deselected`. --lf mostly doesn't: it takes tests out of their file's
collection report, and it answers for a file without a failure before that file is even imported.
"""

from collections.abc import Callable, Generator, Iterable
from pathlib import Path

import pytest

SKIPPED_FILES = pytest.StashKey[list[Path]]()

_Wrapper = Generator[None, pytest.CollectReport, pytest.CollectReport]


class LastFailedWatcher:
    """Its three hooks run around and behind those of --lf, in the order in which they stand here."""

    def __init__(self, config: pytest.Config, on_deselected: Callable[[Iterable[pytest.Item]], None]) -> None:
        self._on_deselected = on_deselected
        self._skipped_files = config.stash.setdefault(SKIPPED_FILES, [])
        self._opened: set[pytest.Collector] = set()
        self._found: dict[pytest.Collector, list[pytest.Item]] = {}

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, tryfirst=True)
    def pytest_see_what_is_left(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        left = set(report.result)
        self._on_deselected([item for item in self._found.pop(collector, ()) if item not in left])
        if isinstance(collector, pytest.File) and collector not in self._opened:
            self._skipped_files.append(collector.path)
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, trylast=True)
    def pytest_see_what_was_found(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        self._found[collector] = [node for node in report.result if isinstance(node, pytest.Item)]
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report")
    def pytest_see_it_opened(self, collector: pytest.Collector) -> None:
        """This isn't reached for a file that --lf has answered for, which tells that from a file without tests."""
        self._opened.add(collector)
