"""The share of cases that passed. One that a mark or `not_applicable` let skip counts on neither side."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from potato_xdist.config.thresholds import parse_rate
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.util import exact


@dataclass
class PassRate:
    evidence: Evidence
    minimum: str
    variant: str | None
    rows: list[int]  # that count
    misses: set[int]

    @property
    def name(self) -> str:
        return f"pass rate[{self.variant}]" if self.variant else "pass rate"

    @property
    def limit(self) -> Fraction:
        return parse_rate(self.minimum)

    @property
    def value(self) -> Fraction | None:
        if self.rows and self.evidence.scores.is_repeated:
            return exact.mean([*self.by_case.values()])
        return 1 - Fraction(len(self.misses), len(self.rows)) if self.rows else None

    @property
    def by_case(self) -> dict[str, Fraction]:
        ids, trials = self.evidence.scores.table.ids, defaultdict(list)
        for row in self.rows:
            trials[ids[row]].append(row not in self.misses)
        return {case: Fraction(sum(passes), len(passes)) for case, passes in trials.items()}

    @cached_property
    def loops(self) -> list[str]:
        """The tests that left an unknown number of subcases undone."""
        rows = () if self.evidence.unscored == "ignore" else self.evidence.finder.unfinished_loops()
        return [self.evidence.scores.table.ids[row] for row in rows if row in self.misses]

    @property
    def skips(self) -> int:
        return sum(self.evidence.scores.table.outcomes[row] in ("skipped", "xfailed") for row in self.misses)


def pass_rates(minimum: str, evidence: Evidence) -> Iterator[PassRate]:
    """One for each variant, and one for the tests without the parameter."""
    table = evidence.scores.table
    skips = (row for row in table.stopped if table.outcomes[row] in ("skipped", "xfailed"))
    misses = table.stopped.keys() - {
        row for row in skips if evidence.unscored == "ignore" or row in table.not_applicable
    }
    misses -= evidence.losses.covered_rows
    # Or the many good turns of a conversation would outvote its failure.
    failed_tests = {table.tests[row] for row in misses if row not in table.parents}
    misses.update(row for row in table.parents if table.tests[row] in failed_tests and table.outcomes[row] == "passed")
    counting: dict[str | None, list[int]] = defaultdict(list)
    for row, outcome in enumerate(table.outcomes):
        if outcome == "passed" or row in misses:
            counting[table.variant_of(row)].append(row)
        elif outcome == "not run":
            counting.setdefault(table.variant_of(row), [])
    variants = [*filter(counting.__contains__, (*evidence.variants, table.no_variant))]
    for variant in variants or [None]:
        yield PassRate(evidence, minimum, variant, counting[variant], misses.intersection(counting[variant]))
