"""Says whose a call is, also when several cases are in flight in one process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

from potato_xdist.calls.callers import Caller
from potato_xdist.calls.judging import JUDGING, Judging
from potato_xdist.util.patches import Patches

__tracebackhide__ = True

_IN_CONTEXT: ContextVar[Caller | None] = ContextVar("potato_xdist_caller", default=None)


class Owners:
    """Usually one test runs at a time, and a call is that test's, whatever the thread.

    While cases overlap, a call belongs to the case in whose context it is made. Outside those contexts and the main
    thread, its owner is unknown.
    """

    def __init__(self, nobody: Caller, why_unknown: str) -> None:
        """`why_unknown` tells the user how a call came to have no known owner, and what to do."""
        self.nobody = nobody  # takes the calls that are no test's, and those of an unknown owner
        self.running = nobody  # the test or the fixture that the main thread is at
        self.overlapping: set[Caller] = set()
        self.why_unknown = why_unknown

    def begin_overlap(self, caller: Caller) -> None:
        """From the thread and the context that run the case."""
        _IN_CONTEXT.set(caller)
        self.overlapping.add(caller)
        caller.thread = threading.current_thread()

    def end_overlap(self, caller: Caller) -> None:
        self.overlapping.discard(caller)

    def current(self) -> Caller | None:
        """The owner of a call that is made here and now, or None if it is unknown."""
        caller = _IN_CONTEXT.get()
        if not self.overlapping or caller in self.overlapping or threading.current_thread() is threading.main_thread():
            return caller or self.running
        return None


def pass_the_owner_to_threads(patches: Patches) -> None:
    """Give a thread, or a job in a pool, the case and the judge of the code that starts it.

    A new thread has a context of its own, and a pool's thread serves one case after another, agents and judges alike.
    """

    def run_as(caller: Caller | None, judge: Judging | None, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        _IN_CONTEXT.set(caller)
        JUDGING.set(judge)
        return function(*arguments, **keywords)

    def start(usual: Any, thread: Any) -> None:
        if _IN_CONTEXT.get() or JUDGING.get():
            thread.run = partial(run_as, _IN_CONTEXT.get(), JUDGING.get(), thread.run)
        usual(thread)

    def submit(usual: Any, pool: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(pool).__name__ == "InterpreterPoolExecutor":  # it pickles its jobs
            return usual(pool, function, *arguments, **keywords)
        return usual(pool, run_as, _IN_CONTEXT.get(), JUDGING.get(), function, *arguments, **keywords)

    patches.wrap(threading.Thread, "start", start)
    patches.wrap(ThreadPoolExecutor, "submit", submit)
