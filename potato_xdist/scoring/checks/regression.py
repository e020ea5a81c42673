"""Finds a no-regression rule that could never fail, as it has too few cases and trials.

It counts those that were planned, and looks at no score. So it can speak before any test runs, and an error that
--potato-unscored covers doesn't turn the rule red on one day and green on the next.

No-regression rules. They are judged together, since all of their tests share one chance of a false alarm.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from potato_xdist.config.gate import Direction
from potato_xdist.model.results import owner_of
from potato_xdist.model.summary import Change
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.baseline.sensitivity import ComparisonSize, TrialCounts, counts_by_group
from potato_xdist.scoring.checks.check import Check, CheckResult, Drop
from potato_xdist.scoring.checks.early_stop import SampleOrder, SettlingConditions, Standing, range_of
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.directions import question_about
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem
from potato_xdist.scoring.scores.samples import KeySelector


def why_it_cannot_fail(rule_name: str, subject: CheckScores, tests: int) -> list[Problem]:
    """Return the problem and its remedy, or nothing if the rule can fail against its baseline or the accepted run.

    `tests` is how many tests share the chance of a false alarm.
    """
    evidence, needed = subject.evidence, statistics.fewest_pairs(tests)
    if any(subject.paired_with(pairing).independent >= needed for pairing in evidence.pairings):
        return []
    layouts = [_planned_layout(subject, pairing) for pairing in evidence.pairings]
    if any(layout.can_fail(tests) for layout in layouts):
        return []

    size = len(layouts[0].counts)
    unit = "case" if size == len(_planned_pairs(subject, evidence.pairings[0])) else "group"
    finding = Problem(Kind.CANNOT_FAIL, name=rule_name, number=size, unit=unit)
    if repeats := [layout.repeats_to_fail(tests) for layout in layouts if layout.counts and layout.can_trials_decide]:
        remedy = Problem(Kind.ADD_TRIALS, limit=min(repeats))
    else:
        remedy = Problem(_what_else_helps(subject), subject.key, unit=unit, limit=needed)
    problems = [finding, remedy]
    if repeats and subject.paired_with(evidence.pairings[0]).width is None:  # no test has run, so nobody knows yet
        problems.append(Problem(Kind.TRIALS_NEED_A_RANGE, subject.key))
    if evidence.variants and subject.slice.variant == evidence.table.no_variant:
        problems.append(Problem(Kind.NAME_EACH_VARIANT, subject.key, name=evidence.variants[0]))
    return problems


def is_planned_to_pair(subject: CheckScores) -> bool:
    """Return whether the baseline has half of the cases that are yet to run. If not, that is the thing to say."""
    paired = len(_planned_pairs(subject, subject.evidence.pairings[0]))
    return paired > 0 and 2 * paired >= len(set(subject.missing.not_run))


def _what_else_helps(subject: CheckScores) -> Kind:
    if subject.metric:
        return Kind.ADD_CASES_FOR_A_METRIC
    if not subject.paired_with(subject.evidence.pairings[0]).are_trials_independent:
        return Kind.ADD_CASES_FOR_SHARED_ANSWERS
    return Kind.ADD_A_RANGE


def _planned_layout(subject: CheckScores, pairing: Pairing) -> ComparisonSize:
    planned, pairs = _planned_pairs(subject, pairing), subject.paired_with(pairing)
    before, after = pairing.scores.sample(subject.key).trials, Counter(subject.evidence.table.ids)
    counts = [TrialCounts(len(before.get(case, [0.0])), after[row_id] or 1) for case, row_id in planned.items()]
    # Until there is a score, nobody knows whether the key has a range.
    may_have_a_range = not subject.sample.rows and not subject.metric
    can_trials_decide = pairs.can_trials_decide or (may_have_a_range and pairs.are_trials_independent)
    return ComparisonSize(counts_by_group(counts, subject.evidence.scores.groups_of(list(planned))), can_trials_decide)


def _planned_pairs(subject: CheckScores, pairing: Pairing) -> dict[str, str]:
    """Return the baseline's cases that the run was to score, each with the id that its trials have in the run.

    That is its own id. But the subcases of a test that hasn't run have only that test's.
    """
    planned = {case: case for case in subject.paired_with(pairing).ids}
    unscored = {*subject.missing.cases, *subject.missing.loops, *subject.missing.not_run}
    for case in pairing.scored_ids(subject.key) if unscored else ():
        if owner := owner_of(case, unscored):
            planned.setdefault(case, owner)
    return planned


@dataclass
class _RegressionTest:
    """One rule, against the baseline or against the accepted run."""

    check: "RegressionCheck"
    pairing: Pairing
    change: Change
    p_value: float = 1.0  # adjusted for the other tests


class RegressionChecks:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.checks: list[RegressionCheck] = []

    def add(self, rule: Direction, typed_name: str, named: KeySelector) -> None:
        if all(check.rule != rule for check in self.checks):
            self.checks.append(RegressionCheck(rule, typed_name, CheckScores(rule, named, self.evidence), self))

    @property
    def planned_tests(self) -> int:
        return len(self.checks) * len(self.evidence.pairings)

    @cached_property
    def tests(self) -> list[_RegressionTest]:
        tests = [
            _RegressionTest(check, pairing, pairs.describe(check.rule.subject, check.rule.lower_is_better))
            for check in self.checks
            for pairing in self.evidence.pairings
            if not check.question and (pairs := check.subject.paired_with(pairing)).ids
        ]
        adjusted = statistics.holm([test.change["p_value"] or 0.0 for test in tests])
        for test, p_value in zip(tests, adjusted, strict=True):
            test.p_value = p_value
        return tests


class RegressionCheck:
    def __init__(self, rule: Direction, typed_name: str, subject: CheckScores, family: RegressionChecks) -> None:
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
        p_value = drop = change = caution = unproved_drop = None
        if tests:
            change = tests[0].change
            caution = subject.paired_with(tests[0].pairing).caution(change)
        if not obstacles:
            p_value = min(test.p_value for test in tests)
            if failed := [test for test in tests if test.p_value <= statistics.ALPHA]:
                first = failed[0]
                p_value = first.p_value
                drop = Drop(first.pairing, first.change, first is not tests[0], len(self._family.tests))
                problems.append(subject.way_out(Kind.ACCEPT_THE_DROP))
            elif not standing:  # a sample's means lean, and it has no part in what was settled
                unproved_drop = self._unproved_drop(tests)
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
            unproved_drop,
        )

    def _obstacles(self) -> list[Problem]:
        """Return why there can be no test."""
        if self.question:
            return [self.question]
        try:
            self.subject.enough_pairs()
        except NoValueError as error:
            return error.problems or [Problem(Kind.NOTHING_TO_COMPARE)]
        return why_it_cannot_fail(self.name, self.subject, self._family.planned_tests)

    def _unproved_drop(self, tests: list[_RegressionTest]) -> Problem | None:
        """Return what a reader must know though the rule passed: that some cases broke, or that the mean fell far."""
        is_lower = self.rule.lower_is_better
        # Of the baseline and the accepted run, the one that comes nearest to failing the rule goes first.
        for test in sorted(tests, key=lambda test: test.p_value):
            pairs = self.subject.paired_with(test.pairing)
            if broken := pairs.broken_cases(is_lower):
                return Problem(Kind.BROKEN_CASES, self.rule.subject, tuple(broken))
            if pairs.is_worth_a_word(is_lower):
                repeats = pairs.repeats_to_settle(is_lower, len(self._family.tests))
                means, would_trials_help = tuple(map(float, pairs.means)), pairs.can_trials_decide
                return Problem(
                    Kind.UNPROVED_DROP, self.rule.subject, means=means, number=would_trials_help, limit=repeats or 0
                )
        return None

    def claims(self, order: SampleOrder) -> SettlingConditions:
        subject, evidence = self.subject, self.subject.evidence
        if self.question:
            return SettlingConditions([], [], "as judged")
        bounds = range_of(subject)
        if not bounds:
            return SettlingConditions([], [], "other")
        tests = self._family.planned_tests
        if not order.will_have_enough_pairs(subject) or why_it_cannot_fail(self.name, subject, tests):
            return SettlingConditions([], [])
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
            return SettlingConditions(missed_by, [], "as judged")
        return SettlingConditions(missed_by, [[gain] for gain in gains])


def rules_that_cannot_fail(checks: Sequence[Check]) -> list[Problem]:
    """Return what is certain of a run that is only planned, and has no score yet."""
    planned = [check for check in checks if isinstance(check, RegressionCheck) and is_planned_to_pair(check.subject)]
    tests = sum(len(check.subject.evidence.pairings) for check in planned)
    found = [problems for check in planned if (problems := why_it_cannot_fail(check.name, check.subject, tests))]
    # The remedy for the rule that needs most trials also serves the others.
    return max(found, key=lambda problems: problems[1].limit, default=[])
