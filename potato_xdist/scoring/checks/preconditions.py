"""This module keeps a check from being judged if its figure would mislead.

The key must have one meaning, the rule must face the right way, most cases must have run, and any usage must be the
agent's. A check that is not judged fails.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, needs_a_baseline
from potato_xdist.model.table import Slice
from potato_xdist.scoring.checks import usage
from potato_xdist.scoring.checks.bound import BoundCheck
from potato_xdist.scoring.checks.check import Check, CheckResult
from potato_xdist.scoring.checks.check_scores import CaseCount, CountsByVariant, are_mostly_skipped
from potato_xdist.scoring.checks.early_stop import SampleOrder, Settlement, SettlingConditions, TotalClaim
from potato_xdist.scoring.checks.pass_rate import PassRateCheck
from potato_xdist.scoring.checks.regression import RegressionCheck
from potato_xdist.scoring.directions import change_of_direction, is_minimum_of_a_low_key
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores.passed import ambiguity_in_baseline, ambiguity_in_run
from potato_xdist.scoring.scores.samples import KeySelector


class _Obstacle(NamedTuple):
    """An `_Obstacle` says why a check is not judged, and what the user can do about it."""

    reason: Problem
    remedy: Problem


class GuardedCheck:
    """This class wraps any check. It adds the count of cases, and fails the check if a precondition doesn't hold."""

    def __init__(self, check: Check, cases: Slice, count: CaseCount, obstacle: _Obstacle | None) -> None:
        self.name = check.name
        self._check = check
        self._cases = cases
        self._count = count
        self._obstacle = obstacle

    @classmethod
    def on_a_key(cls, check: BoundCheck | RegressionCheck) -> "GuardedCheck":
        scores, evidence = check.scores, check.scores.evidence
        selector = KeySelector(scores.key, scores.slice)
        count = CaseCount.of_key(selector, evidence)
        counts = [count]
        if evidence.variants and not scores.slice.variant:  # The check is on all variants, as a limit on a total is.
            counts = list(CountsByVariant.of_key(selector, evidence).counts.values())
        obstacle = (
            _ambiguous_key(check)
            or _wrong_direction(check)
            or _too_many_skips(counts, evidence)
            or _not_the_agents_usage(check)
        )
        return cls(check, scores.slice, count, obstacle)

    @classmethod
    def on_a_pass_rate(cls, check: PassRateCheck) -> "GuardedCheck":
        return cls(check, check.slice, check.count, _too_many_skips([check.count], check.count.evidence))

    def result(self, settlement: Settlement | None = None) -> CheckResult:
        result = replace(self._check.result(settlement), scored=self._count.shown)
        if not self._obstacle:
            return result
        # Its value would mislead, and its other remedies, such as to accept a drop, wouldn't make it pass.
        return replace(
            result,
            why_not_judged=self._obstacle.reason,
            problems=[self._obstacle.remedy],
            value=None,
            is_met=False,
            drop=None,
            caution=None,
            unproved_drop=None,
        )

    def conditions(self, order: SampleOrder) -> SettlingConditions:
        if self._obstacle:
            return SettlingConditions(otherwise="fails anyway")
        conditions = self._check.conditions(order)
        if not conditions.met_by:
            return conditions
        return conditions._replace(met_by=[*conditions.met_by, [self._half_will_run(order)]])

    def _half_will_run(self, order: SampleOrder) -> TotalClaim:
        """Return the claim that marks skip at most half of the cases. A skip is only seen when its turn comes.

        A case that runs adds 1, and a skipped one takes 1 away. With 5 of each, the extra 0.5 keeps the total above 0.
        """
        count = self._count
        terms = dict.fromkeys([*count.scored, *count.lost], 1.0) | dict.fromkeys(count.skipped, -1.0)
        return order.claim(terms, self._cases, low=-1.0, high=1.0, known=0.5)


def _ambiguous_key(check: BoundCheck | RegressionCheck) -> _Obstacle | None:
    """Return an obstacle if the key has no one meaning, in the run or between the run and its baseline."""
    key, evidence = check.scores.key, check.scores.evidence
    if reason := ambiguity_in_run(key, evidence.run):
        return _Obstacle(reason, Problem(Kind.RENAME_PASSED if key == PASSED else Kind.GIVE_ONE_SCORE))
    if evidence.pairing:
        baseline = evidence.pairing.baseline
        if reason := ambiguity_in_baseline(key, evidence.run, baseline.run, baseline.name):
            return _Obstacle(reason, check.scores.advice_to_accept(Kind.ACCEPT_THE_SUITE))
    return None


def _wrong_direction(check: BoundCheck | RegressionCheck) -> _Obstacle | None:
    """Return an obstacle if the rule, or the baseline, takes the key's bad scores for good ones."""
    key, evidence = check.scores.key, check.scores.evidence
    if check.scores.metric:  # A higher precision, recall or F1 is better, whatever the key's own scores mean.
        return None
    if isinstance(check, BoundCheck) and is_minimum_of_a_low_key(check.rule, key, evidence.table):
        remedy = Problem(Kind.GIVE_A_SIDE, names=check.typed_rule.with_each_side)
        return _Obstacle(Problem(Kind.MINIMUM_OF_A_LOW_KEY, key), remedy)
    if needs_a_baseline(check.rule) and (reason := change_of_direction(check.rule, key, evidence)):
        return _Obstacle(reason, check.scores.advice_to_accept(Kind.ACCEPT_THE_CHANGE))
    return None


def _too_many_skips(counts: Collection[CaseCount], evidence: Evidence) -> _Obstacle | None:
    """Return an obstacle if marks skipped more than half of the cases, as when an API key is missing."""
    # Under --potato-no-gate a check on the outcomes still decides whether failed tests are excused.
    if evidence.gate.no_gate or not are_mostly_skipped(counts):
        return None
    skipped = distinct(case for count in counts for case in count.skipped)
    reason = Problem(Kind.MOSTLY_SKIPPED, number=len(skipped), limit=sum(count.cases for count in counts))
    return _Obstacle(reason, Problem(Kind.RUN_OR_DESELECT, cases=skipped, skip_reasons=evidence.skip_reasons(skipped)))


def _not_the_agents_usage(check: BoundCheck | RegressionCheck) -> _Obstacle | None:
    """Return an obstacle if only the judges' calls were seen, or if a baseline counts them as the agent's."""
    key, evidence = check.scores.key, check.scores.evidence
    if evidence.spending.is_only_the_judges and usage.is_on_the_agents_usage(check.rule, key, check.scores.slice):
        return _Obstacle(Problem(Kind.ONLY_JUDGES_CALLED, key), Problem(Kind.SHOW_THE_AGENTS_CALLS))
    if needs_a_baseline(check.rule):
        for pairing in evidence.pairings_of(check.rule):
            if usage.counts_judges_differently(key, evidence.spending, pairing):
                reason = Problem(Kind.JUDGES_IN_BASELINE, key, baseline=pairing.baseline.name)
                return _Obstacle(reason, check.scores.advice_to_accept(Kind.ACCEPT_AGAIN))
    return None
