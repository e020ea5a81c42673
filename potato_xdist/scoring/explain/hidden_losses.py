"""Finds the losses that a passing comparison doesn't show: new cases that all score badly, and a tag that fell."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.summary import KeySummary
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.baseline.sensitivity import LARGE_DROP
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores.samples import Sample

# Of each kind of note, which all the gated keys and their tags share. A note that is often wrong is soon ignored.
_FALSE_ALARMS = 0.02
_FEWEST_NEW_CASES = 3
_TESTED_TAGS = 3  # of each key; a test reads the whole baseline


def find(evidence: Evidence, checks: Sequence[CheckResult], keys: Sequence[KeySummary]) -> Iterator[Problem]:
    """Yield notes on the gated keys whose checks all passed. A failed check has its own explanation."""
    pairing = evidence.pairing
    if not pairing or pairing.baseline.picked_the_cases or evidence.run.findings.sampling:
        return
    gated = {check.subject.key for check in checks if check.subject}
    failed = {check.subject.key for check in checks if check.subject and not check.passed}
    passing = [key for key in keys if key["key"] in gated - failed - set(USAGE_KEYS) and key["direction"]]
    for key in passing:
        limit = _FALSE_ALARMS / len(passing)
        yield from _bad_new_cases(evidence.scores.sample(key["key"]), pairing, key["lower_is_better"], limit)
        yield from _fallen_tag(evidence, pairing, key, limit)


def _bad_new_cases(sample: Sample, pairing: Pairing, lower_is_better: bool, limit: float) -> Iterator[Problem]:
    """Say that a fifth of the old cases score 0 now. Then ten new ones all do so by chance once in 5 ** 10 times."""
    pairs = pairing.pairs(sample)
    if pairs.new < _FEWEST_NEW_CASES or not pairs.ids:
        return
    known, sign = set(pairing.scores.table.ids), -1 if lower_is_better else 1
    scores = zip(sample.ids, map(float, sample.values), strict=True)
    new = {case: score for case, score in scores if case not in known}
    independent = len(set(sample.scores.groups_of(list(new)) or new))
    if independent < _FEWEST_NEW_CASES:
        return
    best = max(sign * score for score in new.values())
    share_as_bad = (1 + sum(sign * float(score) <= best for score in pairs.after)) / (1 + len(pairs.ids))
    usual = float(pairs.means[1])
    is_far_below = sign * usual - best >= float(LARGE_DROP) * (pairs.width or abs(usual))
    if is_far_below and share_as_bad**independent <= limit:
        means = usual, fmean(new.values())
        yield Problem(Kind.BAD_NEW_CASES, sample.key, distinct(new), number=len(new), means=means)


def _fallen_tag(evidence: Evidence, pairing: Pairing, key: KeySummary, limit: float) -> Iterator[Problem]:
    """Yield the tag that fell most clearly. Only a few are tested, but each might have been, so all share `limit`."""
    is_lower, tags = key["lower_is_better"], key["tags"]
    losses = {
        tag: (1 if is_lower else -1) * (own["change"] or 0.0) * math.sqrt(own["scored"]) for tag, own in tags.items()
    }
    fallen = sorted((tag for tag in tags if losses[tag] > 0), key=lambda tag: (-losses[tag], tag))
    for tag in fallen[:_TESTED_TAGS]:
        pairs = pairing.pairs(evidence.scores.sample(key["key"], Slice(tag)), Slice(tag))
        p_value = pairs.p_value(is_lower) if pairs.ids and pairs.is_worth_a_word(is_lower) else None
        if p_value is not None and p_value <= limit / (len(tags) + key["tags_left_out"]):
            means = tuple(map(float, pairs.means))
            yield Problem(Kind.FALLEN_TAG, key["key"], name=tag, number=len(pairs.ids), means=means)
            return
