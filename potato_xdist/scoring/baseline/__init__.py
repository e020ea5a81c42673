"""A run beside its baseline: which cases pair, which are gone, and how their scores differ.

Finds the cases that a baseline scored, and that a run fails to account for.

docs/reference/baselines.md states the rule.

Whether each id still stands for the case that it did in the baseline, by digests of its inputs and parameters.

Pairs a run's cases with its baseline's, by their ids and by nothing else.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import tee
from typing import NamedTuple

import orjson

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import (
    NOT_RUN,
    NULL,
    BaselineResult,
    Result,
    function_of,
    is_named_like_a_measure,
    owner_of,
    short_digest,
)
from potato_xdist.model.summary import BeforeRecord
from potato_xdist.model.table import ALL_CASES, Column, RunData, Slice, Table
from potato_xdist.scoring.baseline.pairs import Pairs, pair
from potato_xdist.scoring.baseline.sensitivity import are_trials_independent
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.problems import Kind, Problem, distinct, reported
from potato_xdist.scoring.scores.missing import MissingScores
from potato_xdist.scoring.scores.samples import Sample, Scores


class RequiredCases(NamedTuple):
    """A baseline that was accepted or named, so that none of its cases may just go."""

    name: str
    table: Table
    left_out: Collection[str]  # its cases that the user chose not to run


def unaccounted(table: Table, standard: RequiredCases, key: str) -> Iterator[Problem]:
    """A case that is here without a score, or a subcase whose test is here, is a matter for the missing scores."""
    here = table.all_ids()
    skips = (row for row in range(len(table.ids)) if table.is_excused_by_mark(row))
    marked = {table.ids[row] for row in skips if key not in table.not_applicable.get(row, ())}
    if marked:
        marked.difference_update(_scored(table, key))
    gone, skipped = set(), set()
    for case in _scored(standard.table, key):
        owner = owner_of(case, here)
        if owner in marked:
            skipped.add(case)
        elif not owner and case not in standard.left_out:
            gone.add(case)
    if gone:
        yield Problem(Kind.GONE_CASES, cases=distinct(gone), baseline=standard.name)
        if rename := _likely_rename(gone, here - standard.table.all_ids()):
            yield Problem(Kind.LIKELY_RENAME, names=rename)
    if skipped:
        yield Problem(Kind.SKIPPED_BY_MARK, cases=distinct(skipped), baseline=standard.name)


def _scored(table: Table, key: str) -> Iterable[str]:
    return map(table.ids.__getitem__, table.scores.get(key, Column.empty()).rows)


def _likely_rename(gone: set[str], new: set[str]) -> tuple[str, str] | None:
    """Only a suggestion: the largest gone function whose cases one new function, and no other, has too."""
    old_functions, new_functions = _by_function(gone), _by_function(new)
    for function in sorted(old_functions, key=lambda each: (-len(old_functions[each]), each))[:10]:
        alike = [other for other, parameters in new_functions.items() if parameters >= old_functions[function]]
        if len(alike) == 1:
            return function, alike[0]
    return None


def _by_function(cases: set[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for case in cases:
        function, _, parameters = case.partition("[")
        found[function].add(parameters)
    return found


class Digests(NamedTuple):
    inputs: str | None
    parameters: str | None


class InputChanges(NamedTuple):
    changed: list[str]  # ids
    moved: dict[str, str]  # by id, the other id that had its inputs in the baseline
    unknown: int  # cases of which the baseline has no digest


class _Content(NamedTuple):
    """What a case is about. It is compared only within one function and variant."""

    function: str
    variant: str | None
    kind: str
    digest: str


def digests_of(result: Result) -> Digests:
    """Of its first trial, as a case shows its worst one, and trials may differ in their inputs."""
    trial = result.each_trial[0]
    if trial.inputs == NULL:
        return Digests(trial.inputs_digest, trial.parameters_digest)
    in_order = orjson.dumps(orjson.loads(bytes(trial.inputs)), option=orjson.OPT_SORT_KEYS)
    return Digests(short_digest(in_order), trial.parameters_digest)


def compare_inputs(run: RunData, baseline: RunData) -> InputChanges:
    """Find the cases whose inputs or parameters differ from the baseline's, and those that another id used to have."""
    changed, unknown = [], 0
    left: dict[_Content, str] = {}
    arrived: dict[_Content, str] = {}
    cases = _unfamiliar_cases(run.table, baseline.table)
    for new, old in side_by_side(run.results(cases), baseline.results(cases)) if cases else ():
        now, then = digests_of(new), digests_of(old) if old else Digests(None, None)
        unknown += bool(old and any(now) and not any(then))
        differs = {kind: was != digest for kind, was, digest in _in_both(then, now)}
        if differs.get("inputs", differs.get("parameters")):
            changed.append(new.id)
        left |= {each: new.id for each in _contents(new, then) if differs.get(each.kind)}
        arrived |= {each: new.id for each in _contents(new, now) if not old or differs.get(each.kind)}
    suspects = left.keys() & arrived.keys()
    # Inputs that some id has kept are merely common, and have not moved.
    for new, old in side_by_side(run.results(), baseline.results()) if suspects else ():
        if old:
            suspects -= set(_contents(new, digests_of(new))).intersection(_contents(new, digests_of(old)))
    return InputChanges(changed, {arrived[each]: left[each] for each in sorted(suspects, key=repr)}, unknown)


def side_by_side(results: Iterator[Result], earlier: Iterator[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Each result, with the earlier one of the same id. Both come sorted by id."""
    old = next(earlier, None)
    for new in results:
        while old and old.id < new.id:
            old = next(earlier, None)
        yield new, old if old and old.id == new.id else None


def _unfamiliar_cases(table: Table, baseline: Table) -> set[str]:
    """Leave out the cases whose first trial is, byte for byte, as in the baseline. Those need not be read at all."""
    known = set(baseline.fingerprints)
    cases = {case for case, fingerprint in zip(table.ids, table.fingerprints, strict=True) if fingerprint not in known}
    if cases:  # some may only have more trials than they had
        rows = zip(table.ids, table.trials, table.fingerprints, strict=True)
        cases.difference_update(case for case, trial, fingerprint in rows if trial == 0 and fingerprint in known)
    return cases


def _in_both(then: Digests, now: Digests) -> Iterator[tuple[str, str, str]]:
    return ((kind, was, digest) for kind, was, digest in zip(Digests._fields, then, now, strict=True) if was and digest)


def _contents(case: Result, digests: Digests) -> Iterator[_Content]:
    for kind, digest in zip(Digests._fields, digests, strict=True):
        if digest:
            yield _Content(function_of(case.test), case.variant, kind, digest)


class Baseline(NamedTuple):
    name: str
    run: RunData
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up
    gate: Gate | None = None  # that it was judged by
    standard: RequiredCases | None = None
    picked_the_cases: bool = False  # by its scores, so that the others aren't gone, and no test is fair


class Pairing:
    """A run and its baseline."""

    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)
        # Where the earlier outputs and steps are. No verdict depends on it.
        self.before = baseline.run
        self.before_record: BeforeRecord | None = None
        self._run = run
        self.shares_cases = _share_ids(run.table, self.scores.table)
        self._pairs: dict[tuple[Sample, bool, Metric | None], Pairs] = {}
        self._lost: dict[str, list[Problem]] = {}

    def scored_ids(self, key: str) -> list[str]:
        return self.scores.sample(key).ids

    def pairs(
        self, sample: Sample, cases: Slice = ALL_CASES, zeros: bool = False, metric: Metric | None = None
    ) -> Pairs:
        """With `zeros`, the baseline's missing scores count as 0 too, or errors could only ever look like drops."""
        if (sample, zeros, metric) not in self._pairs:
            old = self.scores.sample(sample.key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(sample.key).cases)
            pairs = self._pairs[sample, zeros, metric] = pair(old, old.ids, sample, sample.ids, metric)
            pairs.are_trials_independent = are_trials_independent(self._run, self.baseline.run)
            if pairs.gone:
                self._count_lost_cases(pairs, old, sample, cases)
        return self._pairs[sample, zeros, metric]

    def _count_lost_cases(self, pairs: Pairs, old: Sample, new: Sample, cases: Slice) -> None:
        """A slice goes by this run's tags. Nothing tells those of a case that is gone, so it counts in each."""
        table, lost = self._run.table, set(old.ids).difference(new.ids)
        left_out = self.baseline.standard.left_out if self.baseline.standard else ()
        pairs.gone = len(lost.difference(table.ids, left_out))
        rows = (row for row, case in enumerate(table.ids) if case in lost and table.outcomes[row] != NOT_RUN)
        pairs.unscored = len({table.ids[row] for row in rows if table.is_in(row, cases)})

    def lost_cases(self, key: str) -> list[Problem]:
        """The cases that an accepted or named baseline scored, and that this run fails to account for."""
        if key not in self._lost:
            standard = self.baseline.standard
            self._lost[key] = list(unaccounted(self._run.table, standard, key)) if standard else []
        return self._lost[key]

    @cached_property
    def inputs(self) -> InputChanges:
        return compare_inputs(self._run, self.baseline.run)

    @property
    def notes(self) -> list[Problem]:
        notes, standard = reported(self.baseline.notes), self.baseline.standard
        if self.baseline.picked_the_cases:
            notes.append(Problem(Kind.PICKED_BY_SCORE))
        if changed := self.inputs.changed:
            notes.append(Problem(Kind.CHANGED_INPUTS, cases=tuple(changed), number=len(changed)))
        if self.inputs.unknown:
            notes.append(Problem(Kind.NO_DIGESTS, baseline=self.baseline.name, number=self.inputs.unknown))
        if standard and standard.left_out:
            notes.append(Problem(Kind.DESELECTED, baseline=standard.name, number=len(standard.left_out)))
        return notes

    def annotate(self, results: Iterator[Result]) -> Iterator[Result]:
        """Add the baseline's scores and outputs to each result whose scores changed. A new case had none."""
        for result, old, shown in self._with_earlier_results(results):
            if not old:
                result.baseline = BaselineResult({}, NULL)
            elif old.scores != result.scores:
                outputs = _contrasting_trial(shown, result).outputs if shown and _is_same_case(shown, old) else NULL
                result.baseline = BaselineResult(old.scores, outputs)
            else:
                result.baseline = None
            yield result

    def _with_earlier_results(self, results: Iterator[Result]) -> Iterator[tuple[Result, Result | None, Result | None]]:
        """Yield each result with the baseline's, and with the one that has the earlier outputs."""
        if self.before is self.baseline.run:
            return ((result, old, old) for result, old in side_by_side(results, self.before.results()))
        first, second = tee(results)
        both = zip(
            side_by_side(first, self.baseline.run.results()), side_by_side(second, self.before.results()), strict=True
        )
        return ((result, old, shown) for (result, old), (_, shown) in both)

    def results_for(self, cases: Collection[str]) -> dict[str, Result]:
        """Return the earlier results of these cases, to quote."""
        if not cases:
            return {}
        old = {each.id: each for each in self.baseline.run.results(cases)}
        if self.before is self.baseline.run:
            return old
        return {each.id: each for each in self.before.results(old) if _is_same_case(each, old[each.id])}


def _is_same_case(shown: Result, old: Result) -> bool:
    """In an ancestor's run, the id may have stood for other inputs than in the baseline."""
    if shown is old:
        return True
    return all(not (a and b) or a == b for a, b in zip(digests_of(shown), digests_of(old), strict=True))


def _share_ids(table: Table, baseline: Table) -> bool:
    """Let the baseline use the run's copy of each id, and return whether the two have any in common.

    The ids are over half of a table's size: 100 MB for a million cases.
    """
    own = dict(zip(table.ids, table.ids, strict=True))
    for names in (baseline.ids, baseline.tests):
        names[:] = map(own.get, names, names)
    return not own.keys().isdisjoint(baseline.ids)


def _contrasting_trial(old: Result, new: Result) -> Result:
    """The old trial that shows the change best: for a case that regressed, a good one."""
    falls = {key: score - new.scores[key] for key, score in old.scores.items() if new.scores.get(key, score) != score}
    if not old.trials or not falls:
        return old

    def weight(key: str) -> tuple[bool, bool, float]:
        """A time or a cost always moves a little, so a score counts for more."""
        is_a_score = not is_named_like_a_measure(key)
        size = abs(falls[key]) / max(abs(old.scores[key]), abs(new.scores[key]))
        return is_a_score, is_a_score and falls[key] > 0, size

    key = max(falls, key=weight)
    scored = [trial for trial in old.trials if key in trial.scores]
    return max(scored, key=lambda trial: trial.scores[key] * falls[key], default=old)
