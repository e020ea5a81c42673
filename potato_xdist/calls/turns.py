"""One request's dealings with the job's limits: when it may be sent, and whether to send it again after a 429."""

from collections.abc import Generator, Mapping

from potato_xdist.calls import protocols
from potato_xdist.calls.limits import Coordinator

_MAX_ATTEMPTS = 20
_MAX_WAIT = 600.0  # seconds that 429s may ask one call to wait, in all


class Turn:
    def __init__(self, coordinator: Coordinator, host: str) -> None:
        self._coordinator = coordinator
        self._host = host
        self._ticket = self._attempts = 0
        self._waited = 0.0

    def waits(self) -> Generator[float, None, str | None]:
        """Yields the seconds to sleep before the request is sent. Returns why it may not be sent at all, if so."""
        permit = self._coordinator.admit(self._host, None)
        while permit.wait:
            yield permit.wait
            permit = self._coordinator.admit(self._host, permit.ticket)
        self._ticket, self._attempts = permit.ticket, self._attempts + 1
        return permit.refusal

    def should_retry(self, headers: Mapping[str, str], content: bytes) -> bool:
        """After a 429."""
        seconds = protocols.retry_after(headers, content)
        self._waited += seconds or 0
        if protocols.is_final_refusal(headers, content) or self._waited > _MAX_WAIT or self._attempts >= _MAX_ATTEMPTS:
            return False
        # A server that names no time gets longer and longer.
        seconds = min(2.0 ** (self._attempts - 1), 30) if seconds is None else seconds
        self._coordinator.hold(self._host, self._ticket, seconds)
        return True

    def was_accepted(self) -> None:
        """The server has begun a successful answer."""
