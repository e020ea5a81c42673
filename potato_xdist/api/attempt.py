"""One execution of an eval test, as the plugin drives it. The test itself sees only handles (see `case`)."""

import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from potato_xdist.api import evaluators
from potato_xdist.model.results import FAULTY, CaseKey, Ending
from potato_xdist.model.step_digests import Digester
from potato_xdist.model.step_texts import redacted
from potato_xdist.model.steps import Step
from potato_xdist.model.usage import Call
from potato_xdist.shards.journal import Called, CaseLog, Journal
from potato_xdist.shards.steps import StepWriter

if TYPE_CHECKING:  # a run that watches no calls doesn't import it
    from potato_xdist.calls.case_calls import CaseCalls

__tracebackhide__ = True

# Where several cases are in flight in one process, the one whose code is running.
OVERLAPPING: ContextVar["Attempt | None"] = ContextVar("potato_xdist_attempt", default=None)


class Attempt:
    """One execution of one eval test, with all of its subcases. Any thread may log to it."""

    def __init__(self, journal: Journal, case: CaseKey, overlaps: bool = False, is_watched: bool = False) -> None:
        self.journal = journal
        self.log = journal.begin(case, overlaps, is_watched)
        self.handles: dict[str, Any] = {}  # the EvalCase of the test and of each subcase at any depth, by id
        self.lock = threading.RLock()
        self.is_open = True
        self.process = os.getpid()
        self.last_used = self.log  # takes the verdict of the subtest or the exception that comes next
        self.calls: CaseCalls | None = None  # if model calls are watched
        self.prices: Sequence[str] = ()  # of --potato-price
        self.row: evaluators.GivenRow | None = None  # of @cases
        self.overlaps = overlaps  # with other cases in this process
        self.is_adopted = False  # by --potato-evals, so that what it tells other tools is taken as logged
        self.taken_keys: set[str] = set()  # that it has given them a value for, and not logged itself
        self.taken_values: dict[str, object] = {}
        self.has_taken_error = False
        self.keeps_steps = True
        self._steps: StepWriter | None = None
        self._digester: Digester | None = None
        self._is_written = False

    def use(self, log: CaseLog) -> None:
        """Before each change to the `log` of the test or of a subcase."""
        if not self.is_open:
            raise RuntimeError(f"{log.case.id} has ended: wait for its threads and tasks before the test returns")
        self.last_used = log
        self._is_written = False

    def blame_subcase(self, ending: Ending) -> bool:
        """Give an ending to the subcase that was used last, if one was used since the last call."""
        log, self.last_used = self.last_used, self.log
        if log.unclaimed_steps and not ending.is_after_loop:
            with self.lock:
                log.claim_steps()
        if self.calls and log is not self.log:
            self.calls.end_subcase(ending)
        if log is self.log or ending.is_after_loop:
            return False
        if log.ending.outcome not in FAULTY and ending.outcome != log.ending.outcome:
            log.ending = ending
            self._is_written = False
        return True

    def add_call(self, call: Call, log: CaseLog | None = None) -> None:
        """To the attempt, or to the subcase whose `log` is given."""
        log = log or self.log
        with self.lock:
            if self._is_written:  # by a thread that outlived the test
                self.journal.shared_call(call)
                self.journal.bill(os.urandom(8).hex(), "late", call.figures)
            else:
                self.journal.add(log, Called(log.number, call))

    def add_step(self, step: Step) -> int | None:
        """Redact a step and write it. Return its place among the attempt's, which a later step's `continues` gives.

        Return None if it is not kept, because the run keeps only the digests of steps or the test is over.
        """
        if os.getpid() != self.process:
            return None
        kept = redacted(step) if self.keeps_steps else None
        with self.lock:
            if self._is_written:
                return None
            self._digester = self._digester or Digester()
            self.log.unclaimed_steps.append(self._digester.add(step))
            if not kept:
                return None
            self._steps = self._steps or StepWriter(self.journal, self.log)
            return self._steps.write(kept)

    def write_ending(self, ending: Ending, duration: float) -> None:
        """It may be written again, if pytest's verdict adds to that of the test's body."""
        if self.has_taken_error and ending.outcome == "failed":
            ending = ending._replace(outcome="errored")
        if self.calls:
            ending = self.calls.end(ending)
        with self.lock:
            self.is_open = False
            if not self._is_written or ending != self.log.ending:
                self.log.ending = ending
                self.journal.end(self.log, duration)
                self._is_written = True

    def release(self) -> None:
        """After the last ending. Handles form cycles, which would hold their memory while the run is judged."""
        self.handles.clear()
        self.log.subcases.clear()
