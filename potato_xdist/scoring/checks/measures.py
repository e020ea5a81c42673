"""The value of each statistic that a threshold can bound. `config/thresholds.py` lists their names."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction

from potato_xdist.config.thresholds import USAGE_KEYS, Threshold
from potato_xdist.scoring.checks.subject import Subject
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem, distinct, reported
from potato_xdist.util import exact


def measure(threshold: Threshold, subject: Subject) -> Fraction:
    """Raises `NoValueError`, which fails the check with the value n/a."""
    # A count of 0 is a value, unless it comes of a mistyped key and would meet an upper bound.
    if threshold.statistic != "count" or subject.key not in subject.evidence.table.scores:
        subject.require_scores()
    if subject.metric and threshold.statistic not in ("mean", "delta"):
        raise NoValueError(Problem(Kind.METRIC_IS_ONE_FIGURE, name=threshold.subject))
    return _MEASURES[threshold.statistic](threshold, subject)


def _values(threshold: Threshold, subject: Subject) -> exact.Values:
    """One for each case, or for each trial."""
    return subject.sample.trial_values if threshold.counts_every_trial else subject.sample.values


def _mean(threshold: Threshold, subject: Subject) -> Fraction:
    return subject.sample.confusion.value(subject.metric) if subject.metric else subject.sample.mean


def _sum(threshold: Threshold, subject: Subject) -> Fraction:
    """That of a usage key is the whole run's bill."""
    total, spending = exact.total(_values(threshold, subject)), subject.evidence.spending
    if subject.key not in USAGE_KEYS or any(subject.slice):
        return total
    beyond_cases = spending.total_beyond_cases(subject.key)
    if beyond_cases is None:
        raise NoValueError(Problem(Kind.UNKNOWN_SHARED_USAGE, subject.key), *reported(spending.why_unknown[:3]))
    return total + beyond_cases


def _count(threshold: Threshold, subject: Subject) -> Fraction:
    return Fraction(len(subject.sample.values))


def _percentile(threshold: Threshold, subject: Subject) -> Fraction:
    percent = {"min": Fraction(0), "max": Fraction(100), "p": threshold.argument}[threshold.statistic]
    return statistics.percentile(_values(threshold, subject), percent)


def _delta(threshold: Threshold, subject: Subject) -> Fraction:
    pairs = subject.enough_pairs()
    if not threshold.is_relative or not pairs.delta:
        return pairs.delta
    before, _ = pairs.means
    if not before:
        raise NoValueError(Problem(Kind.BASELINE_MEAN_IS_ZERO))
    return 100 * pairs.delta / abs(before)


def _pass_k(threshold: Threshold, subject: Subject) -> Fraction:
    k, cases = int(threshold.argument), subject.sample.trials
    if not exact.is_binary(subject.sample.trial_values):
        raise NoValueError(Problem(Kind.NOT_BINARY, name=threshold.name))
    if short := distinct(case for case, trials in cases.items() if len(trials) < k):
        raise NoValueError(Problem(Kind.TOO_FEW_TRIALS, cases=short, limit=k))
    estimate = statistics.pass_at if threshold.statistic == "pass@" else statistics.pass_all
    tallies = Counter((len(trials), trials.count(1.0)) for trials in cases.values())
    return sum((times * estimate(k, *tally) for tally, times in tallies.items()), Fraction(0)) / len(cases)


_MEASURES: dict[str, Callable[[Threshold, Subject], Fraction]] = {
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
