"""Judges each threshold, and the pass rate."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from itertools import count

from potato_xdist.config.thresholds import USAGE_KEYS, Threshold
from potato_xdist.model.summary import Check
from potato_xdist.scoring.evidence import Evidence, NoValueError, Subject, unfinished_loops
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.pass_rates import PassRate
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact
from potato_xdist.util.text import counted, listing


def shown_beside(value: Fraction, admits: Callable[[Fraction], bool], digits: int = 3) -> str:
    """The value to three decimals or three digits, or to as many as keep it on its own side of the bound."""
    if 0 < abs(value) < 0.001:  # such as a cost
        digits = next(each for each in count(digits) if abs(value) * 10**each >= 100 or round(value, each) == value)
    while admits(round(value, digits)) != admits(value):
        digits += 1
    whole, decimals = divmod(abs(round(value * 10**digits)), 10**digits)
    return f"{'-' if round(value, digits) < 0 else ''}{whole}.{decimals:0{digits}}"


def check_threshold(threshold: Threshold, evidence: Evidence) -> Check:
    subject = evidence.subject_of(threshold)
    value, shown, why = None, "n/a", []
    try:
        value = _measure(threshold, subject, evidence)
        shown = str(value) if threshold.statistic == "count" else shown_beside(value, threshold.admits)
        shown += "%" * threshold.is_relative
    except NoValueError as error:
        why = list(error.args)
    is_met = value is not None and threshold.admits(value)
    if threshold.statistic == "delta" and value is not None and not is_met and evidence.pairing:
        why = [evidence.way_out("the change is intended")]
    name = threshold.name + " over all trials" * (threshold.counts_every_trial and evidence.scores.is_repeated)
    miss = f"{'>' if threshold.is_upper else '<'} {threshold.shown_limit}"
    if is_met:
        miss = "can't be relied on" if evidence.doubts_the_figures(threshold, subject) else "leaves out cases"
    passed = is_met and not subject.objections
    return Check(
        name=name,
        key=subject.key,
        is_mean=threshold.statistic == "mean"
        and not subject.metric
        and subject.sample is evidence.scores.sample(subject.key),
        requirement=f"{'<=' if threshold.is_upper else '>='} {threshold.shown_limit}",
        actual=None if value is None else float(value),
        shown=shown,
        passed=passed,
        message=[] if passed else [f"THRESHOLD FAILED: {name} = {shown} {miss}", *subject.objections, *why],
    )


def _measure(threshold: Threshold, subject: Subject, evidence: Evidence) -> Fraction:
    sample = subject.sample
    # A count of 0 is a value, unless it comes of a mistyped key and would meet an upper bound.
    if threshold.statistic != "count" or subject.key not in evidence.scores.table.scores:
        evidence.require_scores(subject)
    values = sample.trial_values if threshold.counts_every_trial else sample.values
    if subject.metric and threshold.statistic != "delta":
        if threshold.statistic != "mean":
            raise NoValueError(f"{threshold.subject} is one figure for the whole run. Bound it directly, or its delta.")
        return sample.confusion.value(subject.metric)
    match threshold.statistic:
        case "mean":
            return sample.mean
        case "sum":
            return exact.total(values) + _beyond_cases(subject, evidence)
        case "count":
            return Fraction(len(values))
        case "min" | "max":
            return statistics.percentile(values, Fraction(100 * (threshold.statistic == "max")))
        case "p":
            return statistics.percentile(values, threshold.argument)
        case "delta":
            pairs = evidence.pairs(subject)
            if not threshold.is_relative or not pairs.delta:
                return pairs.delta
            if not pairs.means[0]:
                raise NoValueError("The baseline's mean is 0, so no change is a share of it. Drop the % sign.")
            return 100 * pairs.delta / abs(pairs.means[0])
    return _pass_k(threshold, sample)


def _beyond_cases(subject: Subject, evidence: Evidence) -> Fraction:
    """The sum of a usage key is the whole run's bill."""
    if subject.key not in USAGE_KEYS or subject.tag is not None:
        return Fraction(0)
    total = evidence.spending.total_beyond_cases(subject.key)
    if total is None:
        why = evidence.spending.why_unknown[:3]
        raise NoValueError(f"A call of a wider fixture, or of another test, has an unknown {subject.key}.", *why)
    return total


def _pass_k(threshold: Threshold, sample: Sample) -> Fraction:
    k = int(threshold.argument)
    if not exact.is_binary(sample.trial_values):
        raise NoValueError(f"{threshold.name} needs scores of 0 or 1.")
    if short := sorted(case for case, trials in sample.trials.items() if len(trials) < k):
        raise NoValueError(
            f"{counted(len(short), 'case')} had under {k} scored trials: {listing(short, 3)}. Use --potato-repeat={k}."
        )
    estimate = statistics.pass_at if threshold.statistic == "pass@" else statistics.pass_all
    tallies = Counter((len(trials), trials.count(1.0)) for trials in sample.trials.values())
    return sum((cases * estimate(k, *tally) for tally, cases in tallies.items()), Fraction(0)) / len(sample.trials)


def check_pass_rate(rate: PassRate) -> Check:
    value, name = rate.value, rate.name
    shown = "n/a" if value is None else shown_beside(value, lambda value: value >= rate.limit)
    is_met = value is not None and value >= rate.limit
    message = [f"THRESHOLD FAILED: {name} = {shown} {'leaves out cases' if is_met else f'< {rate.minimum}'}"]
    if rate.loops:
        message += unfinished_loops(rate.loops)
    if not is_met and rate.skips:
        message.append(
            f"A skip or xfail at run time counts as not passing ({rate.skips} did). "
            "Use a skipif mark, or call potato_eval.not_applicable(key) first."
        )
    passed = is_met and not rate.loops
    return Check(
        name=name,
        key=None,
        is_mean=False,
        requirement=f">= {rate.minimum}",
        actual=None if value is None else float(value),
        shown=shown,
        passed=passed,
        message=[] if passed else message,
    )
