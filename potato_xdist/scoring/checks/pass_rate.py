"""This module judges which tests passed, by the pass rate or by a rule on the key `passed`.

A failed test makes a run red, unless such a check takes it over. This module also says which failures those are.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Direction, Threshold, needs_a_baseline, pass_rate_threshold
from potato_xdist.model.results import FAULTY, NOT_RUN
from potato_xdist.model.table import Slice
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.check_scores import CaseCount, CountsByVariant, unfinished_loops
from potato_xdist.scoring.checks.early_stop import SampleOrder, Settlement, SettlingConditions
from potato_xdist.scoring.directions import wants_high_scores
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores.passed import SKIPS, rows_not_passing
from potato_xdist.util import exact


class PassRateCheck:
    """A `PassRateCheck` is --potato-min-pass-rate, applied to a run or to one variant."""

    def __init__(
        self, minimum: str, variant: str | None, rows: list[int], misses: set[int], evidence: Evidence
    ) -> None:
        """Take the `rows` that count, and the `misses`, which are those of them that didn't pass."""
        self._threshold = pass_rate_threshold(minimum, variant)
        self.name = self._threshold.name
        self.slice = Slice(variant=variant)
        self.count = CaseCount.of_outcomes(variant, rows, evidence)
        self._rows = rows
        self._misses = misses
        self._evidence = evidence

    def result(self, settlement: Settlement | None = None) -> CheckResult:
        value = self._value()
        is_met = value is not None and self._threshold.admits(value)
        problems = [unfinished_loops(self._unfinished_loops)] if self._unfinished_loops else []
        outcomes = self._evidence.table.outcomes
        skips = sum(outcomes[row] in SKIPS for row in self._misses)
        if skips and not is_met:
            problems.append(Problem(Kind.RUNTIME_SKIPS, number=skips))
        return CheckResult(
            rule=self._threshold,
            typed_name=self.name,
            scores=None,
            value=value,
            is_met=is_met,
            problems=problems,
            settlement=settlement,
            variant=self.slice.variant,
        )

    def conditions(self, order: SampleOrder) -> SettlingConditions:
        limit = float(self._threshold.limit)
        margins = {case: float(share) - limit for case, share in self._share_by_case().items()}
        claim = order.claim(margins, self.slice, -limit, 1 - limit)
        if self._unfinished_loops:
            return SettlingConditions(missed_by=[claim], otherwise="fails anyway")
        return SettlingConditions(missed_by=[claim], met_by=[[claim]])

    def _value(self) -> Fraction | None:
        """Return the share of cases that passed. A case that passed 3 of its 4 trials counts as 0.75."""
        if not self._rows:
            return None
        if self._evidence.scores.is_repeated:
            return exact.mean(list(self._share_by_case().values()))
        return 1 - Fraction(len(self._misses), len(self._rows))

    def _share_by_case(self) -> dict[str, Fraction]:
        ids = self._evidence.table.ids
        trials = defaultdict(list)
        for row in self._rows:
            trials[ids[row]].append(row not in self._misses)
        return {case: Fraction(sum(passes), len(passes)) for case, passes in trials.items()}

    @cached_property
    def _unfinished_loops(self) -> list[str]:
        """Return the tests that left an unknown number of subcases undone, so that the rate is unknown too."""
        evidence = self._evidence
        if evidence.gate.unscored == "ignore":
            return []
        return [evidence.table.ids[row] for row in evidence.finder.unfinished_loops() if row in self._misses]


def pass_rate_checks(minimum: str, evidence: Evidence) -> list[PassRateCheck]:
    """Return a check for each variant and one for the tests without the parameter, or else one for the whole run."""
    table = evidence.table
    misses = rows_not_passing(table, evidence.gate, evidence.losses.covered_rows)
    rows_of: dict[str | None, list[int]] = defaultdict(list)
    for row, outcome in enumerate(table.outcomes):
        if outcome == "passed" or row in misses:
            rows_of[table.variant_of(row)].append(row)
        elif outcome == NOT_RUN:  # A variant that is yet to run needs its check too.
            rows_of.setdefault(table.variant_of(row), [])
    variants = [variant for variant in (*evidence.variants, table.no_variant) if variant in rows_of]
    if evidence.variants:
        counts = CountsByVariant(lambda variant: CaseCount.of_outcomes(variant, rows_of[variant], evidence), evidence)
        variants += counts.variants_to_fail
    return [
        PassRateCheck(minimum, variant, rows_of[variant], misses.intersection(rows_of[variant]), evidence)
        for variant in variants or [None]
    ]


def judges_failures(rule: Threshold | Direction, key: str, evidence: Evidence) -> bool:
    """Tell whether a rule takes over failed tests. It must be a lower bound or a no-regression rule on the outcomes."""
    return wants_high_scores(rule) and key == PASSED and evidence.run.facts.derives_passed


def judged_cases(checks: Sequence[CheckResult]) -> set[str]:
    """Return the cases that may fail without making the run red, since one of these checks on `passed` judges them."""
    cases: set[str] = set()
    for check in checks:
        scores = check.scores
        if not scores or check.value is None or not judges_failures(check.rule, scores.key, scores.evidence):
            continue
        judged = scores.sample.ids
        pairing = scores.evidence.pairing
        if pairing and needs_a_baseline(check.rule):  # A comparison judges only the cases that its baseline has too.
            judged = scores.paired_with(pairing).ids
        cases |= _excused_by(check.rule, judged, scores.evidence)
    return cases


def cases_judged_later(evidence: Evidence) -> set[str]:
    """Return the cases that a check on `passed` may judge, in a part or another run whose checks are still to come."""
    cases: set[str] = set()
    for rule in evidence.gate.rules:
        selector = evidence.scores.resolve(rule.subject)
        if judges_failures(rule, selector.key, evidence):
            cases |= _excused_by(rule, evidence.scores.sample(selector.key, selector.slice).ids, evidence)
    return cases


def new_failures(failed: Sequence[str], checks: Sequence[CheckResult]) -> list[Problem]:
    """Return a problem and its remedy if some `failed` cases are new, so that a comparison can't excuse them."""
    for check in checks:
        scores = check.scores
        if not scores or not needs_a_baseline(check.rule):
            continue
        evidence = scores.evidence
        table, pairing = evidence.table, evidence.pairing
        if not pairing or not judges_failures(check.rule, scores.key, evidence):
            continue
        failed_an_assertion = {table.ids[row] for row in table.stopped if table.outcomes[row] == "failed"}
        new = failed_an_assertion.intersection(failed, scores.sample.ids).difference(pairing.scored_ids(PASSED))
        if new:
            problem = Problem(
                Kind.NEW_FAILURES,
                cases=distinct(new),
                number=len(new),
                name=check.rule.name,
                baseline=pairing.baseline.name,
            )
            return [problem, scores.advice_to_accept(Kind.ACCEPT_NEW_FAILURES)]
    return []


def why_not_excused(failed: Sequence[str], evidence: Evidence) -> list[Problem]:
    """Return a note if a bound such as `passed=0` has not excused some of these cases."""
    for rule in evidence.gate.rules:
        is_on_outcomes = judges_failures(rule, evidence.scores.resolve(rule.subject).key, evidence)
        if is_on_outcomes and _cannot_fail(rule) and _unjudged_failures(evidence).intersection(failed):
            return [Problem(Kind.NOT_EXCUSED, name=rule.name)]
    return []


def _excused_by(rule: Threshold | Direction, judged: Sequence[str], evidence: Evidence) -> set[str]:
    """Return those of the `judged` cases that this rule on `passed` excuses.

    `passed=0.8` excuses them all. But `passed=0` can't fail, so it only hands a test over to the checks on other keys.
    Beside `correct=0.9`, it excuses a test that logs `correct` and then fails an assertion. It doesn't excuse one that
    fails before it logs `correct`, or one that raises an error.
    """
    if _cannot_fail(rule):
        return set(judged) - _unjudged_failures(evidence)
    return set(judged)


def _cannot_fail(rule: Threshold | Direction) -> bool:
    """Tell whether a rule on `passed` would be met even if every test failed."""
    if isinstance(rule, Direction):
        return False
    if rule.statistic == "delta":
        return rule.limit <= (-100 if rule.is_relative else -1)
    return rule.limit <= 0


def _unjudged_failures(evidence: Evidence) -> set[str]:
    """Return the cases whose failure no other gated key stands for, as they gave none or raised an error."""
    table = evidence.table
    # Every test has usage, so a budget says nothing of its result.
    other_keys = {evidence.scores.resolve(rule.subject).key for rule in evidence.gate.rules} - {PASSED, *USAGE_KEYS}
    scored_tests = {table.tests[row] for key in other_keys for row in table.rows_giving(key)}
    cases = set()
    for row in table.stopped - evidence.losses.covered_rows:
        outcome = table.outcomes[row]
        is_judged_by_a_score = outcome == "failed" and table.tests[row] in scored_tests
        if outcome in FAULTY and not is_judged_by_a_score:
            cases.add(table.ids[row])
    return cases
