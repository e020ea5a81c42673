"""This module computes precision, recall and F1, and what a test needs to tell whether one of them dropped.

A cell is a pair of a predicted and an expected class, as in a confusion matrix. Its type is `Prediction`.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.model.codec import Prediction, digest, same_classes

# For one class, each metric is its right predictions divided by its size. The size is a weighted sum of how often the
# class was predicted and how often it was expected. These are the two weights.
_SIZE_WEIGHTS: dict[str, tuple[int | Fraction, int | Fraction]] = {
    "precision": (1, 0),
    "recall": (0, 1),
    "f1": (Fraction(1, 2), Fraction(1, 2)),
}


_DRAWS = 1_000  # random swaps in the permutation test
_ROUNDING = 1e-9  # Floats that differ by less count as equal.

_Counts = dict[Prediction, float]
_Trials = Sequence[Prediction]  # the cell of each trial of one case


class Metric(NamedTuple):
    """A `Metric` names precision, recall or F1, of one class or as the average of all."""

    kind: str  # "precision", "recall" or "f1"
    only: str | None = None  # the class, or None for the average


class Confusion:
    """A `Confusion` counts the cases in each cell, and gives the metrics as exact fractions.

    Each case counts once, so each of its 4 trials counts 1/4. A ratio of 0 to 0 is 0, as in scikit-learn.
    """

    def __init__(self, cases: Iterable[Sequence[Prediction]]) -> None:
        self.cells: dict[Prediction, Fraction] = defaultdict(Fraction)
        self.predicted: dict[str, Fraction] = defaultdict(Fraction)
        self.expected: dict[str, Fraction] = defaultdict(Fraction)
        for (cell, trials), times in Counter((cell, len(case)) for case in cases for cell in case).items():
            weight = Fraction(times, trials)
            self.cells[cell] += weight
            self.predicted[cell.predicted] += weight
            self.expected[cell.expected] += weight
        self.classes = sorted({*self.predicted, *self.expected})

    def spelling(self, name: str) -> str:
        """Return a class that a user typed as it is spelled here, such as "True" for "true"."""
        return same_classes([*self.classes, name]).get(name, name)

    def classes_of(self, metric: Metric) -> list[str]:
        """Return the classes that the metric is the average of."""
        return self.classes if metric.only is None else [self.spelling(metric.only)]

    def value(self, metric: Metric) -> Fraction:
        """Return the metric of one class, or its unweighted average over all the classes."""
        classes = self.classes_of(metric)
        return sum((self._ratio(metric.kind, name) for name in classes), Fraction(0)) / max(len(classes), 1)

    def right(self, name: str) -> Fraction:
        """Return how many cases of this class were predicted rightly."""
        return self.cells.get(Prediction(name, name), Fraction(0))

    def size(self, kind: str, name: str) -> Fraction:
        """Return what the class's right predictions are divided by, in this kind of metric."""
        of_predicted, of_expected = _SIZE_WEIGHTS[kind]
        return of_predicted * self.predicted[name] + of_expected * self.expected[name]

    def _ratio(self, kind: str, name: str) -> Fraction:
        return self.right(name) / self.size(kind, name) if self.right(name) else Fraction(0)


def worth_of_each_cell(before: Confusion, after: Confusion, metric: Metric) -> dict[Prediction, float]:
    """Return a weight for each cell, so that the weighted changes in the cells' counts add up to the metric's change.

    That gives each case a share in the change, and a paired test can use those shares. Say two cases expect "a" and
    two expect "b". All were right, and now one "a" is predicted as "b", so the average recall goes from 1 to 3/4. The
    cell that the case left is worth 1/16, and the cell that it entered is worth -3/16. So its share is -1/4.

    The metric is a sum of ratios, times one over the number of classes. The change of a product is each factor's
    change times the mean of the other. That rule is used for this product, and within each ratio.
    """
    old_classes, new_classes = set(before.classes_of(metric)), set(after.classes_of(metric))
    per_class = (Fraction(1, len(old_classes)) + Fraction(1, len(new_classes))) / 2
    mean_sum = (before.value(metric) * len(old_classes) + after.value(metric) * len(new_classes)) / 2
    of_predicted, of_expected = _SIZE_WEIGHTS[metric.kind]

    def worth_to_class(cell: Prediction, name: str) -> Fraction:
        is_predicted, is_expected = cell.predicted == name, cell.expected == name
        old_size, new_size = before.size(metric.kind, name), after.size(metric.kind, name)
        worth = Fraction(0)
        # A right prediction adds to the top of the class's ratio.
        if is_predicted and is_expected:
            if old_size and new_size:
                worth = per_class * (1 / old_size + 1 / new_size) / 2
            else:
                worth = per_class / (old_size + new_size)
        # Any prediction may add to the bottom of it.
        if old_size and new_size:
            growth = (of_predicted if is_predicted else 0) + (of_expected if is_expected else 0)
            worth -= per_class * growth * (before.right(name) + after.right(name)) / 2 / (old_size * new_size)
        # If only one run has the class, the cases that have it share what one more class costs the average.
        if (name in old_classes) != (name in new_classes):
            mentions = sum(run.predicted[name] + run.expected[name] for run in (before, after))
            worth -= mean_sum / (len(old_classes) * len(new_classes)) * cell.count(name) / mentions
        return worth

    counted = old_classes | new_classes
    cells = before.cells.keys() | after.cells.keys()
    return {cell: float(sum(worth_to_class(cell, name) for name in counted.intersection(cell))) for cell in cells}


def in_one_spelling(cells: Collection[Prediction]) -> dict[Prediction, Prediction]:
    """Map each cell to one in which every class has a single name.

    A class can have several: "True" is also "1", and a baseline file holds some names only as digests.
    """
    names = {name for cell in cells for name in cell}
    same = same_classes(names)
    same |= {class_digest(name): same.get(name, name) for name in names if class_digest(name) in names}
    return {cell: Prediction(*(same.get(name, name) for name in cell)) for cell in cells}


def class_digest(name: str) -> str:
    """Return the digest that a baseline file holds in place of a class that is the model's own text."""
    return f"#{digest(name)[:10]}"


def swapped_p_value(groups: Iterable[str], before: Iterable[_Trials], after: Iterable[_Trials], kind: str) -> float:
    """Return how often the average of all classes drops as far, if each group's two runs are swapped at random.

    The arguments have an item for each case, apart from `kind`, which names the metric. The swaps are seeded.

    This test is for a run with a stray answer, which no case expects. That adds a class, and so moves the average by
    a whole step. No sum of the cases' shares has such steps.
    """
    old_counts: _Counts = defaultdict(float)
    moves: dict[str, _Counts] = defaultdict(lambda: defaultdict(float))  # by group, how its counts changed
    for group, old_trials, new_trials in sorted(zip(groups, before, after, strict=True)):
        for cell in old_trials:
            old_counts[cell] += 1 / len(old_trials)
        if old_trials != new_trials:
            for cell in old_trials:
                moves[group][cell] -= 1 / len(old_trials)
            for cell in new_trials:
                moves[group][cell] += 1 / len(new_trials)
    # Of the groups that moved alike, it only matters how many are swapped.
    groups_by_move = sorted(Counter(tuple(sorted(move.items())) for move in moves.values()).items())

    def change_with(swaps: Iterable[int]) -> float:
        """Return the metric's change if, for each move, so many of its groups are swapped."""
        first, second = old_counts.copy(), old_counts.copy()
        for (move, times), swapped in zip(groups_by_move, swaps, strict=True):
            for cell, weight in move:
                first[cell] += weight * swapped
                second[cell] += weight * (times - swapped)
        return _macro_average(second, kind) - _macro_average(first, kind)

    observed = change_with([0] * len(groups_by_move))
    coins = random.Random(0)  # Each random bit is the toss for one group.
    draws = (change_with(coins.getrandbits(times).bit_count() for _, times in groups_by_move) for _ in range(_DRAWS))
    return sum(change <= observed + _ROUNDING for change in draws) / _DRAWS


def _macro_average(counts: Mapping[Prediction, float], kind: str) -> float:
    """Return the metric's average over all classes. It uses floats, as fractions are too slow for so many draws."""
    of_predicted, of_expected = map(float, _SIZE_WEIGHTS[kind])
    sizes: dict[str, float] = defaultdict(float)
    right = {}
    for (predicted, expected), count in counts.items():
        if count > _ROUNDING:
            sizes[predicted] += of_predicted * count
            sizes[expected] += of_expected * count
            if predicted == expected:
                right[predicted] = count
    return sum(count / sizes[name] for name, count in right.items()) / len(sizes)
