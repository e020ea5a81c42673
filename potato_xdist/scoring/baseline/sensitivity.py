"""What a no-regression rule is able to see: whether it could fail at all, and how small a drop it would find."""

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

LARGE_DROP = Fraction(1, 10)  # of a key's range; from here on, the test across trials is enough by itself


class TrialCounts(NamedTuple):
    """How many trials a case or a group has in the baseline, and in the run."""

    before: int
    after: int


class ComparisonSize(NamedTuple):
    """The cases or groups that a rule compares, without their scores."""

    counts: Sequence[TrialCounts]
    can_trials_decide: bool  # for a large drop, without the test across cases

    def can_fail(self, tests: int = 1) -> bool:
        """Return whether a run in which every case broke would fail. `tests` share the chance of a false alarm."""
        if len(self.counts) >= statistics.fewest_pairs(tests):
            return True
        lowest = math.prod(lowest_p_value(*each) for each in self.counts)
        return self.can_trials_decide and lowest <= statistics.ALPHA / tests

    def repeats_to_fail(self, tests: int = 1) -> int:
        """Return how many trials of each case the run needs, so that the rule could fail. Trials must decide."""
        assert self.counts
        assert self.can_trials_decide
        return next(repeats for repeats in count(1) if self.with_repeats(repeats).can_fail(tests))

    def with_repeats(self, repeats: int) -> "ComparisonSize":
        return self._replace(counts=[each._replace(after=repeats) for each in self.counts])

    def smallest_drop(self, noise: float, width: float | None, is_binary: bool) -> float:
        """Return about the smallest drop that the rule finds four times in five, or infinity if it finds none.

        `noise` is the standard error of the change, and `width` is that of the key's range.
        """
        if not self.can_fail():
            return math.inf
        if is_binary:
            floor = self._fewest_breaks() / len(self.counts)
        else:
            needs_trials = len(self.counts) < statistics.fewest_pairs()
            floor = float(LARGE_DROP) * width if width and needs_trials else 0.0
        return max(statistics.found_four_times_in_five(noise), floor)

    def _fewest_breaks(self) -> int:
        """Return how many steady cases must break. Of 6 cases with 5 trials in the baseline, it is 2, as p is 1/36."""
        for breaks in range(math.ceil(LARGE_DROP * len(self.counts)), statistics.fewest_pairs()):
            if self._replace(counts=sorted(self.counts)[:breaks]).can_fail():
                return breaks
        return statistics.fewest_pairs()


def width_of(*samples: Sample) -> float | None:
    """Return the width of the range of these scores of one key, or None if nothing bounds them.

    They are bounded if the last sample was logged with a range, or if all the scores are 0 or 1.
    """
    logged = samples[-1].scores.table.ranges.get(samples[-1].key)
    scores = [each.trial_values for each in samples if each.trial_values]
    if not logged or None in logged:
        return 1.0 if all(map(exact.is_binary, scores)) else None
    ends = [end for each in logged if each for end in each]
    ends += (end(values) for values in scores for end in (min, max))  # the baseline may have had a wider one
    return float(exact.exact(max(ends)) - exact.exact(min(ends)))


def are_trials_independent(*runs: RunData) -> bool:
    """They aren't if a wider fixture called a model, as all of a run's trials then share its answer."""
    return not any(run.findings.spending.has_shared_answers for run in runs)


def counts_by_group(counts: Sequence[TrialCounts], groups: statistics.Groups) -> Sequence[TrialCounts]:
    """A group's trials are swapped together, so it has as many as the case that has fewest."""
    if not groups:
        return counts
    fewest: dict[str, TrialCounts] = {}
    for group, own in zip(groups, counts, strict=True):
        fewest[group] = TrialCounts(*map(min, own, fewest.get(group, own)))
    return list(fewest.values())


def smallest_drops(baseline: RunData, keys: Iterable[str]) -> dict[str, float]:
    """Return, by key, about the smallest drop that a later run of one trial finds in every variant."""
    drops, scores = {}, Scores(baseline.table)
    for key in keys:
        if samples := [each for each in scores.sample(key).by_variant.values() if each.trial_values]:
            drops[key] = max(_smallest_drop(each, are_trials_independent(baseline)) for each in samples)
    return drops


def _smallest_drop(sample: Sample, are_independent: bool) -> float:
    values, groups = list(map(float, sample.values)), sample.scores.groups_of(sample.ids)
    independent = statistics.one_for_each_group(values, fmean(values), groups)
    if repeated := [trials for trials in sample.trials.values() if len(trials) > 1]:
        noise = fmean(variance(trials) * (1 + 1 / len(trials)) for trials in repeated)
    else:  # nothing tells a hard case from an unlucky one, so all of the spread may be luck
        noise = 2 * variance(independent) if len(independent) > 1 else 0.0
    counts = counts_by_group([TrialCounts(len(trials), 1) for trials in sample.trials.values()], groups)
    width = width_of(sample)
    layout = ComparisonSize(counts, are_independent and width is not None)
    return layout.smallest_drop(math.sqrt(noise / len(independent)), width, exact.is_binary(sample.trial_values))
