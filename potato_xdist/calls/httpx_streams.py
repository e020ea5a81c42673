"""The bodies of httpx's responses: one from the cache, and one that is copied as the test reads it."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from types import ModuleType
from typing import Any

__tracebackhide__ = True


@cache
def stream_class(httpx: ModuleType, kind: type) -> type:
    """Each library accepts only streams of its own classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class Replayed:
    """Gives stored pieces, to a sync or an async client."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        yield from self._pieces

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._pieces:
            yield piece


class Tapped:
    """Passes each piece on as it comes, and keeps it in `pieces`. Calls `end` when it is closed."""

    def __init__(self, stream: Any, pieces: list[bytes], end: Callable[[], None]) -> None:
        self._stream, self._pieces, self._end = stream, pieces, end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._stream:
            self._pieces.append(piece)
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            self._pieces.append(piece)
            yield piece

    def close(self) -> None:
        self._end()
        self._stream.close()

    async def aclose(self) -> None:
        self._end()
        await self._stream.aclose()
