"""This module gives bodies what a test takes for granted when it has the main thread to itself.

That is captured output of its own, an event loop, and temporary folders that no other test takes.
"""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import wraps
from typing import Any

import pytest

from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.parallel.threads.pool import CURRENT, Body


class HeldOutput:
    """A `HeldOutput` holds back what a body prints and logs, until pytest is capturing for that test."""

    def __init__(self, config: pytest.Config) -> None:
        self._is_capturing = config.getoption("capture", "no") != "no"
        self._undo = ExitStack()
        config.add_cleanup(self._undo.close)
        self._handler = pytest_compat.log_report_handler(config)
        self.route()
        if self._handler:
            self._hold_log_records(config, self._handler)

    def _hold_log_records(self, config: pytest.Config, pytests_handler: logging.Handler) -> None:
        # pytest's handler, and its --log-level, are in place only during each phase of a test. A body also logs between
        # the phases, so it needs a handler and a level that stay.
        root = logging.getLogger()
        between_phases = logging.Handler()
        between_phases.emit = lambda record: None  # type: ignore[method-assign]
        for handler in (pytests_handler, between_phases):
            handler.addFilter(_hold_record)
        root.addHandler(between_phases)
        self._undo.callback(root.removeHandler, between_phases)
        level = pytest_compat.log_level(config)
        if level is not None:
            self._undo.callback(root.setLevel, root.level)
            root.setLevel(min(root.level, level))

    def route(self) -> None:
        """Make the present stdout and stderr keep what a body writes in that body.

        pytest swaps `sys.stdout` around each phase of a test, so the stream itself is patched, and not `sys`.
        """
        if not self._is_capturing:
            return
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if hasattr(stream, "__dict__") and "write" not in vars(stream):  # It can be patched, and is not yet.
                stream.write = _routed(name, stream.write)
                self._undo.callback(delattr, stream, "write")

    def replay(self, body: Body) -> None:
        """Print and log what a body has held back. Call it while pytest is capturing for that body's test."""
        for name, text in list(body.printed):
            getattr(sys, name).write(text)
        for record in list(body.logged):
            if self._handler and record.levelno >= self._handler.level:
                self._handler.handle(record)


def _routed(name: str, write: Any) -> Any:
    """Return a `write` method for the stream `sys.<name>`, which holds back the text of a body."""

    def routed(text: str) -> int:
        body = CURRENT.get()
        if body is None or not isinstance(text, str):
            return int(write(text))
        body.printed.append((name, text))
        return len(text)

    return routed


def _hold_record(record: logging.LogRecord) -> bool:
    """Keep a body's log record in that body. As a logging filter, let only the other records through."""
    body = CURRENT.get()
    # Two handlers have this filter, so a record may come twice.
    if body and not (body.logged and body.logged[-1] is record):
        body.logged.append(record)
    return body is None


def shared_loop(
    config: pytest.Config, limit: int, on_exit: Callable[[BaseException], object]
) -> asyncio.AbstractEventLoop:
    """Start an event loop in a thread, in place of each test's own loop, which would end with that test.

    `limit` is the most cases in flight. `on_exit` hears of each SystemExit or KeyboardInterrupt that a task raises.
    """
    loop = asyncio.new_event_loop()
    loop.set_debug(asyncio.get_running_loop().get_debug())
    # The default has a thread for each core and four more, which would cap cases that use asyncio.to_thread.
    loop.set_default_executor(ThreadPoolExecutor(max(32, limit)))

    def run() -> None:
        while True:
            try:
                return loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:  # asyncio lets these out of any task.
                on_exit(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()

    def close() -> None:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(1)
        if not thread.is_alive():
            loop.close()

    config.add_cleanup(close)
    return loop


def install(config: pytest.Config) -> None:
    """Make temporary folders safe to take side by side, and give a body's thread an event loop when it asks."""
    patches = pytest.MonkeyPatch()
    lock = threading.RLock()
    config.add_cleanup(patches.undo)
    for name in ("mktemp", "getbasetemp"):  # Each looks for a free name, and then takes it.
        patches.setattr(pytest.TempPathFactory, name, _locked(getattr(pytest.TempPathFactory, name), lock))
    if sys.version_info < (3, 14):  # From 3.14 on, the main thread gets no loop for the asking either.
        policy = type(asyncio.get_event_loop_policy())
        patches.setattr(policy, "get_event_loop", _making_a_loop(policy.get_event_loop, config))


def _locked(function: Any, lock: threading.RLock) -> Any:
    @wraps(function)
    def locked(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        with lock:
            return function(*arguments, **keywords)

    return locked


def _making_a_loop(get_event_loop: Any, config: pytest.Config) -> Any:
    """Wrap a policy's `get_event_loop`, so that it makes a loop for a body's thread as it does for the main one."""

    @wraps(get_event_loop)
    def get_or_make(policy: Any) -> Any:
        __tracebackhide__ = True
        try:
            return get_event_loop(policy)
        except RuntimeError:
            body = CURRENT.get()
            if not body or body.thread != threading.get_ident():
                raise
        loop = policy.new_event_loop()
        policy.set_event_loop(loop)
        config.add_cleanup(lambda: _close_unless_running(loop))
        return loop

    return get_or_make


def _close_unless_running(loop: asyncio.AbstractEventLoop) -> None:
    if not loop.is_running():
        loop.close()
