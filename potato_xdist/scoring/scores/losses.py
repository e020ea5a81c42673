"""The trials that raised an error or lack a score, and those of them that --potato-unscored=N% covers.

A percentage sets two limits. Take 2%, and 500 trials of which 10 are tagged `safety`:

- Each variant may lose that share of its trials, rounded up: 10 here, and 1 in a run of 40.
- Each check may lose a tenth of its own trials, or the share if that is larger, rounded down. So a check on
  `correct[safety]` may lose 1. Without this limit, it could lose 9 and be met by the one that is left.

Where a limit is broken, none of the trials that count against it is covered.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, Gate, pass_rate_threshold
from potato_xdist.model.results import NOT_RUN, function_of
from potato_xdist.model.table import Column, Slice, Table
from potato_xdist.scoring.scores.missing import Missing, MissingScores, Trial
from potato_xdist.scoring.scores.samples import KeySelector, resolve

_SHARE_OF_A_CHECK = Fraction(1, 10)

# What Python raises for a mistake in code. A provider's outage has classes of its own, or is an OSError.
_MISTAKES = {
    *("AssertionError", "AttributeError", "FileNotFoundError", "FixtureLookupError", "ImportError", "IndexError"),
    *("KeyError", "ModuleNotFoundError", "NameError", "NotImplementedError", "RecursionError", "SyntaxError"),
    *("TypeError", "UnboundLocalError", "ValueError", "ZeroDivisionError"),
    *("DumpError", "PicklingError"),  # of a value that can't be sent from one process to another
}

_Group = tuple[str, str | None]  # a function, in one variant


class Need(NamedTuple):
    """The trials that one rule is judged on."""

    subject: KeySelector
    missing: Missing | None  # those that lack its key; None if it is on the outcomes, which every trial has


class Overrun(NamedTuple):
    """A limit that was broken."""

    subject: KeySelector | None  # of the check, or None for the limit of a whole variant
    variant: str | None
    lost: int
    trials: int


def needs_of_outcomes(gate: Gate, table: Table, derives_passed: bool) -> list[Need]:
    """Of the pass rate, and of the rules on `passed` if that key is worked out from the outcomes."""
    subjects = [resolve(rule.subject, table) for rule in gate.rules] if derives_passed else []
    needs = [Need(subject, None) for subject in subjects if subject.key == PASSED]
    if gate.min_pass_rate:
        needs.append(Need(KeySelector(pass_rate_threshold(gate.min_pass_rate, None).name), None))
    return needs


class Losses:
    """Sorts the lost trials into those that are `covered`, and those that keep the run from passing."""

    def __init__(self, table: Table, finder: MissingScores, needs: Collection[Need], allowed: Fraction | None) -> None:
        """`allowed` is the percentage as a share, if one is set."""
        self._table = table
        errored = [finder.trial(row) for row in table.stopped if table.outcomes[row] in ("errored", "crashed")]
        self.lost = set(errored)
        self.unasked: set[Trial] = set()  # passed, and of a function that may not be meant to give the key
        self._never_covered = {finder.trial(row) for row in finder.unfinished_loops()} if errored else set()
        if errored:
            ended_well = (row for row, outcome in enumerate(table.outcomes) if outcome in ("passed", "failed"))
            self._give_up_on(errored, unless=ended_well)
        for subject, missing in needs:
            if missing:
                self._add_unscored(subject.key, missing)
        self.failed = {trial for trial in self.lost if trial.row is not None and table.outcomes[trial.row] == "failed"}

        self.covered: set[Trial] = set()
        self.overruns: list[Overrun] = []
        if allowed is not None and self.lost:
            self._cover(allowed, needs)

    @property
    def uncovered(self) -> set[Trial]:
        return self.lost - self.covered - self.unasked

    @property
    def covered_rows(self) -> set[int | None]:
        return {trial.row for trial in self.covered}

    def may_be_bad_luck(self, trials: Iterable[Trial]) -> bool:
        """Return whether the same code might give one of these lost trials its score. It only chooses the advice.

        A TimeoutError may pass. So may a TypeError in one case of fifty, which a garbled answer can cause. But if no
        trial of a function went well, a TypeError is a mistake in the code, and a missing key was never logged.
        """
        table = self._table
        went_well = (row for row in self._ran() if row not in table.stopped)
        lost_rows = {trial.row for trial in self.lost}
        sound = {self._group_of(row) for row in went_well if row not in lost_rows}
        for trial in set(trials) - self.failed:
            error = None if trial.row is None else table.errors.get(trial.row)
            if (trial.kind.function, trial.variant) in sound or (error and error[0] not in _MISTAKES):
                return True
        return False

    def _add_unscored(self, key: str, missing: Missing) -> None:
        without_the_key = missing.unknown_functions | missing.changed_functions
        for trial in missing.trials:
            is_unasked = trial.kind.function in without_the_key and trial.row not in self._table.stopped
            if not is_unasked:
                self.unasked.discard(trial)
            elif trial not in self.lost:
                self.unasked.add(trial)
            self.lost.add(trial)
        if missing.trials:
            self._give_up_on(missing.trials, unless=self._table.scores.get(key, Column.empty()).rows)

    def _give_up_on(self, trials: Iterable[Trial], unless: Iterable[int]) -> None:
        """A function of several trials is broken, not unlucky, unless it has one of these rows."""
        sizes, sound = Counter(map(self._group_of, self._ran())), set(map(self._group_of, unless))
        for trial in trials:
            group = (trial.kind.function, trial.variant)
            if sizes[group] > 1 and group not in sound:
                self._never_covered.add(trial)

    def _cover(self, allowed: Fraction, needs: Iterable[Need]) -> None:
        ran = Counter(map(self._table.variant_of, self._ran()))
        for variant, lost in _by_variant(self.lost - self.failed).items():
            if len(lost) <= math.ceil(allowed * ran[variant]):
                self.covered |= lost - self._never_covered
            else:
                self.overruns.append(Overrun(None, variant, len(lost), ran[variant]))

        # Each check is measured against what the variants allow, so that the order of the rules doesn't matter.
        too_many: set[Trial] = set()
        for need in needs:
            for variant, lost, trials in self._losses_of_checks(need):
                if len(lost) > math.floor(max(allowed, _SHARE_OF_A_CHECK) * trials):
                    too_many |= lost
                    subject = need.subject.in_variant(variant) if variant else need.subject
                    self.overruns.append(Overrun(subject, variant, len(lost), trials))
        self.covered -= too_many

    def _losses_of_checks(self, need: Need) -> Iterator[tuple[str | None, set[Trial], int]]:
        """For each variant of a rule: the covered trials that its check does without, and how many it should have."""
        table, (key, cases, _) = self._table, need.subject
        if need.missing:
            lacking = need.missing.trials
            rows: Iterable[int] = table.scores.get(key, Column.empty()).rows
            trials = Counter(trial.variant for trial in lacking)
        else:
            lacking = [each for each in self.covered if each.row in table.stopped and _is_in(each, cases)]
            rows = (row for row in self._ran() if table.outcomes[row] != "skipped" or row not in table.not_applicable)
            trials = Counter()
        if lost := self.covered.intersection(lacking):
            trials.update(table.variant_of(row) for row in rows if table.is_in(row, cases))
            for variant, own in _by_variant(lost).items():
                yield variant, own, trials[variant]

    def _ran(self) -> Iterable[int]:
        table = self._table
        return (row for row, each in enumerate(table.outcomes) if each != NOT_RUN and not table.is_excused_by_mark(row))

    def _group_of(self, row: int) -> _Group:
        return function_of(self._table.tests[row]), self._table.variant_of(row)


def _is_in(trial: Trial, cases: Slice) -> bool:
    return cases.holds(trial.tags, trial.variant)


def _by_variant(trials: Iterable[Trial]) -> dict[str | None, set[Trial]]:
    grouped = defaultdict(set)
    for trial in trials:
        grouped[trial.variant].add(trial)
    return grouped
