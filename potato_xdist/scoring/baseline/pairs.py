"""This module pairs the scores of two runs, or of two variants, and tests whether they got worse."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import compress
from operator import neg, not_, sub
from statistics import fmean
from typing import Any

from potato_xdist.model.codec import Prediction
from potato_xdist.model.summary import Change
from potato_xdist.scoring.baseline.sensitivity import LARGE_DROP, ComparisonSize, TrialCounts, counts_by_group, width_of
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.confusion import Confusion, Metric, in_one_spelling, swapped_p_value, worth_of_each_cell
from potato_xdist.scoring.maths.trials import Trials, lowest_p_value, p_value_across_trials
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact

# A rule that can't find a drop of this size gets a note. For scores other than 0 and 1, it is a share of the
# baseline's mean.
_USEFUL_DROP = 0.05
_MOST_REPEATS = 10  # More trials than this aren't worth suggesting.


class Pairs:
    """`Pairs` holds the cases that two samples of one key both scored, with each case's score before and after.

    `ids`, `before`, `after` and `groups` are in the same order. A repeated case has the mean of its trials.
    """

    def __init__(self, old: Sample, old_names: Iterable[str], new: Sample, new_names: Sequence[str]) -> None:
        """Pair the cases that have the same name. The names are in the order of each sample's ids."""
        old_by_name = dict(zip(old_names, self._values_of(old), strict=True))
        matches = list(map(old_by_name.get, new_names))
        is_paired = [match is not None for match in matches]
        self.ids = list(compress(new.ids, is_paired))
        self.before: Any = _packed(list(compress(matches, is_paired)))
        self.after: Any = self._values_of(new)
        if len(self.ids) < len(is_paired):
            self.after = _packed(list(compress(self.after, is_paired)))
        self.groups = new.scores.groups_of(self.ids)
        self.new = len(is_paired) - len(self.ids)  # how many cases only the new sample has
        # `Pairing` corrects the next three, as it knows the whole of both runs.
        self.gone = len(old_by_name) - len(self.ids)  # how many cases only the old sample has
        self.unscored = 0  # how many of the old cases ran again, and got no score
        self.are_trials_independent = True
        self._old = old
        self._new = new
        self._is_repeated = old.scores.is_repeated or new.scores.is_repeated
        self._p_values: dict[bool, float] = {}  # by `lower_is_better`

    def _values_of(self, sample: Sample) -> Sequence[Any]:
        return sample.values

    @property
    def independent(self) -> int:
        """Return how many pairs count in a test. A group counts as one."""
        return len(set(self.groups)) if self.groups else len(self.ids)

    @property
    def unit(self) -> str:
        """Return the word for what `independent` counts."""
        return "group" if self.groups else "pair"

    @cached_property
    def differences(self) -> Sequence[float]:
        """Return each case's score after, less its score before."""
        return array("d", map(sub, map(float, self.after), map(float, self.before)))

    @cached_property
    def means(self) -> tuple[Fraction, Fraction]:
        """Return the mean before and the mean after."""
        return exact.mean(self.before), exact.mean(self.after)

    @property
    def delta(self) -> Fraction:
        """Return the mean after, less the mean before."""
        return self.means[1] - self.means[0]

    @property
    def interval(self) -> list[float] | None:
        """Return the 95% interval of `delta`, if it has one."""
        return statistics.change_interval(self.differences, float(self.delta), self._ceiling, self.groups)

    @property
    def _ceiling(self) -> float | None:
        return statistics.ceiling_of(self.before, self.after)

    @property
    def _is_binary(self) -> bool:
        return exact.is_binary(self._old.trial_values) and exact.is_binary(self._new.trial_values)

    @cached_property
    def width(self) -> float | None:
        """Return the width of the key's range, or None if nothing bounds its scores."""
        return width_of(self._old, self._new)

    @property
    def can_trials_decide(self) -> bool:
        """Tell whether the test across trials is enough to show a large drop."""
        return self.are_trials_independent and self.width is not None

    def is_large_drop(self, lower_is_better: bool) -> bool:
        """Tell whether the mean got worse by at least a tenth of the key's range. A key without one never does."""
        drop = self.delta if lower_is_better else -self.delta
        return self.width is not None and drop >= LARGE_DROP * exact.exact(self.width)

    def is_worth_mentioning(self, lower_is_better: bool) -> bool:
        """Tell whether the mean got so much worse that even a check that is met must mention it.

        That takes a large drop or, if the key has no range, over half of the baseline's mean.
        """
        if self.width is not None:
            return self.is_large_drop(lower_is_better)
        return (self.delta if lower_is_better else -self.delta) > abs(self.means[0]) / 2

    def gains(self, lower_is_better: bool) -> Sequence[float]:
        """Return each case's difference, with the sign that makes a change for the better positive."""
        return array("d", map(neg, self.differences)) if lower_is_better else self.differences

    def p_value(self, lower_is_better: bool) -> float | None:
        """Return the p of a change for the worse, or None if no case pairs."""
        if self.ids and lower_is_better not in self._p_values:
            self._p_values[lower_is_better] = self._p_value(lower_is_better)
        return self._p_values.get(lower_is_better)

    def _p_value(self, lower_is_better: bool) -> float:
        """Return the p across trials for a large drop. For any other, return the higher p of the two tests.

        With 5 trials in the baseline and 3 in the run, a case that breaks for good has a p of 1/56 across trials. Of 6
        cases that is a large drop, and fails the rule. Of 100 it isn't, and across cases it takes 5 such cases.

        The test across cases isn't enough alone. A hard case that passes 1 trial in 5 usually scores less in a single
        trial, and five of those in a row are no evidence of anything.
        """
        if not self._is_repeated:  # The two tests are then the same.
            return self._p_across_cases(lower_is_better)
        if self.can_trials_decide and self.is_large_drop(lower_is_better):
            return p_value_across_trials(self._trials(lower_is_better))
        across_cases = self._p_across_cases(lower_is_better)
        if across_cases > statistics.ALPHA:  # The other test could not make the rule fail, so we save its time.
            return across_cases
        return max(across_cases, p_value_across_trials(self._trials(lower_is_better)))

    def _p_across_cases(self, lower_is_better: bool) -> float:
        return statistics.drop_p_value(statistics.one_for_each_group(self.gains(lower_is_better), 0.0, self.groups))

    def _trials(self, lower_is_better: bool) -> Iterator[Trials]:
        """Yield the trials of each case or group. Where lower is better, their signs are turned."""
        sign = -1 if lower_is_better else 1
        for before, after in zip(self._trials_in(self._old), self._trials_in(self._new), strict=True):
            yield Trials([sign * score for score in before], [sign * score for score in after])

    def _trials_in(self, sample: Sample) -> Iterable[Sequence[float]]:
        """Return one sample's trials for each case, or for each group if there are groups.

        A group's first trial is the total of its cases' first trials, and so on. If one of its cases has 1, 0, 1 and
        the other has 1, 1, the group has 2, 1.
        """
        if not self.groups:
            return map(sample.trials.__getitem__, self.ids)
        members = defaultdict(list)
        for group, case in zip(self.groups, self.ids, strict=True):
            members[group].append(sample.trials_in_order[case])
        return ([math.fsum(scores) for scores in zip(*cases, strict=False)] for cases in members.values())

    def broken_cases(self, lower_is_better: bool) -> list[str]:
        """Return the cases that did far worse in every trial than in any of the baseline's, too often for chance.

        A lucky day for a flaky case can hide them in the mean. Say one of 10 cases passed its 5 trials in the baseline,
        and fails all 5 now. Its p is 1/252, which is below 0.05 / 10, so it is returned. With 3 trials now, it isn't.
        """
        if not self.can_trials_decide or not self._new.scores.is_repeated:
            return []
        least_drop = float(LARGE_DROP) * (self.width or 0.0)
        broken = []
        for case in self.ids:
            before, after = self._old.trials[case], self._new.trials[case]
            drop = min(after) - max(before) if lower_is_better else min(before) - max(after)
            if drop >= least_drop and lowest_p_value(len(before), len(after)) <= statistics.ALPHA / len(self.ids):
                broken.append(case)
        return sorted(broken)

    def repeats_to_settle(self, lower_is_better: bool, tests: int) -> int | None:
        """Return how many trials would fail the rule if this run's scores held, or None if no likely number would.

        `tests` is how many tests share the chance of a false alarm.
        """
        if not self.can_trials_decide:
            return None
        trials = list(self._trials(lower_is_better))
        repeats = max(len(case.after) for case in trials)
        for times in range(2, max(2, _MOST_REPEATS // repeats) + 1):
            more = (Trials(before, [*after] * times) for before, after in trials)
            if p_value_across_trials(more) <= statistics.ALPHA / tests:
                return repeats * times
        return None

    def describe(self, key: str, lower_is_better: bool) -> Change:
        """Return the figures of the change, as reports show them under the name `key`."""
        p_value = self.p_value(lower_is_better)
        gains = self.gains(lower_is_better)
        varied: list[float] = []  # the gains that count as neither regressed nor improved
        if self._is_repeated:
            only_varied = [gain != 0 and self._only_varied(case) for case, gain in zip(self.ids, gains, strict=True)]
            varied = list(compress(gains, only_varied))
            gains = list(compress(gains, map(not_, only_varied)))
        drops = [-gain for gain in gains if gain < 0]
        rises = [gain for gain in gains if gain > 0]
        change = Change(
            key=key,
            paired=len(self.ids),
            before=None,
            after=None,
            change=None,
            interval=None,
            p_value=p_value,
            regressed=len(drops),
            improved=len(rises),
            varied_worse=sum(gain < 0 for gain in varied),
            varied_better=sum(gain > 0 for gain in varied),
            varied_by=(-1 if lower_is_better else 1) * fmean(varied) if varied else None,
            mean_drop=fmean(drops) if drops else None,
            mean_gain=fmean(rises) if rises else None,
            new=self.new,
            gone=self.gone,
            unscored=self.unscored,
            direction="lower" if lower_is_better else "higher",
            caution=None,
        )
        if p_value is not None:
            change["before"], change["after"] = map(float, self.means)
            change["change"] = float(self.delta)
            change["interval"] = self._interval_agreeing_with(p_value, lower_is_better)
        return change

    def _only_varied(self, case: str) -> bool:
        """Tell whether one run has fewer trials of the case than the other, and those few show nothing new.

        Say a case passed 4 of the baseline's 5 trials. Its one trial now is 1 or 0, so its mean has to move from 0.8,
        and mostly up. That is no improvement, as the baseline gave both scores too.
        """
        fewer, more = sorted((self._old.trials[case], self._new.trials[case]), key=len)
        if len(fewer) == len(more):
            return False
        # Several trials that all lie at one end, as 0, 0, 0 against 1, 1, 1, 1, 0, are news all the same.
        is_within = min(more) <= min(fewer) and max(fewer) <= max(more)
        return is_within and abs(fmean(fewer) - fmean(more)) * len(fewer) <= max(more) - min(more)

    def _interval_agreeing_with(self, p_value: float, lower_is_better: bool) -> list[float] | None:
        """Return the interval of the change, moved so that it doesn't contradict the test.

        Say higher is better. If p is over 0.05, the drop may be chance, so -0.2 to -0.01 is stretched to end at 0.
        If p is at most 0.05, the drop is real, so -0.3 to 0.02 is cut to end at 0.
        """
        bounds = self.interval
        if not bounds:
            return None
        if lower_is_better:
            better_end, worse_of, better_of = 0, max, min
        else:
            better_end, worse_of, better_of = 1, min, max
        if p_value > statistics.ALPHA:
            bounds[better_end] = better_of(bounds[better_end], 0.0)
        elif bounds[0] < 0 < bounds[1]:
            if not self.is_large_drop(lower_is_better):
                # The allowance for unseen extremes swamps a small, steady change, so we use Student's t without it.
                delta = float(self.delta)
                bounds = statistics.change_interval(self.differences, delta, None, self.groups) or [delta, delta]
            bounds[better_end] = worse_of(bounds[better_end], 0.0)
        return bounds

    def caution(self, change: Change) -> Problem | None:
        """Return a note if the test found no drop, and could have missed one that matters."""
        if (change["p_value"] or 0.0) <= statistics.ALPHA:
            return None
        differences = statistics.one_for_each_group(self.differences, 0.0, self.groups)
        noise = statistics.standard_error(differences, fmean(differences)) if len(differences) > 1 else 0.0
        smallest = self._size.smallest_drop(noise, self.width, self._is_binary)
        useful = _USEFUL_DROP if self._is_binary else _USEFUL_DROP * abs(self.means[0])
        if useful < smallest < math.inf:
            return Problem(Kind.LOST_IN_NOISE, change["key"], number=self.independent, unit=self.unit, limit=smallest)
        return None

    @property
    def _size(self) -> ComparisonSize:
        if not self._is_repeated:
            return ComparisonSize([TrialCounts(1, 1)] * self.independent, can_trials_decide=False)
        counts = [TrialCounts(len(self._old.trials[case]), len(self._new.trials[case])) for case in self.ids]
        return ComparisonSize(counts_by_group(counts, self.groups), self.can_trials_decide)


class _PredictionPairs(Pairs):
    """These pairs compare precision, recall or F1. Their `before` and `after` hold the predictions of each case.

    A case's difference is its share in the metric's change, times the number of cases. So the mean of the differences
    is exactly that change, and the test across cases applies.
    """

    _ceiling = 1.0
    _is_binary = True
    width = 1.0
    can_trials_decide = False

    def __init__(
        self, old: Sample, old_names: Iterable[str], new: Sample, new_names: Sequence[str], metric: Metric
    ) -> None:
        self._metric = metric
        self._spelled = in_one_spelling({*old.confusion.cells, *new.confusion.cells})
        super().__init__(old, old_names, new, new_names)

    def _values_of(self, sample: Sample) -> Sequence[Any]:
        trials = map(sample.predictions.get, sample.ids)
        return [cells and list(map(self._spelled.__getitem__, cells)) for cells in trials]

    def _p_value(self, lower_is_better: bool) -> float:
        """Return the p across cases. If a run predicts a class that no case expects, a second test must agree."""
        by_shares = self._p_across_cases(lower_is_better)
        has_strays = any(not confusion.expected[name] for confusion in self._confusions for name in confusion.classes)
        is_average = self._metric.only is None
        if by_shares > statistics.ALPHA or not (has_strays and is_average) or self.delta > 0:
            return by_shares
        return max(by_shares, swapped_p_value(self.groups or self.ids, self.before, self.after, self._metric.kind))

    @cached_property
    def _confusions(self) -> tuple[Confusion, Confusion]:
        return Confusion(self.before), Confusion(self.after)

    @cached_property
    def differences(self) -> Sequence[float]:
        worth = worth_of_each_cell(*self._confusions, self._metric) if self.ids else {}

        def share(before: Sequence[Prediction], after: Sequence[Prediction]) -> float:
            """Return one case's difference. It is exactly 0 if it gave the same answers, in however many trials."""
            moves = (
                (cell, after.count(cell) / len(after) - before.count(cell) / len(before)) for cell in {*before, *after}
            )
            return len(self.ids) * math.fsum(worth[cell] * move for cell, move in moves)

        return array("d", map(share, self.before, self.after))

    @cached_property
    def means(self) -> tuple[Fraction, Fraction]:
        before, after = self._confusions
        return before.value(self._metric), after.value(self._metric)


def pair(old: Sample, old_names: Iterable[str], new: Sample, new_names: Sequence[str], metric: Metric | None) -> Pairs:
    """Pair two samples by the names of their cases. With a `metric`, compare their predictions and not their scores."""
    if metric:
        return _PredictionPairs(old, old_names, new, new_names, metric)
    return Pairs(old, old_names, new, new_names)


def _packed(values: list[Any]) -> Sequence[Any]:
    """Put floats in an array, where they take a quarter of the room. Return other values as they are."""
    return array("d", values) if values and type(values[0]) is float else values
