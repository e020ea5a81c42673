"""This module says whom each call counts against, also when several cases are in flight in one process.

A `Caller` is a test or a fixture, and `Owners` knows which one is calling. The exceptions here refuse a caller's call.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any, NamedTuple

from potato_xdist.calls.judging import JUDGING, JudgeBlock
from potato_xdist.config.values import Host
from potato_xdist.model.usage import Call

if TYPE_CHECKING:  # A run that watches no calls doesn't import these.
    from potato_xdist.calls.cache import Miss, Signature, Slot
    from potato_xdist.calls.steps import Conversations
    from potato_xdist.util.patches import Patches

__tracebackhide__ = True

# While cases overlap, this is the case in whose context the code runs.
_IN_CONTEXT: ContextVar["Caller | None"] = ContextVar("potato_xdist_caller", default=None)


class CallRefused(BaseException):
    """A call may not be made. This is no `Exception`, or an SDK would retry, and an agent's loop might for ever."""


class BudgetSpent(CallRefused):
    """The budget allows no more calls, so the case is left for a resume."""


class NotInCache(CallRefused):
    """The run is offline, and the cache has no answer.

    How the request differs from the stored one is in the exception's notes, which pytest shows, and which no record
    keeps.
    """


class RefusedInAPool(Exception):
    """This is raised in place of a `CallRefused` outside the test's own thread.

    A `BaseException` would kill the worker of a pool, and the pool would wait for it for ever.
    """


class UnreadRequest(NamedTuple):
    """An `UnreadRequest` is a request or a connection that we saw go out, and can't read."""

    host: Host
    what: str  # as in "a call to HOST through aiohttp"
    is_a_call: bool  # as far as was known when it was sent
    is_judge: bool = False


class UncountedCall(NamedTuple):
    """An `UncountedCall` got an answer without usage, which the case may yet report with `log_usage`."""

    call: Call
    asked_for: str  # the model
    name: str  # of the call, as in `CallWatcher.record`
    is_spent: bool  # It has been counted against the budget, or doesn't need to be.


class Caller:
    """A `Caller` is one attempt at a test, or one setup of a fixture that tests share."""

    def __init__(self, name: str, record: Callable[[Call, str], None], earlier: "Caller | None" = None) -> None:
        """Make a caller whose answers the cache keeps under `name`.

        `record` takes each call, with a name for it. `earlier` is the attempt that this one retries. The two share the
        numbers of their requests, so that the retry gets answers of its own.
        """
        self.name = name
        self.record = record
        self.is_shared = False  # It is no test, so several workers may make its calls.
        self.is_open = False  # It is a case, and can still log.
        self.thread = threading.main_thread()  # the one that runs the test's own code
        self.refusal: CallRefused | None = None  # the first, if any of its calls was refused
        self.conversations: Conversations | None = None  # if it is a case
        self._lock = threading.Lock()

        # These are about the cache.
        self.signature: Signature | None = None  # if it is a case
        self.first_miss: Miss | None = None  # Its later requests may differ only because of that one's answer.
        self.saved_seconds = 0.0  # by instant replays
        self.waited_seconds = 0.0  # for replays
        self.answers: list[list[Slot]] = []  # in order, each as its place in every cache that has it
        self._repeats: dict[str, set[int]] = earlier._repeats if earlier else defaultdict(set)  # taken, by request

        # These are what `CallWatcher.finish` has to record when the caller ends.
        self.unfinished: set[Callable[[], None]] = set()  # Each ends a stream that is still open.
        self.uncounted: list[UncountedCall] = []
        self.given_up: list[tuple[object, Call]] = []  # each time-out with its request, until that is sent again
        self.unread: list[UnreadRequest] = []
        # This counts the calls of `log_usage`, by whether they are a judge's. Each accounts for one of `unread`.
        self.reported: Counter[bool] = Counter()
        self.model_hosts: set[Host] = set()  # those that have answered one of its model calls

    @property
    def unread_calls(self) -> list[UnreadRequest]:
        """Return those of the unread requests that are known by now to be model calls."""
        return [unread for unread in self.unread if unread.is_a_call or unread.host in self.model_hosts]

    def take_number(self, request: str) -> int:
        """Return which of the caller's identical requests this is, from 0. `request` is its digest.

        A case that asks the same question three times gets 0, 1 and 2, and so three different answers from the cache.
        """
        with self._lock:
            taken = self._repeats[request]
            number = next(candidate for candidate in count() if candidate not in taken)
            taken.add(number)
            return number

    def note_wait(self, seconds: float) -> None:
        with self._lock:
            self.waited_seconds += seconds

    def give_back_number(self, request: str, number: int) -> None:
        """Free the number of a request that failed, so that the SDK's retry takes its place."""
        self._repeats[request].discard(number)

    def refuse(self, refusal: CallRefused, is_forked: bool = False) -> BaseException:
        """Note a refusal, and return what to raise. The case ends by the refusal, even if the test catches it."""
        self.refusal = self.refusal or refusal
        if is_forked or threading.current_thread() not in (self.thread, threading.main_thread()):
            return RefusedInAPool(str(refusal))
        return refusal

    def confirm_or_doubt_answers(self, has_errored: bool) -> None:
        """Mark the caller's answers in the cache as good or, if it has errored, mark the suspects as doubted.

        A doubted answer is asked for again in the next run. Say that a case gets the answers A, B and C, and raises:

        1. The last answer may have caused that, so C is doubted. The next run replays A and B, and asks for C again.
        2. If the case raises again, asking for C didn't help. So A, B and C are all doubted.
        """
        if self.refusal:  # That says nothing of the answers.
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


class Owners:
    """This knows which test or fixture is calling.

    Usually one test runs at a time, and a call is that test's, whatever the thread. While cases overlap, a call belongs
    to the case in whose context it is made. Outside those contexts and the main thread, its owner is unknown.
    """

    def __init__(self, nobody: Caller, why_unknown: str) -> None:
        """`why_unknown` tells the user how a call came to have no known owner, and what to do."""
        self.nobody = nobody  # It takes the calls that are no test's, and those of an unknown owner.
        self.running = nobody  # the test or the fixture that the main thread is at
        self.overlapping: set[Caller] = set()
        self.why_unknown = why_unknown

    def begin_overlap(self, caller: Caller) -> None:
        """Note that a case runs beside others. Call this from the thread and the context that run the case."""
        _IN_CONTEXT.set(caller)
        self.overlapping.add(caller)
        caller.thread = threading.current_thread()

    def end_overlap(self, caller: Caller) -> None:
        self.overlapping.discard(caller)

    def current(self) -> Caller | None:
        """Return the owner of a call that is made here and now, or None if it is unknown."""
        caller = _IN_CONTEXT.get()
        if not self.overlapping or caller in self.overlapping or threading.current_thread() is threading.main_thread():
            return caller or self.running
        return None


def pass_the_owner_to_threads(patches: "Patches") -> None:
    """Give a thread, or a job in a pool, the case and the judge of the code that starts it.

    A new thread has a context of its own, and a pool's thread serves one case after another, agents and judges alike.
    """

    def run_as(
        caller: Caller | None, judge: JudgeBlock | None, function: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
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
