"""Wraps `send` of httpx and httpx2, which the SDKs call, so that clients that exist already are seen too."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any

from potato_xdist.calls import protocols
from potato_xdist.calls.cache import Entry
from potato_xdist.calls.mocks import Route
from potato_xdist.calls.patches import Patches
from potato_xdist.calls.watcher import Exchange, Outgoing, Watcher
from potato_xdist.redaction import is_secret_name

__tracebackhide__ = True

# A transport may itself send through another client, which must not count the call again.
SENDING: ContextVar[Exchange | None] = ContextVar("potato_xdist_sending", default=None)

_sleep = time.sleep  # tests mock it, to skip an SDK's own waits
_OTHER_PROTOCOL = "in a protocol other than OpenAI's, Anthropic's and Gemini's"


def watch(httpx: ModuleType, watcher: Watcher, patches: Patches) -> None:
    def send(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        if request.method != "POST" or (route := Route(client, request.url, "handle_request")).is_a_mock:
            return usual(client, request, **options)
        if not (call := _Call.of(httpx, watcher, request, route, is_stream=options.get("stream", False))):
            for seconds in _unseen(watcher, request):
                _sleep(seconds)
            return usual(client, request, **options)
        if entry := call.exchange.reuse():
            return call.replay(entry)
        while True:
            with call.sending():
                for seconds in call.exchange.waits():
                    _sleep(seconds)
                response = usual(client, request, **options)
                if call.is_limited(response) and call.exchange.should_retry(response.headers, response.read()):
                    continue
            return call.follow(response)

    async def send_async(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        import anyio

        if request.method != "POST" or (route := Route(client, request.url, "handle_async_request")).is_a_mock:
            return await usual(client, request, **options)
        if not (call := _Call.of(httpx, watcher, request, route, is_stream=options.get("stream", False))):
            for seconds in _unseen(watcher, request):
                await anyio.sleep(seconds)
            return await usual(client, request, **options)
        if entry := call.exchange.reuse():
            return call.replay(entry)
        while True:
            with call.sending():
                for seconds in call.exchange.waits():
                    await anyio.sleep(seconds)
                response = await usual(client, request, **options)
                if call.is_limited(response) and call.exchange.should_retry(response.headers, await response.aread()):
                    continue
            return call.follow(response)

    patches.wrap(httpx.Client, "send", send)
    patches.wrap(httpx.AsyncClient, "send", send_async)


def reach_network() -> bool:
    """From a connection that is about to send. Returns whether that is for a call that is being watched."""
    if exchange := SENDING.get():
        exchange.reach_network()
    return bool(exchange)


def _unseen(watcher: Watcher, request: Any) -> Iterator[float]:
    if not SENDING.get():
        if protocols.is_other_call(request.url.path):
            yield from watcher.unseen(_OTHER_PROTOCOL, request.url.host)
        elif not watcher.is_here and protocols.looks_like_a_call(request.url.path):
            yield from watcher.unseen("from a forked process", request.url.host)


class _Call:
    """An exchange, in httpx's terms."""

    def __init__(self, httpx: ModuleType, exchange: Exchange, request: Any, is_stream: bool) -> None:
        self.exchange = exchange
        self._httpx = httpx
        self._request = request
        self._is_stream = is_stream

    @classmethod
    def of(cls, httpx: ModuleType, watcher: Watcher, request: Any, route: Route, is_stream: bool) -> "_Call | None":
        if SENDING.get() or not watcher.is_here:
            return None
        try:
            found = protocols.protocol_of(request.url.path, request.content)
        except httpx.RequestNotRead:  # an upload
            return None
        if not found:
            return None
        url, host = request.url, request.url.netloc.decode()
        named = [*request.headers.items(), *url.params.multi_items()]
        credentials = [
            part for name, value in named if is_secret_name(name) for part in value.replace(";", " ").split()
        ]
        query = [f"{name}={value}" for name, value in sorted(url.params.multi_items()) if not is_secret_name(name)]
        features = " ".join([*query, request.headers.get("anthropic-beta", "")]).strip()
        outgoing = Outgoing(*found, host, url.path, f"{url.scheme}://{host}{url.path}", features, credentials)
        exchange = Exchange(watcher, outgoing, route.may_be_mocked, is_real=not route.shows_real_calls)
        return cls(httpx, exchange, request, is_stream)

    def is_limited(self, response: Any) -> bool:
        return bool(response.status_code == 429 and self.exchange.is_real)

    def replay(self, entry: Entry) -> Any:
        pieces = protocols.events(entry.content) if "event-stream" in entry.content_type else []
        pieces.append(entry.content[sum(map(len, pieces)) :])
        response = self._httpx.Response(
            200,
            headers={"content-type": entry.content_type},
            stream=self._stream(_Stored, pieces),
            request=self._request,
        )
        response.elapsed = timedelta(seconds=entry.call.seconds)
        if not self._is_stream:
            response.read()
        return response

    @contextmanager
    def sending(self) -> Iterator[None]:
        token = SENDING.set(self.exchange)
        try:
            yield
        except BaseException as error:
            is_cancelled = type(error).__name__ in ("CancelledError", "Cancelled")
            self.exchange.failed(gave_up=is_cancelled or isinstance(error, self._httpx.ReadTimeout))
            raise
        finally:
            SENDING.reset(token)

    def follow(self, response: Any) -> Any:
        content_type = response.headers.get("content-type", "")
        if not response.is_success or not self.exchange.is_real:
            self.exchange.failed()
        elif response.is_closed:
            self.exchange.answered(content_type, response.content)
        else:
            pieces: list[bytes] = []

            def end() -> None:
                with suppress(KeyError):  # it has ended already
                    self.exchange.caller.unfinished.remove(end)
                    self.exchange.answered(content_type, self._decoded(response, pieces))

            self.exchange.caller.unfinished.add(end)
            response.stream = self._stream(_Tapped, response.stream, pieces, end)
        return response

    def _decoded(self, response: Any, pieces: list[bytes]) -> bytes:
        encoding = {"content-encoding": response.headers.get("content-encoding", "identity")}
        try:
            return bytes(self._httpx.Response(200, headers=encoding, content=b"".join(pieces)).content)
        except self._httpx.DecodingError:
            return b""

    def _stream(self, kind: type, *arguments: Any) -> Any:
        return _as_stream_of(self._httpx, kind)(*arguments)


@cache
def _as_stream_of(httpx: ModuleType, kind: type) -> type:
    """Each library accepts only streams of its own classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Stored:
    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        yield from self._pieces

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._pieces:
            yield piece


class _Tapped:
    """Passes each piece on as it comes, and keeps it."""

    def __init__(self, stream: Any, pieces: list[bytes], end: Any) -> None:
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
