"""This module writes what happens to each test to the shard of the process that runs it."""

import sys
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.api.case import Attempt, EvalCase, handle_of
from potato_xdist.api.evaluators import GivenRow
from potato_xdist.datasets import Dataset
from potato_xdist.datasets.rows import Row
from potato_xdist.errors import WriteError
from potato_xdist.model.results import FAULTY, NOT_RUN, Ending, worst_outcome
from potato_xdist.plugin import startup
from potato_xdist.plugin.channel import Channel, WorkerChannel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.collection.markers import is_adopted
from potato_xdist.plugin.collection.parameters import Parameters
from potato_xdist.plugin.collection.selection import Selection
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.messages import FAULT, Append, Appended, Fault, Gap, JobDetails
from potato_xdist.plugin.parallel import loop
from potato_xdist.plugin.worker import outcomes
from potato_xdist.shards.files import ShardWriter
from potato_xdist.shards.journal import CaseLog, Journal
from potato_xdist.util.text import escape_surrogates

if TYPE_CHECKING:
    from potato_xdist.plugin.worker.calls import CallsPlugin

_PASSED = Ending()


@dataclass
class _RunningTest:
    """A `_RunningTest` gathers the reports of a test's phases into one ending."""

    item: pytest.Item
    ending: Ending = _PASSED
    # This is the latest report of the call phase. Each subtest has such a report too, and the test's own comes last.
    # So only the teardown shows whose it is.
    call: Ending | None = None
    call_went_to_subcase: bool = False  # whether a subcase took that report as its own ending
    seconds: float = 0.0

    def add(self, ending: Ending) -> None:
        """Keep the first ending that is not a pass, unless this one is a worse fault."""
        # "failed" and then "errored" gives "errored". "failed" and then "skipped" stays "failed".
        so_far = self.ending.outcome
        if so_far == "passed" or (ending.outcome in FAULTY and worst_outcome([so_far, ending.outcome]) != so_far):
            self.ending = ending


@dataclass
class _RemoteShard:
    """A `_RemoteShard` has the controller write each line, for a worker that may not see the controller's disk."""

    channel: Channel

    def append(self, line: bytes) -> int:
        __tracebackhide__ = True
        return self.channel.ask(Append(line), Appended).offset


class Recorder:
    """A `Recorder` is the pytest plugin that opens an `Attempt` for each eval case, and writes each test's ending.

    Other parts of the plugin may set two callbacks. `overlaps` tells whether a case runs beside others in this process,
    and `on_end` is given the log of each attempt that has ended.
    """

    def __init__(
        self,
        session: pytest.Session,
        selection: Selection,
        details: JobDetails,
        channel: Channel,
        calls: "CallsPlugin | None",
    ) -> None:
        self.selection = selection
        self._outcomes = outcomes.Outcomes(selection.cases)
        self._session = session
        self._details = details
        self._channel = channel
        self._file: ShardWriter | None = None
        self._journal: Journal | None = None
        self._attempts: dict[pytest.Item, Attempt] = {}
        self._parameters = Parameters()
        self._watcher = startup.watcher(session.config, channel.settings)
        if details.conditions:
            self._watcher.skip_known_files(details.conditions)
        self._has_lost_a_write = False
        self._lock = threading.RLock()
        self._running: dict[pytest.Item, _RunningTest] = {}  # several only if another plugin interleaves them
        self._is_worker = isinstance(channel, WorkerChannel)
        self._adds_properties = bool(getattr(session.config.option, "xmlpath", None))
        self.overlaps: Callable[[pytest.Item], bool] = lambda item: False
        self.on_end: Callable[[CaseLog], None] = lambda log: None
        self._calls = calls
        pytest_compat.hear_comparisons_between_tests(session.config, outcomes.note_comparison)
        if calls:
            calls.begin_job(details, self._write)

    def running_case(self) -> EvalCase | None:
        """Return the handle of the test that pytest began last, or None if that is not a running eval case."""
        attempt = self.open_attempt(next(reversed(self._running))) if self._running else None
        return handle_of(attempt) if attempt else None

    def open_attempt(self, item: pytest.Item) -> Attempt | None:
        """Return the attempt at a test, or None if none has begun."""
        return self._attempts.get(item)

    def attempt(self, item: pytest.Item) -> Attempt:
        """Return the open attempt at an eval case, and begin it if need be. Any thread may call this."""
        with self._lock:
            if item not in self._attempts:
                row = self.selection.rows.get(item)
                dataset = None if row is None else self.selection.arguments[item]["cases"].dataset(item.path)
                digest = self._parameters.digest(item, row, dataset.id_column if dataset else None)
                case = self.selection.cases[item]._replace(parameters_digest=digest)
                attempt = Attempt(self._open_journal(), case, self.overlaps(item), bool(self._calls))
                self._attempts[item] = attempt
                attempt.prices = self._channel.settings.price
                attempt.is_adopted = is_adopted(item)
                attempt.keeps_steps = self._channel.settings.keeps_steps
                if self._calls:
                    self._calls.begin_case(item, attempt)
                if dataset and row is not None:
                    attempt.row = GivenRow(row, dataset.inputs, dataset.reference)
                    _give_row(dataset, row, item, handle_of(attempt))
            return self._attempts[item]

    def _write(self, add_line: Callable[[Journal], None]) -> None:
        with self._lock:
            add_line(self._open_journal())

    def end_ahead(
        self, item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any], seconds: float
    ) -> Ending | None:
        """Write the ending of a case whose body has ended in a thread, before pytest reports it.

        Return that ending. If it is not yet certain, write nothing and return None.
        """
        ending = outcomes.of_body(item, error, fixtures)
        if attempt := self._attempts.get(item):
            attempt.is_open = False  # A body that has timed out may still run, and must log nothing more.
            if ending:
                attempt.blame_subcase(ending)
                with suppress(WriteError):  # The error comes again, and is reported, when pytest reaches the case.
                    self._write_ending(item, attempt, ending, seconds)
        return ending

    def _write_ending(self, item: pytest.Item, attempt: Attempt, ending: Ending, seconds: float) -> None:
        # The parameters stand in for inputs that the case never logged. Most cases log some, and are spared the work.
        if not attempt.log.spans.inputs:
            ending = ending._replace(parameters=self._parameters.shown(item))
        attempt.write_ending(ending, seconds)

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        outcomes.note_comparison(op, left, right)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        __tracebackhide__ = True
        if item in self._running:  # A retry plugin that runs the phases itself has given up on an attempt.
            self._finish(self._running[item], "failed")
        self._begin(item)
        if item in self.selection.cases:
            try:
                handle = handle_of(self.attempt(item))
            except WriteError as error:
                pytest.fail(str(error), pytrace=False)
            if markers.uses_our_fixture(item):
                # pytest skips a fixture whose value is there already, which saves about what recording costs.
                item.funcargs[markers.NAME] = handle
        if self._calls:
            self._calls.start_test(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        running = self._running.get(item) or self._begin(item)
        attempt = self._attempts.get(item)
        ending = _PASSED
        if self._is_worker and (report.longrepr or report.sections):
            outcomes.escape_reports(item.config)
        if report.outcome != "passed":
            raised = call.excinfo.value if call.excinfo else None
            ending = self._outcomes.of_report(item, report, raised)
            if attempt and report.failed:
                fault = Fault(
                    type=ending.error_type, place=ending.place, traceback=ending.traceback, error=ending.error
                )
                setattr(report, FAULT, fault)

        if call.when == "call":
            # If there was an earlier report of this phase, it was a subtest's. Unless a subcase took it, it counts
            # against the test itself when it is a fault. In a test with subcases a skip counts too, because the loop
            # has lost a row.
            has_subcases = attempt and attempt.log.subcases
            if running.call and not running.call_went_to_subcase and (running.call.outcome in FAULTY or has_subcases):
                running.add(running.call)
            running.call = ending
            running.seconds = report.duration
            running.call_went_to_subcase = bool(attempt and attempt.blame_subcase(ending))
            return report
        if call.when == "setup":
            running.add(ending)
            if attempt and type(item) is not pytest.Function and "unittest" in sys.modules:
                _offer_to_unittest(item, handle_of(attempt))
            return report

        # This is the teardown, so the last report of the call phase was the test's own.
        if running.call:
            running.add(running.call)
        running.add(ending)
        if attempt and self._adds_properties:
            _add_junit_properties(report, attempt)
        self._finish(running, running.ending.outcome)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        # A test that is still running was interrupted. That is not its fault, so it counts as not run.
        for running in list(self._running.values()):
            attempt = self._attempts.get(running.item)
            if not attempt or attempt.is_open:  # Otherwise its body ended in a thread, and its outcome is written.
                self._finish(running, NOT_RUN)
        self._watcher.on_news = lambda: None
        if self._journal:
            with suppress(WriteError):
                self._journal.note_conditions()
        if self._file:
            self._file.close()

    def _begin(self, item: pytest.Item) -> _RunningTest:
        """Note that pytest has begun a test.

        End the run if an eval case would overlap another test, since their scores and calls would be mixed up.
        """
        __tracebackhide__ = True
        if self._running:
            # An item that another plugin made up for its own use has no name, and doesn't count.
            tests = [test for test in (*self._running, item) if test in self.selection.names]
            if len(tests) > 1 and any(test in self.selection.cases for test in tests):
                self._channel.tell(Gap(escape_surrogates(loop.overlapping_tests_message(item))))
                pytest.exit("another plugin overlaps eval cases", pytest.ExitCode.TESTS_FAILED)
        running = self._running[item] = _RunningTest(item)
        return running

    def _finish(self, running: _RunningTest, outcome: str) -> None:
        """Write a test's outcome, and close its attempt if it is an eval case."""
        item = running.item
        del self._running[item]
        if self._calls:
            self._calls.end_test(item)
        if self._has_lost_a_write and outcome not in FAULTY:  # The test may have caught the WriteError.
            outcome = NOT_RUN
        with suppress(WriteError):  # The run has already been stopped for it.
            if attempt := self._attempts.pop(item, None):
                self._write_ending(item, attempt, running.ending._replace(outcome=outcome), running.seconds)
                self.on_end(attempt.log)
                attempt.release()
            elif item in self.selection.names and item not in self.selection.cases:
                with self._lock:
                    self._open_journal().plain_test(self.selection.names[item], outcome)

    def _open_journal(self) -> Journal:
        """Return this process's journal. Its shard is not created until there is something to write."""
        if not self._journal:
            if self._details.shard:
                path, head = self._details.shard
                try:
                    self._file = ShardWriter(Path(path), head)
                except WriteError as error:
                    self._stop_for_lost_write(error)
                    raise
            self._journal = Journal(
                self._file or _RemoteShard(self._channel), self._stop_for_lost_write, self._watcher.take
            )
            self._watcher.on_news = self._journal.note_conditions
        return self._journal

    def _stop_for_lost_write(self, error: WriteError) -> None:
        """End the run as incomplete. More model calls would be paid for, and their scores lost too."""
        self._has_lost_a_write = True
        self.stop_for(str(error))

    def stop_for(self, reason: str) -> None:
        """End the run as incomplete, for this reason."""
        self._session.shouldfail = self._session.shouldfail or reason
        self._channel.tell(Gap(escape_surrogates(reason)))


def _add_junit_properties(report: pytest.TestReport, attempt: Attempt) -> None:
    """Put a case's scores in pytest's JUnit file. An adopted test may have recorded some there itself."""
    recorded = {name for name, *_ in report.user_properties} if attempt.is_adopted else ()
    scores = attempt.log.feedback.items()
    report.user_properties.extend((key, feedback.score) for key, feedback in scores if key not in recorded)


def _give_row(dataset: Dataset, row: Row, item: pytest.Item, handle: EvalCase) -> None:
    """Give a test its own copy of its row. Log the row's inputs and reference, which the test may replace."""
    row = markers.parameters(item)["case"] = row.fresh()
    inputs, reference = dataset.logged(row)
    handle.log_inputs(inputs)
    if reference is not None:
        handle.log_reference_outputs(reference)


def _offer_to_unittest(item: Any, handle: EvalCase) -> None:
    """Give a unittest case its handle as `self.potato_eval`, because its methods can't take fixtures."""
    if isinstance(instance := getattr(item, "instance", None), sys.modules["unittest"].TestCase):
        instance.potato_eval = handle
