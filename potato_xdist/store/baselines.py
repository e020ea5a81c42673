"""Which records `latest` stands for, as a baseline. docs/reference/baselines.md states the rules.

Tells the baseline's cases that the user left out of a run from those that are gone.

From --potato-baseline to the runs that a run is compared with.
"""

import heapq
import os
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from potato_xdist.config import commands
from potato_xdist.config.gate import is_path
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import Result, owner_of, without_trial
from potato_xdist.model.table import RunData, RunFacts, Table, UserSelection, trials_of
from potato_xdist.scoring.baseline import Baseline, Pairing, RequiredCases
from potato_xdist.scoring.evidence import add_passed
from potato_xdist.scoring.scores.samples import Scores
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.record import Record, reading
from potato_xdist.store.references import find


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
        self.findings = RunFacts(has_outcomes=False, usage_may_include_judges=oldest.findings.usage_may_include_judges)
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


def left_out(run: RunData, baseline: Table, if_unseen: bool) -> set[str]:
    """The cases that were deselected, or are in a file that still exists outside the given paths and node ids.

    `if_unseen` is what to assume of such a file where the project isn't at hand.
    """
    selection, here = run.findings.selection, run.table.all_ids()
    absent = {case: test for case, test in zip(baseline.ids, baseline.tests, strict=True) if not owner_of(case, here)}
    root = find_root(run) if absent else None
    exists = cache(lambda file: (root / file).is_file() if root else if_unseen)
    deselected = set(selection.deselected)
    return {
        case
        for case, test in absent.items()
        if owner_of(case, deselected) or (not _is_asked_for(test, selection) and exists(_file_of(test)))
    }


def find_root(run: RunData) -> Path | None:
    """The run's rootdir, at or around the current folder. It is known by the run's own test files."""
    files = sorted(set(map(_file_of, {*run.table.tests, *run.findings.selection.deselected})))
    folders: Iterable[Path] = (Path.cwd(), *Path.cwd().parents)
    candidates = (root for folder in folders for root in (folder / run.findings.selection.root, folder))
    return next((root for root in candidates if any((root / file).is_file() for file in files)), None)


def _is_asked_for(test: str, selection: UserSelection) -> bool:
    if selection.ignored:
        file = PurePosixPath(_file_of(test))
        if any(fnmatchcase(str(path), glob) for path in (file, *file.parents) for glob in selection.ignored):
            return False
    if selection.paths is None:
        return True
    names = {test, without_trial(test)}
    return any(
        name == path or name.startswith((f"{path}/", f"{path}::", f"{path}["))
        for name in names
        for path in selection.paths
    )


def _file_of(test: str) -> str:
    return test.partition("::")[0]


class Baselines:
    """Looked up before any test runs. Which of them is `latest` depends on the run's own cases."""

    def __init__(self, settings: Settings, jobs: Collection[str]) -> None:
        """`jobs` made the run that is being judged."""
        assert settings.gate.baseline
        self._settings = settings
        self._reference = settings.gate.baseline
        self._store = open_store(settings.store, settings.storage)
        self._accepted: Record | None = None
        self._notes: list[str] = []
        self._newest_first = self._latest(jobs) if self._reference == "latest" else [self._named()]

    def unrelated_to(self, cases: Collection[str]) -> str | None:
        """The baseline's name, if it has none of these planned cases."""
        planned = set(cases)
        # Subcases appear only as their test runs, so until then its id stands for them.
        if any(owner_of(case, planned) for record in self._newest_first for case in record.table.ids):
            return None
        return self._name(self._newest_first[0])

    @property
    def is_chosen_by_scores(self) -> bool:
        """Whether the run's scores will decide which of several records is its baseline."""
        return len(self._newest_first) > 1

    def pair(self, run: RunData) -> Pairing:
        add_passed(run, self._settings.gate)
        coverage = Coverage(run, [each.subject for each in self._settings.gate.rules])
        chosen, notes = coverage.fullest(self._newest_first), list(self._notes)
        if chosen is not self._newest_first[0]:
            notes.append(f"{self._newest_first[0].id} is newer, but {chosen.id} has more of this run's cases")
        if chosen.verdict is None and not chosen.is_baseline_file:
            notes.append(f"Potato wrote {chosen.id}, and doesn't record whether a run was complete or green")
        anchor = None
        history = self._newest_first[self._newest_first.index(chosen) :][::-1]
        if len(history) > 1 and self._settings.gate.no_regression:
            anchor = Baseline(history[0].id, FirstScores(history, run.table.ids))
        # Not the newest record: another branch may have written that, with cases of its own.
        binding = self._accepted or coverage.fullest(history)
        standard = RequiredCases(self._name(binding), binding.table, left_out(run, binding.table, if_unseen=False))
        if run.findings.selection.paths and run.table.ids and not find_root(run):
            notes.append("the project isn't in this folder, so cases outside the run's paths count as gone")
        return Pairing(run, Baseline(self._name(chosen), chosen, notes, anchor, chosen.gate, standard))

    def _named(self) -> Record:
        if is_path(self._reference) and not os.path.isfile(self._reference):
            raise UsageError(f"the baseline {self._reference} does not exist. To make it, {self.way_to_start()}")
        record = find(self._store, self._reference)
        record.require_whole()
        return record

    def _latest(self, jobs: Collection[str]) -> list[Record]:
        store, dataset, suite = self._store, self._settings.experiment, self._settings.suite
        if not dataset:
            raise UsageError("the baseline 'latest' is looked up by experiment: add --potato-experiment=NAME.")
        self._accepted, records = history(store, dataset, suite)
        self._notes += [f"passed over: {error}" for error in store.damaged.values()][:1]
        records = [each for each in records if set(jobs).isdisjoint(each.jobs)]
        found = list(eligible(records, {each.name for each in self._settings.gate.rules}))
        if self._accepted:
            found.insert(0, self._accepted)
        elif not found and not any(each.verdict for each in records):
            found = records  # Potato's
        if not found:
            raise UsageError(
                f"no baseline: {store.folder} has no complete, green record of the experiment {dataset!r} "
                f"in the suite {suite!r}. To make one, {self.way_to_start()}"
            )
        return found[::-1]

    def _name(self, record: Record) -> str:
        return self._reference if record.is_baseline_file and record is not self._accepted else record.id

    def way_to_start(self) -> str:
        """How to make a first baseline."""
        return "\n".join(commands.way_to_accept(self._settings))

    def way_to_follow_the_suite(self) -> str:
        """How to move a baseline that shares no case with the run. In a file, renamed cases keep their scores."""
        baseline = self._newest_first[0]
        if self._reference != "latest" and not baseline.is_baseline_file:
            return commands.way_past_a_named_run(self._settings)
        return "\n".join(commands.way_to_accept(self._settings, is_path(self._reference), trials_of(baseline)))
