"""Pairs a run's cases with its baseline's."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from operator import neg, sub
from typing import Any, NamedTuple

from potato_xdist import exact
from potato_xdist.results import NULL, BaselineResult, Result, parsed, without_row_digest
from potato_xdist.scoring import statistics
from potato_xdist.scoring.missing import MissingScores
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.scoring.summary import Change
from potato_xdist.table import RunData
from potato_xdist.text import counted, listing

USEFUL_DROP = 0.05  # of 0/1 scores; of others, that share of the baseline's mean


class Baseline(NamedTuple):
    name: str
    run: RunData
    remedy: str = ""  # how to make the run being judged the baseline
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up


class Pairs:
    """The cases that have a score for one key in both runs."""

    def __init__(self, old: dict[str, Any], new: Sample) -> None:
        ids = new.ids
        self.ids = [case for case in ids if case in old]
        self.before: Any = _packed([*map(old.__getitem__, self.ids)])
        self.after: Any = new.values
        if len(self.ids) < len(ids):
            self.after = _packed([value for case, value in zip(ids, new.values, strict=True) if case in old])
        self.differences = array("d", map(sub, map(float, self.after), map(float, self.before)))
        self.new = len(ids) - len(self.ids)
        self.gone = len(old) - len(self.ids)

    @cached_property
    def means(self) -> tuple[Fraction, Fraction]:
        return exact.mean(self.before), exact.mean(self.after)

    @property
    def delta(self) -> Fraction:
        return self.means[1] - self.means[0]

    def gains(self, lower_is_better: bool) -> Sequence[float]:
        return array("d", map(neg, self.differences)) if lower_is_better else self.differences

    def describe(self, key: str, lower_is_better: bool) -> Change:
        gains, n = self.gains(lower_is_better), len(self.ids)
        change = Change(
            key=key,
            paired=n,
            before=None,
            after=None,
            change=None,
            interval=None,
            p_value=None,
            regressed=sum(gain < 0 for gain in gains),
            improved=sum(gain > 0 for gain in gains),
            new=self.new,
            gone=self.gone,
            caution=None,
        )
        if not n:
            return change
        change["before"], change["after"] = map(float, self.means)
        change["change"] = float(self.delta)
        change["p_value"] = statistics.drop_p_value(gains)
        ceiling = statistics.ceiling_of(self.before, self.after)
        change["interval"] = statistics.change_interval(self.differences, float(self.delta), ceiling)
        is_binary = exact.is_binary(self.before) and exact.is_binary(self.after)
        smallest = statistics.detectable_drop(gains, is_binary)
        if math.inf > smallest > USEFUL_DROP * (1 if is_binary else abs(self.means[0])):
            change["caution"] = f"{key}: with {counted(n, 'pair')}, a drop of under {smallest:.2g} is lost in the noise"
        return change


class Pairing:
    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)
        self._run = run
        old, new = set(self.scores.table.ids), set(run.table.ids)
        self._edited = _edited_rows(old - new, new - old)
        self.shares_cases = bool(self._edited) or not old.isdisjoint(new)
        self._pairs: dict[tuple[Sample, bool], Pairs] = {}

    def scored_ids(self, key: str) -> list[str]:
        """The cases that the baseline scored, by their ids in this run."""
        return self._ids_here(self.scores.sample(key))

    def pairs(self, key: str, tag: str | None, sample: Sample, zeros: bool = False) -> Pairs:
        """With `zeros`, the baseline's missing scores count as 0 too, or errors could only ever look like drops."""
        if (sample, zeros) not in self._pairs:
            old = self.scores.sample(key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(key).cases)
            pairs = self._pairs[sample, zeros] = Pairs(dict(zip(self._ids_here(old), old.values, strict=True)), sample)
            if tag is not None:  # a slice pairs by this run's tags, as an older run may have had none
                pairs.gone = len(set(self._ids_here(self.scores.sample(key, tag))).difference(sample.ids))
        return self._pairs[sample, zeros]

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
            if new and new.inputs not in (NULL, old.inputs) and parsed(new.inputs) != parsed(old.inputs):
                changed.append(new.id)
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


def _packed(values: list[Any]) -> exact.Values:
    """Floats take a quarter of the room in an array. The means of trials stay fractions."""
    return array("d", values) if values and type(values[0]) is float else values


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
