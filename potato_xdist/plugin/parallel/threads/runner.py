"""This module has the pytest hooks that turn calling a test into waiting for its body."""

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
from potato_xdist.plugin.parallel.threads.batches import BatchKey, RunOrder, tied_to_main_thread, will_run
from potato_xdist.plugin.parallel.threads.guards import Guards, SlownessNotes
from potato_xdist.plugin.parallel.threads.pool import CURRENT, Body, BodyPool
from potato_xdist.plugin.parallel.threads.stand_ins import HeldOutput
from potato_xdist.util.runtime import once
from potato_xdist.util.text import counted


class CaseRecorder(Protocol):
    """A `CaseRecorder` is what the runner needs of the worker's `Recorder`, which writes the cases' results."""

    overlaps: Callable[[pytest.Item], bool]

    def attempt(self, item: pytest.Item) -> Attempt: ...

    def end_ahead(
        self, item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any], seconds: float
    ) -> Ending | None: ...


class Runner:
    """A `Runner` is the pytest plugin that starts a batch's bodies ahead of pytest, and hands it their results.

    For example, the cases a, b, c and d are one batch, the limit is 3, and b is slow.

    1. pytest sets up a and calls it. The runner queues all four bodies, and a, b and c start.
    2. a's body ends, and d's starts in its place. pytest's call of a gets that result.
    3. c has passed while b still runs. So in a serial run c *overtakes* b: pytest takes it next, without a wait.
    4. pytest takes b, and waits for it. Then it takes d, whose teardown closes the batch.

    `keys` has the batch key of each case that can overlap.
    """

    def __init__(
        self,
        session: pytest.Session,
        order: RunOrder,
        keys: dict[pytest.Item, BatchKey],
        recorder: CaseRecorder,
        channel: Channel,
    ) -> None:
        self._session = session
        self._keys = dict(keys)
        self._recorder = recorder
        self._pool = BodyPool(self._on_body_end, self._on_tick)
        self._guards = Guards(session.config, channel)
        self._slowness = SlownessNotes(session.config)
        stand_ins.install(session.config)
        self._main_thread_ties: dict[Hashable, str | None] = {}  # by batch key
        self._output = HeldOutput(session.config)
        self._shared_loop = once(self._start_shared_loop)
        self._order = order
        self._slots = sys.maxsize  # this process's share of the limit
        self._is_stopped = False
        self._batch: set[pytest.Item] = set()
        self._bodies: dict[pytest.Item, Body] = {}  # of the tests that pytest has yet to reach
        self._fixtures: dict[str, Any] = {}  # the values that the open batch shares
        self._overtaker: Future[Body | None] | None = None  # the body that pytest is to take next, out of turn
        self._unreported: Body | None = None  # the body that pytest has called, until its report is made
        self._last_reached: Body | None = None
        self._timeout: Any = None  # pytest-timeout's settings for the running test
        self._failures = 0
        self._maxfail = session.config.getoption("maxfail") or sys.maxsize
        recorder.overlaps = self._keys.__contains__

    def take_work(self, work: Work) -> None:
        """Learn which tests the scheduler has sent, and how many of them may be in flight."""
        for index in work.isolated:
            self._keys.pop(self._session.items[index], None)
        self._slots = work.slots
        self._order.extend([self._session.items[index] for index in work.tests])

    def stop_starting(self) -> set[pytest.Item]:
        """Start no more cases ahead of pytest. Return those that have begun, and that pytest has yet to reach."""
        self._pool.discard()
        for item in self._keys.keys() - self._batch - self._bodies.keys():
            del self._keys[item]
        return {item for item, body in self._bodies.items() if body.started is not None}

    def stop(self) -> None:
        """Start no more cases, because the run is stopping.

        This is called on execnet's thread, so it must take no lock: a body that holds one may be waiting for a reply
        from that thread.
        """
        self._is_stopped = self._pool.is_paused = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        """Let pytest call a stand-in for the test's function, which waits for the body. Then raise the body's error."""
        __tracebackhide__ = True
        if not self._runs_in_pool(item):
            return (yield)
        function = item.obj
        body = None

        def wait(**_: object) -> Any:
            nonlocal body
            body = self._reach(item, function, None)
            body.ended.result()
            self._choose_next(body).result()
            return body.returned

        async def wait_async(**_: object) -> None:
            nonlocal body
            loop = self._shared_loop() if self._keys[item].loop == "function" else asyncio.get_running_loop()
            body = body or self._reach(item, function, loop)  # `_wait_again` may call this a second time.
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
            item.obj = function
            self._bring_overtaker_forward()
            if body:
                self._output.replay(body)
        if body and body.error:
            raise body.error
        return None

    def _runs_in_pool(self, item: Any) -> bool:
        """Tell whether a test's body runs in the pool. A case that would be alone in its batch runs as usual."""
        if item in self._batch or item in self._bodies:
            return True
        key = self._keys.get(item)
        if not key or not any(self._followers(item)):
            return False
        # An async body on a fixture's event loop stays on the main thread, so nothing can tie it.
        if key not in self._main_thread_ties and key.loop in (None, "function"):
            self._main_thread_ties[key] = tied_to_main_thread(item.funcargs)
        if tie := self._main_thread_ties.get(key):
            self._slowness.note(tie, f"cases ran one at a time, as {tie}. Drop --potato-threads.")
        return not tie

    def _followers(self, first: pytest.Item) -> Iterator[Any]:
        """Return the tests right after this one that belong to its batch."""
        key = self._keys[first]
        return takewhile(lambda item: self._keys.get(item) == key, self._order.after(first))

    def _choose_next(self, body: Body) -> "Future[Body | None]":
        """Return a future for the body that is to overtake the next test, or for None if that test keeps its turn.

        Cases that have passed overtake a slow one, so that pytest isn't left with a backlog when that one ends.
        """
        following = None if self._pool.is_paused else self._order.next_to_overtake(body.item)
        slow = self._bodies.get(following) if following in self._batch else None
        self._overtaker = self._pool.passed_before(slow)
        return self._overtaker

    def _bring_overtaker_forward(self) -> None:
        chosen = self._overtaker
        self._overtaker = None
        passed = chosen.result() if chosen and chosen.done() else None
        if passed:
            self._order.bring_forward(passed.item)

    def _reach(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None) -> Body:
        """Return the body of the test that pytest is calling. Open its batch and start it, if need be."""
        self._output.route()
        if item not in self._batch:
            self._open_batch(item, loop)
        body = self._bodies.pop(item, None) or self._make_body(item, function, loop)
        if self._last_reached and self._last_reached.item is item:
            self._slowness.note("retries", "retries ran one at a time. Drop --potato-threads to overlap them.")
        self._unreported = self._last_reached = body
        if body.started is None:  # pytest goes on, so whatever paused the pool was retried or expected.
            self._failures = self._session.testsfailed
            self._pool.is_paused = self._is_stopped or bool(self._session.shouldstop)
        self._pool.need(body)
        return body

    def _wait_again(self, item: pytest.Item, error: SystemExit) -> None:
        """Give a SystemExit to the body that raised it, and go on waiting for this test.

        `sys.exit` in any case's task stops a fixture's event loop, and so lands in the test that pytest is at.
        """
        __tracebackhide__ = True
        while self._abort_body_that_raised(error):
            try:
                return item.runtest()
            except SystemExit as another:
                error = another
        raise error

    def _abort_body_that_raised(self, error: BaseException) -> bool:
        """End the body whose task threw this error out of the event loop. Tell whether there is such a body."""
        context = pytest_compat.context_of_callback(error)
        body = context.get(CURRENT) if context else None
        if body:
            self._pool.abort(body, error)
        return bool(body)

    @contextlib.contextmanager
    def _untimed(self, item: pytest.Item) -> Iterator[None]:
        """Stop pytest-timeout's clock while a test waits on the pool, where each body has a clock of its own."""
        __tracebackhide__ = True
        timeout = self._timeout
        hook = self._session.config.hook
        if timeout:
            hook.pytest_timeout_cancel_timer(item=item)
        yield
        if timeout and not timeout.func_only:
            hook.pytest_timeout_set_timer(item=item, settings=timeout)

    def _open_batch(self, first: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        """Queue the bodies of the tests that follow `first` in its batch. They share the fixtures that it has."""
        others = list(self._followers(first))
        self._batch = {first, *others}
        self._fixtures = dict(first.funcargs)
        new: dict[pytest.Item, Body] = {}
        for item in others:
            if item not in self._bodies and will_run(item):
                new[item] = self._make_body(item, item.obj, loop)
        self._bodies.update(new)
        # The last of a module, a class or the batch stays last, as it takes the blame for their teardown.
        for item, following in pairwise(others):
            if item in new:
                new[item].may_overtake = item.parent is following.parent
        self._guards.accept_streams()
        self._pool.limit = min(self._keys[first].limit, self._slots)
        self._pool.extend(list(new.values()))

    def _make_body(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None) -> Body:
        """Make a body that calls a test's function with the batch's fixtures, its own parameters and its handle."""
        fixtures = self._fixtures
        definitions = pytest_compat.fixture_definitions(item)

        def call() -> Any:
            __tracebackhide__ = True
            attempt = self._recorder.attempt(item)
            OVERLAPPING.set(attempt)
            if attempt.calls:
                attempt.calls.begin_overlap()
            values = {**fixtures, markers.NAME: handle_of(attempt)}
            for name, value in markers.parameters(item).items():
                if name in definitions and pytest_compat.is_parameter(definitions[name]):
                    values[name] = value
            return function(**{name: values[name] for name in pytest_compat.argument_names(item)})

        timeout = self._timeout.timeout if self._timeout else None
        return Body(item, call, contextvars.copy_context(), loop, timeout)

    def _start_shared_loop(self) -> asyncio.AbstractEventLoop:
        limit = max(key.limit for key in self._keys.values())
        return stand_ins.shared_loop(self._session.config, limit, on_exit=self._abort_body_that_raised)

    def _on_tick(self, running: list[Body]) -> None:
        self._guards.check_streams(lambda: running)
        self._slowness.tick(running)

    def _on_body_end(self, body: Body) -> None:
        """Write a body's outcome at once, as a kill may come before pytest reaches it. Pause if the run must stop.

        This is called on the thread that ended the body.
        """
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
        """Report how long the body ran, and not how long pytest waited for it."""
        report = yield
        if call.when == "call" and self._unreported:
            report.duration = self._unreported.duration
            self._unreported = None
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """After a batch's last test, wait for all its bodies before pytest tears down their fixtures."""
        if unused := self._bodies.pop(item, None):  # Some plugin kept pytest from calling it.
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
        """Wait for the running bodies, and forget those that have not started."""
        self._pool.drain(cancel)
        # pytest-retry tears the fixtures down in mid-batch. A body that has run by then must not run again.
        self._bodies = {item: body for item, body in self._bodies.items() if body.started is not None}
        self._batch = set()


async def _until(future: "Future[Any]") -> None:
    if not future.done():
        await asyncio.wrap_future(future)
