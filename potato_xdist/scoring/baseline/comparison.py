"""Pairs a run's cases with its baseline's, by their ids and by nothing else."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import BaselineResult, Result
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline.accounting import Standard
from potato_xdist.scoring.baseline.identity import InputChanges, compare_inputs, side_by_side
from potato_xdist.scoring.baseline.pairs import Pairs, pair
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.scores.missing import MissingScores
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.util.text import counted, listing


class Remedy(NamedTuple):
    """How to make the run being judged the baseline."""

    for_all: str = ""
    for_new_cases: str = ""  # which leaves the scores of the others as they are


class Baseline(NamedTuple):
    name: str
    run: RunData
    remedy: Remedy = Remedy()
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up
    gate: Gate | None = None  # that it was judged by
    standard: Standard | None = None
    picked_the_cases: bool = False  # by its scores, so that the others aren't gone, and no test is fair


class Pairing:
    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)
        self._run = run
        self.shares_cases = not set(self.scores.table.ids).isdisjoint(run.table.ids)
        self._pairs: dict[tuple[Sample, bool, Metric | None], Pairs] = {}

    def scored_ids(self, key: str) -> list[str]:
        return self.scores.sample(key).ids

    def pairs(self, sample: Sample, tag: str | None = None, zeros: bool = False, metric: Metric | None = None) -> Pairs:
        """With `zeros`, the baseline's missing scores count as 0 too, or errors could only ever look like drops."""
        if (sample, zeros, metric) not in self._pairs:
            old = self.scores.sample(key := sample.key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(key).cases)
            pairs = self._pairs[sample, zeros, metric] = pair(old, old.ids, sample, sample.ids, metric)
            if pairs.gone:
                self._count_lost_cases(pairs, old, sample, tag)
        return self._pairs[sample, zeros, metric]

    def _count_lost_cases(self, pairs: Pairs, old: Sample, new: Sample, tag: str | None) -> None:
        """A slice goes by this run's tags. Nothing tells those of a case that is gone, so it counts in each."""
        table, lost = self._run.table, set(old.ids).difference(new.ids)
        left_out = self.baseline.standard.left_out if self.baseline.standard else ()
        pairs.gone = len(lost.difference(table.ids, left_out))
        wanted = table.slice(tag)
        rows = (row for row, case in enumerate(table.ids) if case in lost and table.outcomes[row] != "not run")
        in_slice = (
            row for row in rows if wanted.has_tag(table.tags[row]) and wanted.has_variant(table.variant_of(row))
        )
        pairs.unscored = len({table.ids[row] for row in in_slice})

    @cached_property
    def inputs(self) -> InputChanges:
        return compare_inputs(self._run, self.baseline.run)

    @property
    def notes(self) -> list[str]:
        notes, name = list(self.baseline.notes), self.baseline.name
        if changed := self.inputs.changed:
            notes.append(f"the inputs of {counted(len(changed), 'paired case')} have changed: {listing(changed, 3)}")
        if self.inputs.unknown:
            notes.append(
                f"{name} has no digests for {counted(self.inputs.unknown, 'case')}, so it can't show that an id now "
                "stands for other inputs. A newer baseline will."
            )
        if self.baseline.standard and (left_out := self.baseline.standard.left_out):
            notes.append(f"your selection leaves out {counted(len(left_out), 'case')} of {self.baseline.standard.name}")
        return notes

    def annotate(self, results: Iterator[Result]) -> Iterator[Result]:
        """Add the baseline's scores and outputs to each result whose scores changed."""
        for result, old in side_by_side(results, self.baseline.run):
            result.baseline = BaselineResult(old.scores, old.outputs) if old and old.scores != result.scores else None
            yield result

    def results_for(self, cases: Collection[str]) -> dict[str, Result]:
        """The baseline's results for these cases."""
        return {each.id: each for each in self.baseline.run.results(cases)} if cases else {}


def no_shared_cases(baseline: str) -> str:
    return (
        f"the baseline {baseline} shares no cases with this run. Cases pair by id: check that it is a run "
        "of this suite, from the same rootdir (an ini file fixes that). A row of @cases without an id column "
        "gets a new id whenever it changes. To run without a baseline, add --potato-baseline=none."
    )
