"""The share of cases that passed. One that a mark or `not_applicable` let skip counts on neither side.

The failed tests that a check on `passed` judges, and that therefore don't fail the run by themselves.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Direction, Threshold, needs_a_baseline, pass_rate_threshold
from potato_xdist.model.results import FAULTY, NOT_RUN
from potato_xdist.model.table import Slice
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import SampleOrder, SettlingConditions, Standing
from potato_xdist.scoring.checks.subject import CountsByVariant, Headcount, unfinished_loops
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores import passed
from potato_xdist.util import exact


class PassRateCheck:
    def __init__(
        self, minimum: str, variant: str | None, rows: list[int], misses: set[int], evidence: Evidence
    ) -> None:
        """`rows` are those that count, and `misses` those of them that didn't pass."""
        self._threshold = pass_rate_threshold(minimum, variant)
        self.name = self._threshold.name
        self.slice = Slice(variant=variant)
        self.headcount = Headcount.of_outcomes(variant, rows, evidence)
        self._rows = rows
        self._misses = misses
        self._evidence = evidence

    def result(self, standing: Standing | None = None) -> CheckResult:
        value, outcomes = self._value(), self._evidence.table.outcomes
        is_met = value is not None and self._threshold.admits(value)
        problems = [unfinished_loops(self._loops)] if self._loops else []
        skips = sum(outcomes[row] in passed.SKIPS for row in self._misses)
        if skips and not is_met:
            problems.append(Problem(Kind.RUNTIME_SKIPS, number=skips))
        return CheckResult(self._threshold, self.name, None, value, is_met, problems, standing, self.slice.variant)

    def claims(self, order: SampleOrder) -> SettlingConditions:
        limit = float(self._threshold.limit)
        margins = {case: float(share) - limit for case, share in self._by_case().items()}
        claim = order.claim(margins, self.slice, -limit, 1 - limit)
        return SettlingConditions([claim], [], "as judged") if self._loops else SettlingConditions([claim], [[claim]])

    def _value(self) -> Fraction | None:
        if not self._rows:
            return None
        if self._evidence.scores.is_repeated:
            return exact.mean(list(self._by_case().values()))
        return 1 - Fraction(len(self._misses), len(self._rows))

    def _by_case(self) -> dict[str, Fraction]:
        ids, trials = self._evidence.table.ids, defaultdict(list)
        for row in self._rows:
            trials[ids[row]].append(row not in self._misses)
        return {case: Fraction(sum(passes), len(passes)) for case, passes in trials.items()}

    @cached_property
    def _loops(self) -> list[str]:
        """The tests that left an unknown number of subcases undone."""
        evidence = self._evidence
        rows = () if evidence.gate.unscored == "ignore" else evidence.finder.unfinished_loops()
        return [evidence.table.ids[row] for row in rows if row in self._misses]


def pass_rate_checks(minimum: str, evidence: Evidence) -> list[PassRateCheck]:
    """One for each variant, and one for the tests without the parameter."""
    table, misses = evidence.table, passed.misses(evidence.table, evidence.gate, evidence.losses.covered_rows)
    counting: dict[str | None, list[int]] = defaultdict(list)
    for row, outcome in enumerate(table.outcomes):
        if outcome == "passed" or row in misses:
            counting[table.variant_of(row)].append(row)
        elif outcome == NOT_RUN:
            counting.setdefault(table.variant_of(row), [])
    variants = [variant for variant in (*evidence.variants, table.no_variant) if variant in counting]
    if evidence.variants:
        counts = CountsByVariant(lambda each: Headcount.of_outcomes(each, counting[each], evidence), evidence)
        variants += counts.to_blame
    return [
        PassRateCheck(minimum, variant, counting[variant], misses.intersection(counting[variant]), evidence)
        for variant in variants or [None]
    ]


def judges_failures(rule: Threshold | Direction, key: str, evidence: Evidence) -> bool:
    """Whether it is a lower bound or a no-regression rule on the outcomes."""
    wants_more = not rule.wants_it_low and (isinstance(rule, Direction) or rule.rises_with_scores)
    return wants_more and key == PASSED and evidence.run.findings.derives_passed


def judged_cases(checks: Sequence[CheckResult]) -> set[str]:
    """A comparison judges only the cases that its baseline has too."""
    cases: set[str] = set()
    for check in checks:
        subject = check.subject
        if subject and check.value is not None and judges_failures(check.rule, subject.key, subject.evidence):
            pairing = subject.evidence.pairing if needs_a_baseline(check.rule) else None
            judged = subject.paired_with(pairing).ids if pairing else subject.sample.ids
            cases |= _excused_by(check.rule, judged, subject.evidence)
    return cases


def new_failures(failed: Sequence[str], checks: Sequence[CheckResult]) -> list[Problem]:
    """Say which of these cases a comparison on `passed` would have excused, were they in its baseline."""
    for check in checks:
        if not (subject := check.subject) or not needs_a_baseline(check.rule):
            continue
        evidence, table = subject.evidence, subject.evidence.table
        if evidence.pairing and judges_failures(check.rule, subject.key, evidence):
            asserted = {table.ids[row] for row in table.stopped if table.outcomes[row] == "failed"}
            new = asserted.intersection(failed, subject.sample.ids).difference(evidence.pairing.scored_ids(PASSED))
            if new:
                cause = Problem(Kind.NEW_FAILURES, cases=distinct(new), number=len(new), name=check.rule.name)
                cause = cause._replace(baseline=evidence.pairing.baseline.name)
                return [cause, subject.way_out(Kind.ACCEPT_NEW_FAILURES)]
    return []


def cases_left_to_merge(evidence: Evidence) -> set[str]:
    """In one part of a run, those that such a check may judge."""
    cases: set[str] = set()
    for rule in evidence.gate.rules:
        named = evidence.scores.resolve(rule.subject)
        if judges_failures(rule, named.key, evidence):
            cases |= _excused_by(rule, evidence.scores.sample(named.key, named.slice).ids, evidence)
    return cases


def notes_on(failed: Sequence[str], evidence: Evidence) -> list[Problem]:
    """Say why a bound such as `passed=0` has not excused some of these cases."""
    for rule in evidence.gate.rules:
        is_on_outcomes = judges_failures(rule, evidence.scores.resolve(rule.subject).key, evidence)
        if is_on_outcomes and _cannot_fail(rule) and _unjudged_failures(evidence).intersection(failed):
            return [Problem(Kind.NOT_EXCUSED, name=rule.name)]
    return []


def _excused_by(rule: Threshold | Direction, judged: Sequence[str], evidence: Evidence) -> set[str]:
    """A bound that can't fail judges nothing, so it only hands a test over to the checks on other keys."""
    return set(judged) - _unjudged_failures(evidence) if _cannot_fail(rule) else set(judged)


def _cannot_fail(rule: Threshold | Direction) -> bool:
    """Whether it would be met even if every test failed."""
    if isinstance(rule, Direction):
        return False
    worst_change = -100 if rule.is_relative else -1
    return rule.limit <= (worst_change if rule.statistic == "delta" else 0)


def _unjudged_failures(evidence: Evidence) -> set[str]:
    """The cases whose failure no other gated key stands for: they gave none, or raised an error."""
    table = evidence.table
    # Every test has usage, so a budget says nothing of its result.
    keys = {evidence.scores.resolve(rule.subject).key for rule in evidence.gate.rules} - {PASSED, *USAGE_KEYS}
    giving = {table.tests[row] for key in keys for row in table.rows_giving(key)}
    uncovered = table.stopped - evidence.losses.covered_rows
    return {
        table.ids[row]
        for row in uncovered
        if table.outcomes[row] in FAULTY and not (table.outcomes[row] == "failed" and table.tests[row] in giving)
    }
