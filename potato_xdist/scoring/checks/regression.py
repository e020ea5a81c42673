"""This module judges the no-regression rules. They are judged together, as they share one chance of a false alarm.

A rule fails if its key dropped by more than chance explains. It also fails if it has so few cases and trials that no
drop could be shown. "Test" here means a statistical test, and contributing/statistics.md explains those.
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
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.checks.early_stop import SampleOrder, Settlement, SettlingConditions, range_of
from potato_xdist.scoring.directions import question_about
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, NoValueError, Problem
from potato_xdist.scoring.scores.samples import KeySelector


@dataclass
class _RegressionTest:
    """This is the test of one check, against the baseline or against the accepted run."""

    check: "RegressionCheck"
    pairing: Pairing
    change: Change
    p_value: float = 1.0  # adjusted for the other tests


class RegressionChecks:
    """This class holds all the no-regression checks of a run, and adjusts their p-values for each other."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.checks: list[RegressionCheck] = []

    def add(self, rule: Direction, typed_name: str, selector: KeySelector) -> None:
        """Add a check, unless the same one is there. A second copy would only make the others less strict."""
        if all(check.rule != rule for check in self.checks):
            self.checks.append(RegressionCheck(rule, typed_name, CheckScores(rule, selector, self.evidence), self))

    @property
    def planned_tests(self) -> int:
        """Return how many tests there are if every check can be tested."""
        return len(self.checks) * len(self.evidence.pairings)

    @cached_property
    def tests(self) -> list[_RegressionTest]:
        """Make the tests, and adjust their p-values by Holm's method. Of two, 0.03 and 0.5 become 0.06 and 0.5."""
        tests = []
        for check in self.checks:
            if check.question:
                continue
            for pairing in self.evidence.pairings:
                pairs = check.scores.paired_with(pairing)
                if pairs.ids:
                    change = pairs.describe(check.rule.subject, check.rule.lower_is_better)
                    tests.append(_RegressionTest(check, pairing, change))
        adjusted = statistics.holm([test.change["p_value"] or 0.0 for test in tests])
        for test, p_value in zip(tests, adjusted, strict=True):
            test.p_value = p_value
        return tests


class RegressionCheck:
    """A `RegressionCheck` is one no-regression rule, applied to a run or to one variant."""

    def __init__(self, rule: Direction, typed_name: str, scores: CheckScores, family: RegressionChecks) -> None:
        """Take a `rule` whose direction `with_known_direction` has settled, as far as it can be."""
        self.name = rule.name
        self.rule = rule
        self.scores = scores
        self.question = question_about(rule, scores.evidence)  # It asks which way is better, if that is in doubt.
        self._typed_name = typed_name
        self._family = family

    def result(self, settlement: Settlement | None = None) -> CheckResult:
        scores = self.scores
        tests = [test for test in self._family.tests if test.check is self]
        obstacles = self._why_it_cannot_be_tested()
        problems = [*scores.problems, *obstacles]

        change = caution = None
        if tests:
            change = tests[0].change
            caution = scores.paired_with(tests[0].pairing).caution(change)

        p_value = drop = unproved_drop = None
        if not obstacles:
            failed = next((test for test in tests if test.p_value <= statistics.ALPHA), None)
            if failed:
                p_value = failed.p_value
                is_since_accepted = failed is not tests[0]
                drop = Drop(failed.pairing, failed.change, is_since_accepted, len(self._family.tests))
                problems.append(scores.advice_to_accept(Kind.ACCEPT_THE_DROP))
            else:
                p_value = min(test.p_value for test in tests)
                if not settlement:  # The means of a run that stopped early are biased, so they get no remark.
                    unproved_drop = self._unproved_drop(tests)

        return CheckResult(
            rule=self.rule,
            typed_name=self._typed_name,
            scores=scores,
            value=p_value,
            is_met=not obstacles and not drop,
            problems=problems,
            settlement=settlement,
            variant=scores.slice.variant,
            change=change,
            caution=caution,
            drop=drop,
            unproved_drop=unproved_drop,
        )

    def conditions(self, order: SampleOrder) -> SettlingConditions:
        """Return what settles this check early.

        It is met once the total change is shown not to be for the worse. It is missed once the total is shown to fall
        by so much that the test must find the drop, however that is spread over the cases.
        """
        scores, evidence = self.scores, self.scores.evidence
        if self.question:
            return SettlingConditions(otherwise="fails anyway")
        bounds = range_of(scores)
        if not bounds:
            return SettlingConditions(otherwise="needs every case")
        tests = self._family.planned_tests
        if not order.will_have_enough_pairs(scores) or _why_it_cannot_fail(self.name, scores, tests):
            return SettlingConditions(otherwise="open")

        low, high = bounds
        width = high - low
        has_not_fallen = []
        for pairs in map(scores.paired_with, evidence.pairings):
            gains = dict(zip(pairs.ids, pairs.gains(self.rule.lower_is_better), strict=True))
            has_not_fallen.append(order.claim(gains, scores.slice, -width, width))

        cases = list(dict.fromkeys([*scores.sample.ids, *order.ids_of(scores.slice)]))
        group_sizes = list(Counter(evidence.scores.groups_of(cases) or cases).values())
        certain_drop = width * statistics.always_significant(group_sizes, tests)
        has_not_fallen_far = [claim._replace(known=claim.known + certain_drop) for claim in has_not_fallen]
        if scores.problems:
            return SettlingConditions(missed_by=has_not_fallen_far, otherwise="fails anyway")
        return SettlingConditions(missed_by=has_not_fallen_far, met_by=[[claim] for claim in has_not_fallen])

    def _why_it_cannot_be_tested(self) -> list[Problem]:
        if self.question:
            return [self.question]
        try:
            self.scores.enough_pairs()
        except NoValueError as error:
            return error.problems or [Problem(Kind.NOTHING_TO_COMPARE)]
        return _why_it_cannot_fail(self.name, self.scores, self._family.planned_tests)

    def _unproved_drop(self, tests: list[_RegressionTest]) -> Problem | None:
        """Return what a reader must know though the rule passed: that some cases broke, or that the mean fell far."""
        is_lower = self.rule.lower_is_better
        # Of the baseline and the accepted run, the one that comes nearest to failing the rule goes first.
        for test in sorted(tests, key=lambda test: test.p_value):
            pairs = self.scores.paired_with(test.pairing)
            if broken := pairs.broken_cases(is_lower):
                return Problem(Kind.BROKEN_CASES, self.rule.subject, tuple(broken))
            if pairs.is_worth_mentioning(is_lower):
                return Problem(
                    Kind.UNPROVED_DROP,
                    self.rule.subject,
                    means=tuple(map(float, pairs.means)),
                    number=pairs.can_trials_decide,  # whether more trials would help
                    limit=pairs.repeats_to_settle(is_lower, len(self._family.tests)) or 0,
                )
        return None


def rules_that_cannot_fail(checks: Sequence[Check]) -> list[Problem]:
    """Return a problem and its remedy if a run that is only planned has a rule that could never fail."""
    planned = [check for check in checks if isinstance(check, RegressionCheck) and _is_planned_to_pair(check.scores)]
    tests = sum(len(check.scores.evidence.pairings) for check in planned)
    reasons = (_why_it_cannot_fail(check.name, check.scores, tests) for check in planned)
    # The second problem of each is its remedy. That of the rule which needs the most trials serves the others too.
    return max(filter(None, reasons), key=lambda problems: problems[1].limit, default=[])


def _why_it_cannot_fail(rule_name: str, scores: CheckScores, tests: int) -> list[Problem]:
    """Return a problem, then its remedy, then any more advice. Return nothing if the rule can fail.

    `tests` is how many tests share the chance of a false alarm. Say that one rule has 4 cases of one trial each. Even
    if all 4 get worse, p is 1/16, which is over 0.05. With 5 cases it is 1/32, so the rule can fail.

    This counts the trials that were planned, and not those with a score. So it can speak before any test runs, and an
    error that --potato-unscored covers doesn't turn the rule red on one day and green on the next.
    """
    evidence = scores.evidence
    needed = statistics.fewest_pairs(tests)
    if any(scores.paired_with(pairing).independent >= needed for pairing in evidence.pairings):
        return []
    sizes = [_planned_size(scores, pairing) for pairing in evidence.pairings]
    if any(size.can_fail(tests) for size in sizes):
        return []

    pairing = evidence.pairings[0]
    number = len(sizes[0].counts)
    unit = "case" if number == len(_planned_pairs(scores, pairing)) else "group"
    problems = [Problem(Kind.CANNOT_FAIL, name=rule_name, number=number, unit=unit)]
    repeats = [size.repeats_to_fail(tests) for size in sizes if size.counts and size.can_trials_decide]
    if repeats:
        problems.append(Problem(Kind.ADD_TRIALS, limit=min(repeats)))
        if scores.paired_with(pairing).width is None:  # No test has run, so nobody knows yet if the key has a range.
            problems.append(Problem(Kind.TRIALS_NEED_A_RANGE, scores.key))
    else:
        problems.append(Problem(_remedy_other_than_trials(scores), scores.key, unit=unit, limit=needed))
    if evidence.variants and scores.slice.variant == evidence.table.no_variant:
        problems.append(Problem(Kind.NAME_EACH_VARIANT, scores.key, name=evidence.variants[0]))
    return problems


def _remedy_other_than_trials(scores: CheckScores) -> Kind:
    if scores.metric:
        return Kind.ADD_CASES_FOR_A_METRIC
    if not scores.paired_with(scores.evidence.pairings[0]).are_trials_independent:
        return Kind.ADD_CASES_FOR_SHARED_ANSWERS
    return Kind.ADD_A_RANGE


def _is_planned_to_pair(scores: CheckScores) -> bool:
    """Tell whether the baseline has half of the cases that are yet to run. If not, the run will say that instead."""
    paired = len(_planned_pairs(scores, scores.evidence.pairings[0]))
    return paired > 0 and 2 * paired >= len(set(scores.missing.not_run))


def _planned_size(scores: CheckScores, pairing: Pairing) -> ComparisonSize:
    """Return how many trials each case or group has in the baseline, and is planned to have in the run."""
    planned = _planned_pairs(scores, pairing)
    pairs = scores.paired_with(pairing)
    old_trials = pairing.scores.sample(scores.key).trials
    new_trials = Counter(scores.evidence.table.ids)
    # A case with no trial on one side, such as one that counts as 0 there, has one.
    counts = [TrialCounts(len(old_trials.get(case, [0.0])), new_trials[owner] or 1) for case, owner in planned.items()]
    # Until there is a score, nobody knows whether the key has a range.
    may_have_a_range = not scores.sample.rows and not scores.metric
    can_trials_decide = pairs.can_trials_decide or (may_have_a_range and pairs.are_trials_independent)
    groups = scores.evidence.scores.groups_of(list(planned))
    return ComparisonSize(counts_by_group(counts, groups), can_trials_decide)


def _planned_pairs(scores: CheckScores, pairing: Pairing) -> dict[str, str]:
    """Return the baseline's cases that the run was to score, each with the id that its trials have in the run.

    That is its own id. But the subcases of a test that hasn't run have only that test's.
    """
    planned = {case: case for case in scores.paired_with(pairing).ids}
    unscored = {*scores.missing.cases, *scores.missing.loops, *scores.missing.not_run}
    if unscored:
        for case in pairing.scored_ids(scores.key):
            if owner := owner_of(case, unscored):
                planned.setdefault(case, owner)
    return planned
