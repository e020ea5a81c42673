"""This package decides which tests are eval cases, what each is called, and which of them this job runs.

This module has only the watcher of --lf. A run with --lf needs it even if it has no evals, so it must import little.
"""

from collections.abc import Callable, Generator, Iterable
from pathlib import Path

import pytest

SKIPPED_FILES = pytest.StashKey[list[Path]]()  # the files that --lf didn't import

_ReportWrapper = Generator[None, pytest.CollectReport, pytest.CollectReport]


class LastFailedWatcher:
    """A `LastFailedWatcher` notices the tests that --lf leaves out, so that a baseline doesn't take them for gone.

    -k, -m and --sw report what they drop to `pytest_deselected`. --lf mostly doesn't. It takes tests out of their
    file's collection report, and it answers for a file without a failure before that file is even imported.

    The three hooks here run around and behind those of --lf, in the order in which they are written.
    """

    def __init__(self, config: pytest.Config, on_deselected: Callable[[Iterable[pytest.Item]], None]) -> None:
        self._on_deselected = on_deselected
        self._skipped_files = config.stash.setdefault(SKIPPED_FILES, [])
        self._opened: set[pytest.Collector] = set()
        self._found: dict[pytest.Collector, list[pytest.Item]] = {}

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, tryfirst=True)
    def pytest_see_what_is_left(self, collector: pytest.Collector) -> _ReportWrapper:
        report = yield
        left = set(report.result)
        self._on_deselected([item for item in self._found.pop(collector, ()) if item not in left])
        if isinstance(collector, pytest.File) and collector not in self._opened:
            self._skipped_files.append(collector.path)
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, trylast=True)
    def pytest_see_what_was_found(self, collector: pytest.Collector) -> _ReportWrapper:
        report = yield
        self._found[collector] = [node for node in report.result if isinstance(node, pytest.Item)]
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report")
    def pytest_see_it_opened(self, collector: pytest.Collector) -> None:
        """Note that pytest really collects this node.

        This hook isn't reached for a file that --lf has answered for. That tells such a file from one without tests.
        """
        self._opened.add(collector)
