"""Whom a call counts against, and why one may be refused."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count

from potato_xdist.usage import Call


class CallRefused(BaseException):
    """No `Exception`, or an SDK would retry, and then report a connection error in its place."""


class BudgetSpent(CallRefused):
    pass


class NotInCache(CallRefused):
    """What differs is in its notes, which pytest shows, and which no record keeps."""


class Caller:
    """One attempt at a test, or one setup of a fixture that tests share."""

    def __init__(self, name: str, record: Callable[[Call], None], earlier: "Caller | None" = None) -> None:
        """After an `earlier` attempt, a retry gets answers of its own."""
        self.name = name
        self.record = record
        self.refusal: CallRefused | None = None
        self.saved_seconds = 0.0
        self.unfinished: set[Callable[[], None]] = set()  # each ends a stream that is still open
        self.unseen: list[Callable[[], None]] = []  # each records a call that `log_usage` has yet to account for
        self.given_up: list[tuple[object, Call]] = []  # each with its request, until that is sent again
        self._repeats: dict[str, set[int]] = earlier._repeats if earlier else defaultdict(set)
        self._lock = threading.Lock()

    def number(self, request: str) -> int:
        """Which of its identical requests this is."""
        with self._lock:
            taken = self._repeats[request]
            taken.add(number := next(each for each in count() if each not in taken))
            return number

    def give_back(self, request: str, number: int) -> None:
        """The request failed, so the SDK's retry is to take its place."""
        self._repeats[request].discard(number)

    def refuse(self, refusal: CallRefused) -> CallRefused:
        self.refusal = self.refusal or refusal
        return refusal

    def finish(self) -> None:
        pending = [*self.unfinished.copy(), *self.unseen]
        self.unseen = []
        for end in pending:
            end()
        while self.given_up:
            self.record(self.given_up.pop()[1])


# Where cases overlap in one process. Elsewhere the running test is the caller, whatever the thread.
CALLER: ContextVar[Caller | None] = ContextVar("potato_xdist_caller", default=None)
