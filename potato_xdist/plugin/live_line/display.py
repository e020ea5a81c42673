"""Shows a long job's tally: on a terminal, below pytest's own output; elsewhere, as a line now and then."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

from potato_xdist.plugin.live_line.tally import Tally
from potato_xdist.util.text import escape_for_terminal

SECONDS_ON_A_TERMINAL = 1.0
SECONDS_IN_A_LOG = 30.0
_SECONDS_BETWEEN_DRAWS = 0.02

# Make sure of a row below the cursor, write there without wrapping, and come back.
_BELOW = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l\x1b[K{}\x1b[?7h\x1b8"
_ERASE = "\x1b[J"


def start(config: pytest.Config, tally: Tally) -> None:
    is_wanted = config.pluginmanager.has_plugin("terminalreporter") and config.getoption("verbose", 0) > -2
    if not is_wanted or config.getoption("trace", False):
        return
    line = LiveLine(tally, _can_draw(config))
    config.pluginmanager.register(line, "potato_xdist.live_line")
    config.add_cleanup(line.stop)
    if line.is_on_a_terminal:
        config.pluginmanager.register(_MakeWay(line), "potato_xdist.live_line.terminal")


def _can_draw(config: pytest.Config) -> bool:
    """Not where tests print as they run."""
    knows_escapes = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    has_logs = config.pluginmanager.has_plugin("logging") and (
        config.getini("log_cli") or config.getoption("log_cli_level")
    )
    is_captured = config.getoption("capture", "no") in ("fd", "sys") and not config.getoption("setupshow", False)
    return os.isatty(1) and knows_escapes and is_captured and not has_logs


def _call_if_alive(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if method := reference():
        method()


class LiveLine:
    def __init__(self, tally: Tally, is_on_a_terminal: bool) -> None:
        self.is_on_a_terminal = is_on_a_terminal
        self._tally = tally
        self._output: int | None = os.dup(1 if is_on_a_terminal else 2)  # pytest captures these while a test runs
        self._clock = time.monotonic  # the real one, though a test may freeze time
        self._lock = threading.Lock()
        self._began = self._clock()
        self._leave = threading.Event()
        self._thread: threading.Thread | None = None
        self._text = ""
        self._is_drawn = self._is_paused = False
        self._next_draw = 0.0
        self._start_thread()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=partial(_call_if_alive, weakref.WeakMethod(self._end_thread)))

    def _start_thread(self) -> None:
        self._leave = threading.Event()
        thread = threading.Thread(target=self._follow, args=[self._leave], name="potato-xdist live line", daemon=True)
        with suppress(RuntimeError):  # the system has no more
            thread.start()
            self._thread = thread

    def _end_thread(self) -> None:
        """Python warns of a fork in a process that has threads, and ours is none of the test's doing."""
        thread, self._thread = self._thread, None
        self._leave.set()
        if thread:
            thread.join(timeout=1)

    def pytest_runtest_logfinish(self) -> None:
        if not self._thread and self._output is not None:
            self._start_thread()

    def _follow(self, leave: threading.Event) -> None:
        period = SECONDS_ON_A_TERMINAL if self.is_on_a_terminal else SECONDS_IN_A_LOG
        while not leave.wait(period - (self._clock() - self._began) % period):
            # A test may have patched the file system, and a progress line must not fail it.
            with suppress(Exception):
                self._text = escape_for_terminal(f"potato-xdist: {self._tally.line(self._clock() - self._began)}")
                self._draw()

    def _draw(self) -> None:
        with self._lock:
            self._is_drawn = True  # before the look, so that `pause`, which takes no lock first, can't miss it
            if not self._is_paused:
                self._next_draw = self._clock() + _SECONDS_BETWEEN_DRAWS
                self._write(_BELOW.format(self._text) if self.is_on_a_terminal else f"\n{self._text}\n")

    def pause(self) -> None:
        """pytest is about to write."""
        self._is_paused = True
        if self._is_drawn and self.is_on_a_terminal:
            with self._lock:
                self._is_drawn = False
                self._write(_ERASE)

    def resume(self) -> None:
        self._is_paused = False
        if self._text and self._clock() >= self._next_draw:
            self._draw()

    def stop(self) -> None:
        self._leave.set()
        self.pause()
        with self._lock:
            if self._output is not None:
                os.close(self._output)
                self._output = None

    def _write(self, text: str) -> None:
        if self._output is not None:
            with suppress(OSError):
                os.write(self._output, text.encode(errors="replace"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.stop()

    def pytest_enter_pdb(self) -> None:
        self.stop()


class _MakeWay:
    """Takes the line away while pytest writes. Pairs of plain hooks cost less than wrappers."""

    def __init__(self, line: LiveLine) -> None:
        self._line = line

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._line.pause()

    @pytest.hookimpl(trylast=True, specname="pytest_runtest_logstart")
    def pytest_after_logstart(self) -> None:
        self._line.resume()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self._line.pause()

    @pytest.hookimpl(trylast=True, specname="pytest_runtest_logreport")
    def pytest_after_logreport(self) -> None:
        self._line.resume()

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_testnodedown(self) -> Generator[None, Any, Any]:
        self._line.pause()
        done = yield
        self._line.resume()
        return done
