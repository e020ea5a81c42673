"""In the controller: follows pytest's reports and the workers' deaths while a job runs."""

from collections.abc import Mapping
from typing import Any

import pytest

from potato_xdist.plugin.job import Job
from potato_xdist.plugin.link import ControllerLink
from potato_xdist.text import utf8


class Watcher:
    def __init__(self, config: pytest.Config, job: Job, links: Mapping[str, ControllerLink]) -> None:
        self.failures: list[tuple[str, str | None]] = []  # node id and phase
        self.seconds: dict[str, float] = {}  # of each test's call, by node id
        self.interruption = ""
        self._maxfail = config.getoption("maxfail")
        self._job = job
        self._links = links

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.outcome == "failed" and not hasattr(report, "wasxfail"):  # just what pytest counts
            self.failures.append((report.nodeid, report.when))
            if len(self.failures) == self._maxfail:
                self._stop_workers(f"stopping after {self._maxfail} failures")
        if report.when == "call":
            self.seconds[report.nodeid] = report.duration
        elif report.when == "teardown" and (node := getattr(report, "node", None)):
            self._job.writers.add(node.gateway.id)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interruption = str(excinfo.value) or "interrupted"
        self._stop_workers(self.interruption)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._job.worker_died(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._job.blame(crashitem)

    def _stop_workers(self, reason: str) -> None:
        """xdist would let each of them finish its queue, which for cases that overlap is all of its work."""
        for link in self._links.values():
            link.push("stop", utf8(reason))
