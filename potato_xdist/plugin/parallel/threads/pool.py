"""This module runs test bodies in threads or on an event loop, and never more at once than a limit."""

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
# This is the body that the running code belongs to, or None outside any body.
CURRENT: "contextvars.ContextVar[Body | None]" = contextvars.ContextVar("potato_xdist_body", default=None)


@dataclass(eq=False)
class Body:
    """A `Body` is one call of one test function, with all that it returned, raised, printed and logged."""

    item: pytest.Item
    call: Callable[[], Any]  # It returns a coroutine if there is a loop.
    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None
    timeout: float | None  # seconds
    ended: "Future[None]" = field(default_factory=Future)
    started: float | None = None  # by time.perf_counter
    may_overtake: bool = False  # whether pytest may take it ahead of its turn, once it has passed
    duration: float = 0.0
    returned: Any = None
    error: BaseException | None = None
    task: "asyncio.Task[None] | None" = None
    thread: int = 0  # the ident of the thread that runs it
    hazard: Exception | None = None  # why its result can't be trusted, whatever it returns
    printed: list[tuple[str, str]] = field(default_factory=list)  # the stream's name, and the text
    logged: list[logging.LogRecord] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ended.set_running_or_notify_cancel()  # Then a waiter that is cancelled can't cancel it.


class BodyPool:
    """A `BodyPool` runs the queued bodies, at most `limit` at a time. While it `is_paused`, only a needed one starts.

    Whichever body ends starts the next, so a slow case that pytest is waiting for holds no other back. A body first
    *ends*, which gives its result, and is then *released*, which frees its slot. One that has timed out has ended, but
    may still run and hold its slot.
    """

    def __init__(self, on_end: Callable[[Body], None], on_tick: Callable[[list[Body]], None]) -> None:
        """`on_end` hears of each body that ends. `on_tick` is shown the running bodies at each tick of the clock."""
        self.limit = 1
        self.is_paused = False
        self._on_end = on_end
        self._on_tick = on_tick
        self._queue: deque[Body] = deque()
        self._running: set[Body] = set()
        self._needed: Body | None = None  # pytest waits for it, so it starts next, even while the pool is paused.
        # These have passed before pytest reached them. They are kept by module or class, since one may overtake only a
        # neighbour: pytest has kept that collector's setup for the next test.
        self._passed: defaultdict[object, deque[Body]] = defaultdict(deque)
        self._overtaking: tuple[Body, Future[Body | None]] | None = None  # the open call of `passed_before`
        self._changed = threading.Condition()
        self._clock: threading.Thread | None = None  # It runs while any body does.

    @property
    def running(self) -> list[Body]:
        with self._changed:
            return list(self._running)

    def extend(self, bodies: list[Body]) -> None:
        """Queue these bodies. None starts before the next call of `need`, or the end of a running body."""
        with self._changed:
            self._queue.extend(bodies)

    def need(self, body: Body) -> None:
        """Start this body next, because pytest has reached it. Fill the other free slots too."""
        with self._changed:
            body.may_overtake = False
            if body.started is None:
                self._needed = body
            self._fill()

    def passed_before(self, slow: Body | None) -> "Future[Body | None]":
        """Return a future for a neighbour that passes while the `slow` body runs.

        It gives None once that isn't running.
        """
        found: Future[Body | None] = Future()
        found.set_running_or_notify_cancel()
        with self._changed:
            self._overtaking = (slow, found) if slow else None
            self._settle_overtaking()
        if not slow:
            found.set_result(None)
        return found

    def _settle_overtaking(self) -> None:
        """Give the future of `passed_before` its result, if that is known. The caller holds the lock."""
        if not self._overtaking:
            return
        slow, found = self._overtaking
        passed = self._passed[slow.item.parent]
        while passed and not passed[0].may_overtake:
            passed.popleft()  # pytest has reached it since.
        is_running = slow.started is not None and not slow.ended.done()
        if passed or not is_running:
            self._overtaking = None
            found.set_result(passed[0] if is_running else None)

    def discard(self, body: Body | None = None) -> None:
        """Take a body out of the queue, or all of them if none is given. Those that have started go on."""
        with self._changed:
            self._queue = deque(queued for queued in self._queue if body and queued is not body)
            self._needed = None
            if body:
                body.may_overtake = False

    def drain(self, cancel: bool = False) -> None:
        """Start nothing more, and wait for what is running. With `cancel`, first cancel the async bodies."""
        self.discard()
        for body in self.running:
            if cancel:
                _cancel(body)
        for body in self.running:
            # A fixture's event loop runs only while a test is being called, so it must be run from here.
            if body.loop and not body.loop.is_running() and not body.loop.is_closed():
                body.loop.run_until_complete(self._until_released(body))
        with self._changed:
            # A body on a closed event loop can never end, so it is not waited for.
            self._changed.wait_for(lambda: all(body.loop and body.loop.is_closed() for body in self._running))
            self._passed.clear()

    async def _until_released(self, body: Body) -> None:
        while body in self._running:
            await asyncio.sleep(0.001)

    def abort(self, body: Body, error: BaseException) -> None:
        """End a running body with this error. Its task is cancelled, but a thread can't be stopped."""
        self._end(body, error)
        _cancel(body)

    def _fill(self, has_thread: bool = False) -> Body | None:
        """Start as many bodies as fit, the needed one first. The caller holds the lock.

        A caller that `has_thread` to spare may get one sync body back, and must run that itself.
        """
        for_caller = None
        while len(self._running) < self.limit and (self._needed or (self._queue and not self.is_paused)):
            is_needed = bool(self._needed)
            body = self._needed or self._queue.popleft()
            self._needed = None
            if body.started is not None:  # It was needed before its turn in the queue.
                continue
            body.started = time.perf_counter()
            try:
                if has_thread and not for_caller and not body.loop:
                    for_caller = body
                else:
                    self._start(body)
            except RuntimeError as error:  # The system allows no more threads.
                if not self._running:
                    self._end(body, error)
                    continue
                body.started = None  # It goes back, and gets the thread of the next body that ends.
                if is_needed:
                    self._needed = body
                else:
                    self._queue.appendleft(body)
                break
            self._running.add(body)
        return for_caller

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
        """Run sync bodies in this thread, one after another, for as long as the pool has one for it."""
        while body:
            body.context.run(self._run, body)
            body = self._release(body, has_thread=True)

    def _run(self, body: Body) -> None:
        __tracebackhide__ = True
        _enter(body)
        error = None
        try:
            body.returned = body.call()
        except BaseException as raised:  # What pytest.skip and pytest.fail raise is not an Exception.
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
        """Check the time-outs and call `on_tick` at each tick, until no body runs."""
        pause = threading.Event()  # A fixture may have patched time.sleep.
        while not pause.wait(_TICK):
            with self._changed:
                running = list(self._running)
                if not running:
                    self._clock = None
                    return
            for body in running:
                self._check_timeout(body)
            self._on_tick(running)

    def _check_timeout(self, body: Body) -> None:
        """End a body that has run out of time.

        With a time-out of 10 s, it fails at 10 s, and loses its slot at 20 s.
        """
        seconds = time.perf_counter() - (body.started or 0)
        if not body.timeout or seconds < body.timeout:
            return
        if not body.ended.done():
            self.abort(body, pytest.fail.Exception(f"Timeout (>{body.timeout}s) from pytest-timeout.", pytrace=False))
        elif seconds > 2 * body.timeout:  # Python can't stop a thread, so it is left to run without a slot.
            self._release(body)

    def _end(self, body: Body, error: BaseException | None) -> None:
        """Give a body its result, unless it has one, and wake whoever waits for it."""
        with self._changed:
            if body.ended.done():
                return
            body.error = error
            body.duration = time.perf_counter() - (body.started or 0)
            try:
                self._on_end(body)
            finally:
                body.ended.set_result(None)
                if body.may_overtake and not body.error:
                    self._passed[body.item.parent].append(body)
                self._settle_overtaking()

    def _release(self, body: Body, has_thread: bool = False) -> Body | None:
        """Free a body's slot, and start what fits. `has_thread` and the result are as for `_fill`."""
        with self._changed:
            # A body that hung has been released before. The clock may have stopped since, and only `_start` restarts
            # it. So this thread gets no new body.
            has_thread = has_thread and body in self._running
            self._running.discard(body)
            self._changed.notify_all()
            return self._fill(has_thread)


def _enter(body: Body) -> None:
    """Note that the calling thread or task runs this body."""
    CURRENT.set(body)
    body.thread = threading.get_ident()


def _cancel(body: Body) -> None:
    """Cancel an async body's task, from any thread. Do nothing for a sync body."""

    def cancel_task() -> None:
        if body.task:
            body.task.cancel()

    if body.loop and not body.loop.is_closed():
        body.loop.call_soon_threadsafe(cancel_task)
