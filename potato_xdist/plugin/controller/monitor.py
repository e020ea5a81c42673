"""In the controller: follows pytest's reports and the workers' deaths while a job runs."""

from traceback import walk_tb
from typing import Any

import pytest

from potato_xdist.plugin.controller.job import Job


class Monitor:
    def __init__(self, session: pytest.Session, job: Job) -> None:
        self.failures: list[tuple[str, str | None]] = []  # node id and phase
        self.seconds: dict[str, float] = {}  # of each test's call, by node id
        self.interruption = ""
        self._session = session
        self._explained = 0  # the most that pytest's count of failures can be, by the reports so far
        self._has_other_failures = False
        self._job = job

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_failure = report.outcome == "failed" and not hasattr(report, "wasxfail")  # just what pytest counts
        self._has_other_failures |= self._session.testsfailed > self._explained
        self._explained = self._session.testsfailed + is_failure  # a retry plugin may have lowered the count
        if str(report.outcome) == "rerun":  # this attempt's subtests have already been reported as failed
            self.failures = [failure for failure in self.failures if failure[0] != report.nodeid]
        elif is_failure:
            self.failures.append((report.nodeid, report.when))
        if report.when == "call":
            self.seconds[report.nodeid] = report.duration + getattr(report, "potato_saved_seconds", 0.0)
        elif report.when == "teardown" and (node := getattr(report, "node", None)):
            self._job.writers.add(node.gateway.id)

    def explains_all_failures(self) -> bool:
        """Whether tests failed, and no plugin has counted a failure of its own, as pytest-cov does."""
        return bool(self.failures) and not self._has_other_failures and self._session.testsfailed <= self._explained

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # Ctrl-C can land on an instruction without a line number. pytest would crash, before it sets the exit status.
        lineless = {frame for frame, line in walk_tb(excinfo.tb) if line is None}
        excinfo.traceback = excinfo.traceback.filter(lambda entry: entry.frame.raw not in lineless)
        self.interruption = str(excinfo.value) or "interrupted"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._job.worker_died(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._job.blame(crashitem)
