"""The bodies of httpx's responses: one from the cache, and one that is copied as the test reads it."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import cache
from time import sleep  # the real one: tests mock `time.sleep`, to skip an SDK's own waits
from types import ModuleType
from typing import Any

__tracebackhide__ = True


@cache
def stream_class(httpx: ModuleType, kind: type) -> type:
    """Each library accepts only streams of its own classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class Replayed:
    """Gives stored chunks, each at its time, to a sync or an async client."""

    def __init__(self, chunks: Iterable[tuple[float, bytes | None]], timeout: Exception) -> None:
        """`chunks` are as `Replay.chunks` gives them, and `timeout` is the error to raise in place of None."""
        self._chunks, self._timeout = chunks, timeout

    def __iter__(self) -> Iterator[bytes]:
        for seconds, chunk in self._chunks:
            if seconds:
                sleep(seconds)
            yield self._unless_timed_out(chunk)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        import anyio

        for seconds, chunk in self._chunks:
            if seconds:
                await anyio.sleep(seconds)
            yield self._unless_timed_out(chunk)

    def _unless_timed_out(self, chunk: bytes | None) -> bytes:
        if chunk is None:
            raise self._timeout
        return chunk


class Tapped:
    """Passes each piece on as it comes, and gives it to `keep`. Calls `end` when it is closed."""

    def __init__(self, stream: Any, keep: Callable[[bytes], None], end: Callable[[], None]) -> None:
        self._stream, self._keep, self._end = stream, keep, end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._stream:
            self._keep(piece)
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            self._keep(piece)
            yield piece

    def close(self) -> None:
        self._end()
        self._stream.close()

    async def aclose(self) -> None:
        self._end()
        await self._stream.aclose()
