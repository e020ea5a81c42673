"""In each process that runs tests: writes what happens to them to that process's shard."""

import contextlib
import sys
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.case import Attempt, EvalCase
from potato_xdist.datasets.rows import Row
from potato_xdist.errors import WriteError
from potato_xdist.plugin import markers, outcomes, surrogates
from potato_xdist.plugin.link import Link, WorkerLink
from potato_xdist.plugin.messages import Ticket
from potato_xdist.plugin.selection import Selection, parameters
from potato_xdist.redaction import redact
from potato_xdist.results import FAULTY, worst
from potato_xdist.shards.files import ShardWriter
from potato_xdist.shards.journal import Journal
from potato_xdist.text import utf8


@dataclass
class _Progress:
    """How far pytest has got with the running test."""

    item: pytest.Item
    outcome: str = "passed"
    error: str | None = None
    # The latest report of the call phase, and whether a subcase took it. Until teardown it may be a subtest's.
    call: tuple[str, str | None, float, bool] | None = None

    def add(self, outcome: str, error: str | None) -> None:
        if self.outcome == "passed" or (outcome in FAULTY and worst([self.outcome, outcome]) != self.outcome):
            self.outcome, self.error = outcome, error


@dataclass
class _Relay:
    """Has the controller write the shard of a process that may not see its disk."""

    link: Link

    def append(self, line: bytes) -> int:
        __tracebackhide__ = True
        return int(self.link.ask("append", line))


class Recorder:
    def __init__(self, session: pytest.Session, selection: Selection, ticket: Ticket, link: Link) -> None:
        self.selection = selection
        self._session = session
        self._ticket = ticket
        self._link = link
        self._file: ShardWriter | None = None
        self._journal: Journal | None = None
        self._attempts: dict[pytest.Item, Attempt] = {}
        self._lock = threading.Lock()
        self._progress: _Progress | None = None
        self._is_worker = isinstance(link, WorkerLink)
        self._adds_properties = bool(getattr(session.config.option, "xmlpath", None))
        self.overlaps: Callable[[pytest.Item], bool] = lambda item: False

    def running_case(self) -> EvalCase | None:
        attempt = self._progress and self._attempts.get(self._progress.item)
        return attempt.handle if attempt else None

    def attempt(self, item: pytest.Item) -> Attempt:
        """The open attempt at an eval case, begun if need be."""
        with self._lock:
            if item not in self._attempts:
                self._attempts[item] = Attempt(self._open_journal(), self.selection.cases[item], self.overlaps(item))
                if item in self.selection.rows:
                    _hand_over(self.selection.rows[item], item, self._attempts[item].handle)
            return self._attempts[item]

    def open_attempt(self, item: pytest.Item) -> Attempt | None:
        return self._attempts.get(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if self._progress:  # a retry plugin that runs the phases itself has given up on an attempt
            self._finish(self._progress, "failed")
        self._progress = _Progress(item)
        if item in self.selection.cases:
            try:
                handle = self.attempt(item).handle
            except WriteError as error:
                self._stop(error)
                pytest.fail(str(error), pytrace=False)
            if markers.uses_our_fixture(item):
                # pytest skips a fixture whose value is there already, which saves about what recording costs.
                item.funcargs[markers.NAME] = handle

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        progress = self._progress = self._progress or _Progress(item)
        attempt = self._attempts.get(item)
        outcome, error = "passed", None
        if self._is_worker and (report.longrepr or report.sections):
            surrogates.guard(item.config)
        if report.outcome != "passed":
            raised = call.excinfo.value if call.excinfo else None
            outcome, has_error = outcomes.outcome_of(item, report, raised)
            if has_error and attempt:
                fixtures = getattr(item, "funcargs", None) or {}
                error = outcomes.describe(raised, item, fixtures) if raised else redact(report.longreprtext)
            if isinstance(raised, WriteError):
                self._stop(raised)

        if call.when == "call":
            if progress.call and progress.call[0] in FAULTY and not progress.call[3]:
                progress.add(*progress.call[:2])  # a subtest that failed outside any subcase
            progress.call = (outcome, error, report.duration, bool(attempt and attempt.blame_subcase(outcome, error)))
            return report
        if call.when == "setup":
            progress.add(outcome, error)
            if attempt and type(item) is not pytest.Function and "unittest" in sys.modules:
                _offer_to_unittest(item, attempt.handle)
            return report
        if progress.call:
            progress.add(*progress.call[:2])
        progress.add(outcome, error)
        if attempt and self._adds_properties:
            report.user_properties.extend((key, each["score"]) for key, each in attempt.draft.feedback.items())
        self._finish(progress, progress.outcome)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._progress:  # interrupted, which is not the test's doing
            attempt = self._attempts.get(self._progress.item)
            if not attempt or attempt.is_open:  # else its body ended beside others, and has its outcome
                self._finish(self._progress, "not run")
        if self._file:
            self._file.close()

    def _finish(self, progress: _Progress, outcome: str) -> None:
        item, self._progress = progress.item, None
        try:
            if attempt := self._attempts.pop(item, None):
                attempt.write_outcome(outcome, progress.call[2] if progress.call else 0.0, progress.error)
            elif item in self.selection.names and item not in self.selection.cases:
                with self._lock:
                    self._open_journal().plain_test(self.selection.names[item], outcome)
        except WriteError as error:
            self._stop(error)

    def _open_journal(self) -> Journal:
        if not self._journal:
            if self._ticket.shard:
                path, head = self._ticket.shard
                self._file = ShardWriter(Path(path), head)
            self._journal = Journal(self._file or _Relay(self._link))
        return self._journal

    def _stop(self, error: WriteError) -> None:
        """More model calls would be paid for and lost."""
        self._session.shouldfail = self._session.shouldfail or str(error)
        with contextlib.suppress(WriteError):
            self._link.ask("gap", utf8(str(error)))


def _hand_over(row: Row, item: pytest.Item, handle: EvalCase) -> None:
    """Give a test its own copy of its row, and log that until the test logs something else."""
    row = parameters(item)["case"] = row.fresh()
    handle.log_inputs(row["inputs"] if row.is_potato_example else row)
    if row.is_potato_example and row["reference_outputs"] is not None:
        handle.log_reference_outputs(row["reference_outputs"])


def _offer_to_unittest(item: Any, handle: EvalCase) -> None:
    """unittest's methods can't take fixtures, so they find ours as `self.potato_eval`."""
    if isinstance(instance := getattr(item, "instance", None), sys.modules["unittest"].TestCase):
        instance.potato_eval = handle
