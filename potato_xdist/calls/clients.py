"""Puts the watcher on each HTTP client. Those that it can't read are noticed, so that they don't look free."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from potato_xdist.calls import httpx_clients, protocols
from potato_xdist.calls.callers import CALLER, Caller
from potato_xdist.calls.httpx_clients import reach_network
from potato_xdist.calls.patches import Patches
from potato_xdist.calls.watcher import Watcher

__tracebackhide__ = True

_sleep = time.sleep


def watch(watcher: Watcher, cases_overlap: bool) -> Patches:
    patches = Patches()
    for name in ("httpx", "httpx2"):
        patches.on_import(name, lambda httpx: httpx_clients.watch(httpx, watcher, patches))
    for name in ("httpcore", "httpcore2"):
        patches.on_import(name, partial(_notice_connections, patches))
    patches.on_import("http.client", partial(_notice_http_client, watcher, patches))
    patches.on_import("aiohttp", partial(_notice_aiohttp, watcher, patches))
    # A private name. With it off, google-genai's async client uses httpx, as where aiohttp isn't installed.
    patches.on_import("google.genai._api_client", lambda module: patches.set(module, "has_aiohttp", False))
    if cases_overlap:
        _pass_the_caller_to_threads(patches)
    return patches


def _is_a_call(method: str, url: object) -> bool:
    return method.upper() == "POST" and not reach_network() and protocols.looks_like_a_call(urlsplit(str(url)).path)


def _notice_connections(patches: Patches, httpcore: ModuleType) -> None:
    def send(usual: Any, *arguments: Any) -> Any:
        reach_network()
        return usual(*arguments)

    async def send_async(usual: Any, *arguments: Any) -> Any:
        reach_network()
        return await usual(*arguments)

    for name in ("HTTP11Connection", "HTTP2Connection"):
        if hasattr(getattr(httpcore, name), "handle_request"):  # HTTP/2 is an extra
            patches.wrap(getattr(httpcore, name), "handle_request", send)
            patches.wrap(getattr(httpcore, f"Async{name}"), "handle_async_request", send_async)


def _notice_http_client(watcher: Watcher, patches: Patches, http: ModuleType) -> None:
    def putrequest(usual: Any, connection: Any, method: str, url: str, *others: Any, **keywords: Any) -> Any:
        if _is_a_call(method, url):
            for seconds in watcher.unseen("through requests, urllib or boto3", connection.host):
                _sleep(seconds)
        return usual(connection, method, url, *others, **keywords)

    patches.wrap(http.HTTPConnection, "putrequest", putrequest)


def _notice_aiohttp(watcher: Watcher, patches: Patches, aiohttp: ModuleType) -> None:
    import asyncio

    async def send(usual: Any, request: Any, *others: Any) -> Any:
        if _is_a_call(request.method, request.url):
            for seconds in watcher.unseen("through aiohttp", request.url.host):
                await asyncio.sleep(seconds)
        return await usual(request, *others)

    patches.wrap(aiohttp.ClientRequest, "send", send)


def _pass_the_caller_to_threads(patches: Patches) -> None:
    """A new thread has a context of its own, and a pool's thread serves one case after another."""

    def as_caller(caller: Caller | None, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        CALLER.set(caller)
        return function(*arguments, **keywords)

    def start(usual: Any, thread: Any) -> None:
        if caller := CALLER.get():
            thread.run = partial(as_caller, caller, thread.run)
        usual(thread)

    def submit(usual: Any, pool: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return usual(pool, as_caller, CALLER.get(), function, *arguments, **keywords)

    patches.wrap(threading.Thread, "start", start)
    patches.wrap(ThreadPoolExecutor, "submit", submit)
