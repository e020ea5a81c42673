"""One job's limits on model calls. The controller keeps them, for all of its workers."""

import threading
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple, Protocol

from potato_xdist.calls.budget import BudgetKeeper
from potato_xdist.calls.pace import Cause, Pace, Reservation

_MAX_SLEEP = 1.0  # seconds, so that a request soon hears if its turn has changed, or the budget is spent


class Permit(NamedTuple):
    """The answer to a wish to send: now, after a wait, or not at all."""

    wait: float = 0.0  # then ask again
    refusal: str | None = None
    reservation: Reservation | None = None  # to give back with the next question


class Coordinator(Protocol):
    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        """`reservation` is None at first, and after a wait that of its permit."""

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> Cause:
        """`earlier_turn` is that of the request's last 429, if any. It would `wait` these seconds before a retry."""


class Limits:
    def __init__(self, budget: BudgetKeeper, rate: float | None, clock: Callable[[], float] = monotonic) -> None:
        self.budget = budget
        self._paces: dict[str, Pace] = defaultdict(lambda: Pace(rate))
        self._clock = clock
        self._lock = threading.Lock()

    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        if refusal := self.budget.refusal():
            return Permit(refusal=refusal)
        with self._lock:
            now = self._clock()
            reservation = self._paces[host].reserve(now, reservation, is_retry)
        return Permit(wait=min(max(reservation.turn - now, 0.0), _MAX_SLEEP), reservation=reservation)

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> Cause:
        with self._lock:
            return self._paces[host].refuse(self._clock(), turn, earlier_turn, wait)
