"""This module tells what a no-regression rule can see: whether it could fail at all, and how small a drop it finds."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import count
from statistics import fmean, variance
from typing import NamedTuple

from potato_xdist.model.table import RunData
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.trials import lowest_p_value
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.util import exact

# A drop of this share of a key's range, or more, is large. The test across trials is then enough by itself.
LARGE_DROP = Fraction(1, 10)


class TrialCounts(NamedTuple):
    """`TrialCounts` says how many trials a case or a group has in the baseline, and how many in the run."""

    before: int
    after: int


class ComparisonSize(NamedTuple):
    """A `ComparisonSize` describes the cases or groups that a rule compares, without their scores.

    In its methods, `tests` is how many tests share the chance of a false alarm.
    """

    counts: Sequence[TrialCounts]  # one for each case or group
    can_trials_decide: bool  # whether the test across trials is enough to show a large drop

    def can_fail(self, tests: int = 1) -> bool:
        """Tell whether the rule would fail if every case went from its best score to its worst.

        Five cases are enough for one test. Two are enough if each has 5 trials in the baseline and 1 in the run, as p
        is then 1/6 * 1/6. One such case is too few.
        """
        if len(self.counts) >= statistics.fewest_pairs(tests):
            return True
        lowest = math.prod(lowest_p_value(before, after) for before, after in self.counts)
        return self.can_trials_decide and lowest <= statistics.ALPHA / tests

    def repeats_to_fail(self, tests: int = 1) -> int:
        """Return how many trials of each case the run needs, so that the rule could fail.

        Call it only if there is a case and `can_trials_decide` is true. Otherwise no number is enough.
        """
        assert self.counts
        assert self.can_trials_decide
        return next(repeats for repeats in count(1) if self.with_repeats(repeats).can_fail(tests))

    def with_repeats(self, repeats: int) -> "ComparisonSize":
        """Return the same comparison for a run with so many trials of each case."""
        return self._replace(counts=[trials._replace(after=repeats) for trials in self.counts])

    def smallest_drop(self, noise: float, width: float | None, is_binary: bool) -> float:
        """Return about the smallest drop that the rule finds four times in five, or infinity if it finds none.

        `noise` is the standard error of the change, and `width` is that of the key's range.
        """
        if not self.can_fail():
            return math.inf
        # Even without noise, the rule can't find a drop below this floor.
        if is_binary:
            floor = self._fewest_breaks() / len(self.counts)
        elif width and len(self.counts) < statistics.fewest_pairs():  # Only the test across trials can fail it.
            floor = float(LARGE_DROP) * width
        else:
            floor = 0.0
        return max(statistics.found_four_times_in_five(noise), floor)

    def _fewest_breaks(self) -> int:
        """Return how many steady cases must go from 1 to 0 before the rule fails.

        Of 6 cases with 5 trials in the baseline and 1 in the run, it is 2, as p is then 1/36. Of 100 such cases it is
        5: fewer are no large drop, and the test across cases needs 5.
        """
        for breaks in range(math.ceil(LARGE_DROP * len(self.counts)), statistics.fewest_pairs()):
            if self._replace(counts=sorted(self.counts)[:breaks]).can_fail():
                return breaks
        return statistics.fewest_pairs()


def width_of(*samples: Sample) -> float | None:
    """Return the width of the range of these scores of one key, or None if nothing bounds them.

    They are bounded if the last sample was logged with a range, or if all the scores are 0 or 1.
    """
    logged = samples[-1].scores.table.ranges.get(samples[-1].key)
    scores = [sample.trial_values for sample in samples if sample.trial_values]
    if not logged or None in logged:
        return 1.0 if all(map(exact.is_binary, scores)) else None
    ends = [end for key_range in logged if key_range for end in key_range]
    for values in scores:  # The baseline may have had a wider range.
        ends += (min(values), max(values))
    return float(exact.exact(max(ends)) - exact.exact(min(ends)))


def are_trials_independent(*runs: RunData) -> bool:
    """Tell whether each trial of these runs is a fresh try.

    That isn't so if a fixture of wider scope called a model, as all of a run's trials then share its answer.
    """
    return not any(run.facts.spending.has_shared_answers for run in runs)


def counts_by_group(counts: Sequence[TrialCounts], groups: statistics.Groups) -> Sequence[TrialCounts]:
    """Turn the counts of each case into those of each group. Without groups, return them as they are.

    A group's trials are swapped together, so it has only as many as its case with the fewest.
    """
    if not groups:
        return counts
    fewest: dict[str, TrialCounts] = {}
    for group, own in zip(groups, counts, strict=True):
        fewest[group] = TrialCounts(*map(min, own, fewest.get(group, own)))
    return list(fewest.values())


def smallest_drops(baseline: RunData, keys: Iterable[str]) -> dict[str, float]:
    """Return, by key, about the smallest drop that a later run of one trial finds in every variant."""
    scores = Scores(baseline.table)
    drops = {}
    for key in keys:
        samples = [sample for sample in scores.sample(key).by_variant.values() if sample.trial_values]
        if samples:
            drops[key] = max(_smallest_drop(sample, are_trials_independent(baseline)) for sample in samples)
    return drops


def _smallest_drop(sample: Sample, has_independent_trials: bool) -> float:
    values = list(map(float, sample.values))
    groups = sample.scores.groups_of(sample.ids)
    by_group = statistics.one_for_each_group(values, fmean(values), groups)
    repeated = [trials for trials in sample.trials.values() if len(trials) > 1]
    if repeated:
        variance_of_a_change = fmean(variance(trials) * (1 + 1 / len(trials)) for trials in repeated)
    else:  # Nothing tells a hard case from an unlucky one, so all of the spread may be luck.
        variance_of_a_change = 2 * variance(by_group) if len(by_group) > 1 else 0.0
    noise = math.sqrt(variance_of_a_change / len(by_group))

    counts = counts_by_group([TrialCounts(len(trials), 1) for trials in sample.trials.values()], groups)
    width = width_of(sample)
    size = ComparisonSize(counts, can_trials_decide=has_independent_trials and width is not None)
    return size.smallest_drop(noise, width, exact.is_binary(sample.trial_values))
