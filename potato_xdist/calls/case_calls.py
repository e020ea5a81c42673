"""All that an attempt at a case needs of the watcher."""

from potato_xdist.calls.callers import BudgetSpent, Caller
from potato_xdist.calls.watcher import CallWatcher
from potato_xdist.model.results import NOT_RUN, Ending
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import redact

__tracebackhide__ = True


class CaseCalls:
    """The model calls of one attempt."""

    def __init__(self, watcher: CallWatcher, caller: Caller) -> None:
        self._watcher = watcher
        self._caller = caller

    def begin_overlap(self) -> None:
        """The case runs beside others from now on, in the current thread and context."""
        self._watcher.owners.begin_overlap(self._caller)

    def count_logged_usage(self, call: Call) -> None:
        """The test has made the call already. If the budget was spent before that, it must make no more."""
        watcher = self._watcher
        reason = watcher.controller.budget_refusal()
        watcher.has_logged_usage = True
        self._caller.reported += 1
        watcher.controller.spend(call, call.model)
        if reason:
            raise watcher.refuse(self._caller, BudgetSpent(reason))

    def end_subcase(self, ending: Ending) -> None:
        self._caller.judge_answers(has_errored=ending.outcome == "errored")

    def end(self, ending: Ending) -> Ending:
        """Returns the case's ending. A refused call decides that, whatever the test made of the exception."""
        self._watcher.owners.end_overlap(self._caller)
        self._watcher.finish(self._caller)
        if refusal := self._caller.refusal:
            return Ending(NOT_RUN if isinstance(refusal, BudgetSpent) else "errored", redact(str(refusal)))
        if ending.outcome != NOT_RUN:
            self._caller.judge_answers(has_errored=ending.outcome == "errored")
        return ending
