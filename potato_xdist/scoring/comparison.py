"""Pairs a run's cases with its baseline's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from potato_xdist.results import NULL, BaselineResult, Result, parsed, without_row_digest
from potato_xdist.scoring.confusion import Metric
from potato_xdist.scoring.missing import MissingScores
from potato_xdist.scoring.pairs import Pairs, pair
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.settings import Gate
from potato_xdist.table import RunData
from potato_xdist.text import counted, listing


class Baseline(NamedTuple):
    name: str
    run: RunData
    remedy: str = ""  # how to make the run being judged the baseline
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up
    gate: Gate | None = None  # that it was judged by
    picked_the_cases: bool = False  # by its scores, so that the others aren't gone, and no test is fair


class Pairing:
    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)
        self._run = run
        old, new = set(self.scores.table.ids), set(run.table.ids)
        self._edited = _edited_rows(old - new, new - old)
        self.shares_cases = bool(self._edited) or not old.isdisjoint(new)
        self._pairs: dict[tuple[Sample, bool, Metric | None], Pairs] = {}

    def scored_ids(self, key: str) -> list[str]:
        """The cases that the baseline scored, by their ids in this run."""
        return self._ids_here(self.scores.sample(key))

    def pairs(self, sample: Sample, tag: str | None = None, zeros: bool = False, metric: Metric | None = None) -> Pairs:
        """With `zeros`, the baseline's missing scores count as 0 too, or errors could only ever look like drops."""
        if (sample, zeros, metric) not in self._pairs:
            old = self.scores.sample(key := sample.key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(key).cases)
            pairs = self._pairs[sample, zeros, metric] = pair(old, self._ids_here(old), sample, sample.ids, metric)
            if pairs.gone:  # a slice pairs by this run's tags, as an older run may have had none
                lost = set(self._ids_here(old if tag is None else self.scores.sample(key, tag))).difference(sample.ids)
                pairs.gone = len(lost.difference(self._run.table.ids)) if lost else 0
                unscored = lost.difference(sample.scores.sample(key).ids, self._unrun) if lost else ()
                pairs.unscored = len(unscored) - pairs.gone
        return self._pairs[sample, zeros, metric]

    @cached_property
    def _unrun(self) -> set[str]:
        return self._run.table.unrun()

    def skipped_modules(self, key: str) -> list[str]:
        """Those that skipped themselves here, and have scores in the baseline."""
        table, skipped = self.scores.table, self._run.findings.skipped_modules
        if not skipped or key not in table.scores:
            return []
        files = {table.tests[row].partition("::")[0] + "/" for row in table.scores[key].rows}
        return [module for module in skipped if any(file.startswith(module + "/") for file in files)]

    @cached_property
    def changed_inputs(self) -> list[str]:
        changed, results = [*self._edited.values()], _Cursor(self._run.results())
        for old in self.baseline.run.results():
            new = old.inputs != NULL and results.find(old.id)
            # Of the first trials, as a case shows its worst one, and trials may differ in their inputs.
            was, now = old.each_trial[0].inputs, new.each_trial[0].inputs if new else NULL
            if was != NULL and now not in (NULL, was) and parsed(now) != parsed(was):
                changed.append(old.id)
        return sorted(changed)

    @property
    def notes(self) -> list[str]:
        notes = list(self.baseline.notes)
        if changed := self.changed_inputs:
            notes.append(f"the inputs of {counted(len(changed), 'paired case')} have changed: {listing(changed, 3)}")
        return notes

    def annotate(self, results: Iterator[Result]) -> Iterator[Result]:
        """Add the baseline's scores and outputs to each result whose scores changed."""
        earlier = _Cursor(self.baseline.run.results())
        edited = self.results_for(self._edited.values())
        for result in results:
            old = edited.get(result.id) or earlier.find(result.id)
            result.baseline = BaselineResult(old.scores, old.outputs) if old and old.scores != result.scores else None
            yield result

    def results_for(self, cases: Iterable[str]) -> dict[str, Result]:
        """The baseline's results for these cases of the run."""
        old_ids = {new: old for old, new in self._edited.items()}
        wanted = {old_ids.get(case, case): case for case in cases}
        return {wanted[each.id]: each for each in self.baseline.run.results(wanted)} if wanted else {}

    def _ids_here(self, sample: Sample) -> list[str]:
        return [self._edited.get(case, case) for case in sample.ids] if self._edited else sample.ids


class _Cursor:
    """Looks up rising ids in results that are sorted by id."""

    def __init__(self, results: Iterator[Result]) -> None:
        self._results = results
        self._current: Result | None = None

    def find(self, case: str) -> Result | None:
        if not self._current or self._current.id < case:
            self._current = next((each for each in self._results if each.id >= case), None)
        return self._current if self._current and self._current.id == case else None


def _edited_rows(gone: set[str], new: set[str]) -> dict[str, str]:
    """New ids by old. Editing a dataset's row changes the digest in its id, which must not hide a drop."""
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, cases in enumerate((gone, new) if gone and new else ()):
        for case in sorted(cases):
            groups[without_row_digest(case)][side].append(case)
    return {
        old: now
        for olds, nows in groups.values()
        if len(olds) == len(nows)
        for old, now in zip(olds, nows, strict=True)
    }


def no_shared_cases(baseline: str) -> str:
    return (
        f"the baseline {baseline} shares no cases with this run. Cases pair by id: check that it is a run "
        "of this suite, from the same rootdir (an ini file fixes that)."
    )
