"""This package compares a run with its baseline.

This module matches their cases, by id and by nothing else. It also finds the baseline's cases that the run lacks, and
the ids that stand for other inputs than they did. `pairs` compares the scores, and `sensitivity` says how small a drop
can be found. docs/reference/baselines.md states the rules.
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

_MOST_RENAMES_TRIED = 10  # functions


class RequiredCases(NamedTuple):
    """`RequiredCases` are those of a baseline that was accepted or named. A run may not just lose any of them."""

    name: str  # of the baseline
    table: Table
    left_out: Collection[str]  # its cases that the user chose not to run


class Baseline(NamedTuple):
    """A `Baseline` is the run that another is compared with, and what is known of how it was chosen."""

    name: str
    run: RunData
    notes: Sequence[str] = ()
    accepted: "Baseline | None" = None  # an older run, which keeps small drops from adding up
    gate: Gate | None = None  # the gate that it was judged by
    required_cases: RequiredCases | None = None
    # This is true if its scores chose which cases ran. The other cases then aren't gone, and no test is fair.
    picked_the_cases: bool = False


class Digests(NamedTuple):
    """`Digests` tell what a case was given. Either is None if it isn't known."""

    inputs: str | None
    parameters: str | None


class InputChanges(NamedTuple):
    """`InputChanges` lists the ids that stand for other inputs than they did in the baseline."""

    changed: list[str]  # ids
    moved: dict[str, str]  # by id, the other id that had its inputs in the baseline
    unknown: int  # how many cases the baseline has no digest of


class _InputsIdentity(NamedTuple):
    """This tells a case by its inputs, and not by its id. It holds only within one function and variant."""

    function: str
    variant: str | None
    kind: str  # a field of `Digests`
    digest: str


class Pairing:
    """A `Pairing` holds a run and its baseline, and works out each comparison of the two just once."""

    def __init__(self, run: RunData, baseline: Baseline) -> None:
        self.baseline = baseline
        self.accepted = Pairing(run, baseline.accepted) if baseline.accepted else None
        self.scores = Scores(baseline.run.table)  # the baseline's
        # Reports quote earlier outputs and steps from `before`, and no verdict depends on it. A baseline file has
        # none, so store/before.py may put a record in its place.
        self.before = baseline.run
        self.before_record: BeforeRecord | None = None
        self.shares_cases = _share_ids(run.table, self.scores.table)
        self._run = run
        self._pairs: dict[tuple[Sample, bool, Metric | None], Pairs] = {}
        self._lost: dict[str, list[Problem]] = {}

    def scored_ids(self, key: str) -> list[str]:
        """Return the cases that have a score for the key in the baseline."""
        return self.scores.sample(key).ids

    def pairs(
        self, sample: Sample, cases: Slice = ALL_CASES, zeros: bool = False, metric: Metric | None = None
    ) -> Pairs:
        """Pair a sample of the run with the baseline's scores. `cases` is the slice that the sample was taken from.

        Set `zeros` if the sample counts missing scores as 0. The baseline's then do so too, as otherwise errors could
        only ever look like drops.
        """
        if (sample, zeros, metric) not in self._pairs:
            old = self.scores.sample(sample.key)
            if zeros:
                old = old.with_zeros(MissingScores(self.baseline.run).find(sample.key).cases)
            pairs = pair(old, old.ids, sample, sample.ids, metric)
            pairs.are_trials_independent = are_trials_independent(self._run, self.baseline.run)
            if pairs.gone:
                self._count_lost_cases(pairs, old, sample, cases)
            self._pairs[sample, zeros, metric] = pairs
        return self._pairs[sample, zeros, metric]

    def _count_lost_cases(self, pairs: Pairs, old: Sample, new: Sample, cases: Slice) -> None:
        """Count the old cases that didn't pair: those that are gone, and those that ran and got no score.

        A slice goes by this run's tags. Nothing tells the tags of a case that is gone, so it counts in every slice.
        """
        table = self._run.table
        unpaired = set(old.ids).difference(new.ids)
        left_out = self.baseline.required_cases.left_out if self.baseline.required_cases else ()
        pairs.gone = len(unpaired.difference(table.ids, left_out))
        ran = (row for row, case in enumerate(table.ids) if case in unpaired and table.outcomes[row] != NOT_RUN)
        pairs.unscored = len({table.ids[row] for row in ran if table.is_in(row, cases)})

    def lost_cases(self, key: str) -> list[Problem]:
        """Return problems for the cases that an accepted or named baseline scored, and that this run has lost."""
        if key not in self._lost:
            required = self.baseline.required_cases
            self._lost[key] = list(_unaccounted_cases(self._run.table, required, key)) if required else []
        return self._lost[key]

    @cached_property
    def inputs(self) -> InputChanges:
        return compare_inputs(self._run, self.baseline.run)

    @property
    def notes(self) -> list[Problem]:
        """Return what a reader should know about this comparison."""
        notes = reported(self.baseline.notes)
        if self.baseline.picked_the_cases:
            notes.append(Problem(Kind.PICKED_BY_SCORE))
        if changed := self.inputs.changed:
            notes.append(Problem(Kind.CHANGED_INPUTS, cases=tuple(changed), number=len(changed)))
        if self.inputs.unknown:
            notes.append(Problem(Kind.NO_DIGESTS, baseline=self.baseline.name, number=self.inputs.unknown))
        required = self.baseline.required_cases
        if required and required.left_out:
            notes.append(Problem(Kind.DESELECTED, baseline=required.name, number=len(required.left_out)))
        return notes

    def annotate(self, results: Iterator[Result]) -> Iterator[Result]:
        """Set `baseline` on each result as it passes on its way to a record or a report.

        It gets the baseline's scores and outputs if its scores changed, empty ones if it is new, and otherwise None.
        """
        for result, old, quoted in self._with_earlier_results(results):
            if not old:
                result.baseline = BaselineResult({}, NULL)
            elif old.scores == result.scores:
                result.baseline = None
            elif quoted and _is_same_case(quoted, old):
                result.baseline = BaselineResult(old.scores, _contrasting_trial(quoted, result).outputs)
            else:
                result.baseline = BaselineResult(old.scores, NULL)
            yield result

    def _with_earlier_results(self, results: Iterator[Result]) -> Iterator[tuple[Result, Result | None, Result | None]]:
        """Yield each result with the baseline's, and with the one whose outputs are to be quoted."""
        if self.before is self.baseline.run:
            return ((result, old, old) for result, old in _with_earlier(results, self.before.results()))
        first, second = tee(results)
        with_old = _with_earlier(first, self.baseline.run.results())
        with_quoted = _with_earlier(second, self.before.results())
        return ((result, old, quoted) for (result, old), (_, quoted) in zip(with_old, with_quoted, strict=True))

    def results_for(self, cases: Collection[str]) -> dict[str, Result]:
        """Return the earlier results of these cases, for reports to quote."""
        if not cases:
            return {}
        old = {result.id: result for result in self.baseline.run.results(cases)}
        if self.before is self.baseline.run:
            return old
        return {result.id: result for result in self.before.results(old) if _is_same_case(result, old[result.id])}


def _unaccounted_cases(table: Table, required: RequiredCases, key: str) -> Iterator[Problem]:
    """Yield problems for the cases that the baseline scored, and that are now gone or skipped by a mark.

    Say the baseline scored test_qa[a], [b], [c] and [d]. Now [a] is deleted, [b] has a skip mark, [c] is deselected and
    [d] ran without a score. Then [a] is gone and [b] is skipped. The user left out [c] on purpose. And [d] is a matter
    for `MissingScores`, as is a subcase that is absent though its test ran.
    """
    present = table.all_ids()
    excused_rows = (row for row in range(len(table.ids)) if table.is_excused_by_mark(row))
    marked = {table.ids[row] for row in excused_rows if key not in table.not_applicable.get(row, ())}
    if marked:
        marked.difference_update(_scored_ids(table, key))
    gone, skipped = set(), set()
    for case in _scored_ids(required.table, key):
        owner = owner_of(case, present)
        if owner in marked:
            skipped.add(case)
        elif not owner and case not in required.left_out:
            gone.add(case)
    if gone:
        yield Problem(Kind.GONE_CASES, cases=distinct(gone), baseline=required.name)
        if rename := _likely_rename(gone, present - required.table.all_ids()):
            yield Problem(Kind.LIKELY_RENAME, names=rename)
    if skipped:
        yield Problem(Kind.SKIPPED_BY_MARK, cases=distinct(skipped), baseline=required.name)


def _scored_ids(table: Table, key: str) -> Iterable[str]:
    return map(table.ids.__getitem__, table.scores.get(key, Column.empty()).rows)


def _likely_rename(gone: set[str], new: set[str]) -> tuple[str, str] | None:
    """Return the old and the new name of a function that seems to have been renamed. It is only a suggestion.

    If test_qa[a] and test_qa[b] are gone, and test_answer is the one new function with both [a] and [b], then that is
    its new name. The functions that lost most cases are tried first.
    """
    old_functions, new_functions = _parameters_by_function(gone), _parameters_by_function(new)
    largest_first = sorted(old_functions, key=lambda function: (-len(old_functions[function]), function))
    for function in largest_first[:_MOST_RENAMES_TRIED]:
        alike = [other for other, parameters in new_functions.items() if parameters >= old_functions[function]]
        if len(alike) == 1:
            return function, alike[0]
    return None


def _parameters_by_function(cases: set[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for case in cases:
        function, _, parameters = case.partition("[")
        found[function].add(parameters)
    return found


def digests_of(result: Result) -> Digests:
    """Return the digests of a case's first trial. The case itself shows its worst trial, whose inputs may differ."""
    trial = result.each_trial[0]
    if trial.inputs == NULL:
        return Digests(trial.inputs_digest, trial.parameters_digest)
    in_order = orjson.dumps(orjson.loads(bytes(trial.inputs)), option=orjson.OPT_SORT_KEYS)
    return Digests(short_digest(in_order), trial.parameters_digest)


def compare_inputs(run: RunData, baseline: RunData) -> InputChanges:
    """Find the cases whose inputs or parameters differ from the baseline's, and those that another id used to have.

    Say ids are row numbers. test_qa[0] asked about Peru, and test_qa[1] about Chile. Then a row about Cuba is put
    first. Both ids have changed. Also, test_qa[1] has moved from test_qa[0], and the new test_qa[2] from test_qa[1].
    """
    cases = _unfamiliar_cases(run.table, baseline.table)
    if not cases:
        return InputChanges([], {}, 0)
    changed = []
    unknown = 0
    left: dict[_InputsIdentity, str] = {}  # the id that no longer has these inputs
    arrived: dict[_InputsIdentity, str] = {}  # the id that newly has them
    for new, old in _with_earlier(run.results(cases), baseline.results(cases)):
        now = digests_of(new)
        then = digests_of(old) if old else Digests(None, None)
        if old and any(now) and not any(then):
            unknown += 1
        differs = _differences(then, now)
        if differs.get("inputs", differs.get("parameters")):  # The parameters count only if the inputs aren't known.
            changed.append(new.id)
        for identity in _identities(new, then):
            if differs.get(identity.kind):
                left[identity] = new.id
        for identity in _identities(new, now):
            if not old or differs.get(identity.kind):
                arrived[identity] = new.id
    moved = _without_kept_inputs(left.keys() & arrived.keys(), run, baseline)
    return InputChanges(changed, {arrived[identity]: left[identity] for identity in sorted(moved, key=repr)}, unknown)


def _without_kept_inputs(suspects: set[_InputsIdentity], run: RunData, baseline: RunData) -> set[_InputsIdentity]:
    """Leave out the inputs that some id has in both runs. Those are merely common, and have not moved."""
    if not suspects:
        return suspects
    moved = set(suspects)
    for new, old in _with_earlier(run.results(), baseline.results()):
        if old:
            moved -= set(_identities(new, digests_of(new))).intersection(_identities(new, digests_of(old)))
    return moved


def _with_earlier(results: Iterator[Result], earlier: Iterator[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Yield each result with the earlier one of the same id, or with None. Both must come sorted by id."""
    old = next(earlier, None)
    for new in results:
        while old and old.id < new.id:
            old = next(earlier, None)
        yield new, old if old and old.id == new.id else None


def _unfamiliar_cases(table: Table, baseline: Table) -> set[str]:
    """Return the cases whose first trial isn't, byte for byte, as in the baseline. The others need not be read."""
    known = set(baseline.fingerprints)
    cases = {case for case, fingerprint in zip(table.ids, table.fingerprints, strict=True) if fingerprint not in known}
    if cases:  # Some may only have more trials than they had.
        rows = zip(table.ids, table.trials, table.fingerprints, strict=True)
        cases.difference_update(case for case, trial, fingerprint in rows if trial == 0 and fingerprint in known)
    return cases


def _differences(then: Digests, now: Digests) -> dict[str, bool]:
    """Tell, for each kind of digest that both have, whether it differs."""
    return {kind: old != new for kind, old, new in zip(Digests._fields, then, now, strict=True) if old and new}


def _identities(case: Result, digests: Digests) -> Iterator[_InputsIdentity]:
    for kind, digest in zip(Digests._fields, digests, strict=True):
        if digest:
            yield _InputsIdentity(function_of(case.test), case.variant, kind, digest)


def _is_same_case(quoted: Result, old: Result) -> bool:
    """Tell whether the result to quote had the same inputs as the baseline's. It may be from another commit."""
    return quoted is old or not any(_differences(digests_of(quoted), digests_of(old)).values())


def _share_ids(table: Table, baseline: Table) -> bool:
    """Let the baseline use the run's copy of each id, and tell whether the two have any id in common.

    Each string is only swapped for an equal one, so the baseline's table keeps its value. This frees over half of its
    memory: 100 MB for a million cases.
    """
    own = dict(zip(table.ids, table.ids, strict=True))
    for names in (baseline.ids, baseline.tests):
        names[:] = map(own.get, names, names)
    return not own.keys().isdisjoint(baseline.ids)


def _contrasting_trial(old: Result, new: Result) -> Result:
    """Return the old trial that shows the change best.

    Say `correct` was 1, 0, 1 in the old trials, and is now 0. Then it is a trial that scored 1. If several keys
    changed, a score is chosen over a time or a cost, which always moves a little. Next, a score that fell is chosen
    over one that rose, and last the key that moved by the largest share.
    """
    falls = {key: score - new.scores[key] for key, score in old.scores.items() if new.scores.get(key, score) != score}
    if not old.trials or not falls:
        return old

    def importance(key: str) -> tuple[bool, bool, float]:
        is_a_score = not is_named_like_a_measure(key)
        size = abs(falls[key]) / max(abs(old.scores[key]), abs(new.scores[key]))
        return is_a_score, is_a_score and falls[key] > 0, size

    key = max(falls, key=importance)
    scored = [trial for trial in old.trials if key in trial.scores]
    return max(scored, key=lambda trial: trial.scores[key] * falls[key], default=old)
