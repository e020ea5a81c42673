"""A threshold: a bound on one statistic."""

import math

from potato_xdist.config.thresholds import Threshold
from potato_xdist.model.ranges import Range
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import Claims, SampleOrder, Standing, range_of
from potato_xdist.scoring.checks.measures import measure
from potato_xdist.scoring.checks.subject import Subject
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths.betting import Claim
from potato_xdist.scoring.problems import Kind, NoValueError
from potato_xdist.scoring.scores.subjects import Named


class BoundCheck:
    def __init__(self, rule: Threshold, typed: Threshold, named: Named, evidence: Evidence) -> None:
        """`typed` is the rule as the user wrote it, and `rule` has this check's variant too."""
        self.name = rule.name
        self.rule = rule
        self.typed = typed
        self.subject = Subject(rule, named, evidence)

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

    def claims(self, order: SampleOrder) -> Claims:
        """Only a mean and its change can be settled by a sample."""
        threshold, subject = self.rule, self.subject
        bounds = range_of(subject)
        if threshold.statistic not in ("mean", "delta") or not bounds or (threshold.is_relative and bounds[0] < 0):
            return Claims([], [], "other")
        if threshold.statistic == "mean" and subject.sample.values and subject.key in subject.evidence.table.scores:
            claims = self._of_the_mean(order, bounds)
        elif threshold.statistic == "delta" and order.will_have_enough_pairs(subject):
            claims = [self._of_the_change(order, bounds)]
        else:
            return Claims([], [])
        if threshold.is_upper:
            claims = [claim.opposite for claim in claims]
        return Claims(claims, [], "as judged") if subject.objections else Claims(claims, [claims])

    def _of_the_mean(self, order: SampleOrder, bounds: Range) -> list[Claim]:
        subject, limit, (low, high) = self.subject, float(self.rule.limit), bounds
        sample, pairing = subject.sample, subject.evidence.pairing
        margins = {case: value - limit for case, value in zip(sample.ids, map(float, sample.values), strict=True)}
        claims = [order.claim(margins, subject.slice, low - limit, high - limit)]
        if pairing and low <= limit <= high:
            claims.append(self._beside_the_baseline(margins, high - low, pairing, order))
        return claims

    def _beside_the_baseline(
        self, margins: dict[str, float], width: float, pairing: Pairing, order: SampleOrder
    ) -> Claim:
        """The baseline's total is known, so only the changes from it are left to sample. Most are 0."""
        subject, limit = self.subject, float(self.rule.limit)
        baseline = pairing.scores.sample(subject.key)
        old = dict(zip(baseline.ids, map(float, baseline.values), strict=True))
        expected = {case: old[case] - limit for case in order.of(subject.slice) if case in old}
        changes = margins | {case: margins.get(case, 0.0) - margin for case, margin in expected.items()}
        return order.claim(changes, subject.slice, -width, width, math.fsum(expected.values()))

    def _of_the_change(self, order: SampleOrder, bounds: Range) -> Claim:
        pairs, limit, (low, high) = self.subject.enough_pairs(), float(self.rule.limit), bounds
        factor, offset = (1 + limit / 100, 0.0) if self.rule.is_relative else (1.0, limit)
        margins = {
            case: float(now) - factor * float(then) - offset
            for case, then, now in zip(pairs.ids, pairs.before, pairs.after, strict=True)
        }
        least, most = sorted((factor * low + offset, factor * high + offset))
        return order.claim(margins, self.subject.slice, low - most, high - least)
