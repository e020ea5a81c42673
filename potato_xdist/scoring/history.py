"""What is kept of each run for its history, and what a series of them shows. It holds only ids and scores.

What a series of runs shows: where each key dropped, and which cases are flaky, always fail or newly fail.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise, takewhile
from statistics import fmean
from typing import NamedTuple, TypeVar

from msgspec import Struct

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.codec import Range
from potato_xdist.model.summary import Better
from potato_xdist.scoring.maths import statistics

_Value = TypeVar("_Value")


class PastKey(Struct):
    mean: float
    direction: Better
    range: Range | None  # a score in its worse half counts as a failure
    is_gated: bool
    scores: list[float | None]  # in the order of the run's cases
    is_judged: bool = True  # or else the run is a gap in this key's history
    baseline: float | None = None  # the mean that the run was compared with
    # For each case, how many of its trials failed, and how many it had. They are empty if every case had just one.
    failed_trials: list[int] = []
    trials: list[int] = []

    def fails(self, score: float) -> bool:
        """Return whether the score is no better than the middle of the range. The key must have both."""
        assert self.range
        middle = sum(self.range) / 2
        return score <= middle if self.direction == "higher" else score >= middle


class PastRun(Struct):
    id: str | None  # of its record, in the store that made it
    created_at: str
    commit: str
    verdict: str | None
    is_gated: bool
    keys: dict[str, PastKey]
    jobs: list[str] = []  # a resumed run has those of the run that it finished too
    cases: list[str] = []  # sorted; they are stored apart, as most runs have the same

    # Version 1 of the files has none of these.
    code: str = ""  # a digest of the committed files, and of every other file and setting that it was seen to use
    settings: str = ""  # a digest of the settings alone
    knows_checkout: bool = False  # so `code` covers the files that only another process reads too
    is_edited: bool = False  # its files differed from the commit
    has_replays: bool = False  # some call was answered from the cache
    checks: dict[str, bool] = {}  # whether each passed, if its figure decided that
    replayed: list[int] = []  # the places of the cases that made calls, and had every one answered from the cache
    retried: list[int] = []  # the places of the cases that needed another attempt

    def in_order_of(self, cases: list[str], values: Sequence[_Value]) -> Sequence[_Value | None]:
        """Rearrange `values`, which has one for each of its own cases, to have one for each of `cases`."""
        if cases is self.cases:
            return values
        return list(map(dict(zip(self.cases, values, strict=True)).get, cases))

    def scores_of(self, key: str, cases: list[str]) -> Sequence[float | None]:
        past = self.keys.get(key)
        return self.in_order_of(cases, past.scores) if past and past.is_judged else [None] * len(cases)


class KeyDrop(NamedTuple):
    run: int  # the first at the new level, as a place in `History.runs`
    before: float
    after: float


class CaseHistory(NamedTuple):
    id: str
    failures: int  # runs in which a trial failed
    runs: int  # that scored it
    since: int  # the place of the run in which its failures began
    failed_trials: int
    trials: int
    retries: int  # runs in which it needed another attempt


@dataclass
class KeyHistory:
    key: str
    direction: Better
    means: list[float | None]  # by run; None is a gap
    scores: dict[str, Sequence[float | None]]  # by case, then by run
    drops: list[KeyDrop] = field(default_factory=list)  # that it hasn't recovered from
    newly_fail: list[CaseHistory] = field(default_factory=list)
    always_fail: list[CaseHistory] = field(default_factory=list)
    flaky: list[CaseHistory] = field(default_factory=list)


class History(NamedTuple):
    runs: list[PastRun]  # that are comparable, oldest first
    keys: list[KeyHistory]


MAX_RUNS = 100
_MAX_SCORES = 2_000_000  # of one key, over all runs
_FEWEST_RUNS = 10  # that are looked at, however large
_SHARED_CASES = 0.8
_CHANCE = 0.01  # that a step, or a case's run of failures, is only noise
_CHANCE_WITH_A_DROP = 0.2  # the same for a case, if its failures began in the very run in which the key dropped
_CHANCE_OF_WORSE = 0.05  # it is lax, as "worse" only ever withholds an answer

_Series = Sequence[float | None]  # one case's scores, run by run


class _Showing(NamedTuple):
    """How one case did in one run."""

    failed: int  # trials
    trials: int
    was_retried: bool


def comparable(newest: PastRun, earlier: Iterable[PastRun], any_gate: bool = False) -> list[PastRun]:
    """Return the runs that lead up to `newest`, oldest first. `earlier` is newest first.

    A run counts if the next one still has most of its cases, so a dataset may grow by any amount.
    Gated runs are kept apart from the others, which are mostly for debugging, unless `any_gate` is set.
    """
    runs = [newest]
    most = min(MAX_RUNS, max(_FEWEST_RUNS, _MAX_SCORES // max(1, len(newest.cases))))
    jobs = set(newest.jobs)
    for run in earlier:
        is_replaced = not jobs.isdisjoint(run.jobs)  # by a later run that kept its results
        jobs.update(run.jobs)
        if is_replaced or not (any_gate or run.is_gated == newest.is_gated):
            continue
        # With 40, 3 and 52 cases, the run of 3 looks like the start of a dataset until we reach the run of 40.
        # That shows it to be a selection, as with -k, and takes its place.
        kept = len(runs)
        while kept > 1 and len(runs[kept - 1].cases) < _SHARED_CASES * len(run.cases):
            kept -= 1
        if _mostly_kept(run.cases, runs[kept - 1].cases):
            runs[kept:] = [run]
        if len(runs) == most:
            break
    return runs[::-1]


def _mostly_kept(earlier: list[str], later: list[str]) -> bool:
    return earlier is later or len(set(earlier).intersection(later)) >= _SHARED_CASES * len(earlier)


def without_repeats(runs: list[PastRun]) -> list[PastRun]:
    """Leave out each run that only replayed answers, and came to the scores of the run before it."""
    return [runs[0], *(run for before, run in pairwise(runs) if not _repeats(run, before))]


def _repeats(run: PastRun, before: PastRun) -> bool:
    return len(run.replayed) == len(run.cases) and all(
        list(run.scores_of(key, run.cases)) == list(before.scores_of(key, run.cases))
        for key in run.keys
        if key not in USAGE_KEYS
    )


def is_worse(run: PastRun, than: PastRun, key: str) -> bool:
    """Return whether the cases of both runs give a hint that the key got worse, or nothing can be told."""
    pairs = zip(run.scores_of(key, run.cases), than.scores_of(key, run.cases), strict=True)
    changes = [now - before for now, before in pairs if now is not None and before is not None]
    if not changes:
        return True
    total = sum(changes)
    loss = {"higher": -total, "lower": total, None: abs(total)}[run.keys[key].direction]
    return loss > statistics.critical_z(_CHANCE_OF_WORSE) * math.hypot(*changes)


def analyse(runs: list[PastRun]) -> History:
    """Analyse the newest run's cases and keys. After an outage, which leaves no keys, those of the run before it."""
    keys = next((run.keys for run in reversed(runs) if run.keys), {})
    return History(runs, [_of_key(key, newest, runs) for key, newest in keys.items()])


def _of_key(key: str, newest: PastKey, runs: list[PastRun]) -> KeyHistory:
    cases = runs[-1].cases
    by_case: list[_Series] = list(zip(*(run.scores_of(key, cases) for run in runs), strict=True))
    means = [run.keys[key].mean if key in run.keys and run.keys[key].is_judged else None for run in runs]
    history = KeyHistory(key, newest.direction, means, dict(zip(cases, by_case, strict=True)))
    # A provider's speed differs from run to run, so a slower one is news only to a team that gates on it.
    if not newest.direction or (key == "usage.seconds" and not newest.is_gated):
        return history

    replayed = [{run.cases[place] for place in run.replayed} for run in runs]
    if any(replayed):
        by_case = [_without_replays(case, scores, replayed) for case, scores in history.scores.items()]
    sign = 1 if newest.direction == "higher" else -1
    steps = _steps(by_case, means)
    for step in steps:
        has_lasted = sign * (steps[-1].after - (step.before + step.after) / 2) < 0
        if sign * (step.after - step.before) < 0 and has_lasted:
            history.drops.append(step)

    if newest.range:
        showings = zip(*(run.in_order_of(cases, _showings(run, key, newest)) for run in runs), strict=True)
        for case, scores, own in zip(cases, by_case, showings, strict=True):
            counted = {run: each for run, each in enumerate(own) if each and scores[run] is not None}
            _label(case, counted, runs, history)
        history.newly_fail.sort(key=lambda case: case.since)
        history.flaky.sort(key=lambda case: -min(case.failed_trials, case.trials - case.failed_trials))
    return history


def _without_replays(case: str, scores: _Series, replayed: list[set[str]]) -> _Series:
    """A replay is no new trial. If it came to another score, though, then the code around the call has changed."""
    kept, last = list(scores), None
    for run, score in enumerate(scores):
        if score == last and case in replayed[run]:
            kept[run] = None
        elif score is not None:
            last = score
    return kept


def _showings(run: PastRun, key: str, newest: PastKey) -> Sequence[_Showing | None]:
    """Return one for each of the run's cases. Without counts of its trials, a case's score stands for one trial."""
    past = run.keys.get(key)
    if not past:
        return [None] * len(run.cases)
    counts: Iterable[tuple[int, int]] = zip(past.failed_trials, past.trials, strict=True)
    if not past.trials:
        counts = ((0, 0) if score is None else (int(newest.fails(score)), 1) for score in past.scores)
    retried, shared = set(run.retried), cache(_Showing)  # a million cases have only a few different ones
    return [shared(*each, place in retried) if each[1] else None for place, each in enumerate(counts)]


def _label(case: str, showings: dict[int, _Showing], runs: list[PastRun], history: KeyHistory) -> None:
    """Add the case to the list that fits it, if any. `showings` is by run, oldest first."""
    troubled = [run for run, each in showings.items() if each.failed or each.was_retried]
    if not troubled:
        return
    failed, trials, retries = map(sum, zip(*showings.values(), strict=True))
    failures = sum(each.failed > 0 for each in showings.values())
    found = CaseHistory(case, failures, len(showings), troubled[0], failed, trials, retries)
    if failed == trials:
        if trials > 1:
            history.always_fail.append(found)
    elif (since := _broken_since(showings, history.drops)) is not None:
        history.newly_fail.append(found._replace(since=since))
    elif retries or _disagree_on_the_same_code(showings, runs):
        history.flaky.append(found)


def _broken_since(showings: dict[int, _Showing], drops: list[KeyDrop]) -> int | None:
    """Return the run from which every trial has failed, unless the case's earlier failures make that likely anyway.

    Say that it failed 1 of 9 trials, and then 2 in a row. By chance that happens one time in 44, which is too often to
    say that it broke. But if the whole key dropped in the first of those two runs, then it broke with the others.
    """
    broken = list(takewhile(lambda run: showings[run].failed == showings[run].trials, reversed(showings)))
    if not broken:
        return None
    since = broken[-1]
    earlier = [each for run, each in showings.items() if run < since]
    failed_earlier = sum(each.failed for each in earlier)
    rate = (failed_earlier + 0.5) / (sum(each.trials for each in earlier) + 1)
    chance = rate ** sum(showings[run].trials for run in broken)
    limit = _CHANCE_WITH_A_DROP if any(step.run == since for step in drops) else _CHANCE / len(showings)
    return since if not failed_earlier or chance < limit else None


def _disagree_on_the_same_code(showings: dict[int, _Showing], runs: list[PastRun]) -> bool:
    """Of a run from before the code was digested, only the commit is known. So there one change may be a fix."""
    if sum(bool(one.failed) != bool(other.failed) for one, other in pairwise(showings.values())) > 1:
        codes = {place: runs[place].code or runs[place].commit for place in showings}
    else:
        codes = {place: runs[place].code or str(place) for place in showings}
    failed_on = {codes[place] for place, each in showings.items() if each.failed}
    return any(codes[place] in failed_on for place, each in showings.items() if each.failed < each.trials)


def _steps(by_case: list[_Series], means: list[float | None]) -> list[KeyDrop]:
    """The runs from which the scores stayed at another level."""
    levels, noise = _levels(by_case, len(means))
    runs = list(levels)
    ends = [0, *sorted(_cuts(list(levels.values()), noise, 0)), len(runs)]
    stretches = [fmean(means[run] or 0.0 for run in runs[start:end]) for start, end in pairwise(ends) if start < end]
    return [KeyDrop(runs[cut], *around) for cut, around in zip(ends[1:], pairwise(stretches), strict=False)]


def _levels(by_case: list[_Series], runs: int) -> tuple[dict[int, float], float]:
    """By run, how far its cases were from their usual scores, so that a new or a removed case moves nothing.

    And the variance of one such level, as far as the changes of single cases from run to run show it.
    """
    totals, counts, squares, changes = [0.0] * runs, [0] * runs, 0.0, 0
    for series in by_case:
        scores = [score for score in series if score is not None]
        if len(scores) < 2:
            continue
        usual = sum(scores) / len(scores)
        for run, score in enumerate(series):
            if score is not None:
                totals[run] += score - usual
                counts[run] += 1
        squares += sum((one - other) ** 2 for one, other in pairwise(scores))
        changes += len(scores) - 1
    levels = {run: totals[run] / counts[run] for run in range(runs) if counts[run]}
    return levels, squares / changes / 2 * fmean(1 / counts[run] for run in levels) if changes else 0.0


def _cuts(levels: list[float], noise: float, offset: int) -> Iterator[int]:
    """The best place to cut them in two, if it stands out; and then the same within each half."""
    size, sums = len(levels), list(accumulate(levels))
    if size < 2 or not noise:
        return

    def explained(cut: int) -> float:
        difference = sums[cut - 1] / cut - (sums[-1] - sums[cut - 1]) / (size - cut)
        return difference**2 * cut * (size - cut) / size

    cut = max(range(1, size), key=explained)
    # Whole runs differ too, as a provider has good and bad days. The median leaves out the steps themselves.
    wobbles = sorted((one - other) ** 2 for one, other in pairwise(levels))
    between_runs = wobbles[len(wobbles) // 2] / 0.91 if size >= _FEWEST_RUNS else 0.0
    if math.sqrt(explained(cut) / max(noise, between_runs)) > statistics.critical_z(_CHANCE / (size - 1)):
        yield offset + cut
        yield from _cuts(levels[:cut], noise, offset)
        yield from _cuts(levels[cut:], noise, offset + cut)
