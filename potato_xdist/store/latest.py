"""Which records `latest` stands for, as a baseline. docs/reference/baselines.md states the rules."""

import heapq
from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from potato_xdist.model.codec import digest
from potato_xdist.model.results import Result
from potato_xdist.model.table import Findings, RunData
from potato_xdist.scoring.scores.samples import Scores
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record, reading


def eligible(records: Sequence[Record], checks: Collection[str]) -> Iterator[Record]:
    """The green records among these, which are oldest first.

    Once a run has missed one of `checks`, a run that never faced it must not lower the bar.
    """
    missed: dict[str, int] = {}  # the size of the run that missed each
    for record in records:
        faced = {name: passed for name, passed in record.checks_against_latest.items() if name in checks}
        if record.verdict == "failed":
            missed |= {name: max(record.size, missed.get(name, 0)) for name, passed in faced.items() if not passed}
        elif record.verdict == "passed" and not record.is_sample and missed.keys() <= faced.keys():
            missed = {name: size for name, size in missed.items() if size > record.size}
            yield record


def history(store: Store, dataset: str, suite: str) -> tuple[Record | None, list[Record]]:
    """The accepted baseline in the store, if any, and the records since then, oldest first."""
    records = [each for each in reversed(store.records()) if (each.dataset, each.suite) == (dataset, suite)]
    path = accepted_path(store, dataset, suite)
    if not path.exists():
        return None, records
    accepted = Record.at(path)
    since = [each for each in records if each.number > accepted.metadata.get("since", 0)]
    if accepted.metadata.get("has_older_lines"):
        return accepted, since
    return next(filter(accepted.is_same_run, records), accepted), since  # a record has outputs too


def accepted_path(store: Store, dataset: str, suite: str) -> Path:
    # Each kind of storage numbers its records by itself.
    return store.folder / "accepted" / f"{store.kind}-{digest([dataset, suite])}.json"


class Coverage:
    """How many of a run's scores each record can be paired with. It skips those with too few scores."""

    def __init__(self, run: RunData, subjects: Collection[str]) -> None:
        self._scores = Scores(run.table)
        self._keys = {self._scores.resolve(each).key for each in subjects} or set(run.table.scores)

    def fullest(self, records: Sequence[Record]) -> Record:
        """The first of those that cover the most."""
        best, *others = records
        if not others:
            return best
        covered, largest = self._of(best), self._at_most(best)
        for record in others:
            size = self._at_most(record)
            if covered < min(size, self._wanted) and (size > largest or not self._is_enough(covered)):
                largest = max(largest, size)
                if (more := self._of(record)) > covered:
                    best, covered = record, more
        return best

    def _is_enough(self, covered: int) -> bool:
        return 2 * covered >= self._wanted

    @cached_property
    def _wanted(self) -> int:
        return sum(len(self._scores.sample(key).values) for key in self._keys)

    def _at_most(self, record: Record) -> int:
        return sum(map(record.scored_at_most, self._keys))

    def _of(self, record: Record) -> int:
        old = Scores(record.table)
        return sum(len(set(old.sample(key).ids).intersection(self._scores.sample(key).ids)) for key in self._keys)


class FirstScores:
    """Each case's result in the oldest record that scored it, so that cases added since are held to a standard too."""

    def __init__(self, records: Sequence[Record], cases: Collection[str]) -> None:
        """`records` are oldest first. `cases` are the run's ids, which are looked for beyond the oldest record."""
        oldest, *later = records
        self.findings = Findings(has_outcomes=False, usage_may_include_judges=oldest.findings.usage_may_include_judges)
        self._oldest = oldest
        self._later: list[tuple[Record, set[str]]] = []  # each with the cases that it was the first to score
        # Most often the oldest record has scored every case, and its own table serves.
        self.table = table = oldest.table
        scored = {table.ids[row] for column in table.scores.values() for row in column.rows}
        left = set(filterfalse(scored.__contains__, cases))
        if left or not scored.issuperset(table.ids):
            self.table = table.copy()
            self.table.keep(array("q", (row for row, case in enumerate(table.ids) if case in scored)))
        seen = {_look_of(oldest)}
        for record in later:
            if left and _look_of(record) not in seen:
                seen.add(_look_of(record))
                left -= self._take(record, left)

    def _take(self, record: Record, cases: set[str]) -> set[str]:
        """Add those of the cases that the record scored, and return them."""
        taken = set()
        with reading(record.location):
            for result in _scored(record.results(cases)):
                taken.add(result.id)
                for trial in result.each_trial:
                    self.table.add(trial)
        if taken:
            self._later.append((record, taken))
        return taken

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        later = (record.results(cases if only is None else cases.intersection(only)) for record, cases in self._later)
        return heapq.merge(_scored(self._oldest.results(only)), *later, key=lambda result: result.id)


def _look_of(record: Record) -> tuple[object, ...]:
    """Of records that look alike, reading one is enough."""
    return record.size, record.head.get("dataset_version"), str(record.metadata.get("scored"))


def _scored(results: Iterator[Result]) -> Iterator[Result]:
    return (result for result in results if result.scores)
