"""This module turns --potato-baseline into the runs that a run is compared with.

A path or an id names one run. `latest` stands for up to three, as docs/reference/baselines.md explains:

- The baseline is the newest green record, unless an older one has more of the run's cases.
- The accepted run has each case's first score, so that small drops can't add up from run to run.
- The required cases are those that the run may not just lose.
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
from potato_xdist.config.gate import Gate, is_path
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import Result, owner_of, without_trial
from potato_xdist.model.table import RunData, RunFacts, Table, UserSelection, trials_of
from potato_xdist.scoring.baseline import Baseline, Pairing, RequiredCases
from potato_xdist.scoring.scores.passed import with_passed
from potato_xdist.scoring.scores.samples import Scores
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.record import Record, reading
from potato_xdist.store.references import find


class Baselines:
    """This class holds the records that may be a run's baseline. They are looked up before any test runs.

    Which of them is `latest` depends on the run's own cases, so `pair` chooses one later.
    """

    def __init__(self, settings: Settings, jobs: Collection[str]) -> None:
        """Look them up, or raise if there is none. `jobs` made the run, which is never its own `latest`."""
        assert settings.gate.baseline
        self._settings = settings
        self._reference = settings.gate.baseline
        self._store = open_store(settings.store, settings.storage)
        self._accepted: Record | None = None
        self._notes: list[str] = []
        self._newest_first = self._find_latest(jobs) if self._reference == "latest" else [self._find_named()]

    @property
    def is_chosen_by_scores(self) -> bool:
        """Tell whether the run's scores will decide which of several records is its baseline."""
        return len(self._newest_first) > 1

    def unrelated_to(self, cases: Collection[str]) -> str | None:
        """Return the baseline's name if it has none of these planned cases, and None if it has some."""
        planned = set(cases)
        # Subcases appear only as their test runs, so until then its id stands for them.
        if any(owner_of(case, planned) for record in self._newest_first for case in record.table.ids):
            return None
        return self._name(self._newest_first[0])

    def pair(self, run: RunData) -> Pairing:
        """Choose the run's baseline, and pair the two.

        Say that ci-0001, ci-0002 and ci-0003 are green, and have the same cases. The baseline is ci-0003. The accepted
        run and the required cases come from ci-0001. If ci-0003 ran only a few of the cases, the baseline is ci-0002.
        """
        coverage = _Coverage(run, self._settings.gate)
        chosen = coverage.fullest(self._newest_first)
        oldest_first = self._newest_first[self._newest_first.index(chosen) :][::-1]

        accepted = None
        if len(oldest_first) > 1 and self._settings.gate.no_regression:
            accepted = Baseline(oldest_first[0].id, _FirstScores(oldest_first, run.table.ids))
        # The newest record doesn't say which cases are required. Another branch may have written it, with its own.
        record = self._accepted or coverage.fullest(oldest_first)
        required = RequiredCases(self._name(record), record.table, left_out(run, record.table, if_unseen=False))

        notes = self._notes_on(chosen, run)
        return Pairing(run, Baseline(self._name(chosen), chosen, notes, accepted, chosen.gate, required))

    def way_to_follow_the_suite(self) -> str:
        """Return how to move a baseline that shares no case with the run. A file keeps renamed cases' scores."""
        baseline = self._newest_first[0]
        if self._reference != "latest" and not baseline.is_baseline_file:
            return commands.way_past_a_named_run(self._settings)
        return "\n".join(commands.way_to_accept(self._settings, is_path(self._reference), trials_of(baseline)))

    def _way_to_start(self) -> str:
        """Return how to make a first baseline."""
        return "\n".join(commands.way_to_accept(self._settings))

    def _find_named(self) -> Record:
        if is_path(self._reference) and not os.path.isfile(self._reference):
            raise UsageError(f"the baseline {self._reference} does not exist. To make it, {self._way_to_start()}")
        record = find(self._store, self._reference)
        record.require_whole()
        return record

    def _find_latest(self, jobs: Collection[str]) -> list[Record]:
        """Return the records that `latest` may stand for, newest first."""
        store, experiment, suite = self._store, self._settings.experiment, self._settings.suite
        if not experiment:
            raise UsageError("the baseline 'latest' is looked up by experiment: add --potato-experiment=NAME.")
        self._accepted, records = accepted_and_later_records(store, experiment, suite)
        if store.damaged:
            self._notes.append(f"passed over: {next(iter(store.damaged.values()))}")
        records = [record for record in records if set(jobs).isdisjoint(record.jobs)]
        candidates = list(eligible(records, {rule.name for rule in self._settings.gate.rules}))
        if self._accepted:
            candidates.insert(0, self._accepted)
        elif not candidates and not any(record.verdict for record in records):
            candidates = records  # Potato wrote them all, and its records have no verdict.
        if not candidates:
            raise UsageError(
                f"no baseline: {store.folder} has no complete, green record of the experiment {experiment!r} "
                f"in the suite {suite!r}. To make one, {self._way_to_start()}"
            )
        return candidates[::-1]

    def _notes_on(self, chosen: Record, run: RunData) -> list[str]:
        notes = list(self._notes)
        newest = self._newest_first[0]
        if chosen is not newest:
            notes.append(f"{newest.id} is newer, but {chosen.id} has more of this run's cases")
        if chosen.verdict is None and not chosen.is_baseline_file:
            notes.append(f"Potato wrote {chosen.id}, and doesn't record whether a run was complete or green")
        if run.facts.selection.paths and run.table.ids and not find_root(run):
            notes.append("the project isn't in this folder, so cases outside the run's paths count as gone")
        return notes

    def _name(self, record: Record) -> str:
        """Return what messages call it: the user's path for a baseline file, and otherwise its id."""
        return self._reference if record.is_baseline_file and record is not self._accepted else record.id


def accepted_path(store: Store, experiment: str, suite: str) -> Path:
    """Return where the store keeps the accepted baseline of an experiment's suite."""
    # Each kind of storage numbers its records by itself.
    return store.folder / "accepted" / f"{store.kind}-{digest([experiment, suite])}.json"


def accepted_and_later_records(store: Store, experiment: str, suite: str) -> tuple[Record | None, list[Record]]:
    """Return the accepted baseline in the store, if there is one, and the records since then, oldest first."""
    records = [
        record for record in reversed(store.records()) if (record.experiment, record.suite) == (experiment, suite)
    ]
    path = accepted_path(store, experiment, suite)
    if not path.exists():
        return None, records
    accepted = Record.at(path)
    since = [record for record in records if record.number > accepted.metadata.get("since", 0)]
    if accepted.metadata.get("has_older_lines"):
        return accepted, since
    # The file holds just one run. That run's record is better, if it is still there, as it has the outputs too.
    return next(filter(accepted.is_same_run, records), accepted), since


def eligible(records: Sequence[Record], rules: Collection[str]) -> Iterator[Record]:
    """Yield the green records that may be `latest`. `records` are oldest first, and `rules` are the gate's, by name.

    Once a run has missed a rule, a run that never faced it must not lower the bar. Say that ci-0002 has 100 cases, and
    fails `no-regression(correct)`. Then ci-0003 runs the same code without that rule. It is green, and is passed over.
    So is every such run, until one of at least 100 cases has passed the rule.
    """
    missed: dict[str, int] = {}  # the size of the largest run that missed each rule
    for record in records:
        faced = {rule: has_passed for rule, has_passed in record.checks_against_latest.items() if rule in rules}
        if record.verdict == "failed":
            for rule, has_passed in faced.items():
                if not has_passed:
                    missed[rule] = max(record.size, missed.get(rule, 0))
        elif record.verdict == "passed" and not record.is_sample and missed.keys() <= faced.keys():
            missed = {rule: size for rule, size in missed.items() if size > record.size}
            yield record


class _Coverage:
    """This class finds the record that has the most of a run's gated scores, and reads as few records as it can."""

    def __init__(self, run: RunData, gate: Gate) -> None:
        self._run = run
        self._gate = gate

    def fullest(self, records: Sequence[Record]) -> Record:
        """Return the first of the records that cover the most, as far as it is worth looking.

        A record's head gives its size, but only reading it shows what it covers. Say that the run has 100 scores, and
        the first record has 60 and covers them all. A later one of 90 is read. One of 60 is not, as it can't do better.
        If the first has 90 and covers 60, another of 90 isn't read either: 60 is over half, and they are likely alike.
        """
        best, *others = records
        if not others:
            return best
        covered = self._covered_by(best)
        largest_read = self._size_of(best)
        for record in others:
            size = self._size_of(record)
            could_do_better = covered < min(size, self._wanted)
            has_enough = 2 * covered >= self._wanted
            if could_do_better and (size > largest_read or not has_enough):
                largest_read = max(largest_read, size)
                covered_by_this = self._covered_by(record)
                if covered_by_this > covered:
                    best, covered = record, covered_by_this
        return best

    def _size_of(self, record: Record) -> int:
        return sum(map(record.scored_at_most, self._keys))

    def _covered_by(self, record: Record) -> int:
        old = Scores(record.table)
        return sum(len(set(old.sample(key).ids).intersection(self._scores.sample(key).ids)) for key in self._keys)

    @cached_property
    def _scores(self) -> Scores:
        return Scores(with_passed(self._run, self._gate).table)

    @cached_property
    def _keys(self) -> set[str]:
        """Return the keys that the gate names, or else all of the run's."""
        return {self._scores.resolve(rule.subject).key for rule in self._gate.rules} or set(self._scores.table.scores)

    @cached_property
    def _wanted(self) -> int:
        """Return how many scores the run has for those keys, with one for each case."""
        return sum(len(self._scores.sample(key).values) for key in self._keys)


class _FirstScores:
    """This is a run made of each case's result in the oldest record that scored it.

    If ci-0001 scored a and b, and ci-0002 scored a, b and c, it has a and b from ci-0001, and c from ci-0002. So a case
    that was added later can't slip bit by bit either.
    """

    def __init__(self, records: Sequence[Record], cases: Collection[str]) -> None:
        """Read the `records`, which are oldest first. Beyond the oldest, only the run's own `cases` are looked for."""
        oldest, *later = records
        self.facts = RunFacts(has_outcomes=False, usage_may_include_judges=oldest.facts.usage_may_include_judges)
        self._oldest = oldest
        self._later: list[tuple[Record, set[str]]] = []  # each with the cases that it was the first to score

        table = oldest.table
        scored = {table.ids[row] for column in table.scores.values() for row in column.rows}
        wanted = set(filterfalse(scored.__contains__, cases))
        if not wanted and scored.issuperset(table.ids):  # This is the usual case, and needs no copy.
            self.table = table
            return
        self.table = table.copy()
        self.table.keep(array("q", (row for row, case in enumerate(table.ids) if case in scored)))
        seen = {_outline(oldest)}
        for record in later:
            if wanted and _outline(record) not in seen:
                seen.add(_outline(record))
                wanted -= self._take(record, wanted)

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        later = (record.results(cases if only is None else cases.intersection(only)) for record, cases in self._later)
        return heapq.merge(_with_scores(self._oldest.results(only)), *later, key=lambda result: result.id)

    def _take(self, record: Record, cases: set[str]) -> set[str]:
        """Add those of the cases that the record scored, and return them."""
        taken = set()
        with reading(record.location):
            for result in _with_scores(record.results(cases)):
                taken.add(result.id)
                for trial in result.each_trial:
                    self.table.add(trial)
        if taken:
            self._later.append((record, taken))
        return taken


def _outline(record: Record) -> tuple[object, ...]:
    """Return what a record's head tells of its cases. Of records with the same outline, reading one is enough."""
    return record.size, record.head.get("dataset_version"), str(record.metadata.get("scored"))


def _with_scores(results: Iterator[Result]) -> Iterator[Result]:
    return (result for result in results if result.scores)


def left_out(run: RunData, baseline: Table, if_unseen: bool) -> set[str]:
    """Return the baseline's cases that the user chose not to run. Any other case that the run lacks is gone.

    After `pytest tests/test_a.py -k peru`, that is each case of test_a.py that `-k` deselected. It is also each case of
    test_b.py, as long as that file exists. If the project isn't at hand, `if_unseen` says whether it exists.
    """
    here = run.table.all_ids()
    absent = {case: test for case, test in zip(baseline.ids, baseline.tests, strict=True) if not owner_of(case, here)}
    if not absent:
        return set()
    root = find_root(run)

    @cache
    def exists(file: str) -> bool:
        return (root / file).is_file() if root else if_unseen

    selection = run.facts.selection
    deselected = set(selection.deselected)
    return {
        case
        for case, test in absent.items()
        if owner_of(case, deselected) or (not _is_asked_for(test, selection) and exists(_file_of(test)))
    }


def find_root(run: RunData) -> Path | None:
    """Return the run's rootdir, if it is at or around the current folder. It is known by the run's own test files."""
    selection = run.facts.selection
    files = sorted(set(map(_file_of, {*run.table.tests, *selection.deselected})))
    folders: Iterable[Path] = (Path.cwd(), *Path.cwd().parents)
    for folder in folders:
        for root in (folder / selection.root, folder):
            if any((root / file).is_file() for file in files):
                return root
    return None


def _is_asked_for(test: str, selection: UserSelection) -> bool:
    """Tell whether the paths and node ids that pytest was given take in this test, and no --ignore leaves it out."""
    if selection.ignored:
        file = PurePosixPath(_file_of(test))
        if any(fnmatchcase(str(path), glob) for path in (file, *file.parents) for glob in selection.ignored):
            return False
    if selection.paths is None:
        return True
    return any(
        name == path or name.startswith((f"{path}/", f"{path}::", f"{path}["))
        for name in {test, without_trial(test)}
        for path in selection.paths
    )


def _file_of(test: str) -> str:
    return test.partition("::")[0]
