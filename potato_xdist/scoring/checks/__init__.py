"""Turns a gate's rules into checks: one for each rule and variant."""

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import Direction, Threshold
from potato_xdist.scoring.checks.bound import BoundCheck
from potato_xdist.scoring.checks.check import Check
from potato_xdist.scoring.checks.pass_rate import pass_rate_checks
from potato_xdist.scoring.checks.regression import RegressionChecks
from potato_xdist.scoring.directions import with_known_direction
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.subjects import Named


def checks_of(gate: Gate, evidence: Evidence) -> list[Check]:
    checks: list[Check] = []
    regressions = RegressionChecks(evidence)
    for rule in gate.rules:
        if isinstance(rule, Direction):
            rule = with_known_direction(rule, evidence)
        for text, named in _subjects(rule, evidence).items():
            if isinstance(rule, Threshold):
                checks.append(BoundCheck(rule.on(text), rule.name, named, evidence))
            else:
                regressions.add(rule._replace(subject=text), rule.name, named)
    checks += regressions.checks
    if gate.min_pass_rate:
        checks += pass_rate_checks(gate.min_pass_rate, evidence)
    return checks


def _subjects(rule: Threshold | Direction, evidence: Evidence) -> dict[str, Named]:
    """By the text that names each."""
    named = evidence.scores.resolve(rule.subject)
    is_a_bill = isinstance(rule, Threshold) and rule.statistic == "sum" and rule.is_upper  # which is of the whole run
    variants = [] if is_a_bill else evidence.in_each_variant(named)
    return {str(each): each for each in variants} or {rule.subject: named}
