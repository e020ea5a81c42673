"""Pairs a run's cases with its baseline's, by their ids and by nothing else."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import tee
from typing import NamedTuple

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import NOT_RUN, NULL, BaselineResult, Result, is_named_like_a_measure
from potato_xdist.model.summary import BeforeRecord
from potato_xdist.model.table import ALL_CASES, RunData, Slice, Table
from potato_xdist.scoring.baseline.accounting import Standard, unaccounted
from potato_xdist.scoring.baseline.identity import InputChanges, compare_inputs, digests_of, side_by_side
from potato_xdist.scoring.baseline.pairs import Pairs, pair
from potato_xdist.scoring.baseline.sensitivity import are_trials_independent
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.problems import Kind, Problem, reported
from potato_xdist.scoring.scores.missing import MissingScores
from potato_xdist.scoring.scores.samples import Sample, Scores


class Baseline(NamedTuple):
    name: str
    run: RunData
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up
    gate: Gate | None = None  # that it was judged by
    standard: Standard | None = None
    picked_the_cases: bool = False  # by its scores, so that the others aren't gone, and no test is fair


class Pairing:
    """A run and its baseline."""

    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)
        # Where the earlier outputs and steps are. No verdict depends on it.
        self.before = baseline.run
        self.before_record: BeforeRecord | None = None
        self._run = run
        self.shares_cases = _share_ids(run.table, self.scores.table)
        self._pairs: dict[tuple[Sample, bool, Metric | None], Pairs] = {}
        self._lost: dict[str, list[Problem]] = {}

    def scored_ids(self, key: str) -> list[str]:
        return self.scores.sample(key).ids

    def pairs(
        self, sample: Sample, cases: Slice = ALL_CASES, zeros: bool = False, metric: Metric | None = None
    ) -> Pairs:
        """With `zeros`, the baseline's missing scores count as 0 too, or errors could only ever look like drops."""
        if (sample, zeros, metric) not in self._pairs:
            old = self.scores.sample(sample.key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(sample.key).cases)
            pairs = self._pairs[sample, zeros, metric] = pair(old, old.ids, sample, sample.ids, metric)
            pairs.are_trials_independent = are_trials_independent(self._run, self.baseline.run)
            if pairs.gone:
                self._count_lost_cases(pairs, old, sample, cases)
        return self._pairs[sample, zeros, metric]

    def _count_lost_cases(self, pairs: Pairs, old: Sample, new: Sample, cases: Slice) -> None:
        """A slice goes by this run's tags. Nothing tells those of a case that is gone, so it counts in each."""
        table, lost = self._run.table, set(old.ids).difference(new.ids)
        left_out = self.baseline.standard.left_out if self.baseline.standard else ()
        pairs.gone = len(lost.difference(table.ids, left_out))
        rows = (row for row, case in enumerate(table.ids) if case in lost and table.outcomes[row] != NOT_RUN)
        pairs.unscored = len({table.ids[row] for row in rows if table.is_in(row, cases)})

    def lost_cases(self, key: str) -> list[Problem]:
        """The cases that an accepted or named baseline scored, and that this run fails to account for."""
        if key not in self._lost:
            standard = self.baseline.standard
            self._lost[key] = list(unaccounted(self._run.table, standard, key)) if standard else []
        return self._lost[key]

    @cached_property
    def inputs(self) -> InputChanges:
        return compare_inputs(self._run, self.baseline.run)

    @property
    def notes(self) -> list[Problem]:
        notes, standard = reported(self.baseline.notes), self.baseline.standard
        if self.baseline.picked_the_cases:
            notes.append(Problem(Kind.PICKED_BY_SCORE))
        if changed := self.inputs.changed:
            notes.append(Problem(Kind.CHANGED_INPUTS, cases=tuple(changed), number=len(changed)))
        if self.inputs.unknown:
            notes.append(Problem(Kind.NO_DIGESTS, baseline=self.baseline.name, number=self.inputs.unknown))
        if standard and standard.left_out:
            notes.append(Problem(Kind.DESELECTED, baseline=standard.name, number=len(standard.left_out)))
        return notes

    def annotate(self, results: Iterator[Result]) -> Iterator[Result]:
        """Add the baseline's scores and outputs to each result whose scores changed. A new case had none."""
        for result, old, shown in self._with_earlier_results(results):
            if not old:
                result.baseline = BaselineResult({}, NULL)
            elif old.scores != result.scores:
                outputs = _contrasting_trial(shown, result).outputs if shown and _is_same_case(shown, old) else NULL
                result.baseline = BaselineResult(old.scores, outputs)
            else:
                result.baseline = None
            yield result

    def _with_earlier_results(self, results: Iterator[Result]) -> Iterator[tuple[Result, Result | None, Result | None]]:
        """Yield each result with the baseline's, and with the one that has the earlier outputs."""
        if self.before is self.baseline.run:
            return ((result, old, old) for result, old in side_by_side(results, self.before.results()))
        first, second = tee(results)
        both = zip(
            side_by_side(first, self.baseline.run.results()), side_by_side(second, self.before.results()), strict=True
        )
        return ((result, old, shown) for (result, old), (_, shown) in both)

    def results_for(self, cases: Collection[str]) -> dict[str, Result]:
        """Return the earlier results of these cases, to quote."""
        if not cases:
            return {}
        old = {each.id: each for each in self.baseline.run.results(cases)}
        if self.before is self.baseline.run:
            return old
        return {each.id: each for each in self.before.results(old) if _is_same_case(each, old[each.id])}


def _is_same_case(shown: Result, old: Result) -> bool:
    """In an ancestor's run, the id may have stood for other inputs than in the baseline."""
    if shown is old:
        return True
    return all(not (a and b) or a == b for a, b in zip(digests_of(shown), digests_of(old), strict=True))


def _share_ids(table: Table, baseline: Table) -> bool:
    """Let the baseline use the run's copy of each id, and return whether the two have any in common.

    The ids are over half of a table's size: 100 MB for a million cases.
    """
    own = dict(zip(table.ids, table.ids, strict=True))
    for names in (baseline.ids, baseline.tests):
        names[:] = map(own.get, names, names)
    return not own.keys().isdisjoint(baseline.ids)


def _contrasting_trial(old: Result, new: Result) -> Result:
    """The old trial that shows the change best: for a case that regressed, a good one."""
    falls = {key: score - new.scores[key] for key, score in old.scores.items() if new.scores.get(key, score) != score}
    if not old.trials or not falls:
        return old

    def weight(key: str) -> tuple[bool, bool, float]:
        """A time or a cost always moves a little, so a score counts for more."""
        is_a_score = not is_named_like_a_measure(key)
        size = abs(falls[key]) / max(abs(old.scores[key]), abs(new.scores[key]))
        return is_a_score, is_a_score and falls[key] > 0, size

    key = max(falls, key=weight)
    scored = [trial for trial in old.trials if key in trial.scores]
    return max(scored, key=lambda trial: trial.scores[key] * falls[key], default=old)
