"""How small a drop a baseline can show."""

import math
from collections.abc import Iterable
from statistics import fmean, variance

from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.util import exact


def smallest_drops(baseline: Scores, keys: Iterable[str]) -> dict[str, float]:
    """By key, about the smallest that a later run of one trial finds four times in five, in every variant."""
    drops = {}
    for key in keys:
        if samples := [each for each in baseline.sample(key).by_variant.values() if each.trial_values]:
            drops[key] = max(map(_smallest_drop, samples))
    return drops


def _smallest_drop(sample: Sample) -> float:
    values = list(map(float, sample.values))
    independent = statistics.one_for_each_group(values, fmean(values), sample.scores.groups_of(sample.ids))
    if len(independent) < statistics.fewest_pairs():
        return math.inf
    if repeated := [trials for trials in sample.trials.values() if len(trials) > 1]:
        noise = fmean(variance(trials) * (1 + 1 / len(trials)) for trials in repeated)
    else:  # nothing tells a hard case from an unlucky one, so all of the spread may be luck
        noise = 2 * variance(independent)
    return statistics.smallest_drop(
        math.sqrt(noise / len(independent)), len(independent), exact.is_binary(sample.trial_values)
    )
