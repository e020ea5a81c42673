"""This module decides which lost trials --potato-unscored=N% covers.

A trial is lost if it raised an error, or lacks a score that the gate needs. A covered trial is left out of the checks,
and doesn't fail the run. A percentage sets two limits. Take 2%, and 500 trials of which 10 are tagged `safety`:

1. Each variant may lose that share of its trials, rounded up: 10 here, and 1 in a run of 40.
2. Each check may lose a tenth of its own trials, or the share if that is larger, rounded down. So a check on
   `correct[safety]` may lose 1. Without this limit, it could lose 9 and be met by the one that is left.

Where a limit is broken, none of the trials that count against it is covered. A failed assertion, an unfinished loop
and a broken function are never covered.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, Gate, pass_rate_threshold
from potato_xdist.model.results import NOT_RUN, function_of
from potato_xdist.model.table import Table
from potato_xdist.scoring.scores.missing import Missing, MissingScores, Trial
from potato_xdist.scoring.scores.samples import KeySelector, resolve

_SHARE_OF_A_CHECK = Fraction(1, 10)

# Python raises these for a mistake in code. A provider's outage has classes of its own, or is an OSError.
_MISTAKES = {
    *("AssertionError", "AttributeError", "FileNotFoundError", "FixtureLookupError", "ImportError", "IndexError"),
    *("KeyError", "ModuleNotFoundError", "NameError", "NotImplementedError", "RecursionError", "SyntaxError"),
    *("TypeError", "UnboundLocalError", "ValueError", "ZeroDivisionError"),
    "NotThreadSafeError",
    *("DumpError", "PicklingError"),  # for a value that can't be sent from one process to another
}

_FunctionInVariant = tuple[str, str | None]


class Need(NamedTuple):
    """A `Need` names the trials that one rule is judged on."""

    selector: KeySelector
    missing: Missing | None  # those that lack its key; None for a rule on the outcomes, which every trial has


class Overrun(NamedTuple):
    """An `Overrun` is one broken limit: `lost` of so many `trials` were too many."""

    selector: KeySelector | None  # of the check, or None for the limit of a whole variant
    variant: str | None
    lost: int
    trials: int


def needs_of_outcomes(gate: Gate, table: Table, derives_passed: bool) -> list[Need]:
    """Return the needs of the pass rate, and of the rules on `passed` if that key is worked out from the outcomes."""
    needs = []
    if derives_passed:
        selectors = (resolve(rule.subject, table) for rule in gate.rules)
        needs = [Need(selector, None) for selector in selectors if selector.key == PASSED]
    if gate.min_pass_rate:
        needs.append(Need(KeySelector(pass_rate_threshold(gate.min_pass_rate, None).name), None))
    return needs


class Losses:
    """This class finds a run's `lost` trials, and those of them that are `covered`."""

    def __init__(self, table: Table, finder: MissingScores, needs: Collection[Need], allowed: Fraction | None) -> None:
        """Sort the trials. `allowed` is the percentage as a share, such as 1/50 for 2%, or None if none is set."""
        self._table = table
        self.lost: set[Trial] = set()
        # These lost trials passed, and their function may not be meant to give the key. To rerun them wouldn't help.
        self.unasked: set[Trial] = set()
        self.covered: set[Trial] = set()
        self.overruns: list[Overrun] = []
        self._never_covered: set[Trial] = set()

        self._add_errors(finder)
        for selector, missing in needs:
            if missing:
                self._add_unscored(selector.key, missing)
        # These lost trials failed an assertion. That is a result, and no accident.
        self.failed = {trial for trial in self.lost if trial.row is not None and table.outcomes[trial.row] == "failed"}

        if allowed is not None and self.lost:
            self._apply_limit_of_each_variant(allowed)
            self._apply_limit_of_each_check(allowed, needs)

    @property
    def uncovered(self) -> set[Trial]:
        """Return the lost trials that were surely meant to give a score, and that no percentage covers."""
        return self.lost - self.covered - self.unasked

    @property
    def covered_rows(self) -> set[int | None]:
        return {trial.row for trial in self.covered}

    def may_be_bad_luck(self, trials: Iterable[Trial]) -> bool:
        """Tell whether the same code might give one of these lost trials its score. This only chooses the advice.

        A TimeoutError may go away. So may a TypeError in one case of fifty, which a garbled answer can cause. But if no
        trial of a function went well, a TypeError is a mistake in the code, and a missing key was never logged.
        """
        table = self._table
        lost_rows = {trial.row for trial in self.lost}
        went_well = (row for row in self._rows_that_ran() if row not in table.stopped and row not in lost_rows)
        working_functions = set(map(self._function_in_variant, went_well))
        for trial in set(trials) - self.failed:
            if (trial.kind.function, trial.variant) in working_functions:
                return True
            if trial.row is not None and trial.row in table.errors:
                error_type, _ = table.errors[trial.row]
                if error_type not in _MISTAKES:
                    return True
        return False

    def _add_errors(self, finder: MissingScores) -> None:
        """Count as lost each trial that raised an error or crashed, even if it has its scores."""
        table = self._table
        errored = [finder.trial(row) for row in table.stopped if table.outcomes[row] in ("errored", "crashed")]
        if not errored:
            return
        self.lost.update(errored)
        # An unfinished loop stands for an unknown number of trials, so no share can cover it.
        self._never_covered.update(map(finder.trial, finder.unfinished_loops()))
        ended = (row for row, outcome in enumerate(table.outcomes) if outcome in ("passed", "failed"))
        self._rule_out_broken_functions(errored, good_rows=ended)

    def _add_unscored(self, key: str, missing: Missing) -> None:
        """Count as lost each trial that lacks this key. It stays `unasked` only if it is so for every key it lacks."""
        may_not_give_it = missing.unknown_functions | missing.changed_functions
        for trial in missing.trials:
            is_unasked = trial.kind.function in may_not_give_it and trial.row not in self._table.stopped
            if not is_unasked:
                self.unasked.discard(trial)
            elif trial not in self.lost:
                self.unasked.add(trial)
            self.lost.add(trial)
        if missing.trials:
            self._rule_out_broken_functions(missing.trials, good_rows=self._table.scored_rows(key))

    def _rule_out_broken_functions(self, lost: Iterable[Trial], good_rows: Iterable[int]) -> None:
        """Never cover the trials of a function that ran several times in a variant, and has none of the `good_rows`.

        In a run of 500 trials with 2%, all 3 cases of `test_refund` time out. That is under the limit of 10, but the
        function is broken and not unlucky, so none is covered. If it had only 1 case, that would be covered.
        """
        times_run = Counter(map(self._function_in_variant, self._rows_that_ran()))
        working_functions = set(map(self._function_in_variant, good_rows))
        for trial in lost:
            function = (trial.kind.function, trial.variant)
            if times_run[function] > 1 and function not in working_functions:
                self._never_covered.add(trial)

    def _apply_limit_of_each_variant(self, allowed: Fraction) -> None:
        """Cover the lost trials of each variant that keeps to limit 1. A run without variants counts as one.

        With 2%, a variant of 40 trials may lose 1, as 0.8 is rounded up. If `model=small` loses 1 and `model=large`
        loses 2, the one of `model=small` is covered, and neither of the others is.
        """
        trials = Counter(map(self._table.variant_of, self._rows_that_ran()))
        for variant, lost in _by_variant(self.lost - self.failed).items():
            if len(lost) <= math.ceil(allowed * trials[variant]):
                self.covered |= lost - self._never_covered
            else:
                self.overruns.append(Overrun(None, variant, len(lost), trials[variant]))

    def _apply_limit_of_each_check(self, allowed: Fraction, needs: Iterable[Need]) -> None:
        """Take the cover back from the trials of each check that breaks limit 2.

        With 2%, 3 of 500 trials are lost, so limit 1 covers them. But 2 of them are among the 10 that are tagged
        `safety`, and `correct[safety]` may lose only 1. Those 2 lose their cover, and the third keeps it.
        """
        share = max(allowed, _SHARE_OF_A_CHECK)
        too_many: set[Trial] = set()
        for need in needs:
            for variant, lost, trials in self._losses_of_checks(need):
                if len(lost) > math.floor(share * trials):
                    too_many |= lost
                    selector = need.selector.in_variant(variant) if variant else need.selector
                    self.overruns.append(Overrun(selector, variant, len(lost), trials))
        # This waits until every check is measured, so that the order of the rules doesn't matter.
        self.covered -= too_many

    def _losses_of_checks(self, need: Need) -> Iterator[tuple[str | None, set[Trial], int]]:
        """Yield each variant of a rule, the covered trials that its check lacks, and how many trials it should have."""
        table = self._table
        cases = need.selector.slice
        rows: Iterable[int]
        if need.missing:
            # A check on a key should have the trials with a score, and those that lack one.
            lost = self.covered.intersection(need.missing.trials)
            rows = table.scored_rows(need.selector.key)
            trials = Counter(trial.variant for trial in need.missing.trials)
        else:
            # A check on the outcomes should have every trial that ran, unless it skipped as not applicable.
            stopped = (trial for trial in self.covered if trial.row in table.stopped)
            lost = {trial for trial in stopped if cases.holds(trial.tags, trial.variant)}
            rows = self._rows_that_ran()
            rows = (row for row in rows if table.outcomes[row] != "skipped" or row not in table.not_applicable)
            trials = Counter()
        if lost:
            trials.update(table.variant_of(row) for row in rows if table.is_in(row, cases))
            for variant, lost_in_variant in _by_variant(lost).items():
                yield variant, lost_in_variant, trials[variant]

    def _rows_that_ran(self) -> Iterator[int]:
        """Yield the rows of the trials that ran, and that no mark excuses."""
        table = self._table
        for row, outcome in enumerate(table.outcomes):
            if outcome != NOT_RUN and not table.is_excused_by_mark(row):
                yield row

    def _function_in_variant(self, row: int) -> _FunctionInVariant:
        return function_of(self._table.tests[row]), self._table.variant_of(row)


def _by_variant(trials: Iterable[Trial]) -> dict[str | None, set[Trial]]:
    grouped = defaultdict(set)
    for trial in trials:
        grouped[trial.variant].add(trial)
    return grouped
