"""Precision, recall and F1, from the counts of each predicted and expected class.

A permutation test of a drop in macro precision, recall or F1.

A stray answer adds a class, which moves the average by a step. No sum of the cases' shares has such steps.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.model.codec import Prediction, digest, same_classes

# Each is a class's right predictions, over this mix of how often it was predicted and how often expected.
MIXES: dict[str, tuple[int | Fraction, int | Fraction]] = {
    "precision": (1, 0),
    "recall": (0, 1),
    "f1": (Fraction(1, 2), Fraction(1, 2)),
}


class Metric(NamedTuple):
    kind: str
    only: str | None = None  # one class, and not the average of all


class Confusion:
    """Each case counts once, so its trials share that. A ratio of 0 to 0 is 0, as in scikit-learn."""

    def __init__(self, cases: Iterable[Sequence[Prediction]]) -> None:
        self.cells: dict[Prediction, Fraction] = defaultdict(Fraction)
        self.predicted: dict[str, Fraction] = defaultdict(Fraction)
        self.expected: dict[str, Fraction] = defaultdict(Fraction)
        for (cell, trials), times in Counter((cell, len(case)) for case in cases for cell in case).items():
            self.cells[cell] += (weight := Fraction(times, trials))
            self.predicted[cell.predicted] += weight
            self.expected[cell.expected] += weight
        self.classes = sorted({*self.predicted, *self.expected})

    def spelling(self, name: str) -> str:
        """Of a class that a user typed."""
        return same_classes([*self.classes, name]).get(name, name)

    def classes_of(self, metric: Metric) -> list[str]:
        """Those that the metric is the average of."""
        return self.classes if metric.only is None else [self.spelling(metric.only)]

    def value(self, metric: Metric) -> Fraction:
        classes = self.classes_of(metric)
        return sum((self._ratio(metric.kind, name) for name in classes), Fraction(0)) / max(len(classes), 1)

    def right(self, name: str) -> Fraction:
        return self.cells.get(Prediction(name, name), Fraction(0))

    def size(self, kind: str, name: str) -> Fraction:
        of_predicted, of_expected = MIXES[kind]
        return of_predicted * self.predicted[name] + of_expected * self.expected[name]

    def _ratio(self, kind: str, name: str) -> Fraction:
        return self.right(name) / self.size(kind, name) if self.right(name) else Fraction(0)


def worth_of_each_cell(before: Confusion, after: Confusion, metric: Metric) -> dict[Prediction, float]:
    """Weights by which the changes in the cells' counts add up to exactly the metric's change.

    The metric is a sum of ratios, times one over the number of classes. The change of a product is each factor's
    change times the mean of the other, and that rule is used for both.
    """
    old, new = set(before.classes_of(metric)), set(after.classes_of(metric))
    per_class = (Fraction(1, len(old)) + Fraction(1, len(new))) / 2
    mean_sum = (before.value(metric) * len(old) + after.value(metric) * len(new)) / 2
    of_predicted, of_expected = MIXES[metric.kind]

    def worth(cell: Prediction, name: str) -> Fraction:
        is_predicted, is_expected = cell.predicted == name, cell.expected == name
        then, now = before.size(metric.kind, name), after.size(metric.kind, name)
        found = Fraction(0)
        if is_predicted and is_expected:
            found = per_class * ((1 / then + 1 / now) / 2 if then and now else 1 / (then + now))
        if then and now:
            growth = of_predicted * is_predicted + of_expected * is_expected
            found -= per_class * growth * (before.right(name) + after.right(name)) / 2 / (then * now)
        if (name in old) != (name in new):  # the cases that have this class share what one more class costs
            mentions = sum(each.predicted[name] + each.expected[name] for each in (before, after))
            found -= mean_sum / (len(old) * len(new)) * (is_predicted + is_expected) / mentions
        return found

    counted = old | new
    cells = before.cells.keys() | after.cells.keys()
    return {cell: float(sum(worth(cell, name) for name in counted.intersection(cell))) for cell in cells}


def in_one_spelling(cells: Collection[Prediction]) -> dict[Prediction, Prediction]:
    """Each cell, with one name for each class: True is also 1, and a baseline file has some names only as digests."""
    names = {name for cell in cells for name in cell}
    same = same_classes(names)
    same |= {hidden(name): same.get(name, name) for name in names if hidden(name) in names}
    return {cell: Prediction(*(same.get(name, name) for name in cell)) for cell in cells}


def hidden(name: str) -> str:
    """A class, as a baseline file holds one that is the model's own text."""
    return f"#{digest(name)[:10]}"


_DRAWS = 1_000
_ROUNDING = 1e-9

_Counts = dict[Prediction, float]
_Trials = Sequence[Prediction]


def swapped_p_value(groups: Iterable[str], before: Iterable[_Trials], after: Iterable[_Trials], kind: str) -> float:
    """How often the metric drops as far if each group's two runs are swapped at random. It is seeded."""
    old: _Counts = defaultdict(float)
    moves: dict[str, _Counts] = defaultdict(lambda: defaultdict(float))  # by group, from before to after
    for group, then, now in sorted(zip(groups, before, after, strict=True)):
        for cell in then:
            old[cell] += 1 / len(then)
        for trials, sign in ((then, -1), (now, 1)) if then != now else ():
            for cell in trials:
                moves[group][cell] += sign / len(trials)
    alike = sorted(Counter(tuple(sorted(move.items())) for move in moves.values()).items())

    def change(swaps: Iterable[int]) -> float:
        first, second = old.copy(), old.copy()
        for (move, times), swapped in zip(alike, swaps, strict=True):
            for cell, weight in move:
                first[cell] += weight * swapped
                second[cell] += weight * (times - swapped)
        return _macro_average(second, kind) - _macro_average(first, kind)

    observed, choose = change([0] * len(alike)), random.Random(0)
    draws = (change(choose.getrandbits(times).bit_count() for _, times in alike) for _ in range(_DRAWS))
    return sum(each <= observed + _ROUNDING for each in draws) / _DRAWS


def _macro_average(counts: Mapping[Prediction, float], kind: str) -> float:
    """In floats, as `Confusion`'s fractions would be too slow here."""
    of_predicted, of_expected = map(float, MIXES[kind])
    sizes: dict[str, float] = defaultdict(float)
    right = {}
    for (predicted, expected), count in counts.items():
        if count > _ROUNDING:
            sizes[predicted] += of_predicted * count
            sizes[expected] += of_expected * count
            if predicted == expected:
                right[predicted] = count
    return sum(count / sizes[name] for name, count in right.items()) / len(sizes)
