"""This module computes intervals, percentiles and paired tests. No result depends on the order of the values.

contributing/statistics.md says which method is used where, and why.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import count
from statistics import NormalDist
from typing import Any, NamedTuple

from potato_xdist.util.exact import Values, exact, is_binary

ALPHA = 0.05  # the chance of a false alarm that a test allows
Z = NormalDist().inv_cdf(0.975)  # 1.96, the half-width of a 95% interval in standard errors
_MAX_ENUMERATED = 16  # changed pairs; 65,536 sign patterns
_TINY = 1e-300

# This names the group of each value. It is None if the values are independent.
Groups = Sequence[str] | None


def wilson_interval(successes: int, n: int) -> list[float]:
    """Return the 95% interval of a share, for `n` scores that are 0 or 1. For 8 of 10, it is 0.49 to 0.94."""
    centre = successes + Z**2 / 2
    half = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4)
    low = (centre - half) / (n + Z**2) if successes else 0.0
    high = (centre + half) / (n + Z**2) if successes < n else 1.0
    return [low, high]


def standard_error(values: Values, mean: float) -> float:
    """Return the standard error of the mean of two or more independent values."""
    n = len(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (n - 1) / n)


def ceiling_of(*samples: Values) -> float | None:
    """Return the top of the range of these scores, or None unless they are all from 0 to 1.

    It is the lowest power of ten that holds them: 1 for scores up to 0.3, and 0.01 for costs up to 0.003.
    """
    low = min(float(min(sample)) for sample in samples)
    high = max(float(max(sample)) for sample in samples)
    if low < 0 or high > 1:
        return None
    return float(10.0 ** math.ceil(math.log10(high))) if high > _TINY else 1.0


def mean_interval(values: Values, mean: float, ceiling: float | None, groups: Groups = None) -> list[float] | None:
    """Return the 95% interval of a mean. `ceiling` is what `ceiling_of` returns.

    Values that have no ceiling and are all equal have no interval.
    """
    if not ceiling:
        values = one_for_each_group(values, mean, groups)
        return t_interval(values, mean, _skewness(values, mean), _widening(groups))
    if is_binary(values) and not groups:
        return wilson_interval(values.count(1.0), len(values))
    # This is Agresti and Coull's interval. About two made-up cases at each end stand for extremes not yet seen.
    return _padded_interval(values, mean, {0.0: Z**2 / 2, ceiling: Z**2 / 2}, groups)


def change_interval(
    differences: Values, mean: float, ceiling: float | None, groups: Groups = None
) -> list[float] | None:
    """Return the 95% interval of the mean of paired differences. `ceiling` is that of the scores, not of these."""
    if not ceiling:
        return t_interval(one_for_each_group(differences, mean, groups), mean, widening=_widening(groups))
    # This is Agresti and Min's interval. It makes up half a case for each of the four ways in which two extremes can
    # pair: top then bottom, bottom then top, and either one twice.
    return _padded_interval(differences, mean, {-ceiling: 0.5, 0.0: 1.0, ceiling: 0.5}, groups)


def one_for_each_group(values: Sequence[Any], centre: float, groups: Groups) -> Sequence[Any]:
    """Return one value for each group, which can be treated as independent. Without groups, return `values`.

    The new values have the same mean. If `centre` is that mean, their standard error is the cluster-robust one.
    For 1, 1, 1 in one group and 0, 0, 1 in another, they are the groups' means, 1 and 1/3. Where the groups have
    unequal sizes, a larger one is moved further from `centre`, and a smaller one closer to it.
    """
    if not groups:
        return values
    members = defaultdict(list)
    for group, value in zip(groups, values, strict=True):
        members[group].append(value - centre)
    # A gain and a loss of a third may not quite cancel.
    rounding = 1e-13 * float(max(max(values) - centre, centre - min(values)))
    totals = (total if abs(total) > rounding else 0.0 for total in map(math.fsum, members.values()))
    return [centre + total * len(members) / len(values) for total in totals]


def _usual_group_size(groups: Sequence[str]) -> float:
    """Return the size of the group that a case is in, on average over the cases."""
    return sum(size**2 for size in Counter(groups).values()) / len(groups)


def _widening(groups: Groups) -> float:
    """Return the factor by which an interval must widen because its groups have unequal sizes.

    Such groups tell only as much as fewer equal ones. Satterthwaite's rule says how many.
    """
    sizes = Counter(groups or ()).values()
    if len(sizes) < 2:
        return 1.0

    def width_for(group_count: int) -> float:
        return _t_critical(group_count - 1) * math.sqrt(group_count / (group_count - 1))

    as_equal_groups = max(2, round(sum(size**2 for size in sizes) ** 2 / sum(size**4 for size in sizes)))
    return width_for(as_equal_groups) / width_for(len(sizes))


def _inverse_design_effect(values: Values, mean: float, ceiling: float, groups: Groups) -> float:
    """Return how much of an independent case each case is worth, by Korn and Graubard's method. It is at most 1."""
    if not groups:
        return 1.0
    by_group = one_for_each_group(values, mean, groups)
    size = _usual_group_size(groups)
    if len(by_group) < 2:
        return 1 / size
    # These are two estimates of the variance of the total.
    with_groups = standard_error(by_group, mean) ** 2 * len(values) ** 2
    if_independent = standard_error(values, mean) ** 2 * len(values) ** 2
    # We make up a group that fails as a whole. Where failures are rare, those that were seen may all have come singly.
    unseen = size * ceiling**2 / 2
    for_few_groups = (_t_critical(len(by_group) - 1) / Z) ** 2
    return min(1.0, (if_independent + unseen) / (with_groups + size * unseen) / for_few_groups)


def t_interval(values: Values, mean: float, skewness: float = 0.0, widening: float = 1.0) -> list[float] | None:
    """Return Student's 95% interval, or None if the values are all equal and so show no spread.

    Willink's correction allows for the `skewness` of values such as latencies. `widening` multiplies the width.
    """
    if min(values) == max(values):
        return None
    critical = _t_critical(len(values) - 1)
    lean = skewness / 6 / math.sqrt(len(values))
    ends = [critical, -critical]
    if abs(lean) > 1e-6:
        ends = [(math.cbrt(1 + 6 * lean * (end - lean)) - 1) / (2 * lean) for end in ends]
    return [mean - end * widening * standard_error(values, mean) for end in ends]


def _skewness(values: Values, mean: float) -> float:
    n = len(values)
    spread = standard_error(values, mean) * math.sqrt(n) if n > 2 else 0.0
    return math.fsum(((value - mean) / spread) ** 3 for value in values) * n / (n - 1) / (n - 2) if spread else 0.0


def _padded_interval(values: Values, mean: float, padding: dict[float, float], groups: Groups) -> list[float]:
    """Return Wald's interval, after adding made-up cases.

    `padding` gives the number of made-up cases for each value. Its lowest and highest values bound the interval.
    """
    worth = _inverse_design_effect(values, mean, max(padding), groups)
    n = worth * len(values) + sum(padding.values())
    centre = (mean * worth * len(values) + sum(value * times for value, times in padding.items())) / n
    squares = worth * math.fsum((value - centre) ** 2 for value in values)
    half = Z * math.sqrt(squares + sum(times * (value - centre) ** 2 for value, times in padding.items())) / n
    return [max(min(padding), centre - half), min(max(padding), centre + half)]


def percentile(values: Values, percent: Fraction) -> Fraction:
    """Return the exact percentile, between the two nearest values. The 50th of 10, 20, 30 and 40 is 25."""
    ordered: Sequence[float | Fraction] = sorted(values)
    below, share = divmod(percent / 100 * (len(ordered) - 1), 1)
    low = exact(ordered[below])
    return low + share * (exact(ordered[below + 1]) - low) if share else low


def pass_at(k: int, trials: int, successes: int) -> Fraction:
    """Return the chance that at least one of `k` trials, drawn from these, is a success. This is pass@k."""
    return 1 - pass_all(k, trials, trials - successes)


def pass_all(k: int, trials: int, successes: int) -> Fraction:
    """Return the chance that all of `k` trials, drawn from these, are successes. This is pass^k."""
    return Fraction(math.comb(successes, k), math.comb(trials, k))


def drop_p_value(differences: Sequence[float]) -> float:
    """Return the chance of a mean difference this low, if each difference could as well have had the other sign.

    This is the test across cases. A difference below 0 is a change for the worse.
    """
    changes = sorted(filter(None, differences))
    if not changes:
        return 1.0
    sizes = list(map(abs, changes))
    if math.isclose(min(sizes), max(sizes)):  # Only the signs matter then, so the sign test is exact.
        return _by_sign_test(changes)
    if len(changes) <= _MAX_ENUMERATED:  # With so few, the t-test would raise false alarms.
        return _by_flipping_signs(changes, sizes)
    return _by_t_test(differences, sizes)


def _by_sign_test(changes: list[float]) -> float:
    """Return the chance that fair coins give as many drops. It is 1/32 for 5 drops, and 7/64 for 5 drops and a gain."""
    drops = sum(change < 0 for change in changes)
    gains = len(changes) - drops
    return _incomplete_beta(drops, gains + 1, 0.5, 0.5) if drops else 1.0


def _by_flipping_signs(changes: list[float], sizes: list[float]) -> float:
    """Return the share of all the patterns of signs that give a total as low as that of `changes`.

    Flipping some changes leaves the total as low just if they add up to 0 or more. For -0.5, -0.3 and 0.1, that holds
    if we flip none, or 0.1 alone. Those are 2 of the 8 patterns, so p is 0.25.
    """
    flipped_totals = [0.0]
    for change in changes:
        flipped_totals += [total + change for total in flipped_totals]
    tolerance = math.fsum(sizes) * 1e-12
    return sum(total >= -tolerance for total in flipped_totals) / len(flipped_totals)


def _by_t_test(differences: Sequence[float], sizes: list[float]) -> float:
    """Return the p of the paired t-test. `sizes` are the absolute values of the differences that aren't 0."""
    largest = max(sizes)
    scaled = [difference / largest for difference in differences]  # Tiny differences would underflow when squared.
    mean = math.fsum(scaled) / len(scaled)
    # Means of trials move in steps. Without an allowance of half a step, there would be too many false alarms.
    half_step = min(sizes) / largest / len(scaled)
    return _t_tail(-(mean + half_step) / standard_error(scaled, mean), len(scaled) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise each p, so that all the tests together have the chance of a false alarm that one would have.

    Of three, the lowest is multiplied by 3, the next by 2 and the last by 1, but none may end below an earlier one.
    So 0.01, 0.03 and 0.04 become 0.03, 0.06 and 0.06.
    """
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def fewest_pairs(tests: int = 1) -> int:
    """Return how many pairs the test across cases needs before it can find any drop.

    `tests` is how many tests share the chance of a false alarm. One test needs 5 pairs: if all 5 drop, p is 1/32, but
    with 4 it is 1/16, which is over 0.05. Two tests need 6.
    """
    return math.ceil(math.log2(max(tests, 1) / ALPHA))


class Population(NamedTuple):
    """A `Population` describes a set of values, to tell whether some of them have a surprisingly high total."""

    size: int
    mean: float
    variance: float
    skewness: float

    @classmethod
    def of(cls, values: Sequence[float], groups: Groups) -> "Population":
        """Describe these values. Values in groups tell less, so they count as more spread out."""
        size = len(values)
        times = Counter(values)
        mean = math.fsum(values) / size
        variance = math.fsum(count * (value - mean) ** 2 for value, count in times.items()) / size
        if len(times) == 1 or not variance:
            return cls(size, mean, 0.0, 0.0)
        spread = math.sqrt(variance)
        skewness = math.fsum(count * ((value - mean) / spread) ** 3 for value, count in times.items()) / size
        grouped = one_for_each_group(values, mean, groups)
        if groups and len(grouped) > 1:
            variance = max(variance, standard_error(grouped, mean) ** 2 * size)
        return cls(size, mean, variance, skewness)

    def surprise(self, drawn: int, total: float) -> float:
        """Return how far above chance it is that `drawn` of the values add up to `total`, as a z-score.

        Say 10 of 100 values are 1, and the rest are 0. A random 10 usually add up to 1. If they add up to 6, z is 3.8.
        """
        scale = drawn * (self.size - drawn) / (self.size - 1)
        if not self.variance or total <= drawn * self.mean:
            return 0.0
        z = (total - drawn * self.mean) / math.sqrt(self.variance * scale)
        skewness = self.skewness * (self.size - 2 * drawn) / (self.size - 2) / math.sqrt(scale)
        return without_skew(z, skewness)


def without_skew(z: float, skewness: float) -> float:
    """Return the normal value that is as rare as z is among totals with a long upper tail, by Wilson and Hilferty.

    A long lower tail is left uncorrected, which errs on the side of chance.
    """
    if skewness < 1e-6 or z <= 0:
        return z
    return 6 / skewness * (math.cbrt(1 + skewness * z / 2) - 1) + skewness / 6


def normal_tail(z: float) -> float:
    """Return the chance that a standard normal value exceeds z."""
    return math.erfc(z / math.sqrt(2)) / 2


def critical_z(chance: float) -> float:
    """Return the number that a standard normal value exceeds with this chance."""
    return -NormalDist().inv_cdf(chance)


def always_significant(group_sizes: list[int], tests: int) -> float:
    """Return a total drop that both tests find, however it is spread over the cases and trials.

    It holds for scores from 0 to 1. `tests` is how many tests share the chance of a false alarm.
    """
    level = ALPHA / tests
    squares = sorted((size**2 for size in group_sizes), reverse=True)
    by_normal = 1.05 * NormalDist().inv_cdf(1 - level) * math.sqrt(sum(squares)) + 2 * max(group_sizes)
    by_hoeffding = math.sqrt(2 * sum(squares[:_MAX_ENUMERATED]) * -math.log(level))
    return max(by_normal, by_hoeffding)


def found_four_times_in_five(error_of_the_change: float) -> float:
    """Return the drop that a test finds four times in five, where a change has this standard error."""
    return (NormalDist().inv_cdf(1 - ALPHA) + NormalDist().inv_cdf(0.8)) * error_of_the_change


def _t_tail(t: float, freedom: int) -> float:
    """Return the chance that Student's t, with so many degrees of freedom, exceeds `t`."""
    tail = _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t), t * t / (freedom + t * t)) / 2
    return tail if t > 0 else 1 - tail


@cache
def _t_critical(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t. Newton's method climbs to it from that of the normal curve."""
    scale = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    t = Z
    for _ in range(20):
        density = math.exp(scale - (freedom + 1) / 2 * math.log1p(t * t / freedom))
        step = (_t_tail(t, freedom) - 0.025) / density
        t += step
        if abs(step) < 1e-11 * t:
            break
    return t


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Return the regularized incomplete beta function I_x(a, b).

    `rest` is 1 - x, which the caller knows to more digits than a subtraction would give.
    """
    if not x or not rest:
        return x
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, rest, x)
    # Lentz's method evaluates the continued fraction for I_x forwards.
    fraction, upper, lower = 1.0, 1.0, 0.0
    for index in count(1):
        m = index // 2
        top = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = top * x / ((a + index - 1) * (a + index))
        upper = (1 + term / upper) or _TINY
        lower = 1 / ((1 + term * lower) or _TINY)
        fraction *= upper * lower
        if index % 2 and abs(upper * lower - 1) < 1e-15:
            break
    if x < rest:
        log_x, log_rest = math.log(x), math.log1p(-x)
    else:
        log_x, log_rest = math.log1p(-rest), math.log(rest)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * log_x + b * log_rest - log_beta) / (a * fraction)
