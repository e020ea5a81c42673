"""When each request to one host may be sent.

The first 429, and later a run of them, sets a window: no more requests a second than the host took in the last one.
As in TCP's CUBIC, the window then grows with the cube of the time, after a rest if the same limit has been met twice.
So a limit that holds refuses few requests, and one that has gone is soon forgotten.

A turn is only a moment in time. Nothing is handed back, so a call that dies or is cancelled leaks nothing.
"""

from bisect import bisect_left, bisect_right, insort
from enum import Enum
from typing import NamedTuple

_MARGIN = 0.975  # of a given rate, since requests don't arrive as evenly as they leave
_PERIOD = 1.1  # seconds in which a window's requests may be sent: one, and a margin for the same reason
_GROWTH = 10  # requests that a window gains in its first second of growth
_REST_PER_REQUEST, _MAX_REST = 0.4, 8.0  # seconds. A smaller window rests less, as in CUBIC.
_LAG = 0.5  # seconds by which one 429 may be slower to arrive than another
_PATIENCE = 0.9  # seconds for which a host may refuse everything, beyond the wait that it asked for
_MEMORY = 600.0  # seconds


class Cause(Enum):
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

    def refuse(self, now: float, turn: float, earlier_turn: float | None, wait: float) -> Cause:
        """The request of `turn` got a 429, and would `wait`. If it is a retry, its last 429 was at `earlier_turn`."""
        is_retry = earlier_turn is not None
        self._all.refuse(turn)
        if not is_retry:
            self._first_tries.refuse(turn)
        if self._is_hopeless(now, turn, wait):
            self._set_window(now, 0)
            return Cause.HOST
        if earlier_turn is not None and self._is_alone(earlier_turn, turn):
            self._rest = min(self._rest, now - self._set_at)  # requests like this one may have set the window
            return Cause.REQUEST
        self._learn(now, turn, is_retry)
        return Cause.LIMIT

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
