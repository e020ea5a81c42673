"""This module makes a replay take as long as its call did, so that a time which a test measures is true."""

from collections.abc import Callable, Iterator
from time import perf_counter

from msgspec import Struct

from potato_xdist.model.usage import Call


class Timing(Struct):
    """A `Timing` says when an answer arrived, in seconds after the successful try was sent. The cache stores it."""

    headers: float
    chunks: list[tuple[int, float]] = []  # of a streamed answer: the size of each, and its time
    timeout: float | None = None  # the longest silence that the client allowed

    @classmethod
    def estimated(cls, call: Call) -> "Timing":
        """Estimate the timing of an answer that version 0.3.0 stored, which has only the time of all its tries.

        The successful try was the shortest, so it took at most an even share.
        """
        return cls((call.seconds or 0) / (call.timeouts + 1))


class Replay:
    """A `Replay` plays one answer once. It only says how long to sleep, so that sync and async clients can share it."""

    def __init__(self, content: bytes, timing: Timing, began: float, on_wait: Callable[[float], None]) -> None:
        """`began` is when the test made its request, by `perf_counter`. `on_wait` is called with each sleep."""
        self._content = content
        self._timing = timing
        self._began = began
        self._on_wait = on_wait
        self._reached = 0.0  # the latest moment that has been slept until

    def times_out_at(self, timeout: float | None, is_stream: bool) -> float | None:
        """Return when a client with this read time-out gives up, if that is before `send` returns.

        Say that the headers came after 1 s and the body after 5 s. A time-out of 3 s ends the call at 4 s, as a
        time-out limits each silence and not the total. For a stream, `send` returns with the headers, so the result is
        None.
        """
        # The times include waits that no read time-out covers, as for a connection. So a time-out that the answer has
        # met once is never held against it.
        if timeout is None or (self._timing.timeout is not None and timeout >= self._timing.timeout):
            return None
        arrivals = [self._timing.headers]
        if not is_stream:
            arrivals += (moment for _, moment in self._timing.chunks)
        last = 0.0
        for moment in arrivals:
            if moment - last > timeout:
                return last + timeout
            last = moment
        return None

    def until_response(self, is_stream: bool) -> float:
        """Return the seconds to sleep before `send` returns: until a stream's headers, or else the whole answer."""
        chunks = self._timing.chunks
        return self.until(chunks[-1][1] if chunks and not is_stream else self._timing.headers)

    def chunks(self, timeout: float | None) -> Iterator[tuple[float, bytes | None]]:
        """Yield the seconds to sleep before each chunk, and the chunk. None stands for the client's time-out."""
        is_shorter = timeout is not None and (self._timing.timeout is None or timeout < self._timing.timeout)
        start = 0
        for size, moment in self._timing.chunks or [(len(self._content), self._timing.headers)]:
            seconds = self._left_until(moment)
            if timeout is not None and is_shorter and seconds > timeout:
                yield self.until(moment - seconds + timeout), None
                return
            yield self.until(moment), self._content[start : start + size]
            start += size

    def until(self, moment: float) -> float:
        """Return the seconds to sleep until `moment`. The time since the request counts, so no overhead adds up."""
        seconds = self._left_until(moment)
        self._reached = max(self._reached, moment)
        self._on_wait(seconds)
        return seconds

    def _left_until(self, moment: float) -> float:
        # A test may have frozen the clock, and then only the sleeps so far tell the time.
        return max(0.0, moment - max(perf_counter() - self._began, self._reached))
