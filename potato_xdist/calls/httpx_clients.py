"""Wraps `send` of httpx and httpx2, which the SDKs call, so that clients that exist already are seen too."""

import sys
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any

from potato_xdist.calls import credentials, protocols
from potato_xdist.calls.cache import CachedAnswer
from potato_xdist.calls.exchange import Exchange, Outgoing
from potato_xdist.calls.patches import Patches
from potato_xdist.calls.sockets import seen_into
from potato_xdist.calls.watcher import CallWatcher
from potato_xdist.config.hosts import Host
from potato_xdist.provenance.imports import is_own

__tracebackhide__ = True

# A transport, such as an ASGI app's, may make model calls of its own. Then those count, and not the one around them.
_SENDING: ContextVar["_Call | None"] = ContextVar("potato_xdist_sending", default=None)

_sleep = time.sleep  # tests mock it, to skip an SDK's own waits
_POOLS = {"handle_request": "ConnectionPool", "handle_async_request": "AsyncConnectionPool"}


def watch(httpx: ModuleType, watcher: CallWatcher, patches: Patches) -> None:
    real_transports: set[type] = set()  # of the project's or a library's, that have been seen to reach the network

    def begin(client: Any, request: Any, method: str, options: dict[str, Any]) -> "_Call | _Unread":
        route = _Route(client, request.url, method, real_transports)
        return _Call.of(httpx, watcher, request, route, options.get("stream", False)) or _Unread(
            watcher, request, route
        )

    def send(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        call = begin(client, request, "handle_request", options)
        for seconds in call.prepare():
            _sleep(seconds)
        if isinstance(call, _Unread):
            with seen_into(call.on_network):
                return usual(client, request, **options)
        if entry := call.exchange.reuse():
            return call.replay(entry)
        while True:
            with call.sending():
                for seconds in call.waits():
                    _sleep(seconds)
                response = usual(client, request, **options)
                if call.is_limited(response) and call.exchange.turn.should_retry(response.headers, response.read()):
                    continue
            return call.follow(response)

    async def send_async(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        import anyio

        call = begin(client, request, "handle_async_request", options)
        for seconds in call.prepare():
            await anyio.sleep(seconds)
        if isinstance(call, _Unread):
            with seen_into(call.on_network):
                return await usual(client, request, **options)
        if entry := call.exchange.reuse():
            return call.replay(entry)
        while True:
            with call.sending():
                for seconds in call.waits():
                    await anyio.sleep(seconds)
                response = await usual(client, request, **options)
                if call.is_limited(response) and call.exchange.turn.should_retry(
                    response.headers, await response.aread()
                ):
                    continue
            return call.follow(response)

    patches.wrap(httpx.Client, "send", send)
    patches.wrap(httpx.AsyncClient, "send", send_async)


class _Route:
    """The way that a client would send a request. Unless it is httpx's own, only sending tells if it is a mock."""

    def __init__(self, client: Any, url: Any, method: str, real_transports: set[type]) -> None:
        transport = client._transport_for_url(url)  # a private name; every test of calls fails if it moves
        self.host = Host.at(url.host, url.port)
        self._kind, self._real_transports = type(transport), real_transports
        library = self._kind.__module__.partition(".")[0]
        core = sys.modules.get(library.replace("httpx", "httpcore"))
        self.is_plain = (
            library in ("httpx", "httpx2")
            and self._kind.__name__ in ("HTTPTransport", "AsyncHTTPTransport")
            and all(
                _is_unpatched(getattr(each, method)) for each in (transport, getattr(core, _POOLS[method], transport))
            )
        )
        file = getattr(sys.modules.get(self._kind.__module__), "__file__", None)
        # Another library's transport may have sockets that aren't Python's.
        self.may_hide_its_sockets = library not in ("httpx", "httpx2") and bool(file) and not is_own(str(file))

    @property
    def is_paced(self) -> bool:
        return self.is_plain or self._kind in self._real_transports

    def was_real(self) -> None:
        self._real_transports.add(self._kind)


def _is_unpatched(method: object) -> bool:
    is_wrapped = hasattr(method, "__wrapped__")
    return not is_wrapped and str(getattr(method, "__module__", "")).startswith(("httpx", "httpcore"))


class _Unread:
    """A request that is no model call that we can read."""

    def __init__(self, watcher: CallWatcher, request: Any, route: _Route) -> None:
        self._watcher, self._route, self._path = watcher, route, request.url.path
        self._is_pending = request.method == "POST" and not _SENDING.get()
        self.on_network: Callable[[], None] | None = self._reach_network if self._is_pending else None

    def prepare(self) -> Generator[float, None, None]:
        if self._is_pending and self._route.is_paced:
            yield from self._watcher.pace_unread(self._route.host, self._path)
        if self._route.may_hide_its_sockets and self._watcher.serves_models(self._route.host):
            self._reach_network()

    def _reach_network(self) -> None:
        if self._is_pending:
            how = "in a protocol other than OpenAI's, Anthropic's and Gemini's"
            self._watcher.note_unread(self._route.host, self._path, how if self._watcher.is_here else "from a fork")
            self._is_pending = False


class _Call:
    """An exchange, in httpx's terms."""

    def __init__(self, httpx: ModuleType, exchange: Exchange, request: Any, route: _Route, is_stream: bool) -> None:
        self.exchange = exchange
        self.has_inner_calls = False
        self.is_surely_real = False
        self._httpx = httpx
        self._request = request
        self._route = route
        self._is_stream = is_stream

    @classmethod
    def of(
        cls, httpx: ModuleType, watcher: CallWatcher, request: Any, route: _Route, is_stream: bool
    ) -> "_Call | None":
        if request.method != "POST" or not watcher.is_here:
            return None
        try:
            found = protocols.protocol_of(request.url.path, request.content)
        except httpx.RequestNotRead:  # an upload
            return None
        if not found:
            return None
        if outer := _SENDING.get():
            outer.has_inner_calls = True
        url, fields = request.url, [*request.headers.items(), *request.url.params.multi_items()]
        address = f"{url.scheme}://{url.netloc.decode()}{url.path}"
        outgoing = Outgoing(
            *found, route.host, url.path, address, credentials.features(fields), credentials.credentials_in(fields)
        )
        call = cls(httpx, Exchange(watcher, outgoing, may_be_mocked=not route.is_plain), request, route, is_stream)
        call.is_surely_real = route.may_hide_its_sockets and watcher.serves_models(route.host)
        return call

    def prepare(self) -> Generator[float, None, None]:
        return self.exchange.wait_for_other_workers()

    def waits(self) -> Generator[float, None, None]:
        yield from self.exchange.waits(self._route.is_paced)
        if self.is_surely_real:
            self.exchange.reach_network()

    def is_limited(self, response: Any) -> bool:
        return bool(response.status_code == 429 and self._is_real)

    @property
    def _is_real(self) -> bool:
        return self.exchange.is_real and not self.has_inner_calls

    def replay(self, entry: CachedAnswer) -> Any:
        pieces = protocols.events(entry.content) if "event-stream" in entry.content_type else []
        pieces.append(entry.content[sum(map(len, pieces)) :])
        response = self._httpx.Response(
            200,
            headers={"content-type": entry.content_type},
            stream=self._stream(_Stored, pieces),
            request=self._request,
        )
        response.elapsed = timedelta(seconds=entry.call.seconds or 0)
        if not self._is_stream:
            response.read()
        return response

    @contextmanager
    def sending(self) -> Iterator[None]:
        token = _SENDING.set(self)
        try:
            with seen_into(self.exchange.reach_network):
                yield
        except BaseException as error:
            is_cancelled = type(error).__name__ in ("CancelledError", "Cancelled")
            gave_up = is_cancelled or isinstance(error, self._httpx.ReadTimeout)
            self.exchange.failed(gave_up and not self.has_inner_calls)
            raise
        finally:
            _SENDING.reset(token)

    def follow(self, response: Any) -> Any:
        if not response.is_success or not self._is_real:
            self.exchange.failed()
            return response
        self._route.was_real()
        if response.is_closed:
            self.exchange.answered(response.headers, response.content)
        else:
            pieces: list[bytes] = []

            def end() -> None:
                with suppress(KeyError):  # it has ended already
                    self.exchange.caller.unfinished.remove(end)
                    self.exchange.answered(response.headers, self._decoded(response, pieces))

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
