"""This module finds what a series of runs shows: where each key dropped, and which cases fail or are flaky.

It needs only the ids and scores of each run, which store/history.py keeps as a `PastRun`. A run is known by its place
in the series, where 0 is the oldest. contributing/statistics.md has the method.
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

# A history has at most `_MAX_RUNS`. Large runs are fewer, so that a key has at most `_MAX_SCORES` over all of them,
# but that never cuts it below `_FEWEST_RUNS`.
_MAX_RUNS = 100
_MAX_SCORES = 2_000_000
_FEWEST_RUNS = 10
_SHARED_CASES = 0.8  # A run is comparable if the next one still has this share of its cases.

# These are the chances of a false alarm that each finding allows.
_CHANCE = 0.01  # for a change of level, or a case's streak of failures
_CHANCE_WITH_A_DROP = 0.2  # for a streak that began in the very run in which the key dropped
_CHANCE_OF_WORSE = 0.05  # This is lax, as `is_worse` only ever withholds an answer.

_FEWEST_LEVELS_FOR_NOISE = 10  # With fewer runs, their levels don't show how much whole runs differ.
_MEDIAN_SQUARED_CHANGE = 0.91  # between two normal values that each have a variance of 1

_Value = TypeVar("_Value")
_CaseScores = Sequence[float | None]  # one case's scores, run by run


class PastKey(Struct):
    """A `PastKey` holds the scores of one key in one run. It is stored, so its fields are a format."""

    mean: float
    direction: Better
    range: Range | None  # A score in its worse half counts as a failure.
    is_gated: bool
    scores: list[float | None]  # in the order of the run's cases
    is_judged: bool = True  # If not, the run is a gap in this key's history.
    baseline: float | None = None  # the mean that the run was compared with
    # These say how many trials each case failed, and how many it had. They are empty if every case had just one.
    failed_trials: list[int] = []
    trials: list[int] = []

    def fails(self, score: float) -> bool:
        """Tell whether the score is no better than the middle of the range. The key must have a range and a direction.

        Where higher is better, 0.5 fails in a range of 0 to 1, and 3 fails in a range of 1 to 5.
        """
        assert self.range
        middle = sum(self.range) / 2
        return score <= middle if self.direction == "higher" else score >= middle


class PastRun(Struct):
    """A `PastRun` is what the history keeps of one run. It is stored, so its fields are a format."""

    id: str | None  # of its record, in the store that made it
    created_at: str
    commit: str
    verdict: str | None
    is_gated: bool
    keys: dict[str, PastKey]
    jobs: list[str] = []  # A resumed run also has those of the run that it finished.
    cases: list[str] = []  # These ids are sorted. They are stored apart, as most runs have the same.

    # Version 1 of the files has none of these.
    code: str = ""  # a digest of the committed files, and of every other file and setting that it was seen to use
    settings: str = ""  # a digest of the settings alone
    knows_checkout: bool = False  # whether `code` also covers the files that only another process reads
    is_edited: bool = False  # whether its files differed from the commit
    has_replays: bool = False  # whether any call was answered from the cache
    checks: dict[str, bool] = {}  # whether each passed, if its figure decided that
    replayed: list[int] = []  # the places of the cases that made calls, and had every one answered from the cache
    retried: list[int] = []  # the places of the cases that needed another attempt

    def in_order_of(self, cases: list[str], values: Sequence[_Value]) -> Sequence[_Value | None]:
        """Rearrange `values`, which has one for each of its own cases, to have one for each of `cases`."""
        if cases is self.cases:
            return values
        return list(map(dict(zip(self.cases, values, strict=True)).get, cases))

    def scores_of(self, key: str, cases: list[str]) -> Sequence[float | None]:
        """Return this run's score for each of `cases`, with None where it has none."""
        past = self.keys.get(key)
        return self.in_order_of(cases, past.scores) if past and past.is_judged else [None] * len(cases)


class KeyDrop(NamedTuple):
    """A `KeyDrop` is a change in a key's level. `before` and `after` are the means of the runs at each level."""

    run: int  # the first at the new level, as a place in `History.runs`
    before: float
    after: float


class CaseHistory(NamedTuple):
    """A `CaseHistory` counts how often one case failed on one key."""

    id: str
    failures: int  # runs in which a trial failed
    runs: int  # runs that scored it
    since: int  # the place of the run in which its failures began
    failed_trials: int
    trials: int
    retries: int  # runs in which it needed another attempt


@dataclass
class KeyHistory:
    """A `KeyHistory` is all that a series of runs shows about one key."""

    key: str
    direction: Better
    means: list[float | None]  # by run; None is a gap
    scores: dict[str, Sequence[float | None]]  # by case, then by run
    drops: list[KeyDrop] = field(default_factory=list)  # those that it hasn't recovered from
    newly_fail: list[CaseHistory] = field(default_factory=list)
    always_fail: list[CaseHistory] = field(default_factory=list)
    flaky: list[CaseHistory] = field(default_factory=list)


class History(NamedTuple):
    """A `History` is a series of comparable runs, oldest first, and what they show about each key."""

    runs: list[PastRun]
    keys: list[KeyHistory]


class _CaseRun(NamedTuple):
    """A `_CaseRun` says how one case did in one run."""

    failed: int  # trials
    trials: int
    was_retried: bool


def comparable(newest: PastRun, earlier: Iterable[PastRun], any_gate: bool = False) -> list[PastRun]:
    """Return the runs that lead up to `newest`, oldest first. `earlier` is newest first.

    A run counts if the next one still has most of its cases, so a dataset may grow by any amount.
    Gated runs are kept apart from the others, which are mostly for debugging, unless `any_gate` is set.
    """
    runs = [newest]
    most = min(_MAX_RUNS, max(_FEWEST_RUNS, _MAX_SCORES // max(1, len(newest.cases))))
    jobs = set(newest.jobs)
    for run in earlier:
        is_replaced = not jobs.isdisjoint(run.jobs)  # A later run resumed it, and kept its results.
        jobs.update(run.jobs)
        if is_replaced or not (any_gate or run.is_gated == newest.is_gated):
            continue
        # Say the runs have 40, 3 and 52 cases, oldest first. Going back from 52, the run of 3 looks like the start of
        # the dataset. Then the run of 40 shows it to be a selection, as with -k, and takes its place.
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
    return [runs[0], *(run for before, run in pairwise(runs) if not _only_replays(run, before))]


def _only_replays(run: PastRun, before: PastRun) -> bool:
    return len(run.replayed) == len(run.cases) and all(
        list(run.scores_of(key, run.cases)) == list(before.scores_of(key, run.cases))
        for key in run.keys
        if key not in USAGE_KEYS
    )


def is_worse(run: PastRun, than: PastRun, key: str) -> bool:
    """Tell whether the key may have got worse in `run`, by the cases that both runs scored.

    It also says so if they have no such case. If the key has no direction, any clear change counts.
    """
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
    return History(runs, [_key_history(key, newest, runs) for key, newest in keys.items()])


def _key_history(key: str, newest: PastKey, runs: list[PastRun]) -> KeyHistory:
    """Find the key's drops and its failing cases. The `newest` run that has the key gives its direction and range."""
    cases = runs[-1].cases
    by_case: list[_CaseScores] = list(zip(*(run.scores_of(key, cases) for run in runs), strict=True))
    means = [run.keys[key].mean if key in run.keys and run.keys[key].is_judged else None for run in runs]
    history = KeyHistory(key, newest.direction, means, dict(zip(cases, by_case, strict=True)))
    # A provider's speed differs from run to run, so a slower one is news only to a team that gates on it.
    if not newest.direction or (key == "usage.seconds" and not newest.is_gated):
        return history

    replayed = [{run.cases[place] for place in run.replayed} for run in runs]
    if any(replayed):
        by_case = [_without_replays(case, scores, replayed) for case, scores in history.scores.items()]
    history.drops = _lasting_drops(_level_changes(by_case, means), newest.direction)

    if newest.range:
        runs_by_case = zip(*(run.in_order_of(cases, _case_runs(run, key, newest)) for run in runs), strict=True)
        for case, scores, case_runs in zip(cases, by_case, runs_by_case, strict=True):
            by_run = {run: result for run, result in enumerate(case_runs) if result and scores[run] is not None}
            _label(case, by_run, runs, history)
        history.newly_fail.sort(key=lambda case: case.since)
        # The case that comes closest to failing every second time is the most flaky.
        history.flaky.sort(key=lambda case: -min(case.failed_trials, case.trials - case.failed_trials))
    return history


def _lasting_drops(changes: list[KeyDrop], direction: Better) -> list[KeyDrop]:
    """Return the changes for the worse, less those of which the newest level has made up at least half.

    Say a key went from 0.9 to 0.5. That drop lasts if the newest level is 0.6, and not if it is 0.8.
    """
    sign = 1 if direction == "higher" else -1
    drops = []
    for change in changes:
        is_for_the_worse = sign * (change.after - change.before) < 0
        has_lasted = sign * (changes[-1].after - (change.before + change.after) / 2) < 0
        if is_for_the_worse and has_lasted:
            drops.append(change)
    return drops


def _without_replays(case: str, scores: _CaseScores, replayed: list[set[str]]) -> _CaseScores:
    """Put None in place of each score that a replay only repeated, as a replay is no new trial.

    A replay that came to another score is kept, as the code around the call must then have changed.
    """
    kept, last = list(scores), None
    for run, score in enumerate(scores):
        if score == last and case in replayed[run]:
            kept[run] = None
        elif score is not None:
            last = score
    return kept


def _case_runs(run: PastRun, key: str, newest: PastKey) -> Sequence[_CaseRun | None]:
    """Return how each of the run's cases did on the key, with None for a case that has no trial to count."""
    past = run.keys.get(key)
    if not past:
        return [None] * len(run.cases)
    counts: Iterable[tuple[int, int]] = zip(past.failed_trials, past.trials, strict=True)
    if not past.trials:  # Each score then stands for one trial.
        counts = ((0, 0) if score is None else (int(newest.fails(score)), 1) for score in past.scores)
    retried = set(run.retried)
    shared = cache(_CaseRun)  # A million cases have only a few different ones, so they share the objects.
    return [
        shared(failed, trials, place in retried) if trials else None for place, (failed, trials) in enumerate(counts)
    ]


def _label(case: str, by_run: dict[int, _CaseRun], runs: list[PastRun], history: KeyHistory) -> None:
    """Add the case to the list of `history` that fits it, if any. `by_run` is oldest first.

    Over four runs of the same code, 0, 0, 0, 0 always fails, 1, 1, 0, 0 newly fails, and 1, 0, 1, 1 is flaky.
    """
    troubled = [run for run, result in by_run.items() if result.failed or result.was_retried]
    if not troubled:
        return
    failed_trials, trials, retries = map(sum, zip(*by_run.values(), strict=True))
    found = CaseHistory(
        case,
        failures=sum(result.failed > 0 for result in by_run.values()),
        runs=len(by_run),
        since=troubled[0],
        failed_trials=failed_trials,
        trials=trials,
        retries=retries,
    )
    if failed_trials == trials:
        if trials > 1:
            history.always_fail.append(found)
    elif (since := _broken_since(by_run, history.drops)) is not None:
        history.newly_fail.append(found._replace(since=since))
    elif retries or _disagree_on_the_same_code(by_run, runs):
        history.flaky.append(found)


def _broken_since(by_run: dict[int, _CaseRun], drops: list[KeyDrop]) -> int | None:
    """Return the run from which every trial has failed, unless the case's earlier failures make that likely anyway.

    Say that it failed 1 of 9 trials, and then 2 in a row. By chance that happens one time in 44, which is too often to
    say that it broke. But if the whole key dropped in the first of those two runs, then it broke with the others.
    """
    broken = list(takewhile(lambda run: by_run[run].failed == by_run[run].trials, reversed(by_run)))
    if not broken:
        return None
    since = broken[-1]
    earlier = [result for run, result in by_run.items() if run < since]
    failed_earlier = sum(result.failed for result in earlier)
    # One made-up trial, which half failed, keeps the rate from being too sure after only a few trials.
    rate = (failed_earlier + 0.5) / (sum(result.trials for result in earlier) + 1)
    chance = rate ** sum(by_run[run].trials for run in broken)
    limit = _CHANCE_WITH_A_DROP if any(drop.run == since for drop in drops) else _CHANCE / len(by_run)
    return since if not failed_earlier or chance < limit else None


def _disagree_on_the_same_code(by_run: dict[int, _CaseRun], runs: list[PastRun]) -> bool:
    """Tell whether the case both failed a trial and passed one, on code with the same digest.

    A run from version 1 of the files has no digest, only a commit. On one commit, 0, 0, 1 may be a fix that wasn't
    committed yet. So the commit stands for the code only if the case flipped more than once, as in 0, 1, 0.
    """
    flips = sum(bool(one.failed) != bool(other.failed) for one, other in pairwise(by_run.values()))
    if flips > 1:
        codes = {run: runs[run].code or runs[run].commit for run in by_run}
    else:
        codes = {run: runs[run].code or str(run) for run in by_run}
    failed_on = {codes[run] for run, result in by_run.items() if result.failed}
    return any(codes[run] in failed_on for run, result in by_run.items() if result.failed < result.trials)


def _level_changes(by_case: list[_CaseScores], means: list[float | None]) -> list[KeyDrop]:
    """Return each run from which the scores stayed at another level, whether that is better or worse."""
    levels, noise = _levels(by_case, len(means))
    if not levels:
        return []
    runs = list(levels)
    cuts = sorted(_cuts(list(levels.values()), noise, offset=0))
    stretches = (runs[start:end] for start, end in pairwise([0, *cuts, len(runs)]))
    stretch_means = [fmean(means[run] or 0.0 for run in stretch) for stretch in stretches]
    return [
        KeyDrop(runs[cut], before, after) for cut, (before, after) in zip(cuts, pairwise(stretch_means), strict=True)
    ]


def _levels(by_case: list[_CaseScores], runs: int) -> tuple[dict[int, float], float]:
    """Return the level of each run, and the variance of one such level.

    A run's level is how far its cases were from their own usual scores, on average. So a new case that always scores 0
    lowers the mean, but is no drop. The variance comes from the changes of single cases between runs.
    """
    totals = [0.0] * runs
    counts = [0] * runs
    squares = 0.0
    changes = 0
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
    noise = squares / changes / 2 * fmean(1 / counts[run] for run in levels) if changes else 0.0
    return levels, noise


def _cuts(levels: list[float], noise: float, offset: int) -> Iterator[int]:
    """Yield the best place to cut the levels in two, if it stands out from the noise. Then do so within each part.

    `noise` is the variance of a level, and `offset` is the place of the first one in the whole series. Three levels of
    0.1 and then three of -0.1 are cut at 3 if the noise is 0.001. That cut has a z of 7.7, and it needs 2.9.
    """
    size = len(levels)
    if size < 2 or not noise:
        return
    sums = list(accumulate(levels))

    def explained(cut: int) -> float:
        """Return the sum of squares that the means on the two sides of this cut explain."""
        difference = sums[cut - 1] / cut - (sums[-1] - sums[cut - 1]) / (size - cut)
        return difference**2 * cut * (size - cut) / size

    cut = max(range(1, size), key=explained)
    between_runs = 0.0
    if size >= _FEWEST_LEVELS_FOR_NOISE:
        # Whole runs differ too, as a provider has good and bad days. The median leaves out the real changes of level.
        squared_changes = sorted((one - other) ** 2 for one, other in pairwise(levels))
        between_runs = squared_changes[len(squared_changes) // 2] / _MEDIAN_SQUARED_CHANGE
    if math.sqrt(explained(cut) / max(noise, between_runs)) > statistics.critical_z(_CHANCE / (size - 1)):
        yield offset + cut
        yield from _cuts(levels[:cut], noise, offset)
        yield from _cuts(levels[cut:], noise, offset + cut)
