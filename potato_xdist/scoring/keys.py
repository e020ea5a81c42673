"""Describes each key: its mean, its interval, its distribution and its tags."""

from collections import Counter
from collections.abc import Iterator

from potato_xdist import exact
from potato_xdist.scoring import statistics
from potato_xdist.scoring.confusion import Metric
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.scoring.summary import Estimate, Histogram, KeySummary
from potato_xdist.text import counted, listing
from potato_xdist.thresholds import USAGE_KEYS

MAX_TAGS = 100  # summarized for each key; a threshold may name any tag
_BINS = 10


def describe_key(evidence: Evidence, key: str, lower_is_better: bool) -> KeySummary:
    sample, slices, missing = evidence.scores.sample(key), evidence.scores.slices(key), evidence.missing(key)
    is_binary = exact.is_binary(sample.values)
    largest = sorted(slices, key=lambda tag: (-len(slices[tag].values), tag))[:MAX_TAGS]
    unscored = {*missing.cases, *missing.loops, *missing.by_mark, *missing.not_applicable, *missing.not_run}
    return KeySummary(
        key=key,
        **estimate(sample),
        expected=len(sample.values) + (len(unscored.difference(sample.ids)) if unscored else 0),
        excused_by_mark=len(set(missing.by_mark)),
        not_applicable=len(set(missing.not_applicable)),
        is_binary=is_binary,
        lower_is_better=lower_is_better,
        histogram=_histogram(sample.values, is_binary),
        tags={tag: estimate(slices[tag]) for tag in sorted(largest)},
    )


def disagreements(scores: Scores) -> Iterator[str]:
    if not scores.is_repeated:
        return
    cases = {case for case, outcomes in scores.trial_outcomes.items() if len(set(outcomes) - {"not run"}) > 1}
    for key in scores.table.scores.keys() - USAGE_KEYS:
        sample = scores.sample(key)
        # Measurements such as latency always differ, and would hide the cases that flip.
        if len(set(sample.trial_values)) <= _BINS:
            cases.update(case for case, values in sample.trials.items() if len(set(values)) > 1)
    if cases:
        yield f"trials disagree in {counted(len(cases), 'case')}: {listing(sorted(cases))}"


def estimate(sample: Sample, metric: Metric | None = None) -> Estimate:
    if metric:
        return Estimate(mean=float(sample.confusion.value(metric)), interval=None, scored=len(sample.predictions))
    mean, ceiling = float(sample.mean), statistics.ceiling_of(sample.trial_values)
    interval = statistics.mean_interval(sample.values, mean, ceiling, sample.scores.groups_of(sample.ids))
    return Estimate(mean=mean, interval=interval, scored=len(sample.values))


def _histogram(values: exact.Values, is_binary: bool) -> Histogram:
    if is_binary:
        return Histogram(low=0.0, high=1.0, counts=[values.count(0.0), values.count(1.0)])
    low, high = float(min(values)), float(max(values))
    if low >= 0 and high <= 1:
        low, high = 0.0, 1.0
    width = high - low or 1.0
    bins = Counter(int((value - low) / width * _BINS) for value in values)
    bins[_BINS - 1] += bins[_BINS]
    return Histogram(low=low, high=high, counts=[bins[index] for index in range(_BINS)])
