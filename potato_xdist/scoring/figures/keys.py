"""Describes each key: its mean, its interval, its distribution and its tags."""

from collections import Counter
from itertools import chain

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import NOT_RUN, looks_like_a_score
from potato_xdist.model.summary import Better, Disagreement, Estimate, Histogram, KeySummary, TagSummary
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.util import exact

MAX_TAGS = 100  # summarized for each key; a threshold may name any tag
_BINS = 10


def describe_key(evidence: Evidence, key: str, direction: Better) -> KeySummary:
    sample, slices, missing = evidence.scores.sample(key), evidence.scores.by_tag(key), evidence.missing(key)
    is_binary = exact.is_binary(sample.values)
    changes = _changes_by_tag(evidence, sample, slices)
    kept = _telling_tags(slices, changes, direction)
    unscored = {*missing.cases, *missing.loops, *missing.by_mark, *missing.not_applicable, *missing.not_run}
    unscored.update(missing.ambiguous)
    return KeySummary(
        key=key,
        **estimate(sample),
        expected=len(sample.values) + (len(unscored.difference(sample.ids)) if unscored else 0),
        trials=len(sample.trial_values),
        unscored_trials=len(missing.trials) if evidence.scores.is_repeated else 0,
        excused_by_mark=len(set(missing.by_mark)),
        not_applicable=len(set(missing.not_applicable)),
        is_binary=is_binary,
        lower_is_better=direction == "lower",
        direction=direction,
        histogram=_histogram(key, sample.values, is_binary),
        tags={tag: TagSummary(**estimate(slices[tag]), change=changes.get(tag)) for tag in sorted(kept)},
        tags_left_out=len(slices) - len(kept),
    )


def _changes_by_tag(evidence: Evidence, sample: Sample, slices: dict[str, Sample]) -> dict[str, float]:
    if not slices or not evidence.pairing:
        return {}
    pairs = evidence.pairing.pairs(sample)
    places = {case: place for place, case in enumerate(pairs.ids)}
    changes = {}
    for tag, tagged in slices.items():
        if paired := [places[case] for case in tagged.ids if case in places]:
            before, after = (exact.mean([side[place] for place in paired]) for side in (pairs.before, pairs.after))
            changes[tag] = float(after - before)
    return changes


def _telling_tags(slices: dict[str, Sample], changes: dict[str, float], direction: Better) -> list[str]:
    """In turns: the worst means, the worst changes, and the largest tags. Without a direction, both ends."""
    tags = sorted(slices, key=lambda tag: (-len(slices[tag].values), tag))
    if len(tags) <= MAX_TAGS:
        return tags
    means = {tag: float(slices[tag].mean) for tag in tags}
    orders = [
        sorted(tags, key=lambda tag: figures.get(tag, 0.0), reverse=is_lower)
        for figures in filter(None, (means, changes))
        for is_lower in ([direction == "lower"] if direction else [False, True])
    ]
    return list(dict.fromkeys(chain.from_iterable(zip(*orders, tags, strict=True))))[:MAX_TAGS]


def disagreements(scores: Scores) -> Disagreement | None:
    """The cases whose trials differ."""
    if not scores.is_repeated:
        return None
    cases = {case for case, outcomes in scores.trial_outcomes.items() if len(set(outcomes) - {NOT_RUN}) > 1}
    for key in scores.table.scores.keys() - USAGE_KEYS:
        sample = scores.sample(key)
        # Measurements such as latency always differ, and would hide the cases that flip.
        if len(set(sample.trial_values)) <= _BINS:
            cases.update(case for case, values in sample.trials.items() if len(set(values)) > 1)
    return Disagreement(cases=len(cases), examples=sorted(cases)[:3]) if cases else None


def estimate(sample: Sample, metric: Metric | None = None) -> Estimate:
    if metric:
        return Estimate(mean=float(sample.confusion.value(metric)), interval=None, scored=len(sample.predictions))
    mean, ceiling = float(sample.mean), None if sample.key in USAGE_KEYS else statistics.ceiling_of(sample.trial_values)
    interval = statistics.mean_interval(sample.values, mean, ceiling, sample.scores.groups_of(sample.ids))
    if interval and interval[0] < 0 <= min(sample.trial_values):  # as for a cost or a time
        interval[0] = max(interval[0], 0.0)
    return Estimate(mean=mean, interval=interval, scored=len(sample.values))


def _histogram(key: str, values: exact.Values, is_binary: bool) -> Histogram:
    if is_binary:
        return Histogram(low=0.0, high=1.0, counts=[values.count(0.0), values.count(1.0)])
    low, high = float(min(values)), float(max(values))
    if looks_like_a_score(key, low, high):
        low, high = 0.0, 1.0
    width = high - low or 1.0
    bins = Counter(int((value - low) / width * _BINS) for value in values)
    bins[_BINS - 1] += bins[_BINS]
    return Histogram(low=low, high=high, counts=[bins[index] for index in range(_BINS)])
