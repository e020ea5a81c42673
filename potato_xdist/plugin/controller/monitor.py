"""In the controller: follows pytest's reports and the workers' deaths while a job runs.

Has pytest print one traceback for each kind of error in the eval cases, unless --tb is given.
"""

import copy
from collections import Counter
from collections.abc import Generator, Iterator
from traceback import walk_tb
from typing import Any

import pytest

from potato_xdist.plugin.controller.job import Job
from potato_xdist.plugin.messages import FAULT
from potato_xdist.util.text import counted, escape_lines_for_terminal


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


_LONGEST = 60  # lines of pytest's traceback; past that, as from inside an SDK, ours is shown
_LISTED = 10  # of each kind, in pytest's short summary
_CATEGORIES = ("failed", "error")


def shorten_tracebacks(config: pytest.Config) -> None:
    is_chosen = any(str(each).startswith("--tb") for each in config.invocation_params.args)
    if config.getoption("tbstyle", None) == "auto" and not is_chosen and not config.getoption("fulltrace"):
        config.pluginmanager.register(_Tracebacks(), "potato_xdist.tracebacks")


class _Tracebacks:
    """pytest prints the tracebacks before the other plugins' summaries, and its list of failures after them."""

    def __init__(self) -> None:
        self._all: dict[str, list[Any]] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        stats = terminalreporter.stats
        self._all = {name: stats[name] for name in _CATEGORIES if name in stats}
        stats.update({name: list(map(_shortened, _first(reports, 1))) for name, reports in self._all.items()})
        try:
            return (yield)
        finally:
            stats.update(self._all)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_between_its_summaries(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        stats = terminalreporter.stats
        if hidden := sum(len(reports) - len(stats[name]) for name, reports in self._all.items()):
            terminalreporter.write_line(f"{counted(hidden, 'more eval case')} failed alike; --tb=short shows each")
        stats.update(self._all)
        done = yield
        if terminalreporter.config.getoption("reportchars") == "fE":  # as it is without -r
            stats.update({name: list(_first(reports, _LISTED)) for name, reports in self._all.items()})
        return done


def _first(reports: list[Any], most: int) -> Iterator[Any]:
    """Of each kind. Tests that are no eval cases have none, and all stay."""
    seen: Counter[tuple[str, str | None]] = Counter()
    for report in reports:
        if fault := getattr(report, FAULT, None):
            kind = fault["type"], fault["place"]
            seen[kind] += 1
            if seen[kind] > most:
                continue
        yield report


def _shortened(report: Any) -> Any:
    fault = getattr(report, FAULT, None)
    if not fault or not fault["traceback"] or report.longreprtext.count("\n") <= _LONGEST:
        return report
    short = copy.copy(report)
    short.longrepr = escape_lines_for_terminal(f"{fault['traceback']}\n{fault['error']}\n(--tb=long shows all of it)")
    return short
