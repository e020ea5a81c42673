"""The share of cases that passed. One that a mark or `not_applicable` let skip counts on neither side."""

from collections import defaultdict
from fractions import Fraction
from functools import cached_property

from potato_xdist.config.thresholds import pass_rate_threshold
from potato_xdist.model.results import NOT_RUN
from potato_xdist.model.table import Slice
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import Claims, SampleOrder, Standing
from potato_xdist.scoring.checks.headcount import CountsByVariant, Headcount
from potato_xdist.scoring.checks.subject import unfinished_loops
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem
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

    def claims(self, order: SampleOrder) -> Claims:
        limit = float(self._threshold.limit)
        margins = {case: float(share) - limit for case, share in self._by_case().items()}
        claim = order.claim(margins, self.slice, -limit, 1 - limit)
        return Claims([claim], [], "as judged") if self._loops else Claims([claim], [[claim]])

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
