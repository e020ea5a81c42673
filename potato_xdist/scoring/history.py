"""What a series of runs shows: where each key dropped, and which cases are flaky, always fail or newly fail."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import fmean

from potato_xdist.model.history import CaseHistory, History, KeyHistory, PastRun, Step
from potato_xdist.scoring.maths import statistics

MAX_RUNS = 100
_MAX_SCORES = 2_000_000  # of one key, over all runs
_FEWEST_RUNS = 10  # that are looked at, however large
_SHARED_CASES = 0.8
_CHANCE = 0.01  # that a step, or a case's run of failures, is only noise

_Series = Sequence[float | None]  # one case's scores, run by run


def comparable(newest: PastRun, earlier: Iterable[PastRun]) -> list[PastRun]:
    """Oldest first. `earlier` is newest first. Each run is compared with the next, so a dataset may grow."""
    runs = [newest]
    most = min(MAX_RUNS, max(_FEWEST_RUNS, _MAX_SCORES // max(1, len(newest.cases))))
    jobs = set(newest.jobs)
    for run in earlier:
        is_replaced = not jobs.isdisjoint(run.jobs)  # by a later run that kept its results
        jobs.update(run.jobs)
        if not is_replaced and run.is_gated == newest.is_gated and _share_cases(run.cases, runs[-1].cases):
            runs.append(run)
        if len(runs) == most:
            break
    return runs[::-1]


def _share_cases(one: list[str], other: list[str]) -> bool:
    return one is other or len(set(one).intersection(other)) >= _SHARED_CASES * max(len(one), len(other))


def analyse(runs: list[PastRun]) -> History:
    """Of the newest run's keys and cases."""
    return History(runs, [_of_key(key, runs) for key in runs[-1].keys])


def _of_key(key: str, runs: list[PastRun]) -> KeyHistory:
    newest = runs[-1].keys[key]
    by_case: list[_Series] = list(zip(*(run.scores_of(key, runs[-1].cases) for run in runs), strict=True))
    means = [run.keys[key].mean if key in run.keys else None for run in runs]
    history = KeyHistory(key, newest.direction, means, dict(zip(runs[-1].cases, by_case, strict=True)))
    if newest.direction:
        sign = 1 if newest.direction == "higher" else -1
        steps = _steps(by_case, means)
        for step in steps:
            has_lasted = sign * (steps[-1].after - (step.before + step.after) / 2) < 0
            if sign * (step.after - step.before) < 0 and has_lasted:
                history.drops.append(step)
    if newest.direction and newest.range:
        middle = sum(newest.range) / 2
        for case, scores in history.scores.items():
            failures = [(run, sign * (score - middle) <= 0) for run, score in enumerate(scores) if score is not None]
            _classify(case, failures, history)
        history.newly_fail.sort(key=lambda case: case.since)
        history.flaky.sort(key=lambda case: -min(case.failures, case.runs - case.failures))
    return history


def _classify(case: str, failures: list[tuple[int, bool]], history: KeyHistory) -> None:
    """`failures` has each run that scored the case, and whether it failed there."""
    fails = [has_failed for _, has_failed in failures]
    total = sum(fails)
    if not total or len(fails) < 2:
        return
    if total == len(fails):
        history.always_fail.append(CaseHistory(case, total, len(fails), failures[0][0]))
        return
    streak = fails[::-1].index(False)
    earlier_rate = (total - streak + 0.5) / (len(fails) - streak + 1)
    if streak and (streak == total or earlier_rate**streak < _CHANCE / len(fails)):
        history.newly_fail.append(CaseHistory(case, total, len(fails), failures[-streak][0]))
    elif sum(one != other for one, other in pairwise(fails)) > 1:  # one change, for the better, is a fix
        history.flaky.append(CaseHistory(case, total, len(fails), failures[fails.index(True)][0]))


def _steps(by_case: list[_Series], means: list[float | None]) -> list[Step]:
    """The runs from which the scores stayed at another level."""
    levels, noise = _levels(by_case, len(means))
    runs = list(levels)
    ends = [0, *sorted(_cuts(list(levels.values()), noise, 0)), len(runs)]
    stretches = [fmean(means[run] or 0.0 for run in runs[start:end]) for start, end in pairwise(ends) if start < end]
    return [Step(runs[cut], *around) for cut, around in zip(ends[1:], pairwise(stretches), strict=False)]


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
