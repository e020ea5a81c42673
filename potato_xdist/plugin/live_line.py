"""This module shows how far a long job has got: on a terminal, below pytest's own output, and in a log now and then.

A thread of the controller reads the shards as they grow, so the processes that run tests do no more work. The line
looks like this:

    potato-xdist: 50/60 done in 1:40, about 0:20 left, 1 error, $1.20, correct 0.820, waiting for test_answer[peru]
"""

import os
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader, FileIO
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.gate import USAGE_KEYS, Gate
from potato_xdist.model.results import FAULTY, Result
from potato_xdist.model.usage import Spending
from potato_xdist.reports.view import dollars
from potato_xdist.scoring.figures import totals
from potato_xdist.shards.index import EndedAttempt, ShardReader
from potato_xdist.shards.journal import Begin, Called, ShardLine, SubcaseEnd
from potato_xdist.util.text import counted, escape_for_terminal, number

_MOST_KEYS = 3  # The line shows the means of so many keys.
_BUFFER = 1 << 20  # It is large, as at each read the GIL passes between this thread and the tests.
_SLOW = 5.0  # The line names a case that has run for so many seconds.

SECONDS_ON_A_TERMINAL = 1.0  # between two updates, like the next
SECONDS_IN_A_LOG = 30.0
_SECONDS_BETWEEN_DRAWS = 0.02

# These escapes make sure of a row below the cursor, write there without wrapping, and come back.
_DRAW_BELOW = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l\x1b[K{}\x1b[?7h\x1b8"
_ERASE = "\x1b[J"

_AttemptId = tuple[Path, int]  # a shard, and the attempt's number in it


@dataclass(slots=True)
class _AttemptTotals:
    """An `_AttemptTotals` sums up the results of one attempt, which may have a great many subcases."""

    has_error: bool = False  # It errored or crashed. A failed assertion is no error.
    by_key: dict[str, tuple[float, int]] = field(default_factory=dict)  # the sum of the scores, and their number

    def add(self, result: Result) -> None:
        self.has_error |= result.outcome in FAULTY and result.outcome != "failed"
        for key, score in result.scores.items():
            total, count = self.by_key.get(key, (0.0, 0))
            self.by_key[key] = total + score, count + 1


class JobProgress:
    """A `JobProgress` follows a job's shards. `total` is the number of eval tests that the job is to run."""

    def __init__(self, find_shards: Callable[[], list[Path]], total: int, gate: Gate) -> None:
        self._find_shards = find_shards
        self._total = total
        self._gated_keys = [rule.subject for rule in gate.rules]
        self._readers: dict[Path, ShardReader] = defaultdict(lambda: ShardReader(Begin, Called, SubcaseEnd))
        self._running: dict[_AttemptId, tuple[str, float]] = {}  # the test, and when it was first seen
        self._ending: dict[_AttemptId, _AttemptTotals] = defaultdict(_AttemptTotals)  # the subcases so far
        self._ended: dict[str, _AttemptTotals] = {}  # the latest attempt of each test
        self._errors = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._spending = Spending()

    def line(self, seconds: float) -> str:
        """Read what is new in the shards, and return the line. `seconds` have passed since the job began."""
        for path in self._find_shards():
            self._read(path, seconds)
        return ", ".join(self._parts(seconds))

    def _parts(self, seconds: float) -> Iterator[str]:
        done = len(self._ended)
        yield f"{done}/{self._total} done in {_as_clock_time(seconds)}"
        if 0 < done < self._total:
            yield f"about {_as_clock_time(seconds / done * (self._total - done))} left"
        if self._errors:
            yield counted(self._errors, "error")
        if self._spending.made.calls > self._spending.made.unpriced:
            yield dollars(totals(self._spending.made))
        elif self._spending.made.calls:
            yield f"{self._spending.made.tokens:,} tokens"
        scored = [key for key, count in self._counts.items() if count > 0 and key not in USAGE_KEYS]
        keys = sorted(scored, key=lambda key: (key not in self._gated_keys, key))
        yield from (f"{key} {number(self._sums[key] / self._counts[key])}" for key in keys[:_MOST_KEYS])
        for test, since in self._running.values():
            if seconds - since >= _SLOW and test not in self._ended:
                yield f"waiting for {test.rpartition('::')[2]}"
                break

    def _read(self, path: Path, seconds: float) -> None:
        """Read the whole lines that a shard has gained since the last time."""
        reader = self._readers[path]
        with BufferedReader(FileIO(path), _BUFFER) as file:  # A running test may have mocked `open`.
            file.seek(reader.offset)
            for entry in reader.read(takewhile(lambda line: line.endswith(b"\n"), file)):
                self._take(path, entry, seconds)

    def _take(self, path: Path, entry: EndedAttempt | ShardLine, seconds: float) -> None:
        if isinstance(entry, Begin):
            self._running[path, entry.n] = entry.case.test, seconds
        elif isinstance(entry, EndedAttempt):
            self._running.pop((path, entry.end.n), None)
            if entry.test in self._ended:
                self._count(self._ended[entry.test], times=-1)
            attempt = self._ending.pop((path, entry.end.n), _AttemptTotals())
            self._ended[entry.test] = attempt
            if entry.end.result:
                attempt.add(entry.end.result)
            self._count(attempt, times=1)
        elif isinstance(entry, SubcaseEnd):
            self._ending[path, entry.n].add(entry.result)
        elif isinstance(entry, Called):
            self._spending.add(entry.call)

    def _count(self, attempt: _AttemptTotals, times: int) -> None:
        """Add an attempt to the job's figures. `times` is -1 to take back one that a later attempt replaces."""
        if attempt.has_error:
            self._errors += times
        for key, (total, count) in attempt.by_key.items():
            self._sums[key] += times * total
            self._counts[key] += times * count


def _as_clock_time(seconds: float) -> str:
    """Write a duration as in 1:05 or 2:01:05."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def start(config: pytest.Config, progress: JobProgress) -> None:
    """Start to show the job's progress, unless pytest is very quiet, has no terminal output, or is tracing."""
    is_wanted = config.pluginmanager.has_plugin("terminalreporter") and config.getoption("verbose", 0) > -2
    if not is_wanted or config.getoption("trace", False):
        return
    line = _LiveLine(progress, _can_draw(config))
    config.pluginmanager.register(line, "potato_xdist.live_line")
    config.add_cleanup(line.stop)
    if line.is_on_a_terminal:
        config.pluginmanager.register(_PauseHooks(line), "potato_xdist.live_line.terminal")


def _can_draw(config: pytest.Config) -> bool:
    """Tell whether the line can be drawn in place: on a terminal that knows escapes, and that no test prints to."""
    knows_escapes = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    has_logs = config.pluginmanager.has_plugin("logging") and (
        config.getini("log_cli") or config.getoption("log_cli_level")
    )
    is_captured = config.getoption("capture", "no") in ("fd", "sys") and not config.getoption("setupshow", False)
    return os.isatty(1) and knows_escapes and is_captured and not has_logs


def _call_if_alive(reference: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if method := reference():
        method()


class _LiveLine:
    """A `_LiveLine` writes the line from a thread of its own: in place on a terminal, and else to stderr."""

    def __init__(self, progress: JobProgress, is_on_a_terminal: bool) -> None:
        self.is_on_a_terminal = is_on_a_terminal
        self._progress = progress
        # This is a copy of the descriptor, as pytest captures stdout and stderr while a test runs.
        self._output: int | None = os.dup(1 if is_on_a_terminal else 2)
        self._clock = time.monotonic  # This stays the real clock, though a test may freeze time.
        self._lock = threading.Lock()
        self._began = self._clock()
        self._should_end = threading.Event()
        self._thread: threading.Thread | None = None
        self._text = ""
        self._is_drawn = False
        self._is_paused = False
        self._next_draw = 0.0
        self._start_thread()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=partial(_call_if_alive, weakref.WeakMethod(self._end_thread)))

    def _start_thread(self) -> None:
        self._should_end = threading.Event()
        thread = threading.Thread(
            target=self._update_regularly, args=[self._should_end], name="potato-xdist live line", daemon=True
        )
        with suppress(RuntimeError):  # The system may have no more threads.
            thread.start()
            self._thread = thread

    def _end_thread(self) -> None:
        """End the thread before a fork. It starts again when the next test ends.

        Python warns of a fork in a process that has threads, and ours is none of the test's doing.
        """
        thread, self._thread = self._thread, None
        self._should_end.set()
        if thread:
            thread.join(timeout=1)

    def pytest_runtest_logfinish(self) -> None:
        if not self._thread and self._output is not None:
            self._start_thread()

    def _update_regularly(self, should_end: threading.Event) -> None:
        period = SECONDS_ON_A_TERMINAL if self.is_on_a_terminal else SECONDS_IN_A_LOG
        while not should_end.wait(period - (self._clock() - self._began) % period):
            # A test may have patched the file system, and a progress line must not fail it.
            with suppress(Exception):
                self._text = escape_for_terminal(f"potato-xdist: {self._progress.line(self._clock() - self._began)}")
                self._draw()

    def _draw(self) -> None:
        with self._lock:
            # `pause` reads this without the lock. It is set before `_is_paused` is read, so `pause` can't miss a draw.
            self._is_drawn = True
            if not self._is_paused:
                self._next_draw = self._clock() + _SECONDS_BETWEEN_DRAWS
                self._write(_DRAW_BELOW.format(self._text) if self.is_on_a_terminal else f"\n{self._text}\n")

    def pause(self) -> None:
        """Take the line away, as pytest is about to write."""
        self._is_paused = True
        if self._is_drawn and self.is_on_a_terminal:
            with self._lock:
                self._is_drawn = False
                self._write(_ERASE)

    def resume(self) -> None:
        """Bring the line back, unless it was drawn only a moment ago."""
        self._is_paused = False
        if self._text and self._clock() >= self._next_draw:
            self._draw()

    def stop(self) -> None:
        """Take the line away for good."""
        self._should_end.set()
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


class _PauseHooks:
    """`_PauseHooks` takes the line away while pytest writes. Its pairs of plain hooks cost less than wrappers."""

    def __init__(self, line: _LiveLine) -> None:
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
