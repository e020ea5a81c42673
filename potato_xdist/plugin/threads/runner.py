"""The hooks that turn calling a test into waiting for its body."""

import asyncio
import contextlib
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice, takewhile
from typing import Any

import pytest

from potato_xdist.errors import WriteError
from potato_xdist.plugin import markers, pytest_compat
from potato_xdist.plugin.messages import Work
from potato_xdist.plugin.threads.batches import BatchKey, will_run
from potato_xdist.plugin.threads.output import Output
from potato_xdist.plugin.threads.pool import Body, Pool
from potato_xdist.plugin.worker import outcomes
from potato_xdist.plugin.worker.loop import WorkLoop
from potato_xdist.plugin.worker.recorder import Recorder
from potato_xdist.plugin.worker.selection import parameters
from potato_xdist.results import FAULTY
from potato_xdist.text import counted


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        items: list[pytest.Item],
        keys: dict[pytest.Item, BatchKey],
        recorder: Recorder,
        loop: WorkLoop | None,
    ) -> None:
        self._session = session
        self._keys = dict(keys)
        self._recorder = recorder
        self._pool = Pool(self._ended)
        self._output = Output(session.config)
        self._order: list[pytest.Item] = []  # this process's tests, as they will run
        self._positions: dict[pytest.Item, int] = {}
        self._width = sys.maxsize  # this process's share of the limit
        self._is_stopped = False
        self._batch: set[pytest.Item] = set()
        self._bodies: dict[pytest.Item, Body] = {}
        self._fixtures: dict[str, Any] = {}  # of the batch
        self._called: Body | None = None
        self._timeout: Any = None  # pytest-timeout's settings for the running test
        self._failures = 0
        self._maxfail = session.config.getoption("maxfail") or sys.maxsize
        recorder.overlaps = self._keys.__contains__
        if loop:
            loop.on_work, loop.on_stop = self._assigned, self._stop
        else:
            self._extend(items)

    def _assigned(self, work: Work) -> None:
        for index in work.alone:
            self._keys.pop(self._session.items[index], None)
        self._width = work.width
        self._extend([self._session.items[index] for index in work.tests])

    def _extend(self, items: list[pytest.Item]) -> None:
        self._positions.update((item, position) for position, item in enumerate(items, len(self._order)))
        self._order += items

    def _stop(self) -> None:
        """On execnet's thread, which must take no lock: a body that holds one may be waiting for its reply."""
        self._is_stopped = self._pool.is_paused = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if item not in self._keys:
            return (yield)
        function = item.obj

        def wait(**_: object) -> Any:
            __tracebackhide__ = True
            with self._calling(item, function, None) as body:
                body.ended.result()
            return _result(body)

        async def wait_async(**_: object) -> None:
            __tracebackhide__ = True
            # Each test's own loop would end with it, so cases that have no wider one share ours.
            loop = self._own_loop if self._keys[item].loop == "function" else asyncio.get_running_loop()
            with self._calling(item, function, loop) as body:
                await asyncio.wrap_future(body.ended)
            _result(body)

        item.obj = wait_async if inspect.iscoroutinefunction(function) else wait
        try:
            return (yield)
        finally:
            item.obj = function

    @contextlib.contextmanager
    def _calling(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None) -> Iterator[Body]:
        __tracebackhide__ = True
        self._output.route()
        make = partial(self._body, loop=loop, timeout=self._timeout.timeout if self._timeout else None)
        if item not in self._batch:
            self._open_batch(item, make)
        body = self._called = self._bodies.pop(item, None) or make(item, function)  # a retry needs a new one
        if body.started is None:  # pytest goes on, so whatever failed was retried or expected
            self._failures = self._session.testsfailed
            self._pool.is_paused = self._is_stopped or bool(self._session.shouldstop)
        try:
            with self._untimed(item):
                self._pool.need(body)
                yield body
        except BaseException:
            self._pool.discard()
            raise
        finally:
            self._output.replay(body)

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

    def _open_batch(self, first: Any, make: Callable[[Any, Any], Body]) -> None:
        key = self._keys[first]
        following = islice(self._order, self._positions.get(first, len(self._order)) + 1, None)
        others: list[Any] = list(takewhile(lambda item: self._keys.get(item) == key, following))
        self._batch, self._fixtures = {first, *others}, dict(first.funcargs)
        self._bodies = {item: make(item, item.obj) for item in others if will_run(item)}
        self._pool.limit = min(key.limit, self._width)
        self._pool.extend(list(self._bodies.values()))

    def _body(self, item: Any, function: Any, loop: asyncio.AbstractEventLoop | None, timeout: float | None) -> Body:
        fixtures, definitions = self._fixtures, pytest_compat.fixture_definitions(item)

        def call() -> Any:
            __tracebackhide__ = True
            values = {**fixtures, markers.NAME: self._recorder.attempt(item).handle}
            values.update(
                (name, value)
                for name, value in parameters(item).items()
                if name in definitions and pytest_compat.is_parameter(definitions[name])
            )
            return function(**{name: values[name] for name in pytest_compat.argument_names(item)})

        return Body(item, call, contextvars.copy_context(), loop, timeout)

    @cached_property
    def _own_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        # The default has a thread for each core and four more, which would cap cases that use asyncio.to_thread.
        loop.set_default_executor(ThreadPoolExecutor(max(32, *(key.limit for key in self._keys.values()))))
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()

        def close() -> None:
            loop.call_soon_threadsafe(loop.stop)
            thread.join(1)
            if not thread.is_alive():
                loop.close()

        self._session.config.add_cleanup(close)
        return loop

    def _ended(self, body: Body) -> None:
        """On the body's own thread. Its outcome goes to disk now, as pytest may not reach it before a kill."""
        item, error = body.item, body.error
        ending = outcomes.of_body(item, error, self._fixtures)
        self._failures += bool(ending and ending.outcome in FAULTY)
        if self._failures >= self._maxfail or isinstance(error, pytest.exit.Exception | KeyboardInterrupt | WriteError):
            self._pool.is_paused = True
        attempt = self._recorder.open_attempt(item)
        if attempt:
            attempt.is_open = False  # to a body that has timed out and still runs
        if attempt and ending:
            attempt.blame_subcase(ending)
            with contextlib.suppress(WriteError):  # it recurs, and is reported, when pytest reaches the case
                attempt.write_ending(ending, body.duration)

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
        if self._batch and (nextitem not in self._batch or item is self._order[-1] or is_stopping):
            with self._untimed(item):
                self._close_batch()

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = settings

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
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

    def _close_batch(self, cancel: bool = False) -> None:
        self._pool.drain(cancel)
        self._batch, self._bodies = set(), {}


def _result(body: Body) -> Any:
    __tracebackhide__ = True
    if body.error:
        raise body.error
    return body.returned
