"""A replay takes as long as its call did, so that a time which a test measures is true."""

from collections.abc import Callable, Iterator
from time import perf_counter

from msgspec import Struct

from potato_xdist.model.usage import Call


class Timing(Struct):
    """When an answer arrived, in seconds after the successful attempt was sent."""

    headers: float
    chunks: list[tuple[int, float]] = []  # of a streamed answer: the size of each, and its time
    timeout: float | None = None  # the longest silence that the client allowed

    @classmethod
    def estimated(cls, call: Call) -> "Timing":
        """For an answer of 0.3.0, which has only the time of all attempts. The successful one was the shortest."""
        return cls((call.seconds or 0) / (call.timeouts + 1))


class Replay:
    """One playing of an answer. It says how long to sleep, so that sync and async clients share it."""

    def __init__(self, content: bytes, timing: Timing, began: float, on_wait: Callable[[float], None]) -> None:
        """`began` is when the test made its request, by `perf_counter`. `on_wait` hears of each sleep."""
        self._content, self._timing, self._began, self._on_wait = content, timing, began, on_wait
        self._reached = 0.0

    def times_out_at(self, timeout: float | None, is_stream: bool) -> float | None:
        """When a client with this read time-out gives up, if that is before `send` returns."""
        # The times include waits that no read time-out covers, as for a connection. So a time-out that the answer has
        # met once is never held against it.
        if timeout is None or (self._timing.timeout is not None and timeout >= self._timing.timeout):
            return None
        last = 0.0
        for moment in [self._timing.headers, *(moment for _, moment in self._timing.chunks if not is_stream)]:
            if moment - last > timeout:
                return last + timeout
            last = moment
        return None

    def until_response(self, is_stream: bool) -> float:
        """The seconds to sleep before `send` returns: for a stream's headers, or else for the whole answer."""
        chunks = self._timing.chunks
        return self.until(chunks[-1][1] if chunks and not is_stream else self._timing.headers)

    def chunks(self, timeout: float | None) -> Iterator[tuple[float, bytes | None]]:
        """Each chunk, with the seconds to sleep before it. None stands for the client's time-out."""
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
        """The seconds to sleep. What has passed since the request counts, so that no overhead adds up."""
        seconds = self._left_until(moment)
        self._reached = max(self._reached, moment)
        self._on_wait(seconds)
        return seconds

    def _left_until(self, moment: float) -> float:
        # A test may have frozen the clock, and then only the sleeps so far tell the time.
        return max(0.0, moment - max(perf_counter() - self._began, self._reached))
