"""Turns a gate's rules into checks: one for each rule and variant."""

from potato_xdist.config.gate import NO_BASELINE, Direction, Gate, Threshold
from potato_xdist.scoring.checks.bound import BoundCheck
from potato_xdist.scoring.checks.check import Check
from potato_xdist.scoring.checks.pass_rate import pass_rate_checks
from potato_xdist.scoring.checks.preconditions import GuardedCheck
from potato_xdist.scoring.checks.regression import RegressionCheck, RegressionChecks
from potato_xdist.scoring.checks.subject import CountsByVariant
from potato_xdist.scoring.directions import with_known_direction
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.samples import KeySelector


def checks_of(gate: Gate, evidence: Evidence) -> list[Check]:
    if gate.accept_new:
        return []
    if gate.accept:
        gate = gate.extended({"baseline": NO_BASELINE})
    pass_rates = pass_rate_checks(gate.min_pass_rate, evidence) if gate.min_pass_rate else []
    return [*map(GuardedCheck.on_a_key, checks_on_keys(gate, evidence)), *map(GuardedCheck.on_a_pass_rate, pass_rates)]


def checks_on_keys(gate: Gate, evidence: Evidence) -> list[BoundCheck | RegressionCheck]:
    """Return those of the thresholds and the no-regression rules, without their preconditions."""
    bounds, regressions = [], RegressionChecks(evidence)
    for rule in gate.rules:
        if isinstance(rule, Direction):
            rule = with_known_direction(rule, evidence)
        for text, named in _subjects(rule, evidence).items():
            if isinstance(rule, Threshold):
                bounds.append(BoundCheck(rule.on(text), rule, named, evidence))
            else:
                regressions.add(rule._replace(subject=text), rule.name, named)
    return [*bounds, *regressions.checks]


def _subjects(rule: Threshold | Direction, evidence: Evidence) -> dict[str, KeySelector]:
    """By the text that names each."""
    named = evidence.scores.resolve(rule.subject)
    is_a_bill = isinstance(rule, Threshold) and rule.statistic == "sum" and rule.is_upper  # which is of the whole run
    variants = [] if is_a_bill else evidence.in_each_variant(named)
    if variants:
        variants += map(named.in_variant, CountsByVariant.of_key(named, evidence).to_blame)
    return {str(each): each for each in variants} or {rule.subject: named}
