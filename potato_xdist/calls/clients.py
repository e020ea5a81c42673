"""This module patches other libraries, so that the watcher sees their calls and knows which are a judge's.

Only httpx's requests can be read (see `httpx_clients`). Those of other clients are noticed, so that they don't look
free. The code of deepeval's metrics and of LangSmith's `trace_feedback` is marked as a judge's.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from potato_xdist.calls import httpx_clients
from potato_xdist.calls.callers import pass_the_owner_to_threads
from potato_xdist.calls.judging import judging
from potato_xdist.calls.watcher import CallWatcher, known_client, reach_network, watch_sockets
from potato_xdist.config.values import Host
from potato_xdist.util.patches import Patches

__tracebackhide__ = True

_OpenJudgeBlock = Callable[[], AbstractContextManager[None]]
_METRIC_CLASSES = ("BaseMetric", "BaseConversationalMetric", "BaseMultimodalMetric", "BaseArenaMetric")

_sleep = time.sleep  # This stays the real one when a test mocks `time.sleep`.


def watch(watcher: CallWatcher) -> Patches:
    """Patch the sockets and the threads, and each library once it is imported. Return the patches, to undo them."""
    patches = Patches()
    watch_sockets(watcher, patches)
    for name in ("httpx", "httpx2"):
        patches.on_import(name, lambda httpx: httpx_clients.watch(httpx, watcher, patches))
    for name in ("httpcore", "httpcore2"):
        patches.on_import(name, partial(_notice_connections, patches))
    patches.on_import("http.client", partial(_notice_http_client, watcher, patches))
    patches.on_import("urllib3.connection", partial(_notice_urllib3, patches))
    patches.on_import("aiohttp", partial(_notice_aiohttp, watcher, patches))
    # This is a private name. With it off, google-genai's async client uses httpx, as where aiohttp isn't installed.
    patches.on_import("google.genai._api_client", lambda module: patches.set(module, "has_aiohttp", False))
    pass_the_owner_to_threads(patches)
    _mark_judges(patches, lambda: judging(watcher.owners.current()))
    return patches


def _notice_connections(patches: Patches, httpcore: ModuleType) -> None:
    """Notice when httpx's request reaches the network. Under trio or uvloop, Python's sockets wouldn't see it."""

    def send(usual: Any, *arguments: Any) -> Any:
        reach_network()
        return usual(*arguments)

    async def send_async(usual: Any, *arguments: Any) -> Any:
        reach_network()
        return await usual(*arguments)

    for name in ("HTTP11Connection", "HTTP2Connection"):
        if hasattr(getattr(httpcore, name), "handle_request"):  # HTTP/2 is an extra.
            patches.wrap(getattr(httpcore, name), "handle_request", send)
            patches.wrap(getattr(httpcore, f"Async{name}"), "handle_async_request", send_async)


def _as_a_known_client(usual: Any, *arguments: Any, **keywords: Any) -> Any:
    with known_client():
        return usual(*arguments, **keywords)


def _notice_http_client(watcher: CallWatcher, patches: Patches, http: ModuleType) -> None:
    """Pace and note each POST of `http.client`, which requests, urllib and boto3 send through."""
    tunnels: WeakKeyDictionary[Any, Host] = WeakKeyDictionary()  # by connection: the host beyond its proxy

    def putrequest(usual: Any, connection: Any, method: str, url: str, *others: Any, **keywords: Any) -> Any:
        if method.upper() == "POST" and not reach_network():
            target = urlsplit(url)  # It is a whole address if it goes to a proxy, and else only a path.
            own = tunnels.get(connection) or Host.at(connection.host, connection.port)
            host = Host.at(target.hostname, target.port) if target.hostname else own
            for seconds in watcher.pace_unread(host, target.path):
                _sleep(seconds)
            watcher.note_unread(host, target.path, "through requests, urllib or boto3")
        return usual(connection, method, url, *others, **keywords)

    def set_tunnel(
        usual: Any, connection: Any, host: str, port: int | None = None, *others: Any, **keywords: Any
    ) -> Any:
        target = urlsplit(f"//{host}")
        tunnels[connection] = Host.at(target.hostname or host, port or target.port)
        return usual(connection, host, port, *others, **keywords)

    patches.wrap(http.HTTPConnection, "set_tunnel", set_tunnel)
    patches.wrap(http.HTTPConnection, "putrequest", putrequest)
    patches.wrap(http.HTTPConnection, "connect", _as_a_known_client)
    patches.wrap(http.HTTPConnection, "send", _as_a_known_client)


def _notice_urllib3(patches: Patches, urllib3: ModuleType) -> None:
    """Mark urllib3's connections as known. It sends through `http.client`, but connects by itself."""
    patches.wrap(urllib3.HTTPConnection, "connect", _as_a_known_client)
    patches.wrap(urllib3.HTTPSConnection, "connect", _as_a_known_client)


def _notice_aiohttp(watcher: CallWatcher, patches: Patches, aiohttp: ModuleType) -> None:
    """Pace and note each POST of aiohttp."""
    import asyncio

    async def connect(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        with known_client():
            return await usual(*arguments, **keywords)

    async def send(usual: Any, request: Any, *others: Any) -> Any:
        if request.method.upper() == "POST" and not reach_network():
            host = Host.at(request.url.host, request.url.port)
            for seconds in watcher.pace_unread(host, request.url.path):
                await asyncio.sleep(seconds)
            watcher.note_unread(host, request.url.path, "through aiohttp")
        return await usual(request, *others)

    patches.wrap(aiohttp.BaseConnector, "connect", connect)
    patches.wrap(aiohttp.ClientRequest, "send", send)


def _mark_judges(patches: Patches, judging: _OpenJudgeBlock) -> None:
    """Mark the judges of other libraries. `judging` opens a block of a judge's code, for the running test."""
    patches.on_import("deepeval.metrics.base_metric", _MetricMarker(patches, judging).mark_all)
    patches.on_import("langsmith.testing", partial(_mark_trace_feedback, patches, judging))


class _MetricMarker:
    """This marks `measure` and `a_measure` of each deepeval metric as a judge's code.

    To mark `assert_test` would be too wide, as it may also run the agent.
    """

    def __init__(self, patches: Patches, judging: _OpenJudgeBlock) -> None:
        self._patches = patches
        self._judging = judging
        self._marked: set[type] = set()

    def mark_all(self, module: ModuleType) -> None:
        for base in (getattr(module, name) for name in _METRIC_CLASSES if hasattr(module, name)):
            self._mark_with_subclasses(base)
            self._mark_future_subclasses(base)

    def _mark_with_subclasses(self, metric: type) -> None:
        for cls in set(metric.__mro__) - self._marked:  # A mixin may have the methods.
            self._marked.add(cls)
            for name in ("measure", "a_measure"):
                if inspect.isfunction(method := vars(cls).get(name)):
                    is_async = inspect.iscoroutinefunction(method)
                    self._patches.wrap(cls, name, self._measure_async if is_async else self._measure)
        subclasses: list[type] = metric.__subclasses__()
        for subclass in subclasses:
            self._mark_with_subclasses(subclass)

    def _mark_future_subclasses(self, base: type) -> None:
        usual = inspect.getattr_static(base, "__init_subclass__")

        def init_subclass(metric: type, /, **keywords: Any) -> None:
            usual.__get__(None, metric)(**keywords)
            self._mark_with_subclasses(metric)

        self._patches.set(base, "__init_subclass__", classmethod(init_subclass))

    def _measure(self, usual: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self._judging():
            return usual(*arguments, **keywords)

    async def _measure_async(self, usual: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self._judging():
            return await usual(*arguments, **keywords)


def _mark_trace_feedback(patches: Patches, judging: _OpenJudgeBlock, testing: ModuleType) -> None:
    def trace_feedback(usual: Callable[..., Iterator[Any]], /, *arguments: Any, **keywords: Any) -> Iterator[Any]:
        with judging():
            yield from usual(*arguments, **keywords)

    if hasattr(testing, "trace_feedback"):
        patches.wrap_decorated(testing.trace_feedback, trace_feedback)
