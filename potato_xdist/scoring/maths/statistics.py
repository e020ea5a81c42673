"""Intervals, percentiles and paired tests. No result depends on the order of the values."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import count
from statistics import NormalDist
from typing import Any, NamedTuple

from potato_xdist.util.exact import Values, exact, is_binary

ALPHA = 0.05
Z = NormalDist().inv_cdf(0.975)
MAX_ENUMERATED = 16  # changed pairs; 65,536 sign patterns
_TINY = 1e-300

Groups = Sequence[str] | None  # each value's, where values aren't independent


def wilson_interval(successes: int, n: int) -> list[float]:
    centre = successes + Z**2 / 2
    half = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4)
    return [(centre - half) / (n + Z**2) if successes else 0.0, (centre + half) / (n + Z**2) if successes < n else 1.0]


def standard_error(values: Values, mean: float) -> float:
    n = len(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (n - 1) / n)


def ceiling_of(*samples: Values) -> float | None:
    """The top of the range of scores from 0 to 1, else None. For tiny ones, such as costs, a lower power of ten."""
    low, high = min(float(min(each)) for each in samples), max(float(max(each)) for each in samples)
    if low < 0 or high > 1:
        return None
    return float(10.0 ** math.ceil(math.log10(high))) if high > _TINY else 1.0


def mean_interval(values: Values, mean: float, ceiling: float | None, groups: Groups = None) -> list[float] | None:
    if not ceiling:
        values = one_for_each_group(values, mean, groups)
        return t_interval(values, mean, _skewness(values, mean), _widening(groups))
    if is_binary(values) and not groups:
        return wilson_interval(values.count(1.0), len(values))
    # Agresti and Coull's, for any scores in a range: a few cases at each end stand for extremes not yet seen.
    return _padded_interval(values, mean, {0.0: Z**2 / 2, ceiling: Z**2 / 2}, groups)


def change_interval(
    differences: Values, mean: float, ceiling: float | None, groups: Groups = None
) -> list[float] | None:
    if not ceiling:
        return t_interval(one_for_each_group(differences, mean, groups), mean, widening=_widening(groups))
    # Agresti and Min's, likewise: half a case for each of the four ways in which two extremes can pair.
    return _padded_interval(differences, mean, {-ceiling: 0.5, 0.0: 1.0, ceiling: 0.5}, groups)


def one_for_each_group(values: Sequence[Any], centre: float, groups: Groups) -> Sequence[Any]:
    """Values with the same mean. Around that mean, their standard error is the cluster-robust one."""
    if not groups:
        return values
    members = defaultdict(list)
    for group, value in zip(groups, values, strict=True):
        members[group].append(value - centre)
    # A gain and a loss of a third may not quite cancel.
    rounding = 1e-13 * float(max(max(values) - centre, centre - min(values)))
    totals = (total if abs(total) > rounding else 0.0 for total in map(math.fsum, members.values()))
    return [centre + total * len(members) / len(values) for total in totals]


def _usual_size(groups: Sequence[str]) -> float:
    """Of the group that a case is in."""
    return sum(size**2 for size in Counter(groups).values()) / len(groups)


def _widening(groups: Groups) -> float:
    """Groups of unequal sizes tell as much as fewer equal ones. Satterthwaite's rule says how many."""
    sizes = Counter(groups or ()).values()
    if len(sizes) < 2:
        return 1.0
    fewer = max(2, round(sum(size**2 for size in sizes) ** 2 / sum(size**4 for size in sizes)))
    now, usual = (_t_critical(count - 1) * math.sqrt(count / (count - 1)) for count in (fewer, len(sizes)))
    return now / usual


def _inverse_design_effect(values: Values, mean: float, ceiling: float, groups: Groups) -> float:
    """What a case is worth in independent cases, as Korn and Graubard reckon it."""
    if not groups:
        return 1.0
    grouped, size = one_for_each_group(values, mean, groups), _usual_size(groups)
    if len(grouped) < 2:
        return 1 / size
    between, within = (standard_error(each, mean) ** 2 * len(values) ** 2 for each in (grouped, values))
    # A made-up group that fails as one: where failures are rare, those that were seen may all have come singly.
    unseen = size * ceiling**2 / 2
    allowance = (_t_critical(len(grouped) - 1) / Z) ** 2
    return min(1.0, (within + unseen) / (between + size * unseen) / allowance)


def t_interval(values: Values, mean: float, skewness: float = 0.0, widening: float = 1.0) -> list[float] | None:
    """Student's, with Willink's correction for skewed values, such as latencies. Equal values show no spread."""
    if min(values) == max(values):
        return None
    critical, lean = _t_critical(len(values) - 1), skewness / 6 / math.sqrt(len(values))
    ends = [critical, -critical]
    if abs(lean) > 1e-6:
        ends = [(math.cbrt(1 + 6 * lean * (end - lean)) - 1) / (2 * lean) for end in ends]
    return [mean - end * widening * standard_error(values, mean) for end in ends]


def _skewness(values: Values, mean: float) -> float:
    n = len(values)
    spread = standard_error(values, mean) * math.sqrt(n) if n > 2 else 0.0
    return math.fsum(((value - mean) / spread) ** 3 for value in values) * n / (n - 1) / (n - 2) if spread else 0.0


def _padded_interval(values: Values, mean: float, padding: dict[float, float], groups: Groups) -> list[float]:
    """Wald's interval, with made-up cases added. `padding` has how many of each value, and spans the range."""
    worth = _inverse_design_effect(values, mean, max(padding), groups)
    n = worth * len(values) + sum(padding.values())
    centre = (mean * worth * len(values) + sum(value * times for value, times in padding.items())) / n
    squares = worth * math.fsum((value - centre) ** 2 for value in values)
    half = Z * math.sqrt(squares + sum(times * (value - centre) ** 2 for value, times in padding.items())) / n
    return [max(min(padding), centre - half), min(max(padding), centre + half)]


def percentile(values: Values, percent: Fraction) -> Fraction:
    ordered: Sequence[float | Fraction] = sorted(values)
    below, share = divmod(percent / 100 * (len(ordered) - 1), 1)
    low = exact(ordered[below])
    return low + share * (exact(ordered[below + 1]) - low) if share else low


def pass_at(k: int, trials: int, successes: int) -> Fraction:
    return 1 - pass_all(k, trials, trials - successes)


def pass_all(k: int, trials: int, successes: int) -> Fraction:
    return Fraction(math.comb(successes, k), math.comb(trials, k))


def drop_p_value(differences: Sequence[float]) -> float:
    """How likely a mean difference this low is if each difference could as well have had the other sign."""
    changes = sorted(filter(None, differences))
    if not changes:
        return 1.0
    sizes = list(map(abs, changes))
    if math.isclose(min(sizes), max(sizes)):  # the sign test is then the whole permutation test
        drops = sum(change < 0 for change in changes)
        gains = len(changes) - drops
        return _incomplete_beta(drops, gains + 1, 0.5, 0.5) if drops else 1.0
    if len(changes) <= MAX_ENUMERATED:  # with so few, the t-test raises false alarms
        flipped = [0.0]
        for change in changes:
            flipped += [each + change for each in flipped]
        tolerance = math.fsum(sizes) * 1e-12
        return sum(each >= -tolerance for each in flipped) / len(flipped)
    largest = max(sizes)
    scaled = [difference / largest for difference in differences]  # so that no square underflows
    mean = math.fsum(scaled) / len(scaled)
    # Averages of trials move in steps, and without half a step's allowance false alarms run over.
    step = min(sizes) / largest / len(scaled)
    return _t_tail(-(mean + step) / standard_error(scaled, mean), len(scaled) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p, raised so that all the tests together have the chance of a false alarm that one would have."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted


def fewest_pairs(tests: int = 1) -> int:
    """With fewer, not even a drop in every pair is significant across cases."""
    return math.ceil(math.log2(max(tests, 1) / ALPHA))


class Population(NamedTuple):
    """Values of which some are drawn at random."""

    size: int
    mean: float
    variance: float
    skewness: float

    @classmethod
    def of(cls, values: Sequence[float], groups: Groups) -> "Population":
        """Values that go together in groups tell less, so they count as more spread out."""
        size, times = len(values), Counter(values)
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
        """How far above chance the total of so many values is, in standard deviations of a normal distribution."""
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
    """What a standard normal value exceeds with this chance."""
    return -NormalDist().inv_cdf(chance)


def always_significant(group_sizes: list[int], tests: int) -> float:
    """In scores from 0 to 1, a total drop that both tests find, however it is spread over the cases and trials."""
    level, squares = ALPHA / tests, sorted((size**2 for size in group_sizes), reverse=True)
    by_normal = 1.05 * NormalDist().inv_cdf(1 - level) * math.sqrt(sum(squares)) + 2 * max(group_sizes)
    by_hoeffding = math.sqrt(2 * sum(squares[:MAX_ENUMERATED]) * -math.log(level))
    return max(by_normal, by_hoeffding)


def found_four_times_in_five(error_of_the_change: float) -> float:
    """Return the drop that a test finds so often, where a change has this standard error."""
    return (NormalDist().inv_cdf(1 - ALPHA) + NormalDist().inv_cdf(0.8)) * error_of_the_change


def _t_tail(t: float, freedom: int) -> float:
    tail = _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t), t * t / (freedom + t * t)) / 2
    return tail if t > 0 else 1 - tail


@cache
def _t_critical(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by Newton's method, which climbs to it from the normal's."""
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
    """The regularized I_x(a, b). `rest` is 1 - x, which the caller knows to more digits."""
    if not x or not rest:
        return x
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, rest, x)
    # The continued fraction for I_x, evaluated forwards by Lentz's method.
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
    log_x, log_rest = (math.log(x), math.log1p(-x)) if x < rest else (math.log1p(-rest), math.log(rest))
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * log_x + b * log_rest - log_beta) / (a * fraction)
