"""The line that shows how far a long job has got.

How far a job has got. It reads the shards as they grow, so the processes that run tests do no more work.

Shows a long job's tally: on a terminal, below pytest's own output; elsewhere, as a line now and then.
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

_KEYS = 3
_BUFFER = 1 << 20  # at each read, the GIL passes between this thread and the tests
_SLOW = 5.0  # seconds, after which a case is named

_Attempt = tuple[Path, int]


@dataclass(slots=True)
class _Totals:
    """Of one attempt, which may have a great many subcases."""

    has_error: bool = False
    by_key: dict[str, tuple[float, int]] = field(default_factory=dict)  # the sum of the scores, and their number

    def add(self, result: Result) -> None:
        self.has_error |= result.outcome in FAULTY and result.outcome != "failed"
        for key, score in result.scores.items():
            total, count = self.by_key.get(key, (0.0, 0))
            self.by_key[key] = total + score, count + 1


class JobProgress:
    def __init__(self, find_shards: Callable[[], list[Path]], total: int, gate: Gate) -> None:
        self._find_shards = find_shards
        self._total = total
        self._gated = [rule.subject for rule in gate.rules]
        self._replays: dict[Path, ShardReader] = defaultdict(lambda: ShardReader(Begin, Called, SubcaseEnd))
        self._running: dict[_Attempt, tuple[str, float]] = {}  # the test, and when it was first seen
        self._ending: dict[_Attempt, _Totals] = defaultdict(_Totals)
        self._ended: dict[str, _Totals] = {}  # by test
        self._errors = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._spending = Spending()

    def line(self, seconds: float) -> str:
        """`seconds` have passed since the job began."""
        for path in self._find_shards():
            self._read(path, seconds)
        return ", ".join(self._parts(seconds))

    def _parts(self, seconds: float) -> Iterator[str]:
        done = len(self._ended)
        yield f"{done}/{self._total} done in {_duration(seconds)}"
        if 0 < done < self._total:
            yield f"about {_duration(seconds / done * (self._total - done))} left"
        if self._errors:
            yield counted(self._errors, "error")
        if self._spending.made.calls > self._spending.made.unpriced:
            yield dollars(totals(self._spending.made))
        elif self._spending.made.calls:
            yield f"{self._spending.made.tokens:,} tokens"
        scored = [key for key, count in self._counts.items() if count > 0 and key not in USAGE_KEYS]
        keys = sorted(scored, key=lambda key: (key not in self._gated, key))
        yield from (f"{key} {number(self._sums[key] / self._counts[key])}" for key in keys[:_KEYS])
        for test, since in self._running.values():
            if seconds - since >= _SLOW and test not in self._ended:
                yield f"waiting for {test.rpartition('::')[2]}"
                break

    def _read(self, path: Path, seconds: float) -> None:
        replay = self._replays[path]
        with BufferedReader(FileIO(path), _BUFFER) as file:  # a running test may have mocked `open`
            file.seek(replay.offset)
            for entry in replay.read(takewhile(lambda line: line.endswith(b"\n"), file)):
                self._take(path, entry, seconds)

    def _take(self, path: Path, entry: EndedAttempt | ShardLine, seconds: float) -> None:
        if isinstance(entry, Begin):
            self._running[path, entry.n] = entry.case.test, seconds
        elif isinstance(entry, EndedAttempt):
            self._running.pop((path, entry.end.n), None)
            if entry.test in self._ended:
                self._count(self._ended[entry.test], times=-1)
            attempt = self._ended[entry.test] = self._ending.pop((path, entry.end.n), _Totals())
            if entry.end.result:
                attempt.add(entry.end.result)
            self._count(attempt, times=1)
        elif isinstance(entry, SubcaseEnd):
            self._ending[path, entry.n].add(entry.result)
        elif isinstance(entry, Called):
            self._spending.add(entry.call)

    def _count(self, attempt: _Totals, times: int) -> None:
        """`times` is -1 to take back an attempt that a later one replaces."""
        if attempt.has_error:
            self._errors += times
        for key, (total, count) in attempt.by_key.items():
            self._sums[key] += times * total
            self._counts[key] += times * count


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


SECONDS_ON_A_TERMINAL = 1.0
SECONDS_IN_A_LOG = 30.0
_SECONDS_BETWEEN_DRAWS = 0.02

# Make sure of a row below the cursor, write there without wrapping, and come back.
_BELOW = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l\x1b[K{}\x1b[?7h\x1b8"
_ERASE = "\x1b[J"


def start(config: pytest.Config, tally: JobProgress) -> None:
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
    def __init__(self, tally: JobProgress, is_on_a_terminal: bool) -> None:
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
