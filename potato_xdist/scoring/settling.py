"""Which checks a run's first cases settle. Each check becomes a claim that some total over all cases is 0 or more.

A case that doesn't apply adds 0 to it, so nobody needs to know how many do.
"""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from statistics import NormalDist
from typing import Literal, NamedTuple

from potato_xdist.config.thresholds import Direction, Threshold
from potato_xdist.model.ranges import Range
from potato_xdist.model.results import function_of
from potato_xdist.model.sampling import Sampling
from potato_xdist.model.table import Table
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.directions import question_about
from potato_xdist.scoring.evidence import Evidence, NoValueError, Subject
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.betting import Claim
from potato_xdist.scoring.pass_rates import PassRate
from potato_xdist.scoring.variants import Rules

RISK = 0.001  # that the verdict differs from the full run's

# "as judged" fails whatever the other cases score. "other" is of a kind that no sample settles.
Standing = Literal["met", "missed", "open", "as judged", "other"]


class _Claims(NamedTuple):
    missed_by: list[Claim]  # if any is false
    met_by: list[list[Claim]]  # if each list has one that is true
    short_of_that: Standing = "open"


class _Order:
    def __init__(self, table: Table, sampling: Sampling) -> None:
        self._table = table
        whole = set(sampling.whole)
        self._rows = {table.ids[row]: row for row, test in enumerate(table.tests) if test not in whole}
        places = sorted(sampling.place(table.inputs.get(row, case), case) for case, row in self._rows.items())
        self._ids = [case for _, case in places]
        self.unrun = table.unrun()
        loops = {function_of(table.tests[row]) for row in table.parents}
        self.has_loops = bool(loops) and any(function_of(table.tests[row]) in loops for row in self._rows.values())
        self.has_begun = self.unrun <= self._rows.keys()

    def of(self, tag: str | None) -> list[str]:
        table, wanted, rows = self._table, self._table.slice(tag), self._rows
        return [
            case
            for case in self._ids
            if wanted.has_tag(table.tags[rows[case]]) and wanted.has_variant(table.variant_of(rows[case]))
        ]

    def claim(self, terms: Mapping[str, float], tag: str | None, low: float, high: float, known: float = 0.0) -> Claim:
        """Cases count in the seeded order, up to the first that hasn't ended: slow ones often score worse."""
        cases = self.of(tag)
        first = [terms.get(case, 0.0) for case in takewhile(lambda case: case not in self.unrun, cases)]
        known += math.fsum(term for case, term in terms.items() if case not in self._rows)
        return Claim(first, len(cases), min(low, 0.0), max(high, 0.0), known)


def settle(rules: Rules, evidence: Evidence, sampling: Sampling) -> list[Standing]:
    """The standing of each check, in the order of `rules`."""
    order = _Order(evidence.scores.table, sampling)
    tests = len(rules.directions) * len(evidence.pairings)
    checks = [
        *(_of_threshold(each, evidence, order) for each in rules.thresholds),
        *(_of_direction(each, evidence, order, tests) for each in rules.directions),
        *(_of_pass_rate(each, order) for each in rules.pass_rates),
    ]
    if order.has_loops or not order.has_begun:
        return ["other" if order.has_loops or each.short_of_that == "other" else "open" for each in checks]
    # Any one claim can turn a run red, so they share the risk. To turn it green, the one that is false must pass.
    risk_of_each = RISK / max(1, sum(len(each.missed_by) for each in checks))
    return [_standing(each, risk_of_each) for each in checks]


def _standing(check: _Claims, risk: float) -> Standing:
    def first(claims: list[Claim], risk: float) -> float:
        times = (claim.refuted_after(risk) for claim in claims)
        return min((time for time in times if time is not None), default=math.inf)

    missed = first(check.missed_by, risk)
    met = max(
        (first([each.opposite for each in any_of], RISK / len(any_of)) for any_of in check.met_by), default=math.inf
    )
    return check.short_of_that if missed == met == math.inf else "missed" if missed <= met else "met"


def _range_of(subject: Subject, evidence: Evidence) -> Range | None:
    """That holds the key's scores, in the cases that are left and in the baselines. None if nothing bounds them."""
    logged = evidence.scores.table.ranges.get(subject.key, set())
    if None in logged or subject.metric:
        return None
    ends = [end for each in logged if each for end in each] or [0.0, 1.0]  # without a score, nothing is claimed
    if subject.has_zeros:
        ends.append(0.0)
    for pairing in evidence.pairings:
        if known := pairing.scores.sample(subject.key).trial_values:
            ends += min(known), max(known)
    return min(ends), max(ends)


def _unless_it_lacks_scores(subject: Subject, missed_by: list[Claim], met_by: list[list[Claim]]) -> _Claims:
    return _Claims(missed_by, [], "as judged") if subject.objections else _Claims(missed_by, met_by)


def _of_threshold(threshold: Threshold, evidence: Evidence, order: _Order) -> _Claims:
    subject = evidence.subject_of(threshold)
    bounds = _range_of(subject, evidence)
    if threshold.statistic not in ("mean", "delta") or not bounds or (threshold.is_relative and bounds[0] < 0):
        return _Claims([], [], "other")
    (low, high), limit, sample, tag = bounds, float(threshold.limit), subject.sample, subject.tag
    if threshold.statistic == "mean" and sample.values and subject.key in evidence.scores.table.scores:
        terms = {case: value - limit for case, value in zip(sample.ids, map(float, sample.values), strict=True)}
        claims = [order.claim(terms, tag, low - limit, high - limit)]
        if evidence.pairing and low <= limit <= high:
            claims.append(_beside_the_baseline(terms, limit, high - low, subject, evidence.pairing, order))
    elif threshold.statistic == "delta" and _has_enough_pairs(subject, evidence, order):
        pairs = evidence.pairs(subject)
        factor, offset = (1 + limit / 100, 0.0) if threshold.is_relative else (1.0, limit)
        changes = (
            float(now) - factor * float(then) - offset for then, now in zip(pairs.before, pairs.after, strict=True)
        )
        least, most = sorted((factor * low + offset, factor * high + offset))
        claims = [order.claim(dict(zip(pairs.ids, changes, strict=True)), tag, low - most, high - least)]
    else:
        return _Claims([], [])
    claims = [claim.opposite for claim in claims] if threshold.is_upper else claims
    return _unless_it_lacks_scores(subject, claims, [claims])


def _beside_the_baseline(
    terms: Mapping[str, float], limit: float, width: float, subject: Subject, pairing: Pairing, order: _Order
) -> Claim:
    """The baseline's total is known, so only the changes from it are left to sample. Most are 0."""
    old = dict(zip(pairing.scored_ids(subject.key), map(float, pairing.scores.sample(subject.key).values), strict=True))
    expected = {case: old[case] - limit for case in order.of(subject.tag) if case in old}
    changes = {**terms, **{case: terms.get(case, 0.0) - term for case, term in expected.items()}}
    return order.claim(changes, subject.tag, -width, width, math.fsum(expected.values()))


def _has_enough_pairs(subject: Subject, evidence: Evidence, order: _Order, tests: int = 1) -> bool:
    """Even if every case that is left turns out to have a score."""
    try:
        pairs = evidence.pairs(subject, tests)
    except NoValueError:
        return False
    left = order.unrun.intersection(order.of(subject.tag))
    paired = len(left.intersection(evidence.pairing.scored_ids(subject.key))) if evidence.pairing else 0
    return len(pairs.ids) + paired >= pairs.new + len(left) - paired


def _of_direction(direction: Direction, evidence: Evidence, order: _Order, tests: int) -> _Claims:
    if question_about(direction, evidence):
        return _Claims([], [], "as judged")
    subject = evidence.subject_of(direction)
    if not (bounds := _range_of(subject, evidence)):
        return _Claims([], [], "other")
    if not _has_enough_pairs(subject, evidence, order, tests):
        return _Claims([], [])
    cases = [*dict.fromkeys([*subject.sample.ids, *order.of(subject.tag)])]
    width = bounds[1] - bounds[0]
    margin = width * always_significant([*Counter(evidence.scores.groups_of(cases) or cases).values()], tests)
    gains = []
    for pairs in map(subject.paired_with, evidence.pairings):
        terms = dict(zip(pairs.ids, pairs.gains(direction.lower_is_better), strict=True))
        gains.append(order.claim(terms, subject.tag, -width, width))
    return _unless_it_lacks_scores(
        subject, [each._replace(known=each.known + margin) for each in gains], [[each] for each in gains]
    )


def always_significant(group_sizes: list[int], tests: int) -> float:
    """In scores from 0 to 1, a total drop that the regression test finds, however it is spread over the cases."""
    level, squares = statistics.ALPHA / tests, sorted((size**2 for size in group_sizes), reverse=True)
    by_normal = 1.05 * NormalDist().inv_cdf(1 - level) * math.sqrt(sum(squares)) + 2 * max(group_sizes)
    by_hoeffding = math.sqrt(2 * sum(squares[: statistics.MAX_ENUMERATED]) * -math.log(level))
    return max(by_normal, by_hoeffding)


def _of_pass_rate(rate: PassRate, order: _Order) -> _Claims:
    limit = float(rate.limit)
    claim = order.claim(
        {case: float(share) - limit for case, share in rate.by_case.items()}, rate.variant, -limit, 1 - limit
    )
    return _Claims([claim], [], "as judged") if rate.loops else _Claims([claim], [[claim]])
