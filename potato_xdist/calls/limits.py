"""One job's budget. The controller keeps it, for all of its workers.

When each request to one host may be sent.

The first 429, and later a run of them, sets a window: no more requests a second than the host took in the last one.
As in TCP's CUBIC, the window then grows with the cube of the time, after a rest if the same limit has been met twice.
So a limit that holds refuses few requests, and one that has gone is soon forgotten.

A turn is only a moment in time. Nothing is handed back, so a call that dies or is cancelled leaks nothing.

One job's limits on model calls. The controller keeps them, for all of its workers.

One request's dealings with the job's limits: when it may be sent, and whether to send it again after a 429.
"""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping
from enum import Enum
from time import monotonic
from typing import NamedTuple, Protocol

from potato_xdist.calls import protocols
from potato_xdist.config.values import Budget
from potato_xdist.model.usage import Call


class BudgetKeeper:
    """`on_stop` hears why no more calls may start."""

    def __init__(self, budget: Budget | None, on_stop: Callable[[str], None]) -> None:
        self._budget = budget
        self._on_stop = on_stop
        self._spent = 0.0
        self._dearest: dict[str, float] = {}  # by model
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Why a call may not start now, if so."""
        with self._lock:
            if self._budget and self._spent >= self._budget.amount:
                self._stop(f"the budget of {self._budget} is spent. Rerun with --potato-resume to spend another.")
            return self._refusal

    def spend(self, call: Call, asked_for: str) -> None:
        """A call of unknown cost counts as the dearest so far to that model."""
        if not self._budget:
            return
        with self._lock:
            amount = call.tokens if self._budget.is_in_tokens else call.cost
            if amount is None and asked_for not in self._dearest:
                self._stop(f"the budget can't be kept, as {call.why_unknown}")
                return
            dearest = self._dearest[asked_for] = max(self._dearest.get(asked_for, 0), amount or 0)
            self._spent += dearest if amount is None else amount

    def _stop(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._on_stop(reason)


_MARGIN = 0.975  # of a given rate, since requests don't arrive as evenly as they leave
_PERIOD = 1.1  # seconds in which a window's requests may be sent: one, and a margin for the same reason
_GROWTH = 10  # requests that a window gains in its first second of growth
_REST_PER_REQUEST, _MAX_REST = 0.4, 8.0  # seconds. A smaller window rests less, as in CUBIC.
_LAG = 0.5  # seconds by which one 429 may be slower to arrive than another
_PATIENCE = 0.9  # seconds for which a host may refuse everything, beyond the wait that it asked for
_MEMORY = 600.0  # seconds


class RefusalReason(Enum):
    """Why a request got a 429, as far as the other requests show."""

    LIMIT = "limit"  # there are too many
    REQUEST = "request"  # it was refused again, and only first tries got through meanwhile
    HOST = "host"  # nothing gets through, and waiting hasn't helped


class Reservation(NamedTuple):
    turn: float  # when the request may be sent
    version: int  # of the window. A new window cancels the reservation.


class Pace:
    """`rate` is the most requests a second, if the user gave one. Times are seconds on one clock."""

    def __init__(self, rate: float | None) -> None:
        self._gap = 1 / (rate * _MARGIN) if rate else 0.0
        self._all, self._first_tries = _Log(), _Log()
        self._window = self._version = 0  # a window of 0 is none
        self._set_at, self._rest = float("-inf"), 0.0
        self._refusing_since: float | None = None
        self._hopeless_from = 0.0

    def reserve(self, now: float, earlier: Reservation | None, is_retry: bool) -> Reservation:
        """The next free turn, unless the request has an `earlier` reservation that still holds."""
        if earlier and earlier.version == self._version:
            return earlier
        turn = max(now, self._all.last + self._gap)
        if self._window:
            window = self._window + self._growth(turn)
            turn = max(turn, self._all.last + 0.5 / window)  # a burst would overshoot before its first 429 came back
            if len(self._all.accepted) >= window:
                turn = max(turn, self._all.accepted[-window] + _PERIOD)
        self._all.add(turn, now)
        if not is_retry:
            self._first_tries.add(turn, now)
        return Reservation(turn, self._version)

    def refuse(self, now: float, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        """The request of `turn` got a 429, and would `wait`. If it is a retry, its last 429 was at `earlier_turn`."""
        is_retry = earlier_turn is not None
        self._all.refuse(turn)
        if not is_retry:
            self._first_tries.refuse(turn)
        if self._is_hopeless(now, turn, wait):
            self._set_window(now, 0)
            return RefusalReason.HOST
        if earlier_turn is not None and self._is_alone(earlier_turn, turn):
            self._rest = min(self._rest, now - self._set_at)  # requests like this one may have set the window
            return RefusalReason.REQUEST
        self._learn(now, turn, is_retry)
        return RefusalReason.LIMIT

    def _is_hopeless(self, now: float, turn: float, wait: float) -> bool:
        if self._refusing_since is None or _count(self._all.accepted, self._refusing_since, turn - _LAG):
            self._refusing_since, self._hopeless_from = turn - _LAG, now + wait + _PATIENCE
        return now > self._hopeless_from

    def _is_alone(self, earlier_turn: float, turn: float) -> bool:
        """Whether no other retry got through meanwhile. Under a limit, some would."""
        first, last = earlier_turn - _LAG, turn - _LAG
        return _count(self._first_tries.accepted, first, last) == _count(self._all.accepted, first, last)

    def _learn(self, now: float, turn: float, is_retry: bool) -> None:
        latest = self._all.refused[-1]
        accepted, _ = self._all.counts(latest - 1, latest)
        is_same_limit = self._window and abs(accepted - self._window) <= self._window * (_PERIOD - 1)
        if turn <= self._set_at:  # the window was set before this 429 came, and counted its request as accepted
            self._set_window(now, accepted, rest=self._rest)
        elif is_same_limit and self._growth(turn):
            self._set_window(now, accepted, rest=min(accepted * _REST_PER_REQUEST, _MAX_REST))
        elif not self._version or (self._all if is_retry else self._first_tries).is_in_a_run(turn):
            self._set_window(now, accepted)

    def _growth(self, turn: float) -> int:
        return int(_GROWTH * max(turn - self._set_at - self._rest, 0) ** 3)

    def _set_window(self, now: float, window: int, rest: float = 0.0) -> None:
        if window or self._window:
            self._all.cancel_after(now)
            self._first_tries.cancel_after(now)
            self._version += 1
        self._window, self._set_at, self._rest = window, now, rest


class _Log:
    """Turns in order, past and reserved. Each counts as accepted until it is refused."""

    def __init__(self) -> None:
        self.accepted: list[float] = []
        self.refused: list[float] = []

    @property
    def last(self) -> float:
        return max(self.accepted[-1:] + self.refused[-1:], default=float("-inf"))

    def add(self, turn: float, now: float) -> None:
        self.accepted.append(turn)
        for turns in (self.accepted, self.refused):
            del turns[: bisect_left(turns, now - _MEMORY)]

    def refuse(self, turn: float) -> None:
        if _count(self.accepted, turn, turn):
            del self.accepted[bisect_left(self.accepted, turn)]
        insort(self.refused, turn)

    def cancel_after(self, now: float) -> None:
        del self.accepted[bisect_right(self.accepted, now) :]

    def counts(self, first: float, last: float) -> tuple[int, int]:
        """The accepted and the refused."""
        return _count(self.accepted, first, last), _count(self.refused, first, last)

    def is_in_a_run(self, turn: float) -> bool:
        """Whether a refused turn is next to another, or one of many in its second. A stray 429 shows no limit."""
        after = bisect_right(self.accepted, turn)
        first = self.accepted[after - 1] if after else turn - 1
        last = self.accepted[after] if after < len(self.accepted) else turn + 1
        accepted, refused = self.counts(turn - 1, turn)
        return _count(self.refused, first, last) > 1 or refused > max(2, accepted / 5)


def _count(times: list[float], first: float, last: float) -> int:
    return max(bisect_right(times, last) - bisect_left(times, first), 0)


_MAX_SLEEP = 1.0  # seconds, so that a request soon hears if its turn has changed, or the budget is spent


class Permit(NamedTuple):
    """The answer to a wish to send: now, after a wait, or not at all."""

    wait: float = 0.0  # then ask again
    refusal: str | None = None
    reservation: Reservation | None = None  # to give back with the next question


class Coordinator(Protocol):
    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        """`reservation` is None at first, and after a wait that of its permit."""

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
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

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        with self._lock:
            return self._paces[host].refuse(self._clock(), turn, earlier_turn, wait)


_MAX_STRIKES = 4  # times in a row that a request is refused again while others get through
_MIN_WAIT = 0.5  # seconds, also if a 429 names none
_MAX_WAIT = 120.0  # seconds that one 429 may ask for, as in OpenAI's SDK
_MAX_TOTAL_WAIT = 600.0


class Turns:
    """What the requests of one process share."""

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator
        # Each with its last turn. An SDK sends them again by itself, and we must not multiply its tries by ours.
        self.struck_out: deque[tuple[object, float]] = deque(maxlen=100)


class Turn:
    """One request's place in the job's queue, through all its tries. `request` is equal for the same requests."""

    def __init__(self, turns: Turns, host: str, request: object = None) -> None:
        self._turns = turns
        self._host = host
        self._request = request
        self._turn: float | None = None
        self._earlier_turn: float | None = None
        self._strikes = 0
        self._wait = self._waited = 0.0
        for other, earlier_turn in turns.struck_out.copy():
            if other == request:
                self._earlier_turn, self._strikes = earlier_turn, _MAX_STRIKES

    def waits(self) -> Generator[float, None, str | None]:
        """Yields the seconds to sleep before the request is sent. Returns why it may not be sent at all, if so."""
        is_retry = self._earlier_turn is not None
        if self._wait:
            yield self._wait
        permit = self._turns.coordinator.admit(self._host, None, is_retry)
        while permit.wait:
            yield permit.wait
            permit = self._turns.coordinator.admit(self._host, permit.reservation, is_retry)
        self._turn = permit.reservation.turn if permit.reservation else None
        return permit.refusal

    def should_retry(self, headers: Mapping[str, str], content: bytes) -> bool:
        """After a 429."""
        self._wait = max(protocols.retry_after(headers, content) or 0, _MIN_WAIT)
        self._waited += self._wait
        if protocols.is_final_refusal(headers, content) or self._wait > _MAX_WAIT or self._waited > _MAX_TOTAL_WAIT:
            return False
        if self._turn is None:  # it might have been a mock's, so it was sent without a turn
            return True
        cause = self._turns.coordinator.report_429(self._host, self._turn, self._earlier_turn, self._wait)
        self._earlier_turn = self._turn
        if cause is RefusalReason.HOST or self._strikes == _MAX_STRIKES:
            return False
        self._strikes = self._strikes + 1 if cause is RefusalReason.REQUEST else 0
        if self._strikes == _MAX_STRIKES:
            self._turns.struck_out.append((self._request, self._earlier_turn))
        return self._strikes < _MAX_STRIKES
