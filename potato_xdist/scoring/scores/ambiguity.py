"""Finds the keys that have no one meaning in a run. Checks on them are not judged, whatever --potato-unscored says."""

from potato_xdist.config.thresholds import PASSED
from potato_xdist.model.table import RunData
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores import passed


def in_run(key: str, run: RunData) -> Problem | None:
    """Say why the run's own scores for this key can't be judged, if they can't."""
    if key == PASSED and run.findings.is_adopted:
        cases = passed.logged_by(run)
        return Problem(Kind.PASSED_IS_LOGGED, key, distinct(cases)) if cases else None
    cases = run.table.ambiguous_cases(key)
    return Problem(Kind.SEVERAL_SCORES, key, distinct(cases)) if cases else None


def in_baseline(key: str, run: RunData, baseline: RunData, name: str) -> Problem | None:
    """Say what the baseline, which is called `name`, shows to be wrong with the run's scores for this key.

    Say a test loops over 20 rows, and the baseline saw it give 20 scores. Today it fails at its first row, so it gives
    one, and by itself looks like any other case.
    """
    if key == PASSED:
        is_logged_then = bool(passed.logged_by(baseline))
        if run.findings.derives_passed:
            has_changed = is_logged_then
        else:
            has_changed = baseline.findings.derives_passed and PASSED in run.table.scores
        return Problem(Kind.PASSED_HAD_ANOTHER_MEANING, key, baseline=name) if has_changed else None
    loops = baseline.table.ambiguous_cases(key)
    cases = loops and loops.intersection(run.table.ids)
    return Problem(Kind.SEVERAL_SCORES_IN_BASELINE, key, distinct(cases), name) if cases else None


def of_every_key(run: RunData) -> list[Problem]:
    keys = {PASSED}.union(*run.table.ambiguous.values())
    return [problem for key in sorted(keys) if (problem := in_run(key, run))]
