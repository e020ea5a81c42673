"""This package turns a gate's rules into checks, with one check for each rule and variant.

`bound.py` has the check of a threshold, `regression.py` that of a no-regression rule, and `pass_rate.py` that of the
pass rate. `preconditions.py` wraps each of them, and keeps it from being judged if its figure can't be trusted.
"""

from potato_xdist.config.gate import NO_BASELINE, Direction, Gate, Threshold
from potato_xdist.scoring.checks.bound import BoundCheck
from potato_xdist.scoring.checks.check import Check
from potato_xdist.scoring.checks.check_scores import CountsByVariant
from potato_xdist.scoring.checks.pass_rate import pass_rate_checks
from potato_xdist.scoring.checks.preconditions import GuardedCheck
from potato_xdist.scoring.checks.regression import RegressionCheck, RegressionChecks
from potato_xdist.scoring.directions import with_known_direction
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.samples import KeySelector


def checks_of(gate: Gate, evidence: Evidence) -> list[Check]:
    """Return all the checks of a gate, each with its preconditions."""
    if gate.accept_new:  # Such a run has only the new cases, so its figures mean nothing.
        return []
    if gate.accept:  # The run becomes the baseline, and isn't compared with it.
        gate = gate.extended({"baseline": NO_BASELINE})
    checks: list[Check] = [GuardedCheck.on_a_key(check) for check in checks_on_keys(gate, evidence)]
    if gate.min_pass_rate:
        checks += map(GuardedCheck.on_a_pass_rate, pass_rate_checks(gate.min_pass_rate, evidence))
    return checks


def checks_on_keys(gate: Gate, evidence: Evidence) -> list[BoundCheck | RegressionCheck]:
    """Return the checks of the thresholds and of the no-regression rules, without their preconditions."""
    bounds = []
    regressions = RegressionChecks(evidence)
    for rule in gate.rules:
        if isinstance(rule, Direction):
            rule = with_known_direction(rule, evidence)
        for subject, selector in _subjects(rule, evidence).items():
            if isinstance(rule, Threshold):
                bounds.append(BoundCheck(rule.on(subject), rule, selector, evidence))
            else:
                regressions.add(rule._replace(subject=subject), rule.name, selector)
    return [*bounds, *regressions.checks]


def _subjects(rule: Threshold | Direction, evidence: Evidence) -> dict[str, KeySelector]:
    """Return what each check of a rule is on, by the text that names it.

    In a run with two models, `correct=0.9` has one check on `correct[model=small]` and one on `correct[model=large]`.
    But `sum(usage.cost)<=5` has only one, since a limit on a total is meant for the whole run.
    """
    selector = evidence.scores.resolve(rule.subject)
    limits_a_total = isinstance(rule, Threshold) and rule.statistic == "sum" and rule.is_upper
    in_variants = [] if limits_a_total else evidence.in_each_variant(selector)
    if not in_variants:
        return {rule.subject: selector}
    in_variants += map(selector.in_variant, CountsByVariant.of_key(selector, evidence).variants_to_fail)
    return {str(in_variant): in_variant for in_variant in in_variants}
