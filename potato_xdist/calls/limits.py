"""One job's pace. The controller keeps it, for all of its workers."""

import threading
from collections import defaultdict, deque
from time import monotonic
from typing import NamedTuple, Protocol

from potato_xdist.calls.budget import Purse

_MARGIN = 0.975  # of a given rate, since requests don't arrive as evenly as they leave
_WINDOW = 1.0  # seconds: the shortest over which a server is taken to count requests
_SLOWDOWN = 0.9
_FIRST_GROWTH, _LATER_GROWTH = 1.08, 1.004  # of the pace, each second: until a second 429 shows the limit, and after
_MEMORY = 60.0  # seconds of requests from which a limit is guessed


class Permit(NamedTuple):
    """The answer to a wish to send: now, after a wait, or not at all."""

    wait: float = 0.0  # then ask again
    refusal: str | None = None
    ticket: int = 0  # the number of holds so far, to give back with the next question or a 429


class Coordinator(Protocol):
    def admit(self, host: str, ticket: int | None) -> Permit:
        """`ticket` is None at first, and after a wait that of its permit."""

    def hold(self, host: str, ticket: int, seconds: float) -> None:
        """A request got a 429."""


class Pace:
    """Spaces one host's requests evenly. Without a given rate, it learns one from the 429s."""

    def __init__(self, rate: float | None) -> None:
        self._given = rate and rate * _MARGIN
        self._learned: float | None = None
        self._holds = 0
        self._held_until = self._next_turn = 0.0
        self._sent: deque[float] = deque()  # since the last hold

    def admit(self, now: float, ticket: int | None) -> Permit:
        if ticket != self._holds:  # it has no turn, or a hold has come in between
            turn = max(now, self._held_until, self._next_turn)
            self._next_turn = turn + self._gap(turn)
            if turn > now:
                return Permit(turn - now, ticket=self._holds)
        self._sent.append(now)
        while self._sent[0] < now - _MEMORY:
            self._sent.popleft()
        return Permit(ticket=self._holds)

    def hold(self, now: float, ticket: int, seconds: float) -> None:
        if ticket == self._holds:  # else it was sent before the hold that is on, and says nothing new of the rate
            since = now - self._sent[0] if self._sent else 0.0
            guess = max(len(self._sent) - 1, 1) / (since + max(seconds, _WINDOW))
            if seconds <= _WINDOW:  # workers start one by one, so the last second tells more than the slow ones before
                guess = max(guess, _SLOWDOWN * min(sum(now - _WINDOW < each for each in self._sent) - 1, 3 * guess))
            gap = self._gap(now)
            self._learned = _SLOWDOWN / gap if gap else guess
            self._sent.clear()
        elif now + seconds <= self._held_until + _WINDOW / 2:
            if self._holds == 1 and self._learned:  # one more of the first guess's requests was not accepted
                self._learned = max(self._learned - 1 / max(seconds, _WINDOW), self._learned * _SLOWDOWN)
            return
        self._holds += 1
        self._held_until = self._next_turn = max(self._held_until, now + seconds)

    def _gap(self, now: float) -> float:
        rate = self._given
        if self._learned:
            growth = _FIRST_GROWTH if self._holds == 1 and not self._given else _LATER_GROWTH
            learned = self._learned * growth ** min(max(now - self._held_until, 0), 1_000)
            rate = min(learned, rate or learned)
        return 1 / rate if rate else 0.0


class Limits:
    def __init__(self, purse: Purse, rate: float | None) -> None:
        self.purse = purse
        self._paces: dict[str, Pace] = defaultdict(lambda: Pace(rate))
        self._lock = threading.Lock()

    def admit(self, host: str, ticket: int | None) -> Permit:
        if refusal := self.purse.refusal():
            return Permit(refusal=refusal)
        with self._lock:
            return self._paces[host].admit(monotonic(), ticket)

    def hold(self, host: str, ticket: int, seconds: float) -> None:
        with self._lock:
            self._paces[host].hold(monotonic(), ticket, seconds)
