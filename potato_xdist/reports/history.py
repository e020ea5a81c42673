"""This module puts an experiment's history in words, for `potato-xdist history` and for the page."""

from collections.abc import Iterator, Sequence

from potato_xdist.model.results import Json
from potato_xdist.reports.terminal import Line, escaped
from potato_xdist.reports.view import short_time
from potato_xdist.scoring.history import CaseHistory, History, KeyDrop, KeyHistory, PastRun
from potato_xdist.util.text import apart, as_typed, counted, number, shorten

_MOST_MEANS = 8  # in the trend of a key
_MOST_CASES = 10  # of each habit


def render(title: str, history: History) -> list[Line]:
    """Return each key's trend, its drops and its failing cases, as lines that are safe to print."""
    return escaped(_lines(title, history))


def as_data(experiment: str, suite: str, history: History) -> Json:
    """Return the history for `--json`. Its keys and cases refer to a run by its place in `runs`."""
    return {
        "experiment": experiment,
        "suite": suite,
        "runs": [
            {"id": run.id, "created_at": run.created_at, "commit": run.commit, "verdict": run.verdict}
            for run in history.runs
        ],
        "keys": [
            {
                "key": key.key,
                "direction": key.direction,
                "means": key.means,
                "drops": [drop._asdict() for drop in key.drops],
                "newly_fail": [case._asdict() for case in key.newly_fail],
                "always_fail": [case._asdict() for case in key.always_fail],
                "flaky": [case._asdict() for case in key.flaky],
            }
            for key in history.keys
        ],
    }


def run_name(run: PastRun) -> str:
    """Name a run with its time and commit, as every CI job with a new store calls its run ci-0001."""
    return f"{run.id or 'this run'} ({time_and_commit(run)})"


def time_and_commit(run: PastRun) -> str:
    """Return words such as "2025-03-01 14:05, commit 1a2b3c4d+edits"."""
    commit = f", commit {run.commit[:8]}{'+edits' if run.is_edited else ''}" if run.commit else ""
    return short_time(run.created_at) + commit


def describe_drop(drop: KeyDrop, runs: Sequence[PastRun]) -> str:
    """Say at which run a key got worse, and by how much."""
    before, after = apart(drop.before, drop.after)
    return f"got worse at {run_name(runs[drop.run])}: from {before} to {after}"


def habits(key: KeyHistory) -> dict[str, list[CaseHistory]]:
    """Return the cases that fail on a key, by their habit: the way in which they fail over the runs."""
    return {"newly fail": key.newly_fail, "always fail": key.always_fail, "flaky": key.flaky}


def _lines(title: str, history: History) -> Iterator[Line]:
    runs = history.runs
    yield f"{title}: {counted(len(runs), 'comparable run')}, up to {run_name(runs[-1])}", "bold"
    newest_keys = next((run.keys for run in reversed(runs) if run.keys), {})
    gated = {key for key, past in newest_keys.items() if past.is_gated}
    for key in sorted(history.keys, key=lambda key: key.key not in gated):
        trend = ("gap" if mean is None else number(mean) for mean in key.means[-_MOST_MEANS:])
        yield f"{key.key}: {'... ' if len(runs) > _MOST_MEANS else ''}{'  '.join(trend)}", "bold"
        yield from ((f"  {describe_drop(drop, runs)}", "red") for drop in key.drops)
        if key.key in gated or not gated:
            yield from _cases(key, runs)


def _cases(key: KeyHistory, runs: Sequence[PastRun]) -> Iterator[Line]:
    for habit, cases in habits(key).items():
        if cases:
            yield f"  {habit}: {counted(len(cases), 'case')}", ""
        for case in cases[:_MOST_CASES]:
            failures = _since_when(case, runs) if cases is key.newly_fail else _how_often(case)
            yield f"    {shorten(as_typed(case.id), 300)}: {failures}", ""
        if len(cases) > _MOST_CASES:
            yield f"    and {len(cases) - _MOST_CASES:,} more; --json has them all", ""


def _since_when(case: CaseHistory, runs: Sequence[PastRun]) -> str:
    if case.since == len(runs) - 1:
        return "only in the last run, which may be chance"
    return f"in the last {len(runs) - case.since} runs, since {run_name(runs[case.since])}"


def _how_often(case: CaseHistory) -> str:
    parts = []
    if case.failures:
        unit = "run" if case.trials == case.runs else "trial"
        parts.append(f"failed {case.failed_trials} of {counted(case.trials, unit)}")
    if case.retries:
        parts.append(f"needed a retry in {case.retries} of {counted(case.runs, 'run')}")
    return ", and ".join(parts)
