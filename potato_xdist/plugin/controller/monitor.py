"""This module follows pytest's reports in the controller: what failed, which workers died, and what pytest prints."""

import copy
from collections import Counter
from collections.abc import Generator, Iterator
from traceback import walk_tb
from typing import Any, NamedTuple

import pytest

from potato_xdist.plugin.controller.job import Job
from potato_xdist.plugin.messages import FAULT
from potato_xdist.util.text import counted, escape_lines_for_terminal

_LONGEST_TRACEBACK = 60  # lines; in place of a longer one of pytest's, as from inside an SDK, ours is shown
_MOST_LISTED = 10  # of each kind of error, in pytest's short summary
_RED_CATEGORIES = ("failed", "error")  # of the terminal reporter's `stats`


class FailedPhase(NamedTuple):
    """A `FailedPhase` is the setup, call or teardown of a test that pytest counted as failed."""

    nodeid: str
    phase: str | None


class Monitor:
    """A `Monitor` is a pytest plugin that notes how a job's tests and workers end."""

    def __init__(self, session: pytest.Session, job: Job) -> None:
        self.failures: list[FailedPhase] = []
        self.seconds: dict[str, float] = {}  # of each test's call, by node id
        self.interruption = ""  # why pytest was interrupted, if it was
        self._session = session
        self._job = job
        self._explained_failures = 0  # the most that pytest's count of failures can be, by the reports so far
        self._has_other_failures = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_failure = report.outcome == "failed" and not hasattr(report, "wasxfail")  # This is just what pytest counts.
        # This hook runs before pytest counts the report. If two reports have failed and `testsfailed` is 3, a plugin
        # has added a failure of its own. The count is taken afresh each time, as a retry plugin may have lowered it.
        self._has_other_failures |= self._session.testsfailed > self._explained_failures
        self._explained_failures = self._session.testsfailed + (1 if is_failure else 0)
        if str(report.outcome) == "rerun":  # This attempt's subtests have already been reported as failed.
            self.failures = [failure for failure in self.failures if failure.nodeid != report.nodeid]
        elif is_failure:
            self.failures.append(FailedPhase(report.nodeid, report.when))
        if report.when == "call":
            self.seconds[report.nodeid] = report.duration + getattr(report, "potato_saved_seconds", 0.0)
        elif report.when == "teardown":
            worker = getattr(report, "node", None)
            if worker:
                self._job.writers.add(worker.gateway.id)

    def explains_all_failures(self) -> bool:
        """Tell whether tests failed, and no plugin has counted a failure of its own, as pytest-cov does."""
        has_other_failures = self._has_other_failures or self._session.testsfailed > self._explained_failures
        return bool(self.failures) and not has_other_failures

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # Ctrl-C can land on an instruction without a line number. pytest would crash, before it sets the exit status.
        frames_without_a_line = {frame for frame, line in walk_tb(excinfo.tb) if line is None}
        excinfo.traceback = excinfo.traceback.filter(lambda entry: entry.frame.raw not in frames_without_a_line)
        self.interruption = str(excinfo.value) or "interrupted"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._job.worker_died(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._job.record_crash(crashitem)


def shorten_tracebacks(config: pytest.Config) -> None:
    """Have pytest print one traceback for each kind of error in the eval cases, unless --tb is given."""
    is_chosen = any(str(argument).startswith("--tb") for argument in config.invocation_params.args)
    if config.getoption("tbstyle", None) == "auto" and not is_chosen and not config.getoption("fulltrace"):
        config.pluginmanager.register(_TracebackFilter(), "potato_xdist.tracebacks")


class _TracebackFilter:
    """A `_TracebackFilter` is a pytest plugin that changes which reports the terminal reporter sees, step by step.

    Say that 50 cases fail on one line. pytest first prints tracebacks, and sees 1 report. The other plugins' summaries
    come next, and see all 50. Last comes pytest's list of failures, which sees 10.
    """

    def __init__(self) -> None:
        self._all_reports: dict[str, list[Any]] = {}  # by category

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        stats = terminalreporter.stats
        self._all_reports = {category: stats[category] for category in _RED_CATEGORIES if category in stats}
        for category, reports in self._all_reports.items():
            stats[category] = [_with_short_traceback(report) for report in _first_of_each_kind(reports, 1)]
        try:
            return (yield)
        finally:
            stats.update(self._all_reports)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_between_its_summaries(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        stats = terminalreporter.stats
        hidden = sum(len(reports) - len(stats[category]) for category, reports in self._all_reports.items())
        if hidden:
            terminalreporter.write_line(f"{counted(hidden, 'more eval case')} failed alike; --tb=short shows each")
        stats.update(self._all_reports)
        result = yield
        if terminalreporter.config.getoption("reportchars") == "fE":  # This is its value without -r.
            for category, reports in self._all_reports.items():
                stats[category] = list(_first_of_each_kind(reports, _MOST_LISTED))
        return result


def _first_of_each_kind(reports: list[Any], most: int) -> Iterator[Any]:
    """Yield at most `most` reports for each type and place of error. All those of plain tests are yielded."""
    seen: Counter[tuple[str, str | None]] = Counter()
    for report in reports:
        fault = getattr(report, FAULT, None)
        if fault:
            kind = (fault["type"], fault["place"])
            seen[kind] += 1
            if seen[kind] > most:
                continue
        yield report


def _with_short_traceback(report: Any) -> Any:
    """Return the report, or a copy with our traceback if pytest's is too long."""
    fault = getattr(report, FAULT, None)
    if not fault or not fault["traceback"] or report.longreprtext.count("\n") <= _LONGEST_TRACEBACK:
        return report
    short = copy.copy(report)
    short.longrepr = escape_lines_for_terminal(f"{fault['traceback']}\n{fault['error']}\n(--tb=long shows all of it)")
    return short
