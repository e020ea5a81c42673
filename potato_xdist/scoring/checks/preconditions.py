"""What must hold before a check means anything: its key is clear, most cases ran, it looks the right way."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Direction, needs_a_baseline
from potato_xdist.model.table import Slice
from potato_xdist.scoring.checks import usage
from potato_xdist.scoring.checks.bound import BoundCheck
from potato_xdist.scoring.checks.check import Check, CheckResult
from potato_xdist.scoring.checks.early_stop import SampleOrder, SettlingConditions, Standing, TotalClaim
from potato_xdist.scoring.checks.pass_rate import PassRateCheck
from potato_xdist.scoring.checks.regression import RegressionCheck
from potato_xdist.scoring.checks.subject import CountsByVariant, Headcount, are_mostly_skipped
from potato_xdist.scoring.directions import change_of_direction
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores import passed
from potato_xdist.scoring.scores.samples import KeySelector


class Obstacle(NamedTuple):
    """Why a check is not judged."""

    reason: Problem
    remedy: Problem


class GuardedCheck:
    """Any check, with its count of cases. It fails unjudged if a precondition doesn't hold."""

    def __init__(self, check: Check, cases: Slice, headcount: Headcount, obstacle: Obstacle | None) -> None:
        self.name = check.name
        self._check = check
        self._cases = cases
        self._headcount = headcount
        self._obstacle = obstacle

    @classmethod
    def on_a_key(cls, check: BoundCheck | RegressionCheck) -> "GuardedCheck":
        subject, evidence = check.subject, check.subject.evidence
        named = KeySelector(subject.key, subject.slice)
        headcount = Headcount.of_key(named, evidence)
        counts = [headcount]
        if evidence.variants and not subject.slice.variant:  # as for a bill, which is of the whole run
            counts = list(CountsByVariant.of_key(named, evidence).counts.values())
        obstacle = _ambiguous_key(check) or _wrong_direction(check) or _too_many_skips(counts, evidence)
        obstacle = obstacle or _not_the_agents_usage(check)
        return cls(check, subject.slice, headcount, obstacle)

    @classmethod
    def on_a_pass_rate(cls, check: PassRateCheck) -> "GuardedCheck":
        return cls(check, check.slice, check.headcount, _too_many_skips([check.headcount], check.headcount.evidence))

    def result(self, standing: Standing | None = None) -> CheckResult:
        result = replace(self._check.result(standing), scored=self._headcount.shown)
        if not self._obstacle:
            return result
        # Its value would mislead, and its other remedies, such as to accept a drop, wouldn't make it pass.
        reason, remedy = self._obstacle
        unjudged = replace(result, value=None, is_met=False, drop=None, caution=None, unproved_drop=None)
        return replace(unjudged, why_not_judged=reason, problems=[remedy])

    def claims(self, order: SampleOrder) -> SettlingConditions:
        if self._obstacle:
            return SettlingConditions([], [], "as judged")
        claims = self._check.claims(order)
        if not claims.met_by:
            return claims
        return claims._replace(met_by=[*claims.met_by, [self._half_will_run(order)]])

    def _half_will_run(self, order: SampleOrder) -> TotalClaim:
        """A skip is only seen when its turn comes, so a sample must also show that marks skip at most half."""
        count = self._headcount
        votes = dict.fromkeys([*count.scored, *count.lost], 1.0) | dict.fromkeys(count.skipped, -1.0)
        return order.claim(votes, self._cases, -1.0, 1.0, known=0.5)  # the half lets a tie be judged


def _too_many_skips(counts: Collection[Headcount], evidence: Evidence) -> Obstacle | None:
    # Under --potato-no-gate a check on the outcomes still decides whether failed tests are excused.
    if evidence.gate.no_gate or not are_mostly_skipped(counts):
        return None
    skipped = distinct(case for count in counts for case in count.skipped)
    reason = Problem(Kind.MOSTLY_SKIPPED, number=len(skipped), limit=sum(count.cases for count in counts))
    return Obstacle(reason, Problem(Kind.RUN_OR_DESELECT, cases=skipped, skip_reasons=evidence.skip_reasons(skipped)))


def _ambiguous_key(check: BoundCheck | RegressionCheck) -> Obstacle | None:
    key, run, pairing = check.subject.key, check.subject.evidence.run, check.subject.evidence.pairing
    if reason := passed.in_run(key, run):
        return Obstacle(reason, Problem(Kind.RENAME_PASSED if key == PASSED else Kind.GIVE_ONE_SCORE))
    if pairing and (reason := passed.in_baseline(key, run, pairing.baseline.run, pairing.baseline.name)):
        return Obstacle(reason, check.subject.way_out(Kind.ACCEPT_THE_SUITE))
    return None


def _not_the_agents_usage(check: BoundCheck | RegressionCheck) -> Obstacle | None:
    subject, evidence, key = check.subject, check.subject.evidence, check.subject.key
    if evidence.spending.is_only_the_judges and usage.is_on_the_agents_usage(check.rule, key, subject.slice):
        return Obstacle(Problem(Kind.ONLY_JUDGES_CALLED, key), Problem(Kind.SHOW_THE_AGENTS_CALLS))
    if needs_a_baseline(check.rule):
        for pairing in evidence.pairings if isinstance(check.rule, Direction) else evidence.pairings[:1]:
            if usage.counts_judges_differently(key, evidence.spending, pairing):
                reason = Problem(Kind.JUDGES_IN_BASELINE, key, baseline=pairing.baseline.name)
                return Obstacle(reason, subject.way_out(Kind.ACCEPT_AGAIN))
    return None


def _wrong_direction(check: BoundCheck | RegressionCheck) -> Obstacle | None:
    subject, evidence, key = check.subject, check.subject.evidence, check.subject.key
    if subject.metric:  # higher is better, whatever the key's own scores mean
        return None
    is_lower_better = key in USAGE_KEYS or True in evidence.table.directions.get(key, ())
    if isinstance(check, BoundCheck) and check.rule.is_implied_minimum and is_lower_better:
        remedy = Problem(Kind.GIVE_A_SIDE, names=check.typed.with_each_side)
        return Obstacle(Problem(Kind.MINIMUM_OF_A_LOW_KEY, key), remedy)
    if needs_a_baseline(check.rule) and (change := change_of_direction(check.rule, key, evidence)):
        return Obstacle(change, subject.way_out(Kind.ACCEPT_THE_CHANGE))
    return None
