"""The value of each statistic that a threshold can bound. `config/gate.py` lists their names.

A threshold: a bound on one statistic.
"""

import math
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from potato_xdist.config.gate import USAGE_KEYS, Threshold
from potato_xdist.model.codec import Range
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import SampleOrder, SettlingConditions, Standing, TotalClaim, range_of
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem, distinct, reported
from potato_xdist.scoring.scores.samples import KeySelector
from potato_xdist.util import exact


def measure(threshold: Threshold, subject: CheckScores) -> Fraction:
    """Raises `NoValueError`, which fails the check with the value n/a."""
    # A count of 0 is a value, unless it comes of a mistyped key and would meet an upper bound.
    if threshold.statistic != "count" or subject.key not in subject.evidence.table.scores:
        subject.require_scores()
    if subject.metric and threshold.statistic not in ("mean", "delta"):
        raise NoValueError(Problem(Kind.METRIC_IS_ONE_FIGURE, name=threshold.subject))
    return _MEASURES[threshold.statistic](threshold, subject)


def _values(threshold: Threshold, subject: CheckScores) -> exact.Values:
    """One for each case, or for each trial."""
    return subject.sample.trial_values if threshold.counts_every_trial else subject.sample.values


def _mean(threshold: Threshold, subject: CheckScores) -> Fraction:
    return subject.sample.confusion.value(subject.metric) if subject.metric else subject.sample.mean


def _sum(threshold: Threshold, subject: CheckScores) -> Fraction:
    """That of a usage key is the whole run's bill."""
    total, spending = exact.total(_values(threshold, subject)), subject.evidence.spending
    if subject.key not in USAGE_KEYS or any(subject.slice):
        return total
    beyond_cases = spending.total_beyond_cases(subject.key)
    if beyond_cases is None:
        raise NoValueError(Problem(Kind.UNKNOWN_SHARED_USAGE, subject.key), *reported(spending.why_unknown[:3]))
    return total + beyond_cases


def _count(threshold: Threshold, subject: CheckScores) -> Fraction:
    return Fraction(len(subject.sample.values))


def _percentile(threshold: Threshold, subject: CheckScores) -> Fraction:
    percent = {"min": Fraction(0), "max": Fraction(100), "p": threshold.argument}[threshold.statistic]
    return statistics.percentile(_values(threshold, subject), percent)


def _delta(threshold: Threshold, subject: CheckScores) -> Fraction:
    pairs = subject.enough_pairs()
    if not threshold.is_relative or not pairs.delta:
        return pairs.delta
    before, _ = pairs.means
    if not before:
        raise NoValueError(Problem(Kind.BASELINE_MEAN_IS_ZERO))
    return 100 * pairs.delta / abs(before)


def _pass_k(threshold: Threshold, subject: CheckScores) -> Fraction:
    k, cases = int(threshold.argument), subject.sample.trials
    if not exact.is_binary(subject.sample.trial_values):
        raise NoValueError(Problem(Kind.NOT_BINARY, name=threshold.name))
    if short := distinct(case for case, trials in cases.items() if len(trials) < k):
        raise NoValueError(Problem(Kind.TOO_FEW_TRIALS, cases=short, limit=k))
    estimate = statistics.pass_at if threshold.statistic == "pass@" else statistics.pass_all
    tallies = Counter((len(trials), trials.count(1.0)) for trials in cases.values())
    return sum((times * estimate(k, *tally) for tally, times in tallies.items()), Fraction(0)) / len(cases)


_MEASURES: dict[str, Callable[[Threshold, CheckScores], Fraction]] = {
    "mean": _mean,
    "min": _percentile,
    "max": _percentile,
    "sum": _sum,
    "count": _count,
    "delta": _delta,
    "p": _percentile,
    "pass@": _pass_k,
    "pass^": _pass_k,
}


class BoundCheck:
    def __init__(self, rule: Threshold, typed: Threshold, named: KeySelector, evidence: Evidence) -> None:
        """`typed` is the rule as the user wrote it, and `rule` has this check's variant too."""
        self.name = rule.name
        self.rule = rule
        self.typed = typed
        self.subject = CheckScores(rule, named, evidence)

    def result(self, standing: Standing | None = None) -> CheckResult:
        threshold, subject = self.rule, self.subject
        problems, value = list(subject.objections), None
        try:
            value = measure(threshold, subject)
        except NoValueError as error:
            problems += error.problems
        is_met = value is not None and threshold.admits(value)
        if threshold.statistic == "delta" and value is not None and not is_met:
            problems.append(subject.way_out(Kind.ACCEPT_THE_CHANGE))
        return CheckResult(
            threshold, self.typed.name, subject, value, is_met, problems, standing, subject.slice.variant
        )

    def claims(self, order: SampleOrder) -> SettlingConditions:
        """Only a mean and its change can be settled by a sample."""
        threshold, subject = self.rule, self.subject
        bounds = range_of(subject)
        if threshold.statistic not in ("mean", "delta") or not bounds or (threshold.is_relative and bounds[0] < 0):
            return SettlingConditions([], [], "other")
        if threshold.statistic == "mean" and subject.sample.values and subject.key in subject.evidence.table.scores:
            claims = self._of_the_mean(order, bounds)
        elif threshold.statistic == "delta" and order.will_have_enough_pairs(subject):
            claims = [self._of_the_change(order, bounds)]
        else:
            return SettlingConditions([], [])
        if threshold.is_upper:
            claims = [claim.opposite for claim in claims]
        return (
            SettlingConditions(claims, [], "as judged") if subject.objections else SettlingConditions(claims, [claims])
        )

    def _of_the_mean(self, order: SampleOrder, bounds: Range) -> list[TotalClaim]:
        subject, limit, (low, high) = self.subject, float(self.rule.limit), bounds
        sample, pairing = subject.sample, subject.evidence.pairing
        margins = {case: value - limit for case, value in zip(sample.ids, map(float, sample.values), strict=True)}
        claims = [order.claim(margins, subject.slice, low - limit, high - limit)]
        if pairing and low <= limit <= high:
            claims.append(self._beside_the_baseline(margins, high - low, pairing, order))
        return claims

    def _beside_the_baseline(
        self, margins: dict[str, float], width: float, pairing: Pairing, order: SampleOrder
    ) -> TotalClaim:
        """The baseline's total is known, so only the changes from it are left to sample. Most are 0."""
        subject, limit = self.subject, float(self.rule.limit)
        baseline = pairing.scores.sample(subject.key)
        old = dict(zip(baseline.ids, map(float, baseline.values), strict=True))
        expected = {case: old[case] - limit for case in order.of(subject.slice) if case in old}
        changes = margins | {case: margins.get(case, 0.0) - margin for case, margin in expected.items()}
        return order.claim(changes, subject.slice, -width, width, math.fsum(expected.values()))

    def _of_the_change(self, order: SampleOrder, bounds: Range) -> TotalClaim:
        pairs, limit, (low, high) = self.subject.enough_pairs(), float(self.rule.limit), bounds
        factor, offset = (1 + limit / 100, 0.0) if self.rule.is_relative else (1.0, limit)
        margins = {
            case: float(now) - factor * float(then) - offset
            for case, then, now in zip(pairs.ids, pairs.before, pairs.after, strict=True)
        }
        least, most = sorted((factor * low + offset, factor * high + offset))
        return order.claim(margins, self.subject.slice, low - most, high - least)
