"""How far a job has got. It reads the shards as they grow, so the processes that run tests do no more work."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BufferedReader, FileIO
from itertools import takewhile
from pathlib import Path

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import FAULTY, Result
from potato_xdist.model.usage import Spending
from potato_xdist.reports.view import dollars
from potato_xdist.scoring.figures.describe import totals
from potato_xdist.shards.journal import Begin, Called, Line, SubcaseEnd
from potato_xdist.shards.replay import EndedAttempt, Replay
from potato_xdist.util.text import counted, number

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


class Tally:
    def __init__(self, find_shards: Callable[[], list[Path]], total: int, gate: Gate) -> None:
        self._find_shards = find_shards
        self._total = total
        self._gated = [rule.subject for rule in gate.rules]
        self._replays: dict[Path, Replay] = defaultdict(lambda: Replay(Begin, Called, SubcaseEnd))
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

    def _take(self, path: Path, entry: EndedAttempt | Line, seconds: float) -> None:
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
