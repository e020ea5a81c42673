"""This module judges a threshold, which is a bound on one statistic of a key's scores.

To add a statistic, write its function here and list it in `_MEASURES`. Its name goes in `STATISTICS` (config/gate.py),
and its words go in reports/html/lead.py. Take the scores from `_values`.
"""

import math
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from potato_xdist.config.gate import USAGE_KEYS, Threshold
from potato_xdist.model.codec import Range
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.checks.early_stop import SampleOrder, Settlement, SettlingConditions, TotalClaim, range_of
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem, distinct, reported
from potato_xdist.scoring.scores.samples import KeySelector
from potato_xdist.util import exact


def _values(threshold: Threshold, scores: CheckScores) -> exact.Values:
    """Return one value for each case, or one for each trial if the threshold limits what really happened."""
    return scores.sample.trial_values if threshold.counts_every_trial else scores.sample.values


def _mean(threshold: Threshold, scores: CheckScores) -> Fraction:
    """Return the mean of the cases, or the precision, recall or F1 that the threshold names."""
    return scores.sample.confusion.value(scores.metric) if scores.metric else scores.sample.mean


def _sum(threshold: Threshold, scores: CheckScores) -> Fraction:
    """Return the total. For a usage key with no tag or variant, add what the run used outside its cases."""
    total = exact.total(_values(threshold, scores))
    if scores.key not in USAGE_KEYS or any(scores.slice):
        return total
    spending = scores.evidence.spending
    beyond_cases = spending.total_beyond_cases(scores.key)
    if beyond_cases is None:
        raise NoValueError(Problem(Kind.UNKNOWN_SHARED_USAGE, scores.key), *reported(spending.why_unknown[:3]))
    return total + beyond_cases


def _count(threshold: Threshold, scores: CheckScores) -> Fraction:
    return Fraction(len(scores.sample.values))


def _min(threshold: Threshold, scores: CheckScores) -> Fraction:
    return statistics.percentile(_values(threshold, scores), Fraction(0))


def _max(threshold: Threshold, scores: CheckScores) -> Fraction:
    return statistics.percentile(_values(threshold, scores), Fraction(100))


def _percentile(threshold: Threshold, scores: CheckScores) -> Fraction:
    return statistics.percentile(_values(threshold, scores), threshold.argument)


def _delta(threshold: Threshold, scores: CheckScores) -> Fraction:
    """Return the mean change from the baseline. From 0.8 to 0.6 that is -0.2, or -25 for a bound in percent."""
    pairs = scores.enough_pairs()
    if not threshold.is_relative or not pairs.delta:
        return pairs.delta
    before, _ = pairs.means
    if not before:
        raise NoValueError(Problem(Kind.BASELINE_MEAN_IS_ZERO))
    return 100 * pairs.delta / abs(before)


def _pass_k(threshold: Threshold, scores: CheckScores) -> Fraction:
    """Return the chance that any (`pass@K`) or all (`pass^K`) of K trials succeed, as a mean over the cases."""
    k = int(threshold.argument)
    cases = scores.sample.trials
    if not exact.is_binary(scores.sample.trial_values):
        raise NoValueError(Problem(Kind.NOT_BINARY, name=threshold.name))
    if too_few := distinct(case for case, trials in cases.items() if len(trials) < k):
        raise NoValueError(Problem(Kind.TOO_FEW_TRIALS, cases=too_few, limit=k))
    chance = statistics.pass_at if threshold.statistic == "pass@" else statistics.pass_all
    # Many cases have the same numbers of trials and of successes, so each such pair is worked out once.
    alike = Counter((len(trials), trials.count(1.0)) for trials in cases.values())
    total = sum((times * chance(k, trials, successes) for (trials, successes), times in alike.items()), Fraction(0))
    return total / len(cases)


# Each function gives the value of one statistic, or raises `NoValueError`. All but `count` get at least one score.
_MEASURES: dict[str, Callable[[Threshold, CheckScores], Fraction]] = {
    "mean": _mean,
    "min": _min,
    "max": _max,
    "sum": _sum,
    "count": _count,
    "delta": _delta,
    "p": _percentile,  # `median` is read as p50.
    "pass@": _pass_k,
    "pass^": _pass_k,
}


def _measure(threshold: Threshold, scores: CheckScores) -> Fraction:
    """Return the value of the threshold's statistic, or raise `NoValueError`, which fails the check with n/a."""
    # A count of 0 is a value, unless it comes of a mistyped key and would meet an upper bound.
    may_have_no_score = threshold.statistic == "count" and scores.key in scores.evidence.table.scores
    if not may_have_no_score:
        scores.require_scores()
    if scores.metric and threshold.statistic not in ("mean", "delta"):
        raise NoValueError(Problem(Kind.METRIC_IS_ONE_FIGURE, name=threshold.subject))
    return _MEASURES[threshold.statistic](threshold, scores)


class BoundCheck:
    """A `BoundCheck` is one threshold, applied to a run or to one variant."""

    def __init__(self, rule: Threshold, typed_rule: Threshold, selector: KeySelector, evidence: Evidence) -> None:
        """Gather the scores. `typed_rule` is as the user wrote it, and `rule` names this check's variant too."""
        self.name = rule.name
        self.rule = rule
        self.typed_rule = typed_rule
        self.scores = CheckScores(rule, selector, evidence)

    def result(self, settlement: Settlement | None = None) -> CheckResult:
        threshold, scores = self.rule, self.scores
        problems = list(scores.problems)
        try:
            value = _measure(threshold, scores)
        except NoValueError as error:
            value = None
            problems += error.problems
        is_met = value is not None and threshold.admits(value)
        if threshold.statistic == "delta" and value is not None and not is_met:
            problems.append(scores.advice_to_accept(Kind.ACCEPT_THE_CHANGE))
        return CheckResult(
            rule=threshold,
            typed_name=self.typed_rule.name,
            scores=scores,
            value=value,
            is_met=is_met,
            problems=problems,
            settlement=settlement,
            variant=scores.slice.variant,
        )

    def conditions(self, order: SampleOrder) -> SettlingConditions:
        """Return what settles this check early. Only a mean of bounded scores, or its change, can be settled."""
        threshold, scores = self.rule, self.scores
        bounds = range_of(scores)
        if threshold.statistic not in ("mean", "delta") or not bounds or (threshold.is_relative and bounds[0] < 0):
            return SettlingConditions(otherwise="needs every case")
        if threshold.statistic == "mean" and scores.sample.values and scores.key in scores.evidence.table.scores:
            claims = self._claims_on_the_mean(order, bounds)
        elif threshold.statistic == "delta" and order.will_have_enough_pairs(scores):
            claims = [self._claim_on_the_change(order, bounds)]
        else:
            return SettlingConditions(otherwise="open")
        if threshold.is_upper:
            claims = [claim.opposite for claim in claims]
        if scores.problems:
            return SettlingConditions(missed_by=claims, otherwise="fails anyway")
        return SettlingConditions(missed_by=claims, met_by=[claims])

    def _claims_on_the_mean(self, order: SampleOrder, bounds: Range) -> list[TotalClaim]:
        """Return one or two ways to say that the mean is at least the limit.

        For `correct=0.9`, a right case has a margin of 0.1 and a wrong one of -0.9. The mean is 0.9 or more exactly if
        the margins of all cases add up to 0 or more.
        """
        sample, pairing = self.scores.sample, self.scores.evidence.pairing
        limit = float(self.rule.limit)
        low, high = bounds
        margins = {case: value - limit for case, value in zip(sample.ids, map(float, sample.values), strict=True)}
        claims = [order.claim(margins, self.scores.slice, low - limit, high - limit)]
        if pairing and low <= limit <= high:
            claims.append(self._claim_beside_the_baseline(margins, high - low, pairing, order))
        return claims

    def _claim_beside_the_baseline(
        self, margins: dict[str, float], width: float, pairing: Pairing, order: SampleOrder
    ) -> TotalClaim:
        """Return the same claim as the baseline's total, which is known, plus the changes from it.

        Most changes are 0, so this often takes fewer cases to settle. `width` is that of the key's range.
        """
        cases, limit = self.scores.slice, float(self.rule.limit)
        baseline = pairing.scores.sample(self.scores.key)
        old_scores = dict(zip(baseline.ids, map(float, baseline.values), strict=True))
        old_margins = {case: old_scores[case] - limit for case in order.ids_of(cases) if case in old_scores}
        changes = margins | {case: margins.get(case, 0.0) - margin for case, margin in old_margins.items()}
        return order.claim(changes, cases, -width, width, known=math.fsum(old_margins.values()))

    def _claim_on_the_change(self, order: SampleOrder, bounds: Range) -> TotalClaim:
        """Return the claim that the mean change from the baseline is at least the limit.

        A case's margin is its new score less what it needs. With an old score of 0.8, it needs 0.7 for
        `delta(k)>=-0.1`, and 0.72 for `delta(k)>=-10%`.
        """
        pairs = self.scores.enough_pairs()
        limit = float(self.rule.limit)
        factor = 1 + limit / 100 if self.rule.is_relative else 1.0
        offset = 0.0 if self.rule.is_relative else limit
        margins = {
            case: float(new) - factor * float(old) - offset
            for case, old, new in zip(pairs.ids, pairs.before, pairs.after, strict=True)
        }
        low, high = bounds
        least_needed, most_needed = sorted((factor * low + offset, factor * high + offset))
        return order.claim(margins, self.scores.slice, low - most_needed, high - least_needed)
