"""The hooks that turn calling a test into waiting for its body."""

import asyncio
import contextlib
import contextvars
import inspect
import sys
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from concurrent.futures import Future
from itertools import pairwise, takewhile
from typing import Any, Protocol

import pytest

from potato_xdist.api.case import OVERLAPPING, Attempt, handle_of
from potato_xdist.calls.callers import BudgetSpent
from potato_xdist.errors import WriteError
from potato_xdist.model.results import FAULTY, Ending
from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.messages import Work
from potato_xdist.plugin.parallel.threads import stand_ins
from potato_xdist.plugin.parallel.threads.batches import BatchKey, Order, tied_to_main_thread, will_run
from potato_xdist.plugin.parallel.threads.guards import Guards, SlownessNotes
from potato_xdist.plugin.parallel.threads.pool import CURRENT, Body, BodyPool
from potato_xdist.plugin.parallel.threads.stand_ins import Output
from potato_xdist.util.runtime import once
from potato_xdist.util.text import counted


class CaseRecorder(Protocol):
    """What writes the cases' results."""

    overlaps: Callable[[pytest.Item], bool]

    def attempt(self, item: pytest.Item) -> Attempt: ...

    def end_ahead(
        self, item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any], seconds: float
    ) -> Ending | None: ...


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        order: Order,
        keys: dict[pytest.Item, BatchKey],
        recorder: CaseRecorder,
        channel: Channel,
    ) -> None:
        self._session = session
        self._keys = dict(keys)
        self._recorder = recorder
        self._pool = BodyPool(self._ended, self._tick)
        self._guards = Guards(session.config, channel)
        self._slowness = SlownessNotes(session.config)
        stand_ins.install(session.config)
        self._ties: dict[Hashable, str | None] = {}  # to the main thread, by batch key
        self._output = Output(session.config)
        self._shared_loop = once(self._start_shared_loop)
        self._order = order
        self._slots = sys.maxsize  # this process's share of the limit
        self._is_stopped = False
        self._batch: set[pytest.Item] = set()
        self._bodies: dict[pytest.Item, Body] = {}  # that pytest has yet to reach
        self._fixtures: dict[str, Any] = {}  # of the batch
        self._next: Future[Body | None] | None = None
        self._called: Body | None = None
        self._timeout: Any = None  # pytest-timeout's settings for the running test
        self._failures = 0
        self._maxfail = session.config.getoption("maxfail") or sys.maxsize
        recorder.overlaps = self._keys.__contains__

    def take_work(self, work: Work) -> None:
        for index in work.isolated:
            self._keys.pop(self._session.items[index], None)
        self._slots = work.slots
        self._order.extend([self._session.items[index] for index in work.tests])

    def stop_starting(self) -> set[pytest.Item]:
        """Returns the cases that have begun, and that pytest has yet to reach."""
        self._pool.discard()
        for item in self._keys.keys() - self._batch - self._bodies.keys():
            del self._keys[item]
        return {item for item, body in self._bodies.items() if body.started is not None}

    def stop(self) -> None:
        """On execnet's thread, which must take no lock: a body that holds one may be waiting for its reply."""
        self._is_stopped = self._pool.is_paused = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if not self._runs_in_pool(item):
            return (yield)
        function, body = item.obj, None

        def wait(**_: object) -> Any:
            nonlocal body
            body = self._reach(item, function, None)
            body.ended.result()
            self._choose_next(body).result()
            return body.returned

        async def wait_async(**_: object) -> None:
            nonlocal body
            loop = self._shared_loop() if self._keys[item].loop == "function" else asyncio.get_running_loop()
            body = body or self._reach(item, function, loop)
            await _until(body.ended)
            await _until(self._choose_next(body))

        item.obj = wait_async if inspect.iscoroutinefunction(function) else wait
        try:
            with self._untimed(item):
                try:
                    yield
                except SystemExit as error:
                    self._wait_again(item, error)
        except BaseException:
            self._pool.discard()
            raise
        finally:
            item.obj, chosen, self._next = function, self._next, None
            if chosen and chosen.done() and (passed := chosen.result()):
                self._order.bring_forward(passed.item)
            if body:
                self._output.replay(body)
        if body and body.error:
            raise body.error
        return None

    def _runs_in_pool(self, item: Any) -> bool:
        if item in self._batch or item in self._bodies:
            return True
        key = self._keys.get(item)
        if not key or not any(self._followers(item)):
            return False
        if key not in self._ties and key.loop in (None, "function"):
            self._ties[key] = tied_to_main_thread(item.funcargs)
        if tie := self._ties.get(key):
            self._slowness.note(tie, f"cases ran one at a time, as {tie}. Drop --potato-threads.")
        return not tie

    def _followers(self, first: pytest.Item) -> Iterator[Any]:
        """The tests right after this one that belong to its batch."""
        key = self._keys[first]
        return takewhile(lambda item: self._keys.get(item) == key, self._order.after(first))

    def _choose_next(self, body: Body) -> "Future[Body | None]":
        """Cases that have passed overtake a slow one, so that pytest isn't left with a backlog when it ends."""
        following = None if self._pool.is_paused else self._order.next_to_overtake(body.item)
        self._next = self._pool.passed_before(self._bodies.get(following) if following in self._batch else None)
        return self._next

    def _reach(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None) -> Body:
        """The body of the test that pytest is calling, started if need be."""
        self._output.route()
        if item not in self._batch:
            self._open_batch(item, loop)
        body = self._bodies.pop(item, None) or self._body(item, function, loop)
        if self._slowness.awaited and self._slowness.awaited.item is item:
            self._slowness.note("retries", "retries ran one at a time. Drop --potato-threads to overlap them.")
        self._called = self._slowness.awaited = body
        if body.started is None:  # pytest goes on, so whatever failed was retried or expected
            self._failures = self._session.testsfailed
            self._pool.is_paused = self._is_stopped or bool(self._session.shouldstop)
        self._pool.need(body)
        return body

    def _wait_again(self, item: pytest.Item, error: SystemExit) -> None:
        """sys.exit in any case's task stops a fixture's loop, and lands in the test that pytest is at."""
        __tracebackhide__ = True
        while self._blame(error):
            try:
                return item.runtest()
            except SystemExit as another:
                error = another
        raise error

    def _blame(self, error: BaseException) -> bool:
        """End the body whose task threw this out of the event loop."""
        context = pytest_compat.context_of_callback(error)
        body = context.get(CURRENT) if context else None
        if body:
            self._pool.abort(body, error)
        return bool(body)

    @contextlib.contextmanager
    def _untimed(self, item: pytest.Item) -> Iterator[None]:
        """Stop pytest-timeout's clock while a test waits on the pool, where each body has a clock of its own."""
        __tracebackhide__ = True
        timeout, hook = self._timeout, self._session.config.hook
        if timeout:
            hook.pytest_timeout_cancel_timer(item=item)
        yield
        if timeout and not timeout.func_only:
            hook.pytest_timeout_set_timer(item=item, settings=timeout)

    def _open_batch(self, first: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        others = list(self._followers(first))
        self._batch, self._fixtures = {first, *others}, dict(first.funcargs)
        new = {item: self._body(item, item.obj, loop) for item in others if item not in self._bodies and will_run(item)}
        self._bodies.update(new)
        # The last of a module, a class or the batch stays last, as it takes the blame for their teardown.
        for item, following in pairwise(others):
            if item in new:
                new[item].may_overtake = item.parent is following.parent
        self._guards.accept_streams()
        self._pool.limit = min(self._keys[first].limit, self._slots)
        self._pool.extend(list(new.values()))

    def _body(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None) -> Body:
        fixtures, definitions = self._fixtures, pytest_compat.fixture_definitions(item)

        def call() -> Any:
            __tracebackhide__ = True
            attempt = self._recorder.attempt(item)
            OVERLAPPING.set(attempt)
            if attempt.calls:
                attempt.calls.begin_overlap()
            values = {**fixtures, markers.NAME: handle_of(attempt)}
            values.update(
                (name, value)
                for name, value in markers.parameters(item).items()
                if name in definitions and pytest_compat.is_parameter(definitions[name])
            )
            return function(**{name: values[name] for name in pytest_compat.argument_names(item)})

        return Body(item, call, contextvars.copy_context(), loop, self._timeout.timeout if self._timeout else None)

    def _start_shared_loop(self) -> asyncio.AbstractEventLoop:
        return stand_ins.shared_loop(self._session.config, max(key.limit for key in self._keys.values()), self._blame)

    def _tick(self, running: list[Body]) -> None:
        self._guards.check_streams(lambda: running)
        self._slowness.tick(running)

    def _ended(self, body: Body) -> None:
        """On the body's own thread. Its outcome goes to disk now, as pytest may not reach it before a kill."""
        self._guards.check_streams(lambda: self._pool.running)
        body.error = self._guards.final_error(body)
        ending = self._recorder.end_ahead(body.item, body.error, self._fixtures, body.duration)
        if ending and ending.outcome in FAULTY:
            self._failures += 1
        stops_the_run = isinstance(body.error, pytest.exit.Exception | KeyboardInterrupt | WriteError | BudgetSpent)
        if stops_the_run or self._failures >= self._maxfail:
            self._pool.is_paused = True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if call.when == "call" and self._called:
            report.duration, self._called = self._called.duration, None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if unused := self._bodies.pop(item, None):  # some plugin kept pytest from calling it
            self._pool.discard(unused)
        is_stopping = self._is_stopped or self._session.shouldfail or self._session.shouldstop
        if self._batch and (nextitem not in self._batch or self._order.is_last(item) or is_stopping):
            with self._untimed(item):
                self._close_batch()

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = settings

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._order.reach(item)
        self._timeout = None
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        self._pool.discard()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._pool.discard()
        if waiting := [body for body in self._pool.running if not body.loop]:
            print(f"\nwaiting for {counted(len(waiting), 'eval case')} in flight; Ctrl-C gives up", file=sys.stderr)
        with contextlib.suppress(KeyboardInterrupt):
            self._close_batch(cancel=True)
        self._slowness.show_notes()

    def _close_batch(self, cancel: bool = False) -> None:
        self._pool.drain(cancel)
        # pytest-retry tears the fixtures down in mid-batch. A body that has run by then must not run again.
        self._bodies = {item: body for item, body in self._bodies.items() if body.started is not None}
        self._batch = set()


async def _until(future: "Future[Any]") -> None:
    if not future.done():
        await asyncio.wrap_future(future)
