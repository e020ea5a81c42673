"""Counts the cases that a check should rest on: those that it has, and those that marks skipped."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from potato_xdist.config.thresholds import PASSED
from potato_xdist.model.summary import Scored
from potato_xdist.model.table import Slice
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.subjects import Named


@dataclass
class Headcount:
    """The cases of one check. Its lists hold a case's id once for each such trial."""

    scored: Collection[str]  # the cases that it is judged on, each once
    scored_trials: int
    lost: Sequence[str]  # raised an error or gave no score, whether or not --potato-unscored covers that
    absent: Sequence[str]  # a mark excused them, they didn't run, or they are loops with no one score
    not_applicable: Sequence[str]
    evidence: Evidence

    @classmethod
    def of_key(cls, named: Named, evidence: Evidence) -> "Headcount":
        """A zero that stands in for a missing score doesn't count as a score."""
        sample, missing = evidence.scores.sample(named.key, named.slice), evidence.missing(named.key, named.slice)
        lost, table = missing.cases, evidence.table
        if named.key == PASSED and evidence.run.findings.derives_passed:
            # Here the only trials without a score are those that a percentage has left out.
            covered = {row for row in evidence.losses.covered_rows if row is not None and table.is_in(row, named.slice)}
            lost = [table.ids[row] for row in covered.difference(sample.rows)] if covered else []
        absent = [*missing.by_mark, *missing.not_run, *missing.loops, *missing.ambiguous]
        return cls(sample.ids, len(sample.rows), lost, absent, missing.not_applicable, evidence)

    @classmethod
    def of_outcomes(cls, variant: str | None, rows: Collection[int], evidence: Evidence) -> "Headcount":
        """For a pass rate that counts these rows."""
        table, counted, cases = evidence.table, set(rows), Slice(variant=variant)
        lost, absent, not_applicable = [], [], []
        for row, case in enumerate(table.ids):
            if row in counted or not table.is_in(row, cases):
                continue
            if row not in table.stopped:
                absent.append(case)
            elif row in table.not_applicable:
                not_applicable.append(case)
            else:
                lost.append(case)
        return cls({table.ids[row] for row in rows}, len(rows), lost, absent, not_applicable, evidence)

    @property
    def shown(self) -> Scored:
        """In cases, unless those would hide a lost trial."""
        if self.lost and self.evidence.scores.is_repeated:
            return Scored(count=self.scored_trials, of=self.scored_trials + len(self.lost), unit="trial")
        unscored = self._unscored(self.lost, self.absent, self.not_applicable)
        return Scored(count=len(self.scored), of=len(self.scored) + len(unscored), unit="case")

    @cached_property
    def cases(self) -> int:
        """How many it applies to."""
        return len(self.scored) + len(self._unscored(self.lost, self.absent))

    @cached_property
    def skipped(self) -> set[str]:
        """The cases that marks skipped. One that a mark expects to fail has run, so it is not among them."""
        table, absent = self.evidence.table, self._unscored(self.absent)
        rows = (row for row, outcome in enumerate(table.outcomes) if outcome == "skipped") if absent else ()
        return absent.intersection(table.ids[row] for row in rows if table.is_excused_by_mark(row))

    @property
    def is_wholly_skipped(self) -> bool:
        return 0 < len(self.skipped) == self.cases

    def _unscored(self, *lists: Sequence[str]) -> set[str]:
        cases = {case for each in lists for case in each}
        return cases.difference(self.scored) if cases else cases


def are_mostly_skipped(counts: Collection[Headcount]) -> bool:
    skipped = sum(len(count.skipped) for count in counts)
    return skipped > 0 and 2 * skipped > sum(count.cases for count in counts)


class CountsByVariant:
    """The cases of a rule that names no variant, in a run that has variants.

    A variant that is wholly skipped, as for lack of one provider's key, is left out. That doesn't hold if all of them
    are, nor for the tests without the parameter. So if `model=a` and `model=b` have 25 skipped cases each, and one
    other test passes, the rule rests on 1 of 51 cases.
    """

    def __init__(self, count_of: Callable[[str], Headcount], evidence: Evidence) -> None:
        counts = {name: count_of(name) for name in evidence.variants}
        if any(count.cases and not count.is_wholly_skipped for count in counts.values()):
            counts = {name: count for name, count in counts.items() if not count.is_wholly_skipped}
        if no_variant := evidence.table.no_variant:
            counts[no_variant] = count_of(no_variant)
        self.counts = counts

    @classmethod
    def of_key(cls, named: Named, evidence: Evidence) -> "CountsByVariant":
        return cls(lambda variant: Headcount.of_key(named.in_variant(variant), evidence), evidence)

    @property
    def to_blame(self) -> list[str]:
        """The wholly skipped variants that keep the rule from being judged. Each gets a check, which fails."""
        if not are_mostly_skipped(self.counts.values()):
            return []
        return [name for name, count in self.counts.items() if count.is_wholly_skipped]
