"""What `potato-xdist history` says."""

from collections.abc import Iterator, Sequence

from potato_xdist.model.results import Json
from potato_xdist.reports.terminal import Line
from potato_xdist.scoring.history import CaseHistory, History, KeyDrop, KeyHistory, PastRun
from potato_xdist.util.text import apart, as_typed, counted, escape_for_terminal, number, shorten

_TREND = 8  # means
_CASES = 10  # of each kind


def render(title: str, history: History) -> list[Line]:
    return [(escape_for_terminal(text), style) for text, style in _lines(title, history)]


def as_data(dataset: str, suite: str, history: History) -> Json:
    """A run is named by its place in `runs`."""
    return {
        "experiment": dataset,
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
                "drops": [step._asdict() for step in key.drops],
                "newly_fail": [case._asdict() for case in key.newly_fail],
                "always_fail": [case._asdict() for case in key.always_fail],
                "flaky": [case._asdict() for case in key.flaky],
            }
            for key in history.keys
        ],
    }


def run_name(run: PastRun) -> str:
    """With its time and commit, as every CI job with a new store calls its run ci-0001."""
    when = run.created_at[:16].replace("T", " ")
    commit = f", commit {run.commit[:8]}{'+edits' if run.is_edited else ''}" if run.commit else ""
    return f"{run.id or 'this run'} ({when}{commit})"


def drop(step: KeyDrop, runs: Sequence[PastRun]) -> str:
    before, after = apart(step.before, step.after)
    return f"got worse at {run_name(runs[step.run])}: from {before} to {after}"


def _lines(title: str, history: History) -> Iterator[Line]:
    runs = history.runs
    yield f"{title}: {counted(len(runs), 'comparable run')}, up to {run_name(runs[-1])}", "bold"
    keys = next((run.keys for run in reversed(runs) if run.keys), {})
    gated = {key for key, past in keys.items() if past.is_gated}
    for key in sorted(history.keys, key=lambda key: key.key not in gated):
        trend = ("gap" if mean is None else number(mean) for mean in key.means[-_TREND:])
        yield f"{key.key}: {'... ' if len(runs) > _TREND else ''}{'  '.join(trend)}", "bold"
        yield from ((f"  {drop(step, runs)}", "red") for step in key.drops)
        if key.key in gated or not gated:
            yield from _cases(key, runs)


def _cases(key: KeyHistory, runs: Sequence[PastRun]) -> Iterator[Line]:
    def since(case: CaseHistory) -> str:
        if case.since == len(runs) - 1:
            return "only in the last run, which may be chance"
        return f"in the last {len(runs) - case.since} runs, since {run_name(runs[case.since])}"

    def share(case: CaseHistory) -> str:
        unit = "run" if case.trials == case.runs else "trial"
        failed = f"failed {case.failed_trials} of {counted(case.trials, unit)}"
        retried = f"needed a retry in {case.retries} of {counted(case.runs, 'run')}"
        return ", and ".join([failed] * bool(case.failures) + [retried] * bool(case.retries))

    kinds = (
        ("newly fail", key.newly_fail, since),
        ("always fail", key.always_fail, share),
        ("flaky", key.flaky, share),
    )
    for name, cases, describe in kinds:
        if cases:
            yield f"  {name}: {counted(len(cases), 'case')}", ""
        yield from ((f"    {shorten(as_typed(case.id), 300)}: {describe(case)}", "") for case in cases[:_CASES])
        if len(cases) > _CASES:
            yield f"    and {len(cases) - _CASES:,} more; --json has them all", ""
