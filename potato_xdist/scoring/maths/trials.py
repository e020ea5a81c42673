"""The test across trials: whether a run's trials score lower than the baseline's trials of the same cases.

If nothing has changed, a case's trials in both runs are all alike, and any of them could have been the run's. So the
test deals them out again in every possible way, and counts the deals that leave the run with a total as low as its own.

Say a case passed its 5 trials in the baseline, and fails its one trial now. One deal in 6 gives the run the failure. If
that happened to three cases, it is one deal in 6 * 6 * 6, so p is 0.005.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from potato_xdist.scoring.maths import statistics

# Up to these sizes every deal is counted. Beyond them the total is nearly normal, and counting would be slow.
_MOST_TRIALS_IN_ALL = 100
_MOST_TRIALS_OF_ONE = 10
# For counting, scores are rounded to so many steps. Scores of 0 and 1, of 1 to 5 and of 0 to 10 lose nothing by it.
_STEPS = 20


class Trials(NamedTuple):
    """The scores of one case, or the totals of one group, in each trial. Higher is better."""

    before: Sequence[float]
    after: Sequence[float]


class _Hand(NamedTuple):
    """Some scores that were dealt from a pool of them. The lowest of the pool is 0."""

    dealt: tuple[float, ...]
    pool: tuple[float, ...]


def p_value_across_trials(cases: Iterable[Trials]) -> float:
    """Return the chance of a total as low as the run's, if its trials are like the baseline's."""
    hands = Counter(hand for hand in map(_hand_of, cases) if hand.pool[-1])
    if not hands:
        return 1.0
    in_all = sum(len(hand.dealt) * times for hand, times in hands.items())
    if in_all <= _MOST_TRIALS_IN_ALL and all(len(hand.dealt) <= _MOST_TRIALS_OF_ONE for hand in hands):
        return _share_of_deals(sorted(hands.elements()))
    return _by_normal_curve(hands)


def lowest_p_value(trials_before: int, trials_after: int) -> float:
    """Return the p of a case that broke for good. That of several is the product of theirs."""
    return 1 / math.comb(trials_before + trials_after, trials_after)


def _hand_of(case: Trials) -> _Hand:
    """The run gets low scores just when the baseline gets high ones, so only the side with fewer trials is dealt."""
    dealt, others = case.after, case.before
    if len(dealt) > len(others):
        dealt, others = [-score for score in case.before], [-score for score in case.after]
    pool = sorted([*dealt, *others])
    return _Hand(tuple(score - pool[0] for score in sorted(dealt)), tuple(score - pool[0] for score in pool))


def _share_of_deals(hands: list[_Hand]) -> float:
    widest = max(hand.pool[-1] for hand in hands)

    def in_steps(scores: Sequence[float]) -> list[int]:
        return [round(score / widest * _STEPS) for score in scores]

    observed = sum(sum(in_steps(hand.dealt)) for hand in hands)
    deals = Counter({0: 1})  # by total, and only those that are still as low as the run's
    for hand in hands:
        own, so_far, deals = _totals(in_steps(hand.pool), len(hand.dealt)), deals, Counter()
        for total, ways in so_far.items():
            for added, own_ways in own.items():
                if total + added <= observed:
                    deals[total + added] += ways * own_ways
    return deals.total() / math.prod(math.comb(len(hand.pool), len(hand.dealt)) for hand in hands)


def _totals(pool: list[int], size: int) -> Counter[int]:
    """Return how many hands of this size have each total."""
    by_size = [Counter({0: 1}), *(Counter[int]() for _ in range(size))]
    for score in pool:
        for taken in range(size, 0, -1):
            for total, ways in by_size[taken - 1].items():
                by_size[taken][total + score] += ways
    return by_size[size]


def _by_normal_curve(hands: Counter[_Hand]) -> float:
    widest = max(hand.pool[-1] for hand in hands)  # as a unit, so that no cube underflows
    shortfalls, variances, third_moments, step = [], [], [], 1.0
    for hand, times in hands.items():
        pool = [score / widest for score in hand.pool]
        size, dealt, mean = len(pool), len(hand.dealt), math.fsum(pool) / len(pool)
        # These are the moments of a total that is drawn without replacement.
        scale = times * dealt * (size - dealt) / (size - 1) / size
        shortfalls.append(times * (dealt * mean - math.fsum(hand.dealt) / widest))
        variances.append(scale * math.fsum((score - mean) ** 2 for score in pool))
        if size > 2:
            lean = (size - 2 * dealt) / (size - 2)
            third_moments.append(scale * lean * math.fsum((mean - score) ** 3 for score in pool))
        step = min(step, next(filter(None, pool)))
    spread = math.sqrt(math.fsum(variances))
    z = (math.fsum(shortfalls) - step / 2) / spread  # totals move in steps, so half of one is allowed for
    return statistics.normal_tail(statistics.without_skew(z, math.fsum(third_moments) / spread**3))
