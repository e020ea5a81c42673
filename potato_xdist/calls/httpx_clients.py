"""This module wraps `send` of httpx and httpx2, through which the SDKs make their calls.

It patches the clients' classes, so clients that exist already are seen too. A model call becomes a `_ModelRequest`,
which drives an `Exchange`. Anything else is an `_OtherRequest`.
"""

import sys
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from time import sleep  # This stays the real one when a test mocks `time.sleep` to skip an SDK's own waits.
from types import ModuleType
from typing import Any

from potato_xdist.calls import protocols
from potato_xdist.calls.cache import CachedAnswer, credentials_in, features
from potato_xdist.calls.exchange import Exchange, OutgoingRequest
from potato_xdist.calls.replays import Timing
from potato_xdist.calls.watcher import CallWatcher, known_client
from potato_xdist.config.values import Host
from potato_xdist.provenance.ownership import is_own
from potato_xdist.util.patches import Patches

__tracebackhide__ = True

# This is the request that is being sent. Its transport, such as an ASGI app's, may make model calls of its own. Then
# those count, and not the one around them.
_SENDING: ContextVar["_ModelRequest | None"] = ContextVar("potato_xdist_sending", default=None)
_POOLS = {"handle_request": "ConnectionPool", "handle_async_request": "AsyncConnectionPool"}  # in httpcore


def watch(httpx: ModuleType, watcher: CallWatcher, patches: Patches) -> None:
    """Wrap `send` of the sync and the async client. The two wrappers are the same, apart from how they wait."""
    # These are the classes of transports that have been seen to reach the network, and so are no mocks.
    real_transports: set[type] = set()

    def begin(client: Any, request: Any, method: str, options: dict[str, Any]) -> "_ModelRequest | _OtherRequest":
        route = _Route(client, request.url, method, real_transports)
        call = _ModelRequest.of(httpx, watcher, request, route, options.get("stream", False))
        return call or _OtherRequest(watcher, request, route)

    def send(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        call = begin(client, request, "handle_request", options)
        for seconds in call.prepare():
            sleep(seconds)
        if isinstance(call, _OtherRequest):
            with known_client(call.on_network):
                return usual(client, request, **options)
        if cached := call.exchange.reuse():
            with call.replaying(cached) as (seconds, response):
                sleep(seconds)
            return response
        while True:
            with call.sending():
                for seconds in call.waits():
                    sleep(seconds)
                response = usual(client, request, **options)
                if call.is_rate_limited(response) and call.exchange.turn.should_retry(
                    response.headers, response.read()
                ):
                    continue
            return call.follow(response)

    async def send_async(usual: Any, client: Any, request: Any, **options: Any) -> Any:
        import anyio

        call = begin(client, request, "handle_async_request", options)
        for seconds in call.prepare():
            await anyio.sleep(seconds)
        if isinstance(call, _OtherRequest):
            with known_client(call.on_network):
                return await usual(client, request, **options)
        if cached := call.exchange.reuse():
            with call.replaying(cached) as (seconds, response):
                await anyio.sleep(seconds)
            return response
        while True:
            with call.sending():
                for seconds in call.waits():
                    await anyio.sleep(seconds)
                response = await usual(client, request, **options)
                if call.is_rate_limited(response) and call.exchange.turn.should_retry(
                    response.headers, await response.aread()
                ):
                    continue
            return call.follow(response)

    patches.wrap(httpx.Client, "send", send)
    patches.wrap(httpx.AsyncClient, "send", send_async)


class _Route:
    """A `_Route` is the way by which a client would send a request.

    It `is_plain` if it is httpx's own transport, unpatched. Any other may be a mock, and only sending tells.
    """

    def __init__(self, client: Any, url: Any, method: str, real_transports: set[type]) -> None:
        """`method` names the transport's method that sends, which is the sync or the async one."""
        transport = client._transport_for_url(url)  # This is a private name. Every test of calls fails if it moves.
        self.host = Host.at(url.host, url.port)
        self._kind = type(transport)
        self._real_transports = real_transports
        library = self._kind.__module__.partition(".")[0]
        is_of_httpx = library in ("httpx", "httpx2")
        core = sys.modules.get(library.replace("httpx", "httpcore"))
        pool = getattr(core, _POOLS[method], transport)
        self.is_plain = (
            is_of_httpx
            and self._kind.__name__ in ("HTTPTransport", "AsyncHTTPTransport")
            and _is_unpatched(getattr(transport, method))
            and _is_unpatched(getattr(pool, method))
        )
        file = getattr(sys.modules.get(self._kind.__module__), "__file__", None)
        # Another library's transport may have sockets that aren't Python's.
        self.may_hide_its_sockets = not is_of_httpx and bool(file) and not is_own(str(file))

    @property
    def is_paced(self) -> bool:
        """Tell whether requests wait for a turn. They don't if the transport may be a mock."""
        return self.is_plain or self._kind in self._real_transports

    def was_real(self) -> None:
        """Note that this kind of transport has reached the network."""
        self._real_transports.add(self._kind)


def _is_unpatched(method: object) -> bool:
    is_wrapped = hasattr(method, "__wrapped__")
    return not is_wrapped and str(getattr(method, "__module__", "")).startswith(("httpx", "httpcore"))


class _OtherRequest:
    """This is any request but a model call that we can read. A POST is noted as unread, if it is really sent."""

    def __init__(self, watcher: CallWatcher, request: Any, route: _Route) -> None:
        self._watcher = watcher
        self._route = route
        self._path = request.url.path
        self._is_pending = request.method == "POST" and not _SENDING.get()  # It has yet to be noted.
        self.on_network: Callable[[], None] | None = self._reach_network if self._is_pending else None

    def prepare(self) -> Generator[float, None, None]:
        """Yield the seconds to sleep before the request is sent."""
        if self._is_pending and self._route.is_paced:
            yield from self._watcher.pace_unread(self._route.host, self._path)
        if self._route.may_hide_its_sockets and self._watcher.serves_models(self._route.host):
            self._reach_network()

    def _reach_network(self) -> None:
        if self._is_pending:
            how = "in a protocol other than OpenAI's, Anthropic's and Gemini's"
            self._watcher.note_unread(
                self._route.host, self._path, how if self._watcher.is_own_process else "from a fork"
            )
            self._is_pending = False


class _ModelRequest:
    """A `_ModelRequest` translates between httpx and an `Exchange`."""

    def __init__(self, httpx: ModuleType, exchange: Exchange, request: Any, route: _Route, is_stream: bool) -> None:
        self.exchange = exchange
        self.has_inner_calls = False  # Its transport has made model calls, which count in its place.
        self.is_surely_real = False  # It counts as sent, though we may never see it reach the network.
        self._httpx = httpx
        self._request = request
        self._route = route
        self._is_stream = is_stream
        self._timeout: float | None = request.extensions.get("timeout", {}).get("read")

    @classmethod
    def of(
        cls, httpx: ModuleType, watcher: CallWatcher, request: Any, route: _Route, is_stream: bool
    ) -> "_ModelRequest | None":
        """Return the request as a model call, or None if it isn't one that we can read."""
        if request.method != "POST" or not watcher.is_own_process:
            return None
        try:
            found = protocols.protocol_of(request.url.path, request.content)
        except httpx.RequestNotRead:  # It is an upload.
            return None
        if not found:
            return None
        if outer := _SENDING.get():
            outer.has_inner_calls = True
        protocol, body = found
        url = request.url
        fields = [*request.headers.items(), *url.params.multi_items()]
        address = f"{url.scheme}://{url.netloc.decode()}{url.path}"
        outgoing = OutgoingRequest(
            protocol, body, route.host, url.path, address, features(fields), credentials_in(fields)
        )
        call = cls(httpx, Exchange(watcher, outgoing, may_be_mocked=not route.is_plain), request, route, is_stream)
        call.is_surely_real = route.may_hide_its_sockets and watcher.serves_models(route.host)
        return call

    def prepare(self) -> Generator[float, None, None]:
        """Yield the seconds to sleep before the cache is asked."""
        return self.exchange.wait_for_other_workers()

    def waits(self) -> Generator[float, None, None]:
        """Yield the seconds to sleep before a try is sent."""
        yield from self.exchange.waits(self._route.is_paced)
        if self.is_surely_real:
            self.exchange.reach_network()

    def is_rate_limited(self, response: Any) -> bool:
        return bool(response.status_code == 429 and self._is_real)

    @property
    def _is_real(self) -> bool:
        return self.exchange.is_real and not self.has_inner_calls

    @contextmanager
    def replaying(self, cached: CachedAnswer) -> Iterator[tuple[float, Any]]:
        """Give the block the seconds to sleep, and the response. Raise after it if the client would have timed out."""
        replay = self.exchange.replay(cached)
        timeout = self._httpx.ReadTimeout("timed out, as the cached answer took longer", request=self._request)
        chunks = replay.chunks(self._timeout) if self._is_stream else [(0.0, cached.content)]
        response = self._httpx.Response(
            200,
            headers={"content-type": cached.content_type},
            stream=_stream_class(self._httpx, _ReplayedStream)(chunks, timeout),
            request=self._request,
        )
        response.elapsed = timedelta(seconds=cached.call.seconds or 0)
        if not self._is_stream:
            response.read()
        # A stream that 0.3.0 stored has only its total time, which says nothing of its longest silence.
        has_silences = cached.timing or not self._is_stream
        gives_up_at = replay.times_out_at(self._timeout, self._is_stream) if has_silences else None
        try:
            if gives_up_at is not None:
                yield replay.until(gives_up_at), None
                raise timeout
            yield replay.until_response(self._is_stream), response
        except BaseException:
            self.exchange.replay_given_up()
            raise
        self.exchange.replayed(cached)

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Wrap one try, so that the exchange is told when it reaches the network, and if it fails."""
        token = _SENDING.set(self)
        try:
            with known_client(self.exchange.reach_network):
                yield
        except BaseException as error:
            self.exchange.failed(self._has_given_up(error) and not self.has_inner_calls)
            raise
        finally:
            _SENDING.reset(token)

    def _has_given_up(self, error: BaseException) -> bool:
        """Tell whether the client stopped waiting: it timed out, or asyncio or trio cancelled it."""
        return type(error).__name__ in ("CancelledError", "Cancelled") or isinstance(error, self._httpx.ReadTimeout)

    def follow(self, response: Any) -> Any:
        """Tell the exchange of the answer, and return the response.

        For a stream, the exchange is told when the stream is closed, or else when its test ends.
        """
        if not response.is_success or not self._is_real:
            self.exchange.failed()
            return response
        self._route.was_real()
        timing = Timing(self.exchange.seconds(), timeout=self._timeout)
        if response.is_closed:
            self.exchange.answered(response.headers, response.content, timing)
            return response
        arrivals: list[tuple[bytes, float]] = []

        def keep(piece: bytes) -> None:
            arrivals.append((piece, self.exchange.seconds()))

        def end() -> None:
            with suppress(KeyError):  # It may have ended already.
                self.exchange.caller.unfinished.remove(end)
                chunks = self._decoded(response, arrivals)
                timing.chunks = [(len(chunk), moment) for chunk, moment in chunks]
                self.exchange.answered(response.headers, b"".join(chunk for chunk, _ in chunks), timing)

        self.exchange.caller.unfinished.add(end)
        response.stream = _stream_class(self._httpx, _CopiedStream)(response.stream, keep, end)
        return response

    def _decoded(self, response: Any, arrivals: list[tuple[bytes, float]]) -> list[tuple[bytes, float]]:
        """Return the chunks without their compression, each with the time of the piece that completed it."""
        moments = []

        def pieces() -> Iterator[bytes]:
            for piece, moment in arrivals:
                moments.append(moment)
                yield piece

        encoding = {"content-encoding": response.headers.get("content-encoding", "identity")}
        try:
            decoder = self._httpx.Response(200, headers=encoding, content=pieces())
            return [(chunk, moments[-1]) for chunk in decoder.iter_bytes()]
        except self._httpx.DecodingError:
            return []


@cache
def _stream_class(httpx: ModuleType, kind: type) -> type:
    """Return a subclass of `kind` that this httpx accepts. Each library takes only streams of its own classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _ReplayedStream:
    """This response body gives stored chunks, each at its time, to a sync or an async client."""

    def __init__(self, chunks: Iterable[tuple[float, bytes | None]], timeout: Exception) -> None:
        """`chunks` are as `Replay.chunks` gives them, and `timeout` is the error to raise in place of None."""
        self._chunks = chunks
        self._timeout = timeout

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


class _CopiedStream:
    """This response body passes each piece on as it comes, and gives it to `keep`. Closing it calls `end`."""

    def __init__(self, stream: Any, keep: Callable[[bytes], None], end: Callable[[], None]) -> None:
        self._stream = stream
        self._keep = keep
        self._end = end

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
