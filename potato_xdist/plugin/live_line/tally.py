"""How far a job has got. It reads the shards as they grow, so the processes that run tests do no more work."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from io import BufferedReader, FileIO
from pathlib import Path

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import FAULTY, Result
from potato_xdist.model.usage import Spending
from potato_xdist.plugin.controller.job import Job
from potato_xdist.reports.view import dollars
from potato_xdist.scoring.judge import totals
from potato_xdist.shards.entries import CONTROLLER
from potato_xdist.shards.journal import Begin, Called, End, SubcaseEnd, decode_line, start_of
from potato_xdist.util.text import counted, number

_KINDS = (start_of(Begin), start_of(End), start_of(SubcaseEnd), start_of(Called))
_KEYS = 3
_BUFFER = 1 << 20  # at each read, the GIL passes between this thread and the tests
_SLOW = 5.0  # seconds, after which a case is named

_Attempt = tuple[Path, int]


class Tally:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._total = job.cases_to_run
        self._gated = [rule.subject for rule in job.head.gate.rules]
        self._offsets: Counter[Path] = Counter()
        self._running: dict[_Attempt, tuple[str, float]] = {}  # the test, and when it was first seen
        self._rows: dict[_Attempt, list[Result]] = defaultdict(list)
        self._ended: dict[str, tuple[bool, list[dict[str, float]]]] = {}  # by test: whether it errored, and its scores
        self._errors = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._spending = Spending()

    def line(self, seconds: float) -> str:
        """`seconds` have passed since the job began."""
        for path in self._job.folder.glob(self._job.path("*").name):
            if path != self._job.path(CONTROLLER):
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
        keys = sorted((+self._counts).keys() - USAGE_KEYS, key=lambda key: (key not in self._gated, key))
        yield from (f"{key} {number(self._sums[key] / self._counts[key])}" for key in keys[:_KEYS])
        for test, since in self._running.values():
            if seconds - since >= _SLOW and test not in self._ended:
                yield f"waiting for {test.rpartition('::')[2]}"
                break

    def _read(self, path: Path, seconds: float) -> None:
        with BufferedReader(FileIO(path), _BUFFER) as file:  # a running test may have mocked `open`
            file.seek(offset := self._offsets[path])
            for line in file:
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                if line.startswith(_KINDS):
                    self._take(path, decode_line(line), seconds)
        self._offsets[path] = offset

    def _take(self, path: Path, entry: object, seconds: float) -> None:
        if isinstance(entry, Begin):
            self._running[path, entry.n] = entry.case.test, seconds
        elif isinstance(entry, End):
            self._running.pop((path, entry.n), None)
            results = self._rows.pop((path, entry.n), []) + ([entry.result] if entry.result else [])
            test = entry.result.test if entry.result else entry.test
            if test in self._ended:  # only a test's last attempt counts
                self._count(*self._ended[test], times=-1)
            has_error = any(each.outcome in FAULTY and each.outcome != "failed" for each in results)
            self._ended[test] = has_error, [each.scores for each in results]
            self._count(*self._ended[test], times=1)
        elif isinstance(entry, SubcaseEnd):
            self._rows[path, entry.n].append(entry.result)
        elif isinstance(entry, Called):
            self._spending.add(entry.call)

    def _count(self, has_error: bool, rows: list[dict[str, float]], times: int) -> None:
        self._errors += times * has_error
        for scores in rows:
            for key, score in scores.items():
                self._sums[key] += times * score
                self._counts[key] += times


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
