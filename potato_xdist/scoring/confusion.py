"""Precision, recall and F1, from the counts of each predicted and expected class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.classes import Prediction

# Each is a class's right predictions, over this mix of how often it was predicted and how often expected.
_MIXES: dict[str, tuple[int | Fraction, int | Fraction]] = {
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

    def value(self, metric: Metric) -> Fraction:
        classes = self.classes if metric.only is None else [metric.only]
        return sum((self._ratio(metric.kind, name) for name in classes), Fraction(0)) / max(len(classes), 1)

    def slopes(self, metric: Metric) -> dict[Prediction, float]:
        """How fast the metric would move with more cases in each cell."""
        classes = len(self.classes) if metric.only is None else 1

        def slope(cell: Prediction, name: str) -> Fraction:
            if metric.only not in (None, name) or not (size := self._size(metric.kind, name)):
                return Fraction(0)
            of_predicted, of_expected = _MIXES[metric.kind]
            growth = of_predicted * (cell.predicted == name) + of_expected * (cell.expected == name)
            return ((cell.predicted == cell.expected) - self._ratio(metric.kind, name) * growth) / size

        return {cell: float(sum(slope(cell, name) for name in set(cell)) / classes) for cell in self.cells}

    def _size(self, kind: str, name: str) -> Fraction:
        of_predicted, of_expected = _MIXES[kind]
        return of_predicted * self.predicted[name] + of_expected * self.expected[name]

    def _ratio(self, kind: str, name: str) -> Fraction:
        right = self.cells.get(Prediction(name, name))
        return right / self._size(kind, name) if right else Fraction(0)
