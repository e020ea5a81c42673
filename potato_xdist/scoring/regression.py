"""Judges the no-regression rules together, since all of their tests share one chance of a false alarm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from potato_xdist.config.thresholds import Direction
from potato_xdist.model.summary import Change, Check
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.directions import question_about
from potato_xdist.scoring.evidence import Evidence, NoValueError, Subject
from potato_xdist.scoring.maths import statistics
from potato_xdist.util.text import apart


class Judged(NamedTuple):
    check: Check
    change: Change | None  # from the baseline
    dropped_from: Pairing | None


@dataclass
class _Test:
    """One rule, against the baseline or against the accepted run."""

    pairing: Pairing
    change: Change
    p_value: float = 1.0  # adjusted for the other tests


@dataclass
class _Rule:
    direction: Direction
    subject: Subject
    tests: list[_Test] = field(default_factory=list)
    why_not: Sequence[str] = ()


def check_regressions(directions: Sequence[Direction], evidence: Evidence) -> list[Judged]:
    rules = [_Rule(each, evidence.subject_of(each), why_not=question_about(each, evidence)) for each in directions]
    testable = [rule for rule in rules if not rule.why_not]
    for rule in testable:
        rule.tests = list(_tests(rule, evidence.pairings))
    tests = [test for rule in rules for test in rule.tests]
    for test, p_value in zip(tests, statistics.holm([_raw_p_value(test) for test in tests]), strict=True):
        test.p_value = p_value
    for rule in testable:
        try:
            evidence.pairs(rule.subject, len(tests))
        except NoValueError as error:
            rule.why_not = error.args or ["There is no score to compare."]
    return [_judge(rule, len(tests), evidence) for rule in rules]


def _tests(rule: _Rule, pairings: Sequence[Pairing]) -> Iterator[_Test]:
    for each in pairings:
        if (pairs := rule.subject.paired_with(each)).ids:
            yield _Test(each, pairs.describe(rule.direction.subject, rule.direction.lower_is_better))


def _raw_p_value(test: _Test) -> float:
    return test.change["p_value"] or 0.0


def _judge(rule: _Rule, tests: int, evidence: Evidence) -> Judged:
    p_value, shown, why = None, "n/a", list(rule.why_not)
    drop = None if why else next((test for test in rule.tests if test.p_value <= statistics.ALPHA), None)
    if not why:
        p_value = drop.p_value if drop else min(test.p_value for test in rule.tests)
        shown = f"{p_value:.4g}" if (float(f"{p_value:.4g}") <= statistics.ALPHA) == bool(drop) else repr(p_value)
    is_in_doubt = why or evidence.doubts_the_figures(rule.direction, rule.subject)
    headline = "can't be compared" if is_in_doubt else "leaves out cases"
    if drop:
        change, baseline = drop.change, drop.pairing.baseline
        since = "" if drop is rule.tests[0] else f" since the accepted run {baseline.name}"
        before, after = apart(change["before"], change["after"])
        headline = (
            f"went from {before} to {after}{since}: {change['regressed']} regressed, "
            f"{change['improved']} improved, p = {shown}{f' (adjusted for {tests} tests)' * (tests > 1)}"
        )
        why = [evidence.way_out("the drop is intended")]
    passed = not why and not rule.subject.objections
    requirement = f"p > {statistics.ALPHA}"
    check = Check(
        name=rule.direction.name,
        key=rule.subject.key,
        is_mean=False,
        requirement=f"{requirement}, taking higher as better" if rule.direction.is_assumed else requirement,
        actual=p_value,
        shown=shown,
        passed=passed,
        message=[] if passed else [f"REGRESSION FAILED: {rule.direction.subject} {headline}"],
    )
    check["message"] += [*rule.subject.objections, *why]
    return Judged(check, rule.tests[0].change if rule.tests else None, drop.pairing if drop else None)
