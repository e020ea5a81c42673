"""No-regression rules. They are judged together, since all of their tests share one chance of a false alarm."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from potato_xdist.config.thresholds import Direction
from potato_xdist.model.summary import Change
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.checks.check import CheckResult, Drop
from potato_xdist.scoring.checks.early_stop import Claims, SampleOrder, Standing, range_of
from potato_xdist.scoring.checks.subject import Subject
from potato_xdist.scoring.directions import question_about
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem
from potato_xdist.scoring.scores.subjects import Named


@dataclass
class _Test:
    """One rule, against the baseline or against the accepted run."""

    check: "RegressionCheck"
    pairing: Pairing
    change: Change
    p_value: float = 1.0  # adjusted for the other tests


class RegressionChecks:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.checks: list[RegressionCheck] = []

    def add(self, rule: Direction, typed_name: str, named: Named) -> None:
        if all(check.rule != rule for check in self.checks):
            self.checks.append(RegressionCheck(rule, typed_name, Subject(rule, named, self.evidence), self))

    @cached_property
    def tests(self) -> list[_Test]:
        tests = [
            _Test(check, pairing, pairs.describe(check.rule.subject, check.rule.lower_is_better))
            for check in self.checks
            for pairing in self.evidence.pairings
            if not check.question and (pairs := check.subject.paired_with(pairing)).ids
        ]
        adjusted = statistics.holm([test.change["p_value"] or 0.0 for test in tests])
        for test, p_value in zip(tests, adjusted, strict=True):
            test.p_value = p_value
        return tests


class RegressionCheck:
    def __init__(self, rule: Direction, typed_name: str, subject: Subject, family: RegressionChecks) -> None:
        self.name = rule.name
        self.rule = rule
        self.subject = subject
        self.question = question_about(rule, subject.evidence)
        self._typed_name = typed_name
        self._family = family

    def result(self, standing: Standing | None = None) -> CheckResult:
        subject, tests = self.subject, [test for test in self._family.tests if test.check is self]
        obstacles = self._obstacles()
        problems = [*subject.objections, *obstacles]
        p_value = drop = change = caution = None
        if tests:
            change = tests[0].change
            caution = subject.paired_with(tests[0].pairing).caution(change)
        if not obstacles:
            p_value = min(test.p_value for test in tests)
        if not obstacles and (failed := [test for test in tests if test.p_value <= statistics.ALPHA]):
            first = failed[0]
            p_value = first.p_value
            drop = Drop(first.pairing, first.change, first is not tests[0], len(self._family.tests))
            problems.append(subject.way_out(Kind.ACCEPT_THE_DROP))
        is_met = not obstacles and not drop
        return CheckResult(
            self.rule,
            self._typed_name,
            subject,
            p_value,
            is_met,
            problems,
            standing,
            subject.slice.variant,
            change,
            caution,
            drop,
        )

    def _obstacles(self) -> list[Problem]:
        """Why there can be no test."""
        if self.question:
            return [self.question]
        try:
            self.subject.enough_pairs(len(self._family.tests))
        except NoValueError as error:
            return error.problems or [Problem(Kind.NOTHING_TO_COMPARE)]
        return []

    def claims(self, order: SampleOrder) -> Claims:
        subject, evidence = self.subject, self.subject.evidence
        if self.question:
            return Claims([], [], "as judged")
        bounds = range_of(subject)
        if not bounds:
            return Claims([], [], "other")
        tests = len(self._family.checks) * len(evidence.pairings)
        if not order.will_have_enough_pairs(subject, tests):
            return Claims([], [])
        cases = list(dict.fromkeys([*subject.sample.ids, *order.of(subject.slice)]))
        group_sizes = list(Counter(evidence.scores.groups_of(cases) or cases).values())
        width = bounds[1] - bounds[0]
        margin = width * statistics.always_significant(group_sizes, tests)
        gains = []
        for pairs in map(subject.paired_with, evidence.pairings):
            terms = dict(zip(pairs.ids, pairs.gains(self.rule.lower_is_better), strict=True))
            gains.append(order.claim(terms, subject.slice, -width, width))
        missed_by = [gain._replace(known=gain.known + margin) for gain in gains]
        if subject.objections:
            return Claims(missed_by, [], "as judged")
        return Claims(missed_by, [[gain] for gain in gains])
