"""This module enforces one job's limits on model calls: its budget, and the pace of its requests to each host.

The controller keeps one `Limits` for all of its workers. That has the `BudgetKeeper`, and a `_Pace` for each host. In a
worker, each request has a `PacedRequest`, which asks the controller when to send and whether to retry after a 429.

A "turn" is the moment at which a request may be sent. It is only a time. Nothing is handed back, so a
call that dies or is cancelled leaks nothing.
"""

import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping
from enum import Enum
from time import monotonic
from typing import NamedTuple, Protocol

from potato_xdist.config.values import Budget
from potato_xdist.model.usage import Call

# These set the pace of requests to a host.
_RATE_MARGIN = 0.975  # of a given rate, since requests don't arrive as evenly as they leave
_PERIOD = 1.1  # seconds in which a window's requests may be sent: one, and a margin for the same reason
_GROWTH = 10  # requests that a window gains in its first second of growth
_REST_PER_REQUEST = 0.4  # seconds of rest for each request in a window. A smaller window rests less, as in CUBIC.
_MAX_REST = 8.0  # seconds
_LAG = 0.5  # seconds by which one 429 may be slower to arrive than another
_PATIENCE = 0.9  # seconds for which a host may refuse everything, beyond the wait that it asked for
_MEMORY = 600.0  # seconds for which a past turn is remembered

# These limit the waits and the retries of one request.
_MAX_SLEEP = 1.0  # seconds, so that a request soon hears if its turn has changed, or the budget is spent
_MAX_STRIKES = 4  # times in a row that a request is refused again while others get through
_MIN_WAIT = 0.5  # seconds, also if a 429 names none
_MAX_WAIT = 120.0  # seconds that one 429 may ask for, as in OpenAI's SDK
_MAX_TOTAL_WAIT = 600.0  # seconds that all of a request's 429s may ask for


class RefusalReason(Enum):
    """This says why a request got a 429, as far as the other requests show."""

    LIMIT = "limit"  # There are too many requests.
    REQUEST = "request"  # It was refused again, and only first tries got through meanwhile.
    HOST = "host"  # Nothing gets through, and waiting hasn't helped.


class Reservation(NamedTuple):
    """A `Reservation` is a request's claim to a turn."""

    turn: float  # when the request may be sent
    version: int  # of the window. A new window cancels the reservation.


class Permit(NamedTuple):
    """A `Permit` tells a request to go now, to wait, or not to go at all."""

    wait: float = 0.0  # seconds to sleep before asking again
    refusal: str | None = None  # why it may not be sent
    reservation: Reservation | None = None  # to give back with the next question


class BudgetKeeper:
    """A `BudgetKeeper` adds up what a job spends. `on_stop` is called once, with why no more calls may start."""

    def __init__(self, budget: Budget | None, on_stop: Callable[[str], None]) -> None:
        self._budget = budget
        self._on_stop = on_stop
        self._spent = 0.0
        self._dearest: dict[str, float] = {}  # by model
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Return why no call may start, or None if one may."""
        with self._lock:
            if self._budget and self._spent >= self._budget.amount:
                self._stop(f"the budget of {self._budget} is spent. Rerun with --potato-resume to spend another.")
            return self._refusal

    def spend(self, call: Call, asked_for: str) -> None:
        """Count a call against the budget. `asked_for` is the model that its request named.

        A call of unknown cost counts as the dearest so far to that model: after $0.01 and $0.03, it counts as $0.03. If
        there is no earlier call to go by, the budget can't be kept, and the job stops.
        """
        if not self._budget:
            return
        with self._lock:
            amount = call.tokens if self._budget.is_in_tokens else call.cost
            if amount is not None:
                self._dearest[asked_for] = max(self._dearest.get(asked_for, 0), amount)
                self._spent += amount
            elif asked_for in self._dearest:
                self._spent += self._dearest[asked_for]
            else:
                self._stop(f"the budget can't be kept, as {call.why_unknown}")

    def _stop(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._on_stop(reason)


class _Pace:
    """This decides when each request to one host may be sent. All times are seconds on one clock.

    The "window" is the most requests that may be sent in `_PERIOD`. There is none until the host gives a 429. As in
    TCP's CUBIC, a window then grows with the cube of the time. So a limit that holds refuses few requests, and one that
    has gone is soon forgotten.

    Say that a host takes 10 requests a second:

    1. The first 429 comes. The host took 10 in the last second, so the window is 10.
    2. The window grows at once: by 1 after 0.5 s, by 10 after 1 s, and by 80 after 2 s.
    3. As it grows, another 429 comes, and the host has again taken 10. That is the same limit, so the window goes back
       to 10, and this time it rests for 4 s before it grows.
    """

    def __init__(self, rate: float | None) -> None:
        """`rate` is the most requests a second, if the user gave one."""
        self._gap = 1 / (rate * _RATE_MARGIN) if rate else 0.0  # the least time between two turns
        self._all = _TurnLog()
        self._first_tries = _TurnLog()  # the same turns, without those of retries
        self._window = 0  # 0 means that there is none.
        self._version = 0  # how often a window has been set or lifted
        self._set_at = float("-inf")  # when the window was set
        self._rest = 0.0  # how long after that it starts to grow
        self._refusing_since: float | None = None  # the start of the time in which the host may have taken nothing
        self._give_up_at = 0.0  # if it still has taken nothing by then

    def reserve(self, now: float, earlier: Reservation | None, is_retry: bool) -> Reservation:
        """Reserve the next free turn, unless the request has an `earlier` reservation that still holds.

        With a window of 10, turns are at least 0.05 s apart, and the 11th is at least 1.1 s after the first.
        """
        if earlier and earlier.version == self._version:
            return earlier
        turn = max(now, self._all.last + self._gap)
        if self._window:
            window = self._window + self._growth(turn)
            # Turns are spread out, because a burst would overshoot before its first 429 came back.
            turn = max(turn, self._all.last + 0.5 / window)
            if len(self._all.accepted) >= window:
                turn = max(turn, self._all.accepted[-window] + _PERIOD)
        self._all.add(turn, now)
        if not is_retry:
            self._first_tries.add(turn, now)
        return Reservation(turn, self._version)

    def refuse(self, now: float, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        """Take note that the request which was sent at `turn` got a 429, and return the likely reason.

        `wait` is how long it would wait before a retry. If it is a retry itself, `earlier_turn` is the turn of its last
        refused try.
        """
        is_retry = earlier_turn is not None
        self._all.refuse(turn)
        if not is_retry:
            self._first_tries.refuse(turn)
        if self._is_hopeless(now, turn, wait):
            self._set_window(now, 0)  # Pacing would only make the requests fail more slowly.
            return RefusalReason.HOST
        if earlier_turn is not None and self._no_retry_got_through(earlier_turn, turn):
            self._rest = min(self._rest, now - self._set_at)  # Requests like this may have set the window: let it grow.
            return RefusalReason.REQUEST
        self._adjust_window(now, turn, is_retry)
        return RefusalReason.LIMIT

    def _is_hopeless(self, now: float, turn: float, wait: float) -> bool:
        """Tell whether the host has refused everything for longer than it asked us to wait.

        Say that a 429 comes at 10.0 s and asks for 2 s. A 429 after 12.9 s is then hopeless, unless some request got
        through in between. If one did, the count starts again.
        """
        settled_until = turn - _LAG  # A later request may only look accepted, as its 429 may be on the way.
        if self._refusing_since is None or _count_between(self._all.accepted, self._refusing_since, settled_until):
            self._refusing_since = settled_until
            self._give_up_at = now + wait + _PATIENCE
        return now > self._give_up_at

    def _no_retry_got_through(self, earlier_turn: float, turn: float) -> bool:
        """Tell whether all that the host took between two tries of a request were first tries.

        Under a rate limit, some retries would get through. If none does, the host refuses those requests for what they
        are, such as too large, and a slower pace wouldn't help.
        """
        first, last = earlier_turn - _LAG, turn - _LAG
        first_tries = _count_between(self._first_tries.accepted, first, last)
        return first_tries == _count_between(self._all.accepted, first, last)

    def _adjust_window(self, now: float, turn: float, is_retry: bool) -> None:
        """Set the window to what the host took in the second before its latest 429, unless this 429 is a stray."""
        latest = self._all.refused[-1]
        accepted, _ = self._all.counts(latest - 1, latest)
        is_same_limit = self._window and abs(accepted - self._window) <= self._window * (_PERIOD - 1)
        is_first_window = not self._version
        log = self._all if is_retry else self._first_tries
        if turn <= self._set_at:
            # The window was set while this 429 was on its way, so it counted the request as accepted. Correct it.
            self._set_window(now, accepted, rest=self._rest)
        elif is_same_limit and self._growth(turn):
            # The window has grown into the same limit again, so stay below that for a while.
            self._set_window(now, accepted, rest=min(accepted * _REST_PER_REQUEST, _MAX_REST))
        elif is_first_window or log.is_one_of_several_refusals(turn):
            self._set_window(now, accepted)

    def _growth(self, turn: float) -> int:
        """Return how many requests the window has gained by the time of `turn`."""
        return int(_GROWTH * max(turn - self._set_at - self._rest, 0) ** 3)

    def _set_window(self, now: float, window: int, rest: float = 0.0) -> None:
        """Set a window, or lift it with 0. That cancels the future turns, so that they are reserved anew."""
        if window or self._window:
            self._all.cancel_after(now)
            self._first_tries.cancel_after(now)
            self._version += 1
        self._window = window
        self._set_at = now
        self._rest = rest


class _TurnLog:
    """This holds past and reserved turns, in order. Each counts as accepted until it is refused."""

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
        if _count_between(self.accepted, turn, turn):
            del self.accepted[bisect_left(self.accepted, turn)]
        insort(self.refused, turn)

    def cancel_after(self, now: float) -> None:
        del self.accepted[bisect_right(self.accepted, now) :]

    def counts(self, first: float, last: float) -> tuple[int, int]:
        """Return how many turns were accepted from `first` to `last`, and how many were refused."""
        return _count_between(self.accepted, first, last), _count_between(self.refused, first, last)

    def is_one_of_several_refusals(self, turn: float) -> bool:
        """Tell whether a refused turn is next to another, or is one of many in its second.

        A stray 429 shows no limit. With + for accepted and x for refused, "++x++" is a stray, and "++xx+" is not. Nor
        is the last of "x+x+x" within a second: "many" is more than 2, and more than a fifth of the accepted.
        """
        place = bisect_right(self.accepted, turn)
        previous_accepted = self.accepted[place - 1] if place else turn - 1
        next_accepted = self.accepted[place] if place < len(self.accepted) else turn + 1
        if _count_between(self.refused, previous_accepted, next_accepted) > 1:
            return True
        accepted, refused = self.counts(turn - 1, turn)
        return refused > max(2, accepted / 5)


def _count_between(times: list[float], first: float, last: float) -> int:
    """Return how many of the sorted `times` lie from `first` to `last`, both included."""
    return max(bisect_right(times, last) - bisect_left(times, first), 0)


class JobLimits(Protocol):
    """A `JobLimits` is what a request asks: the job's `Limits`, or a worker's link to them."""

    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        """Ask whether a request may be sent. `reservation` is None at first, and then that of the last permit."""

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        """Report that the request which was sent at `turn` got a 429, and return the likely reason.

        `earlier_turn` is the turn of its last refused try, if any. It would `wait` these seconds before a retry.
        """


class Limits:
    """These are the budget and the paces of one job. `rate` is the most requests a second to each host, if given."""

    def __init__(self, budget: BudgetKeeper, rate: float | None, clock: Callable[[], float] = monotonic) -> None:
        self.budget = budget
        self._paces: dict[str, _Pace] = defaultdict(lambda: _Pace(rate))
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


class SharedPacing:
    """This holds what the requests of one process share."""

    def __init__(self, coordinator: JobLimits) -> None:
        self.coordinator = coordinator
        # These are the requests that we gave up on, each with its last turn. An SDK sends them again by itself, and we
        # must not multiply its tries by ours.
        self.abandoned: deque[tuple[object, float]] = deque(maxlen=100)


class PacedRequest:
    """This takes one request through the job's limits, for all of its tries.

    `request` is any value that is equal for equal requests.
    """

    def __init__(self, pacing: SharedPacing, host: str, request: object = None) -> None:
        self._pacing = pacing
        self._host = host
        self._request = request
        self._turn: float | None = None  # of the latest try
        self._earlier_turn: float | None = None  # of the last try that got a 429
        self._strikes = 0
        self._wait = 0.0  # seconds before the next try
        self._total_wait = 0.0
        for other, earlier_turn in pacing.abandoned.copy():
            if other == request:
                self._earlier_turn = earlier_turn
                self._strikes = _MAX_STRIKES

    def waits(self) -> Generator[float, None, str | None]:
        """Yield the seconds to sleep before the request is sent. Return why it may not be sent at all, if so."""
        is_retry = self._earlier_turn is not None
        if self._wait:
            yield self._wait
        permit = self._pacing.coordinator.admit(self._host, None, is_retry)
        while permit.wait:
            yield permit.wait
            permit = self._pacing.coordinator.admit(self._host, permit.reservation, is_retry)
        self._turn = permit.reservation.turn if permit.reservation else None
        return permit.refusal

    def should_retry(self, headers: Mapping[str, str], content: bytes) -> bool:
        """Tell whether to send the request again, after a 429 with these headers and this body.

        - Under a rate limit, it is retried until it gets through, or its waits add up to 10 minutes.
        - If the host says that waiting won't help, or refuses everything, the SDK gets the 429.
        - If the host refuses only this request, each refused retry is a strike, and the fourth is the last. So it is
          sent 5 times. If the SDK then retries it twice, those get one try each, which makes 7 and not 15.
        """
        from potato_xdist.calls import protocols  # Every eval run imports this module, and few need that one.

        self._wait = max(protocols.retry_after(headers, content) or 0, _MIN_WAIT)
        self._total_wait += self._wait
        if protocols.is_final_refusal(headers, content) or self._wait > _MAX_WAIT or self._total_wait > _MAX_TOTAL_WAIT:
            return False
        if self._turn is None:  # It might have been a mock's, so it was sent without a turn.
            return True

        reason = self._pacing.coordinator.report_429(self._host, self._turn, self._earlier_turn, self._wait)
        self._earlier_turn = self._turn
        if reason is RefusalReason.HOST or self._strikes == _MAX_STRIKES:
            return False
        self._strikes = self._strikes + 1 if reason is RefusalReason.REQUEST else 0
        if self._strikes == _MAX_STRIKES:
            self._pacing.abandoned.append((self._request, self._earlier_turn))
            return False
        return True
