"""The key `passed`, which is 1 for a trial that passed and else 0. docs/reference/existing-suites.md has the rules.

Finds the keys that have no one meaning in a run. Checks on them are not judged, whatever --potato-unscored says.
"""

from collections.abc import Collection, Iterator
from statistics import fmean

from potato_xdist.config.gate import PASSED, Gate
from potato_xdist.model.codec import OF_A_BOOL
from potato_xdist.model.results import Feedback, Result
from potato_xdist.model.table import Column, RunData, Table
from potato_xdist.scoring.problems import Kind, Problem, distinct

SKIPS = ("skipped", "xfailed")


def misses(table: Table, gate: Gate, covered: Collection[int | None]) -> set[int]:
    """The rows that count as not passing. Those that --potato-unscored has `covered` count on neither side."""
    skips = {row for row in table.stopped if table.outcomes[row] in SKIPS}
    excused = skips if gate.unscored == "ignore" else skips & table.not_applicable.keys()
    rows = (table.stopped - excused).difference(covered)
    # A failed test fails all its subcases.
    failed_tests = {table.tests[row] for row in rows if row not in table.parents}
    rows.update(row for row in table.parents if table.tests[row] in failed_tests and table.outcomes[row] == "passed")
    return rows


def is_wanted(run: RunData) -> bool:
    """Whether to work it out from the outcomes. An older record may have it without --potato-evals."""
    findings = run.findings
    return findings.has_outcomes and (findings.derives_passed or (findings.is_adopted and not logged_by(run)))


def logged_by(run: RunData) -> set[str]:
    """The cases and functions that have a key of their own by that name, even if they have no score for it today."""
    table, findings = run.table, run.findings
    if findings.derives_passed:
        return set()
    # Before a skip, `not_applicable` only excuses the skip.
    waived = (row for row, keys in table.not_applicable.items() if PASSED in keys and table.outcomes[row] not in SKIPS)
    declared = (*findings.marked_keys.items(), *findings.proved_keys.items())
    cases = {table.ids[row] for row in (*table.rows_giving(PASSED), *waived)}
    return cases or {function for function, keys in declared if PASSED in keys}


def derive(run: RunData, missed: set[int]) -> None:
    """Give the run's table the key, in place of any that was worked out before."""
    table, column = run.table, Column.empty()
    for row, outcome in enumerate(table.outcomes):
        if outcome == "passed" or row in missed:
            column.rows.append(row)
            column.values.append(row not in missed)
    run.findings.derives_passed = True
    table.scores.pop(PASSED, None)
    if column.rows:
        table.scores[PASSED], table.ranges[PASSED] = column, {OF_A_BOOL}
        table.directions[PASSED] = {False: table.ids[column.rows[0]]}


def results_with_passed(run: RunData) -> Iterator[Result]:
    """The run's results, with the key if its table has been given it."""
    table = run.table
    if not run.findings.derives_passed or PASSED not in table.scores:
        yield from run.results()
        return
    scores = {(table.ids[row], table.trials[row]): value for row, value in zip(*table.scores[PASSED], strict=True)}
    for result in run.results():
        own = [scores.get((trial.id, trial.trial)) for trial in result.each_trial]
        for trial, score in zip(result.trials, own, strict=False):
            _give(trial, score)
        known = [score for score in own if score is not None]
        _give(result, fmean(known) if known else None)
        yield result


def _give(result: Result, score: float | None) -> None:
    result.scores = {key: value for key, value in result.scores.items() if key != PASSED}
    result.feedback = [each for each in result.feedback if each.key != PASSED]
    if score is not None:
        result.scores[PASSED] = score
        result.feedback.append(Feedback(PASSED, score))


def in_run(key: str, run: RunData) -> Problem | None:
    """Say why the run's own scores for this key can't be judged, if they can't."""
    if key == PASSED and run.findings.is_adopted:
        cases = logged_by(run)
        return Problem(Kind.PASSED_IS_LOGGED, key, distinct(cases)) if cases else None
    cases = run.table.ambiguous_cases(key)
    return Problem(Kind.SEVERAL_SCORES, key, distinct(cases)) if cases else None


def in_baseline(key: str, run: RunData, baseline: RunData, name: str) -> Problem | None:
    """Say what the baseline, which is called `name`, shows to be wrong with the run's scores for this key.

    Say a test loops over 20 rows, and the baseline saw it give 20 scores. Today it fails at its first row, so it gives
    one, and by itself looks like any other case.
    """
    if key == PASSED:
        is_logged_then = bool(logged_by(baseline))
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
