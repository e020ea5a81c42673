"""Runs test bodies, never more at once than a limit."""

import asyncio
import contextvars
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pytest

CURRENT: "contextvars.ContextVar[Body | None]" = contextvars.ContextVar("potato_xdist_body", default=None)


@dataclass(eq=False)
class Body:
    """One call of one test function."""

    item: pytest.Item
    call: Callable[[], Any]  # returns a coroutine if there is a loop
    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None
    timeout: float | None
    ended: "Future[None]" = field(default_factory=Future)
    started: float | None = None
    duration: float = 0.0
    returned: Any = None
    error: BaseException | None = None
    task: "asyncio.Task[None] | None" = None
    timer: threading.Timer | None = None
    printed: list[tuple[str, str]] = field(default_factory=list)  # the stream's name, and the text
    logged: list[logging.LogRecord] = field(default_factory=list)


class Pool:
    """Whichever body ends starts the next, so a slow case that pytest is waiting for holds no other back."""

    def __init__(self, on_end: Callable[[Body], None]) -> None:
        self.limit = 1
        self.is_paused = False
        self._on_end = on_end
        self._queue: deque[Body] = deque()
        self._running: set[Body] = set()
        self._needed: Body | None = None  # starts next, even while paused
        self._changed = threading.Condition()

    @property
    def running(self) -> list[Body]:
        with self._changed:
            return list(self._running)

    def extend(self, bodies: list[Body]) -> None:
        with self._changed:
            self._queue.extend(bodies)

    def need(self, body: Body) -> None:
        """pytest has reached this body."""
        with self._changed:
            if body.started is None:
                self._needed = body
            self._fill()

    def discard(self, body: Body | None = None) -> None:
        """Forget a body, or all of them, if not yet started."""
        with self._changed:
            self._queue = deque(each for each in self._queue if body and each is not body)
            self._needed = None

    def drain(self, cancel: bool = False) -> None:
        """Start nothing more, and wait for what is running."""
        self.discard()
        for body in self.running:
            if cancel:
                _cancel(body)
        for body in self.running:
            # A fixture's loop turns only while a test is being called.
            if body.loop and not body.loop.is_running() and not body.loop.is_closed():
                body.loop.run_until_complete(self._until_released(body))
        with self._changed:
            self._changed.wait_for(lambda: all(body.loop and body.loop.is_closed() for body in self._running))

    async def _until_released(self, body: Body) -> None:
        while body in self._running:
            await asyncio.sleep(0.001)

    def _fill(self) -> None:
        while len(self._running) < self.limit and (self._needed or (self._queue and not self.is_paused)):
            body, self._needed = self._needed or self._queue.popleft(), None
            if body.started is None:
                self._start(body)

    def _start(self, body: Body) -> None:
        body.started = time.perf_counter()
        body.ended.set_running_or_notify_cancel()
        body.context.run(CURRENT.set, body)
        self._running.add(body)
        try:
            if body.timeout:
                _arm(body, self._expire)
            if body.loop:
                body.loop.call_soon_threadsafe(self._create_task, body, context=contextvars.Context())
            else:
                threading.Thread(target=body.context.run, args=(self._run, body), daemon=True).start()
        except RuntimeError as error:  # the system allows no more threads
            self._running.discard(body)
            self._end(body, RuntimeError(f"{error}: lower --potato-concurrency"))

    def _run(self, body: Body) -> None:
        __tracebackhide__ = True
        error = None
        try:
            body.returned = body.call()
        except BaseException as raised:  # pytest.skip and pytest.fail are no Exceptions
            error = raised
        self._end(body, error)
        self._release(body)

    def _create_task(self, body: Body) -> None:
        body.task = asyncio.get_running_loop().create_task(self._run_async(body), context=body.context)
        body.task.add_done_callback(lambda _: self._release(body))

    async def _run_async(self, body: Body) -> None:
        __tracebackhide__ = True
        try:
            await body.call()
        except BaseException as raised:
            self._end(body, raised)
        else:
            self._end(body, None)

    def _expire(self, body: Body) -> None:
        self._end(body, pytest.fail.Exception(f"Timeout (>{body.timeout}s) from pytest-timeout.", pytrace=False))
        _cancel(body)
        # A thread can't be stopped. It keeps its place for as long again, and then counts as hung for good.
        _arm(body, self._release)

    def _end(self, body: Body, error: BaseException | None) -> None:
        with self._changed:
            if body.ended.done():
                return
            body.error, body.duration = error, time.perf_counter() - (body.started or 0)
            try:
                self._on_end(body)
            finally:
                body.ended.set_result(None)

    def _release(self, body: Body) -> None:
        if body.timer:
            body.timer.cancel()
        with self._changed:
            self._running.discard(body)
            self._fill()
            self._changed.notify_all()


def _arm(body: Body, action: Callable[[Body], None]) -> None:
    body.timer = threading.Timer(body.timeout or 0, action, [body])
    body.timer.daemon = True
    body.timer.start()


def _cancel(body: Body) -> None:
    if body.loop and not body.loop.is_closed():
        body.loop.call_soon_threadsafe(lambda: body.task and body.task.cancel())
