"""Runs test bodies, never more at once than a limit."""

import asyncio
import contextvars
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pytest

_TICK = 0.05  # seconds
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
    may_overtake: bool = False  # until pytest reaches it
    duration: float = 0.0
    returned: Any = None
    error: BaseException | None = None
    task: "asyncio.Task[None] | None" = None
    thread: int = 0
    hazard: Exception | None = None  # why its result can't be trusted, whatever it returns
    printed: list[tuple[str, str]] = field(default_factory=list)  # the stream's name, and the text
    logged: list[logging.LogRecord] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ended.set_running_or_notify_cancel()  # so that a waiter that is cancelled can't cancel it


class BodyPool:
    """Whichever body ends starts the next, so a slow case that pytest is waiting for holds no other back."""

    def __init__(self, on_end: Callable[[Body], None], on_tick: Callable[[list[Body]], None]) -> None:
        self.limit = 1
        self.is_paused = False
        self._on_end = on_end
        self._on_tick = on_tick
        self._queue: deque[Body] = deque()
        self._running: set[Body] = set()
        self._needed: Body | None = None  # starts next, even while paused
        # That pytest has yet to reach, by their module or class, whose setup it keeps for the next test.
        self._passed: defaultdict[object, deque[Body]] = defaultdict(deque)
        self._watched: tuple[Body, Future[Body | None]] | None = None
        self._changed = threading.Condition()
        self._clock: threading.Thread | None = None  # runs while any body does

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
            body.may_overtake = False
            if body.started is None:
                self._needed = body
            self._fill()

    def passed_before(self, slow: Body | None) -> "Future[Body | None]":
        """A neighbour that passes while this body runs, or None once it isn't running."""
        found: Future[Body | None] = Future()
        found.set_running_or_notify_cancel()
        with self._changed:
            self._watched = (slow, found) if slow else None
            self._answer_watcher()
        if not slow:
            found.set_result(None)
        return found

    def _answer_watcher(self) -> None:
        if not self._watched:
            return
        slow, found = self._watched
        passed = self._passed[slow.item.parent]
        while passed and not passed[0].may_overtake:
            passed.popleft()
        is_running = slow.started is not None and not slow.ended.done()
        if passed or not is_running:
            self._watched = None
            found.set_result(passed[0] if is_running else None)

    def discard(self, body: Body | None = None) -> None:
        """Forget a body, or all of them, if not yet started."""
        with self._changed:
            self._queue = deque(each for each in self._queue if body and each is not body)
            self._needed = None
            if body:
                body.may_overtake = False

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
            self._passed.clear()

    async def _until_released(self, body: Body) -> None:
        while body in self._running:
            await asyncio.sleep(0.001)

    def abort(self, body: Body, error: BaseException) -> None:
        self._end(body, error)
        _cancel(body)

    def _fill(self, has_thread: bool = False) -> Body | None:
        """Start what fits. A caller that has a thread to spare gets a body to run in it."""
        own = None
        while len(self._running) < self.limit and (self._needed or (self._queue and not self.is_paused)):
            is_needed = bool(self._needed)
            body, self._needed = self._needed or self._queue.popleft(), None
            if body.started is not None:
                continue
            body.started = time.perf_counter()
            try:
                if has_thread and not own and not body.loop:
                    own = body
                else:
                    self._start(body)
            except RuntimeError as error:  # the system allows no more threads
                if not self._running:
                    self._end(body, error)
                    continue
                body.started = None  # it gets the thread of the next body that ends
                if is_needed:
                    self._needed = body
                else:
                    self._queue.appendleft(body)
                break
            self._running.add(body)
        return own

    def _start(self, body: Body) -> None:
        if not self._clock:
            clock = threading.Thread(target=self._keep_time, daemon=True)
            clock.start()
            self._clock = clock
        if body.loop:
            body.loop.call_soon_threadsafe(self._create_task, body, context=contextvars.Context())
        else:
            threading.Thread(target=self._work, args=(body,), daemon=True).start()

    def _work(self, body: Body | None) -> None:
        while body:
            body.context.run(self._run, body)
            body = self._release(body, has_thread=True)

    def _run(self, body: Body) -> None:
        __tracebackhide__ = True
        _enter(body)
        error = None
        try:
            body.returned = body.call()
        except BaseException as raised:  # pytest.skip and pytest.fail are no Exceptions
            error = raised
        self._end(body, error)

    def _create_task(self, body: Body) -> None:
        body.task = asyncio.get_running_loop().create_task(self._run_async(body), context=body.context)
        body.task.add_done_callback(lambda _: self._release(body))

    async def _run_async(self, body: Body) -> None:
        __tracebackhide__ = True
        _enter(body)
        try:
            await body.call()
        except BaseException as raised:
            self._end(body, raised)
        else:
            self._end(body, None)

    def _keep_time(self) -> None:
        pause = threading.Event()  # not time.sleep, which a fixture may have patched
        while not pause.wait(_TICK):
            with self._changed:
                if not (running := list(self._running)):
                    self._clock = None
                    return
            for body in running:
                self._check_timeout(body)
            self._on_tick(running)

    def _check_timeout(self, body: Body) -> None:
        seconds = time.perf_counter() - (body.started or 0)
        if not body.timeout or seconds < body.timeout:
            return
        if not body.ended.done():
            self.abort(body, pytest.fail.Exception(f"Timeout (>{body.timeout}s) from pytest-timeout.", pytrace=False))
        elif seconds > 2 * body.timeout:  # Python can't stop a thread, so its slot is freed after a second time-out
            self._release(body)

    def _end(self, body: Body, error: BaseException | None) -> None:
        with self._changed:
            if body.ended.done():
                return
            body.error, body.duration = error, time.perf_counter() - (body.started or 0)
            try:
                self._on_end(body)
            finally:
                body.ended.set_result(None)
                if body.may_overtake and not body.error:
                    self._passed[body.item.parent].append(body)
                self._answer_watcher()

    def _release(self, body: Body, has_thread: bool = False) -> Body | None:
        with self._changed:
            has_thread = has_thread and body in self._running  # else it hung, and its clock may have stopped
            self._running.discard(body)
            self._changed.notify_all()
            return self._fill(has_thread)


def _enter(body: Body) -> None:
    CURRENT.set(body)
    body.thread = threading.get_ident()


def _cancel(body: Body) -> None:
    def cancel_task() -> None:
        if body.task:
            body.task.cancel()

    if body.loop and not body.loop.is_closed():
        body.loop.call_soon_threadsafe(cancel_task)
