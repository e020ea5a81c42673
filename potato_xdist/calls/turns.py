"""One request's dealings with the job's limits: when it may be sent, and whether to send it again after a 429."""

from collections import deque
from collections.abc import Generator, Mapping

from potato_xdist.calls import protocols
from potato_xdist.calls.limits import Coordinator
from potato_xdist.calls.pace import Cause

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
        if cause is Cause.HOST or self._strikes == _MAX_STRIKES:
            return False
        self._strikes = self._strikes + 1 if cause is Cause.REQUEST else 0
        if self._strikes == _MAX_STRIKES:
            self._turns.struck_out.append((self._request, self._earlier_turn))
        return self._strikes < _MAX_STRIKES
