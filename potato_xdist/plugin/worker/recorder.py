"""In each process that runs tests: writes what happens to them to that process's shard."""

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
from potato_xdist.model.results import FAULTY, NOT_RUN, Ending, worst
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
    """How far pytest has got with the running test."""

    item: pytest.Item
    ending: Ending = _PASSED
    # The latest report of the call phase, and whether a subcase took it. Until teardown it may be a subtest's.
    call: Ending | None = None
    is_a_subcases: bool = False
    seconds: float = 0.0

    def add(self, ending: Ending) -> None:
        now = self.ending.outcome
        if now == "passed" or (ending.outcome in FAULTY and worst([now, ending.outcome]) != now):
            self.ending = ending


@dataclass
class _Relay:
    """Has the controller write the shard of a process that may not see its disk."""

    channel: Channel

    def append(self, line: bytes) -> int:
        __tracebackhide__ = True
        return self.channel.ask(Append(line), Appended).offset


class Recorder:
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
            self._watcher.know(details.conditions)
        self._has_lost_a_write = False
        self._lock = threading.RLock()
        self._running: dict[pytest.Item, _RunningTest] = {}  # several only if another plugin interleaves them
        self._is_worker = isinstance(channel, WorkerChannel)
        self._adds_properties = bool(getattr(session.config.option, "xmlpath", None))
        self.overlaps: Callable[[pytest.Item], bool] = lambda item: False  # with other cases in this process
        self.on_end: Callable[[CaseLog], None] = lambda log: None
        self._calls = calls
        pytest_compat.hear_comparisons_between_tests(session.config, outcomes.note)
        if calls:
            calls.begin_job(details, self._write)

    def running_case(self) -> EvalCase | None:
        attempt = self.open_attempt(next(reversed(self._running))) if self._running else None
        return handle_of(attempt) if attempt else None

    def open_attempt(self, item: pytest.Item) -> Attempt | None:
        return self._attempts.get(item)

    def attempt(self, item: pytest.Item) -> Attempt:
        """The open attempt at an eval case, begun if need be."""
        with self._lock:
            if item not in self._attempts:
                row = self.selection.rows.get(item)
                dataset = None if row is None else self.selection.arguments[item]["cases"].dataset(item.path)
                digest = self._parameters.digest(item, row, dataset.id_column if dataset else None)
                case = self.selection.cases[item]._replace(parameters_digest=digest)
                attempt = Attempt(self._open_journal(), case, self.overlaps(item), bool(self._calls))
                self._attempts[item], attempt.prices = attempt, self._channel.settings.price
                attempt.is_adopted = is_adopted(item)
                attempt.keeps_steps = self._channel.settings.keeps_steps
                if self._calls:
                    self._calls.begin_case(item, attempt)
                if dataset and row is not None:
                    attempt.row = GivenRow(row, dataset.inputs, dataset.reference)
                    _hand_over(dataset, row, item, handle_of(attempt))
            return self._attempts[item]

    def _write(self, note: Callable[[Journal], None]) -> None:
        with self._lock:
            note(self._open_journal())

    def end_ahead(
        self, item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any], seconds: float
    ) -> Ending | None:
        """A case's body has ended before pytest's report of it. Writes and returns the ending, if that is certain."""
        ending = outcomes.of_body(item, error, fixtures)
        if attempt := self._attempts.get(item):
            attempt.is_open = False  # to a body that has timed out and still runs
            if ending:
                attempt.blame_subcase(ending)
                with suppress(WriteError):  # it recurs, and is reported, when pytest reaches the case
                    self._write_ending(item, attempt, ending, seconds)
        return ending

    def _write_ending(self, item: pytest.Item, attempt: Attempt, ending: Ending, seconds: float) -> None:
        if not attempt.log.spans.inputs:  # known only now, and most cases are spared the work
            ending = ending._replace(parameters=self._parameters.shown(item))
        attempt.write_ending(ending, seconds)

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        outcomes.note(op, left, right)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        __tracebackhide__ = True
        if item in self._running:  # a retry plugin that runs the phases itself has given up on an attempt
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
            outcomes.guard(item.config)
        if report.outcome != "passed":
            raised = call.excinfo.value if call.excinfo else None
            ending = self._outcomes.of_report(item, report, raised)
            if attempt and report.failed:
                fault = Fault(
                    type=ending.error_type, place=ending.place, traceback=ending.traceback, error=ending.error
                )
                setattr(report, FAULT, fault)

        if call.when == "call":
            # A subtest outside any subcase. If it was skipped, a loop has lost a row.
            has_subcases = attempt and attempt.log.subcases
            if running.call and not running.is_a_subcases and (running.call.outcome in FAULTY or has_subcases):
                running.add(running.call)
            running.call, running.seconds = ending, report.duration
            running.is_a_subcases = bool(attempt and attempt.blame_subcase(ending))
            return report
        if call.when == "setup":
            running.add(ending)
            if attempt and type(item) is not pytest.Function and "unittest" in sys.modules:
                _offer_to_unittest(item, handle_of(attempt))
            return report
        if running.call:
            running.add(running.call)
        running.add(ending)
        if attempt and self._adds_properties:
            recorded = {name for name, *_ in report.user_properties} if attempt.is_adopted else ()
            scores = attempt.log.feedback.items()
            report.user_properties.extend((key, each.score) for key, each in scores if key not in recorded)
        self._finish(running, running.ending.outcome)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        for running in list(self._running.values()):  # interrupted, which is not the test's doing
            attempt = self._attempts.get(running.item)
            if not attempt or attempt.is_open:  # else its body ended beside others, and has its outcome
                self._finish(running, NOT_RUN)
        self._watcher.on_news = lambda: None
        if self._journal:
            with suppress(WriteError):
                self._journal.note_conditions()
        if self._file:
            self._file.close()

    def _begin(self, item: pytest.Item) -> _RunningTest:
        """Ends the run if an eval case would overlap another test, since their scores and calls would be mixed up."""
        __tracebackhide__ = True
        if self._running:
            tests = [each for each in (*self._running, item) if each in self.selection.names]  # and no plugin's own
            if len(tests) > 1 and any(each in self.selection.cases for each in tests):
                self._channel.tell(Gap(escape_surrogates(loop.interleaves_cases(item))))
                pytest.exit("another plugin overlaps eval cases", pytest.ExitCode.TESTS_FAILED)
        running = self._running[item] = _RunningTest(item)
        return running

    def _finish(self, running: _RunningTest, outcome: str) -> None:
        item = running.item
        del self._running[item]
        if self._calls:
            self._calls.end_test(item)
        if self._has_lost_a_write and outcome not in FAULTY:  # whatever the test made of that error
            outcome = NOT_RUN
        with suppress(WriteError):  # the run has been stopped for it
            if attempt := self._attempts.pop(item, None):
                self._write_ending(item, attempt, running.ending._replace(outcome=outcome), running.seconds)
                self.on_end(attempt.log)
                attempt.release()
            elif item in self.selection.names and item not in self.selection.cases:
                with self._lock:
                    self._open_journal().plain_test(self.selection.names[item], outcome)

    def _open_journal(self) -> Journal:
        if not self._journal:
            if self._details.shard:
                path, head = self._details.shard
                try:
                    self._file = ShardWriter(Path(path), head)
                except WriteError as error:
                    self._stop(error)
                    raise
            self._journal = Journal(self._file or _Relay(self._channel), self._stop, self._watcher.take)
            self._watcher.on_news = self._journal.note_conditions
        return self._journal

    def _stop(self, error: WriteError) -> None:
        """Something is lost, so the run is incomplete. More model calls would be paid for, and lost too."""
        self._has_lost_a_write = True
        self.stop_for(str(error))

    def stop_for(self, reason: str) -> None:
        """End the run, as incomplete."""
        self._session.shouldfail = self._session.shouldfail or reason
        self._channel.tell(Gap(escape_surrogates(reason)))


def _hand_over(dataset: Dataset, row: Row, item: pytest.Item, handle: EvalCase) -> None:
    """Give a test its own copy of its row, and log that until the test logs something else."""
    row = markers.parameters(item)["case"] = row.fresh()
    inputs, reference = dataset.logged(row)
    handle.log_inputs(inputs)
    if reference is not None:
        handle.log_reference_outputs(reference)


def _offer_to_unittest(item: Any, handle: EvalCase) -> None:
    """unittest's methods can't take fixtures, so they find ours as `self.potato_eval`."""
    if isinstance(instance := getattr(item, "instance", None), sys.modules["unittest"].TestCase):
        instance.potato_eval = handle
