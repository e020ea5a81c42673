"""All that an attempt at a case needs of the watcher."""

from msgspec.structs import replace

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
        caller.is_open = True

    def begin_overlap(self) -> None:
        """The case runs beside others from now on, in the current thread and context."""
        self._watcher.owners.begin_overlap(self._caller)

    def match_logged_usage(self, call: Call) -> Call:
        """Return the reported call. It stands for that model's answer without usage, or else for an unread call."""
        for each in self._caller.uncounted.copy():
            if call.is_judge == each.call.is_judge and call.model in (each.asked_for, each.call.model):
                self._caller.uncounted.remove(each)
                return replace(call, seconds=each.call.seconds, is_reused=each.call.is_reused)
        self._caller.reported[call.is_judge] += 1
        return call

    def spend_logged_usage(self, call: Call) -> None:
        """The test has made the call already. If the budget was spent before that, it must make no more."""
        if call.is_reused:
            return
        watcher = self._watcher
        reason = watcher.controller.budget_refusal()
        watcher.has_logged_usage = True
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
