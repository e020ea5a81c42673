"""Precision, recall and F1, from the counts of each predicted and expected class."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.model.classes import Prediction, same_classes
from potato_xdist.model.codec import digest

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
