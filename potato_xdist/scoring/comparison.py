"""Pairs a run's cases with its baseline's."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from potato_xdist import exact
from potato_xdist.results import Json, Source
from potato_xdist.scoring import statistics
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.scoring.summary import Change
from potato_xdist.text import counted, listing

USEFUL_DROP = 0.05  # of 0/1 scores; of others, that share of the baseline's mean


class Baseline(NamedTuple):
    name: str
    source: Source
    note: str | None = None


class Pairs:
    """The cases that have a score for one key in both runs."""

    def __init__(self, before: Sample, after: Sample, shifted: set[str]) -> None:
        old, new = before.by_id, after.by_id
        self.ids = [case for case in new if case in old and case not in shifted]
        self.before: list[Any] = [old[case] for case in self.ids]
        self.after: list[Any] = [new[case] for case in self.ids]
        self.differences = [float(now) - float(then) for then, now in zip(self.before, self.after, strict=True)]
        self.new = len(new.keys() - old.keys())
        self.gone = len(old.keys() - new.keys())

    @cached_property
    def means(self) -> tuple[Fraction, Fraction]:
        return exact.mean(self.before), exact.mean(self.after)

    @property
    def delta(self) -> Fraction:
        return self.means[1] - self.means[0]

    def gains(self, lower_is_better: bool) -> list[float]:
        return [-each for each in self.differences] if lower_is_better else self.differences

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
        is_binary = exact.is_binary(self.before) and exact.is_binary(self.after)
        change["before"], change["after"] = map(float, self.means)
        change["change"] = float(self.delta)
        change["p_value"] = statistics.drop_p_value(gains)
        change["interval"] = (
            statistics.paired_proportion_interval(self.differences.count(1), self.differences.count(-1), n)
            if is_binary
            else statistics.t_interval(self.differences, float(self.delta))
        )
        smallest = statistics.detectable_drop(gains, is_binary)
        if smallest > USEFUL_DROP * (1 if is_binary else abs(self.means[0])):
            missed = (
                "no change can be significant" if math.isinf(smallest) else f"one under {smallest:.2g} may go unseen"
            )
            change["caution"] = (
                f"{key}: the suite is too small to detect a modest drop: with {counted(n, 'pair')}, {missed}"
            )
        return change


class Pairing:
    def __init__(self, run: Source, baseline: Baseline) -> None:
        self.baseline = baseline
        self.scores = Scores(baseline.source.table)
        old = baseline.source.input_digests
        new = run.input_digests if old else {}
        self.shifted = {case for case, inputs in new.items() if old.get(case, inputs) != inputs}
        self.shares_cases = not set(self.scores.table.ids).difference(self.shifted).isdisjoint(run.table.ids)
        self._pairs: dict[Sample, Pairs] = {}

    def pairs(self, key: str, tag: str | None, sample: Sample) -> Pairs:
        if sample not in self._pairs:
            pairs = self._pairs[sample] = Pairs(self.scores.sample(key), sample, self.shifted)
            if tag is not None:  # a slice pairs by this run's tags, as an older run may have had none
                pairs.gone = len(self.scores.sample(key, tag).by_id.keys() - sample.by_id.keys())
        return self._pairs[sample]

    @property
    def notes(self) -> list[str]:
        notes = [self.baseline.note] if self.baseline.note else []
        if self.shifted:
            notes.append(
                f"{counted(len(self.shifted), 'case')} not paired, as the id is the same but the inputs differ: "
                f"{listing(sorted(self.shifted), 5)}. Give cases ids that don't depend on their position."
            )
        return notes

    def annotate(self, results: Iterator[Json]) -> Iterator[Json]:
        """Add the baseline's scores and outputs to each result whose scores changed. Both streams are sorted by id."""
        earlier = self.baseline.source.results()
        old = next(earlier, None)
        for result in results:
            case = result["example_id"]
            result.pop("baseline", None)
            while old and old["example_id"] < case:
                old = next(earlier, None)
            if old and old["example_id"] == case and case not in self.shifted and old["scores"] != result["scores"]:
                result["baseline"] = {"scores": old["scores"], "outputs": old["outputs"]}
            yield result


def no_shared_cases(baseline: str) -> str:
    return (
        f"the baseline {baseline} shares no cases with this run. Cases pair by id and inputs: check that it is a run "
        "of this suite, from the same rootdir (an ini file fixes that), or choose another baseline."
    )
