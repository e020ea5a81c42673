"""A permutation test of a drop in macro precision, recall or F1.

A stray answer adds a class, which moves the average by a step. No sum of the cases' shares has such steps.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from potato_xdist.model.classes import Prediction
from potato_xdist.scoring.maths.confusion import MIXES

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
