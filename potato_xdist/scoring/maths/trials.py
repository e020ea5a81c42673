"""This module has the test across trials: do a run's trials score lower than the baseline's trials of the same cases?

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
    """`Trials` holds the scores of one case, or the totals of one group, in each trial. Higher is better."""

    before: Sequence[float]
    after: Sequence[float]


class _Deal(NamedTuple):
    """A `_Deal` is how the scores of one case really fell between the two runs.

    Both fields are sorted, and shifted so that the lowest score is 0. Cases that went alike then have equal deals.
    """

    dealt: tuple[float, ...]  # the scores of the side with fewer trials
    pool: tuple[float, ...]  # the scores of both sides


def p_value_across_trials(cases: Iterable[Trials]) -> float:
    """Return the chance of a total as low as the run's, if its trials are like the baseline's."""
    # A case whose scores are all equal says nothing. Its pool is all zeros.
    deals = Counter(deal for deal in map(_deal_of, cases) if deal.pool[-1])
    if not deals:
        return 1.0
    dealt_in_all = sum(len(deal.dealt) * times for deal, times in deals.items())
    if dealt_in_all <= _MOST_TRIALS_IN_ALL and all(len(deal.dealt) <= _MOST_TRIALS_OF_ONE for deal in deals):
        return _by_counting(sorted(deals.elements()))
    return _by_normal_curve(deals)


def lowest_p_value(trials_before: int, trials_after: int) -> float:
    """Return the p of one case that is worse in every trial than in any of the baseline's.

    With 5 trials before and 3 after, it is 1/56. For several such cases, multiply their p values.
    """
    return 1 / math.comb(trials_before + trials_after, trials_after)


def _deal_of(case: Trials) -> _Deal:
    """Return the deal of the side with fewer trials, which is quicker to count.

    The run gets low scores just when the baseline gets high ones. So the baseline's signs are turned if it is dealt.
    """
    dealt, others = case.after, case.before
    if len(dealt) > len(others):
        dealt, others = [-score for score in case.before], [-score for score in case.after]
    pool = sorted([*dealt, *others])
    return _Deal(tuple(score - pool[0] for score in sorted(dealt)), tuple(score - pool[0] for score in pool))


def _by_counting(deals: list[_Deal]) -> float:
    """Return the share of all possible deals whose total, over all the cases, is as low as the real one."""
    widest = max(deal.pool[-1] for deal in deals)

    def in_steps(scores: Sequence[float]) -> list[int]:
        return [round(score / widest * _STEPS) for score in scores]

    observed = sum(sum(in_steps(deal.dealt)) for deal in deals)
    # We add one case at a time. No score is below 0, so a total that has passed the observed one can be dropped.
    ways_by_total = Counter({0: 1})
    for deal in deals:
        of_this_case = _totals(in_steps(deal.pool), len(deal.dealt))
        of_earlier_cases = ways_by_total
        ways_by_total = Counter()
        for total, ways in of_earlier_cases.items():
            for added, ways_to_add in of_this_case.items():
                if total + added <= observed:
                    ways_by_total[total + added] += ways * ways_to_add
    return ways_by_total.total() / math.prod(math.comb(len(deal.pool), len(deal.dealt)) for deal in deals)


def _totals(pool: list[int], size: int) -> Counter[int]:
    """Return, for each total, the number of ways to get it from `size` of the scores.

    Two scores from 0, 20 and 20 make 20 in two ways, and 40 in one.
    """
    by_size = [Counter({0: 1}), *(Counter[int]() for _ in range(size))]
    for score in pool:
        for taken in range(size, 0, -1):
            for total, ways in by_size[taken - 1].items():
                by_size[taken][total + score] += ways
    return by_size[size]


def _by_normal_curve(deals: Counter[_Deal]) -> float:
    """Return about the same as `_by_counting`, by taking the total to be normal apart from its skew."""
    widest = max(deal.pool[-1] for deal in deals)  # This is the unit, so that no cube underflows.
    shortfalls, variances, third_moments = [], [], []
    step = 1.0
    for deal, times in deals.items():
        pool = [score / widest for score in deal.pool]
        size, dealt = len(pool), len(deal.dealt)
        mean = math.fsum(pool) / size
        # These are the moments of a total that is drawn without replacement.
        scale = times * dealt * (size - dealt) / (size - 1) / size
        shortfalls.append(times * (dealt * mean - math.fsum(deal.dealt) / widest))
        variances.append(scale * math.fsum((score - mean) ** 2 for score in pool))
        if size > 2:
            lean = (size - 2 * dealt) / (size - 2)
            third_moments.append(scale * lean * math.fsum((mean - score) ** 3 for score in pool))
        step = min(step, next(filter(None, pool)))  # the lowest score above 0
    spread = math.sqrt(math.fsum(variances))
    z = (math.fsum(shortfalls) - step / 2) / spread  # Totals move in steps, so we allow for half of one.
    return statistics.normal_tail(statistics.without_skew(z, math.fsum(third_moments) / spread**3))
