"""Whom a call counts against, and why one may be refused.

Says whose a call is, also when several cases are in flight in one process.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any, NamedTuple

from potato_xdist.calls.judging import JUDGING, Judging
from potato_xdist.config.values import Host
from potato_xdist.model.usage import Call

__tracebackhide__ = True


if TYPE_CHECKING:  # a run that watches no calls doesn't import it
    from potato_xdist.calls.cache import Miss, Signature, Slot
    from potato_xdist.calls.steps import Conversations
    from potato_xdist.util.patches import Patches


class CallRefused(BaseException):
    """No `Exception`, or an SDK would retry, and an agent's loop might for ever."""


class BudgetSpent(CallRefused):
    """The case is left for a resume."""


class NotInCache(CallRefused):
    """What differs is in its notes, which pytest shows, and which no record keeps."""


class RefusedInAPool(Exception):
    """Stands for a refusal outside the test's own thread. A pool would wait for ever for a worker that it killed."""


class Unread(NamedTuple):
    """Traffic that we saw go out and can't read."""

    host: Host
    what: str  # as in "a call to HOST through aiohttp"
    is_a_call: bool  # as far as was known when it was sent
    is_judge: bool = False


class Uncounted(NamedTuple):
    """An answer without usage, which the case may yet report with `log_usage`."""

    call: Call
    asked_for: str  # the model
    name: str
    is_spent: bool  # the budget has heard of it, or has no need to


class Caller:
    """One attempt at a test, or one setup of a fixture that tests share."""

    def __init__(self, name: str, record: Callable[[Call, str], None], earlier: "Caller | None" = None) -> None:
        """`record` takes each call, with a name for it. After an `earlier` attempt, a retry gets answers of its own."""
        self.name = name
        self.record = record
        self.is_shared = False  # so several workers may make its calls
        self.thread = threading.main_thread()  # that runs the test's own code
        self.refusal: CallRefused | None = None
        self.signature: Signature | None = None  # of a case
        self.first_miss: Miss | None = None  # its later requests may differ only because of that one's answer
        self.saved_seconds = 0.0  # by instant replays
        self.waited_seconds = 0.0  # for replays
        self.unfinished: set[Callable[[], None]] = set()  # each ends a stream that is still open
        self.unread: list[Unread] = []
        self.is_open = False  # it is a case, and can still log
        self.uncounted: list[Uncounted] = []
        # The calls of `log_usage`, by whether they are a judge's. Each accounts for one of `unread` on its side.
        self.reported: Counter[bool] = Counter()
        self.model_hosts: set[Host] = set()  # that have answered one of its model calls
        self.given_up: list[tuple[object, Call]] = []  # each with its request, until that is sent again
        self.answers: list[list[Slot]] = []  # in order, each as its place in every cache that has it
        self.conversations: Conversations | None = None  # if it is a case
        self._repeats: dict[str, set[int]] = earlier._repeats if earlier else defaultdict(set)
        self._lock = threading.Lock()

    @property
    def unread_calls(self) -> list[Unread]:
        return [each for each in self.unread if each.is_a_call or each.host in self.model_hosts]

    def number(self, request: str) -> int:
        """Which of its identical requests this is."""
        with self._lock:
            taken = self._repeats[request]
            number = next(each for each in count() if each not in taken)
            taken.add(number)
            return number

    def note_wait(self, seconds: float) -> None:
        with self._lock:
            self.waited_seconds += seconds

    def give_back(self, request: str, number: int) -> None:
        """The request failed, so the SDK's retry is to take its place."""
        self._repeats[request].discard(number)

    def refuse(self, refusal: CallRefused, is_forked: bool = False) -> BaseException:
        """Returns what to raise. The case ends by the refusal, whatever the test makes of that."""
        self.refusal = self.refusal or refusal
        if is_forked or threading.current_thread() not in (self.thread, threading.main_thread()):
            return RefusedInAPool(str(refusal))
        return refusal

    def judge_answers(self, has_errored: bool) -> None:
        """The last answer before an error may have caused it. If asking again didn't help, any of them may have."""
        if self.refusal:  # which says nothing of the answers
            return
        answers, self.answers = self.answers, []
        if not has_errored:
            for slot in chain.from_iterable(answers):
                slot.confirm()
        elif answers:
            was_asked_again = any(slot.is_asked_again for slot in answers[-1])
            suspects = answers if was_asked_again else answers[-1:]
            for slot in chain.from_iterable(suspects):
                slot.doubt()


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


def pass_the_owner_to_threads(patches: "Patches") -> None:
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
